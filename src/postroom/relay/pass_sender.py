"""The sender of a relay pass: it publishes outbox rows, and only then marks them as sent.

The store hands rows out in waves that hold at most one row of a key, because the entries of a batch fail one
by one, and a later row must not get past an earlier. A crash between publishing and marking leaves the row
pending, so it is published again, and the inbox drops the duplicate. A row that AWS refuses holds up only its
own key. An outage ends the pass. The batches of a wave are sent on several threads.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from postroom.errors import Misconfigured, Unavailable
from postroom.relay import sns
from postroom.runtime import Runtime
from postroom.storage.interface import RelayPass
from postroom.storage.records import OutboxRow
from postroom.telemetry.metrics import Metric
from postroom.telemetry.observer import Observer
from postroom.util.threads import parallel_map


class PassSender:
    """Carries out one relay pass, until it ends, meets an outage, or reaches the monotonic `deadline`."""

    def __init__(self, runtime: Runtime, observer: Observer, relay_pass: RelayPass, deadline: float) -> None:
        self._runtime = runtime
        self._observer = observer
        self._pass = relay_pass
        self._deadline = deadline
        self.published = 0
        self.outage: Exception | None = None

    def run(self) -> None:
        waves = self._pass.waves()
        with self._noting_an_outage():
            while not self.outage and time.monotonic() <= self._deadline:
                if (wave := next(waves, None)) is None:
                    break
                if not wave:
                    continue
                live = [row for row in wave if not row.withdrawn]
                # A saga's timer goes last, so that it queues behind an event which was waiting beside it.
                sent = self._send([row for row in live if not row.queue_url])
                sent += [] if self.outage else self._send([row for row in live if row.queue_url])
                self._pass.mark_sent(sent + [row for row in wave if row.withdrawn])
                self.published += len(sent)
                self._observer.record(Metric.PUBLISHED, amount=len(sent))
        with self._noting_an_outage():
            self._pass.flush_marks()
        while self._pass.unreadable:
            error = self._pass.unreadable.pop(0)
            self._observer.record(Metric.UNPUBLISHABLE_ROWS, "A row can't be read; its key waits", error)

    def _send(self, rows: list[OutboxRow]) -> list[OutboxRow]:
        return [row for accepted in parallel_map(self._publish, sns.batches(rows)) for row in accepted]

    def _publish(self, batch: list[OutboxRow]) -> list[OutboxRow]:
        """Send one batch, and return the rows that were accepted."""
        # An outage is noted here, so that the wave's other batches still get their marks.
        with self._noting_an_outage():
            failures = sns.send(self._runtime, batch)
            for row, error, permanent in failures:
                self._observer.record(
                    Metric.UNPUBLISHABLE_ROWS if permanent else Metric.RELAY_ERRORS,
                    "A row was not published; its key waits for the next poll",
                    message_id=row.id,
                    permanent=permanent,
                    error_text=error,
                )
                self._pass.skip(row, error if permanent else "")
            return [row for row in batch if all(row is not each.row for each in failures)]
        return []

    @contextmanager
    def _noting_an_outage(self) -> Iterator[None]:
        try:
            yield
        except (Unavailable, Misconfigured) as error:
            self.outage = error
            text = "The relay can't reach AWS or its store; its rows stay pending"
            self._observer.record(Metric.RELAY_ERRORS, text, error)
