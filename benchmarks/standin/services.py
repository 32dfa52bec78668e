"""From a request to the service that answers it, with the counters and the harness's own controls."""

import asyncio
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl

import orjson

from benchmarks.standin.cloudformation import described_stack
from benchmarks.standin.delay import DelayLine
from benchmarks.standin.dynamodb import DynamoDB, Table
from benchmarks.standin.errors import Json, Refused, Unsupported
from benchmarks.standin.sns import Topic
from benchmarks.standin.sqs import Queue

# A host reads its pause flag by the clock, not by the message, so those reads are counted apart.
PAUSE_READS = "pause flag reads"


class _Poll(NamedTuple):
    transport: asyncio.Transport
    request: Json
    until: float


# Clients spend CPU on each header of a reply, so it has those that DynamoDB sends. SQS sends two fewer.
_REPLY = (
    b"HTTP/1.1 %b\r\n"
    b"Server: Server\r\n"
    b"Date: Thu, 01 Jan 2026 00:00:00 GMT\r\n"
    b"Content-Type: %b\r\n"
    b"Content-Length: %d\r\n"
    b"Connection: keep-alive\r\n"
    b"x-amzn-RequestId: 7S2H1KQ0V9E4L6TB3N8UJ5GDMFVV4KQNSO5AEMVJF66Q9ASUAAJG\r\n"
    b"x-amz-crc32: %d\r\n"
    b"\r\n%b"
)


def _http(body: bytes, status: bytes = b"200 OK") -> bytes:
    kind = b"text/xml" if body.startswith(b"<") else b"application/x-amz-json-1.0"
    return _REPLY % (status, kind, len(body), zlib.crc32(body), body)


