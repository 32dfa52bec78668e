"""The one place where a handler is called, by both hosts and by `run_handler`."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from postroom.consume.decoding.message import DecodedMessage
from postroom.consume.middleware import MiddlewareStack
from postroom.model.context import ExecutionContext, current_context
from postroom.model.event import Event
from postroom.model.message import Message
from postroom.service.handlers import Handler
from postroom.service.middleware import HandlerCall
from postroom.storage.outgoing import Caller
from postroom.storage.unfinished import require_handler_finished
from postroom.storage.unit_of_work import UnitOfWork, open_units
from postroom.util.threads import setting

if TYPE_CHECKING:
    from postroom.consume.event_loop import LoopRun
    from postroom.telemetry.spans import ProcessSpan

_CLEANUP_SECONDS = 2.0  # how long a cancelled coroutine is waited for


def caller_for(handler: Handler, message: DecodedMessage, attempt: int, fencing_token: str = "") -> Caller:
    """Whom a handler's transaction is for: what `tx.message` shows, and the lineage that new events get."""
    message_id, headers = message.sender_id or message.id, message.headers
    correlation_id = message.correlation_id or message_id
    lineage = correlation_id, message_id, message.hops + 1, message.trace, headers
    context = ExecutionContext(handler.service, handler.name, handler.uses, *lineage)
    owner = f"{handler.service}/{handler.name}"
    shown = Message(message_id, message.key, message.sequence, attempt, correlation_id, owner, headers)
    locking = handler.isolation, fencing_token, handler.longest_run
    return Caller(context, shown, handler.max_hops, handler.on_publish, *locking)


class Run:
    """One call of a handler and its commit, inside the service's middleware and the run's span.

    The delivery's thread calls `call`, and then `commit` unless that raised. Any thread may call `abort`.
    """

    def __init__(self, handler: Handler, work: UnitOfWork, span: "ProcessSpan | None" = None) -> None:
        self.work = work
        self._span = span
        self._handler = handler
        self._open_units = [work]  # The transactions that the handler opens itself join this list.
        self._middleware = MiddlewareStack()
        self._aborted: Exception | None = None
        self._on_loop: LoopRun | None = None
        self._starting = threading.Lock()  # So a coroutine is either cancelled or never started.

    def call(self, load_event: Callable[[], Event]) -> None:
        """Call the handler with the transaction, and close that to later use. Nothing commits yet.

        The event is loaded in here because its validators are the user's code too, and may open transactions.
        """
        handler, work = self._handler, self.work
        if self._span and work.caller.message:
            self._span.start(work.caller.message)
        with self._as_the_handler():
            event = load_event()
            if handler.middleware and (message := work.caller.message):
                self._middleware.enter(handler.middleware, HandlerCall(handler.name, event, message))
            try:
                with work.in_use():
                    result = handler.call(event, work.tx)
                    # Only its result tells for certain that a handler is async, since a decorator hides that.
                    if result is not None and inspect.isawaitable(result):
                        result = self._await(result)
                    require_handler_finished(result, work)
            except BaseException:
                # An abort cancels the code and cuts its connection, so the error that follows is no reason.
                self._raise_if_aborted()
                raise
            self._raise_if_aborted()

    def commit(self, apply: Callable[[], None]) -> None:
        """Call `apply`, which commits the work, and then let the middleware finish."""
        with self._as_the_handler():
            apply()
            if crash := self._leave(None):
                raise crash

    def abort(self, why: Exception) -> None:
        """Cancel the handler if it is async, and free whatever its transactions hold."""
        with self._starting:
            self._aborted = why
        if self._on_loop:
            self._on_loop.cancel(_CLEANUP_SECONDS)
        for work in self._open_units.copy():
            work.abort()
        if self._span:
            self._span.end(why)  # The handler's own thread may be hung for good.

    def _await(self, result: Awaitable[object]) -> object:
        # These are imported here, so that a service with no async handler doesn't pay for asyncio.
        from postroom.consume.event_loop import LoopRun
        from postroom.storage.awaited_calls import AwaitedCalls

        async def run() -> object:
            async with self.work.awaited(calls):
                return await result

        calls = AwaitedCalls()
        try:
            with self._starting:
                self._raise_if_aborted()
                self._on_loop = LoopRun(self._handler.name, run())
            return self._on_loop.result()
        finally:
            calls.close(wait=True)
            if inspect.iscoroutine(result):
                result.close()  # If it never started, Python would warn that the handler is at fault.

    def _raise_if_aborted(self) -> None:
        if self._aborted:
            raise self._aborted

    def _leave(self, failure: BaseException | None) -> BaseException | None:
        """End the middleware and then the span, and return the failure that stands."""
        standing = self._middleware.leave(failure)
        self.work.run_is_over = True
        if self._span:
            self._span.leave()
            self._span.end(standing)
        return standing

    @contextmanager
    def _as_the_handler(self) -> Iterator[None]:
        """A block in the handler's context, whose failure ends the middleware and the span."""
        with setting(open_units, self._open_units), setting(current_context, self.work.caller.context):
            try:
                yield
            except BaseException as failure:
                standing = None if self.work.run_is_over else self._leave(failure)
                if standing is None or standing is failure:
                    raise
                raise standing from failure
