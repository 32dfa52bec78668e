"""The claim check: what is too large for a message or an item waits in S3."""

from botocore.exceptions import BotoCoreError, ClientError

from postroom.core.errors import Misconfigured, Unavailable
from postroom.storage.store import Store


def save(store: Store, name: str, content: bytes) -> str:
    """Store `content` and return its reference."""
    bucket = store.resource("bucket")
    store.clients.call("s3", "put_object", Bucket=bucket, Key=name, Body=content)
    return f"s3://{bucket}/{name}"


def load(store: Store, reference: str) -> bytes:
    """Raises LookupError if there is no such object, or it is out of reach."""
    bucket, _, name = reference.removeprefix("s3://").partition("/")
    if not (reference.startswith("s3://") and bucket and name):
        raise LookupError("its payload's reference is not an S3 address")
    try:
        content: bytes = store.clients.call("s3", "get_object", Bucket=bucket, Key=name)["Body"].read()
    except (ClientError, Misconfigured) as error:
        # To a role that may not list the bucket, S3 reports a missing object as access denied.
        raise LookupError(f"its payload {reference} can't be read: {error}") from None
    except BotoCoreError as error:
        raise Unavailable(f"the download of {reference} broke off: {error}") from error
    return content
