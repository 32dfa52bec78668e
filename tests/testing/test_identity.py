"""Each piece of code has its own environment and role, and no client gets past the sandbox."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.httpsession import URLLib3Session

from postroom.config.service_config import ServiceConfig
from postroom.testing import SandboxError, run_handler, sandbox
from postroom.testing.faults import faults_of
from postroom.testing.iam.policies import Need, Policy
from tests.testing.bank import Deposited, Noted, accounts, app, credit, notes, pay_in, publish


def test_a_handler_sees_its_own_environment_while_other_threads_see_the_tests(box, hooks):
    seen = {}

    def look():
        return os.environ.get("POSTROOM_HANDLER"), set(ServiceConfig.from_environment("bank").tables)

    def record(name):
        def hook(event, tx):
            with ThreadPoolExecutor(1) as pool:
                seen[name], seen["thread"] = look(), pool.submit(look).result()
            assert os.environ.copy()["POSTROOM_HANDLER"] == name

        return hook

    hooks.update({name: record(name) for name in ("deposit", "credit", "file_note")})
    pay_in(1)
    publish(Noted(id="n"))
    box.drain()
    assert seen == {
        "deposit": ("deposit", {"accounts"}),
        "credit": ("credit", {"accounts"}),
        "file_note": ("file_note", {"notes"}),
        "thread": (None, {"accounts", "notes"}),
    }
    assert box.dead_letters(credit) == []


def test_a_client_made_beforehand_for_real_aws_is_answered_by_the_sandbox(monkeypatch):
    def no_network(session, request):
        pytest.fail(f"a request to {request.url} left the process")

    monkeypatch.setattr(URLLib3Session, "send", no_network)
    session = boto3.Session("testing", "testing", region_name="eu-west-1")
    for_aws = Config(ignore_configured_endpoint_urls=True)
    dynamodb, s3 = session.client("dynamodb", config=for_aws), session.client("s3", config=for_aws)
    from_environment = session.client("dynamodb")
    assert dynamodb.meta.endpoint_url == "https://dynamodb.eu-west-1.amazonaws.com"
    with sandbox(app):
        for client in (dynamodb, from_environment):
            assert accounts.physical_name in client.list_tables()["TableNames"]
        bucket = ServiceConfig.from_environment("bank").bucket
        s3.put_object(Bucket=bucket, Key="a b/é", Body=b"content")
        assert boto3.client("s3").get_object(Bucket=bucket, Key="a b/é")["Body"].read() == b"content"


def test_a_function_is_held_to_its_role(box, hooks):
    table, inbox, dynamodb = (
        notes.physical_name,
        ServiceConfig.from_environment("bank").inbox,
        boto3.client("dynamodb"),
    )
    calls = {
        "PutItem on .*notes": lambda: dynamodb.transact_write_items(
            TransactItems=[{"Put": {"TableName": table, "Item": {"id": {"S": "x"}}}}]
        ),
        "Scan on .*accounts": lambda: dynamodb.scan(TableName=accounts.physical_name),
        "GetItem on .* for key 'alert#pause'": lambda: dynamodb.get_item(
            TableName=inbox, Key={"pk": {"S": "alert#pause"}}
        ),
        "Query on .*/index/attention": lambda: dynamodb.query(
            TableName=inbox,
            IndexName="attention",
            KeyConditionExpression="#l = :l",
            ExpressionAttributeNames={"#l": "list"},
            ExpressionAttributeValues={":l": {"S": "credit#dead"}},
        ),
        "sqs:PurgeQueue": lambda: boto3.client("sqs").purge_queue(QueueUrl=box.queue_url("alert")),
        "s3:PutObject on .*/elsewhere": lambda: boto3.client("s3").put_object(
            Bucket=ServiceConfig.from_environment("bank").bucket, Key="elsewhere", Body=b""
        ),
    }
    denied = []

    def try_each(event, tx):
        dynamodb.get_item(TableName=inbox, Key={"pk": {"S": "credit#pause"}})
        for wanted, call in calls.items():
            with pytest.raises(
                ClientError, match=f"(?i)AccessDenied.*role of 'credit' does not allow .*{wanted}"
            ):
                call()
            denied.append(wanted)

    hooks["credit"] = try_each
    pay_in(1)
    with pytest.raises(SandboxError, match="does not allow sqs:PurgeQueue"):  # though the handler caught it
        box.drain()
    assert denied == list(calls)
    for call in calls.values():
        call()  # a test's own code is an operator


def test_a_child_process_is_held_to_the_same_role(box):
    code = f"""
