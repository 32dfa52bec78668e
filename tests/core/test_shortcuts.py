import json
from types import SimpleNamespace

import boto3
import pytest
from botocore.awsrequest import AWSResponse

from postroom.core.aws import Clients

MESSAGE = {
    "MessageId": "1",
    "Body": '{"B": null, "é": "\\ud83e\\uddfe"}',
    "Attributes": {"SentTimestamp": "1"},
}
RECEIVE = ("sqs", "receive_message", {"QueueUrl": "http://127.0.0.1:9/1/q"})
GET = ("dynamodb", "get_item", {"TableName": "things", "Key": {"id": {"S": "a"}}})


@pytest.mark.parametrize(
    ("call", "reply"),
    [
        (RECEIVE, {}),
        (RECEIVE, {"Messages": None}),
        (RECEIVE, {"Messages": [MESSAGE]}),
        (
            RECEIVE,
            {
                "Messages": [
                    MESSAGE | {"MessageAttributes": {"a": {"DataType": "Binary", "BinaryValue": "AA=="}}}
                ]
            },
        ),
        (GET, {"Item": {"n": {"N": "1.50"}, "m": {"M": {"l": {"L": [{"NULL": True}, {"SS": ["x"]}]}}}}}),
        (GET, {"Item": {"m": {"M": {"b": {"B": "AA=="}}}}}),
        (GET, {"Item": {"set": {"BS": ["AA=="]}}}),
    ],
)
def test_the_shortcut_reads_what_botocore_would(call, reply):
    class Body:
        def stream(self):
            yield json.dumps(reply).encode()

    service, operation, parameters = call
    clients = [boto3.Session().client(service), Clients(boto3.Session()).client(service)]
    for client in clients:
        client.meta.events.register("before-send", lambda **_: AWSResponse("", 200, {}, Body()))
    stock, ours = (getattr(client, operation)(**parameters) for client in clients)
    assert ours | {"ResponseMetadata": None} == stock | {"ResponseMetadata": None}


ITEM = {"id": {"S": 'é"\U0001f9fe'}, "more": {"L": [{"NULL": True}, {"BOOL": False}, {"NS": ["1"]}]}}
PUT = {"TableName": "things", "Item": ITEM}


@pytest.mark.parametrize(
    ("service", "operation", "parameters"),
    [
        ("sqs", "delete_message_batch", RECEIVE[2] | {"Entries": [{"Id": "0", "ReceiptHandle": "r"}]}),
        ("dynamodb", "put_item", PUT),
        ("dynamodb", "put_item", PUT | {"Item": {"id": {"B": b"\0"}}}),
        ("dynamodb", "transact_write_items", {"TransactItems": [{"Put": PUT}], "ClientRequestToken": "t"}),
    ],
)
def test_the_shortcut_sends_what_botocore_would(service, operation, parameters):
    sent = []

    def answer_here(request, **_):
        sent.append(
            (
                request.url,
                json.loads(request.body),
                int(request.headers["Content-Length"]) - len(request.body),
            )
        )
        return AWSResponse("", 200, {}, SimpleNamespace(stream=lambda: [b"{}"]))

    for client in (boto3.Session().client(service), Clients(boto3.Session()).client(service)):
        client.meta.events.register("before-send", answer_here)
        getattr(client, operation)(**parameters)
    stock, ours = sent
    assert ours == stock
