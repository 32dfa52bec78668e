from datetime import UTC, datetime, timedelta

import pytest

from postroom import Reject, ops
from tests.support.intake import Order, Tier, upstream
from tests.support.lab import Loose, Ordered, app, append


def ago(**duration):
    return datetime.now(UTC) - timedelta(**duration)


def lose_backlog(box):
    """SQS's retention takes what the handlers never read."""
    box.drain(only=["relay"])
    box.advance(timedelta(days=15))


def test_replay_back_fills_one_handler_in_key_order_and_a_repeat_sends_nothing(lab):
    ids = lab.publish("ordered", "a", *range(12)) + lab.publish("ordered", "b b", 1, 2)
    lab.publish("loose", "other", 1)
    lose_backlog(lab.box)

    rehearsed = ops.replay(lab.deployment, "ordered", since=ago(days=20), dry_run=True)
    lab.box.drain()
    assert (rehearsed.sent, lab.committed()) == (ids, {})

    ops.replay(lab.deployment, "ordered", since=ago(days=20))
    lab.box.drain()
    assert lab.committed() == {"a": list(range(12)), "b b": [1, 2]}

    again = ops.replay(lab.deployment, "ordered", since=ago(days=20))
    assert (again.sent, sorted(again.done), again.warnings) == ([], sorted(ids), [])


def test_replay_keeps_to_its_range_and_key_and_leaves_pending_rows_to_the_relay(lab):
    ids = []
    for day in range(3):
        ids += lab.publish("ordered", "a", day)
        lab.publish("ordered", "b", day)
        lab.box.drain(only=["relay"])
        lab.box.advance(timedelta(days=1))
    lab.publish("ordered", "a", 3)

    def sent(**options):
        return ops.replay(lab.deployment, "ordered", key="a", dry_run=True, **options).sent

    assert sent(since=ago(hours=60), until=ago(hours=36)) == [ids[1]]
    assert sent(since=ago(hours=60)) == ids[1:]
    with pytest.raises(ops.Refused, match="in the future"):
        sent(since=ago(hours=-1))


def test_replay_reruns_a_discarded_message_but_out_of_order_only_by_force(lab):
    lab.fail_on(("a", 1), ("b", 1), error=Reject("poison"))
    (passed, held), (last,) = lab.publish("ordered", "a", 1, 2), lab.publish("ordered", "b", 1)
    lab.box.drain()
    lab.behaviour = append
    parked = ops.replay(lab.deployment, "ordered", since=ago(hours=1))
    assert (parked.sent, sorted(parked.dead), parked.held) == ([], sorted([passed, last]), [held])
    ops.discard(lab.deployment, "ordered", ops.dead_letters(lab.deployment, "ordered"))
    lab.box.drain()

    replayed = ops.replay(lab.deployment, "ordered", since=ago(hours=1))
    lab.box.drain()
    assert (replayed.sent, replayed.overtaken) == ([last], [passed])
    assert lab.committed() == {"a": [2], "b": [1]}

    ops.replay(lab.deployment, "ordered", since=ago(hours=1), force=True)
    lab.box.drain()
    assert lab.committed() == {"a": [2, 1], "b": [1]}


def test_replay_warns_of_repeats_and_of_a_range_past_retention(lab):
    lab.publish("at_least", "a", 1)
    lab.box.drain()

    no_inbox, too_old = ops.replay(lab.deployment, "at_least", since=ago(days=31)).warnings
    lab.box.drain()

    assert "no inbox" in no_inbox
    assert "30 days" in too_old
    assert lab.committed() == {"a": [1, 1]}


def test_replay_reads_another_services_outbox_through_the_handlers_filter(intake):
    with upstream.transaction() as tx:
        tx.publish(Order(number=1), ordering_key="k")
        gold = tx.publish(Order(number=2, tier=Tier.GOLD), ordering_key="k")
    lose_backlog(intake)
    deployment = ops.Deployment.find("intake")

    assert ops.replay(deployment, "gold", since=ago(days=20)).sent == [gold]
    intake.drain()

    assert (intake.seen("gold", "number"), intake.seen("subscriber", "number")) == ([(2,)], [])
    assert ops.replay(deployment, "gold", since=ago(days=20)).overtaken == []
    with pytest.raises(ops.Refused, match="no outbox"):
        ops.replay(deployment, "from_queue", since=ago(days=1))


def test_trace_tells_attempts_outcome_and_effects_without_a_scan(lab):
    def fail_once_then_publish(event, tx):
        if tx.message.attempt == 1:
            raise RuntimeError("flaky")
        if event.n == 1:
            tx.publish(Loose(key="b", n=2))

    lab.behaviour = fail_once_then_publish
    (first,) = lab.publish("ordered", "a", 1)
    lab.box.drain()
    lab.faults.calls.clear()

    story = ops.trace(lab.deployment, first)

    assert (story.publication.type, story.publication.key) == ("Ordered", "a")
    assert story.publication.committed_at <= story.publication.published_at
    (handling,) = story.handlings
    assert (handling.handler, handling.status, handling.attempts) == ("ordered", "done", 2)
    assert [(step.what, step.detail) for step in handling.history] == [("failed", "RuntimeError: flaky")]
    (effect,) = story.caused
    assert (effect.type, effect.cause) == ("Loose", first)
    assert ops.trace(lab.deployment, effect.id).handlings[0].handler == "loose"
    assert lab.calls_by("operator", "Scan") == []


def test_trace_finds_what_no_inbox_has_met(lab):
    (waiting,) = lab.publish("ordered", "a", 1)
    story = ops.trace(lab.deployment, waiting)
    assert story.publication.published_at is None
    assert [each.status for each in story.handlings] == ["not received"]

    lab.behaviour = lambda event, tx: event.n == 5 and tx.publish(Ordered(key="c", n=6), ordering_key="c")
    (bare,) = lab.publish("at_least", "b", 5)
    lab.box.drain()
    story = ops.trace(lab.deployment, bare)
    assert ([each.status for each in story.handlings], [each.key for each in story.caused]) == (
        ["not recorded"],
        ["c"],
    )

    with app.transaction() as tx:
        delayed = tx.publish(Loose(key="d", n=1), delay=3600)
    assert ops.trace(lab.deployment, delayed).publication.due_at > datetime.now(UTC)
    with pytest.raises(ops.Refused, match="knows the message 'nope'"):
        ops.trace(lab.deployment, "nope")


def test_trace_crosses_services_from_either_end(intake):
    with upstream.transaction() as tx:
        message_id = tx.publish(Order(number=1), ordering_key="k")
    intake.drain()

    for service in ("upstream", "intake"):
        story = ops.trace(ops.Deployment.find(service), message_id)
        assert story.publication.service == "upstream"
        assert [(each.service, each.handler, each.status) for each in story.handlings] == [
            ("intake", "subscriber", "done")
        ]
