"""Finding a worker's resources: in its environment, or from nothing but its `SqsQueue`."""

import json
import os
from contextlib import suppress

from postroom.consume.station import Station
from postroom.core import wiring
from postroom.core.aws import Clients, default_clients
from postroom.core.errors import Misconfigured
from postroom.core.telemetry import Meter
from postroom.core.wiring import Wiring
from postroom.service.handlers import Worker
from postroom.service.sources import SqsQueue
from postroom.storage.store import Store


def bare_queue(handler: Worker) -> str | None:
    """The queue's address, if this worker can run with no stack deployed."""
    if isinstance(handler.source, SqsQueue) and not handler.has_inbox and not handler.uses:
        return handler.source.url_or_arn
    return None


def station_for(handler: Worker) -> Station:
    if os.environ.get(wiring.QUEUE_URL) or not (address := bare_queue(handler)):
        store = Store.from_environment(handler.service)
        queue_url, dead_letter_url = (
            wiring.required(wiring.QUEUE_URL),
            wiring.required(wiring.DEAD_LETTER_URL),
        )
    else:
        wired = os.environ.get(wiring.variable_for(handler.service))
        store = Store(Wiring.from_json(wired) if wired else Wiring(handler.service), default_clients())
        queue_url = _url(store.clients, address)
        dead_letter_url = _redrive_target(store.clients, queue_url)
    return Station(handler, store, queue_url, dead_letter_url, Meter(store.wiring, handler.name))


def _url(clients: Clients, url_or_arn: str) -> str:
    if not url_or_arn.startswith("arn:"):
        return url_or_arn
    *_, account, name = url_or_arn.split(":")
    return str(
        clients.call("sqs", "get_queue_url", QueueName=name, QueueOwnerAWSAccountId=account)["QueueUrl"]
    )


def _redrive_target(clients: Clients, queue_url: str) -> str:
    # A role that may only receive and delete is enough; a missing queue shows at the first poll.
    with suppress(Misconfigured):
        reply = clients.call(
            "sqs", "get_queue_attributes", QueueUrl=queue_url, AttributeNames=["RedrivePolicy"]
        )
        if policy := reply.get("Attributes", {}).get("RedrivePolicy"):
            return _url(clients, json.loads(policy)["deadLetterTargetArn"])
    return ""
