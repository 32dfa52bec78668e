"""One story that has today's code write every format.

`python -m tests.formats.story` saves those that have no sample yet. A sample that exists is never
rewritten, since deployed tables still hold items like it: give a changed format a new name.
The samples refer to each other by id, so a new one stands alone or comes with all that it refers to.
"""

import json
import re
from datetime import timedelta

from postroom import ops
from postroom.limits import MAX_INLINE_BYTES
from postroom.model.context import ExecutionContext, current_context
from postroom.testing.faults import faults_of
from postroom.util.threads import setting
from tests.formats.archive import SAMPLES, OrderPlaced, app, charge, open_archive, refuse, trouble

KEY = "order-1"
TRACE = {
    "traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
    "tracestate": "vendor=7",
    "baggage": "plan=gold",
}


def tell(archive):
    """Each format by name. Steps 1 to 3 share a key: 1 commits, 2 is dead-lettered, and 3 is held."""
    box, written = archive.box, {}

    def keep(name, matches):
        (written[name],) = filter(matches, archive.scan(name.partition("-")[0]))

    def keep_record(status):
        keep(f"inbox-record-{status}", lambda item: item.get("status") == {"S": status})

    def at(pk, seq=None):
        return lambda item: item["pk"]["S"].startswith(pk) and (seq is None or item["seq"]["N"] == str(seq))

    with app.transaction(idempotency_key="request-1") as tx:
        tx.publish(OrderPlaced(order_id=KEY, step=1), ordering_key=KEY)
    keep("outbox-row-pending", at("key=", 1))
    keep("outbox-head", at("key=", 0))
    keep("outbox-idempotency-key", at("once="))
    box.drain(only=["relay"])
    keep("outbox-row-sent", at("key=", 1))
    written["envelope-inline"] = json.loads(written["outbox-row-sent"]["body"]["S"])

    trouble[1] = ConnectionError("the bank is down")
    box.invoke(charge, {"Records": [_as_record(written["outbox-row-sent"]["body"]["S"])]})
    # A claim is gone by the time its invocation returns, so it is taken from the call that made it.
    claim = next(call for call in faults_of(box).calls if call.operation == "PutItem")
    written["inbox-record-running"] = claim.params["Item"]
    keep_record("waiting")
    trouble.clear()
    box.drain()
    keep_record("done")
    keep("inbox-key-state", at("charge#key="))

    refuse(2)
    with app.transaction() as tx:
        for step in (2, 3):
            tx.publish(OrderPlaced(order_id=KEY, step=step), ordering_key=KEY)
    box.drain()
    keep_record("dead")
    keep_record("held")
    keep("inbox-key-state-parked", at("charge#key="))
    keep("inbox-slot", at("charge#slot"))
    written["queue-dead-letter-copy"] = _peek(archive, archive.dead_letter_url)

    deployment, letters = ops.Deployment.find(app.name), box.dead_letters(charge)
    ops.redrive(deployment, "charge", letters)
    written["queue-redrive"] = _peek(archive, archive.queue_url)
    ops.discard(deployment, "charge", letters)
    keep_record("discarded")
    keep("inbox-key-state-vacant", at("charge#key="))
    keep("outbox-wake-up", lambda item: "queue_url" in item)
    box.drain()

    with app.transaction() as tx:
        delayed = tx.publish(OrderPlaced(order_id="order-2", step=4), delay=timedelta(days=1))
        large = tx.publish(OrderPlaced(order_id="order-3", step=5, memo="x" * MAX_INLINE_BYTES))
    keep("outbox-row-delayed", at(f"id={delayed}"))
    (row,) = filter(at(f"id={large}"), archive.scan("outbox"))
    written["envelope-by-reference"] = json.loads(row["body"]["S"])

    traced = setting(current_context, ExecutionContext(app.name, "traced", frozenset(), trace=TRACE))
    with traced, app.transaction(correlation_id="request-2", headers={"tenant": "acme"}) as tx:
        published = {
            "envelope-with-context": tx.publish(OrderPlaced(order_id="order-4", step=6)),
            "envelope-delayed-with-context": tx.publish(OrderPlaced(order_id="order-5", step=7), delay=60),
        }
    for name, message_id in published.items():
        (row,) = filter(at(f"id={message_id}"), archive.scan("outbox"))
        written[name] = json.loads(row["body"]["S"])

    ops.pause(deployment, "charge")
    keep("inbox-pause", at("charge#pause"))
    keep("outbox-schedule-cursor", at("schedule="))
    return written


def _as_record(body):
    return {"messageId": "1", "receiptHandle": "1", "body": body, "attributes": {"MessageGroupId": KEY}}


def _peek(archive, queue_url):
    """The queue's one message, as SendMessage takes it."""
    (message,) = archive.sqs.receive_message(
        QueueUrl=queue_url,
        VisibilityTimeout=0,
        MessageSystemAttributeNames=["MessageGroupId"],
        MessageAttributeNames=["All"],
    )["Messages"]
    return {
        "MessageBody": message["Body"],
        "MessageGroupId": message["Attributes"]["MessageGroupId"],
        "MessageAttributes": message["MessageAttributes"],
    }


def save_new_samples():
    with open_archive() as archive:
        for name, value in tell(archive).items():
            if not (file := SAMPLES / f"{name}.json").exists():
                file.write_text(_portable(_laid_out(value), archive), encoding="utf-8")


def _laid_out(value):
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(part)}" for name, part in value.items())
    return f"{{\n{lines}\n}}\n"


def _portable(text, archive):
    for placeholder, value in archive.placeholders.items():
        text = text.replace(value, placeholder)
    return re.sub(r'File \\"[^"]*/(site-packages|src|tests)/', r'File \\"\1/', text)


if __name__ == "__main__":
    save_new_samples()
