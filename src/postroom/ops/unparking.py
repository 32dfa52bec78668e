"""Unparking the keys that a handler parked before its `delivery` or `ordered` changed.

Such a handler no longer acts on a wake-up, and its role may not even change a key's state. So the operator's
own process puts the held messages back on the queue, in order. Each step can be interrupted and repeated.
"""

from collections.abc import Container
from contextlib import suppress

from postroom.aws.redrive_info import RedriveInfo
from postroom.aws.sqs import group_id
from postroom.config.manifest import DeployedHandler
from postroom.consume.parking import Unparking
from postroom.ops.deployment import Deployment
from postroom.storage.bodies import body_of
from postroom.storage.changes import EndTurn, InboxConflict, PutRecord
from postroom.storage.records import InboxRecord, Status


def unpark_keys(deployment: Deployment, handler: DeployedHandler, redriven: Container[str]) -> int:
    """Unpark each key whose dead letter has been dealt with or was just redriven. Returns how many."""
    keys = [state.key for state in deployment.inbox(handler).parked_keys()]
    return sum(_unpark(deployment, handler, key, redriven) for key in keys)


def _unpark(deployment: Deployment, handler: DeployedHandler, key: str, redriven: Container[str]) -> bool:
    while (step := deployment.parking(handler).unpark_step(key)) is not Unparking.FINISHED:
        if isinstance(step, Unparking) or (record := step.record) is None:
            continue
        if record.status == Status.DEAD and record.id not in redriven:
            return False
        with suppress(InboxConflict):  # Somebody else has taken this step, so look again.
            if record.id not in redriven and record.status != Status.RUNNING and record.has_body:
                _send(deployment, handler, record)
            deployment.inbox(handler).apply(EndTurn(key, record.id))
    return True


def _send(deployment: Deployment, handler: DeployedHandler, record: InboxRecord) -> None:
    waiting, group, runtime = record.then(Status.WAITING), group_id(record.key), deployment.runtime
    deployment.inbox(handler).apply(PutRecord(record, waiting))
    info = RedriveInfo(id=record.id, group=group, token=waiting.token)
    runtime.queue(handler.queue_url).send(body_of(record, runtime.payloads), group=group, redrive_info=info)
    forget_unless_recorded(deployment, handler, record.id)


def forget_unless_recorded(deployment: Deployment, handler: DeployedHandler, message_id: str) -> None:
    """Let a record expire once its message is queued for a handler with no inbox, which won't finish it."""
    inbox = deployment.inbox(handler)
    if not handler.has_inbox and (record := inbox.get(message_id)):
        with suppress(InboxConflict):
            inbox.apply(PutRecord(record, record.noting("redriven").revived().finished(Status.WAITING)))
