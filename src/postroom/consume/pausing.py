"""A host's view of its handler's pause flag."""

import time

from postroom.consume.station import Station
from postroom.storage.pauses import paused_since_ms

_TRUSTED_SECONDS = 2.0


class PauseFlag:
    def __init__(self, station: Station) -> None:
        self._station = station
        self._seen_running_at = 0.0

    def is_set(self) -> bool:
        """Only "running" is remembered, briefly: it spares a busy host a read, and a resume acts at once."""
        store = self._station.store
        if not store.wiring.inbox or 0 <= time.time() - self._seen_running_at < _TRUSTED_SECONDS:
            return False
        if paused_since_ms(store, self._station.handler.name) is not None:
            return True
        self._seen_running_at = time.time()
        return False
