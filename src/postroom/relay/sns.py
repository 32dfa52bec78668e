"""Handing outbox rows to SNS (or, for a wake-up or a timer, to SQS), and learning each one's fate."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from postroom.aws.clients import AwsError, Json, error_code
from postroom.errors import Misconfigured
from postroom.limits import BATCH_ENTRIES, MAX_PUBLISH_BYTES
from postroom.runtime import Runtime
from postroom.storage.records import OutboxRow
from postroom.telemetry import otel
from postroom.util.backoff import jittered
from postroom.util.text import byte_length

_ENTRY_TRIES = 3


class Failure(NamedTuple):
    """A row that was not accepted, for a reason of its own and not because of an outage."""

    row: OutboxRow
    error: str  # AWS's code, a colon and its message
    permanent: bool


def batches(rows: Sequence[OutboxRow]) -> Iterator[list[OutboxRow]]:
    """Group rows into single calls, within SNS's limits on entries and on their total size."""
    batch: list[OutboxRow] = []
    size = 0
    for row in rows:
        if row.queue_url:
            yield [row]
            continue
        row_size = byte_length(row.body) + byte_length(row.type) + len("typeString")
        if batch and (len(batch) == BATCH_ENTRIES or size + row_size > MAX_PUBLISH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += row_size
    if batch:
        yield batch


def send(runtime: Runtime, batch: list[OutboxRow]) -> list[Failure]:
    """Send one of `batches`. A row that isn't among the failures was accepted. An outage raises."""
    if batch[0].queue_url:
        return _send_to_queue(runtime, batch[0])
    if (instruments := otel.instruments()) is None:
        return _publish_with_retries(runtime, batch)
    from postroom.telemetry.spans import sending

    config = runtime.config
    with sending(instruments, config.service, config.required("topic"), [row.body for row in batch]) as codes:
        failures = _publish_with_retries(runtime, batch)
        codes += [each.error.partition(":")[0] for each in failures]
    return failures


def _publish_with_retries(runtime: Runtime, batch: list[OutboxRow]) -> list[Failure]:
    permanent: list[Failure] = []
    for tries in range(1, _ENTRY_TRIES + 1):
        failures = _publish(runtime, batch)
        permanent += [each for each in failures if each.permanent]
        passing = [each for each in failures if not each.permanent]
        if not passing or tries == _ENTRY_TRIES:
            break
        batch = [each.row for each in passing]
        time.sleep(jittered(tries, 0.025, 1.0))
    return permanent + passing


def _publish(runtime: Runtime, batch: list[OutboxRow]) -> list[Failure]:
    entries = [
        {
            "Id": str(number),
            "Message": row.body,
            "MessageGroupId": row.group,
            "MessageDeduplicationId": row.id,
            "MessageAttributes": {"type": {"DataType": "String", "StringValue": row.type}},
        }
        for number, row in enumerate(batch)
    ]
    try:
        reply = runtime.clients.call(
            "sns",
            "publish_batch",
            TopicArn=runtime.config.required("topic"),
            PublishBatchRequestEntries=entries,
        )
    except AwsError as error:
        if len(batch) == 1:
            return [Failure(batch[0], _describe(error), permanent=True)]
        # One bad entry can fail the whole request: find it, and let the others through.
        return [failure for row in batch for failure in _publish(runtime, [row])]
    # Only an entry that SNS names as successful counts as published.
    accepted = {entry["Id"] for entry in reply.get("Successful", ())}
    refused: dict[str, Json] = {entry["Id"]: entry for entry in reply.get("Failed", ())}
    return [_failure(row, refused.get(str(n), {})) for n, row in enumerate(batch) if str(n) not in accepted]


def _failure(row: OutboxRow, entry: Json) -> Failure:
    code = entry.get("Code", "NoResult")
    permanent = bool(entry.get("SenderFault")) and "Throttl" not in code
    return Failure(row, f"{code}: {entry.get('Message', '')}", permanent)


def _send_to_queue(runtime: Runtime, row: OutboxRow) -> list[Failure]:
    try:
        runtime.queue(row.queue_url).send(row.body, group=row.group, deduplication_id=row.id)
    except AwsError as error:
        return [Failure(row, _describe(error), permanent=True)]
    except Misconfigured as error:  # its handler has been removed
        return [Failure(row, str(error), permanent=True)]
    return []


def _describe(error: AwsError) -> str:
    return f"{error_code(error)}: {error.response.get('Error', {}).get('Message', '')}"
