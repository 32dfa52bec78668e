"""The events and timers of an outbox that are not due yet."""

from typing import NamedTuple

from postroom.ops.deployment import Deployment
from postroom.ops.message_history import CANCELLED, Publication, awaited_timer, publication_of, takes
from postroom.ops.saga_records import timer_in
from postroom.storage.records import OutboxRow
from postroom.util.threads import parallel_map


class DelayedEvent(NamedTuple):
    """An event or a timer that is not due yet, with the service's own handlers that will get it."""

    publication: Publication
    handlers: list[str]
    cancelled: bool  # It is a timer that is no longer set, and will be ignored.


def delayed_events(deployment: Deployment, offset: int, size: int) -> list[DelayedEvent]:
    """Up to `size` delayed events, the soonest first, after passing over `offset`."""
    handlers = deployment.manifest.handlers.values()

    def described(row: OutboxRow) -> DelayedEvent:
        takers = [it for it in handlers if it.queue_url == row.queue_url or takes(it, deployment, row)]
        timer = timer_in(row)
        cancelled = bool(
            timer and takers and awaited_timer(deployment, takers[0], row, timer).status == CANCELLED
        )
        return DelayedEvent(publication_of(deployment, row), sorted(each.name for each in takers), cancelled)

    return parallel_map(described, deployment.runtime.store.outbox.delayed_rows(offset, size))
