"""Two services that use every source and every binding between them, in one CDK app."""

from datetime import timedelta
from types import SimpleNamespace

import aws_cdk as cdk
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs

from postroom import ActiveHours, Event, EventBridge, Index, S3Bucket, S3Object, Service, SnsTopic, SqsQueue
from postroom.cdk import Messaging, ServiceStack, Size
from tests.cdk.synthesis import new_app

LONG_STACK_NAME = "a-stack-with-a-name-of-seventy-characters".ljust(70, "x")
LONG_HANDLER_NAME = "reconcileeveryledgerentryagainsttheoverseasbankstatementsofregion"
LEGACY_QUEUE = "https://sqs.eu-west-1.amazonaws.com/111122223333/legacy"
ALERTS_TOPIC = "arn:aws:sns:us-east-1:111122223333:alerts"


class Invoiced(Event):
    country: str | None = None


class Noted(Event):
    pass


def nothing(event, tx):
    pass


billing = Service("billing")
billing.consumer(Invoiced, name=f"{LONG_HANDLER_NAME}1")(nothing)
billing.consumer(Invoiced, name=f"{LONG_HANDLER_NAME}2")(nothing)

sink = Service("sink")
ledger = sink.table(
    "ledger", partition_key="pk", sort_key=("n", int), indexes={"by_day": Index(partition_key="day")}
)
notes = sink.table("notes", partition_key=("id", bytes), indexes={"by_tag": Index(partition_key="tag")})
sink.schedule("0 9 * * *", Noted())
sink.function(name="api", uses=[ledger])(nothing)
sink.consumer(Invoiced, name="filtered", where={"country": ["DE", None]}, uses=[notes])(nothing)
sink.consumer(Noted, name="loose", ordered=False, delivery="at_least_once", batch_window=7)(nothing)
sink.consumer(Invoiced, name="remote", source=billing)(nothing)
sink.consumer(Noted, name="legacy", source=SqsQueue(LEGACY_QUEUE))(nothing)
sink.consumer(Noted, name="bound", source=SqsQueue(), ordered=True)(nothing)
sink.consumer(Invoiced, name="alerts", source=SnsTopic(ALERTS_TOPIC), where={"country": "DE"})(nothing)
sink.consumer(Noted, name="bus", source=EventBridge({"detail": {"n": [{"numeric": [">", 0]}]}}))(nothing)
sink.consumer(S3Object, name="uploads", source=S3Bucket(prefix="in/", suffix=".csv"))(nothing)
sink.consumer(S3Object, name="removals", source=S3Bucket(events=["removed"]))(nothing)
sink.worker(
    Noted,
    name="nightly",
    ordered=False,
    min_instances=0,
    active_hours=ActiveHours("22:00", "06:00"),
    image="example/nightly:1",
)(nothing)


def build(outdir):
    app = new_app(billing, sink, outdir=outdir)
    existing = cdk.Stack(app, "Existing")
    key = kms.Key(existing, "Key")
    table = dynamodb.Table(
        existing,
        "Ledger",
        partition_key=dynamodb.Attribute(name="pk", type=dynamodb.AttributeType.STRING),
        sort_key=dynamodb.Attribute(name="n", type=dynamodb.AttributeType.NUMBER),
        encryption_key=key,
    )
    table.add_global_secondary_index(
        index_name="by_day", partition_key=dynamodb.Attribute(name="day", type=dynamodb.AttributeType.STRING)
    )
    queue = sqs.Queue(existing, "Jobs", fifo=True, visibility_timeout=cdk.Duration.minutes(7))
    bucket = s3.Bucket(existing, "Uploads")
    vpc = ec2.Vpc(existing, "Vpc", max_azs=1)

    billing_stack = ServiceStack(
        app,
        "Billing",
        service=billing,
        stack_name=LONG_STACK_NAME,
        relay="polling",
        encryption_key=kms.Key(existing, "BillingKey"),
        architecture="x86_64",
        removal_policy=cdk.RemovalPolicy.DESTROY,
    )
    stack = cdk.Stack(app, "Sink")
    messaging = Messaging(
        stack,
        "Messaging",
        service=sink,
        tables={"ledger": table},
        sources={
            "billing": billing_stack.messaging,
            "bound": queue,
            "bus": events.EventBus(existing, "Bus"),
            "uploads": bucket,
            "removals": bucket,
        },
        sizes={"filtered": Size(memory=2048, max_instances=7), "nightly": Size(cpu=1024, max_instances=3)},
        function_options={"api": {"vpc": vpc, "environment": {"GREETING": "hello"}}},
        vpc=vpc,
        alarm_topic=sns.Topic(existing, "Pager"),
        high_throughput=True,
        index_shards=16,
        stream_parallelism=4,
        outbox_retention=timedelta(days=2),
        inbox_retention=timedelta(days=15),
    )
    messaging.functions["filtered"].add_environment("ADDED", "later")
    role = iam.Role(messaging, "WebRole", assumed_by=iam.ServicePrincipal("ecs-tasks.amazonaws.com"))
    web_environment = messaging.grant_publish(role, uses=[notes])
    return SimpleNamespace(app=app, sink=stack, billing=billing_stack, web_environment=web_environment)
