"""The pumps do what the template says, as Lambda's event-source mappings would."""

import boto3
import pytest

from postroom.consume import entry
from postroom.relay import entry as relay_entry
from postroom.testing import SandboxError
from tests.testing.bank import Deposited, accounts, credit, pay_in

MAPPING = "AWS::Lambda::EventSourceMapping"


def scripted(monkeypatch, module, name, *replies):
    """Stand in for an entry point. Returns the batches that it gets."""
    batches, left = [], list(replies)

    def function(event, context):
        batches.append(event["Records"])
        return left.pop(0)(event["Records"]) if left else None

    monkeypatch.setattr(module, name, function)
    return batches


def bodies(batches):
    return [[record["body"] for record in batch] for batch in batches]


def send(box, *texts):
    for text in texts:
        box.send(credit, text)


def fail_second(records):
    identifier = records[1].get("messageId") or records[1]["dynamodb"]["SequenceNumber"]
    return {"batchItemFailures": [{"itemIdentifier": identifier}]}


def crash(records):
    raise RuntimeError("out of luck")


def test_batches_have_the_templates_size_and_only_reported_failures_return(box, monkeypatch):
    batches = scripted(monkeypatch, entry, "handle", fail_second)
    send(box, *"abcd")
    box.drain()
    assert bodies(batches) == [["a", "b", "c"], ["d"], ["b"]]
    assert batches[2][0]["attributes"]["ApproximateReceiveCount"] == "2"


@pytest.mark.parametrize("reply", [crash, lambda records: {"batchItemFailures": [{"itemIdentifier": ""}]}])
def test_a_raise_or_a_malformed_reply_fails_the_whole_batch(box, monkeypatch, reply):
    batches = scripted(monkeypatch, entry, "handle", reply)
    send(box, *"ab")
    box.drain()
    assert bodies(batches) == [["a", "b"], ["a", "b"]]


def test_a_partial_response_is_ignored_unless_the_template_asks_for_it(tampered, monkeypatch):
    batches = scripted(monkeypatch, entry, "handle", fail_second)
    with tampered(MAPPING, lambda mapping: mapping.pop("FunctionResponseTypes")) as box:
        send(box, *"ab")
        box.drain()
    assert bodies(batches) == [["a", "b"]]


def test_a_function_that_always_raises_ends_drain_with_its_error(box, monkeypatch):
    scripted(monkeypatch, entry, "handle", *[crash] * 1000)
    send(box, "a")
    with pytest.raises(SandboxError, match=r"never end.*out of luck"):
        box.drain()


def test_the_stream_replays_from_the_first_failure_a_bounded_number_of_times(box, monkeypatch):
    batches = scripted(monkeypatch, relay_entry, "on_stream", fail_second, *[crash] * 100)
    pay_in(1, 2, 3)
    box.drain(only=["relay"])
    sequences = [[record["dynamodb"]["Keys"]["seq"]["N"] for record in batch] for batch in batches]
    assert sequences == [["1", "2", "3"], ["2", "3"], ["2", "3"]]
    assert box.stream_records() == []


def test_a_disabled_mapping_delivers_nothing(box):
    from postroom import ops

    mapping = ops.Deployment.find("bank").manifest.handlers["credit"].mapping_id
    client = boto3.client("lambda")
    client.update_event_source_mapping(UUID=mapping, Enabled=False)
    assert client.get_event_source_mapping(UUID=mapping)["State"] == "Disabled"
    box.send(credit, Deposited(account="ann", amount=1))
    box.drain()
    assert box.items(accounts) == []
    client.update_event_source_mapping(UUID=mapping, Enabled=True)
    box.drain()
    assert len(box.items(accounts)) == 1


def test_the_context_is_the_templates_function(box, monkeypatch):
    monkeypatch.setattr(entry, "handle", lambda event, context: context)
    context = box.invoke(credit, {})
    assert context.memory_limit_in_mb == "512"
    assert context.invoked_function_arn.endswith(f":function:{context.function_name}")
    assert 0 < context.get_remaining_time_in_millis() <= 70_000


def test_a_wrong_handler_string_fails_the_test(tampered):
    def misspell(function):
        function["Handler"] = function["Handler"].replace("entry.handle", "entry.handel")

    with tampered("AWS::Lambda::Function", misspell) as box:
        pay_in(1)
        with pytest.raises(SandboxError, match=r"entry\.handel, can't be loaded"):
            box.drain()


def test_a_visibility_timeout_below_the_functions_would_not_deploy(tampered):
    shorten = tampered("AWS::SQS::Queue", lambda queue: queue.update(VisibilityTimeout=1))
    with pytest.raises(SandboxError, match="visibility timeout"), shorten:
        pass
