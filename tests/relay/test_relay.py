"""Guarantee 2 up to the topic, and the first half of guarantee 4: first copies leave in each key's order."""

import json
import math
import random
import threading
import time
from dataclasses import replace
from functools import partial

import pytest

from postroom import Unavailable
from postroom.relay.poller import poll, run_publisher
from postroom.storage.dynamodb.pending import PendingRows
from postroom.storage.dynamodb.rows import ROW
from postroom.telemetry.metrics import Metric
from postroom.telemetry.observer import Observer, current_listener
from postroom.util.threads import setting
from tests.support.lab import Ordered, app, open_lab
from tests.support.races import race_at
from tests.support.waiting import in_background, wait_for

KEYS = ("a", "b", "c")
ALL = {key: [1, 2, 3, 4] for key in KEYS}


def produce(lab):
    for n in range(1, 5):
        for key in KEYS:
            lab.publish("ordered", key, n)


def first_copies(lab):
    steps = {}
    for event in lab.box.published(Ordered):
        steps.setdefault(event.key, []).append(event.n)
    return steps


def take_stream(lab):
    records = list(lab.box.stream_records())
    lab.box.stream_records().clear()
    return records


def failing_entries(lab, doomed, *, sender_fault):
    """SNS answers 200, with each entry for which `doomed(data)` is true among the Failed."""
    real = lab.runtime.clients.client("sns").publish_batch

    def publish_batch(TopicArn, PublishBatchRequestEntries):
        groups = [entry["MessageGroupId"] for entry in PublishBatchRequestEntries]
        assert len(set(groups)) == len(groups)
        failed = [each for each in PublishBatchRequestEntries if doomed(json.loads(each["Message"])["data"])]
        rest = [each for each in PublishBatchRequestEntries if each not in failed]
        reply = real(TopicArn=TopicArn, PublishBatchRequestEntries=rest) if rest else {}
        return reply | {
            "Failed": [{"Id": each["Id"], "Code": "Nope", "SenderFault": sender_fault} for each in failed]
        }

    return publish_batch


@pytest.mark.parametrize("seed", range(3))
def test_order_survives_stream_records_that_come_shuffled_and_twice(lab, seed):
    produce(lab)
    records = take_stream(lab) * 2
    random.Random(seed).shuffle(records)
    for start in range(0, len(records), 3):
        assert lab.box.invoke("relay", {"Records": records[start : start + 3]}) == {"batchItemFailures": []}
    assert first_copies(lab) == ALL
    assert (
        sum(len(each.params["PublishBatchRequestEntries"]) for each in lab.calls_by("relay", "PublishBatch"))
        == 12
    )


def test_a_later_record_brings_out_the_rows_whose_records_never_came(lab):
    produce(lab)
    last = [each for each in take_stream(lab) if each["dynamodb"]["Keys"]["seq"]["N"] == "4"]
    lab.box.invoke("relay", {"Records": last})
    assert first_copies(lab) == ALL


@pytest.mark.parametrize("kept", [0, 0.5])
def test_three_publishers_racing_a_lossy_stream_deliver_everything_in_order(lab, kept):
    produce(lab)
    records = take_stream(lab)
    survivors = random.Random(1).sample(records, int(kept * len(records)))
    racers = [partial(lab.box.invoke, "publisher", {})] * 3
    if survivors:
        racers.append(partial(lab.box.invoke, "relay", {"Records": survivors}))
    race_at(lab.faults.stall(operation="PublishBatch", times=len(racers)), *racers)
    assert first_copies(lab) == ALL
    lab.box.drain(only=["ordered"])
    assert lab.committed() == ALL


@pytest.mark.parametrize("operation", ["PublishBatch", "UpdateItem"])
def test_a_relay_that_wakes_after_a_publisher_has_overtaken_it_changes_nothing(lab, operation):
    produce(lab)
    stall = lab.faults.stall(who="relay", operation=operation, nth=2)
    relay = in_background(lab.box.invoke, "relay", {"Records": take_stream(lab)})
    stall.wait()
    lab.box.invoke("publisher", {})
    assert first_copies(lab) == ALL
    lab.box.advance(600)  # SNS has forgotten the first copies, so it lets the late ones through.
    stall.release()
    assert relay.result(30) == {"batchItemFailures": []}
    assert not any(row.pending for row in lab.rows())
    lab.box.drain(only=["ordered"])
    assert lab.committed() == ALL


def test_a_row_waits_while_the_one_before_it_is_not_yet_readable(lab):
    lab.publish("ordered", "a", 1, 2)
    first = lab.rows()[0]
    lab.tables.call("delete_item", TableName=lab.runtime.config.outbox, Key=first.position.key())
    lab.box.drain(only=["relay", "publisher"])
    assert first_copies(lab) == {}
    lab.tables.call("put_item", TableName=lab.runtime.config.outbox, Item=ROW.encode(first))
    lab.box.drain(only=["relay", "publisher"])
    assert first_copies(lab) == {"a": [1, 2]}


