"""The lean client sends, returns and raises what botocore does, and gives way to it where it must."""

import functools
import json
import os
import time
import zlib
from datetime import UTC, datetime, timedelta

import boto3
import botocore.session
import pytest
import time_machine
import trustme
import wrapt
from botocore.client import BaseClient
from botocore.credentials import RefreshableCredentials
from botocore.exceptions import ClientError, ReadTimeoutError
from moto import mock_aws

from postroom import Unavailable
from postroom.aws import lean_client
from postroom.aws.clients import FOLLOWS_LOST_REPLY, Clients, NoReply
from postroom.aws.connections import Connections
from postroom.aws.lean_client import OPERATIONS
from tests.support.recording_endpoint import HANG_UP, SILENCE, Answer, recording_endpoint

ITEM = {
    "text": {"S": 'é "\U0001f4ee" \ud800\n'},
    "B": {"B": b"\xfb\xff"},
    "BS": {"BS": [b"\xfe", b""]},
    "nested": {"L": [{"M": {"n": {"N": "1.50"}, "none": {"NULL": True}}}]},
}
ITEM_JSON = {**ITEM, "B": {"B": "+/8="}, "BS": {"BS": ["/g==", ""]}}
KEY = {"TableName": "things", "Key": {"id": {"B": b"\xff"}}}
QUEUE = {"QueueUrl": "http://127.0.0.1:9/123456789012/jobs"}
ENTRIES = [{"Id": "0", "ReceiptHandle": "a+/="}]
BATCH_REPLY = {"Successful": [], "Failed": [{"Id": "0", "SenderFault": True, "Code": "No", "Message": None}]}
ATTRIBUTE = {"DataType": "Binary", "BinaryValue": "+/8=", "StringValue": None, "BinaryListValues": []}
MESSAGE = {"Body": '{"B": "x"}', "Attributes": None, "MessageAttributes": {"B": ATTRIBUTE}}
# Each operation's parameters, and AWS's reply.
CALLS = {
    ("dynamodb", "get_item"): (KEY | {"ConsistentRead": True}, {"Item": ITEM_JSON}),
    ("dynamodb", "put_item"): ({"TableName": "things", "Item": ITEM}, {}),
    ("dynamodb", "update_item"): (KEY | {"UpdateExpression": "REMOVE n"}, {"Attributes": ITEM_JSON}),
    ("dynamodb", "batch_get_item"): (
        {"RequestItems": {"things": {"Keys": [KEY["Key"]]}}},
        {"Responses": {"things": [ITEM_JSON]}, "UnprocessedKeys": {"things": {"Keys": [ITEM_JSON]}}},
    ),
    ("dynamodb", "transact_write_items"): (
        {"TransactItems": [{"Put": {"TableName": "things", "Item": ITEM}}], "ClientRequestToken": "t"},
        {},
    ),
    ("sqs", "receive_message"): (QUEUE | {"WaitTimeSeconds": 20}, {"Messages": [MESSAGE]}),
    ("sqs", "delete_message_batch"): (QUEUE | {"Entries": ENTRIES}, BATCH_REPLY),
    ("sqs", "change_message_visibility_batch"): (QUEUE | {"Entries": ENTRIES}, BATCH_REPLY),
}
each_operation = pytest.mark.parametrize(
    "call", [(service, each) for service, names in OPERATIONS.items() for each in sorted(names)], ids="-".join
)
MOCKING_LIBRARIES = lean_client._MOCKING_LIBRARIES
GET_ITEM = "dynamodb", "get_item"
LOADER = botocore.session.get_session().get_component("data_loader")


@pytest.fixture(autouse=True)
def as_if_moto_were_not_imported(monkeypatch):
    monkeypatch.setattr(lean_client, "_MOCKING_LIBRARIES", ())


@pytest.fixture
def endpoint(monkeypatch, quick_retries):
    with recording_endpoint() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


def new_clients(credentials=None, *, lean=True):
    core = botocore.session.get_session()
    core.register_component("data_loader", LOADER)
    core._credentials = credentials
    clients = Clients(boto3.Session(botocore_session=core))
    if lean:
        clients.use_lean_client()
    return clients


def make(clients, call=GET_ITEM):
    return clients.call(*call, **CALLS[call][0])


def warmed(call=GET_ITEM, credentials=None):
    """Clients that have made the first call, which is botocore's."""
    make(clients := new_clients(credentials), call)
    return clients


def went_lean(endpoint):
    return "amz-sdk-invocation-id" not in endpoint.received[-1].headers


def answer(document, status=200, headers=(), **options):
    return Answer(json.dumps(document).encode(), status, headers, **options)


