"""Situations that have hurt users of other SQS, outbox and idempotency tools."""

import json
import time
from dataclasses import replace

import boto3
import pytest
from botocore.exceptions import ClientError

from postroom import DeclarationError, Misconfigured, Service
from postroom.consume.acknowledging import change_visibility
from postroom.consume.context import ConsumerContext
from postroom.consume.delivery import Delivery
from postroom.service.app import declaration_of
from postroom.storage.dynamodb.pending import PendingRows
from postroom.storage.dynamodb.tables import Tables
from tests.support.intake import Order, upstream
from tests.support.lab import Step, app, append, lambda_record, writes
from tests.support.waiting import wait_for

A1, A2, A3, B1, B2 = ("A", 1), ("A", 2), ("A", 3), ("B", 1), ("B", 2)


@pytest.mark.parametrize("handler", ["worked", "ordered"])
def test_a_stray_body_is_dead_lettered_intact_and_the_next_message_is_handled(lab, handler):
    strays = ["hello", " ", "null", "[]", '{"broken": ']
    for body in strays:
        lab.box.send(handler, body, ordering_key="k")
    lab.publish(handler, "k", 1)
    lab.box.drain()
    assert lab.committed() == {"k": [1]}
    assert sorted(each.body for each in lab.box.dead_letters(handler)) == sorted(strays)
    assert sorted(each["Body"] for each in lab.receive(lab.dead_letter_url(handler))) == sorted(strays)


def test_s3s_test_event_is_logged_and_deleted(intake, caplog):
    intake.send("from_bucket", '{"Service":"Amazon S3","Event":"s3:TestEvent","Bucket":"b"}')
    intake.drain()
    assert intake.seen("from_bucket") == intake.dead_letters("from_bucket") == []
    assert "Messages" not in boto3.client("sqs").receive_message(QueueUrl=intake.queue_url("from_bucket"))
    assert "test event" in caplog.text


def test_raw_and_wrapped_deliveries_decode_to_the_same_message(intake):
    sns = boto3.client("sns")
    topic = intake.source("subscriber")
    for subscription in sns.list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]:
        if subscription["Endpoint"].endswith(intake.queue_url("gold").rpartition("/")[2]):
            sns.set_subscription_attributes(
                SubscriptionArn=subscription["SubscriptionArn"],
                AttributeName="RawMessageDelivery",
                AttributeValue="false",
            )
    upstream.transact(lambda tx: tx.publish(Order(number=1, tier="gold"), ordering_key="k"))
    intake.drain(only=["upstream.relay"])
    (wrapped,) = boto3.client("sqs").receive_message(QueueUrl=intake.queue_url("gold"), VisibilityTimeout=0)[
        "Messages"
    ]
    assert json.loads(wrapped["Body"])["Type"] == "Notification"
    intake.drain()
    assert intake.seen("gold", "message", "number") == intake.seen("subscriber", "message", "number") != []


def test_headers_travel_in_the_body_and_never_more_than_ten_attributes_go_out(lab):
    headers = {f"header{n}": str(n) for n in range(11)}
    lab.behaviour = lambda event, tx: arrived.append(event.extra)
    arrived = []
    lab.publish("loose", "k", 1, extra=headers)
    lab.box.send("loose", "stray", attributes=dict(list(headers.items())[:10]))
    lab.box.drain()
    assert arrived == [headers]
    (published,) = lab.calls_by("relay", "PublishBatch")[0].params["PublishBatchRequestEntries"]
    assert list(published["MessageAttributes"]) == ["type"]
    assert len(lab.calls_by("loose", "SendMessage")[0].params["MessageAttributes"]) == 10


def test_after_a_fifo_failure_the_groups_later_messages_do_not_run(lab):
    lab.fail_on(A2)
    lab.publish("ordered", "A", 1, 2, 3)
    assert lab.invoke("ordered", lab.batch("ordered")) == [A2, A3]
    assert lab.calls == [A1, A2]


def test_one_groups_failure_fails_no_other_group(lab):
    lab.fail_on(A1)
    lab.publish("ordered", "A", 1, 2)
    lab.publish("ordered", "B", 1, 2)
    assert lab.invoke("ordered", lab.batch("ordered", order=[A1, B1, A2, B2])) == [A1, A2]
    assert lab.committed() == {"B": [1, 2]}


def test_a_warm_function_does_not_remember_a_failed_group(lab):
    lab.fail_on(A1)
    lab.publish("ordered", "A", 1)
    event = lab.batch("ordered")
    assert lab.invoke("ordered", event) == [A1]
    lab.behaviour = append
    assert lab.invoke("ordered", event) == []
    assert lab.calls == [A1, A1]


@pytest.mark.parametrize("bodies", [['{"number": 1}', "{}", '{"number": 3}'], ["{}", '{"tier": "gold"}']])
def test_a_record_that_fails_validation_fails_no_other(intake, bodies):
    reply = intake.invoke("from_queue", {"Records": [lambda_record({"Body": body}) for body in bodies]})
    assert reply == {"batchItemFailures": []}
    valid = [(json.loads(body)["number"], 1) for body in bodies if "number" in body]
    assert intake.seen("from_queue", "number", "runs") == valid
    reasons = [each.reason for each in intake.dead_letters("from_queue")]
    assert reasons == ["not a valid Order: number: Field required"] * (len(bodies) - len(valid))


