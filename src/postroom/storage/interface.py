"""The store interface: all that the relay, the consumers and the operator's commands ask of a database.

It speaks of state changes, not of items or SQL, so the protocols above it are written once for every store.
An implementation lives in a folder of its own beside this file, is chosen in `runtime.py`, and must pass the
contract suite in `tests/storage/contract/`. Any method may raise `Unavailable` or `Misconfigured`.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any, NamedTuple, Protocol

from postroom.errors import Duplicate
from postroom.model.envelope import Envelope
from postroom.storage.changes import InboxChange
from postroom.storage.idempotency_keys import IdempotencyKey
from postroom.storage.outgoing import Caller
from postroom.storage.records import InboxRecord, KeyState, OutboxRow, StateRecord
from postroom.storage.unit_of_work import UnitOfWork


class RecordPage(NamedTuple):
    """Some records of a listing."""

    records: list[InboxRecord]
    cursor: str  # where the next page starts, or "" if this is the last


class Inbox(Protocol):
    """One handler's records, states and pause flag. Reads by id or key are strongly consistent."""

    def get(self, message_id: str) -> InboxRecord | None: ...

    def get_many(self, message_ids: Sequence[str]) -> dict[str, InboxRecord]:
        """The records that exist, by id."""

    def key_state(self, key: str) -> KeyState: ...

    def prefetch_key_states(self, keys: Sequence[str]) -> dict[str, KeyState]:
        """The states of keys whose messages are about to be claimed, which spares each claim a `CheckKey`.

        Any key may be left out. A store on which that check costs less than a read returns nothing.
        """

    def apply(self, *changes: InboxChange) -> None:
        """Apply all the changes or none, and at most once even if a reply is lost. Raises InboxConflict."""

    def renew(self, claim: InboxRecord, lease_ms: int) -> bool:
        """Extend a claim's lease, keeping its token. False if the record is no longer this claim."""

    def dead_letters(self) -> Iterator[InboxRecord]:
        """The dead letters, oldest first. One that was written a moment ago may be missing."""

    def dead_letter_page(self, size: int, cursor: str = "") -> RecordPage:
        """Up to `size` dead letters, newest first, without their bodies and tracebacks.

        Its cost doesn't depend on how many there are. Raises ValueError for a cursor that no page gave.
        """

    def count_dead_letters(self) -> int: ...

    def count_parked_keys(self) -> int: ...

    def parked_keys(self) -> Iterator[KeyState]:
        """The parked keys, oldest first. One that was parked a moment ago may be missing."""

    def held_ids(self, state: KeyState) -> list[str]:
        """The ids of the messages that a parked key holds, in order of arrival."""

    def state(self, key: str) -> StateRecord | None: ...

    def states(self, status: str) -> Iterator[StateRecord]:
        """Those with this status, longest in it first. One that got it a moment ago may be missing."""

    def paused_since_ms(self) -> int | None: ...

    def set_paused(self, paused: bool) -> None: ...


class RelayPass(Protocol):
    """One pass over the pending rows, which hands them out in an order that keeps each key's."""

    unreadable: list[Exception]  # why rows were passed over, such as for their later format
    oldest_due_ms: int  # when the longest-waiting row that it has met fell due

    def waves(self) -> Iterator[Sequence[OutboxRow]]:
        """The rows to publish. A wave has at most one row of a key, the earliest that is pending.

        The caller marks or skips each row of a wave before it asks for the next. A wave can be empty. Once
        the waves have ended, calling this again gives what has been committed since.
        """

    def mark_sent(self, rows: Sequence[OutboxRow]) -> None:
        """Record that these rows of the current wave have been published.

        A mark may be put off while the row's key has more rows to come, so that several are stored at once.
        """

    def flush_marks(self) -> None:
        """Store the marks that have been put off. A caller that stops before the last wave needs this."""

    def skip(self, row: OutboxRow, refusal: str = "") -> None:
        """Leave the row's key for a later pass. A `refusal` is stored for the operator to see."""


class OutboxStats(NamedTuple):
    """The outbox's backlog."""

    due: int
    delayed: int
    oldest_due_ms: int | None
    refused: list[OutboxRow]  # those among the oldest that AWS won't take


class Outbox(Protocol):
    """A service's events, and what its producers and schedules have already committed."""

    longest_idle_wait: float  # the seconds between polls that suit the store while nothing is pending

    def take_lease(self, holder: str, until_ms: int) -> bool:
        """Take or renew the right to relay, unless another has it. It only spares duplicates.

        A store whose relays are meant to run side by side grants it to all.
        """

    def relay_pass(self, fresh_ids: Sequence[str] = ()) -> RelayPass:
        """A pass over all that is due. It includes `fresh_ids`: events with no key, just committed."""

    def rows(self, key: str | None = None) -> Iterator[OutboxRow]:
        """The retained rows, or the events of one ordering key. It is for an operator, since it may scan."""

    def pending_rows(self) -> Iterator[OutboxRow]:
        """The rows that are not sent yet, due or delayed. One committed a moment ago may be missing."""

    def delayed_rows(self, offset: int, size: int) -> list[OutboxRow]:
        """Up to `size` of the rows that are not yet due, the soonest first, after passing over `offset`."""

    def sample(self, limit: int) -> Iterator[OutboxRow]:
        """At most `limit` sent rows, for a bounded amount of reading. They are as recent as that allows."""

    def find(
        self, ids: Set[str], likely_keys: Iterable[str] = (), *, may_scan: bool = True
    ) -> Iterator[OutboxRow]:
        """The retained rows with these ids. Naming their ordering keys can spare a scan.

        Without `may_scan`, a row of any other key may be missed.
        """

    def in_order(self, rows: Iterable[OutboxRow]) -> dict[str, Any]:
        """A small reference to each row, by id, in an order that keeps each key's."""

    def read(self, references: Iterable[Any]) -> Iterator[OutboxRow | None]:
        """The row for each of `in_order`'s references, or None if it has expired since."""

    def erase(self, row: Any, blank: Envelope) -> None:
        """Give a row this envelope and its type. It keeps its place, and falls due now if it was delayed.

        Nothing that a relay does afterwards, with a copy that it read before, brings the old body back.
        """

    def drop(self, row: Any) -> bool:
        """Withdraw a row that is still pending, and keep its body. False if it has been sent meanwhile."""

    def stats(self) -> OutboxStats: ...

    def start_new_epoch(self) -> None:
        """Number every key's later events in a new epoch, since a restore has rewound the old numbers."""

    def earlier_use(self, key: IdempotencyKey) -> Duplicate | None:
        """The error to raise if a transaction with this idempotency key has committed."""

    def cursor(self, schedule_id: str) -> int | None:
        """The time up to which a schedule has been published, in epoch seconds."""

    def declared_schedules(self) -> set[str] | None:
        """The ids last given to `declare_schedules`, or None if it has never been called."""

    def declare_schedules(self, schedule_ids: Set[str]) -> None: ...


class Store(Protocol):
    """One deployed service's database."""

    outbox: Outbox

    def inbox(self, handler: str) -> Inbox: ...

    def scan_inboxes(self) -> Iterator[tuple[str, InboxRecord | StateRecord]]:
        """Every record and state with its handler's name, even if that handler has been removed."""

    def warm_up(self) -> None:
        """Do ahead of time whatever the first request would have to wait for."""

    def begin(self, caller: Caller) -> UnitOfWork:
        """Start a transaction."""

    def purge(self) -> bool:
        """Delete a batch of what has outlived its retention, and say whether there may be more."""