@each_operation
@pytest.mark.parametrize("token", ["", "session/  token+= "])
def test_the_request_and_the_result_are_botocores(endpoint, monkeypatch, call, token):
    monkeypatch.setenv("AWS_SESSION_TOKEN", token)
    endpoint.answer, clients = answer(CALLS[call][1]), new_clients()
    with time_machine.travel(time.time(), tick=False):
        expected, result = make(clients, call), make(clients, call)
    botocores, ours = endpoint.received
    assert went_lean(endpoint)
    assert ours.body == botocores.body
    assert botocores.headers.pop("user-agent").startswith(ours.headers.pop("user-agent"))
    assert ours.headers == {
        name: it for name, it in botocores.headers.items() if not name.startswith("amz-sdk-")
    }
    assert ("x-amz-security-token" in ours.headers) == bool(token)
    assert result | {"ResponseMetadata": expected["ResponseMetadata"]} == expected


def dynamodb_error(name, **members):
    return answer({"__type": f"com.amazonaws.dynamodb.v20120810#{name}", **members}, 400)


def sqs_error(name, code):
    return answer(
        {"__type": f"com.amazonaws.sqs#{name}", "message": "no"},
        400,
        [("x-amzn-query-error", f"{code};Sender")],
    )


ERRORS = [
    dynamodb_error("ConditionalCheckFailedException", message="no", Item=ITEM_JSON),
    dynamodb_error(
        "TransactionCanceledException",
        Message="no",
        CancellationReasons=[{"Code": "None"}, {"Item": ITEM_JSON}],
    ),
    dynamodb_error("ThrottlingException", message="slow down"),
    dynamodb_error("SomethingNew"),
    sqs_error("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"),
    sqs_error("ReceiptHandleIsInvalid", "ReceiptHandleIsInvalid"),
    Answer(b"<html><body>Bad gateway</body></html>", 502),
    Answer(b"", 503),
]


@each_operation
def test_an_error_is_botocores(endpoint, call):
    clients = warmed(call)

    def raised(method):
        with pytest.raises(ClientError) as caught:
            method(**CALLS[call][0])
        for name in ("RetryAttempts", "MaxAttemptsReached"):
            caught.value.response["ResponseMetadata"].pop(name, None)
        return type(caught.value), caught.value.operation_name, caught.value.response

    for endpoint.answer in ERRORS:
        assert raised(getattr(clients.client(*call), call[1])) == raised(clients._method(*call))
        assert went_lean(endpoint)


DAMAGED = [HANG_UP, Answer(b'{"Item": {'), Answer(b'{"Item": {}}', headers=[("x-amz-crc32", "1")])]


@pytest.mark.parametrize("damaged", DAMAGED, ids=["hung up", "cut short", "wrong checksum"])
def test_a_lost_or_damaged_reply_is_retried_and_remembered(endpoint, damaged):
    clients = warmed()
    endpoint.next_answers = [damaged, dynamodb_error("ConditionalCheckFailedException")]
    with pytest.raises(ClientError) as caught:
        make(clients)
    assert caught.value.response[FOLLOWS_LOST_REPLY]
    endpoint.answer = damaged
    with pytest.raises(NoReply):
        make(clients)


def test_a_chunked_reply_with_a_checksum_is_read_and_its_connection_kept(endpoint):
    clients, body = warmed(), b'{"Item": {}}'
    endpoint.answer = Answer(body, headers=[("x-amz-crc32", zlib.crc32(body))], chunked=True)
    assert [make(clients), make(clients)] == [{"Item": {}}] * 2
    assert endpoint.received[-1].port == endpoint.received[-2].port


@pytest.mark.parametrize("announced", [False, True])
def test_a_connection_that_the_server_has_closed_costs_no_try(endpoint, announced):
    clients = warmed()
    endpoint.next_answers = [Answer(headers=[("Connection", "close")] if announced else [])]
    make(clients)
    endpoint.close_connections()
    assert clients.call(*GET_ITEM, tries=1, **KEY) == {}
    assert went_lean(endpoint)


def test_credentials_are_renewed_and_the_key_follows_the_day(endpoint):
    def fresh():
        renewals.append(name := f"key-{len(renewals)}")
        expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        return {"access_key": name, "secret_key": f"{name}-secret", "token": name, "expiry_time": expiry}

    renewals = []
    clients = warmed(credentials=RefreshableCredentials.create_from_metadata(fresh(), fresh, "test"))
    make(clients)
    with time_machine.travel(time.time() + 86400, tick=False):
        make(clients)
        clients.client("dynamodb").get_item(**CALLS[GET_ITEM][0])
    ours, botocores = (each.headers["authorization"] for each in endpoint.received[-2:])
    assert ours == botocores
    assert "Credential=key-1/" in ours


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_opens_its_own_connections(endpoint):
    clients = warmed()
    make(clients)
    if not (child := os.fork()):
        try:
            make(clients), make(clients)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    make(clients)
    _, before, *childs, after = (each.port for each in endpoint.received)
    assert (len(childs), before in childs, after) == (2, False, before)