def test_a_key_carries_on_after_its_sent_rows_have_expired(lab):
    lab.publish("ordered", "a", 1)
    lab.box.drain()
    (sent,) = lab.rows()
    assert sent.expires_at == sent.sent_ms // 1000 + 30 * 86_400
    lab.box.advance(31 * 86_400)
    lab.tables.call("delete_item", TableName=lab.runtime.config.outbox, Key=sent.position.key())
    lab.publish("ordered", "a", 2)
    (waiting,) = lab.rows()
    assert (waiting.seq, waiting.expires_at) == (2, 0)
    lab.box.drain()
    assert lab.committed() == {"a": [1, 2]}


@pytest.mark.parametrize("sender_fault", [False, True])
def test_a_failed_entry_holds_up_its_own_key_and_not_the_shard(lab, monkeypatch, capsys, sender_fault):
    produce(lab)
    with monkeypatch.context() as patch:
        stub = failing_entries(
            lab, lambda data: (data["key"], data["n"]) == ("b", 2), sender_fault=sender_fault
        )
        patch.setattr(lab.runtime.clients.client("sns"), "publish_batch", stub)
        assert lab.box.invoke("relay", {"Records": take_stream(lab)}) == {"batchItemFailures": []}
        lab.box.invoke("publisher", {})
    assert first_copies(lab) == ALL | {"b": [1]}
    stuck = [row for row in lab.rows() if row.pending]
    assert [(row.seq, bool(row.error)) for row in stuck] == [(2, sender_fault), (3, False), (4, False)]
    assert ("UnpublishableRows" if sender_fault else "RelayErrors") in capsys.readouterr().out
    lab.box.invoke("publisher", {})
    assert first_copies(lab) == ALL


def test_a_row_that_fails_the_whole_request_is_singled_out(lab):
    produce(lab)
    bad = next(row for row in lab.rows() if (row.group, row.seq) == ("b", 1))
    lab.tables.call(
        "put_item", TableName=lab.runtime.config.outbox, Item=ROW.encode(replace(bad, group="no spaces"))
    )
    lab.box.invoke("relay", {"Records": take_stream(lab)})
    assert first_copies(lab) == {"a": ALL["a"], "c": ALL["c"]}


@pytest.mark.parametrize("death", ["die_before", "die_after"])
@pytest.mark.parametrize("operation", ["PublishBatch", "UpdateItem"])
def test_a_relay_that_dies_loses_nothing(lab, death, operation):
    produce(lab)
    fault = lab.faults.add(death, who="relay", operation=operation, nth=2)
    lab.box.drain()
    assert fault.fired == 1
    assert lab.committed() == ALL


BUSY = list(range(1, 41))


@pytest.mark.parametrize("fault", ["die_before", "die_after", "lose_reply", "throttle"])
@pytest.mark.parametrize(("operation", "nth"), [("PublishBatch", 30), ("TransactWriteItems", 1)])
def test_a_fault_among_a_busy_keys_unmarked_rows_loses_nothing(lab, fault, operation, nth):
    lab.publish("ordered", "a", *BUSY)
    struck = lab.faults.add(fault, who="relay", operation=operation, nth=nth)
    lab.box.drain(only=["relay"])
    assert (struck.fired, first_copies(lab)) == (1, {"a": BUSY})
    assert not any(row.pending for row in lab.rows())


def test_a_busy_keys_rows_are_marked_although_a_racing_relay_has_marked_some(lab):
    lab.publish("ordered", "a", *BUSY[:12])
    records = take_stream(lab)
    stall = lab.faults.stall(who="relay", operation="TransactWriteItems")
    slow = in_background(lab.box.invoke, "relay", {"Records": records})
    stall.wait()
    PendingRows(lab.tables).write_marks([lab.rows()[:1]])
    stall.release()
    assert slow.result(30) == {"batchItemFailures": []}
    assert not any(row.pending for row in lab.rows())


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("cause", ["an outage", "a refusal"])
def test_a_busy_key_that_is_cut_off_has_its_published_rows_marked(lab, cause):
    lab.publish("ordered", "a", *BUSY)
    where = {"operation": "PublishBatch", "nth": 13, "times": math.inf}
    lab.faults.throttle(**where) if cause == "an outage" else lab.faults.fail("InvalidParameter", **where)
    lab.box.invoke("relay", {"Records": take_stream(lab)})
    assert [row.seq for row in lab.rows() if not row.pending] == BUSY[:12]


