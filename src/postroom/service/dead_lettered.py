"""`DeadLettered`: the event with which a service reacts to one of its own dead letters."""

import builtins
from typing import Any, TypeVar, cast

from postroom.errors import Misconfigured
from postroom.model.context import current_context
from postroom.model.envelope import DEAD_LETTERED_TYPE
from postroom.model.event import Event, parse_event, validate_fields
from postroom.model.stream_records import fields_of_stream_record
from postroom.runtime import Runtime
from postroom.service.forwarded_sources import ItemChanged
from postroom.service.handlers import Declaration
from postroom.service.where import Where

_Event = TypeVar("_Event", bound=Event)


class DeadLettered(Event, name=DEAD_LETTERED_TYPE):
    """A message has become a dead letter. A service publishes this only if it has a handler for it.

    It is published in the commit that makes the dead letter, under the message's ordering key, and at most
    once for each handler and message.

    Attributes:
        handler: The name of the handler that gave up.
        message_id: The dead letter's id.
        type: The type name of its event, if that is known.
        ordering_key: Its ordering key, if it has one.
        reason: Why it was dead-lettered.
        attempts: How many attempts it had.
        body: Its event as JSON, or the message's own text if that could not be read. For an
            `ItemChanged` it is the stream's record, from which `event` restores each value's type.
        body_ref: Where the JSON is instead, if it was too large to travel.
    """

    handler: str
    message_id: str
    type: str | None = None
    ordering_key: str | None = None
    reason: str = ""
    attempts: int = 0
    body: str = ""
    body_ref: str = ""

    def event(self, event_type: builtins.type[_Event]) -> _Event:
        """The dead letter's event. Raises pydantic's ValidationError if the body doesn't fit.

        Args:
            event_type: The subclass of `Event` to read it as.
        """
        body = self._load() if self.body_ref else self.body
        if issubclass(event_type, ItemChanged) and (fields := _change_in(body)):
            return cast(_Event, validate_fields(event_type, fields))
        return cast(_Event, parse_event(event_type, body))

    def _load(self) -> bytes:
        if (context := current_context.get()) is None:
            raise Misconfigured("this event is in S3, so only a handler can read it: call this inside one")
        return Runtime.from_environment(context.service).payloads.load(self.body_ref)


def _change_in(body: str | bytes) -> dict[str, Any] | None:
    """The fields of an `ItemChanged`, if the body is a record of a table's stream."""
    try:
        return fields_of_stream_record(body)
    except (ValueError, LookupError, TypeError):
        return None


def announced_handlers(declaration: Declaration) -> list[str]:
    """The handlers whose dead letters the service reacts to, going by what each `where` says of `handler`."""
    wheres: list[Where] = [
        route.where
        for handler in declaration.handlers.values()
        for route in handler.routes
        if route.service == declaration.name and DeadLettered in route.event_types
    ]
    return [
        name
        for name, handler in declaration.handlers.items()
        if handler.has_inbox and any(name in where.get("handler", [name]) for where in wheres)
    ]
