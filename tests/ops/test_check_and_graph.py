import re

import pytest

from postroom import Event, Reject, Service, SqsQueue, ops
from postroom.ops.declared import manifest_of
from postroom.ops.topology import topology
from tests.support import intake as intake_service
from tests.support import lab as lab_service
from tests.support.lab import Loose, Ordered


def handle(event, tx):
    pass


def findings_on(deployment, subject, event, *, kind="consumer", **options):
    """What `check` says of `subject`, were the service to be just this one handler."""
    edited = Service(deployment.service)
    getattr(edited, kind)(event, **{"name": subject} | options)(handle)
    return [each for each in ops.check(deployment, edited) if each.subject == subject]


def summary(findings):
    return [f"{each.level}: {each.change}" for each in findings]


def test_an_unchanged_service_has_no_findings_and_another_service_is_refused(intake):
    assert ops.check(ops.Deployment.find("intake"), intake_service.app) == []
    assert ops.check(ops.Deployment.find("upstream"), intake_service.upstream) == []
    with pytest.raises(ops.Refused, match="not 'lab'"):
        ops.check(ops.Deployment.find("intake"), lab_service.app)


def test_changes_strand_messages_only_when_there_are_some(lab):
    deployment = lab.deployment
    edits = {
        "renamed": (Ordered, {"name": "renamed"}),
        "unordered": (Ordered, {"ordered": False}),
        "no inbox": (Ordered, {"delivery": "at_least_once"}),
        "other type": (Loose, {}),
        "other source": (Ordered, {"source": SqsQueue()}),
        "narrowed": (Ordered, {"where": {"n": 1}}),
        "worker": (Ordered, {"kind": "worker"}),
    }

    def stranding():
        found = {
            name: findings_on(deployment, "ordered", event, **options)
            for name, (event, options) in edits.items()
        }
        assert all(found.values())
        return {
            name: [each for each in all_found if each.level == "strands"] for name, all_found in found.items()
        }

    assert not any(stranding().values())
    lab.fail_on(("a", 1), error=Reject("poison"))
    lab.publish("ordered", "a", 1, 2)
    lab.box.drain()
    lab.publish("ordered", "b", 1, 2)
    lab.box.drain(only=["relay"])

    stranded = stranding()

    assert [name for name, found in stranded.items() if not found] == ["worker"]
    (removed,) = stranded["renamed"]
    assert removed.change == "is removed, and leaves 2 queued messages and 1 dead letter and 1 held message"
    assert "if renamed is its new name, give that name='ordered'" in removed.advice
    assert summary(stranded["unordered"]) == [
        "strands: becomes unordered, so it gets new queues, "
        "and the old ones keep 2 queued messages and 1 dead letter",
        "strands: stops parking keys, and leaves 1 held message",
    ]


def test_a_new_or_wider_filter_calls_for_a_replay(intake):
    deployment, source, order = ops.Deployment.find("intake"), intake_service.upstream, intake_service.Order

    def levels(subject, event, **options):
        return [each.level for each in findings_on(deployment, subject, event, source=source, **options)]

    assert levels("gold", order, where={"tier": "gold"}) == []
    assert levels("gold", order, where={"tier": ["gold", "plain"]}) == ["replay"]
    assert levels("gold", order) == ["replay"]
    assert levels("gold", order, where={"tier": "plain"}) == ["replay", "note"]
    assert levels("subscriber", order, where={"tier": "gold"}) == ["note"]
    assert levels("subscriber", (order, Loose)) == ["replay"]
    (new,) = findings_on(deployment, "fresh", order, source=source)
    assert "postroom replay fresh --since" in new.advice


def test_the_deployed_graph_is_the_declared_one(intake):
    drawing = topology(ops.Deployment.find("intake").manifest)
    names = {node.id: node.name for node in drawing.nodes}
    edges = {names[edge.end]: (names[edge.start], edge.label) for edge in drawing.edges}

    assert drawing == topology(manifest_of(intake_service.app))
    assert edges["gold"] == ("upstream", 'order.placed, OrderPlaced where tier is "gold", in order')
    assert edges["from_bucket"] == ("S3 bucket", "S3Object")


def test_no_name_or_value_breaks_out_of_its_mermaid_label():
    class Odd(Event, name='"]|--> end <b>`%%#35;'):
        text: str

    app = Service("end")
    app.consumer(Odd, name="graph", where={"text": 'a"\nclick n0'})(handle)

    *_, edge = lines = topology(manifest_of(app)).mermaid().split("\n")

    assert len(lines) == 4
    label = re.fullmatch(r'    n0 -->\|"((?:[\w .,()-]|#\d+;)*)"\| n1', edge)[1]
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label).startswith('"]|--> end <b>`%%#35; where')