@pytest.mark.parametrize("handler", ["ordered", "worked"])
def test_a_dead_processs_claim_holds_until_its_lease_ends_and_no_longer(lab, handler):
    lab.faults.die_after(who=handler, where=writes("running"))
    (message_id,) = lab.publish(handler, "k", 1)
    leases = []
    lab.behaviour = lambda event, tx: (leases.append(time.time()), append(event, tx))
    lab.box.drain()
    claim, *later = [each for each in lab.calls_by(handler) if writes("running")(each.params)]
    lease_ms = int(claim.params["Item"]["lease_ms"]["N"])
    assert "refused" in [each.outcome for each in later[:-2]], "it was redelivered during the lease"
    assert leases[0] * 1000 >= lease_ms
    assert lab.committed() == {"k": [1]}
    assert lab.record(handler, message_id).crashes == 1


def test_messages_waiting_their_turn_are_extended_too(yard):
    names = [f"job{n}" for n in range(10)]
    yard.start(), yard.start()
    wait_for(lambda: yard.log().count("is starting") == 2, "both workers")
    yard.submit(*names, key="one", seconds=0.8)  # against a lease of 2 s
    yard.wait_for_commits(10)
    assert yard.started() == names
    assert max(len(each.params["Entries"]) for each in yard.calls("ChangeMessageVisibilityBatch")) > 1


def test_no_poll_starts_after_sigterm(yard):
    yard.submit("slow", gated=True)
    worker = yard.start(lease=60)
    wait_for(yard.started, "the job")
    worker.terminate()
    wait_for(lambda: "Stopping" in yard.log(), "the signal")
    polls = len(yard.calls("ReceiveMessage"))
    yard.submit("after")
    yard.open_gate()
    assert worker.wait(60) == 0
    assert len(yard.calls("ReceiveMessage")) <= polls + 1, "at most the one that was on its way"
    assert yard.commits() == {"slow": 1}
    assert len(boto3.client("sqs").receive_message(QueueUrl=yard.box.queue_url("plain"))["Messages"]) == 1


@pytest.mark.parametrize("code", ["TransactionConflict", "ThrottlingError"])
def test_a_cancelled_transaction_is_retried_and_never_taken_for_a_duplicate(lab, monkeypatch, code):
    real, cancelled = Tables.call, []

    def cancel_once(tables, operation, **request):
        if writes("done")(request) and not cancelled:
            cancelled.append(request)
            reasons = [{"Code": "None"}, {"Code": code}]
            raise ClientError(
                {"Error": {"Code": "TransactionCanceledException"}, "CancellationReasons": reasons}, ""
            )
        return real(tables, operation, **request)

    monkeypatch.setattr(Tables, "call", cancel_once)
    lab.publish("loose", "k", 1)
    assert lab.invoke("loose", lab.batch("loose")) == []
    assert (len(cancelled), lab.calls, lab.committed()) == (1, [("k", 1)], {"k": [1]})


def test_a_poll_reads_only_the_pending_rows(lab):
    lab.publish("loose", "k", 1)
    (row,) = lab.rows()
    PendingRows(lab.tables).write_marks([[replace(row, pk=f"id={n}")] for n in range(2000)])
    scanned = []
    events = lab.runtime.clients.client("dynamodb").meta.events
    events.register("after-call.dynamodb", lambda parsed, **_: scanned.append(parsed.get("ScannedCount", 0)))
    assert lab.box.invoke("publisher", {}) == {"published": 1}
    assert sum(scanned) == 1


def test_no_extension_asks_past_twelve_hours_and_an_impossible_timeout_is_refused(lab):
    with pytest.raises(DeclarationError, match="12 hours"):
        Service("s").worker(Step, timeout=12 * 3600)(append)
    context = ConsumerContext(
        declaration_of(app).handlers["worked"], lab.runtime, lab.box.queue_url("worked"), ""
    )
    lab.box.send("worked", "x")
    delivery = Delivery(*context.queue.receive(1, wait=0, visibility=30))
    delivery.received_at -= 11 * 3600
    assert change_visibility(context, [(delivery, 43_200)]) == []
    assert 0 < lab.faults.calls[-1].params["Entries"][0]["VisibilityTimeout"] < 3600


def test_messages_without_the_identifying_field_are_not_each_others_duplicates(intake):
    for number in (1, 2):
        intake.send("from_fifo", {"number": number})
    intake.drain()
    assert [
        "'note.id', the field that identifies duplicates" in each.reason
        for each in intake.dead_letters("from_fifo")
    ] == [True, True]


@pytest.mark.parametrize("event", [{}, None, {"Records": [{"s3": {}}]}])
@pytest.mark.parametrize(
    ("function", "expected"), [("ordered", "an SQS event"), ("relay", "a DynamoDB stream")]
)
def test_the_wrong_trigger_fails_the_invocation(lab, function, expected, event):
    with pytest.raises(Misconfigured, match=f"expected {expected}"):
        lab.box.invoke(function, event)
