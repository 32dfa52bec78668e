"""The state changes that a store can be asked for. They are plain data, and say nothing of any database.

Each has a precondition, which its docstring states. A store applies the changes of one call together or not
at all, and raises `InboxConflict` if a precondition is false. A call has at least one change, and at most one
for each record and each key.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from postroom.storage.idempotency_keys import IdempotencyKey
from postroom.storage.outgoing import Outgoing
from postroom.storage.records import InboxRecord, InboxView, KeyState, StateRecord


class PutRecord(NamedTuple):
    """Replace a record. The stored one must have `old`'s fencing token, or be absent if `old` is None.

    `new` needs a fresh token unless only `copied` changes. If the precondition is false and the stored record
    has `new`'s token, the call counts as already applied.
    """

    old: InboxRecord | None
    new: InboxRecord
    if_lapsed: bool = False  # Also require that nobody has renewed `old`'s lease. The caller reads the clock.


class CheckKey(NamedTuple):
    """Change nothing, but require that the record's message may run now.

    If `state` is parked, the message must have the turn. Otherwise the key must not be parked, and must not
    have passed the message's sequence number, unless the record is forced. Numbers are compared only within
    one epoch.
    """

    record: InboxRecord
    state: KeyState


class AdvanceKey(NamedTuple):
    """Require what `CheckKey` does, then store the message's sequence number and end any turn of its.

    A forced record never lowers the key's number.
    """

    record: InboxRecord
    state: KeyState


class ParkKey(NamedTuple):
    """Give the key's turn to this dead letter. The key must be free, or this message must have the turn."""

    record: InboxRecord


class HoldMessage(NamedTuple):
    """Put the message last among those that a parked key holds.

    The key must be parked, the message must not have the turn, and none may have been added since `state`.
    """

    record: InboxRecord
    state: KeyState


class GiveNextTurn(NamedTuple):
    """Give the vacant turn to the longest-held message. One must be held, and the first as in `state`."""

    state: KeyState


class GiveTurn(NamedTuple):
    """Give the vacant turn to a message that is not held, ahead of those that are."""

    key: str
    message_id: str


class EndTurn(NamedTuple):
    """Make the key's turn vacant. This message must have it."""

    key: str
    message_id: str


class UnparkKey(NamedTuple):
    """Let the key's messages run as they arrive again. Its turn must be vacant, and it must hold nothing."""

    key: str


class WakeUp(NamedTuple):
    """Add an outbox row that the relay sends to the handler's queue, to have it unpark this key."""

    key: str
    queue_url: str


class PutState(NamedTuple):
    """Replace a state record. The stored one must have `old`'s token, or be absent if `old` is None."""

    old: StateRecord | None
    new: StateRecord


class Enqueue(NamedTuple):
    """Add an outbox row that the relay sends straight to one queue, such as a saga's timer."""

    message: Outgoing


KeyChange = CheckKey | AdvanceKey | ParkKey | HoldMessage | GiveNextTurn | GiveTurn | EndTurn | UnparkKey
InboxChange = PutRecord | KeyChange | WakeUp | PutState | Enqueue


class InboxConflict(Exception):
    """A precondition was false, so the caller must look again at what is stored.

    `found` has what the store found instead, for at least one false change: `record` (None if it is absent)
    for a `PutRecord`, `state` likewise for a `PutState`, and `key_state` for a change to a key. Nothing was
    written, with one exception: if the reply to a lone change to a key was lost, its repeat can conflict with
    its own effect.
    """

    def __init__(self, **found: Any) -> None:
        self.found = found

    def corrected(self, view: InboxView) -> InboxView:
        return view._replace(**self.found)


class InboxGuard(NamedTuple):
    """The changes to a handler's inbox that commit together with its writes."""

    handler: str
    changes: Sequence[InboxChange]


class MoveCursor(NamedTuple):
    """Record a schedule as published up to `new`, in epoch seconds. Its cursor must still be `old`."""

    schedule_id: str
    old: int | None
    new: int


class CursorMoved(Exception):
    """Another publisher has moved a schedule's cursor first, or this one did and its reply was lost."""


Guard = InboxGuard | IdempotencyKey | MoveCursor  # what makes a commit happen only once
