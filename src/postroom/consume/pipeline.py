"""Decode, claim, run, commit, settle: written once, for both hosts."""

from dataclasses import replace

from postroom.consume import failures
from postroom.consume.decoding import decode
from postroom.consume.events import FilteredOut, event_of
from postroom.consume.idempotency import run_idempotently
from postroom.consume.incoming import Incoming
from postroom.consume.jobs import Interrupted, Job
from postroom.consume.outcomes import ACKNOWLEDGE, AT_ONCE, CONTINUE, Next, Outcome, after
from postroom.consume.recorded_run import RecordedRun
from postroom.consume.run import BareRun
from postroom.consume.station import Station
from postroom.core.errors import Unavailable
from postroom.core.limits import MINUTE
from postroom.core.queues import NO_NOTE, WAKE_TYPE, Note
from postroom.core.telemetry import Metric, error_fields, label_logs, logger
from postroom.storage.inbox import Record, Status
from postroom.storage.ordering import KeyState
from postroom.storage.store import Cancelled

# A deploy can widen a subscription before the code that knows the new type is running.
_UNKNOWN_TYPE_RECEIVES = 10
_UNKNOWN_TYPE_WAIT = 2 * MINUTE
# A wake-up that has worked this long is replaced, to keep it far from SQS's backstop.
_WAKE_RECEIVES = 200


class Pipeline:
    def __init__(self, station: Station) -> None:
        self.station = station
        self._handler = station.handler

    def process(self, job: Job) -> Outcome:
        """Take one message of the receipt as far as it goes. No Exception gets out of here."""
        try:
            return self._process(job)
        except Exception as error:
            return self._give_up_for_now(job, error)
        finally:
            job.in_progress = None

    def cut_short(self, job: Job, why: Exception) -> Outcome:
        """From another thread: end a run that is still going. Its commit, if it ever comes, is fenced off."""
        # Set before the claim is looked at, and the run looks after claiming, so one of the two releases it.
        job.cut_short = Interrupted() if job.in_progress is None else why
        try:
            run = job.in_progress
            outcome = run.release(why) if run else failures.hand_back(why, job.receipt.receive_count)
        except Exception as error:
            return self._give_up_for_now(job, error)
        # The receipt may stand for more than the message that has just been settled.
        more = job.messages is None or len(job.messages) != 1 or job.messages[0].type == WAKE_TYPE
        return AT_ONCE if outcome == ACKNOWLEDGE and more else outcome

    def _give_up_for_now(self, job: Job, error: Exception) -> Outcome:
        self.station.meter.add(Metric.HANDED_BACK)
        if job.messages:
            self._label(job.messages[job.position])
        else:
            label_logs(self._handler.name, job.receipt.message_id)
        log = logger.warning if isinstance(error, Unavailable) else logger.error
        log("Handed back, spending no attempt", **error_fields(error))
        return failures.hand_back(error, job.receipt.receive_count)

    def _label(self, message: Incoming) -> None:
        label_logs(self._handler.name, message.id, message.correlation_id)

    def _process(self, job: Job) -> Outcome:
        if job.messages is None:
            job.messages = self._decode(job)
        if not job.messages:
            label_logs(self._handler.name, job.receipt.message_id)
            logger.info("S3's test event was acknowledged")
            return ACKNOWLEDGE
        message = job.messages[job.position]
        if message.type == WAKE_TYPE:
            return self._wake(job, message.key)
        outcome = self._handle(job, message)
        if outcome.next is Next.ACKNOWLEDGE and job.position + 1 < len(job.messages):
            job.position += 1
            return CONTINUE
        return outcome

    def _decode(self, job: Job) -> list[Incoming]:
        receipt, note = job.receipt, job.receipt.note
        if note.stored and note.id and self._handler.has_inbox:
            record = self.station.inbox.get(note.id)
            if record is not None:
                return [self._from_record(record, note)]
        return decode(self._handler, receipt.body, receipt.message_id, receipt.group, note)

    def _from_record(self, record: Record, note: Note) -> Incoming:
        note = replace(note, id=record.id, group=record.key)
        try:
            return decode(self._handler, self.station.inbox.body_of(record), record.id, None, note)[0]
        except LookupError as error:
            return Incoming(record.id, "", note, key=record.key or None, defect=str(error))

    def _handle(self, job: Job, message: Incoming, turn: tuple[Record, KeyState] | None = None) -> Outcome:
        self._label(message)
        unknown = message.type is not None and message.type not in self._handler.types_by_name
        if unknown and job.receipt.receive_count <= _UNKNOWN_TYPE_RECEIVES:
            logger.warning("Handed back: this code doesn't know its type, and a deploy may be under way")
            return after(_UNKNOWN_TYPE_WAIT)
        if self._handler.where and self._is_plainly_filtered_out(job, message, turn):
            return ACKNOWLEDGE
        if self._handler.has_inbox:
            return run_idempotently(RecordedRun(self.station, job, message, turn))
        return BareRun(self.station, job, message).execute()

    def _is_plainly_filtered_out(self, job: Job, message: Incoming, turn: object) -> bool:
        """A shortcut past the inbox, for a small message that it can't know.

        Anything else is read under a claim, so that one whose reading kills the process is counted.
        """
        if turn or message.dataref or message.note != NO_NOTE or job.receipt.receive_count > 1:
            return False
        try:
            event_of(self._handler, self.station.store, message)
        except Exception as error:  # any other comes again under the claim
            return isinstance(error, FilteredOut)
        return False

    def _wake(self, job: Job, key: str | None) -> Outcome:
        """One step of releasing a parked key.

        The wake-up stays on the queue until the key is free or meets another dead letter. So no crash
        strands what is held, and the key's new messages wait behind it instead of lengthening the line.
        """
        if key is None or not self._handler.has_inbox:
            return ACKNOWLEDGE
        inbox, ordering = self.station.inbox, self.station.ordering
        state = ordering.state(key)
        if state.turn is None:
            return ACKNOWLEDGE
        try:
            if not state.turn:
                if state.held and job.receipt.receive_count > _WAKE_RECEIVES:
                    inbox.apply(ordering.wake_up(key))
                    return ACKNOWLEDGE
                if state.held:
                    ordering.give_next_turn(state)
                    return CONTINUE
                inbox.apply([ordering.unpark(key)])
                return ACKNOWLEDGE
            record = inbox.get(state.turn)
            if record is None or record.status in (Status.DONE, Status.DISCARDED):
                inbox.apply([ordering.vacate(key, state.turn)])
                return CONTINUE
        except Cancelled:
            return CONTINUE
        outcome = self._handle(job, self._from_record(record, NO_NOTE), (record, state))
        return CONTINUE if outcome == ACKNOWLEDGE and record.status != Status.DEAD else outcome
