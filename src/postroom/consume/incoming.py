"""A message as the pipeline sees it, whatever its source."""

from dataclasses import dataclass

from postroom.core.queues import Note, group_id


@dataclass(slots=True, eq=False, repr=False)
class Incoming:
    id: str
    body: str  # what a dead letter keeps, and what decodes to this message again
    note: Note
    data: str | bytes | None = None  # the event's JSON
    dataref: str | None = None
    type: str | None = None  # None for a foreign message, which names none
    key: str | None = None
    epoch: str | None = None
    sequence: int | None = None
    time_ms: int = 0
    hops: int = 0
    correlation_id: str | None = None
    traceparent: str | None = None
    defect: str | None = None  # why no handler can ever run it

    @property
    def group(self) -> str:
        return group_id(self.key or self.id)