@pytest.mark.usefixtures("quick_retries")
def test_rows_whose_marks_are_refused_are_reported_to_the_stream(lab):
    lab.publish("ordered", "a", 1, 2)
    lab.faults.throttle(operation="UpdateItem", times=math.inf)
    assert len(lab.box.invoke("relay", {"Records": take_stream(lab)})["batchItemFailures"]) == 2


@pytest.mark.usefixtures("quick_retries")
def test_an_outage_is_reported_to_the_stream_and_raised_by_the_publisher(lab):
    lab.publish("ordered", "a", 1)
    records = take_stream(lab)
    (row_record,) = [each for each in records if each["dynamodb"]["Keys"]["seq"]["N"] == "1"]
    lab.faults.throttle(operation="PublishBatch", times=math.inf)
    failures = lab.box.invoke("relay", {"Records": records})["batchItemFailures"]
    assert failures == [{"itemIdentifier": row_record["dynamodb"]["SequenceNumber"]}]
    with pytest.raises(Unavailable):
        lab.box.invoke("publisher", {})
    assert lab.rows()[0].pending


@pytest.mark.usefixtures("quick_retries")
def test_a_throttled_shard_of_the_index_holds_up_no_other(lab):
    def of_shard_0(params):
        return params["ExpressionAttributeValues"].get(":shard") == {"N": "0"}

    for n in range(20):
        lab.publish("ordered", f"key {n}", 1)
    lab.faults.throttle(operation="Query", where=of_shard_0, times=math.inf)
    with pytest.raises(Unavailable):
        lab.box.invoke("publisher", {})
    assert {row.shard for row in lab.rows()} == {0, None}


def test_nothing_is_started_past_the_deadline(lab):
    lab.publish("ordered", "a", 1)
    assert (
        len(lab.box.invoke("relay", {"Records": take_stream(lab)}, remaining_seconds=1)["batchItemFailures"])
        == 1
    )
    assert lab.box.invoke("publisher", {}, remaining_seconds=1) == {"published": 0}


def test_a_batch_stays_within_snss_size_limit(lab):
    with app.transaction() as tx:
        for n in range(5):
            tx.publish(Ordered(key="a", n=n, extra="x" * 100_000))
    lab.box.drain(only=["relay"])
    assert sorted(
        len(each.params["PublishBatchRequestEntries"]) for each in lab.calls_by("relay", "PublishBatch")
    ) == [1, 2, 2]


def test_rows_in_a_shard_that_was_removed_are_still_found(lab):
    lab.publish("ordered", "a", 1)
    (row,) = lab.rows()
    lab.tables.call("put_item", TableName=lab.runtime.config.outbox, Item=ROW.encode(replace(row, shard=40)))
    lab.box.advance((40 * 60 + 5 - time.time()) % (64 * 60))
    assert poll(lab.runtime, Observer(lab.runtime.config, "test"), math.inf) == 1


def test_the_polling_publisher_serves_alone_as_a_process():
    with open_lab(relay="polling") as lab:
        stop = threading.Event()
        publisher = in_background(run_publisher, lab.runtime, [], stop)
        produce(lab)
        wait_for(lambda: first_copies(lab) == ALL, "every event")
        stop.set()
        publisher.result(30)
        lab.box.drain(only=["ordered"])
        assert lab.committed() == ALL


def test_a_row_that_an_operator_took_out_of_the_index_no_longer_holds_up_its_key(lab):
    lab.publish("ordered", "a", 1, 2, 3)
    lab.tables.call(
        "update_item",
        TableName=lab.runtime.config.outbox,
        Key=lab.rows()[0].position.key(),
        UpdateExpression="REMOVE #shard, due_ms",
        ExpressionAttributeNames={"#shard": "shard"},
    )
    lab.box.drain(only=["publisher"])
    assert first_copies(lab) == {"a": [2, 3]}


def test_an_idle_poll_counts_nothing_as_published(lab):
    heard = []
    with setting(current_listener, heard.append):
        poll(lab.runtime, Observer(lab.runtime.config, "publisher"), math.inf)
    assert Metric.PUBLISHED not in [each.metric for each in heard]


def test_a_recreated_outbox_starts_a_new_sequence(lab):
    lab.publish("ordered", "k", 1, 2)
    lab.box.drain()
    last = lab.rows()[-1].position
    for seq in range(3):
        key = last._replace(seq=seq).key()
        lab.tables.call("delete_item", TableName=lab.runtime.config.outbox, Key=key)
    lab.publish("ordered", "k", 3)
    assert [row.seq for row in lab.rows()] == [1]
    lab.box.drain()
    assert lab.committed() == {"k": [1, 2, 3]}
