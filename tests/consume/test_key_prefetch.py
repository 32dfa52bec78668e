"""An ordered claim trusts the key states that its receive has read, and order never rests on them."""

import pytest

from postroom import Reject
from postroom.storage.changes import ParkKey
from postroom.storage.records import InboxRecord, Status
from postroom.testing.faults import faults_of
from tests.support.billing import issued, open_billing
from tests.support.lab import append, writes


def test_a_message_behind_a_dead_letter_of_its_own_batch_never_starts(lab):
    lab.fail_on(("k", 2), error=Reject("poison"))
    lab.publish("ordered", "k", 1, 2, 3, 4)
    assert lab.invoke("ordered", lab.batch("ordered")) == []
    assert (lab.calls, lab.key_state("ordered", "k").held) == ([("k", 1), ("k", 2)], 2)


def test_a_message_of_a_key_that_was_parked_before_its_receive_never_starts(lab):
    lab.store.inbox("ordered").apply(ParkKey(InboxRecord(id="dead", key="k")))
    lab.publish("ordered", "other", 1)
    (message_id,) = lab.publish("ordered", "k", 1)
    assert lab.invoke("ordered", lab.batch("ordered")) == []
    assert (lab.calls, lab.record("ordered", message_id).status) == ([("other", 1)], Status.HELD)


def test_a_message_that_an_earlier_one_of_its_batch_has_overtaken_never_starts(lab):
    first, _ = lab.publish("ordered", "k", 1, 2)
    assert lab.invoke("ordered", lab.batch("ordered", order=[("k", 2), ("k", 1)])) == []
    assert (lab.calls, lab.record("ordered", first).overtaken) == ([("k", 2)], True)


def test_a_key_that_is_parked_after_the_read_refuses_the_commit(lab):
    def park_the_other(event, tx):
        if event.key == "first":
            lab.store.inbox("ordered").apply(ParkKey(InboxRecord(id="dead", key="k")))
        append(event, tx)

    lab.behaviour = park_the_other
    lab.publish("ordered", "first", 1)
    (message_id,) = lab.publish("ordered", "k", 1)
    batch = lab.batch("ordered", order=[("first", 1), ("k", 1)])
    assert lab.invoke("ordered", batch) == [("k", 1)]
    lab.box.drain()
    record = lab.record("ordered", message_id)
    assert (lab.committed(), record.status, record.attempts) == ({"first": [1]}, Status.HELD, 0)


def test_a_message_outside_its_keys_group_has_its_claim_check_the_key(lab):
    lab.publish("ordered", "k", 1)
    batch = lab.batch("ordered")
    batch["Records"][0]["attributes"]["MessageGroupId"] = "moved-by-hand"
    assert lab.invoke("ordered", batch) == []
    (claim,) = [each for each in lab.calls_by("ordered") if writes("running")(each.params)]
    assert [kind for each in claim.params["TransactItems"] for kind in each] == ["Put", "ConditionCheck"]


def test_a_key_state_of_a_later_format_holds_up_no_other_key_of_its_batch(lab):
    item = {"pk": {"S": "ordered#key=later"}, "v": {"N": "2"}}
    lab.tables.call("put_item", TableName=lab.runtime.config.inbox, Item=item)
    lab.publish("ordered", "k", 1)
    lab.publish("ordered", "later", 1)
    assert lab.invoke("ordered", lab.batch("ordered")) == [("later", 1)]
    assert lab.calls == [("k", 1)]


@pytest.mark.usefixtures("quick_retries")
def test_a_read_that_fails_spends_no_attempt(lab):
    fault = lab.faults.throttle(who="ordered", operation="BatchGetItem", times=8)
    lab.publish("ordered", "a", 1, 2)
    lab.publish("ordered", "b", 1)
    lab.box.drain()
    assert (fault.fired, lab.committed(), lab.attempts) == (8, {"a": [1, 2], "b": [1]}, [1, 1, 1])


def test_a_dead_letter_from_another_group_of_the_batch_is_not_overtaken(lab):
    lab.fail_on(("k", 2), error=Reject("poison"))
    lab.publish("ordered", "k", 1, 2, 3)
    batch = lab.batch("ordered")
    batch["Records"][1]["attributes"]["MessageGroupId"] = "moved-by-hand"
    assert lab.invoke("ordered", batch) == []
    assert lab.calls == [("k", 1), ("k", 2)]


def test_a_role_that_may_not_read_the_states_has_its_claims_check_the_key(lab):
    fault = lab.faults.fail("AccessDeniedException", who="ordered", operation="BatchGetItem", times=2)
    lab.publish("ordered", "k", 1, 2)
    assert lab.invoke("ordered", lab.batch("ordered")) == []
    assert (fault.fired, lab.committed()) == (2, {"k": [1, 2]})


def test_a_sagas_claim_always_checks_its_instance():
    with open_billing("dynamodb") as billing:
        billing.handle(issued())
        claims = [each for each in faults_of(billing.box).calls if writes("running")(each.params)]
    assert {kind for each in claims[0].params["TransactItems"] for kind in each} == {"Put", "ConditionCheck"}
