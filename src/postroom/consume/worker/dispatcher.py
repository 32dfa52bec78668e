"""The dispatcher: it passes deliveries from a worker's pollers to its handler threads.

A delivery is in flight from `deliver` until it is finished and given to the ack batcher. Meanwhile it waits,
runs, or is being aborted by the supervisor. A slot is a handler thread, and a thread whose delivery has been
aborted counts as hung, and not as a slot, until its handler returns.

All of this state is behind one lock, and nothing calls AWS while holding it. Pollers wait on one condition
for prefetch to allow a request, and handler threads on another for a delivery that may start.
"""

import threading
import time
from collections.abc import Callable

from postroom.consume.delivery import Delivery
from postroom.consume.dispositions import NACK_NOW, Disposition, Next
from postroom.consume.group_scheduler import GroupScheduler
from postroom.consume.worker.ack_batcher import AckBatcher
from postroom.consume.worker.prefetch import PrefetchController
from postroom.consume.worker.settings import WorkerSettings
from postroom.limits import BATCH_ENTRIES
from postroom.service.handlers import Worker


class Dispatcher:
    """The state that a worker's threads share."""

    def __init__(self, handler: Worker, settings: WorkerSettings, acks: AckBatcher) -> None:
        self._may_stop_itself = settings.stop_policy is not None
        self._concurrency = handler.concurrency
        self._spacing = 1 / handler.rate if handler.rate else 0.0
        self._acks = acks
        self._lock = threading.Lock()
        self._can_start = threading.Condition(self._lock)
        self._can_poll = threading.Condition(self._lock)
        self._scheduler = GroupScheduler()
        self._sleeping = 0  # handler threads that wait for a delivery
        self._waking = False  # One of them has been notified, and has not run yet.
        self._next_start = 0.0
        self._aborting: set[Delivery] = set()
        self._hung: set[Delivery] = set()
        self._polling = True
        self._accepting = False
        self._idle = False
        self.stopping = threading.Event()
        self.prefetch = PrefetchController(handler.rate, settings.max_messages)
        self.most_in_flight = 0

    @property
    def hung(self) -> int:
        return len(self._hung)

    @property
    def empty(self) -> bool:
        return not self._scheduler.in_flight

    # For the pollers

    def reserve(self) -> int:
        """Wait until a poll may start, and return how many messages it may ask for. 0 means stop."""
        with self._lock:
            while not self.stopping.is_set():
                if count := self._wanted():
                    self.prefetch.open_poll(count)
                    self._notify_poller()
                    return count
                self._can_poll.wait()
            return 0

    def deliver(self, asked: int, deliveries: list[Delivery], took: float, *, answered: bool = True) -> None:
        """End a poll that `reserve` allowed. `answered` is False if SQS could not be reached."""
        with self._lock:
            self.prefetch.close_poll(asked, len(deliveries), took)
            busy = deliveries or self._scheduler.in_flight or self.prefetch.polls
            self._idle = self._may_stop_itself and answered and not busy
            self._accepting &= not self._idle
            for delivery in deliveries:
                if self._accepting:
                    self._scheduler.add(delivery)
                else:
                    self._hand_back([delivery])
            self.most_in_flight = max(self.most_in_flight, self._scheduler.in_flight)
            self._wake_a_handler_thread()
            self._notify_poller()

    def _wanted(self) -> int:
        now = time.monotonic()
        if not (self._accepting and self._polling) or self._next_start > now + 1:
            return 0
        return self.prefetch.wanted(self._scheduler, self._concurrency - self.hung, now)

    def _notify_poller(self) -> None:
        if self._wanted():
            self._can_poll.notify()

    # For the handler threads

    def finish_and_take(self, finished: Delivery | None, disposition: Disposition) -> Delivery | None:
        """Hand in the delivery that this thread has processed, and wait for the next. None means stop."""
        with self._lock:
            if finished in self._hung:
                self._hung.remove(finished)
                self._notify_poller()
            elif finished:
                self._finish(finished, disposition)
            while not self.stopping.is_set():
                now = time.monotonic()
                if now < self._next_start and self._scheduler.startable:
                    self._sleep(self._next_start - now)
                elif (delivery := self._scheduler.take()) is None:
                    self._sleep(None)
                elif delivery.visible_at <= now:  # Its lease lapsed in an outage, so it may be elsewhere.
                    self._finish(delivery, NACK_NOW)
                else:
                    delivery.started_at, delivery.claimed_until = now, now + delivery.lease
                    if self._spacing:
                        self._next_start = now + self._spacing
                        self._notify_poller()
                    self._wake_a_handler_thread()
                    return delivery
            return None

    def _sleep(self, longest: float | None) -> None:
        self._sleeping += 1
        self._can_start.wait(longest)
        self._sleeping -= 1
        self._waking = False

    def _wake_a_handler_thread(self) -> None:
        """Wake one thread at a time. It wakes the next, unless quick jobs have taken the work meanwhile."""
        if self._sleeping and self._scheduler.startable and not self._waking:
            self._waking = True
            self._can_start.notify()

    def _finish(self, delivery: Delivery, disposition: Disposition) -> None:
        followers = self._scheduler.finish(delivery, disposition)
        if disposition.next in (Next.ACK, Next.NACK):
            now = time.monotonic()
            self.prefetch.note_finish(now, now - delivery.started_at)
            self._acks.add(delivery, disposition, short_of_work=self._scheduler.in_flight < self._concurrency)
        self._hand_back(followers if self._accepting else followers + self._scheduler.remove_waiting())
        self._notify_poller()

    def _hand_back(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            self._acks.add(delivery, NACK_NOW)

    # For the supervisor and the heartbeat

    def accept(self, accepting: bool, *, polling: bool = True) -> None:
        """Open or close the worker. While closed, it receives nothing, and what waits is handed back."""
        with self._lock:
            self._polling = polling
            self._accepting = accepting and not (self._idle or self.stopping.is_set())
            if not self._accepting:
                self._hand_back(self._scheduler.remove_waiting())
            self._notify_poller()

    def stop(self) -> None:
        with self._lock:
            self.stopping.set()
            self._can_start.notify_all()
            self._can_poll.notify_all()
        self.accept(False)

    def running(self) -> list[Delivery]:
        with self._lock:
            return list(self._scheduler.running - self._aborting)

    def in_flight(self) -> list[Delivery]:
        with self._lock:
            return [*self._scheduler.running, *self._scheduler.waiting()]

    def take_idle(self) -> bool:
        """Whether a poll has found nothing with nothing in flight. Polling waits until this is asked."""
        with self._lock:
            idle, self._idle = self._idle, False
            return idle

    def take_over(self, is_overdue: Callable[[Delivery], bool]) -> list[Delivery]:
        """Take overdue deliveries away from their threads. Each must then be given to `finish_aborted`."""
        with self._lock:
            overdue = list(filter(is_overdue, self._scheduler.running - self._aborting))
            self._aborting.update(overdue)
            self._hung.update(overdue)
            return overdue

    def finish_aborted(self, delivery: Delivery, disposition: Disposition) -> None:
        with self._lock:
            self._aborting.remove(delivery)
            self._finish(delivery, disposition)
            self._wake_a_handler_thread()

    def nack_stale(self, *, followers_before: float, any_before: float) -> None:
        """Hand back deliveries that were received before these times and have not started.

        Followers of slow jobs can use up the prefetch while slots stand idle. Their groups stay blocked on
        the queue, so other keys take their place. And a receipt must outlast the run that it waits for.
        """
        with self._lock:
            scheduler = self._scheduler
            if any(each.received_at < any_before for each in scheduler.waiting()):
                self._hand_back(scheduler.remove_waiting())
            idle_slots = self._concurrency - self.hung > len(scheduler.running) + scheduler.startable
            if idle_slots and scheduler.in_flight >= self._concurrency + BATCH_ENTRIES:
                self._hand_back(scheduler.remove_followers(followers_before))
            self._notify_poller()
