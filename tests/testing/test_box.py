"""What a test can do with a box."""

import os
import time
from datetime import timedelta

import boto3
import pytest

from postroom import DeclarationError, RetryLater, ops
from postroom.testing import SandboxError, sandbox
from postroom.testing.faults import faults_of
from postroom.testing.harness import draining
from postroom.testing.harness.live import running
from tests.support.waiting import in_background
from tests.testing.bank import (
    Archived,
    Deposited,
    Noted,
    Tick,
    accounts,
    app,
    archive,
    credit,
    deposit,
    file_note,
    notes,
    pay_in,
    publish,
)


def balances(box):
    return {item["id"]: item["balance"] for item in box.items(accounts)}


def clock_offset():
    """How far the sandbox has moved the clock, give or take the test's own duration."""
    return time.time() - time.monotonic()


def test_an_event_goes_from_a_function_to_its_consumer(box):
    pay_in(5, 7)
    assert box.published(Deposited) == []
    box.drain()
    assert balances(box) == {"ann": 12}
    assert [event.amount for event in box.published(Deposited)] == [5, 7]


def test_each_sandbox_starts_empty_under_fresh_names():
    seen = []
    for _ in range(2):
        with sandbox(app) as box:
            assert box.items(accounts) == []
            pay_in(1)
            box.drain()
            seen.append((accounts.physical_name, box.queue_url(credit)))
    assert not set(seen[0]) & set(seen[1])


def test_closing_puts_the_process_back_as_it_was(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "production")
    before = dict(os.environ), type(os.environ), boto3.DEFAULT_SESSION
    offset = clock_offset()
    with sandbox(app) as box:
        assert "AWS_PROFILE" not in os.environ
        box.advance(timedelta(days=3))
    assert (dict(os.environ), type(os.environ), boto3.DEFAULT_SESSION) == before
    assert clock_offset() - offset < 3600
    with pytest.raises(SandboxError, match="has closed"):
        box.drain()


def test_send_takes_text_a_dict_or_an_event(box):
    box.send(credit, '{"broken": ')
    box.send("credit", {"not": "an envelope"})
    box.send(credit, Deposited(account="bob", amount=3), ordering_key="bob")
    box.send(credit, Deposited(account="bob", amount=4), ordering_key="bob")
    box.drain()
    assert balances(box) == {"bob": 7}
    assert {letter.body for letter in box.dead_letters(credit)} == {'{"broken": ', '{"not": "an envelope"}'}


def test_dead_letters_can_be_read_and_redriven(box, hooks):
    hooks["credit"] = lambda event, tx: 1 / 0
    pay_in(5)
    box.drain()
    (letter,) = box.dead_letters(credit)
    assert (letter.attempts, "ZeroDivisionError" in letter.reason, letter.id in letter.body) == (
        3,
        True,
        True,
    )
    hooks.clear()
    box.redrive(credit)
    box.drain()
    assert (balances(box), box.dead_letters(credit)) == ({"ann": 5}, [])


def test_backoff_is_skipped_without_moving_the_clock(box, hooks):
    def later(event, tx):
        if tx.message.attempt < 3:
            raise RetryLater(after=timedelta(hours=5))

    hooks["credit"] = hooks["alert"] = later
    offset = clock_offset()
    pay_in(5)
    publish(Noted(id="n", urgent=True))
    box.drain()
    assert (balances(box), box.items(notes)[0]["alerts"]) == ({"ann": 5}, 1)
    assert abs(clock_offset() - offset) < 1


def test_the_clock_moves_only_as_far_as_a_dead_claims_lease(box):
    faults_of(box).die_after(who=credit, operation="PutItem")
    offset = clock_offset()
    pay_in(5)
    publish(Noted(id="delayed"), delay=600)
    box.drain()
    assert (balances(box), box.items(notes)) == ({"ann": 5}, [])
    assert 0 < clock_offset() - offset <= 36  # the handler's timeout and the host's margin


def test_delayed_events_and_schedules_wait_for_advance(box):
    publish(Noted(id="n"), delay=timedelta(hours=1))
    box.advance(timedelta(minutes=50))
    box.drain()
    assert box.published(Noted) == []
    box.advance(timedelta(minutes=11))
    box.drain()
    assert box.published(Noted) == [Noted(id="n")]
    ticks = len(box.published(Tick))
    box.advance(timedelta(days=366))
    box.drain()
    assert len(box.published(Tick)) > ticks


