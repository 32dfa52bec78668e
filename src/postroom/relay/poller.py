"""The polling publisher. It sends delayed and scheduled events, and whatever no other trigger has sent.

On DynamoDB it repairs what the stream missed, and can serve alone. On PostgreSQL it is the only trigger, so
it loops. Any number of publishers may run at once without harm to a key's order. On PostgreSQL they also
take a lease, so that all but one stand by, and a message is not sent once by each.
"""

import math
import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from postroom.errors import Unavailable
from postroom.limits import MINUTE
from postroom.relay.pass_sender import PassSender
from postroom.relay.scheduler import publish_ticks, restart_new_schedules
from postroom.runtime import Runtime
from postroom.service.schedule import Schedule
from postroom.telemetry.metrics import PUBLISHER, Metric
from postroom.telemetry.observer import Observer
from postroom.util.backoff import jittered
from postroom.util.clock import now_ms

# A key that is skipped stays so for a round, so a row that AWS refuses is not sent again on every poll.
_ROUND_SECONDS = 5
_LEASE_SECONDS = 15
_FIRST_WAIT_SECONDS = 0.05
_PURGE_SECONDS = 1


def poll(runtime: Runtime, observer: Observer, deadline: float, schedules: Iterable[Schedule] = ()) -> int:
    """Publish whatever is due, until the monotonic `deadline`. Returns how many went; an outage raises."""
    with _round(runtime, observer, deadline, schedules) as sender:
        sender.run()
    _purge(runtime)
    return sender.published


@contextmanager
def _round(
    runtime: Runtime, observer: Observer, deadline: float, schedules: Iterable[Schedule]
) -> Iterator[PassSender]:
    """Commit the schedules' ticks, lend a sender for one relay pass, and report how that went."""
    ticks = publish_ticks(runtime.store, observer, schedules, deadline)
    started_ms, relay_pass = now_ms(), runtime.store.outbox.relay_pass(ticks)
    sender = PassSender(runtime, observer, relay_pass, deadline)
    yield sender
    observer.meter.peak(Metric.OUTBOX_LAG, max(0, started_ms - relay_pass.oldest_due_ms) // 1000)
    if sender.outage:
        raise sender.outage
    observer.record(Metric.PUBLISHER_RUNS)


def _purge(runtime: Runtime) -> None:
    give_up_at = time.monotonic() + _PURGE_SECONDS
    while runtime.store.purge() and time.monotonic() < give_up_at:
        pass


def run_publisher(
    runtime: Runtime,
    schedules: Iterable[Schedule],
    stop: threading.Event,
    *,
    longest_wait: float | None = None,
    deadline: float = math.inf,
) -> int:
    """Poll until `stop` is set or the monotonic `deadline` passes, and return how many rows were sent.

    It polls at once while there is work, and ever less often, up to `longest_wait`, while there is none.
    """
    longest_wait = longest_wait or runtime.store.outbox.longest_idle_wait
    return _Loop(runtime, list(schedules), stop, longest_wait).run(deadline)


class _Loop:
    def __init__(
        self, runtime: Runtime, schedules: list[Schedule], stop: threading.Event, longest_wait: float
    ) -> None:
        self._runtime = runtime
        self._outbox = runtime.store.outbox
        self._observer = Observer(runtime.config, PUBLISHER)
        self._schedules = schedules
        self._stop = stop
        self._longest_wait = longest_wait
        self._name = secrets.token_hex(8)
        self._idle_polls = 0
        self._published = 0
        self._has_lease = False

    def run(self, deadline: float) -> int:
        failures, flush_at, recorded = 0, 0.0, False
        try:
            while not self._stop.is_set() and time.monotonic() < deadline:
                try:
                    # Only once, or a process that outlives a deploy would keep undoing the newer record.
                    if not recorded:
                        restart_new_schedules(self._runtime.store, self._schedules, deployed=False)
                        recorded = True
                    self._run_round(min(deadline, time.monotonic() + _ROUND_SECONDS))
                    failures = 0
                except Unavailable as error:
                    self._observer.record(Metric.RELAY_ERRORS, "The poll failed; trying again", error)
                    self._give_up_lease()  # Another publisher may be able to reach what this one can't.
                    failures += 1
                    self._stop.wait(jittered(failures, 0.1, _ROUND_SECONDS))
                if time.monotonic() > flush_at:
                    self._observer.meter.flush()
                    flush_at = time.monotonic() + MINUTE
            self._give_up_lease()
        finally:
            self._observer.meter.flush()
        return self._published

    def _give_up_lease(self) -> None:
        if self._has_lease:
            self._has_lease = False
            with suppress(Unavailable):  # The lease then runs out by itself.
                self._outbox.take_lease(self._name, until_ms=0)

    def _run_round(self, deadline: float) -> None:
        renewed = False
        with _round(self._runtime, self._observer, deadline, self._schedules) as sender:
            while not (self._stop.is_set() or sender.outage) and time.monotonic() < deadline:
                before = sender.published
                if not renewed:
                    until_ms = now_ms() + _LEASE_SECONDS * 1000
                    renewed = self._has_lease = self._outbox.take_lease(self._name, until_ms)
                if renewed:
                    sender.run()
                self._published += (sent := sender.published - before)
                self._idle_polls = 0 if sent else self._idle_polls + 1
                if self._idle_polls:
                    self._stop.wait(jittered(self._idle_polls, _FIRST_WAIT_SECONDS, self._longest_wait))
        if self._has_lease:
            _purge(self._runtime)