import boto3
client = boto3.client("dynamodb")
client.put_item(TableName={accounts.physical_name!r}, Item={{"id": {{"S": "child"}}}})
scan = lambda: client.scan(TableName={notes.physical_name!r})
for call in (scan, boto3.client("cloudformation").describe_stacks):
    try:
        call()
    except client.exceptions.ClientError as error:
        print(error.response["Error"]["Code"])
"""
    run = subprocess.run(
        [sys.executable, "-c", code], env=box.environment(credit), capture_output=True, text=True
    )
    assert (run.stdout.split(), run.stderr) == (["AccessDeniedException"] * 2, "")
    assert box.items(accounts) == [{"id": "child"}]


def without(action):
    def change(policy):
        for statement in policy["PolicyDocument"]["Statement"]:
            actions = statement["Action"] if isinstance(statement["Action"], list) else [statement["Action"]]
            statement["Action"] = [each for each in actions if each != action]

    return change


@pytest.mark.parametrize(
    ("action", "who"), [("dynamodb:ConditionCheckItem", "credit"), ("sns:Publish", "relay")]
)
def test_a_missing_grant_fails_drain_with_its_cause(tampered, hooks, action, who):
    hooks["credit"] = lambda event, tx: tx.get(accounts, {"id": "only read"})
    with tampered("AWS::IAM::Policy", without(action)) as box:
        pay_in(1)
        with pytest.raises(SandboxError, match=f"role of '{who}' does not allow {action}"):
            box.drain()


def read_a_secret(event, tx):
    boto3.client("secretsmanager").get_secret_value(SecretId="pay/token")


@pytest.mark.parametrize("who", ["credit", "file_note"])
def test_a_missing_grant_for_a_handlers_own_call_fails_drain(box, hooks, who):
    hooks[who] = read_a_secret
    pay_in(1)
    publish(Noted(id="n"))
    wanted = f"role of '{who}' does not allow secretsmanager:GetSecretValue on pay/token"
    with pytest.raises(SandboxError, match=wanted):
        box.drain()


def test_an_injected_denial_is_only_a_failed_attempt(box, hooks):
    hooks["credit"] = read_a_secret
    faults_of(box).fail("AccessDeniedException", operation="GetSecretValue", times=3)
    pay_in(1)
    box.drain()
    assert [letter.attempts for letter in box.dead_letters(credit)] == [3]


def test_run_handler_in_a_sandbox_is_the_tests_own_code(box, hooks):
    boto3.client("secretsmanager").create_secret(Name="pay/token", SecretString="x")
    hooks["credit"] = read_a_secret
    assert run_handler(app, credit, Deposited(account="ann", amount=1)).items(accounts)
    assert box.items(accounts) == []


def test_a_mapping_whose_role_cannot_read_would_not_deploy(tampered):
    with (
        pytest.raises(SandboxError, match="lacks sqs:ReceiveMessage"),
        tampered("AWS::IAM::Policy", without("sqs:ReceiveMessage")),
    ):
        pass


def test_a_delivery_that_the_queue_policy_refuses_fails_drain(tampered):
    with tampered("AWS::SQS::QueuePolicy", without("sqs:SendMessage")) as box:
        pay_in(1)
        with pytest.raises(SandboxError, match=r"policy of queue .* does not let"):
            box.drain()
        assert box.items(accounts) == []


@pytest.mark.parametrize(
    ("statement", "allowed"),
    [
        ({"Action": "SQS:send*", "Resource": "arn:aws:sqs:*:*:jobs"}, True),
        ({"Action": "sqs:*", "Resource": "arn:aws:sqs:*:*:jobs-2"}, False),
        ({"NotAction": "sqs:SendMessage", "Resource": "*"}, False),
        ({"Action": "*", "NotResource": "arn:aws:sqs:*:*:other"}, True),
        ({"Action": "*", "Condition": {"ForAllValues:StringLike": {"keys": ["a#*"]}}}, False),
        ({"Action": "*", "Condition": {"ForAnyValue:StringLike": {"keys": ["a#*"]}}}, True),
        ({"Action": "*", "Condition": {"ForAllValues:StringLike": {"absent": ["a#*"]}}}, True),
        ({"Action": "*", "Condition": {"StringEquals": {"absent": "x"}}}, False),
        ({"Action": "*", "Condition": {"StringNotEquals": {"absent": "x"}}}, True),
        ({"Action": "*", "Condition": {"Bool": {"aws:SecureTransport": "false"}}}, False),
    ],
)
def test_the_policy_language(statement, allowed):
    need = Need("sqs:SendMessage", "arn:aws:sqs:us-east-1:1:jobs", {"keys": ["a#1", "b#1"]})
    assert Policy([{"Effect": "Allow", **statement}]).allows(need) is allowed
    assert (
        Policy([{"Effect": "Allow", "Action": "*"}, {"Effect": "Deny", **statement}]).allows(need)
        is not allowed
    )
