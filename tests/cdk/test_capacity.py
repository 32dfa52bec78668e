"""A stage's tables can be warmed or provisioned, and are neither by default."""

import pytest
from aws_cdk import Stack
from aws_cdk import aws_dynamodb as dynamodb

from postroom import DeclarationError, Index, Service
from postroom.cdk import Capacity, Messaging, ServiceStack
from postroom.testing import sandbox
from tests.cdk.kitchen_sink import Noted, nothing
from tests.cdk.synthesis import Template, new_app
from tests.cdk.test_linters import lint_findings, nag_findings

service = Service("sized")
orders = service.table("orders", partition_key="id", indexes={"by_day": Index(partition_key="day")})
service.table("plain", partition_key="id")
service.consumer(Noted, name="note")(nothing)
CAPACITY = {
    "postroom-outbox": Capacity(warm_writes=10_000),
    "postroom-inbox": Capacity(
        reads=(50, 500), writes=(700, 7000), indexes=Capacity(reads=5, writes=(5, 90))
    ),
    "orders": Capacity(reads=20, writes=30, warm_reads=100),
}


def synthesized(folder, **options):
    stack = ServiceStack(app := new_app(service, outdir=folder), "Sized", service=service, **options)
    return Template(app.synth(), stack)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return synthesized(tmp_path_factory.mktemp("sized"), capacity=CAPACITY)


def throughputs(template, label):
    """The billing mode, then the throughput of the table and of each index."""
    table = template.resources[template.id(label)]["Properties"]
    parts = [table, *table.get("GlobalSecondaryIndexes", ())]
    stated = [{name: it for name, it in each.items() if name.endswith("Throughput")} for each in parts]
    return table.get("BillingMode", "PROVISIONED"), *stated


def provisioned(reads, writes):
    return {"ProvisionedThroughput": {"ReadCapacityUnits": reads, "WriteCapacityUnits": writes}}


def test_each_table_and_index_gets_what_it_was_given(template):
    warm = {"WarmThroughput": {"WriteUnitsPerSecond": 10_000}}
    both = provisioned(20, 30) | {"WarmThroughput": {"ReadUnitsPerSecond": 100}}
    assert throughputs(template, "Outbox") == ("PAY_PER_REQUEST", warm, warm)
    assert throughputs(template, "Inbox") == ("PROVISIONED", provisioned(50, 700), provisioned(5, 5))
    assert throughputs(template, "Tableorders") == ("PROVISIONED", both, both)
    assert throughputs(template, "Tableplain") == ("PAY_PER_REQUEST", {})


def test_only_a_range_is_autoscaled(template):
    targets = [
        each["Properties"] for each in template.of_type("ApplicationAutoScaling::ScalableTarget").values()
    ]
    assert {(each["ScalableDimension"], each["MinCapacity"], each["MaxCapacity"]) for each in targets} == {
        ("dynamodb:table:ReadCapacityUnits", 50, 500),
        ("dynamodb:table:WriteCapacityUnits", 700, 7000),
        ("dynamodb:index:WriteCapacityUnits", 5, 90),
    }
    policies = template.of_type("ApplicationAutoScaling::ScalingPolicy").values()
    aims = [
        each["Properties"]["TargetTrackingScalingPolicyConfiguration"]["TargetValue"] for each in policies
    ]
    assert aims == [70] * 3


def test_it_replaces_no_table_and_passes_the_linters(template, tmp_path):
    assert synthesized(tmp_path).resources.keys() <= template.resources.keys()
    assert (lint_findings(template), nag_findings(template.stack)) == ([], [])


def test_the_sandbox_runs_such_a_stack():
    with sandbox(service, capacity=CAPACITY) as box:
        service.transact(lambda tx: tx.put(orders, {"id": "1", "day": "Monday"}))
        assert box.items(orders) == [{"id": "1", "day": "Monday"}]


@pytest.mark.parametrize(
    ("capacity", "message"),
    [
        ({"inbox": Capacity()}, "capacity names 'inbox'.*It takes: postroom-outbox, postroom-inbox, orders$"),
        ({"plain": Capacity()}, "capacity names 'plain', which is not a table that this construct makes"),
        ({"orders": 100}, "give a postroom.cdk.Capacity"),
        ({"orders": Capacity(writes=5)}, "needs both reads and writes"),
        ({"orders": Capacity(reads=0, writes=5)}, "reads, unless it is a tuple.*from 1"),
        ({"orders": Capacity(reads=5, writes=(9, 8))}, "the most of writes must be a whole number from 9"),
        ({"orders": Capacity(reads=5, writes=(1, 2, 3))}, "a number or a tuple"),
        ({"orders": Capacity(warm_writes=3999)}, "warm_writes, which can't lower.*from 4,000"),
        (
            {"orders": Capacity(reads=50, writes=5, warm_reads=49)},
            "warm_reads, which can't lower.*from 50",
        ),
        ({"orders": Capacity(indexes=Capacity(reads=1, writes=1))}, "provisioned together"),
        ({"orders": Capacity(indexes=Capacity(warm_reads=1))}, r"indexes\.warm_reads, which"),
        ({"orders": Capacity(indexes={"by_day": Capacity()})}, "indexes= takes one postroom.cdk.Capacity"),
        (Capacity(warm_writes=8000), "capacity maps tables to their capacities"),
        ({"orders": Capacity(indexes=Capacity(indexes=Capacity()))}, "no indexes of its own"),
    ],
)
def test_a_wrong_capacity_is_refused_at_synth(capacity, message):
    stack = Stack(new_app(service), "Faulty")
    existing = {"plain": dynamodb.Table.from_table_name(stack, "Existing", "existing")}
    with pytest.raises(DeclarationError, match=message):
        Messaging(stack, "Messaging", service=service, tables=existing, capacity=capacity)


def test_a_capacity_for_the_indexes_of_a_table_that_has_none_is_refused():
    with pytest.raises(DeclarationError, match="the table has no index"):
        ServiceStack(
            new_app(service), "Faulty", service=service, capacity={"plain": Capacity(indexes=Capacity())}
        )
