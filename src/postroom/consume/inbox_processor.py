"""One message's writes to its handler's inbox: the claim, then the commit's guard or the release.

Admission and the retry policy decide, and this module carries their decisions out. `storage/records.py`
describes the record's states. Each write replaces the version in `view`, and fails if that is no longer the
stored one, so two runs of one message never both finish it.

The delivery's own thread calls everything here. The host's threads may also call `renew`, and `release` at a
timeout. The first release counts, and it writes a new fencing token, so a late commit fails.
"""

import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace

from postroom.aws.redrive_info import RedriveInfo
from postroom.aws.sqs import group_id
from postroom.consume import retries
from postroom.consume.admission import Admission, Verdict
from postroom.consume.context import ConsumerContext
from postroom.consume.decoding.events import Erased, FilteredOut
from postroom.consume.decoding.message import DecodedMessage
from postroom.consume.delivery import Delivery
from postroom.consume.dispositions import ACK, CONTINUE, RUN_ALONE, Disposition, Next, nack
from postroom.consume.failures import Interrupted, Skipped, reason_for, traceback_of
from postroom.consume.processor import Processor
from postroom.errors import StaleView, Unavailable
from postroom.model.envelope import DEAD_LETTERED_TYPE
from postroom.model.event import Event
from postroom.storage.bodies import with_body
from postroom.storage.changes import (
    CheckKey,
    HoldMessage,
    InboxChange,
    InboxConflict,
    InboxGuard,
    PutRecord,
)
from postroom.storage.outgoing import Outgoing
from postroom.storage.records import (
    ERASED,
    FILTERED_OUT,
    IDENTIFIED,
    InboxRecord,
    InboxView,
    KeyState,
    Status,
)
from postroom.storage.unit_of_work import UnitOfWork
from postroom.telemetry.metrics import Metric
from postroom.util.backoff import draw_jitter
from postroom.util.clock import now_ms
from postroom.util.text import clipped

_STALE_VIEW = "raised on a stale view"  # in a record's history


class AlreadyReceived(Skipped):
    """Another message with this one's sender-chosen id has run, or is stored and waits to."""


class Identified(Skipped):
    """A message that was claimed only to be read has turned out to have a sender's id."""


