"""One handler with the deployed resources around it."""

from dataclasses import dataclass, replace
from functools import cached_property

from postroom.consume.incoming import Incoming
from postroom.consume.receipts import Receipt
from postroom.core import queues
from postroom.core.queues import Note
from postroom.core.telemetry import Meter
from postroom.core.text import digest
from postroom.service.handlers import Handler
from postroom.storage.inbox import Inbox
from postroom.storage.ordering import Ordering
from postroom.storage.store import Store


@dataclass(eq=False, repr=False)
class Station:
    handler: Handler
    store: Store
    queue_url: str
    dead_letter_url: str  # empty only for a worker on a bare queue with no redrive policy
    meter: Meter

    @property
    def fifo(self) -> bool:
        return self.queue_url.endswith(".fifo")

    @cached_property
    def inbox(self) -> Inbox:
        return Inbox(self.store, self.handler.name)

    @cached_property
    def ordering(self) -> Ordering:
        return Ordering(self.inbox, self.queue_url)

    def send_dead_letter(self, message: Incoming, receipt: Receipt, note: Note) -> None:
        queues.send(
            self.store.clients,
            self.dead_letter_url,
            message.body,
            # A group each: a FIFO queue shows only the first ten of a group until they are deleted.
            group=digest(message.id),
            note=replace(note, id=message.id, group=message.group if message.key else ""),
            attributes=receipt.attributes,
            deduplication_id=note.token or None,
        )
