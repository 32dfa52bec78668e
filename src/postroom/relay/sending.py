"""Handing outbox rows to SNS (or, for a wake-up, to SQS), and learning each one's fate."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from botocore.exceptions import ClientError

from postroom.core import queues
from postroom.core.aws import Json, error_code
from postroom.core.backoff import jittered
from postroom.core.errors import Misconfigured
from postroom.core.limits import BATCH_ENTRIES, MAX_PUBLISH_BYTES
from postroom.core.text import byte_length
from postroom.storage.outbox import Row
from postroom.storage.store import Store

_ENTRY_TRIES = 3


class Failure(NamedTuple):
    """Something about this one row, not an outage."""

    row: Row
    error: str
    permanent: bool


def batches(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Group rows into single calls, within SNS's limits on entries and on their total size."""
    batch: list[Row] = []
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


def send(store: Store, batch: list[Row]) -> list[Failure]:
    """Send one of `batches`. A row that isn't among the failures was accepted. An outage raises."""
    if batch[0].queue_url:
        return _wake(store, batch[0])
    permanent: list[Failure] = []
    for tries in range(1, _ENTRY_TRIES + 1):
        failures = _publish(store, batch)
        permanent += [each for each in failures if each.permanent]
        passing = [each for each in failures if not each.permanent]
        if not passing or tries == _ENTRY_TRIES:
            break
        batch = [each.row for each in passing]
        time.sleep(jittered(tries, 0.025, 1.0))
    return permanent + passing


def _publish(store: Store, batch: list[Row]) -> list[Failure]:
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
        reply = store.clients.call(
            "sns", "publish_batch", TopicArn=store.resource("topic"), PublishBatchRequestEntries=entries
        )
    except ClientError as error:
        if len(batch) == 1:
            return [Failure(batch[0], _describe(error), permanent=True)]
        # One bad entry can fail the whole request: find it, and let the others through.
        return [failure for row in batch for failure in _publish(store, [row])]
    # Only an entry that SNS names as successful counts as published.
    accepted = {entry["Id"] for entry in reply.get("Successful", ())}
    refused: dict[str, Json] = {entry["Id"]: entry for entry in reply.get("Failed", ())}
    return [_failure(row, refused.get(str(n), {})) for n, row in enumerate(batch) if str(n) not in accepted]


def _failure(row: Row, entry: Json) -> Failure:
    code = entry.get("Code", "NoResult")
    permanent = bool(entry.get("SenderFault")) and "Throttl" not in code
    return Failure(row, f"{code}: {entry.get('Message', '')}", permanent)


def _wake(store: Store, row: Row) -> list[Failure]:
    try:
        queues.send(store.clients, row.queue_url, row.body, group=row.group, deduplication_id=row.id)
    except ClientError as error:
        return [Failure(row, _describe(error), permanent=True)]
    except Misconfigured as error:  # its handler has been removed
        return [Failure(row, str(error), permanent=True)]
    return []


def _describe(error: ClientError) -> str:
    return f"{error_code(error)}: {error.response.get('Error', {}).get('Message', '')}"