class InboxProcessor(Processor):
    """For a handler with an inbox. `turn` is what a wake-up has read, if one is running the held message."""

    def __init__(
        self,
        context: ConsumerContext,
        delivery: Delivery,
        message: DecodedMessage,
        turn: InboxView | None = None,
    ) -> None:
        super().__init__(context, delivery, message)
        self.view = turn or InboxView()
        self.woken = turn is not None
        self._parks = context.handler.parks and message.key is not None
        self._needs_wake_up = True
        self._prefetched: KeyState | None = None
        # This stays as it was first written. A timeout stores a new token, and a late commit has to use the
        # old one, so that it fails.
        self._claim: InboxRecord
        self._sender_record: InboxRecord | None = None  # the one under `sender_id`, where that isn't our own
        self._releasing = threading.Lock()
        self._released: Disposition | None = None

    def read_view(self) -> None:
        """Replace the guess that nothing is stored with what is."""
        inbox, key = self.context.inbox, self.message.key or ""
        self.view = InboxView(inbox.get(self.message.id), inbox.key_state(key) if self._parks else KeyState())

    def take_prefetched_key_state(self) -> None:
        """Learn the key's state before admission, since any verdict may change it for the next message."""
        # A saga's instance hears from several FIFO groups, so having one of them keeps no other host away.
        if not self._parks or self.woken or self.context.handler.is_saga:
            return
        key = self.message.key or ""
        if self.delivery.sqs_message.group == group_id(key):
            self._prefetched = self.delivery.keys.take(self.context.inbox, key)
        else:
            self.delivery.keys.forget(key)

    def carry_out(self, admission: Admission) -> Disposition | None:
        """Act on an admission, and return None if it is a claim. A wrong view raises InboxConflict."""
        verdict, record, error = admission
        # A held record is run only by a wake-up, which stays queued until the key is free. Any other run may
        # be a stalled duplicate whose wake-up has gone, so its commit has to write a new one.
        self._needs_wake_up = self.view.record is None or self.view.record.status != Status.HELD
        if error:
            return self._dead_letter(record, error)
        if verdict is Verdict.WAIT:
            delay = min((record.lease_ms - now_ms()) / 1000 + 0.1, self._free_delay())
            return Disposition(Next.NACK, delay, running_elsewhere=True)
        if verdict is Verdict.DUPLICATE:
            if record.status == Status.DEAD:
                self.send_copy(record)
            self.context.observer.record(Metric.DUPLICATES)
            return ACK
        if verdict is Verdict.HOLD:
            held = self._with_body(record).noting("held").then(Status.HELD)
            self._write(held, HoldMessage(held, self.view.key_state))
            self.context.observer.record(Metric.HELD, "Held behind its key's dead letter")
            return ACK
        if verdict is Verdict.RUN_ALONE and not self.delivery.alone:
            return RUN_ALONE
        claim = record.then(Status.RUNNING, lease_ms=self._lease_ms(), alone=verdict is Verdict.RUN_ALONE)
        must_check = self._parks and not self._key_is_open_to(claim)
        self._write(claim, *([CheckKey(claim, self.view.key_state)] if must_check else []))
        self._claim, self.delivery.claim_holder = claim, self
        return None

    def _key_is_open_to(self, claim: InboxRecord) -> bool:
        """Whether the key is known to let the message run. If it is not, the claim has to check the key."""
        if self._prefetched is None or self.view.key_state.parked or claim.key != self.message.key:
            return False
        return self._prefetched.is_open_to(claim)

    @property
    def attempt(self) -> int:
        return self._claim.attempts + 1

    @property
    def fencing_token(self) -> str:
        return self._claim.token

    def doubts_errors(self) -> bool:
        doubted = sum(what == _STALE_VIEW for _, what, _ in self._claim.history)
        return self.context.handler.delivery != "at_most_once" and doubted < retries.DOUBTED_DELIVERIES

    def check_before_calling(self, event: Event) -> None:
        """Raise if a message with the same sender's id has been handled.

        A message that couldn't be read was stored under a substitute id. Only now that it decodes is its
        sender's id known.
        """
        if self.message.sender_id is None or self.message.sender_id == self.message.id:
            return
        other = self._sender_record = self.context.inbox.get(self.message.sender_id)
        # One that is held came later, so this one runs in its place, and the key's order is kept.
        if other is None or other.filtered_out or other.status == Status.HELD:
            return
        if other.status == Status.RUNNING and other.lease_ms > now_ms():
            raise Unavailable("another message with the same id is running")
        if other.status not in (Status.RUNNING, Status.WAITING) or other.has_body:
            raise AlreadyReceived

    def guard(self, work: UnitOfWork) -> InboxGuard:
        return self._guard_for(work.outgoing)

    def _guard_for(self, published: Sequence[Outgoing]) -> InboxGuard:
        """The finished record, fenced by the claim's token, and the key's progress."""
        claim, sender_id = self._claim, self.message.sender_id
        caused = tuple(each.envelope.id for each in published)
        done = claim.finished(Status.DONE, attempts=self.attempt, caused=caused)
        changes: list[InboxChange] = [PutRecord(claim, done)]
        if sender_id and sender_id != claim.id:
            changes.append(PutRecord(self._sender_record, replace(done, id=sender_id)))
        if self._parks:
            changes += self.context.parking.on_commit(claim, self.view.key_state, wake=self._needs_wake_up)
        return InboxGuard(self.context.handler.name, changes)

    def committed(self) -> None:
        """From now on the claim needs no renewal, and a host that aborts the run can ack the message."""
        self._released = ACK
        if self._prefetched and self._key_is_open_to(self._claim):
            self.delivery.keys.give_back(self._claim.key, self._prefetched.after(self._claim))

    def renew(self) -> None:
        if self._released is None:
            self.context.inbox.renew(self._claim, self._lease_ms())

    def release(self, error: BaseException) -> Disposition:
        with self._releasing:
            if self._released is None:
                try:
                    self._released = self._release(error)
                except InboxConflict:
                    self._released = self._give_way()
            return self._released

    def _release(self, error: BaseException) -> Disposition:
        claim = self._claim
        if self.view.record is not claim:  # An earlier release has written its record, and then failed.
            return nack(self._free_delay())
        if isinstance(error, InboxConflict):
            return self._give_way()
        if isinstance(error, Identified):
            # Its earlier attempts and its duplicates are recorded under its sender's id, so it goes on there.
            self._write(claim.noting(IDENTIFIED).then(Status.WAITING))
            self.message.id, self.message.provisional = self.message.sender_id or claim.id, False
            return CONTINUE
        if isinstance(error, Erased):
            return self._discard(claim.without_error_texts().noting(ERASED))
        if isinstance(error, FilteredOut):
            # It is discarded and not done, so that a replay runs it if the filter is widened.
            return self._discard(claim.noting(FILTERED_OUT))
        if isinstance(error, AlreadyReceived):
            self.context.observer.record(Metric.DUPLICATES)
            return self._discard(claim.noting("duplicate"))
        if self.context.dependencies and (calls := self.delivery.calls):
            error, claim = self.context.dependencies.judge(error, calls, claim)
        retry = self._decide(error)
        record = replace(claim, attempts=claim.attempts + retry.spends_attempt)
        if retry.delay is None:
            return self._dead_letter(record, error)
        if retry.spends_attempt:
            record = record.noting("failed", clipped(reason_for(error), 300))
        elif isinstance(error, StaleView):
            record = record.noting(_STALE_VIEW)
        self._write(record.then(Status.WAITING))
        return self._retry_later(retry, error, record.attempts)

    def _give_way(self) -> Disposition:
        """A concurrent duplicate has taken the message, or its key has moved. The next delivery finds out."""
        if self.context.handler.delivery != "at_most_once":
            with suppress(InboxConflict):
                self._write(self._claim.then(Status.WAITING))
        retry = retries.Retry(False, self._free_delay())
        return self._retry_later(retry, Interrupted("fenced off"), self._claim.attempts)

    def _discard(self, record: InboxRecord) -> Disposition:
        changes = self.context.parking.on_discard(record, self.view.key_state, wake=self._needs_wake_up)
        self._write(record.finished(Status.DISCARDED), *changes)
        return ACK

    def _dead_letter(self, record: InboxRecord, error: BaseException) -> Disposition:
        """Write the record and park its key, then send the copy. After a crash, the redelivery sends it."""
        state, reason = self.view.key_state, reason_for(error)
        noted = self._with_body(record).noting("dead-lettered", clipped(reason, 300))
        dead = noted.then(
            Status.DEAD,
            forced=False,
            overtaken=record.overtaken or state.has_passed(record.epoch, record.sequence),
            reason=reason,
            error_type=type(error).__name__,
            traceback=traceback_of(error) if error.__traceback__ else "",
            revival_token=secrets.token_hex(16),
        )
        key_changes = self._parking_for(dead, error) if self._parks else []
        wanted = self.context.runtime.config.announces_dead_letters
        if wanted and not dead.announced and dead.type != DEAD_LETTERED_TYPE:
            from postroom.consume.announcing import announce  # Other handlers start without it.

            dead = replace(dead, announced=True)
            with self._leaving_no_erased_body(dead):
                announce(self.context, self.message, dead, [self._replacing(dead), *key_changes])
            self.view = self.view._replace(record=dead)
        else:
            self._write(dead, *key_changes)
        self._report(Metric.DEAD_LETTERS, "Dead-lettered", error, dead.attempts)
        self.send_copy(dead)
        return ACK

    def _parking_for(self, dead: InboxRecord, error: BaseException) -> list[InboxChange]:
        return self.context.parking.on_dead_letter(dead, self.view.key_state, wake=self._needs_wake_up)

    def send_copy(self, dead: InboxRecord) -> None:
        if not dead.copied:
            info = RedriveInfo(token=dead.revival_token, reason=dead.reason, attempts=dead.attempts)
            self.context.send_dead_letter(self.message, self.delivery.sqs_message, info)
            with suppress(InboxConflict):  # It has been redriven or discarded already.
                self._write(replace(dead, copied=True))

    def _write(self, new: InboxRecord, *others: InboxChange) -> None:
        with self._leaving_no_erased_body(new) if new.body_ref else nullcontext():
            self.context.inbox.apply(self._replacing(new), *others)
        self.view = self.view._replace(record=new)

    @contextmanager
    def _leaving_no_erased_body(self, new: InboxRecord) -> Iterator[None]:
        """A large body is saved before its record, so it can reach S3 after an erasure has looked there."""
        try:
            yield
        except InboxConflict as conflict:
            if new.body_ref and (found := conflict.found.get("record")) and found.erased:
                self.context.runtime.payloads.erase(new.body_ref)
            raise

    def _replacing(self, new: InboxRecord) -> PutRecord:
        old = self.view.record
        # Another run's claim is taken over only if its lease has not been renewed since we saw it lapse.
        claimed = old is not None and old.status == Status.RUNNING
        taking_over = claimed and self.delivery.claim_holder is not self
        return PutRecord(old, new, if_lapsed=taking_over)

    def _with_body(self, record: InboxRecord) -> InboxRecord:
        return with_body(record, self.message.body, self.context.handler.name, self.context.runtime.payloads)

    def _lease_ms(self) -> int:
        return now_ms() + int(self.delivery.lease * 1000)

    def _free_delay(self) -> float:
        return retries.free_delay(self.delivery.sqs_message.receive_count, draw_jitter())
