"""Guarantee 7: time that runs out after the handler has returned is not the handler's failure."""

from tests.support.lab import writes


def test_a_commit_held_up_past_the_timeout_spends_no_attempt(lab):
    stall = lab.faults.stall(who="wide", where=writes("done"))
    (message_id,) = lab.publish("wide", "k", 1)

    assert lab.invoke("wide", lab.batch("wide")) == [("k", 1)]
    record = lab.record("wide", message_id)
    assert (record.status, record.attempts) == ("waiting", 0)

    stall.release()
    lab.box.drain()
    assert lab.committed() == {"k": [1]}
    assert lab.attempts == [1, 1]