def test_a_worker_ignores_its_rate_and_a_filter_holds_back_the_rest(box):
    for name in "abc":
        publish(Noted(id=name, urgent=name == "b"))
    box.drain(only=["relay"])
    assert (
        len(
            boto3.client("sqs").receive_message(QueueUrl=box.queue_url("alert"), MaxNumberOfMessages=10)[
                "Messages"
            ]
        )
        == 1
    )
    box.drain()
    assert [(item["filed"], item.get("alerts")) for item in box.items(notes)] == [
        (1, None),
        (1, 1),
        (1, None),
    ]


def test_a_worker_keeps_to_its_active_hours(box):
    box.advance(-time.time() % 86400 + 3600)  # to 01:00
    box.send(archive, Archived(id="n"))
    box.drain()
    assert box.items(notes) == []
    box.advance(timedelta(minutes=90))
    box.drain()
    assert box.items(notes) == [{"id": "n", "archived": 1}]


@pytest.mark.parametrize("name", ["credit", "file_note"])
def test_a_paused_handlers_messages_are_left_alone(box, name):
    deployment = ops.Deployment.find("bank")
    ops.pause(deployment, name)
    pay_in(5)
    publish(Noted(id="n"))
    box.drain()
    assert len(box.items(accounts) + box.items(notes)) == 1
    ops.resume(deployment, name)
    box.drain()
    assert len(box.items(accounts) + box.items(notes)) == 2


def test_only_the_named_parts_run(box):
    pay_in(5)
    box.drain(only=[credit])
    assert box.published(Deposited) == []
    box.drain(only=["publisher"])
    assert (len(box.published(Deposited)), balances(box)) == (1, {})


def test_stream_records_can_be_dropped_and_the_publisher_repairs_it(box):
    pay_in(1, 2)
    assert [record["dynamodb"]["Keys"]["seq"] for record in box.stream_records()] == [{"N": "1"}, {"N": "2"}]
    box.stream_records().clear()
    box.drain(only=["relay"])
    assert box.published(Deposited) == []
    box.drain()
    assert balances(box) == {"ann": 3}


def test_invoke_calls_the_entry_point_with_the_time_given(box):
    assert box.invoke(deposit, {"account": "ann", "amount": 1}) == {"handler": "deposit"}
    records = box.stream_records()
    unfinished = box.invoke("relay", {"Records": records}, remaining_seconds=0)["batchItemFailures"]
    assert unfinished == [{"itemIdentifier": records[0]["dynamodb"]["SequenceNumber"]}]
    with pytest.raises(ValueError, match="account"):
        box.invoke(deposit, {})


def test_one_drain_can_run_while_another_is_inside_a_handler(box):
    stall = faults_of(box).stall(who=credit, operation="TransactWriteItems")
    pay_in(1, 2)
    first = in_background(box.drain)
    stall.wait()
    pay_in(1, 2, account="bob")
    box.drain()
    assert balances(box) == {"bob": 3}
    stall.release()
    first.result(120)
    assert balances(box) == {"ann": 3, "bob": 3}


def test_an_endless_cycle_is_an_error(box, hooks, monkeypatch):
    monkeypatch.setattr(draining, "MAX_ROUNDS", 10)
    hooks["credit"] = lambda event, tx: box.send(credit, event)
    pay_in(1)
    with pytest.raises(SandboxError, match=r"never end.*credit has 1"):
        box.drain()


def test_pumps_can_run_in_real_time(box):
    with running(box):
        pay_in(5)
        publish(Noted(id="n"))
        while not (box.items(accounts) and box.items(notes)):
            time.sleep(0.01)
    assert (balances(box), box.items(notes)) == ({"ann": 5}, [{"id": "n", "filed": 1}])


def test_misuse_names_the_fix(box):
    for error, message, misuse in [
        (DeclarationError, "nothing named 'credt'; it runs: .*credit", lambda: box.drain(only=["credt"])),
        (SandboxError, "has no queue", lambda: box.send(deposit, "x")),
        (SandboxError, "takes text, a dict or an event", lambda: box.send(credit, b"x")),
        (SandboxError, "takes a table", lambda: box.items("accounts")),
        (SandboxError, "subclass of Event", lambda: box.published("Noted")),
        (SandboxError, "is a worker", lambda: box.invoke(file_note, {})),
        (ValueError, "advance must be between 0", lambda: box.advance(-1)),
        (SandboxError, "open already", lambda: sandbox(app).__enter__()),
        (SandboxError, "pass each once", lambda: sandbox(app, app).__enter__()),
        (DeclarationError, "expected a postroom.Service", lambda: sandbox("bank").__enter__()),
    ]:
        with pytest.raises(error, match=message):
            misuse()