def test_tls_trusts_botocores_bundle_and_nothing_else(monkeypatch, tmp_path, quick_retries):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "bundle.pem")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_CA_BUNDLE", "~/bundle.pem")
    with recording_endpoint(authority.issue_cert("127.0.0.1")) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint.url)
        clients = warmed()
        for impostor in (trustme.CA().issue_cert("127.0.0.1"), authority.issue_cert("other.invalid")):
            authority.issue_cert("127.0.0.1").configure_cert(endpoint.tls)
            assert (make(clients), went_lean(endpoint)) == ({}, True)
            impostor.configure_cert(endpoint.tls)
            endpoint.close_connections()
            with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
                make(clients)


@pytest.fixture(params=["http", "https"])
def connect(request, tmp_path):
    """Makes a pool of connections to a recording endpoint, and returns both."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(bundle := tmp_path / "bundle.pem")
    with recording_endpoint(
        authority.issue_cert("127.0.0.1") if request.param == "https" else None
    ) as server:
        yield lambda read_timeout: (Connections(server.url, str(bundle), 30, read_timeout), server)


def test_a_server_that_never_answers_times_out(connect):
    connections, endpoint = connect(read_timeout=0.2)
    endpoint.answer = SILENCE
    with pytest.raises(ReadTimeoutError):
        connections.post({}, b"{}")


def test_a_large_request_and_a_large_reply_arrive_whole(connect):
    (connections, endpoint), body = connect(read_timeout=30), os.urandom(4_000_000)
    endpoint.answer = Answer(body)
    assert [connections.post({}, each).body for each in (body, b"next")] == [body, body]
    assert [each.body for each in endpoint.received] == [body, b"next"]


def traced_with_wrapt(monkeypatch, _):
    wrapper = wrapt.FunctionWrapper(
        BaseClient._make_api_call, lambda call, _, args, kwargs: call(*args, **kwargs)
    )
    monkeypatch.setattr(BaseClient, "_make_api_call", wrapper)


def traced_from_the_constructor(monkeypatch, _):
    real = BaseClient.__init__
    monkeypatch.setattr(
        BaseClient, "__init__", functools.wraps(real)(lambda *args, **kwargs: real(*args, **kwargs))
    )


def proxied(monkeypatch, endpoint):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", endpoint.url)


def beside_moto(monkeypatch, _):
    monkeypatch.setattr(lean_client, "_MOCKING_LIBRARIES", MOCKING_LIBRARIES)


def switched_off(monkeypatch, _):
    monkeypatch.setenv("POSTROOM_LEAN_CLIENT", "off")


@pytest.mark.parametrize(
    "arrange", [traced_with_wrapt, traced_from_the_constructor, proxied, beside_moto, switched_off]
)
def test_it_gives_way_to_botocore(endpoint, monkeypatch, arrange):
    arrange(monkeypatch, endpoint)
    make(warmed())
    assert not went_lean(endpoint)


def test_a_header_that_an_event_handler_adds_is_on_every_call(endpoint):
    clients = new_clients()
    clients.session.events.register(
        "before-sign", lambda request, **_: request.headers.add_header("team", "a")
    )
    make(clients), make(clients)
    assert [each.headers["team"] for each in endpoint.received] == ["a", "a"]


def test_a_tables_arn_neither_sets_the_endpoint_nor_follows_it(endpoint):
    clients, lean = new_clients(), []
    for table in 2 * ["arn:aws:dynamodb:us-east-1:222222222222:table/things", "things"]:
        clients.call(*GET_ITEM, **KEY | {"TableName": table})
        lean.append(went_lean(endpoint))
    assert lean == [False, False, False, True]


def test_in_lambda_it_is_used_although_botocore_adds_a_trace_header(endpoint, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "handler")
    monkeypatch.setenv("_X_AMZN_TRACE_ID", "Root=1-0-0")
    make(warmed())
    assert ("x-amzn-trace-id" in endpoint.received[0].headers, went_lean(endpoint)) == (True, True)


def test_a_process_that_hosts_nothing_never_uses_it(endpoint):
    clients = new_clients(lean=False)
    make(clients), make(clients)
    assert not went_lean(endpoint)


def test_nothing_reaches_the_network_from_under_moto(endpoint, monkeypatch):
    monkeypatch.setattr(
        "moto.core.botocore_stubber.BotocoreStubber.process_request", lambda *_: (200, {}, "{}")
    )
    with mock_aws():
        clients = warmed()
        make(clients)
    assert endpoint.received == []


@pytest.mark.parametrize("handler", ["ordered", "worked"])
def test_in_the_sandbox_the_hosts_use_it_and_the_test_does_not(lab, handler):
    for n in (1, 2):
        lab.faults.calls.clear()
        lab.publish(handler, "k", n)
        lab.box.drain()
    lean = {each.who for each in lab.faults.calls if "amz-sdk-invocation-id" not in each.call.request.headers}
    assert {"relay", handler} <= lean
    assert "operator" not in lean
