"""What each kind of process may do: the calls that its code makes, and no others."""

from collections.abc import Iterable, Sequence

from aws_cdk import Aws
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sqs as sqs

from postroom.aws.payloads import BODY_PREFIX, PAYLOAD_PREFIX, RECORD_PREFIX
from postroom.cdk.handler_queues import HandlerQueues
from postroom.cdk.policy import acknowledge, allow, allow_under
from postroom.cdk.resources import Resources
from postroom.model.table import Table
from postroom.service.handlers import Handler, Worker
from postroom.storage.dynamodb.schema import PENDING_INDEX
from postroom.storage.records import dependency_inbox

_ON_USED_TABLES = ["GetItem", "Query", "PutItem", "UpdateItem", "DeleteItem", "ConditionCheckItem"]
_RECEIVE = ["ReceiveMessage", "DeleteMessage", "ChangeMessageVisibility", "GetQueueAttributes"]


def grant_transactions(grantee: iam.IGrantable, resources: Resources, uses: Iterable[Table]) -> None:
    _on_outbox(grantee, resources, ["BatchGetItem", "PutItem"])
    _on_objects(grantee, resources.config.bucket, resources.data_key, ["PutObject"], PAYLOAD_PREFIX)
    used = {each: resources.tables[each.name] for each in sorted(uses, key=lambda table: table.name)}
    _on_tables(grantee, list(used.values()), _ON_USED_TABLES)
    indexes = [f"{table.table_arn}/index/{name}" for each, table in used.items() for name in each.indexes]
    allow(grantee, "dynamodb", ["Query"], indexes)


def grant_handling(role: iam.IRole, resources: Resources, queues: HandlerQueues) -> None:
    handler = queues.handler
    grant_transactions(role, resources, handler.uses)
    if not resources.database:
        inboxes = [handler.name, *(dependency_inbox(each.name) for each in handler.dependencies)]
        own_items = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": [f"{each}#*" for each in inboxes]}}
        allow(role, "dynamodb", _inbox_actions(handler), [resources.inbox.table_arn], own_items)
    if handler.has_inbox:
        bodies = f"{BODY_PREFIX}{handler.name}/"
        _on_objects(role, resources.config.bucket, resources.data_key, ["GetObject", "PutObject"], bodies)
    for publisher in queues.publishers:
        _on_objects(role, publisher.bucket_name, publisher.encryption_key, ["GetObject"], PAYLOAD_PREFIX)
    if queues.forwarded_from:
        records = f"{RECORD_PREFIX}{handler.name}/"
        _on_objects(role, resources.config.bucket, resources.data_key, ["GetObject"], records)
    allow(role, "sqs", _RECEIVE, [queues.queue.queue_arn])
    _on_key(role, queues.queue.encryption_master_key, encrypts=False)
    _send_to(role, [queues.dead_letters])


def _inbox_actions(handler: Handler) -> list[str]:
    actions = ["GetItem"]  # the pause flag
    if handler.has_inbox:
        actions.append("PutItem")
        if handler.parks or isinstance(handler, Worker):
            actions.append("UpdateItem")
    if handler.parks:
        actions += ["BatchGetItem", "ConditionCheckItem", "DeleteItem"]
    return actions


def grant_relaying(role: iam.IRole, resources: Resources, handler_queues: Iterable[HandlerQueues]) -> None:
    _on_outbox(role, resources, ["BatchGetItem", "Query", "UpdateItem"])
    allow(role, "sns", ["Publish"], [resources.topic.topic_arn])
    _on_key(role, resources.key, encrypts=True)
    # The wake-up for a parked key goes straight to its handler's queue.
    _send_to(role, [queues.queue for queues in handler_queues if queues.handler.parks])


def grant_polling(role: iam.IRole, resources: Resources, *, schedules: bool) -> None:
    if not resources.database:
        allow(role, "dynamodb", ["Query"], [f"{resources.outbox.table_arn}/index/{PENDING_INDEX}"])
        _on_tables(role, [resources.outbox], ["BatchWriteItem"])  # It records which schedules are declared.
        if schedules:
            _on_tables(role, [resources.outbox], ["GetItem", "PutItem"])
    if schedules:
        _on_objects(role, resources.config.bucket, resources.data_key, ["PutObject"], PAYLOAD_PREFIX)


def grant_forwarding(role: iam.IRole, resources: Resources, queues: HandlerQueues) -> None:
    records = f"{RECORD_PREFIX}{queues.handler.name}/"
    _on_objects(role, resources.config.bucket, resources.data_key, ["PutObject"], records)
    _send_to(role, [queues.queue])


def grant_table_stream(role: iam.IRole, stream_arn: str) -> None:
    allow(role, "dynamodb", ["DescribeStream", "GetRecords", "GetShardIterator"], [stream_arn])
    allow(role, "dynamodb", ["ListStreams"], ["*"])
    acknowledge(role, "IAM5[Resource::*]", "Lambda's poller calls ListStreams, which takes no resource.")


def _on_outbox(grantee: iam.IGrantable, resources: Resources, actions: Sequence[str]) -> None:
    """Allow `actions` on a DynamoDB outbox. On PostgreSQL, IAM controls only the login."""
    if resources.database:
        resources.database.grant_login(grantee)
    else:
        _on_tables(grantee, [resources.outbox], actions)


def _on_tables(grantee: iam.IGrantable, tables: Sequence[dynamodb.ITable], actions: Sequence[str]) -> None:
    allow(grantee, "dynamodb", actions, [table.table_arn for table in tables])
    for table in tables:
        # DynamoDB decrypts the table's own data key, for writes too.
        _on_key(grantee, table.encryption_key, encrypts=False)


def _on_objects(
    grantee: iam.IGrantable, bucket: str, key: kms.IKey | None, actions: Sequence[str], prefix: str
) -> None:
    arn = f"arn:{Aws.PARTITION}:s3:::{bucket}/{prefix}"
    allow_under(grantee, "s3", actions, arn, "Large messages are stored under generated names.")
    _on_key(grantee, key, encrypts="PutObject" in actions)


def _send_to(grantee: iam.IGrantable, queues: Sequence[sqs.IQueue]) -> None:
    allow(grantee, "sqs", ["SendMessage"], [queue.queue_arn for queue in queues])
    for queue in queues:
        _on_key(grantee, queue.encryption_master_key, encrypts=True)


def _on_key(grantee: iam.IGrantable, key: kms.IKey | None, *, encrypts: bool) -> None:
    if key is None:
        return
    allow(grantee, "kms", ["Decrypt", "GenerateDataKey*"] if encrypts else ["Decrypt"], [key.key_arn])
    if encrypts and isinstance(role := grantee.grant_principal, iam.Role):
        acknowledge(
            role, "IAM5[Action::kms:GenerateDataKey*]", "AWS asks this of whoever encrypts with a key."
        )
