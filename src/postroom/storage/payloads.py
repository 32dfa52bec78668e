"""The claim check: what is too large for a message or an item waits in S3."""

from botocore.exceptions import BotoCoreError, ClientError

from postroom.core.aws import error_code
from postroom.core.errors import Misconfigured, Unavailable
from postroom.storage.store import Store


class Missing(LookupError):
    pass


def save(store: Store, name: str, content: bytes) -> str:
    """Store `content` and return its reference."""
    bucket = store.resource("bucket")
    store.clients.call("s3", "put_object", Bucket=bucket, Key=name, Body=content)
    return f"s3://{bucket}/{name}"


def load(store: Store, reference: str) -> bytes:
    """Raises Missing, or a plain LookupError where S3 won't say whether the object is there."""
    bucket, _, name = reference.removeprefix("s3://").partition("/")
    if not (reference.startswith("s3://") and bucket and name):
        raise Missing("its payload's reference is not an S3 address")
    try:
        content: bytes = store.clients.call("s3", "get_object", Bucket=bucket, Key=name)["Body"].read()
    except ClientError as error:
        kind = Missing if error_code(error) == "NoSuchKey" else LookupError
        raise kind(f"its payload {reference} can't be read: {error_code(error)}") from None
    except Misconfigured as error:
        # To a role that may not list the bucket, S3 reports a missing object as access denied.
        cause = error.__cause__
        if isinstance(cause, ClientError) and error_code(cause) in ("AccessDenied", "NoSuchBucket"):
            raise LookupError(f"its payload {reference} can't be read: {error}") from None
        raise
    except BotoCoreError as error:
        raise Unavailable(f"the download of {reference} broke off: {error}") from error
    return content
