"""One ordered handler in a sandbox, the processes that can act on it, and a model of what they may do."""

import json
import time
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

from postroom import Event, Service
from postroom.consume.lambda_host import LambdaHost
from postroom.consume.station import Station
from postroom.core import queues
from postroom.core.aws import default_clients
from postroom.core.clock import now_ms
from postroom.core.queues import Note
from postroom.core.telemetry import Meter
from postroom.relay.publisher import poll
from postroom.relay.routine import Relay
from postroom.service.app import declaration_of
from postroom.storage import pending
from postroom.storage.commit import commit_once
from postroom.storage.inbox import Inbox
from postroom.storage.ordering import Ordering
from postroom.storage.store import Cancelled, Store
from postroom.storage.transaction import Transaction
from tests.properties.stepping import TO_THE_END, Actor
from tests.support.lab import lambda_record

# Seconds. A receipt ends before its claim does, so a twin can meet a claim that is live or one that lapsed.
RECEIPT, CLAIM = 100, 400
_MOST_ROUNDS = 60

app = Service("machine")
journals = app.table("journals", partition_key="key")
failures_left = {}  # by message number


class Numbered(Event):
    number: int


@app.consumer(Numbered, uses=[journals], max_attempts=2, backoff=0, timeout=CLAIM - 10)
def record(event, tx):
    key = {"key": tx.message.ordering_key}
    tx.put(journals, {**key, "numbers": [*(tx.get(journals, key) or {}).get("numbers", []), event.number]})
    if failures_left.get(event.number):
        failures_left[event.number] -= 1
        raise RuntimeError("not this time")


class Model:
    """All that the guarantees speak of. It knows nothing of rows, claims or parking."""

    def __init__(self):
        self.committed = defaultdict(list)
        self.published = defaultdict(list)  # first copies
        self.discarded = set()
        self.troubled = set()

    def due(self, key):
        return [number for number in self.committed[key] if number not in self.discarded]


class World:
    """`produce`, `relay`, `deliver`, `redrive` and `discard` each return a process that has yet to move."""

    def __init__(self, box):
        self.box, self.model, self.actors = box, Model(), []
        self.enqueued = []  # the body, group and note of all that has been sent towards the handler
        self._queue = box.queue_url(record)
        self._dead_letter_queue = box.environment(record)["POSTROOM_DEAD_LETTER_URL"]
        self._clients = default_clients()
        self._wiring = replace(Store.from_environment(app.name).wiring, index_shards=1)
        self._meter = Meter(self._wiring, "test")
        self._store = Store(self._wiring, self._clients)
        self._numbers = 0
        failures_left.clear()

    def produce(self, messages):
        """One transaction. Each message is its key, and how many times its handler will fail."""
        numbered = [(self._numbers + offset, *each) for offset, each in enumerate(messages)]
        self._numbers += len(messages)
        failures_left.update({number: failures for number, _, failures in numbered})
        self.model.troubled |= {number for number, _, failures in numbered if failures > 1}

        def work(store):
            tx = Transaction(store, scope=None, max_hops=1)
            for number, key, _ in numbered:
                tx.publish(Numbered(number=number), ordering_key=key)
            commit_once(store, tx, None)

        def committed():
            for number, key, _ in numbered:
                _note_once(self.model.committed[key], number)

        return self._actor(work, committed)

    def relay(self, choose=list):
        """`choose` picks its hints from the pending rows. They go stale while it waits."""
        hints = choose([place for page in pending.due_pages(self._store, 0, now_ms()) for place, _ in page])
        return self._actor(lambda store: Relay(store, self._meter, time.monotonic() + CLAIM).relay(hints))

    def deliver(self, count=10):
        messages = self._clients.call(
            "sqs",
            "receive_message",
            QueueUrl=self._queue,
            MaxNumberOfMessages=count,
            VisibilityTimeout=RECEIPT,
            MessageSystemAttributeNames=["All"],
            MessageAttributeNames=["All"],
        ).get("Messages", [])

        def work(store):
            handler = declaration_of(app).find(record)
            host = LambdaHost(Station(handler, store, self._queue, self._dead_letter_queue, self._meter))
            context = SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000)
            response = host({"Records": list(map(lambda_record, messages))}, context)
            failed = {each["itemIdentifier"] for each in response["batchItemFailures"]}
            done = [each["ReceiptHandle"] for each in messages if each["MessageId"] not in failed]
            if entries := [{"Id": str(n), "ReceiptHandle": receipt} for n, receipt in enumerate(done)]:
                store.clients.call("sqs", "delete_message_batch", QueueUrl=self._queue, Entries=entries)

        return self._actor(work if messages else lambda store: None)

    def redrive(self, dead):
        """Not through `ops`, whose extra wake-ups would rescue a key that the protocol had stranded."""
        note = Note(id=dead.id, token=dead.revival_token, group=dead.key)
        return self._actor(
            lambda store: queues.send(store.clients, self._queue, dead.body, group=dead.key, note=note)
        )

    def discard(self, dead):
        def work(store):
            try:
                Ordering(Inbox(store, "record"), self._queue).discard(dead)
            except Cancelled:
                return

        return self._actor(work, lambda: self.model.discarded.add(number_in(dead.body)))

    def duplicate(self, body, group, note):
        queues.send(self._clients, self._queue, body, group=group, note=note)

    def dead_letters(self):
        return sorted(Inbox(self._store, "record").dead_letters(), key=lambda dead: number_in(dead.body))

    def parked_keys(self):
        return [state.key for state in Ordering(Inbox(self._store, "record"), self._queue).parked_keys()]

    def applied(self):
        return {item["key"]: list(map(int, item["numbers"])) for item in self.box.items(journals)}

    def settle(self):
        """Mend the handler, and run new processes until all is quiet. Those that are paused stay paused."""
        failures_left.clear()
        for _ in range(_MOST_ROUNDS):
            self.box.advance(CLAIM)
            self._actor(lambda store: poll(store, self._meter, time.monotonic() + CLAIM)).advance(TO_THE_END)
            if self._has_backlog():
                self.deliver().advance(TO_THE_END)
            elif letters := self.dead_letters():
                for dead in letters:
                    self.redrive(dead).advance(TO_THE_END)
            else:
                return
        raise AssertionError("the queue never empties")

    def paused(self):
        return [actor for actor in self.actors if not actor.finished]

    def _has_backlog(self):
        return bool(self.box._system.cloud.sqs.get_queue(self._queue).stored)

    def _actor(self, work, wrote=lambda: None):
        def applied(operation, parameters):
            if operation in ("transact_write_items", "put_item"):
                wrote()
            elif operation == "publish_batch":
                for entry in parameters["PublishBatchRequestEntries"]:
                    _note_once(self.model.published[entry["MessageGroupId"]], number_in(entry["Message"]))
                    self.enqueued.append((entry["Message"], entry["MessageGroupId"], Note()))
            elif operation == "send_message" and parameters["QueueUrl"] == self._queue:
                note = parameters.get("MessageAttributes", {}).get("postroom", {}).get("StringValue")
                sent = parameters["MessageBody"], parameters["MessageGroupId"], Note.decode(note)
                self.enqueued.append(sent)

        self.actors.append(Actor(self._clients, lambda clients: work(Store(self._wiring, clients)), applied))
        return self.actors[-1]


def number_in(body):
    return json.loads(body)["data"]["number"]


def _note_once(numbers, number):
    if number not in numbers:
        numbers.append(number)
