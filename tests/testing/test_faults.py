"""The fault injector."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from postroom import Unavailable
from postroom.errors import SimulatedCrash
from postroom.testing import sandbox
from postroom.testing.faults import faults_of
from tests.testing.bank import Deposited, Noted, accounts, app, credit, deposit, notes, pay_in, publish

COMMIT = "TransactWriteItems"


def outcomes(box, who, operation=COMMIT):
    return [each.outcome for each in faults_of(box).calls if (each.who, each.operation) == (who, operation)]


@pytest.mark.parametrize(("kind", "committed"), [("die_before", 0), ("die_after", 1)])
def test_a_function_dies_on_either_side_of_a_call(box, kind, committed):
    faults_of(box).add(kind, who=deposit, operation=COMMIT)
    with pytest.raises(SimulatedCrash):
        pay_in(5)
    pay_in(7)
    box.drain()
    assert len(box.published(Deposited)) == committed + 1


def test_the_dead_make_no_further_call(box, hooks):
    def deny_death(request, tx):
        with pytest.raises(SimulatedCrash):
            tx.get(accounts, {"id": "ann"})

    hooks["deposit"] = deny_death
    faults_of(box).die_before(who=deposit, operation="GetItem")
    with pytest.raises(SimulatedCrash, match="deposit is dead"):
        pay_in(5)
    assert box.stream_records() == []


def test_a_fault_hits_only_the_chosen_caller_and_occurrences(box):
    faults_of(box).throttle(who=credit, operation=COMMIT, nth=2, times=2)
    pay_in(5)
    pay_in(6)
    box.drain()
    assert outcomes(box, "deposit") == ["ok", "ok"]
    assert outcomes(box, "credit") == ["ok", "throttle", "throttle", "ok"]


def test_a_lost_reply_has_been_acted_on(box):
    faults_of(box).lose_reply(who="relay", operation="PublishBatch")
    pay_in(5)
    box.drain()
    lost, repeated = (each for each in faults_of(box).calls if each.operation == "PublishBatch")
    assert (lost.outcome, lost.applied, repeated.outcome) == ("lose_reply", True, "ok")


def test_an_outage_can_last(box, monkeypatch):
    monkeypatch.setattr("postroom.aws.clients.jittered", lambda *_: 0)
    faults_of(box).throttle(who="operator", where=lambda params: "TransactItems" in params, times=math.inf)
    with pytest.raises(Unavailable):
        publish(Noted(id="n"))


def test_a_stalled_call_waits_for_its_release(box):
    stall = faults_of(box).stall(who=credit, operation=COMMIT)
    pay_in(5)
    with ThreadPoolExecutor(1) as pool:
        drained = pool.submit(box.drain)
        stall.wait()
        box.drain()  # leaves the message in its holder's hands
        assert box.items(accounts) == []
        stall.release()
        drained.result()
    assert box.items(accounts) == [{"id": "ann", "balance": 5}]


def test_a_stall_ends_with_its_sandbox():
    with ThreadPoolExecutor(1) as pool:
        with sandbox(app) as box:
            stall = faults_of(box).stall(who=credit, operation=COMMIT)
            pay_in(5)
            drained = pool.submit(box.drain)
            stall.wait()
        assert drained.result(timeout=30) is None


def test_a_duplicate_reaches_a_handler_with_no_inbox_twice(box):
    for name in ("alert", "file_note"):
        faults_of(box).duplicate(name)
    publish(Noted(id="n", urgent=True))
    box.drain()
    assert box.items(notes) == [{"id": "n", "alerts": 2, "filed": 1}]
