"""Long-lived relays on PostgreSQL: how fast they drain a backlog, and how soon an idle one sends an event."""

import json
import random
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.standin.control import StandIn, stand_in, strain
from benchmarks.standin.errors import Json
from benchmarks.subjects.job import payload
from benchmarks.subjects.postgres_app import OrderPlaced, app
from benchmarks.trials.database import KEYS, Database, database
from benchmarks.trials.deployment import SQL_APP, SQL_WIRING, envelope
from benchmarks.trials.relays import require_once_and_in_order
from benchmarks.trials.rig import NOWHERE, PEERS, Metrics, Rig, Subject, require, wait_until
from postroom.model.envelope import Envelope
from postroom.storage.outgoing import Outgoing
from postroom.storage.postgres.appending import as_rows, publish_sql
from postroom.util.threads import chunks

_OURS = [sys.executable, "-m", "postroom", "relay", "--app", SQL_APP]
_OUTBOX_SQS = [str(PEERS / "python"), "-m", "benchmarks.subjects.outbox_sqs_relay"]
_WARM_UP_ROWS = 2 * KEYS
# Longer than an idle relay takes to slow down to its longest wait, and spread over more than that wait.
_IDLE_SECONDS = (0.4, 0.65)


@dataclass(frozen=True)
class _Relay:
    aws: StandIn
    subject: Subject

    def wait_for(self, published: int) -> Json:
        wait_until(
            lambda: self.aws.snapshot()["published"] >= published, "its rows were sent", [self.subject]
        )
        return self.aws.snapshot()


@contextmanager
def _running(rig: Rig, command: Sequence[str], store: Database) -> Iterator[_Relay]:
    with (
        stand_in() as aws,
        rig.start(command, aws.url, SQL_WIRING.environment() | store.environment) as subject,
    ):
        yield _Relay(aws, subject)


def _backlog(size: int) -> list[Envelope]:
    """The keys take turns, so each has the same number of rows."""
    return [envelope(number, f"key-{number % KEYS}") for number in range(size)]


def postroom_drain(rig: Rig, backlog: int, sent_rows: int = 0) -> Metrics:
    events = _backlog(backlog)
    with database() as store:
        store.add_sent_rows(sent_rows)
        for some in chunks(events, KEYS):
            store.connection.execute(publish_sql("%s"), [as_rows(map(Outgoing, some))])
        return _drain(rig, _OURS, store, events, unsent="postroom.pending")


def outbox_sqs_drain(rig: Rig, backlog: int, batch_size: int) -> Metrics:
    """It sends the same bodies, groups and attribute as postroom."""
    events, file = _backlog(backlog), rig.scratch / "outbox-sqs-events.json"
    saved = [
        {"destination": SQL_WIRING.topic, "payload": each.encode(), "headers": {"type": each.type}}
        | {"group_id": each.key, "dedup_id": each.id}
        for each in events
    ]
    file.write_text(json.dumps(saved))
    with database() as store:
        with rig.start([*_OUTBOX_SQS, "fill", str(file)], NOWHERE, store.environment) as filling:
            if filling.process.wait():
                raise filling.failure("outbox-sqs could not save its events")
        store.connection.execute("ANALYZE outbox_events")
        command = [*_OUTBOX_SQS, "relay", str(batch_size)]
        return _drain(rig, command, store, events, unsent="outbox_events WHERE status <> 'published'")


def _drain(rig: Rig, command: Sequence[str], store: Database, events: list[Envelope], unsent: str) -> Metrics:
    """It is timed by arrivals at the topic, from the end of the warm-up to the last row."""
    with _running(rig, command, store) as relay:
        before, cpu_before = relay.wait_for(_WARM_UP_ROWS), relay.subject.cpu_seconds()
        after, cpu_after = relay.wait_for(len(events)), relay.subject.cpu_seconds()
        wait_until(lambda: not store.count(unsent), "its rows were marked", [relay.subject])
        arrivals: dict[str, float] = relay.aws.ask("arrivals")
        require_once_and_in_order(events, relay.aws.ask("published"))
    times = list(arrivals.values())[_WARM_UP_ROWS - 1 :]
    seconds_each = (times[-1] - times[0]) / (len(times) - 1)
    return strain((before, after)) | {
        "per_second": 1 / seconds_each,
        "cpu_ms": 1000 * (cpu_after - cpu_before) / (after["published"] - before["published"]),
    }


def commit_to_topic(rig: Rig, events: int) -> Metrics:
    """From just before an application's COMMIT to the event's arrival. One more comes first, to warm up."""
    committed: dict[str, float] = {}
    with database() as store, _running(rig, _OURS, store) as relay:
        before = relay.aws.snapshot()
        for number in range(events + 1):
            time.sleep(random.uniform(*_IDLE_SECONDS))
            with store.connection.transaction():
                event = OrderPlaced(**payload(number))
                message_id = app.join(store.connection).publish(event, ordering_key=event.order_id)
                committed[message_id] = time.monotonic()
            after = relay.wait_for(number + 1)
        arrivals = relay.aws.ask("arrivals")
        require(
            relay.aws.ask("published") == dict.fromkeys(committed, 1), "a row was not published exactly once"
        )
    waits = [1000 * (arrivals[message_id] - began) for message_id, began in committed.items()][1:]
    return strain((before, after)) | {"median_ms": statistics.median(waits), "longest_ms": max(waits)}
