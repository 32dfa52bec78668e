"""Telling SQS what became of receipts, ten to a call, with each entry's result checked."""

import math
import time
from collections.abc import Sequence

from botocore.exceptions import ClientError

from postroom.consume.jobs import Job
from postroom.consume.station import Station
from postroom.core.aws import Json
from postroom.core.backoff import jittered
from postroom.core.limits import MAX_VISIBILITY, MINUTE
from postroom.core.telemetry import logger

_ENTRY_TRIES = 3


def delete(station: Station, jobs: Sequence[Job]) -> list[Job]:
    """Returns the jobs that SQS refused. Their messages come back, and are found to be duplicates."""
    return _call(station, "delete_message_batch", [(job, {}) for job in jobs])


def hide_for(station: Station, delays: Sequence[tuple[Job, float]], *, tries: int = 3) -> list[Job]:
    """Make each message visible after its delay. Returns the jobs whose receipt SQS refused."""
    now = time.monotonic()
    entries = [
        # SQS counts its twelve hours from the receipt, and refuses a request that goes past them.
        (job, {"VisibilityTimeout": max(0, min(math.ceil(delay), int(receipt_ends_at(job) - now)))})
        for job, delay in delays
    ]
    return _call(station, "change_message_visibility_batch", entries, tries=tries)


def receipt_ends_at(job: Job) -> float:
    # Less the longest batch window and a little more, which pass on Lambda before the job is made.
    return job.received_at + MAX_VISIBILITY - 6 * MINUTE


def _call(station: Station, operation: str, entries: list[tuple[Job, Json]], **options: int) -> list[Job]:
    refused: list[Job] = []
    for tries in range(1, _ENTRY_TRIES + 1):
        request = [
            {"Id": str(number), "ReceiptHandle": job.receipt.handle, **more}
            for number, (job, more) in enumerate(entries)
        ]
        try:
            reply = station.store.clients.call(
                "sqs", operation, QueueUrl=station.queue_url, Entries=request, **options
            )
        except ClientError:
            break
        failed = {int(each["Id"]): each for each in reply.get("Failed", ())}
        refused += [entries[number][0] for number, each in failed.items() if each.get("SenderFault")]
        entries = [entries[number] for number, each in failed.items() if not each.get("SenderFault")]
        if not entries:
            break
        time.sleep(jittered(tries, 0.025, 1.0))
    refused += [job for job, _ in entries]
    for job in refused:
        logger.warning("SQS refused a receipt", operation=operation, message_id=job.receipt.message_id)
    return refused
