"""What every store keeps, as immutable values: inbox records, key and shared states, and outbox rows.

An inbox record is one message's state for one handler. It starts as RUNNING when a host claims the message.
A commit makes it DONE, and a failure WAITING, from where the next delivery claims it again. When its attempts
are spent it is DEAD, until an operator redrives it (RUNNING) or discards it (DISCARDED). A message that
arrives behind a dead letter of its key is HELD until its turn comes.

Every change of status writes a new fencing token, and a store accepts a change only from a writer that saw
the current one. So a run that stalled, and lost its claim to another, can never commit.
"""

import secrets
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

from postroom.model.envelope import DROPPED_TYPE, ERASED_TYPE
from postroom.util.clock import now_ms

_HISTORY_LENGTH = 20
# These three are entries of a record's history.
FILTERED_OUT = "filtered out"
IDENTIFIED = "identified"
ERASED = "erased"
ERASED_TEXT = "its error text has been erased"


class Status(StrEnum):
    RUNNING = "running"  # claimed until `lease_ms`
    WAITING = "waiting"  # released; it will be delivered again
    HELD = "held"  # stored behind its parked key
    DEAD = "dead"
    DONE = "done"
    DISCARDED = "discarded"


@dataclass(frozen=True, kw_only=True)
class InboxRecord:
    """One version of a message's record in a handler's inbox."""

    id: str
    status: str = Status.WAITING
    token: str = ""  # the fencing token
    type: str = ""
    key: str = ""
    epoch: str = ""
    sequence: int = 0
    time_ms: int = 0  # the message's own
    changed_ms: int = 0
    lease_ms: int = 0
    attempts: int = 0
    crashes: int = 0  # claims that lapsed because their process ended
    alone: bool = False  # claimed with nothing else running in the process
    forced: bool = False  # may run after a later message of its key
    overtaken: bool = False  # dead because a later message of its key had committed
    history: tuple[tuple[int, str, str], ...] = ()  # when, what happened, detail
    caused: tuple[str, ...] = ()  # the ids of the events that its commit published
    outage_since_ms: int = 0  # the first of its outage errors in a row
    outage_ms: int = 0  # the last of them
    announced: bool = False  # `DeadLettered` has been published for it
    # From when it is held or dead until it is finished
    body: str = ""
    body_ref: str = ""
    # While it is dead
    reason: str = ""
    error_type: str = ""
    traceback: str = ""
    revival_token: str = ""  # what a redrive must bring
    copied: bool = False  # its copy is on the dead-letter queue

    @property
    def has_body(self) -> bool:
        return bool(self.body or self.body_ref)

    @property
    def filtered_out(self) -> bool:
        """Whether the handler's `where` discarded the message, which therefore never ran."""
        return self.status == Status.DISCARDED and bool(self.history) and self.history[-1][1] == FILTERED_OUT

    @property
    def identified(self) -> bool:
        """Whether it only served to read its message, which has gone on under its sender's id."""
        return self.status == Status.WAITING and bool(self.history) and self.history[-1][1] == IDENTIFIED

    @property
    def erased(self) -> bool:
        """Whether an operator has erased the message, which therefore never runs again."""
        return bool(self.history) and self.history[-1][1] == ERASED

    def then(self, status: Status, lease_ms: int = 0, **changes: Any) -> "InboxRecord":
        """The next version, with this status, a new fencing token, and no lease unless one is given."""
        changes |= {
            "status": status,
            "token": secrets.token_hex(12),
            "changed_ms": now_ms(),
            "lease_ms": lease_ms,
        }
        # Every message comes here twice, and `replace` would set each of the frozen fields one by one.
        vars(following := object.__new__(InboxRecord)).update(vars(self), **changes)
        return following

    def finished(self, status: Status, **changes: Any) -> "InboxRecord":
        """The next version of a record that no longer needs its body, and so can expire."""
        return self.then(status, body="", body_ref="", traceback="", revival_token="", **changes)

    def noting(self, what: str, detail: str = "", at_ms: int | None = None) -> "InboxRecord":
        """This record with one more entry in its history, which `postroom trace` shows."""
        entry = (at_ms or now_ms(), what, detail)
        return replace(self, history=(*self.history[1 - _HISTORY_LENGTH :], entry))

    def without_error_texts(self) -> "InboxRecord":
        """This record without what exceptions said, since that can quote anything that a handler knew."""
        history = tuple((at_ms, what, "") for at_ms, what, _ in self.history)
        return replace(self, reason=self.reason and ERASED_TEXT, traceback="", history=history)

    def revived(self) -> "InboxRecord":
        """This dead letter with all its attempts again."""
        cleared = replace(self, reason="", error_type="", traceback="", revival_token="", copied=False)
        return replace(cleared, attempts=0, crashes=0, alone=False, outage_since_ms=0, outage_ms=0)


