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


def test_a_transaction_goes_where_botocore_would_send_it(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_ACCOUNT_ID", "111122223333")
    urls = []

    def answer_here(request, **_):
        urls.append(request.url)
        return AWSResponse("", 200, {}, SimpleNamespace(stream=lambda: [b"{}"]))

    for client in (boto3.Session().client("dynamodb"), Clients(boto3.Session()).client("dynamodb")):
        client.meta.events.register("before-send", answer_here)
        client.transact_write_items(TransactItems=[{"Delete": GET[2]}])
    assert urls[0] == urls[1]
    assert "111122223333" in urls[0]
