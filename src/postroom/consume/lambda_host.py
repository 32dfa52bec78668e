"""The Lambda host: it runs one batch of deliveries, and answers with those that SQS should keep.

Each delivery runs on a thread of its own, so that the invocation's thread is free to abort it at its timeout.
A delivery starts only if its whole timeout fits before the invocation's deadline. Lambda deletes every
message that the partial response doesn't list, so an ack needs no call, and a nack only sets the delay.
"""

import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from postroom.aws.clients import Json
from postroom.aws.lambda_runtime import LambdaContext, deadline_of, partial_response, records_of
from postroom.aws.sqs_message import SqsMessage
from postroom.consume import retries
from postroom.consume.acknowledging import hand_back
from postroom.consume.context import ConsumerContext
from postroom.consume.delivery import Delivery, deliveries_of
from postroom.consume.dispositions import ACK, Disposition, Next, nack
from postroom.consume.gates import Gates
from postroom.consume.group_scheduler import GroupScheduler
from postroom.consume.pipeline import Pipeline
from postroom.errors import Misconfigured, Unavailable
from postroom.limits import BATCH_ENTRIES, MAX_LAMBDA_TIMEOUT
from postroom.telemetry.metrics import Metric
from postroom.util.backoff import draw_jitter
from postroom.util.threads import chunks, parallel_map, start_thread

# This much of the invocation is kept back for releasing claims and handing messages back.
_MARGIN_SECONDS = 5
_LEAST_WAIT_SECONDS = 0.02


class LambdaHost:
    """One consumer's Lambda handler. It lives as long as its execution environment."""

    def __init__(self, context: ConsumerContext) -> None:
        context.runtime.clients.use_lean_client()
        self._context = context
        self._observer = context.observer
        self._pipeline = Pipeline(context)
        self._gates = Gates(context)

    def __call__(self, event: Any, lambda_context: LambdaContext) -> Json:
        context = self._context
        records = records_of(event, "receiptHandle", "an SQS event")
        deadline = deadline_of(lambda_context, _MARGIN_SECONDS)
        lease = context.handler.timeout + _MARGIN_SECONDS
        deliveries = deliveries_of(
            [SqsMessage.from_lambda(each, context.queue.fifo) for each in records], lease
        )
        try:
            if self._is_closed():
                delays = self._put_off(deliveries)
            else:
                delays = _Batch(self._pipeline, deliveries, deadline).run()
            self._hand_back(delays)
        finally:
            context.observer.meter.flush()
        return partial_response([each.sqs_message.message_id for each in deliveries if each in delays])

    def _is_closed(self) -> bool:
        """Whether a gate is closed. Pausing disables the mapping too, but that takes a while."""
        try:
            self._gates.refresh()
        except (Unavailable, Misconfigured) as error:
            self._observer.record(None, "Handed back: the pause flag can't be read", error, level="error")
            return True
        if reason := self._gates.reason_to_wait():
            self._observer.record(None, f"Handed back: {reason}", level="info")
        return reason is not None

    def _put_off(self, deliveries: list[Delivery]) -> dict[Delivery, float]:
        """Run nothing, and return what to hand back. One that is about to expire is dead-lettered."""
        # All get the same delay, so that a group's messages come back together.
        receives = max((each.sqs_message.receive_count for each in deliveries), default=1)
        disposition = nack(retries.free_delay(receives, draw_jitter()))
        delays: dict[Delivery, float] = {}
        for delivery in deliveries:
            # A message may not leave the queue ahead of an earlier one of its group.
            group = delivery.sqs_message.group
            follows = group and any(each.sqs_message.group == group for each in delays)
            if follows or self._pipeline.last_resort.unless_expiring(delivery, disposition) != ACK:
                delays[delivery] = disposition.delay
        self._observer.record(Metric.HANDED_BACK, amount=len(delays))
        return delays

    def _hand_back(self, delays: dict[Delivery, float]) -> None:
        try:
            parallel_map(partial(hand_back, self._context), chunks(delays.items(), BATCH_ENTRIES))
        except (Unavailable, Misconfigured) as error:
            self._observer.record(None, "They will come back after the queue's visibility timeout", error)


class _Batch:
    """One invocation's deliveries, of which up to the handler's `concurrency` run at once."""

    def __init__(self, pipeline: Pipeline, deliveries: list[Delivery], deadline: float) -> None:
        self._pipeline = pipeline
        self._handler = pipeline.context.handler
        self._deadline = deadline
        self._timeout = min(self._handler.timeout, MAX_LAMBDA_TIMEOUT - 2 * _MARGIN_SECONDS)
        self._scheduler = GroupScheduler()
        self._ended: SimpleQueue[tuple[Delivery, Disposition | BaseException, bool]] = SimpleQueue()
        self._aborting: set[Delivery] = set()
        for delivery in deliveries:
            self._scheduler.add(delivery)

    def run(self) -> dict[Delivery, float]:
        """Run the batch, and return the deliveries to hand back, each with its delay."""
        delays: dict[Delivery, float] = {}
        self._start_more()
        while self._scheduler.running:
            delivery, disposition = self._next_to_end()
            followers = self._scheduler.finish(delivery, disposition)
            if disposition.next is Next.NACK:
                # The followers need no delay, since their group is blocked while this one is hidden.
                delays |= {delivery: disposition.delay} | dict.fromkeys(followers, 0.0)
            self._start_more()
        if unstarted := self._scheduler.remove_waiting():
            text, count = "Handed back: too little of the invocation is left", len(unstarted)
            self._pipeline.context.observer.record(Metric.HANDED_BACK, text, amount=count, messages=count)
        return delays | dict.fromkeys(unstarted, 0.0)

    def _start_more(self) -> None:
        while len(self._scheduler.running) < self._handler.concurrency:
            fits = time.monotonic() + self._timeout <= self._deadline
            if not fits or (delivery := self._scheduler.take()) is None:
                return
            delivery.started_at = time.monotonic()
            start_thread(f"postroom-{self._handler.name}", partial(self._process, delivery))

    def _process(self, delivery: Delivery) -> None:
        self._report(delivery, partial(self._pipeline.process, delivery), aborting=False)

    def _abort(self, delivery: Delivery) -> None:
        """Abort on a thread, since that can wait for a coroutine's cleanup while others fall overdue."""
        self._aborting.add(delivery)
        abort = partial(self._pipeline.abort, delivery, delivery.timeout_error(self._timeout))
        start_thread("postroom-abort", partial(self._report, delivery, abort, aborting=True))

    def _report(self, delivery: Delivery, step: Callable[[], Disposition], aborting: bool) -> None:
        try:
            self._ended.put((delivery, step(), aborting))
        except BaseException as fatal:
            self._ended.put((delivery, fatal, aborting))

    def _next_to_end(self) -> tuple[Delivery, Disposition]:
        """Wait until a running delivery ends. Meanwhile, abort each one whose time is up."""
        while True:
            wait = None
            if timed := self._scheduler.running - self._aborting:
                longest = max(timed, key=lambda each: each.handler_seconds)
                left = min(self._timeout - longest.handler_seconds, self._deadline - time.monotonic())
                wait = max(left, _LEAST_WAIT_SECONDS) if left > 0 else 0
            try:
                delivery, result, aborting = self._ended.get(timeout=wait)
            except Empty:
                if wait == 0:  # Otherwise its stopwatch may have been paused meanwhile, so look again.
                    self._abort(longest)
                continue
            if isinstance(result, BaseException):
                raise result
            # Once a delivery is being aborted, its own thread's answer no longer counts.
            if aborting == (delivery in self._aborting):
                return delivery, result
