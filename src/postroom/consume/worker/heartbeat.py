"""Leases: every message held stays hidden, and every claim stays ours, for as long as we live."""

import time
from collections.abc import Sequence

from postroom.consume import settling
from postroom.consume.jobs import Job
from postroom.consume.station import Station
from postroom.consume.worker.floor import Floor
from postroom.consume.worker.settler import Settler
from postroom.core.errors import Unavailable
from postroom.core.limits import BATCH_ENTRIES
from postroom.core.telemetry import error_fields, logger
from postroom.core.threads import chunks, side_by_side


class Heartbeat:
    def __init__(self, station: Station, lease: int, floor: Floor, settler: Settler) -> None:
        self._station = station
        self._lease = lease
        self._floor = floor
        self._settler = settler
        self.interval = min(1.0, lease / 8)
        # Apart, so that trouble with DynamoDB lets no message become visible, nor the other way round.
        self._last_beats = {"receipts": time.monotonic(), "claims": time.monotonic()}

    @property
    def silent_for(self) -> float:
        return time.monotonic() - min(self._last_beats.values())

    def _due(self, ends_at: float) -> bool:
        """With two thirds of the lease left, there is time for a renewal to fail and be tried again."""
        return ends_at - time.monotonic() < self._lease * 2 / 3

    def extend_receipts(self) -> None:
        with self._settler.extending:
            due = [job for job in self._floor.held() if job.visible_at and self._due(job.visible_at)]
            side_by_side(self._extend, chunks(due, BATCH_ENTRIES))
        self._last_beats["receipts"] = time.monotonic()

    def _extend(self, jobs: Sequence[Job]) -> None:
        asked_at = time.monotonic()
        try:
            refused = settling.hide_for(self._station, [(job, self._lease) for job in jobs], tries=2)
        except Unavailable as error:
            logger.warning("Leases were not extended; trying again", **error_fields(error))
            return
        for job in jobs:
            job.visible_at = 0 if job in refused else asked_at + self._lease

    def renew_claims(self) -> None:
        side_by_side(self._renew, [job for job in self._floor.running() if self._due(job.claimed_until)])
        self._last_beats["claims"] = time.monotonic()

    def _renew(self, job: Job) -> None:
        asked_at = time.monotonic()
        try:
            if run := job.in_progress:
                run.renew()
                job.claimed_until = asked_at + self._lease
        except Unavailable as error:
            logger.warning("A claim was not renewed; trying again", **error_fields(error))
        self._last_beats["claims"] = time.monotonic()
