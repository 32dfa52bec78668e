"""From a queue's raw body to the messages in it: envelopes, SNS wrappers, S3 records and plain JSON."""

from typing import Any
from urllib.parse import unquote_plus

from pydantic_core import from_json, to_json

from postroom.consume.incoming import Incoming
from postroom.core.envelope import Envelope
from postroom.core.queues import Note
from postroom.core.text import digest
from postroom.service.handlers import Handler
from postroom.service.sources import S3Object


def decode(handler: Handler, body: str, message_id: str, group: str | None, note: Note) -> list[Incoming]:
    """Never raises: what can't be read becomes a message with a `defect`."""
    # A postroom queue's groups are hashes and ids; only an envelope says what the key is.
    key = None if handler.source.kind == "service" else note.group or group
    plain = Incoming(note.origin or message_id, body, note, key=key)
    try:
        messages = _decode(handler, plain)
    except ValueError as error:
        plain.defect = str(error)
        messages = [plain]
    if note.id and len(messages) == 1:
        messages[0].id = note.id
    return messages


def _decode(handler: Handler, message: Incoming) -> list[Incoming]:
    source, text = handler.source, message.body
    document = _parse(text)
    if _is_sns_wrapper(document):
        message.id, text = document["MessageId"], document["Message"]
        document = _parse(text)
    if Envelope.is_one(document):
        return [_from_envelope(message, Envelope.from_document(document))]
    message.data = text.removeprefix("\ufeff")
    if source.kind == "service":
        raise ValueError("the body is not a postroom envelope (publish events with tx.publish)")
    # S3's notifications also arrive through a topic or a queue of the user's own.
    if isinstance(document, dict) and document.get("Event") == "s3:TestEvent":
        return []
    if S3Object in handler.event_types[0].__mro__:
        return _from_s3(message, document)
    if source.kind == "eventbridge":
        if not (isinstance(document, dict) and isinstance(document.get("id"), str) and "detail" in document):
            raise ValueError("the body is not an EventBridge event: it needs an id and a detail")
        message.id, document = document["id"] or message.id, document["detail"]
        message.data = to_json(document)
    if source.id_field:
        message.id = _identity(document, source.id_field)
    return [message]


def _parse(text: str) -> Any:
    if not text.strip():
        raise ValueError("the body is empty")
    try:
        return from_json(text.removeprefix("\ufeff"))
    except (ValueError, TypeError) as error:
        raise ValueError(f"the body is not valid JSON: {error}") from None


def _is_sns_wrapper(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and document.get("Type") == "Notification"
        and all(isinstance(document.get(name), str) for name in ("TopicArn", "MessageId", "Message"))
    )


def _from_envelope(message: Incoming, envelope: Envelope) -> Incoming:
    return Incoming(
        envelope.id,
        message.body,
        message.note,
        data=envelope.data,
        dataref=envelope.dataref,
        type=envelope.type,
        key=envelope.key,
        epoch=envelope.epoch,
        sequence=envelope.sequence,
        time_ms=envelope.time_ms,
        hops=envelope.hops,
        correlation_id=envelope.correlation_id,
        traceparent=envelope.traceparent,
        # Dead-lettered under its own id and key, it still runs once and in order after the upgrade.
        defect=f"its envelope has format {envelope.format}: upgrade postroom, then redrive it"
        if envelope.is_newer
        else None,
    )


def _identity(document: Any, path: str) -> str:
    value = document
    for step in [path] if isinstance(document, dict) and path in document else path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    if value in (None, "") or not isinstance(value, str | int) or isinstance(value, bool):
        raise ValueError(f"it has no text or whole number in {path!r}, the field that identifies duplicates")
    text = str(value)
    return text if len(text) <= 256 else digest(text)


def _from_s3(message: Incoming, document: Any) -> list[Incoming]:
    try:
        if not (records := [_s3_record(message, record) for record in document["Records"]]):
            raise KeyError("Records")
    except (KeyError, TypeError, AttributeError):
        raise ValueError(
            "the body is not an S3 notification: it needs Records with a bucket and a key"
        ) from None
    if len(records) == 1:
        records[0].body = message.body
    return records


def _s3_record(message: Incoming, record: Any) -> Incoming:
    found = record["s3"]["object"]
    fields = {
        "bucket": record["s3"]["bucket"]["name"],
        "key": unquote_plus(found["key"]),
        "event_name": record["eventName"],
        "event_time": record["eventTime"],
        "size": found.get("size"),
        "etag": found.get("eTag"),
        "version_id": found.get("versionId"),
    }
    # S3 may send a record twice, in different messages; the sequencer tells that from a second upload.
    occurrence = found.get("sequencer") or [fields["event_time"], fields["etag"]]
    identity = to_json(
        [fields["bucket"], fields["key"], fields["event_name"], fields["version_id"], occurrence]
    )
    own_body = to_json({"Records": [record]}).decode()
    return Incoming(digest(identity.decode()), own_body, message.note, data=to_json(fields), key=message.key)
