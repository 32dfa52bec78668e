"""A service in a stack whose owner encrypts everything and keeps images and subnets private."""

import json
from graphlib import TopologicalSorter

import pytest
from aws_cdk import Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns

from postroom import S3Bucket, S3Object, Service
from postroom.cdk import Messaging
from tests.cdk.kitchen_sink import Noted, nothing
from tests.cdk.synthesis import Template, new_app


@pytest.fixture(scope="module")
def hardened(tmp_path_factory):
    service = Service("hardened")
    service.consumer(S3Object, name="uploads", source=S3Bucket())(nothing)
    service.worker(Noted, name="render_invoice")(nothing)
    app = new_app(service, outdir=tmp_path_factory.mktemp("hardened"))
    stack = Stack(app, "acme-orders-production")
    key = kms.Key(stack, "Key")
    Messaging(
        stack,
        "Messaging",
        service=service,
        encryption_key=key,
        sources={"uploads": s3.Bucket(stack, "Uploads", encryption_key=key)},
        alarm_topic=sns.Topic(stack, "Pager", enforce_ssl=True, master_key=key),
        images={"render_invoice": "111122223333.dkr.ecr.eu-west-1.amazonaws.com/team/mine:7"},
        vpc=ec2.Vpc(stack, "Vpc", max_azs=1),
    )
    return Template(app.synth(), stack)


def mentioning(template, kind, prefix):
    return json.dumps([each for id, each in template.of_type(kind).items() if id.startswith(prefix)])


def test_a_source_bucket_may_share_the_services_key(hardened):
    TopologicalSorter(hardened.needs()).prepare()
    assert "s3.amazonaws.com" in mentioning(hardened, "KMS::Key", "Key")
    assert "s3.amazonaws.com" in mentioning(hardened, "SQS::QueuePolicy", "MessaginguploadsQueue")


def test_cloudwatch_may_notify_the_alarm_topic(hardened):
    assert "cloudwatch.amazonaws.com" in mentioning(hardened, "SNS::TopicPolicy", "Pager")
    assert "cloudwatch.amazonaws.com" in mentioning(hardened, "KMS::Key", "Key")


def test_a_private_image_may_be_pulled(hardened):
    policy = mentioning(hardened, "IAM::Policy", "MessagingrenderinvoiceTaskExecutionRole")
    assert "ecr:BatchGetImage" in policy
    assert ":ecr:eu-west-1:111122223333:repository/team/mine" in policy
    assert "/team/mine:7" in mentioning(hardened, "ECS::TaskDefinition", "Messaging")


def test_tasks_start_only_once_their_subnet_has_its_route(hardened):
    (service,) = hardened.of_type("ECS::Service").values()
    assert any(each.startswith("VpcPrivateSubnet1DefaultRoute") for each in service["DependsOn"])


def test_a_named_queue_does_not_outlive_the_rollback_of_its_own_creation(hardened):
    queue = hardened.resource("renderinvoiceFifoQueue")
    assert "QueueName" in queue["Properties"]
    assert (queue["DeletionPolicy"], queue["UpdateReplacePolicy"]) == ("RetainExceptOnCreate", "Retain")
