"""A Lambda consumer on FIFO batches of ten keys."""

from benchmarks.standin.control import stand_in
from benchmarks.standin.errors import Json
from benchmarks.trials.deployment import create_tables, envelope, handler_environment
from benchmarks.trials.invoking import function
from benchmarks.trials.ledger import Ledger
from benchmarks.trials.rig import Metrics, Rig, require

_KEYS = 10


def _record(number: int) -> Json:
    batch, place = divmod(number, _KEYS)
    message = envelope(number, f"key-{place}", batch + 1)
    return {
        "messageId": message.id,
        "receiptHandle": f"{number}.1.",
        "body": message.encode(),
        "attributes": {"ApproximateReceiveCount": "1", "MessageGroupId": message.key},
        "messageAttributes": {},
        "eventSource": "aws:sqs",
        "eventSourceARN": "arn:aws:sqs:us-east-1:000000000000:jobs.fifo",
    }


def lambda_batches(rig: Rig, handler: str | None, batches: int) -> Metrics:
    """`handler` is postroom's, or None for the stock recipe. One more batch comes first, to warm up."""
    messages = (batches + 1) * _KEYS
    ledger = Ledger(rig.scratch, messages)
    with stand_in() as aws:
        create_tables(aws)
        entry = "postroom.consume.entry.handle" if handler else "benchmarks.subjects.powertools_recipe.handle"
        wired = handler_environment(handler, aws.queue_url("jobs.fifo")) if handler else {}
        with function(rig, aws, entry, wired | ledger.environment) as consumer:
            for first in range(0, messages, _KEYS):
                consumer.invoke({"Records": [_record(first + n) for n in range(_KEYS)]}, timed=first > 0)
        ledger.require_exactly(range(messages))
        require(aws.snapshot()["items"]["orders"] == messages, "a message's write is missing")
        return consumer.metrics()
