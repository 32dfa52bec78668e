"""A unit of work: one transaction, as postroom itself sees it. User code sees only its `tx`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, cast

from postroom.errors import Conflict, OwnConflict, PostroomError, TransactionRefused
from postroom.model.event import Event
from postroom.model.message import Message
from postroom.storage.changes import Guard
from postroom.storage.dropped_coroutines import watch_for_dropped_coroutines
from postroom.storage.outgoing import Caller, Outgoing, prepare
from postroom.util.durations import Duration

if TYPE_CHECKING:
    from postroom.storage.awaited_calls import AwaitedCalls


class UnitOfWork(ABC):
    """Collects events until the commit. Each store adds its own reads and writes, and the commit itself."""

    tx: Any  # What the handler or producer is given. Each store has its own, with its own reads and writes.
    async_tx_type: type  # the class that `tx` has in async code
    calls: "AwaitedCalls"  # set only for async code
    is_async = False
    run_is_over = False  # It was a handler's, and that run has ended, with its middleware.
    dropped_coroutine = ""  # Names one that never ran, and what it was given.

    def __init__(self, service: str, caller: Caller) -> None:
        self.service = service
        self.caller = caller
        self.outgoing: list[Outgoing] = []
        self._closed = False

    def close(self) -> None:
        """End user code's use of the transaction. It can still be committed."""
        self._closed = True

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The block in which user code has `tx`. If it raises, the transaction is rolled back.

        An error that the store knows to be transient, such as a lost connection, is raised as such.
        """
        with closing(self):
            yield
        if self.dropped_coroutine:
            raise TransactionRefused(
                f"{self.dropped_coroutine} and never awaited, so nothing was applied: add "
                "`await`, or have its decorator return the coroutine"
            )

    @asynccontextmanager
    async def awaited(self, calls: "AwaitedCalls") -> AsyncIterator[None]:
        """The block, inside `in_use`, in which that code is async.

        `tx` changes its class here, and is not replaced. Behind a decorator, a handler shows itself to be
        async only by returning a coroutine, which by then already holds `tx`.
        """
        self.calls, self.is_async, self.tx.__class__ = calls, True, self.async_tx_type
        with calls.all_awaited():
            yield
        # Outside a handler, a web framework may rightly have another task that has used the transaction.
        await calls.refuse_unfinished_tasks(idle_ones_too=self.caller.message is not None)

    def roll_back(self) -> None:  # noqa: B027 - A store that buffers its writes has nothing to undo.
        """Undo whatever has not been committed, and free what the transaction holds. It can be repeated."""

    def abort(self) -> None:  # noqa: B027 - A store that holds no locks has nothing to free.
        """Free the transaction's locks from another thread, while user code may still be running."""

    def check_open(self) -> None:
        if self._closed:
            raise TransactionRefused("this transaction has ended: use it only inside its block or handler")
        if self.is_async:
            self.calls.note_task()

    def publish(self, event: Event, key: str | None = None, delay: Duration | None = None) -> str:
        """Add an event to the transaction, and return the id that its message will have."""
        self.check_open()
        self.outgoing.append(outgoing := prepare(event, key, delay, self.service, self.caller))
        return outgoing.envelope.id

    @abstractmethod
    def is_empty(self) -> bool:
        """Whether nothing has been read, written or published."""

    @abstractmethod
    def commit(self, guard: Guard | None = None) -> None:
        """Apply the writes, the events and the guard together, or none of them.

        A false guard raises InboxConflict, Duplicate or CursorMoved. Failing that, a changed read raises
        Conflict, and failing that, a false condition of the user's raises ConditionFailed.
        """

    @abstractmethod
    def is_stale(self) -> bool:
        """Whether another writer has changed something that was read. A nested transaction doesn't count."""

    @abstractmethod
    def conflicts_with_nested(self) -> bool:
        """Whether a transaction that was opened inside this one has changed something that this one read."""

    @abstractmethod
    def note_nested_commit(self, nested: "UnitOfWork") -> None:
        """Take note of what a transaction that was opened inside this one has just committed."""

    def blamed(self, conflict: Conflict) -> Conflict:
        """`conflict`, or an OwnConflict if the handler caused it with a transaction of its own."""
        if not self.conflicts_with_nested():
            return conflict
        return OwnConflict(
            "a transaction that the handler opened itself changed something that the handler had read: "
            "write that through tx, or keep what must survive a failure in another item or row"
        )


class BaseTransaction:
    """What every store's `tx` has."""

    def __init__(self, work: UnitOfWork) -> None:
        self._work = work

    @property
    def message(self) -> Message:
        """The message being handled: its id, ordering key, attempt and idempotency key."""
        if self._work.caller.message is None:
            raise PostroomError("tx.message exists only in a consumer or a worker")
        return self._work.caller.message

    def publish(self, event: Event, ordering_key: str | None = None, delay: Duration | None = None) -> str:
        """Publish an event if this transaction commits, and return the id that its message will have.

        Args:
            event: The event. It is refused if a handler would not receive it unchanged.
            ordering_key: Events with the same key reach each ordered handler in the order of their commits.
            delay: Seconds or a timedelta to wait before it is sent. A delayed event has no ordering key.
        """
        return self._work.publish(event, ordering_key, delay)


def _note_dropped(argument: object, coroutine_name: str) -> None:
    if issubclass(type(argument), BaseTransaction):
        cast(BaseTransaction, argument)._work.dropped_coroutine = f"{coroutine_name}() was given tx"


watch_for_dropped_coroutines(_note_dropped)

# The transactions that the running code has open, the outermost first. In a handler, that is the handler's.
open_units: ContextVar[list[UnitOfWork] | None] = ContextVar("postroom_units_of_work", default=None)
