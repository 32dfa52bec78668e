"""Calling the handler on one message, and the path for handlers that have no inbox."""

import time
from collections.abc import Callable
from functools import partial

from postroom.consume import failures
from postroom.consume.events import FilteredOut, event_of
from postroom.consume.incoming import Incoming
from postroom.consume.jobs import Job
from postroom.consume.outcomes import ACKNOWLEDGE, AT_ONCE, Next, Outcome
from postroom.consume.station import Station
from postroom.core.backoff import jittered
from postroom.core.errors import Conflict, Reject
from postroom.core.limits import MINUTE
from postroom.core.message import Message, Scope, current_scope
from postroom.core.queues import Note
from postroom.core.telemetry import Metric, error_fields, logger
from postroom.storage.commit import commit
from postroom.storage.transaction import Transaction

_RERUNS = 4


class Run:
    """One message's way through its handler."""

    def __init__(self, station: Station, job: Job, message: Incoming) -> None:
        self.station = station
        self.job = job
        self.message = message

    def call_handler(self, attempt: int) -> Transaction:
        handler, message = self.station.handler, self.message
        self._stop_if_cut_short()
        correlation_id = message.correlation_id or message.id
        scope = Scope(
            handler.service,
            handler.name,
            handler.uses,
            correlation_id,
            message.id,
            message.hops + 1,
            message.traceparent,
        )
        owner = f"{handler.service}/{handler.name}"
        tx = Transaction(
            self.station.store,
            scope=scope,
            max_hops=handler.max_hops,
            message=Message(message.id, message.key, message.sequence, attempt, correlation_id, owner),
        )
        reset = current_scope.set(scope)
        try:
            result = handler.call(event_of(handler, self.station.store, message), tx)
        except SystemExit as error:
            raise RuntimeError("the handler called sys.exit()") from error
        finally:
            current_scope.reset(reset)
            tx._close()
        if result is not None and hasattr(result, "__await__"):
            raise TypeError("the handler returned an awaitable, which nothing runs: call asyncio.run() on it")
        self._stop_if_cut_short()
        return tx

    def commit_or_rerun(self, tx: Transaction, commit_one: Callable[[Transaction], None]) -> None:
        """When something that the handler read has changed, call it again a few times before giving way."""
        reruns = 0 if self.station.handler.delivery == "at_most_once" else _RERUNS
        one_run = time.monotonic() - self.job.started_at
        last_start = self.job.started_at + self.station.handler.timeout - 1.5 * one_run
        self.job.committing = True
        try:
            for rerun in range(1, reruns + 1):
                try:
                    return commit_one(tx)
                except Conflict:
                    if (
                        time.monotonic() > last_start
                    ):  # it would be cut short; a redelivery has the whole timeout
                        raise
                    time.sleep(jittered(rerun, 0.01, 0.1))
                    tx = self.call_handler(tx.message.attempt)
            return commit_one(tx)
        finally:
            self.job.committing = False

    def _stop_if_cut_short(self) -> None:
        if self.job.cut_short:
            raise self.job.cut_short

    def report(self, metric: Metric, text: str, error: BaseException, attempts: int) -> None:
        self.station.meter.add(metric)
        log = logger.error if metric is Metric.DEAD_LETTERS else logger.warning
        # Named here too, since a host's own thread reports a run that it has cut short.
        ids = {
            "message_id": self.message.id,
            "correlation_id": self.message.correlation_id or self.message.id,
        }
        log(text, extra={"attempts": attempts, **ids, **error_fields(error)})

    def hand_back(self, error: BaseException, attempts: int) -> Outcome:
        self.report(Metric.HANDED_BACK, "Handed back, spending no attempt", error, attempts)
        return failures.hand_back(error, self.job.receipt.receive_count)

    def retry(self, error: BaseException, attempts: int) -> Outcome:
        self.report(Metric.FAILED_ATTEMPTS, "The attempt failed; it will be retried", error, attempts)
        return failures.retry(self.station.handler, error, attempts)


class BareRun(Run):
    """`at_least_once`: nothing is recorded, so SQS's receive count stands in for the attempts."""

    def execute(self) -> Outcome:
        attempt = self.job.receipt.receive_count
        self.job.in_progress = self
        try:
            # Even last in a FIFO batch of poison, a message is not received this often without running.
            if attempt > 10 * (self.station.handler.max_attempts + 1) and self.station.dead_letter_url:
                raise Reject(
                    f"it was received {attempt} times and never settled: it may be killing its process"
                )
            if not (tx := self.call_handler(attempt))._is_empty:
                self.commit_or_rerun(tx, partial(commit, self.station.store))
        except Exception as error:
            if self.job.cut_short:
                return AT_ONCE  # unheard: the host has already settled the receipt
            return self.release(error)
        self.station.meter.add(Metric.HANDLED)
        return ACKNOWLEDGE

    def renew(self) -> None:
        """There is no claim."""

    def release(self, error: BaseException) -> Outcome:
        attempts = self.job.receipt.receive_count
        if isinstance(error, FilteredOut):
            return ACKNOWLEDGE
        if failures.is_blameless(error):
            return self.hand_back(error, attempts)
        if not failures.is_final(self.station.handler, error, attempts):
            return self.retry(error, attempts)
        if not self.station.dead_letter_url:
            self.report(
                Metric.DEAD_LETTERS, "It stays on its queue, which has no redrive policy", error, attempts
            )
            return Outcome(Next.HAND_BACK, 15 * MINUTE, stranded=True)
        note = Note(reason=failures.reason_for(error), attempts=attempts)
        self.station.send_dead_letter(self.message, self.job.receipt, note)
        self.report(Metric.DEAD_LETTERS, "Dead-lettered", error, attempts)
        return ACKNOWLEDGE
