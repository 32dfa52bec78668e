"""Hand-written consumers: each of 32 threads receives ten messages, handles them and deletes them.

plain          deletes each message once it is handled, as the SQS tutorial in boto3's guide does
batched        deletes the ten in one call: about the least that boto3 can spend on a message
transactional  is `batched` with the DynamoDB calls that postroom makes, on a FIFO queue or a standard one
"""

import json
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import boto3
from botocore.config import Config

from benchmarks.subjects.inbox_calls import handle_once, read_key_states
from benchmarks.subjects.job import CLIENT_OPTIONS, HANDLERS, QUEUE_URL, work

Envelope = dict[str, Any]


def consume(
    sqs: Any,
    url: str,
    handle: Callable[[Envelope], None],
    *,
    batched: bool,
    prepare: Callable[[list[Envelope]], None] | None = None,
) -> None:
    while True:
        reply = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=20)
        handled: list[dict[str, str]] = []
        envelopes = [json.loads(each["Body"]) for each in reply.get("Messages", ())]
        if prepare and envelopes:
            prepare(envelopes)
        for message, envelope in zip(reply.get("Messages", ()), envelopes, strict=True):
            handle(envelope)
            if batched:
                handled.append({"Id": str(len(handled)), "ReceiptHandle": message["ReceiptHandle"]})
            else:
                sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        if handled:
            sqs.delete_message_batch(QueueUrl=url, Entries=handled)


def _only_work(envelope: Envelope) -> None:
    work(envelope["data"]["number"])


def main(style: str) -> None:
    config, url = Config(**CLIENT_OPTIONS), os.environ[QUEUE_URL]
    loop = partial(
        consume, boto3.client("sqs", config=config), url, handle=_only_work, batched=style != "plain"
    )
    if style == "transactional":
        dynamodb, ordered = boto3.client("dynamodb", config=config), url.endswith(".fifo")
        prepare = partial(read_key_states, dynamodb) if ordered else None
        loop = partial(loop, handle=partial(handle_once, dynamodb, ordered), prepare=prepare)
    for _ in range(HANDLERS):
        threading.Thread(target=loop).start()


if __name__ == "__main__":
    main(sys.argv[1])
