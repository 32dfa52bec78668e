"""`Messaging`: the construct that turns a service's declaration into AWS resources."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from aws_cdk import Annotations, CustomResource, RemovalPolicy
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_ecs as ecs
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kinesis as kinesis
from aws_cdk import aws_kms as kms
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from aws_cdk.aws_logs import RetentionDays
from constructs import Construct, IConstruct

from postroom.cdk.alarms import make_alarms
from postroom.cdk.brokers import KafkaCluster, MqBroker, MskCluster
from postroom.cdk.capacity import Capacity
from postroom.cdk.code import ServiceCode
from postroom.cdk.connection_budget import describe_peak
from postroom.cdk.dashboard import make_dashboard
from postroom.cdk.database import Database, DatabaseDetails, details_of
from postroom.cdk.forwarders import make_forwarder
from postroom.cdk.grants import grant_transactions
from postroom.cdk.handler_queues import HandlerQueues
from postroom.cdk.hosts import Host, make_host
from postroom.cdk.lambdas import Site
from postroom.cdk.lookup import ServiceLookup
from postroom.cdk.migration import MIGRATION, make_migration
from postroom.cdk.outputs import add_outputs
from postroom.cdk.quotas import check_notifications, check_stack_size
from postroom.cdk.relays import make_publisher, make_relay
from postroom.cdk.resources import Resources
from postroom.cdk.settings import Architecture, Relay, Settings, require_known, retention
from postroom.cdk.sizes import Size, resized
from postroom.cdk.sources import DeployedService, Sources, checked_stage, looked_up
from postroom.cdk.workers import Network
from postroom.config.env import forwarder_of
from postroom.config.service_config import ServiceConfig
from postroom.model.table import Table
from postroom.service import options
from postroom.service.app import Service, declaration_of
from postroom.service.handlers import Function, Handler, Worker
from postroom.service.sources import S3Bucket
from postroom.telemetry.metrics import PUBLISHER, RELAY
from postroom.util.durations import Duration

_Stream = kinesis.IStream | dynamodb.ITable
_Broker = MskCluster | KafkaCluster | MqBroker
_Service = DeployedService | ServiceLookup
BoundSource = sqs.IQueue | sns.ITopic | s3.IBucket | events.IEventBus | _Service | _Stream | _Broker


class Messaging(Construct):
    """A CDK construct that deploys everything that a service declares, for one stage.

    Durations are seconds or timedeltas. A wrong option raises `DeclarationError` at synth.

    Args:
        scope: The stack or construct to add it to.
        id: The construct's id. Changing it later replaces every resource.
        service: The `postroom.Service` to deploy.
        stage: A name for this deployment, such as "prod", under which `DeployedService.lookup` finds it. One
            stack in an account and region can have a service's stage.
        database: Where a PostgreSQL service keeps its outbox and inbox. Such a service needs one.
        relay: "stream" publishes events as the outbox's stream reports them. "polling" leaves the stream out,
            so events are published once a minute. On PostgreSQL, the publisher polls all the time either way.
        outbox_retention: How long sent events can be replayed. Defaults to 30 days, and is at least a day.
        inbox_retention: How long duplicates are recognised. Defaults to 60 days, and must exceed both
            `outbox_retention` and 14 days.
        index_shards: Partitions of the index of pending events, from 1 to 64. Each takes about 1,000 writes a
            second.
        stream_parallelism: Relay invocations for each stream shard, from 1 to 10.
        high_throughput: Whether the FIFO quotas apply to each ordering key, instead of to the topic and each
            queue. SNS can't switch back.
        capacity: A `Capacity` by a table's declared name, or for "postroom-outbox" or "postroom-inbox". A
            table without one is on demand.
        tables: Existing tables to use instead of new ones, by declared name.
        sources: What handlers read from in this stage. Another service's name maps to its `Messaging` or a
            `DeployedService`. A handler's name maps to a CDK queue, topic, bucket, event bus, Kinesis stream
            or table, or to an `MskCluster`, a `KafkaCluster` or an `MqBroker`.
        sizes: A `Size` by the name of a handler or function, which replaces the decorator's. On PostgreSQL,
            "postroom-publisher" takes one too, with only `memory`.
        images: An image's URI or a `ContainerImage` by worker name, which replaces the decorator's.
        function_options: Options of `aws_lambda.Function` by the name of a consumer or function. The stream
            relay is "postroom-relay", the polling publisher is "postroom-publisher", the migration is
            "postroom-migration", and a handler's forwarder is "postroom-forwarder-HANDLER".
        vpc: The VPC in which workers run. Without this or `cluster`, one with two public subnets is made.
            On PostgreSQL, they run in the database's.
        cluster: The ECS cluster in which workers run, instead of `vpc`.
        subnets: The workers' subnets in your VPC. Defaults to its private ones.
        encryption_key: A KMS key of yours for the tables, queues, topic and bucket. Choose it before the
            first deploy.
        alarm_topic: The SNS topic that alarms notify, when raised and when cleared.
        architecture: "arm64" or "x86_64", for Lambdas and workers.
        python_version: The runtime to bundle for, such as "3.13". Defaults to the one that runs synth.
        log_retention: How long logs are kept.
        removal_policy: `RETAIN`, or `DESTROY` to delete tables, queues, payloads and logs with the stack or
            the handler.

    Attributes:
        functions, workers, roles: Each Lambda, each Fargate service and the role of each, by name.
        queues, dead_letter_queues: Each handler's queues, by its name.
        tables, outbox, inbox, topic, bucket, key: The service's own resources. A PostgreSQL service has no
            `outbox` and `inbox`.
        alarms, dashboard: Its monitoring. The alarms are by name.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        service: Service,
        stage: str | None = None,
        database: Database | None = None,
        relay: Relay = "stream",
        outbox_retention: Duration = ServiceConfig.outbox_retention,
        inbox_retention: Duration = ServiceConfig.inbox_retention,
        index_shards: int = ServiceConfig.index_shards,
        stream_parallelism: int = 1,
        high_throughput: bool = False,
        capacity: Mapping[str, Capacity] | None = None,
        tables: Mapping[str, dynamodb.ITable] | None = None,
        sources: "Mapping[str, BoundSource | Messaging] | None" = None,
        sizes: Mapping[str, Size] | None = None,
        images: Mapping[str, str | ecs.ContainerImage] | None = None,
        function_options: Mapping[str, Mapping[str, Any]] | None = None,
        vpc: ec2.IVpc | None = None,
        cluster: ecs.ICluster | None = None,
        subnets: ec2.SubnetSelection | None = None,
        encryption_key: kms.IKey | None = None,
        alarm_topic: sns.ITopic | None = None,
        architecture: Architecture = "arm64",
        python_version: str | None = None,
        log_retention: RetentionDays = RetentionDays.THREE_MONTHS,
        removal_policy: RemovalPolicy = RemovalPolicy.RETAIN,
    ) -> None:
        super().__init__(scope, id)
        self._declaration = declaration = declaration_of(service)
        with options.error_prefix(f"service {service.name!r}"):
            settings = Settings(
                relay=relay,
                outbox_retention=retention(outbox_retention, "outbox_retention"),
                inbox_retention=retention(inbox_retention, "inbox_retention"),
                index_shards=index_shards,
                stream_parallelism=stream_parallelism,
                high_throughput=high_throughput,
                architecture=architecture,
                python_version=python_version,
                log_retention=log_retention,
                removal_policy=removal_policy,
            )
            details = self._matching_the_store(database)
            declared = self._for_this_stage(sizes or {}, images or {})
            if details:
                settings = settings.on_postgres()
                peak = describe_peak(service.name, declared.values(), migrates=details.migrate)
                Annotations.of(self).add_info_v2("postroom:connections", peak)
            network = Network(self, vpc, cluster, subnets, details)
            self._resources = resources = Resources(
                self, declaration, settings, tables or {}, capacity or {}, encryption_key, details
            )
            self._as_source = DeployedService(
                topic_arn=resources.config.topic,
                bucket_name=resources.config.bucket,
                encryption_key=encryption_key,
            )
            if stage is not None:
                ServiceLookup(service.name, checked_stage(stage)).register(self, resources)
            self._make_queues(declared, sources or {})
            code = ServiceCode(self, service, settings)
            self._make_hosts(code, declared, network, function_options or {}, (sizes or {}).get(PUBLISHER))
        self._order_deployment()
        add_outputs(self, resources, {name: self._hosts[name] for name in declaration.functions})

        if not details:
            self.outbox: dynamodb.ITable = resources.outbox
            self.inbox: dynamodb.ITable = resources.inbox
        self.tables: Mapping[str, dynamodb.ITable] = resources.tables
        self.topic: sns.ITopic = resources.topic
        self.bucket: s3.IBucket = resources.bucket
        self.key: kms.IKey = resources.key
        self.queues = {name: queues.queue for name, queues in self._handler_queues.items()}
        self.dead_letter_queues = {name: queues.dead_letters for name, queues in self._handler_queues.items()}
        self.roles = {name: host.role for name, host in self._hosts.items()}
        self.functions = {name: host.function for name, host in self._hosts.items() if host.function}
        computes = {name: host.compute for name, host in self._hosts.items()}
        self.workers = {name: each for name, each in computes.items() if isinstance(each, ecs.FargateService)}
        self.alarms = make_alarms(Construct(self, "Alarms"), resources, self._hosts, alarm_topic)
        self.dashboard = make_dashboard(self, resources.config, self._hosts, self.alarms.values())
        self._check_quotas()

    def grant_publish(self, grantee: iam.IGrantable, *, uses: Iterable[Table] = ()) -> dict[str, str]:
        """Let compute of your own call `app.transaction()`, and return the environment variables to give it.

        On PostgreSQL it gets the database's login. A grantee with security groups, such as a Lambda in the
        VPC, is also admitted to the database's port.

        Args:
            grantee: The role, function or other grantable that will commit.
            uses: The tables that it may read and write.
        """
        with options.error_prefix("grant_publish"):
            tables = options.tables(uses, self._declaration)
        grant_transactions(grantee, self._resources, tables)
        if database := self._resources.database:
            database.admit_publisher(grantee)
        if isinstance(grantee, Construct):
            self._after_subscriptions(grantee)
            self._after_migration(grantee)
        return self._resources.environment(tables)

    def _matching_the_store(self, database: Database | None) -> DatabaseDetails | None:
        if self._declaration.store is None and database is not None:
            raise ValueError("its store is DynamoDB: remove database=, or declare it with store=Postgres()")
        if self._declaration.store is not None and database is None:
            raise ValueError("its store is PostgreSQL: pass database=Database(your_database, vpc=vpc)")
        return None if database is None else details_of(database)

    def _for_this_stage(self, sizes: Mapping[str, Size], images: Mapping[str, object]) -> dict[str, Function]:
        functions = dict(self._declaration.functions)
        workers = {name: each for name, each in functions.items() if isinstance(each, Worker)}
        require_known(images, workers, "images", "a worker")
        functions |= {name: replace(workers[name], image=image) for name, image in images.items()}
        sizable = [*functions, PUBLISHER] if self._declaration.store else functions
        require_known(sizes, sizable, "sizes", "a function, consumer or worker")
        return {
            name: resized(each, sizes[name]) if name in sizes else each for name, each in functions.items()
        }

    def _make_queues(self, declared: Mapping[str, Function], given: Mapping[str, Any]) -> None:
        bound = dict(given)
        for name, other in given.items():
            if isinstance(other, Messaging):
                if other._declaration.name != name:
                    raise ValueError(
                        f"sources[{name!r}] deploys {other._declaration.name!r}: pass {name!r}'s"
                    )
                bound[name] = other._as_source
            elif isinstance(other, ServiceLookup):
                bound[name] = looked_up(self, name, other)
        sources = Sources(self, self._declaration, self._as_source, bound)
        self._handler_queues: dict[str, HandlerQueues] = {}
        for name, each in declared.items():
            # Logical ids leave the "@" out. It keeps a handler's name apart from our own constructs'.
            scope = Construct(self, f"@{name}")
            if isinstance(each, Handler):
                with options.error_prefix(f"{each.kind} {name!r}"):
                    self._handler_queues[name] = HandlerQueues(scope, self._resources, each, sources)

    def _make_hosts(
        self,
        code: ServiceCode,
        declared: Mapping[str, Function],
        network: Network,
        given: Mapping[str, Mapping[str, Any]],
        publisher_size: Size | None,
    ) -> None:
        resources, handler_queues = self._resources, list(self._handler_queues.values())
        own = [RELAY, PUBLISHER] if resources.settings.relay == "stream" else [PUBLISHER]
        if (database := resources.database) and database.details.migrate:
            own.append(MIGRATION)
        lambdas = [name for name, each in declared.items() if not isinstance(each, Worker)]
        forwarded = {forwarder_of(each.handler.name): each for each in handler_queues if each.forwarded_from}
        require_known(given, [*lambdas, *own, *forwarded], "function_options", "one of the service's Lambdas")

        def site(name: str, scope: Any) -> Site:
            return Site(scope, code, resources, given.get(name, {}))

        self._hosts: dict[str, Host] = {}
        for name, each in declared.items():
            scope = self.node.find_child(f"@{name}")
            with options.error_prefix(f"{each.kind} {name!r}"):
                self._hosts[name] = make_host(
                    site(name, scope), network, each, self._handler_queues.get(name)
                )
        for name, queues in forwarded.items():
            handler = queues.handler
            scope = Construct(cast(Construct, self.node.find_child(f"@{handler.name}")), "Forwarder")
            with options.error_prefix(f"{handler.kind} {handler.name!r}"):
                self._hosts[name] = make_forwarder(site(name, scope), queues)
        if RELAY in own:
            self._hosts[RELAY] = make_relay(site(RELAY, Construct(self, "Relay")), handler_queues)
        publisher = site(PUBLISHER, Construct(self, "Publisher"))
        self._hosts[PUBLISHER] = make_publisher(publisher, handler_queues, self._declaration, publisher_size)
        self._migration: CustomResource | None = None
        if database and MIGRATION in own:
            migration = site(MIGRATION, Construct(self, "Migration"))
            self._hosts[MIGRATION], self._migration = make_migration(migration, database)

    def _check_quotas(self) -> None:
        with options.error_prefix(f"service {self._declaration.name!r}"):
            check_stack_size(self, len(self._declaration.functions))
            check_notifications(
                (name, queues.bucket_path, queues.handler.source)
                for name, queues in self._handler_queues.items()
                if isinstance(queues.handler.source, S3Bucket)
            )

    def _order_deployment(self) -> None:
        # Any handler may publish any event, so the service's own subscriptions come before all of its
        # code; a handler that meets a new type early nacks it. For other sources, code goes first.
        for name, host in self._hosts.items():
            if name != MIGRATION:
                self._after_subscriptions(host.resource)
                self._after_migration(host.resource)
        for name, queues in self._handler_queues.items():
            for feed in queues.feeds:
                feed.node.add_dependency(self._hosts[name].resource)

    def _after_migration(self, client: IConstruct) -> None:
        if self._migration:
            client.node.add_dependency(self._migration)
        elif database := self._resources.database:
            client.node.add_dependency(*database.prerequisites())

    def _after_subscriptions(self, publisher: IConstruct) -> None:
        publisher.node.add_dependency(
            *filter(None, (queues.own_subscription for queues in self._handler_queues.values()))
        )