@dataclass(frozen=True, slots=True, kw_only=True)
class KeyState:
    """How far one ordering key has got in a handler's inbox, and whether it is parked.

    A key is parked while it has a `turn`: the id of the one message that may commit, or "" between two.
    The messages held behind it are numbered in order of arrival, from `next_out` up to `next_in`.
    """

    key: str = ""  # stored while parked
    epoch: str = ""
    sequence: int = 0  # the last one committed
    turn: str | None = None
    next_out: int = 0
    next_in: int = 0

    @property
    def parked(self) -> bool:
        return self.turn is not None

    @property
    def held(self) -> int:
        return self.next_in - self.next_out

    def has_passed(self, epoch: str | None, sequence: int | None) -> bool:
        """Whether the key has already committed this sequence number, or a later one."""
        return bool(sequence) and epoch == self.epoch and (sequence or 0) <= self.sequence

    def is_open_to(self, record: InboxRecord) -> bool:
        """Whether the key is not parked, and has not passed the record's message."""
        return not (self.parked or self.has_passed(record.epoch, record.sequence))

    def after(self, record: InboxRecord) -> "KeyState":
        """The state once a message that the key is open to has committed."""
        return KeyState(epoch=record.epoch, sequence=record.sequence) if record.sequence else self


@dataclass(frozen=True, kw_only=True)
class StateRecord:
    """One version of something that many messages share: a saga's instance, a circuit breaker or a rate."""

    key: str
    token: str  # It is new in each version.
    data: str  # JSON, which only its owner reads
    changed_ms: int
    status: str = ""  # With one, it can be listed.
    since_ms: int = 0  # when it got that status
    expires: bool = False  # after the inbox's retention

    @staticmethod
    def new(key: str, data: str) -> "StateRecord":
        return StateRecord(key=key, token=secrets.token_hex(12), data=data, changed_ms=now_ms())


def dependency_inbox(name: str) -> str:
    """The inbox that keeps a dependency's state. No handler's name can start as this does."""
    return f"postroom-dependency-{name}"


class InboxView(NamedTuple):
    """What a writer believes to be stored for one message. The default is that nothing is."""

    record: InboxRecord | None = None
    key_state: KeyState = KeyState()


@dataclass(frozen=True, kw_only=True)
class OutboxRow:
    """A committed event. It is pending until the relay has published it, and then kept for replay."""

    id: str
    type: str
    group: str  # its FIFO message group
    body: str  # its envelope
    created_ms: int
    cause: str = ""  # the id of the message whose handler published it
    queue_url: str = ""  # set for a wake-up or a timer, which goes to one queue and not to the topic
    delayed_ms: int = 0  # when a delayed event is due
    sent_ms: int = 0
    error: str = ""  # why AWS last refused to take it

    @property
    def pending(self) -> bool:
        return not self.sent_ms

    @property
    def withdrawn(self) -> bool:
        """Whether an operator has erased or dropped it. It keeps its place, but is not published."""
        return self.type in (ERASED_TYPE, DROPPED_TYPE)
