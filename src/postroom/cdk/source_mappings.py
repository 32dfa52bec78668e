"""What differs by stream and broker in a forwarder's mapping: its properties, its grants and its lag.

No mapping here has a filter, a limit on retries or on a record's age, or a failure destination. Each of those
lets Lambda move past a record that was never forwarded, and on Kafka a destination alone limits the retries.
"""

from typing import Any, NamedTuple

from aws_cdk import Duration, Fn
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kinesis as kinesis
from aws_cdk import aws_lambda as lambda_

from postroom.cdk.brokers import ACCESS_TYPES, KafkaCluster, MqBroker, MskCluster
from postroom.cdk.grants import grant_table_stream
from postroom.cdk.hosts import Lag
from postroom.cdk.policy import acknowledge, allow, allow_secret, allow_under
from postroom.cdk.subnets import select_subnets
from postroom.limits import MINUTE
from postroom.service.forwarded_sources import (
    ActiveMqQueue,
    DynamoDbStream,
    KafkaTopic,
    KinesisStream,
    RabbitQueue,
)
from postroom.service.sources import Source

_Mapping = lambda_.CfnEventSourceMapping

_POSITIONS = {"oldest": "TRIM_HORIZON", "latest": "LATEST"}
# A batch that has only one key takes a round trip for each record, and Kafka repeats an unfinished batch from
# its start. This many fit the forwarder's timeout even if each round trip takes more than two seconds.
_KAFKA_BATCH = 100
_LAG_SECONDS = 5 * MINUTE
_LAG_RECORDS = 1000
_READ_KINESIS = [
    "DescribeStream",
    "DescribeStreamSummary",
    "GetRecords",
    "GetShardIterator",
    "ListShards",
    "ListStreams",
]
_ATTACH_TO_VPC = [
    "CreateNetworkInterface",
    "DeleteNetworkInterface",
    "DescribeNetworkInterfaces",
    "DescribeSecurityGroups",
    "DescribeSubnets",
    "DescribeVpcs",
]


class SourceMapping(NamedTuple):
    """The properties of a forwarder's `CfnEventSourceMapping`, and the metric of how far behind it is."""

    properties: dict[str, Any]
    lag: Lag


def source_mapping(source: Source, bound: Any, function: lambda_.Function, role: iam.Role) -> SourceMapping:
    """Describe the mapping from what a stage has bound to `source`, and let `role` read from it."""
    match source:
        case KinesisStream():
            arn = _read_kinesis(bound, role)
        case DynamoDbStream():
            arn = _read_table(bound, role)
        case KafkaTopic():
            return _kafka(source, bound, function, role)
        case RabbitQueue() | ActiveMqQueue():
            return _mq(source, bound, role)
        case _:
            raise TypeError(f"no forwarder reads {source!r}")
    properties = {
        "event_source_arn": arn,
        "starting_position": _POSITIONS[source.start],
        "function_response_types": ["ReportBatchItemFailures"],
    }
    age = function.metric("IteratorAge", statistic="Maximum")
    return SourceMapping(properties, Lag(age, _LAG_SECONDS * 1000, "five minutes", breaches=1))


def _read_kinesis(stream: kinesis.IStream, role: iam.Role) -> str:
    allow(role, "kinesis", _READ_KINESIS, [stream.stream_arn])
    if stream.encryption_key:
        allow(role, "kms", ["Decrypt"], [stream.encryption_key.key_arn])
    return stream.stream_arn


def _read_table(table: dynamodb.ITable, role: iam.Role) -> str:
    # A TableV2 offers a stream's ARN even if it has no stream, so there it is the deploy that fails.
    if not table.table_stream_arn:
        raise ValueError(
            f"{table.node.path} has no stream: give it one of StreamViewType.NEW_AND_OLD_IMAGES, "
            "or import it with table_stream_arn="
        )
    grant_table_stream(role, table.table_stream_arn)
    if table.encryption_key:
        allow(role, "kms", ["Decrypt"], [table.encryption_key.key_arn])
    return table.table_stream_arn


def _kafka(
    source: KafkaTopic, cluster: MskCluster | KafkaCluster, function: lambda_.Function, role: iam.Role
) -> SourceMapping:
    access = []
    if cluster.secret:
        allow_secret(role, cluster.secret)
        access.append(_access(ACCESS_TYPES[cluster.authentication], cluster.secret.secret_arn))
    if isinstance(cluster, MskCluster):
        own = _on_msk(source.topic, cluster, role)
    else:
        own = _self_managed(cluster)
        access += _self_managed_access(cluster, role)
    properties = {
        "topics": [source.topic],
        "starting_position": _POSITIONS[source.start],
        "batch_size": _KAFKA_BATCH,
        "source_access_configurations": access or None,
        **own,
    }
    return SourceMapping(properties, _backlog(function.metric("OffsetLag", statistic="Minimum")))


