"""Long polling, on as many threads as the load needs."""

import threading
import time

from postroom.aws.sqs import QueueClient
from postroom.aws.sqs_message import SqsMessage
from postroom.consume.delivery import deliveries_of
from postroom.consume.worker.dispatcher import Dispatcher
from postroom.consume.worker.settings import WorkerSettings
from postroom.consume.worker.thread_group import ThreadGroup
from postroom.errors import Unavailable
from postroom.telemetry.logs import error_fields, logger
from postroom.util.backoff import jittered

_LONGEST_BACKOFF = 10.0


class Pollers:
    """The threads that receive messages, each time as many as the dispatcher allows."""

    def __init__(
        self, queue: QueueClient, settings: WorkerSettings, dispatcher: Dispatcher, threads: ThreadGroup
    ) -> None:
        self._queue = queue
        self._settings = settings
        self._dispatcher = dispatcher
        self._threads = threads
        self._lock = threading.Lock()
        self._count = 0
        self._failures = 0
        self._open_since: dict[int, float] = {}

    def add_thread(self) -> None:
        """Keep one thread spare, for the next poll that prefetch allows."""
        with self._lock:
            if self._count > self._dispatcher.prefetch.polls:
                return
            self._count += 1
        self._threads.start("poller", self._serve)

    @property
    def longest_open(self) -> float:
        return time.monotonic() - min(self._open_since.copy().values(), default=time.monotonic())

    def _serve(self) -> None:
        queue, dispatcher, settings = self._queue, self._dispatcher, self._settings
        while count := dispatcher.reserve():
            self.add_thread()
            started = self._open_since[threading.get_ident()] = time.monotonic()
            received: list[SqsMessage] | None = None
            try:
                received = queue.receive(count, wait=settings.poll_wait, visibility=settings.lease, tries=1)
                self._failures = 0
                if not received:  # A poll that didn't wait at the server must wait here.
                    dispatcher.stopping.wait(started + settings.tick - time.monotonic())
            except Unavailable as error:
                self._failures += 1
                logger.warning("The queue can't be reached; trying again", **error_fields(error))
                # The poll stays reserved during the wait, so that no other poller tries meanwhile.
                dispatcher.stopping.wait(jittered(self._failures, 0.25, _LONGEST_BACKOFF))
            finally:
                del self._open_since[threading.get_ident()]
                deliveries = deliveries_of(received or (), settings.lease)
                took = time.monotonic() - started
                dispatcher.deliver(count, deliveries, took, answered=received is not None)
