"""The pipeline that both hosts share: decode, admit, claim, run, commit, acknowledge.

A host calls `process` on a thread of its own for each delivery, and gets back a disposition. It then acks or
nacks the SQS message, or calls `process` again if the delivery stands for more. At a timeout, the host calls
`abort` from another thread.

The invariant is that a message is acked only once the inbox accounts for it (as done, held, dead or
discarded), the dead-letter queue has it, or its handler's `where` has left it out. A handler with no inbox
has its commit in place of the record. Anything else is a nack, so a crash only repeats a delivery.
"""

import time
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING

from postroom.consume import retries
from postroom.consume.admission import Admission, Verdict, admit
from postroom.consume.context import ConsumerContext
from postroom.consume.decoding.decoder import Decoder
from postroom.consume.decoding.message import DecodedMessage
from postroom.consume.delivery import Delivery
from postroom.consume.dispositions import ACK, CONTINUE, NACK_NOW, Disposition, nack
from postroom.consume.failures import Interrupted, Postponed, as_ordinary_errors, is_free_wait, is_transient
from postroom.consume.inbox_processor import Identified, InboxProcessor
from postroom.consume.invoker import Run, caller_for
from postroom.consume.last_resort import LastResort, free_nack
from postroom.consume.parking import Unparking
from postroom.consume.powertools import Steps, run_idempotently
from postroom.consume.processor import AtLeastOnceProcessor, Processor
from postroom.consume.tracing import next_span
from postroom.errors import Conflict, SerializationFailure, StaleView, TransactionRefused, Unavailable
from postroom.limits import MINUTE
from postroom.model.envelope import WAKE_TYPE
from postroom.model.event import Event
from postroom.service.dependency import current_calls
from postroom.storage.changes import InboxConflict
from postroom.storage.records import InboxView, Status
from postroom.storage.unit_of_work import UnitOfWork
from postroom.telemetry.logs import label_logs
from postroom.telemetry.metrics import Metric
from postroom.util.backoff import jittered
from postroom.util.clock import now_ms
from postroom.util.stopwatch import uncounted
from postroom.util.threads import setting

if TYPE_CHECKING:
    from postroom.consume.sagas.messages import SagaMessages

_NO_FREE_WAITS = 'RetryLater(spend_attempt=False) needs delivery="transactional": remove one of the two'
_CLAIM_TRIES = 8
# A deploy can widen a subscription before the code that knows the new type is running.
_UNKNOWN_TYPE_RECEIVES = 10
_UNKNOWN_TYPE_WAIT = 2 * MINUTE
# A wake-up that has been received this often is replaced, long before SQS's redrive policy would move it.
_WAKE_RECEIVES = 200


