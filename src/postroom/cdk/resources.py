"""What all of a service's processes share: its store, tables, topic, payload bucket and key."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from aws_cdk import Duration, RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from constructs import Construct

from postroom.cdk.capacity import INBOX, OUTBOX, Capacity, check_capacities
from postroom.cdk.database import DatabaseDetails
from postroom.cdk.database_access import DatabaseAccess
from postroom.cdk.policy import acknowledge, for_aws_service
from postroom.cdk.quotas import longest_generated_name
from postroom.cdk.settings import Settings, require_known
from postroom.cdk.tables import checked_table, make_table
from postroom.config.service_config import ServiceConfig
from postroom.model.table import Table
from postroom.service.dead_lettered import announced_handlers
from postroom.service.handlers import Declaration
from postroom.storage.dynamodb import schema


class Resources:
    """The resources that all of a service's processes share: its tables, topic, payload bucket and key.

    A PostgreSQL service has a `database`, and a DynamoDB service has an `outbox` and an `inbox`.
    """

    outbox: dynamodb.Table
    inbox: dynamodb.Table

    def __init__(
        self,
        scope: Construct,
        declaration: Declaration,
        settings: Settings,
        existing_tables: Mapping[str, dynamodb.ITable],
        capacity: Mapping[str, Capacity],
        encryption_key: kms.IKey | None,
        database: DatabaseDetails | None,
    ) -> None:
        require_known(existing_tables, declaration.tables, "tables", "a declared table")
        check_capacities(capacity, declaration, existing_tables)
        self.settings = settings
        self.announced = announced_handlers(declaration)
        self._admitted: set[str] = set()
        # SNS can't use an AWS-managed key for a subscription's dead-letter queue, so there is always one
        # of our own. Only a key that the user brings covers the tables, the bucket and the queues too.
        self.data_key = encryption_key
        self.key = encryption_key or kms.Key(
            scope,
            "Key",
            description=f"postroom service {declaration.name}: its topic and dead-letter queues",
            enable_key_rotation=True,
            removal_policy=settings.removal_policy,
        )
        new_table = partial(make_table, scope, key=encryption_key, removal_policy=settings.removal_policy)
        self.database = DatabaseAccess(scope, declaration.name, database) if database else None
        own_tables = [] if database else self._make_outbox_and_inbox(new_table, capacity)
        self.tables: dict[str, dynamodb.ITable] = {
            name: checked_table(table, existing_tables[name])
            if name in existing_tables
            else new_table(f"Table-{table.name}", table.keys, table.indexes, capacity.get(name))
            for name, table in declaration.tables.items()
        }
        self.topic = sns.Topic(
            scope,
            "Topic",
            fifo=True,
            fifo_throughput_scope=sns.FifoThroughputScope.MESSAGE_GROUP if settings.high_throughput else None,
            master_key=self.key,
            enforce_ssl=True,
        )
        self.bucket = self._bucket(scope)
        self.config = ServiceConfig(
            service=declaration.name,
            stack=Stack.of(scope).stack_name,
            outbox="" if database else self.outbox.table_name,
            inbox="" if database else self.inbox.table_name,
            topic=self.topic.topic_arn,
            bucket=self.bucket.bucket_name,
            tables={name: table.table_name for name, table in self.tables.items()},
            database=database.config() if database else {},
            index_shards=settings.index_shards,
            outbox_retention=settings.outbox_retention,
            inbox_retention=settings.inbox_retention,
        )
        made = [table for name, table in self.tables.items() if name not in existing_tables]
        self.name_lengths = {
            table.table_name: longest_generated_name(table) for table in (*own_tables, *made)
        }

    def environment(
        self, uses: Iterable[Table] = (), *, inbox: bool = False, topic: bool = False, handler: str = ""
    ) -> dict[str, str]:
        """The service configuration of one process, as variables, with only the resources that it needs."""
        whole = self.config
        return replace(
            whole,
            tables={name: whole.tables[name] for name in sorted(table.name for table in uses)},
            inbox=whole.inbox if inbox else "",
            topic=whole.topic if topic else "",
            announces_dead_letters=handler in self.announced,
        ).environment()

    def admit(self, aws_service: str) -> None:
        """Let an AWS service encrypt what it sends. Each queue's own policy says who may send to it."""
        if aws_service not in self._admitted:
            self._admitted.add(aws_service)
            statement = for_aws_service(aws_service, ["kms:Decrypt", "kms:GenerateDataKey*"], "*")
            self.key.add_to_resource_policy(statement)

    def _make_outbox_and_inbox(
        self, new_table: Callable[..., dynamodb.Table], capacity: Mapping[str, Capacity]
    ) -> list[dynamodb.Table]:
        own_table = partial(new_table, projection=dynamodb.ProjectionType.KEYS_ONLY, ttl=schema.TTL_ATTRIBUTE)
        stream = dynamodb.StreamViewType.KEYS_ONLY if self.settings.relay == "stream" else None
        pending = {schema.PENDING_INDEX: schema.PENDING_KEYS}
        attention = {schema.ATTENTION_INDEX: schema.ATTENTION_KEYS}
        self.outbox = own_table("Outbox", schema.OUTBOX_KEYS, pending, capacity.get(OUTBOX), stream=stream)
        self.inbox = own_table("Inbox", schema.INBOX_KEYS, attention, capacity.get(INBOX))
        return [self.outbox, self.inbox]

    def _bucket(self, scope: Construct) -> s3.Bucket:
        # Nothing expires: a dead letter or a delayed event can refer to an object for any length of time.
        cheaper = s3.Transition(
            storage_class=s3.StorageClass.INTELLIGENT_TIERING, transition_after=Duration.days(30)
        )
        bucket = s3.Bucket(
            scope,
            "Payloads",
            encryption=s3.BucketEncryption.KMS if self.data_key else s3.BucketEncryption.S3_MANAGED,
            encryption_key=self.data_key,
            bucket_key_enabled=True if self.data_key else None,
            block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
            enforce_ssl=True,
            lifecycle_rules=[s3.LifecycleRule(transitions=[cheaper])],
            removal_policy=self.settings.removal_policy,
            auto_delete_objects=self.settings.removal_policy is RemovalPolicy.DESTROY,
        )
        acknowledge(bucket, "S1", "Access logs need a second bucket, which is the account owner's to choose.")
        return bucket