class Services:
    def __init__(self, url: str) -> None:
        self._queue = queue = Queue(time.monotonic)
        self._dynamodb = dynamodb = DynamoDB()
        self._topic = Topic()
        self._outputs: dict[str, str] = {}
        self._line = DelayLine()
        self._polls: deque[_Poll] = deque()
        self._calls: Counter[str] = Counter()
        self._faults: Counter[str] = Counter()
        self._operations: dict[str, Callable[[Json], Json]] = {
            "sqs.GetQueueUrl": lambda request: {"QueueUrl": f"{url}/000000000000/{request['QueueName']}"},
            "sqs.GetQueueAttributes": queue.get_queue_attributes,
            "sqs.SendMessage": queue.send_message,
            "sqs.SendMessageBatch": queue.send_message_batch,
            "sqs.DeleteMessage": queue.delete_message,
            "sqs.DeleteMessageBatch": queue.delete_message_batch,
            "sqs.ChangeMessageVisibility": queue.change_message_visibility,
            "sqs.ChangeMessageVisibilityBatch": queue.change_message_visibility_batch,
            "dynamodb.GetItem": dynamodb.get_item,
            "dynamodb.PutItem": dynamodb.put_item,
            "dynamodb.UpdateItem": dynamodb.update_item,
            "dynamodb.TransactWriteItems": dynamodb.transact_write_items,
            "dynamodb.BatchGetItem": dynamodb.batch_get_item,
            "dynamodb.BatchWriteItem": dynamodb.batch_write_item,
            "dynamodb.Query": dynamodb.query,
            "dynamodb.Scan": dynamodb.scan,
        }

    def serve(self, transport: asyncio.Transport, target: str, body: bytes) -> None:
        """`target` is the X-Amz-Target header, which the requests of SNS and CloudFormation lack."""
        arrived = time.monotonic()
        prefix, _, operation = target.partition(".")
        if prefix == "StandIn":
            transport.write(_http(orjson.dumps(getattr(self, f"_on_{operation}")(**orjson.loads(body)))))
            return
        try:
            if not (target or body):
                self._calls["s3.ListObjectsV2"] += 1
                reply = _http(b"<ListBucketResult/>")  # This is all that it knows of S3.
            elif not target and body.startswith(b"Action=DescribeStacks&"):
                self._calls["cloudformation.DescribeStacks"] += 1
                reply = _http(described_stack(self._outputs))
            elif not target:
                form = dict(parse_qsl(body.decode()))
                self._calls[f"sns.{form['Action']}"] += 1
                reply = _http(self._topic.answer(form))
            else:
                name = f"{'sqs' if prefix == 'AmazonSQS' else 'dynamodb'}.{operation}"
                self._calls[PAUSE_READS if operation == "GetItem" and b'#pause"' in body else name] += 1
                if (answer := self._answer(transport, name, orjson.loads(body))) is None:
                    return
                reply = _http(orjson.dumps(answer))
        except Refused as refusal:
            reply = _http(orjson.dumps(refusal.reply), b"400 Bad Request")
        except Exception as error:
            self._faults[repr(error)] += 1
            reply = _http(orjson.dumps({"__type": "Unsupported", "message": repr(error)}), b"400 Bad Request")
        self._line.add(transport, reply, arrived)
        self.answer_polls()

    def _answer(self, transport: asyncio.Transport, name: str, request: Json) -> Json | None:
        if name == "sqs.ReceiveMessage":
            if messages := self._queue.receive(request):
                return {"Messages": messages}
            if not (wait := request.get("WaitTimeSeconds")):
                return {}
            self._polls.append(_Poll(transport, request, time.monotonic() + wait))
            return None
        if name not in self._operations:
            raise Unsupported(name)
        return self._operations[name](request)

    def answer_polls(self) -> None:
        while self._polls and (messages := self._queue.receive(self._polls[0].request)):
            reply = _http(orjson.dumps({"Messages": messages}))
            self._line.add(self._polls.popleft().transport, reply, time.monotonic())

    def tick(self) -> None:
        """What only time brings about: messages that come back, and long polls that end empty."""
        self.answer_polls()
        now = time.monotonic()
        for poll in [each for each in self._polls if each.until <= now]:
            self._polls.remove(poll)
            self._line.add(poll.transport, _http(b"{}"), now)

    def _on_create_table(self, name: str, keys: list[str], index_keys: list[str]) -> None:
        self._dynamodb.tables[name] = Table(keys, index_keys)

    def _on_deploy(self, outputs: dict[str, str]) -> None:
        self._outputs = outputs

    def _on_put_items(self, table: str, items: list[Json]) -> None:
        for item in items:
            self._dynamodb.tables[table].put(item)

    def _on_fill_queue(self, file: str) -> None:
        """Each line is a group, a tab and a body."""
        lines = (line.partition("\t") for line in Path(file).read_text().splitlines())
        self._queue.add((body, group) for group, _, body in lines)
        self.answer_polls()

    def _on_close_queue(self) -> None:
        self._queue.closed = True

    def _on_queued(self) -> list[tuple[str, str]]:
        return self._queue.added()

    def _on_deleted(self) -> list[int]:
        return self._queue.deleted

    def _on_published(self) -> Counter[str]:
        return self._topic.published

    def _on_arrivals(self) -> dict[str, float]:
        return self._topic.arrivals

    def _on_snapshot(self) -> Json:
        queue, tables = self._queue, self._dynamodb.tables
        return {
            "time": time.monotonic(),
            "cpu": time.process_time(),
            "replies": self._line.sent,
            "overshoot": self._line.overshoot,
            "calls": self._calls,
            "write_units": self._dynamodb.write_units,
            "faults": list(self._faults),
            "open_polls": len(self._polls),
            "waiting": queue.waiting,
            "in_flight": len(queue.in_flight),
            "deleted": len(queue.deleted),
            "redelivered": queue.redelivered,
            "published": len(self._topic.published),
            "items": {name: len(table.items) for name, table in tables.items()},
            "indexed": {name: len(table.indexed) for name, table in tables.items()},
        }