class Pipeline:
    """Takes one handler's deliveries as far as each can go. It keeps no state between them."""

    def __init__(self, context: ConsumerContext) -> None:
        self.context = context
        self._handler = context.handler
        self._decoder = Decoder(context)
        self.last_resort = LastResort(context, self._decoder, self._give_up)

    def process(self, delivery: Delivery) -> Disposition:
        """Take the delivery's next message through the steps below. No Exception gets out of here."""
        try:
            disposition = self._decode(delivery)
        except Exception as error:
            disposition = self.last_resort.after_error(delivery, error)
        finally:
            if delivery.run:
                delivery.run.work.roll_back()
            delivery.claim_holder = delivery.run = delivery.calls = None
        return disposition if delivery.aborted else self.last_resort.unless_expiring(delivery, disposition)

    # Decode

    def _decode(self, delivery: Delivery) -> Disposition:
        if delivery.messages is None:
            delivery.messages = self._decoder.messages_in(delivery.sqs_message)
        if not delivery.messages:
            label_logs(self._handler.name, delivery.sqs_message.message_id)
            text = "Acknowledged: it is S3's test event, or `where` leaves it out"
            self.context.observer.record(None, text, level="info")
            return ACK
        message = delivery.messages[delivery.position]
        if message.type == WAKE_TYPE:
            return self._unpark_key(delivery, message.key)
        disposition = self._take_through(delivery, message)
        if disposition == ACK and delivery.position + 1 < len(delivery.messages):
            delivery.position += 1
            return CONTINUE
        return disposition

    # The order of the remaining steps

    def _take_through(
        self, delivery: Delivery, message: DecodedMessage, turn: InboxView | None = None
    ) -> Disposition:
        """Admit, claim, run and commit one message. `turn` is given if a wake-up has found it held."""
        handler, receives = self._handler, delivery.sqs_message.receive_count
        label_logs(handler.name, message.id, message.correlation_id)
        unknown = message.type is not None and message.type not in handler.types_by_name
        if unknown and receives <= _UNKNOWN_TYPE_RECEIVES:
            text = "Handed back: this code doesn't know its type, and a deploy may be under way"
            self.context.observer.record(None, text)
            return nack(_UNKNOWN_TYPE_WAIT)
        if not turn and receives == 1 and self._decoder.is_plainly_filtered_out(message):
            return ACK
        if not handler.has_inbox:
            return self._without_inbox(AtLeastOnceProcessor(self.context, delivery, message))
        if handler.is_saga:
            return self._through_saga(delivery, message, turn)
        return self._with_inbox(InboxProcessor(self.context, delivery, message, turn))

    def _with_inbox(self, processor: InboxProcessor) -> Disposition:
        """Powertools calls the steps in order, and calls `release` if the run or the commit fails."""
        delivery, message_id = processor.delivery, processor.message.id
        if dependencies := self.context.dependencies:
            try:
                delivery.calls = dependencies.admit(message_id)
            except Postponed as postponed:
                return processor.postpone(postponed)
        steps = Steps(
            claim=partial(self._admit_and_claim, processor),
            run=partial(self._run, processor),
            commit=partial(self._commit, processor),
            release=processor.release,
        )
        disposition = run_idempotently(steps, message_id)
        if dependencies and delivery.calls:
            dependencies.report(message_id, delivery.calls)
        return disposition

    def _through_saga(
        self, delivery: Delivery, message: DecodedMessage, turn: InboxView | None
    ) -> Disposition:
        """Take a saga's message through, unless one of its instance's early events has to go first."""
        processor = self._sagas.processor_for(delivery, message, turn)
        if delivery.starter is message and not processor.is_early:
            return ACK
        label_logs(self._handler.name, processor.message.id, processor.message.correlation_id)
        disposition = self._with_inbox(processor)
        if disposition == ACK and processor.left_early_events:
            delivery.starter = message
        return (
            CONTINUE
            if disposition == ACK and (processor.is_early or processor.left_early_events)
            else disposition
        )

    @cached_property
    def _sagas(self) -> "SagaMessages":
        from postroom.consume.sagas.messages import SagaMessages  # Other handlers start without it.

        return SagaMessages(self.context, self._decoder)

    def _without_inbox(self, processor: AtLeastOnceProcessor) -> Disposition:
        processor.delivery.claim_holder = processor
        try:
            processor.check_receive_count()
            return self._commit(processor, self._run(processor))
        except Exception as error:
            # The host has already dealt with a run that it aborted, and ignores this answer.
            return NACK_NOW if processor.delivery.aborted else processor.release(error)

    # Admit and claim

    def _admit_and_claim(
        self, processor: InboxProcessor, give_up: Exception | None = None
    ) -> Disposition | None:
        """Claim the message and return None, or else say what became of it.

        If `give_up` is set, a message that could have run is dead-lettered with that error instead.
        """
        handler, message, woken = self._handler, processor.message, processor.woken
        retention = self.context.runtime.config.inbox_retention
        too_old = bool(message.time_ms) and now_ms() - message.time_ms > retention * 1000
        # To save a read, we assume that nothing is stored, and let a failed write correct us. The write for
        # an old or a forced message would not fail, so those are read first.
        if not woken and (too_old or message.redrive_info.forced):
            processor.read_view()
        processor.take_prefetched_key_state()
        for _ in range(_CLAIM_TRIES):
            admission = admit(handler, message, processor.view, now_ms=now_ms(), too_old=too_old, woken=woken)
            if give_up and admission.verdict in (Verdict.RUN, Verdict.RUN_ALONE):
                admission = Admission(Verdict.DEAD_LETTER, admission.record, give_up)
            if admission.verdict is Verdict.HOLD and message.provisional:
                self._copy_dead_letter(processor.delivery, processor.view.key_state.turn)
            try:
                return processor.carry_out(admission)
            except InboxConflict as conflict:
                processor.view = conflict.corrected(processor.view)
        raise Unavailable("the message's inbox record kept changing")

    def _copy_dead_letter(self, delivery: Delivery, message_id: str | None) -> None:
        """Send a dead letter's copy if a crash has kept it from its queue.

        Its redelivery does that as a rule, but one that has not been read is held behind it instead.
        """
        dead = self.context.inbox.get(message_id) if message_id else None
        if dead and dead.status == Status.DEAD and not dead.copied:
            message = self._decoder.from_record(dead)
            InboxProcessor(self.context, delivery, message, InboxView(dead)).send_copy(dead)

    def _give_up(self, processor: InboxProcessor, why: Exception) -> Disposition | None:
        """Dead-letter a message that can't stay on its queue, after the early events that it would run."""
        while self._handler.is_saga:
            first = self._sagas.processor_for(processor.delivery, processor.message, None)
            if (disposition := self._admit_and_claim(first, why)) != ACK or not first.is_early:
                return disposition
        return self._admit_and_claim(processor, why)

    # Run

    def _run(self, processor: Processor, rerun: int = 1) -> Run:
        """Call the handler, and a few times more if it fails because something that it read has changed."""
        if processor.message.unidentified:
            self._identify(processor)
        began = time.monotonic()
        caller = caller_for(self._handler, processor.message, processor.attempt, processor.fencing_token)
        work = self.context.runtime.store.begin(caller)
        run = processor.delivery.run = Run(processor.handler, work, next_span(processor))
        try:
            self._run_once(processor, run)
            return run
        except (StaleView, SerializationFailure) as conflict:
            if not self._pause_for_rerun(processor, rerun, time.monotonic() - began):
                if isinstance(conflict, StaleView):
                    raise
                raise run.work.blamed(conflict) from None
        return self._run(processor, rerun + 1)

    def _identify(self, processor: Processor) -> None:
        """Read the message for its sender's id, now that a crash or a timeout would be counted."""
        delivery, message = processor.delivery, processor.message
        delivery.raise_if_aborted()
        with delivery.timing(), setting(current_calls, delivery.calls):
            self._decoder.event_of(message)
        delivery.raise_if_aborted()
        if message.provisional:
            raise Identified
        if not self._handler.has_inbox:
            message.id = message.sender_id or message.id

    def _run_once(self, processor: Processor, run: Run) -> None:
        delivery, message = processor.delivery, processor.message
        receives = delivery.sqs_message.receive_count

        def load_event() -> Event:
            event = self._decoder.event_of(message)
            processor.check_before_calling(event)
            if self.context.dependencies and delivery.calls:
                with uncounted():
                    self.context.dependencies.wait_for_rates(receives, delivery.calls)
            return event

        delivery.raise_if_aborted()
        try:
            with delivery.timing(), setting(current_calls, delivery.calls), as_ordinary_errors():
                run.call(load_event)
        except Exception as error:
            delivery.raise_if_aborted()
            if is_free_wait(error) and self._handler.delivery != "transactional":
                raise TransactionRefused(_NO_FREE_WAITS) from error
            if not processor.doubts_errors():
                # A transaction that the handler opened may have doubted the error in its turn.
                if isinstance(error, StaleView) and error.__cause__:
                    raise error.__cause__ from None
            elif not is_transient(error) and processor.is_stale(run.work):
                raise StaleView("the handler raised after reading an item that has since changed") from error
            raise

    def _pause_for_rerun(self, processor: Processor, rerun: int, one_run: float) -> bool:
        elapsed = time.monotonic() - processor.delivery.started_at
        if allowed := retries.may_rerun(self._handler, rerun, elapsed, one_run):
            time.sleep(jittered(rerun, 0.01, 0.1))
        return allowed

    # Commit, and acknowledge

    def _commit(self, processor: Processor, run: Run) -> Disposition:
        """Commit the run. If something that the handler read has changed, run it again a few times first."""
        one_run = time.monotonic() - processor.delivery.started_at
        for rerun in count(1):
            try:
                run.commit(partial(self._apply, processor, run.work))
                break
            except Conflict as conflict:
                if not self._pause_for_rerun(processor, rerun, one_run):
                    raise run.work.blamed(conflict) from None
            run = self._run(processor)
        return ACK

    def _apply(self, processor: Processor, work: UnitOfWork) -> None:
        try:
            work.commit(processor.guard(work))
        except InboxConflict as conflict:
            if conflict.found.keys() == {"state"}:
                raise Conflict("another step has changed the saga's instance") from None
            raise
        processor.committed()
        self.context.observer.record(Metric.HANDLED)

    # What is not an ordinary run

    def _unpark_key(self, delivery: Delivery, key: str | None) -> Disposition:
        """Take one step towards unparking the key that a wake-up names.

        The wake-up stays on the queue until the key is unparked or meets another dead letter, so the key's
        new messages wait behind it instead of lengthening the line.
        """
        if key is None or not self._handler.parks:
            return ACK
        worn_out = delivery.sqs_message.receive_count > _WAKE_RECEIVES
        first = self._sagas.early_event_to_run(key) if self._handler.is_saga else None
        step = self.context.parking.unpark_step(key, pass_on=worn_out, first=first)
        if isinstance(step, Unparking):
            return ACK if step is Unparking.FINISHED else CONTINUE
        assert step.record is not None
        disposition = self._take_through(delivery, self._decoder.from_record(step.record), step)
        return CONTINUE if disposition == ACK and step.record.status != Status.DEAD else disposition

    def abort(self, delivery: Delivery, why: Exception) -> Disposition:
        """End a run that is still going, from another thread. Its commit, if it ever comes, is fenced off."""
        # This is set before the claim is looked at, and the run looks at it after claiming. So even if the
        # two cross, one of them releases the claim.
        delivery.aborted = Interrupted() if delivery.claim_holder is None else why
        try:
            holder = delivery.claim_holder
            if (calls := delivery.calls) and isinstance(why, TimeoutError):
                calls.time_out(why)
            if run := delivery.run:
                run.abort(why)
            disposition = holder.release(why) if holder else free_nack(delivery, why)
        except Exception as error:
            disposition = self.last_resort.after_error(delivery, error)
        disposition = self.last_resort.unless_expiring(delivery, disposition)
        # The delivery may stand for more than the message that has just been finished.
        messages = delivery.messages
        more = (
            self._handler.is_saga or messages is None or len(messages) != 1 or messages[0].type == WAKE_TYPE
        )
        unfinished = disposition == CONTINUE or (disposition == ACK and more)
        return NACK_NOW if unfinished else disposition
