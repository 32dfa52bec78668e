"""Deploying a changed declaration loses nothing."""

import json
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from aws_cdk import NestedStack, Stack

from postroom import Service
from postroom.cdk import Messaging, ServiceStack
from tests.cdk.kitchen_sink import LONG_STACK_NAME, Noted, nothing
from tests.cdk.synthesis import Template, new_app

STATEFUL = ("DynamoDB::Table", "SQS::Queue", "S3::Bucket", "KMS::Key", "Logs::LogGroup")
SAMPLE = Path(__file__).with_name("shop_logical_ids.json")


def test_the_logical_ids_of_the_shop_have_not_changed(shop):
    """A changed id makes CloudFormation replace the resource in every deployed stack."""
    stored = json.loads(SAMPLE.read_text())
    assert {id: shop.resources.get(id, {}).get("Type") for id in stored} == stored
    assert {id for kind in STATEFUL for id in shop.of_type(kind)} <= set(stored)


@pytest.mark.parametrize("kind", STATEFUL)
def test_whatever_holds_data_outlives_its_declaration(sink, kind):
    policies = {(each["DeletionPolicy"], each["UpdateReplacePolicy"]) for each in sink.of_type(kind).values()}
    assert policies == {("Retain", "Retain")}


def test_a_throwaway_stage_leaves_nothing(billing):
    assert "Retain" not in {each.get("DeletionPolicy") for each in billing.resources.values()}


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    def renamed(event, tx):
        pass

    before, after = Service("changing"), Service("changing")
    before.consumer(Noted, name="moves")(nothing)
    before.consumer(Noted, name="flips")(nothing)
    after.worker(Noted, name="moves")(renamed)
    after.consumer(Noted, name="flips", ordered=False)(nothing)
    app = new_app(before, outdir=tmp_path_factory.mktemp("versions"))
    stacks = [ServiceStack(app, "Before", service=before), ServiceStack(app, "After", service=after)]
    return [Template(app.synth(), stack) for stack in stacks]


def test_a_renamed_consumer_that_becomes_a_worker_keeps_its_queues(versions):
    before, after = versions
    for label in ("movesFifoQueue", "movesFifoDead", "movesFifoSubscription", "Inbox"):
        assert before.id(label) == after.id(label)


def test_flipping_ordered_leaves_the_old_path_whole_until_the_new_one_exists(versions):
    before, after = versions
    kinds = ("SQS::Queue", "SQS::QueuePolicy", "SNS::Subscription")
    old = {id for kind in kinds for id in before.of_type(kind) if "flips" in id}
    assert len(old) == 5
    assert not old & set(after.resources)


def test_subscriptions_exist_before_any_code_that_could_publish_to_them(sink):
    own = {sink.id(each) for each in ("filteredFifoSubscription", "looseSubscription", "nightlySubscription")}
    lambdas = ("api", "filtered", "remote", "Relay", "Publisher")
    for label in (*(f"{name}Function" for name in lambdas), "nightlyService", "WebRole"):
        assert own <= sink.depends_on(label), label


def test_a_subscription_waits_for_the_policies_that_admit_it(sink):
    assert {sink.id("looseQueuePolicy"), sink.id("looseDeadPolicy")} <= sink.depends_on("looseSubscription")


def test_new_code_comes_before_a_wider_filter_on_another_source(sink):
    assert sink.id("remoteFunction") in sink.depends_on("remoteFifoSubscription")
    assert sink.id("busFunction") in sink.depends_on("busRule")


def test_the_resources_can_be_created_in_some_order(each_template):
    assert set(TopologicalSorter(each_template.needs()).static_order()) == set(each_template.resources)


def longest_name(template):
    """Of a queue that is named as a Join of text and the first eight characters of the stack's id."""
    _, parts = template["Fn::Join"]
    return "".join(part if isinstance(part, str) else "x" * 8 for part in parts)


def test_a_seventy_character_stack_name_gives_short_and_distinct_queue_names(billing):
    assert billing.stack.stack_name == LONG_STACK_NAME
    names = [longest_name(each["Properties"]["QueueName"]) for each in billing.of_type("SQS::Queue").values()]
    assert len(set(names)) == 4
    assert all(len(name) <= 80 and name.endswith(".fifo") for name in names)


def test_a_nested_stack_whose_name_is_unknown_gets_short_queue_names_too():
    service = Service("nested")
    service.consumer(Noted, name="note")(nothing)
    stack = NestedStack(Stack(new_app(service), "Parent"), "Child")
    queue = Messaging(stack, "Messaging", service=service).queues["note"]
    assert len(longest_name(stack.resolve(queue.node.default_child.queue_name))) <= 80
