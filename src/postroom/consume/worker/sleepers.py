"""Idle threads, woken one at a time."""

from __future__ import annotations

import threading


class Sleepers:
    """A condition variable with at most one wake-up under way.

    A thread that wakes to more work than it can take wakes the next. So jobs that block fan out to every
    thread, while quick ones are done by the thread that has the GIL, with no switch for each.
    Every method needs the lock held.
    """

    def __init__(self, lock: threading.Lock) -> None:
        self._lock = lock
        self._asleep: list[threading.Lock] = []
        self._waking: threading.Lock | None = None

    def sleep(self, timeout: float = -1) -> None:
        bed = threading.Lock()
        bed.acquire()
        self._asleep.append(bed)
        self._lock.release()
        bed.acquire(timeout=timeout)
        self._lock.acquire()
        if self._waking is bed:
            self._waking = None
        elif bed in self._asleep:  # it timed out
            self._asleep.remove(bed)

    @property
    def can_wake(self) -> bool:
        return self._waking is None and bool(self._asleep)

    def wake_one(self) -> None:
        if self.can_wake:
            self._waking = self._asleep.pop()  # the last to sleep has the warmest cache
            self._waking.release()

    def wake_all(self) -> None:
        while self._asleep:
            self._asleep.pop().release()
