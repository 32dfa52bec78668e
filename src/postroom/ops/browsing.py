"""Reading a queue. SQS has no way to look but to receive, so whatever is not deleted is put back."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from postroom.core.aws import Clients, Json
from postroom.core.limits import BACKSTOP_RECEIVES, BATCH_ENTRIES
from postroom.core.queues import NOTE_ATTRIBUTE, Note

# How long messages stay hidden if this process is killed outright.
_HIDDEN_SECONDS = 120
# SQS lets about 120,000 messages be in flight, and each of these is held in memory.
_MOST_HELD = 50_000


class Depth(NamedTuple):
    """SQS's own counts, which can lag by a minute."""

    waiting: int
    in_flight: int

    @property
    def total(self) -> int:
        return self.waiting + self.in_flight


def depth_of(clients: Clients, queue_url: str) -> Depth:
    names = [f"ApproximateNumberOfMessages{state}" for state in ("", "Delayed", "NotVisible")]
    reply = clients.call("sqs", "get_queue_attributes", QueueUrl=queue_url, AttributeNames=names)
    visible, delayed, hidden = (int(reply["Attributes"].get(name, 0)) for name in names)
    return Depth(visible + delayed, hidden)


@dataclass(frozen=True, slots=True)
class Queued:
    message_id: str
    body: str
    group: str
    sent_ms: int
    note: Note
    attributes: Json  # as SendMessage takes them
    moved_by_sqs: bool  # by the redrive policy of the handler's queue

    @staticmethod
    def of(message: Json) -> "Queued":
        system = message.get("Attributes", {})
        attributes = {
            name: {part: value[part] for part in ("DataType", "StringValue", "BinaryValue") if part in value}
            for name, value in message.get("MessageAttributes", {}).items()
        }
        return Queued(
            message_id=message["MessageId"],
            body=message["Body"],
            group=system.get("MessageGroupId", ""),
            sent_ms=int(system.get("SentTimestamp", 0)),
            note=Note.decode(attributes.get(NOTE_ATTRIBUTE, {}).get("StringValue")),
            attributes=attributes,
            moved_by_sqs="DeadLetterQueueSourceArn" in system
            or int(system.get("ApproximateReceiveCount", 0)) > BACKSTOP_RECEIVES,
        )


class Browser:
    """Holds all that a queue will show: of a FIFO group, that is its first ten at most."""

    def __init__(self, clients: Clients, queue_url: str) -> None:
        self._clients = clients
        self._queue_url = queue_url
        self._handles: dict[str, str] = {}
        self._renewed_at = time.monotonic()
        self.messages: list[Queued] = []
        self.unseen = 0

    def take_all(self) -> None:
        expected = depth_of(self._clients, self._queue_url).total
        while len(self.messages) < _MOST_HELD:
            # A short poll asks only some of SQS's servers, so it can come back empty too soon.
            if not (self._receive(wait=0) or (len(self.messages) < expected and self._receive(wait=1))):
                break
            self.keep_hidden()
        self.unseen = max(0, expected - len(self.messages))

    def _receive(self, wait: int) -> bool:
        reply = self._clients.call(
            "sqs",
            "receive_message",
            QueueUrl=self._queue_url,
            MaxNumberOfMessages=BATCH_ENTRIES,
            VisibilityTimeout=_HIDDEN_SECONDS,
            WaitTimeSeconds=wait,
            MessageSystemAttributeNames=["All"],
            MessageAttributeNames=["All"],
        )
        received = reply.get("Messages", ())
        new = {each["MessageId"]: each for each in received if each["MessageId"] not in self._handles}
        self._handles |= {each["MessageId"]: each["ReceiptHandle"] for each in received}
        self.messages += map(Queued.of, new.values())
        return bool(new)

    def keep_hidden(self) -> None:
        """Call this between slow steps."""
        if time.monotonic() - self._renewed_at > _HIDDEN_SECONDS / 3:
            self._hide_for(_HIDDEN_SECONDS)
            self._renewed_at = time.monotonic()

    def delete(self, messages: Sequence[Queued]) -> int:
        """Returns how many SQS deleted. The rest are put back with the others."""
        deleted = self._in_batches("delete_message_batch", [each.message_id for each in messages], {})
        for message_id in deleted:
            del self._handles[message_id]
        return len(deleted)

    def put_back(self) -> None:
        self._hide_for(0)

    def _hide_for(self, seconds: int) -> None:
        self._in_batches("change_message_visibility_batch", [*self._handles], {"VisibilityTimeout": seconds})

    def _in_batches(self, operation: str, message_ids: Sequence[str], more: Json) -> list[str]:
        succeeded = []
        for start in range(0, len(message_ids), BATCH_ENTRIES):
            batch = message_ids[start : start + BATCH_ENTRIES]
            entries = [
                {"Id": str(number), "ReceiptHandle": self._handles[message_id], **more}
                for number, message_id in enumerate(batch)
            ]
            reply = self._clients.call("sqs", operation, QueueUrl=self._queue_url, Entries=entries)
            succeeded += [batch[int(each["Id"])] for each in reply.get("Successful", ())]
        return succeeded


@contextmanager
def browsing(clients: Clients, queue_url: str) -> Iterator[Browser]:
    browser = Browser(clients, queue_url)
    try:
        browser.take_all()
        yield browser
    finally:
        browser.put_back()
