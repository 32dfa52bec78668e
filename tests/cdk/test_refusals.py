"""Each mistake fails at synth, naming its cause."""

from datetime import timedelta

import pytest
from aws_cdk import Environment, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs

from postroom import DeclarationError, Index, S3Bucket, S3Object, Service, ServiceEvents, SnsTopic, SqsQueue
from postroom.cdk import DeployedService, Messaging, ServiceStack, Size
from tests.cdk.kitchen_sink import ALERTS_TOPIC, Noted, nothing
from tests.cdk.synthesis import new_app


@pytest.fixture
def service():
    return Service("faulty")


@pytest.fixture
def stack(service):
    return Stack(new_app(service), "Faulty", env=Environment(region="eu-west-1"))


@pytest.fixture
def refused(stack, service):
    def check(message, **options):
        with pytest.raises(DeclarationError, match=message):
            Messaging(stack, "Messaging", service=service, **options)

    return check


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relay": "push"}, "relay must be 'stream' or 'polling'"),
        ({"architecture": "amd64"}, "architecture must be 'arm64' or 'x86_64'"),
        ({"outbox_retention": timedelta(hours=23)}, "outbox_retention .a day to ten years"),
        ({"outbox_retention": timedelta(days=60)}, "inbox_retention must outlast.*above 60 days"),
        ({"outbox_retention": 86400, "inbox_retention": timedelta(days=14)}, "above 14 days"),
        ({"index_shards": 65}, "index_shards must be a whole number from 1 to 64"),
        ({"stream_parallelism": 11}, "stream_parallelism must be a whole number from 1 to 10"),
        ({"relay": "polling", "stream_parallelism": 2}, "has no stream"),
        ({"tables": {"order": None}}, "tables names 'order'.*It takes: orders"),
        ({"tables": {"orders": "prod-orders"}}, "must be a CDK table"),
        ({"sources": {"note": None}}, "sources names 'note'"),
        ({"sizes": {"notes": Size()}}, "sizes names 'notes'"),
        ({"sizes": {"note": {"memory": 256}}}, "give a postroom.cdk.Size"),
        ({"sizes": {"note": Size(cpu=512)}}, "a consumer has no cpu"),
        ({"sizes": {"note": Size(max_instances=1)}}, "max_instances on Lambda must be"),
        ({"sizes": {"job": Size(min_instances=11)}}, "max_instances must be a whole number from 11"),
        ({"function_options": {"job": {}}}, "function_options names 'job'"),
        ({"function_options": {"note": {"timeout": 1}}}, "consumer 'note'.*set it on the decorator"),
        ({"function_options": {"note": {"vcp": 1}}}, "aws_lambda.Function has no option 'vcp'"),
        ({"function_options": {"note": {"reserved_concurrent_executions": 1}}}, "use max_instances"),
        ({"function_options": {"note": {"environment": {"BIG": "é" * 1700}}}}, "Lambda allows 4096"),
    ],
)
def test_a_wrong_option(service, refused, options, message):
    service.table("orders", partition_key="id")
    service.consumer(Noted, name="note")(nothing)
    service.worker(Noted, name="job")(nothing)
    refused(message, **options)


def test_a_misspelt_option_of_the_stack(service):
    with pytest.raises(DeclarationError, match="ServiceStack has no option 'relays'"):
        ServiceStack(new_app(service), "Faulty", service=service, relays="polling")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SqsQueue(), "consumer 'note': its source has no address: pass sources={'note': a CDK queue}"),
        (ServiceEvents("shop"), "events of service 'shop': pass sources={'shop'"),
        (SnsTopic(ALERTS_TOPIC), "its topic is in us-east-1 and the stack in eu-west-1"),
    ],
)
def test_a_source_that_cannot_be_reached(service, refused, source, message):
    service.consumer(Noted, name="note", source=source)(nothing)
    refused(message)


@pytest.mark.parametrize(
    ("source", "ordered", "make", "message"),
    [
        (SqsQueue(), True, lambda stack: sqs.Queue(stack, "Q"), "bind a FIFO queue"),
        (SqsQueue(), None, lambda stack: sqs.Queue(stack, "Q", fifo=True), "set ordered=True"),
        (
            SqsQueue(),
            None,
            lambda stack: sqs.Queue(stack, "Q"),
            "visibility timeout of 30 s.*set it to 420 s",
        ),
        (SqsQueue(), None, lambda stack: sns.Topic(stack, "T"), "must be a CDK queue"),
        (SnsTopic(), True, lambda stack: sns.Topic(stack, "T"), "bind a FIFO topic"),
        (SnsTopic(), None, lambda stack: sns.Topic(stack, "T", fifo=True), "set ordered=True"),
    ],
)
def test_a_bound_source_that_does_not_fit(service, stack, refused, source, ordered, make, message):
    service.consumer(Noted, name="note", source=source, ordered=ordered)(nothing)
    refused(message, sources={"note": make(stack)})


def test_the_construct_of_another_service_than_the_one_named(service, stack, refused):
    service.consumer(Noted, name="note", source=ServiceEvents("shop"))(nothing)
    other = Service("billing")
    deployed = Messaging(Stack(new_app(other), "Billing"), "Messaging", service=other)
    refused("deploys 'billing'", sources={"shop": deployed})


def test_a_deployed_service_with_a_topic_that_is_not_postrooms():
    with pytest.raises(DeclarationError, match=r"ends in \.fifo"):
        DeployedService(topic_arn=ALERTS_TOPIC, bucket_name="payloads")


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"partition_key": ("id", int)}, r"declares the keys id \(N\), and Faulty/Orders has id \(S\)"),
        ({"partition_key": "id", "indexes": {"by_day": Index(partition_key="day")}}, "no such index"),
    ],
)
def test_an_existing_table_with_other_keys(service, stack, refused, declared, message):
    service.table("orders", **declared)
    key = dynamodb.Attribute(name="id", type=dynamodb.AttributeType.STRING)
    refused(message, tables={"orders": dynamodb.TableV2(stack, "Orders", partition_key=key)})


def test_two_handlers_of_the_same_objects(service, refused):
    service.consumer(S3Object, name="all", source=S3Bucket("uploads"))(nothing)
    service.consumer(S3Object, name="csv", source=S3Bucket("uploads", suffix=".csv"))(nothing)
    refused("'all' and 'csv' watch the same objects")


def test_more_tables_than_an_environment_can_name(service, refused):
    tables = [service.table(f"table_{number}".ljust(100, "x"), partition_key="id") for number in range(18)]
    service.function(name="wide", uses=tables)(nothing)
    refused("function 'wide': its environment could reach .* fewer tables")


def test_a_service_too_large_for_one_stack(service, refused):
    for number in range(40):
        service.consumer(Noted, name=f"handler{number}")(nothing)
    refused(r"its 40 handlers bring stack Faulty to 5\d\d resources.*a second Service")
