"""Prefetch, which is the worker's backpressure: how many messages it may ask SQS for."""

import math
from collections import deque

from postroom.consume.group_scheduler import GroupScheduler
from postroom.limits import BATCH_ENTRIES

_WINDOW_SECONDS = 0.5
_MOST_POLLS = 32
# Refill a little earlier than one round trip, since both it and the jobs' lengths vary.
_ROUND_TRIPS_AHEAD = 1.5
_LONGEST_ROUND_TRIP = 0.25
_WORTH_WAITING_SECONDS = 0.05
# SQS fills a batch from one FIFO group if it can, and a group keeps only one slot busy. So that the other
# slots get groups too, this many seconds' worth of followers don't count against what the worker may hold.
_FOLLOWER_SECONDS = 0.5


class PrefetchController:
    """Decides how many messages to ask for. It has no lock or clock of its own: the dispatcher brings both.

    It asks for enough to fill the free slots and those that will free up while the request travels.
    A request is rounded up to a full batch only if the extra will start within a second, so short
    jobs cost a tenth of a call each and long ones are never hoarded from other workers.
    """

    def __init__(self, rate: float | None, max_messages: int | None) -> None:
        self._rate = rate
        self._allowed = math.inf if max_messages is None else max_messages
        self._finishes: deque[float] = deque()
        self._job_seconds = 0.0
        self._round_trip = 0.02
        self.most_polls = 1
        self.polls = 0
        self.asked = 0
        self.received = 0

    @property
    def used_up(self) -> bool:
        return self.received >= self._allowed

    def note_finish(self, now: float, took: float) -> None:
        self._finishes.append(now)
        self._job_seconds += (took - self._job_seconds) / min(len(self._finishes), 64)

    def _pace(self, slots: int, now: float) -> float:
        """Jobs finished a second, lately. It falls to nothing when every slot is on a long job."""
        while self._finishes and self._finishes[0] < now - _WINDOW_SECONDS:
            self._finishes.popleft()
        if len(self._finishes) < 2:  # One finish says nothing about when the next will come.
            return 0
        seen = (len(self._finishes) - 1) / max(now - self._finishes[0], _WINDOW_SECONDS / 10)
        # Long jobs that happen to end together are not a fast stream.
        return min(seen, slots / max(self._job_seconds, 1e-6))

    def wanted(self, scheduler: GroupScheduler, slots: int, now: float) -> int:
        """How many messages the next poll should ask for. 0 means that none should start now."""
        if self.polls >= self.most_polls:
            return 0
        pace = self._pace(slots, now)
        target = slots + int(pace * self._round_trip * _ROUND_TRIPS_AHEAD)
        short = target - len(scheduler.running) - scheduler.startable - self.asked
        if short <= 0:
            return 0
        followers = scheduler.in_flight - len(scheduler.running) - scheduler.startable
        soon_done = min(followers, int(pace * _FOLLOWER_SECONDS))
        room = target + BATCH_ENTRIES + soon_done - scheduler.in_flight - self.asked
        if room < min(BATCH_ENTRIES, pace * _WORTH_WAITING_SECONDS):
            return 0  # Followers have used the room up, and there will soon be enough for a fuller batch.
        if self._rate:
            waiting = scheduler.in_flight - len(scheduler.running)
            room = min(room, math.ceil(self._rate) - waiting - self.asked)
        left = self._allowed - self.received - self.asked
        return int(max(0, min(BATCH_ENTRIES, short + pace, room, left)))

    def open_poll(self, count: int) -> None:
        self.polls += 1
        self.asked += count

    def close_poll(self, asked: int, received: int, took: float) -> None:
        self.polls -= 1
        self.asked -= asked
        self.received += received
        if received == asked:
            self.most_polls = min(_MOST_POLLS, self.most_polls + 1)
            if took < _LONGEST_ROUND_TRIP:  # A poll that took longer was waiting for messages.
                self._round_trip += (took - self._round_trip) / 8
        else:
            self.most_polls = max(1, self.most_polls - 1) if received else 1
