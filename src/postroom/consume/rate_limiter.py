"""A dependency's rate, which all the instances of all its handlers share through the store.

Time is divided into evenly spaced slots, one for each start. The store keeps the time of the first free slot,
and a process reserves a block of slots by moving that on. A slot is used at its time or not at all. So no
process can save slots up for a burst, and one that dies takes only its own block with it.
"""

import threading
import time
from collections import deque

from postroom.runtime import Runtime
from postroom.storage.changes import InboxConflict, PutState
from postroom.storage.records import StateRecord, dependency_inbox
from postroom.util.backoff import draw_jitter

_KEY = "rate"
_LATE_SECONDS = 0.04  # how long after its time a slot may still be used
_BLOCK_SECONDS = 0.25  # the longest block
_AHEAD_SECONDS = 1.0  # how far ahead a block may begin


def wait_until(moment: float, latest: float) -> bool:
    """Sleep until a wall-clock time, or return False at once if that is after `latest`."""
    if moment <= latest:
        time.sleep(max(0, moment - time.time()))
    return moment <= latest


class RateLimiter:
    """One process's share of a rate. Its threads take their slots one after another."""

    def __init__(self, runtime: Runtime, name: str, rate: float) -> None:
        self._inbox = runtime.store.inbox(dependency_inbox(name))
        self._interval = 1 / rate
        self._largest_block = max(1, int(rate * _BLOCK_SECONDS))
        self._stored: StateRecord | None = None
        self._slots: deque[float] = deque()
        self._size = self._used = 0  # of the latest block
        self._block_ends = 0.0
        self._round_trip = 0.0
        self._waiting: set[int] = set()
        self._turn = threading.Lock()

    def acquire(self, patience: float) -> bool:
        """Wait for a slot, and return at its time. False if none can be had within `patience` seconds."""
        latest = time.time() + patience
        self._waiting.add(thread := threading.get_ident())
        has_turn = self._turn.acquire(timeout=patience)
        try:
            while has_turn and (self._slots or self._reserve(latest)) and wait_until(self._slots[0], latest):
                if time.time() <= self._slots.popleft() + _LATE_SECONDS:
                    self._used += 1
                    return True
            return False
        finally:
            self._waiting.remove(thread)
            if has_turn:
                self._turn.release()

    def _reserve(self, latest: float) -> bool:
        size = self._next_size()
        while True:
            free_at = float(self._stored.data) if self._stored else 0.0
            # The jitter keeps the waiting processes from all asking at the same moment.
            ask_at = free_at - _AHEAD_SECONDS * (1 - draw_jitter() / 2)
            if not wait_until(max(ask_at, time.time()), latest - _AHEAD_SECONDS):
                return False
            began = time.time()
            # A block begins no sooner than the reply can be here, or its first slot would be missed.
            first = max(free_at, began + self._round_trip)
            record = StateRecord.new(_KEY, repr(first + size * self._interval))
            try:
                self._inbox.apply(PutState(self._stored, record))
            except InboxConflict as conflict:
                self._stored = conflict.found["state"]
                continue
            self._round_trip = min(max(0, time.time() - began), _AHEAD_SECONDS)
            self._stored, self._size, self._used, self._block_ends = record, size, 0, float(record.data)
            self._slots.extend(first + number * self._interval for number in range(size))
            return True

    def _next_size(self) -> int:
        """A block grows only while this process keeps up with it, since an unused slot is lost to all."""
        kept_up = self._used == self._size and time.time() <= self._block_ends + _LATE_SECONDS
        wanted = self._size + max(1, self._size // 4) if kept_up else self._used
        return min(max(wanted, len(self._waiting)), self._largest_block)