def _on_msk(topic: str, cluster: MskCluster, role: iam.Role) -> dict[str, Any]:
    _attach_to_vpc(role)
    allow(role, "kafka", ["DescribeClusterV2", "GetBootstrapBrokers"], [cluster.arn])
    group = cluster.consumer_group
    if cluster.secret is None:
        start, name_and_id = Fn.split(":cluster/", cluster.arn, 2)
        groups = f"{start}:group/{name_and_id}/"
        allow(role, "kafka-cluster", ["Connect", "DescribeClusterDynamicConfiguration"], [cluster.arn])
        allow(role, "kafka-cluster", ["DescribeTopic", "ReadData"], [f"{start}:topic/{name_and_id}/{topic}"])
        if group:
            allow(role, "kafka-cluster", ["AlterGroup", "DescribeGroup"], [groups + group])
        else:
            why = "Lambda names the consumer group after the mapping, which needs this grant to be created."
            allow_under(role, "kafka-cluster", ["AlterGroup", "DescribeGroup"], groups, why)
    elif cluster.authentication != "mtls":
        allow(role, "kafka", ["ListScramSecrets"], [cluster.arn])
    config = _Mapping.AmazonManagedKafkaEventSourceConfigProperty(consumer_group_id=group) if group else None
    return {"event_source_arn": cluster.arn, "amazon_managed_kafka_event_source_config": config}


def _self_managed(cluster: KafkaCluster) -> dict[str, Any]:
    # They are sorted because any change to the list replaces the mapping.
    endpoints = _Mapping.EndpointsProperty(kafka_bootstrap_servers=sorted(set(cluster.bootstrap_servers)))
    group = cluster.consumer_group
    config = _Mapping.SelfManagedKafkaEventSourceConfigProperty(consumer_group_id=group) if group else None
    return {
        "self_managed_event_source": _Mapping.SelfManagedEventSourceProperty(endpoints=endpoints),
        "self_managed_kafka_event_source_config": config,
    }


def _self_managed_access(cluster: KafkaCluster, role: iam.Role) -> list[Any]:
    access = []
    if cluster.root_certificate:
        allow_secret(role, cluster.root_certificate)
        access.append(_access("SERVER_ROOT_CA_CERTIFICATE", cluster.root_certificate.secret_arn))
    if cluster.vpc:
        _attach_to_vpc(role)
        subnets = select_subnets(cluster.vpc, cluster.subnets)
        access += [_access("VPC_SUBNET", f"subnet:{each}") for each in subnets.subnet_ids]
        access += [
            _access("VPC_SECURITY_GROUP", f"security_group:{each.security_group_id}")
            for each in cluster.security_groups
        ]
    return access


def _mq(source: RabbitQueue | ActiveMqQueue, broker: MqBroker, role: iam.Role) -> SourceMapping:
    _attach_to_vpc(role)
    allow(role, "mq", ["DescribeBroker"], [broker.arn])
    allow_secret(role, broker.secret)
    access, name = [_access("BASIC_AUTH", broker.secret.secret_arn)], Fn.select(6, Fn.split(":", broker.arn))

    def depth(metric: str, **dimensions: str) -> cloudwatch.Metric:
        return cloudwatch.Metric(
            namespace="AWS/AmazonMQ",
            metric_name=metric,
            dimensions_map={"Queue": source.name, **dimensions},
            statistic="Minimum",
        )

    waiting: cloudwatch.Metric | cloudwatch.MathExpression
    if isinstance(source, RabbitQueue):
        access += [_access("VIRTUAL_HOST", broker.virtual_host)] if broker.virtual_host else []
        waiting = depth("MessageCount", Broker=name, VirtualHost=broker.virtual_host or "/")
    elif broker.virtual_host:
        raise ValueError("ActiveMQ has no virtual hosts: remove virtual_host from its MqBroker")
    else:
        # Each instance of an active and standby pair reports under its own name.
        instances = {f"instance{n}": depth("QueueSize", Broker=f"{name}-{n}") for n in (1, 2)}
        waiting = cloudwatch.MathExpression(
            expression="MAX([FILL(instance1, 0), FILL(instance2, 0)])",
            using_metrics=instances,
            period=Duration.minutes(5),
        )
    properties = {
        "event_source_arn": broker.arn,
        "queues": [source.name],
        "source_access_configurations": access,
    }
    return SourceMapping(properties, _backlog(waiting))


def _backlog(metric: cloudwatch.Metric | cloudwatch.MathExpression) -> Lag:
    """Brokers report a count and no age, so a burst is told from a backlog by how long it lasts."""
    return Lag(metric, _LAG_RECORDS, f"{_LAG_RECORDS:,} records", breaches=3)


def _access(kind: str, uri: str) -> Any:
    return _Mapping.SourceAccessConfigurationProperty(type=kind, uri=uri)


def _attach_to_vpc(role: iam.Role) -> None:
    allow(role, "ec2", _ATTACH_TO_VPC, ["*"])
    acknowledge(role, "IAM5[Resource::*]", "Lambda's poller needs network interfaces in the broker's VPC.")
