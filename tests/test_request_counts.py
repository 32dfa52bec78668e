"""What a message costs, call by call. An added round trip fails here."""

from collections import Counter

import pytest

from tests.support.lab import EVENTS, app, things


def counted(lab, who):
    return dict(Counter(each.operation for each in lab.calls_by(who)))


def inbox_write_units(lab, who):
    """One for each item that is written by itself, and two for each in a transaction."""
    inbox, units = lab.runtime.config.inbox, 0
    for call in lab.calls_by(who):
        units += call.operation in ("PutItem", "UpdateItem") and call.params["TableName"] == inbox
        actions = [each for action in call.params.get("TransactItems", ()) for each in action.values()]
        units += 2 * sum(each["TableName"] == inbox for each in actions)
    return units


def one_write(event, tx):
    tx.put(things, {"id": event.key})


def test_a_commit_is_one_call_and_a_key_adds_one_read(lab):
    app.transact(lambda tx: tx.publish(EVENTS["loose"](key="k", n=1)))
    assert counted(lab, "operator") == {"TransactWriteItems": 1}
    lab.faults.calls.clear()
    lab.publish("ordered", "k", 1, 2)
    assert counted(lab, "operator") == {"BatchGetItem": 1, "TransactWriteItems": 1}


def test_the_relay_reads_and_publishes_a_hundred_keys_in_batches_and_marks_each_row(lab):
    for start in range(0, 100, 25):
        with app.transaction() as tx:
            for n in range(start, start + 25):
                tx.publish(EVENTS["loose"](key=str(n), n=1), ordering_key=str(n))
    lab.box.invoke("relay", {"Records": lab.box.stream_records()})
    assert counted(lab, "relay") == {"BatchGetItem": 1, "PublishBatch": 10, "UpdateItem": 100}


def test_the_relay_marks_a_hundred_rows_of_one_key_in_four_calls(lab):
    for start in (0, 50):
        lab.publish("ordered", "k", *range(start, start + 50))
    lab.box.invoke("relay", {"Records": lab.box.stream_records()})
    assert counted(lab, "relay") == {"BatchGetItem": 1, "PublishBatch": 100, "TransactWriteItems": 4}
    assert not any(row.pending for row in lab.rows())


@pytest.mark.parametrize(("rows", "extra"), [(9, ""), (10, "x" * 5000)], ids=["few", "large"])
def test_the_relay_spends_no_transaction_on_a_keys_few_or_large_rows(lab, rows, extra):
    lab.publish("ordered", "k", *range(rows), extra=extra)
    lab.box.invoke("relay", {"Records": lab.box.stream_records()})
    assert counted(lab, "relay") == {"BatchGetItem": 1, "PublishBatch": rows, "UpdateItem": rows}


@pytest.mark.parametrize("handler", ["ordered", "worked"])
@pytest.mark.parametrize("key", ["k", "a key that SQS refuses as a group: é"])
def test_an_ordered_message_spends_five_write_units_on_the_inbox(lab, handler, key):
    for first in (0, 10):
        lab.publish(handler, key, *range(first, first + 10))
        lab.box.drain()
    assert lab.committed() == {key: list(range(20))}
    assert inbox_write_units(lab, handler) == 5 * 20


def test_a_keys_messages_in_one_batch_share_one_read(lab):
    lab.behaviour = one_write
    lab.publish("ordered", "k", *range(10))
    assert lab.invoke("ordered", lab.batch("ordered")) == []
    assert counted(lab, "ordered")["BatchGetItem"] == 1


@pytest.mark.parametrize(
    ("handler", "per_batch"),
    [
        ("ordered", {"BatchGetItem": 1, "PutItem": 10, "TransactWriteItems": 10}),
        ("loose", {"PutItem": 10, "TransactWriteItems": 10}),
        ("at_most", {"PutItem": 10, "TransactWriteItems": 10}),
        ("at_least", {"TransactWriteItems": 10}),
    ],
)
def test_a_lambda_batch_of_ten(lab, handler, per_batch):
    lab.behaviour = one_write
    for n in range(10):
        lab.publish(handler, str(n), 1)
    assert lab.invoke(handler, lab.batch(handler)) == []
    assert counted(lab, handler) == {"GetItem": 1, **per_batch}, "the one GetItem is the pause flag"


def test_a_handler_that_only_calls_outside_costs_no_transaction(lab):
    lab.behaviour = lambda event, tx: None
    for handler, expected in [("at_least", {}), ("loose", {"PutItem": 2})]:
        lab.publish(handler, "k", 1)
        lab.invoke(handler, lab.batch(handler))
        assert counted(lab, handler) == {"GetItem": 1, **expected}


def test_a_worker_makes_two_writes_a_message_and_one_read_a_receive(lab):
    lab.behaviour = one_write
    for n in range(10):
        lab.publish("worked", str(n), 1)
    lab.box.drain()
    counts = counted(lab, "worked")
    assert (counts.pop("PutItem"), counts.pop("TransactWriteItems")) == (10, 10)
    assert counts.pop("BatchGetItem") <= counts.pop("ReceiveMessage")
    assert counts.keys() == {"GetItem", "DeleteMessageBatch"}
    assert all(
        each.params["Key"] == {"pk": {"S": "worked#pause"}} for each in lab.calls_by("worked", "GetItem")
    )
