"""A delivery: one received SQS message, from its receipt until its host acks or nacks it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from postroom.aws.sqs_message import SqsMessage
from postroom.consume.decoding.message import DecodedMessage
from postroom.consume.dispositions import Disposition
from postroom.consume.invoker import Run
from postroom.consume.key_prefetch import KeyPrefetch
from postroom.errors import Unavailable
from postroom.service.dependency import DependencyCalls
from postroom.util.stopwatch import Stopwatch, current_stopwatch
from postroom.util.threads import setting


class ClaimHolder(Protocol):
    """What a host's other threads may do to a message whose handler is running."""

    def renew(self) -> None: ...

    def release(self, error: BaseException) -> Disposition: ...


class Delivery:
    """The state that a delivery's own thread shares with its host's other threads. Times are monotonic."""

    def __init__(self, sqs_message: SqsMessage, lease: float = 0.0, keys: KeyPrefetch | None = None) -> None:
        self.sqs_message = sqs_message
        self.keys = keys or KeyPrefetch([sqs_message.group])
        self.lease = lease  # seconds that a claim lasts unless it is renewed
        self.received_at = self.started_at = time.monotonic()
        self.visible_at = self.claimed_until = self.received_at + lease
        self.alone = False  # Nothing else is running in this process.
        self.messages: list[DecodedMessage] | None = None  # An S3 notification or a batch can hold several.
        self.position = 0  # of the message being processed
        self.claim_holder: ClaimHolder | None = None  # from the claim until the pipeline returns
        self.run: Run | None = None  # the handler's latest call
        self.calls: DependencyCalls | None = None  # what that handler has seen of its dependencies
        self.starter: DecodedMessage | None = None  # It has started a saga, whose early events are to run.
        self.stopwatch: Stopwatch | None = None  # while the handler is being called
        self.aborted: Exception | None = None  # why the host has given up waiting for it

    @property
    def handler_seconds(self) -> float:
        """How much of its timeout the handler's current call has used."""
        stopwatch = self.stopwatch
        return stopwatch.elapsed if stopwatch else 0.0

    @contextmanager
    def timing(self) -> Iterator[None]:
        """A block whose time counts against the handler's timeout."""
        self.stopwatch = Stopwatch()
        try:
            with setting(current_stopwatch, self.stopwatch):
                yield
        finally:
            self.stopwatch = None

    def timeout_error(self, timeout: float) -> Exception:
        """Why a host aborts it: the handler has used up its own time, or postroom's calls took too long."""
        if self.handler_seconds >= timeout:
            return TimeoutError(f"the handler ran past its timeout of {timeout:g} s")
        return Unavailable("postroom's own calls took so long that the run could not finish")

    def raise_if_aborted(self) -> None:
        if self.aborted:
            raise self.aborted


def deliveries_of(received: Sequence[SqsMessage], lease: float) -> list[Delivery]:
    """The deliveries of one receive, which read their keys' states together."""
    keys = KeyPrefetch([each.group for each in received])
    return [Delivery(each, lease, keys) for each in received]
