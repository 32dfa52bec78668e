"""From a message's JSON to the event that its handler receives."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import ValidationError
from pydantic_core import to_json

from postroom.aws.payloads import PayloadBucket, PayloadErased, PayloadMissing
from postroom.consume.decoding.cloud_events import is_cloud_event
from postroom.consume.decoding.documents import parse, read_document
from postroom.consume.decoding.fields import Fields, fields_in
from postroom.consume.decoding.message import DecodedMessage
from postroom.consume.decoding.sender_ids import identity
from postroom.consume.decoding.tombstones import types_of_values
from postroom.errors import Reject
from postroom.model.event import Event, describe_mismatch, parse_event, validate_fields
from postroom.service.handlers import Handler
from postroom.service.where import matches
from postroom.util.stopwatch import uncounted


class FilteredOut(Exception):
    """The handler's `where` leaves this message out."""


class Erased(FilteredOut):
    """An operator has erased this message's payload, so it is acked like one that `where` leaves out."""


def event_of(handler: Handler, payloads: PayloadBucket, message: DecodedMessage) -> Event:
    """The message's event. Raises FilteredOut, or Reject with a reason that names the field at fault."""
    if message.erased:
        raise Erased
    if message.defect:
        raise Reject(message.defect + _also_wrong(handler, message))
    data: Fields | None = message.data
    if message.encoded is not None:
        message, data = _decoded(handler, message, fields_in(handler, message.encoded))
    types = types_of_values(handler) if message.type is None else handler.types_by_name.get(message.type)
    if not types:
        raise Reject(f"{handler.name} does not handle events of type {message.type!r}")
    if message.dataref:
        try:
            with uncounted():
                data = payloads.load(message.dataref)
        except PayloadErased:
            raise Erased from None
        except PayloadMissing as error:
            raise Reject(str(error)) from None
    event = _first_that_fits(types, "null" if data is None else data, message.whole)
    if handler.where and not matches(handler.where, event):
        raise FilteredOut
    return event


def _decoded(
    handler: Handler, message: DecodedMessage, fields: Fields
) -> tuple[DecodedMessage, Fields | None]:
    """The message as `decode`'s result describes it, and its event's fields. Notes its sender's id."""
    read = replace(message)
    data: Fields | None = fields
    try:
        document = parse(fields, "what decode returned") if isinstance(fields, str | bytes) else fields
        if is_cloud_event(document):
            text = to_json(fields) if not isinstance(fields, str | bytes) else fields
            text = text.decode() if isinstance(text, bytes) else text
            data = read_document(handler, read, parse(text), text).data
        elif handler.source.id_field:
            read.sender_id = identity(handler, document)
    except ValueError as error:
        raise Reject(str(error)) from None
    message.sender_id, message.unidentified = read.sender_id, False
    return read, data


def _first_that_fits(types: tuple[type[Event], ...], data: Fields, whole: Mapping[object, str]) -> Event:
    if isinstance(data, Event):
        return data
    mismatches = []
    for event_type in types:
        try:
            if isinstance(data, Mapping):
                return validate_fields(event_type, data)
            return parse_event(event_type, whole.get(event_type, data))
        except ValidationError as error:
            mismatches.append(describe_mismatch(event_type, error))
    raise Reject("; and ".join(mismatches))


def _also_wrong(handler: Handler, message: DecodedMessage) -> str:
    try:
        if message.data:
            _first_that_fits(types_of_values(handler), message.data, message.whole)
    except Reject as mismatch:
        return f", and it is {mismatch.reason}"
    return ""
