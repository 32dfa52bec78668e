"""The payload bucket, which keeps what is too large for a queue message or for the store."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from postroom.aws.clients import Clients, Json, error_code
from postroom.config.service_config import ServiceConfig
from postroom.errors import Misconfigured, Unavailable
from postroom.util.text import digest

PAYLOAD_PREFIX = "payloads/"  # events' data
BODY_PREFIX = "bodies/"  # the bodies of held messages and dead letters
RECORD_PREFIX = "records/"  # the data of forwarded records

# This takes an erased object's place. An event's data is always a JSON object, so none can be equal to it.
ERASED_MARKER = b'"postroom: erased"'
# An object's metadata holds a digest of its ordering key, by which `erase` finds it when its row has expired.
_KEY_LABEL = "postroom-key"

_ADDRESS = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])/(.+)")


class PayloadMissing(LookupError):
    """There is certainly no object at the reference, so trying again would not help."""


class PayloadErased(PayloadMissing):
    """An operator has erased the object, so its message must not run."""


class StoredPayload(NamedTuple):
    """An object of the bucket."""

    content: bytes
    key_digest: str | None  # None if it was saved by the first release


def payload_name(message_id: str) -> str:
    """The name in the bucket of a message's payload."""
    return f"{PAYLOAD_PREFIX}{message_id}.json"


def is_own_payload(reference: str, message_id: str) -> bool:
    """Whether `reference` is this message's own payload, and not some other object that a role can read."""
    address = _ADDRESS.fullmatch(reference)
    return address is not None and "/" not in message_id and address[2] == payload_name(message_id)


class PayloadBucket:
    """Writes to a service's own bucket, and reads from any that its role may read."""

    def __init__(self, clients: Clients, config: ServiceConfig) -> None:
        self._clients = clients
        self._config = config

    def save(self, name: str, content: bytes, key: str | None = None) -> str:
        """Store `content` for a message with this ordering key, and return its reference."""
        label = {_KEY_LABEL: digest(key or "")}
        self._clients.call("s3", "put_object", Bucket=self._bucket, Key=name, Body=content, Metadata=label)
        return f"s3://{self._bucket}/{name}"

    def references(self) -> Iterator[str]:
        """The reference of every object that postroom has saved in the service's own bucket."""
        for prefix in (PAYLOAD_PREFIX, RECORD_PREFIX, BODY_PREFIX):
            request: Json = {"Bucket": self._bucket, "Prefix": prefix}
            while True:
                page = self._clients.call("s3", "list_objects_v2", **request)
                yield from (f"s3://{self._bucket}/{each['Key']}" for each in page.get("Contents", ()))
                if not page.get("IsTruncated"):
                    break
                request["ContinuationToken"] = page["NextContinuationToken"]

    def is_own(self, reference: str) -> bool:
        return reference.startswith(f"s3://{self._bucket}/")

    def erase(self, reference: str) -> None:
        """Overwrite one of the service's own objects with the marker."""
        self.save(reference.removeprefix(f"s3://{self._bucket}/"), ERASED_MARKER)

    @property
    def _bucket(self) -> str:
        return self._config.required("bucket")

    def load(self, reference: str) -> bytes:
        """The content at `reference`. Raises as `read` does."""
        return self.read(reference).content

    def read(self, reference: str) -> StoredPayload:
        """The object at `reference`. Raises PayloadMissing, or LookupError if S3 won't say why not."""
        if not (address := _ADDRESS.fullmatch(reference)):
            raise PayloadMissing("its payload's reference is not an S3 address")
        bucket, name = address.groups()
        try:
            reply = self._clients.call("s3", "get_object", Bucket=bucket, Key=name)
            content: bytes = reply["Body"].read()
        except ClientError as error:
            kind = PayloadMissing if error_code(error) == "NoSuchKey" else LookupError
            raise kind(f"its payload {reference} can't be read: {error_code(error)}") from None
        except Misconfigured as error:
            # To a role that may not list the bucket, S3 reports a missing object as access denied.
            cause = error.__cause__
            if isinstance(cause, ClientError) and error_code(cause) in ("AccessDenied", "NoSuchBucket"):
                raise LookupError(f"its payload {reference} can't be read: {error}") from None
            raise
        except ParamValidationError:
            raise PayloadMissing("its payload's reference is not an S3 address") from None
        except BotoCoreError as error:
            raise Unavailable(f"the download of {reference} broke off: {error}") from error
        if content == ERASED_MARKER:
            raise PayloadErased(f"its payload {reference} has been erased")
        return StoredPayload(content, reply.get("Metadata", {}).get(_KEY_LABEL))
