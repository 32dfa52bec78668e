"""Publishing events by hand, through the outbox like any others."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from postroom.core.durations import Duration
from postroom.core.errors import Duplicate, TransactionRefused
from postroom.core.event import Event
from postroom.ops.deployment import Deployment, Refused
from postroom.ops.pacing import Pace, Progress
from postroom.storage.commit import commit_once
from postroom.storage.outgoing import prepare
from postroom.storage.transaction import Transaction

# So many of the largest rows fit one transaction. A repeat must cut the list at the same places, so this
# can't depend on the events' sizes, and must not change between releases.
_EVENTS_PER_COMMIT = 15


@dataclass
class Published:
    ids: list[str] = field(default_factory=list)
    skipped: int = 0  # an earlier call with the same idempotency key published these


def publish(
    deployment: Deployment,
    events: Sequence[tuple[Event, str | None]],
    *,
    delay: Duration | None = None,
    idempotency_key: str | None = None,
    progress: Progress | None = None,
) -> Published:
    """Publish each event under its ordering key, in order. All are checked before any is committed.

    A long list takes several commits. With `idempotency_key`, repeating the call publishes only the rest.
    """
    for number, (event, key) in enumerate(events, 1):
        check_publishable(event, key, delay, place=f"event {number}")
    published, pace, store = Published(), Pace(len(events), None, progress), deployment.store
    for start in range(0, len(events), _EVENTS_PER_COMMIT):
        tx = Transaction(store, scope=None, max_hops=1)
        ids = [tx.publish(event, key, delay) for event, key in events[start : start + _EVENTS_PER_COMMIT]]
        try:
            commit_once(store, tx, None if idempotency_key is None else f"publish {idempotency_key} {start}")
            published.ids += ids
        except Duplicate:
            published.skipped += len(ids)
        pace.finished(len(ids))
    return published


def check_publishable(event: Event, key: str | None, delay: Duration | None, *, place: str) -> None:
    try:
        prepare(event, key, delay, service="", scope=None, max_hops=1)
    except TransactionRefused as error:
        raise Refused(f"{place}: {error}") from None
