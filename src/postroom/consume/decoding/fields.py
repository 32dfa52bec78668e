"""From a message's bytes to its event's fields, for a source whose bodies are not the event's JSON."""

from collections.abc import Mapping
from typing import Any

from postroom.consume.failures import as_ordinary_errors, is_transient, reason_for
from postroom.errors import Reject
from postroom.model.event import Event
from postroom.model.stream_records import fields_of_stream_record
from postroom.service.handlers import Handler

Fields = str | bytes | Mapping[str, Any] | Event  # Text and bytes are JSON.


def fields_in(handler: Handler, encoded: bytes) -> Fields:
    """What the source's `decode` makes of the bytes. Raises Reject if it fails, unless that is transient."""
    # Of the sources with no `decode`, only a table's stream has messages that need this.
    decode = handler.source.decode or fields_of_stream_record
    try:
        with as_ordinary_errors():
            fields = decode(encoded)
    except Exception as error:
        if is_transient(error):
            raise
        raise Reject(f"it could not be decoded: {reason_for(error)}") from error
    if not isinstance(fields, (str, bytes, Mapping, *handler.event_types)):
        raise Reject(
            f"decode returned a {type(fields).__name__}: have it return a dict of the event's fields, "
            f"their JSON, or an event that {handler.name} handles"
        )
    return fields
