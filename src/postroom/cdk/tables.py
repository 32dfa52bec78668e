"""DynamoDB tables: made from declared keys, or checked against them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from aws_cdk import RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_kms as kms
from constructs import Construct

from postroom.cdk.capacity import Capacity, least_and_most
from postroom.model.table import KeyAttribute, Table

Keys = Sequence[KeyAttribute]
_Scale = Callable[..., dynamodb.IScalableTableAttribute]

_TARGET_USE_PERCENT = 70
_TYPES = {
    "S": dynamodb.AttributeType.STRING,
    "N": dynamodb.AttributeType.NUMBER,
    "B": dynamodb.AttributeType.BINARY,
}


def make_table(
    scope: Construct,
    id: str,
    keys: Keys,
    indexes: Mapping[str, Keys],
    capacity: Capacity | None,
    *,
    key: kms.IKey | None,
    removal_policy: RemovalPolicy,
    projection: dynamodb.ProjectionType = dynamodb.ProjectionType.ALL,
    ttl: str | None = None,
    stream: dynamodb.StreamViewType | None = None,
) -> dynamodb.Table:
    capacity = capacity or Capacity()
    table = dynamodb.Table(
        scope,
        id,
        **_key_options(keys),
        **_throughput_options(capacity),
        billing_mode=dynamodb.BillingMode.PROVISIONED
        if capacity.reads
        else dynamodb.BillingMode.PAY_PER_REQUEST,
        point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
            point_in_time_recovery_enabled=True
        ),
        encryption_key=key,
        time_to_live_attribute=ttl,
        stream=stream,
        removal_policy=removal_policy,
    )
    _autoscale(capacity, table.auto_scale_read_capacity, table.auto_scale_write_capacity)
    of_each_index = capacity.indexes or capacity
    for name, index_keys in indexes.items():
        given = _key_options(index_keys) | _throughput_options(of_each_index)
        table.add_global_secondary_index(index_name=name, projection_type=projection, **given)
        _autoscale(
            of_each_index,
            partial(table.auto_scale_global_secondary_index_read_capacity, name),
            partial(table.auto_scale_global_secondary_index_write_capacity, name),
        )
    return table


def _throughput_options(capacity: Capacity) -> dict[str, Any]:
    given: dict[str, Any] = {}
    if capacity.reads and capacity.writes:
        given["read_capacity"], _ = least_and_most(capacity.reads)
        given["write_capacity"], _ = least_and_most(capacity.writes)
    if capacity.warm_reads or capacity.warm_writes:
        given["warm_throughput"] = dynamodb.WarmThroughput(
            read_units_per_second=capacity.warm_reads, write_units_per_second=capacity.warm_writes
        )
    return given


def _autoscale(capacity: Capacity, scale_reads: _Scale, scale_writes: _Scale) -> None:
    for units, scale in ((capacity.reads, scale_reads), (capacity.writes, scale_writes)):
        least, most = least_and_most(units or 0)
        if least < most:
            scaled = scale(min_capacity=least, max_capacity=most)
            scaled.scale_on_utilization(target_utilization_percent=_TARGET_USE_PERCENT)


def _key_options(keys: Keys) -> dict[str, Any]:
    attributes = (dynamodb.Attribute(name=key.name, type=_TYPES[key.kind]) for key in keys)
    return dict(zip(("partition_key", "sort_key"), attributes, strict=False))


def checked_table(declared: Table, bound: dynamodb.ITable) -> dynamodb.ITable:
    """`bound`, if it can stand for `declared`. CDK doesn't know an imported table's keys."""
    if not hasattr(bound, "table_arn"):
        raise ValueError(
            f"tables[{declared.name!r}] must be a CDK table, such as Table.from_table_name(), not {bound!r}"
        )
    resource = bound.node.default_child
    if not isinstance(resource, dynamodb.CfnTable | dynamodb.CfnGlobalTable):
        return bound
    resolve = Stack.of(bound).resolve
    kinds = {each["attributeName"]: each["attributeType"] for each in resolve(resource.attribute_definitions)}
    indexes = [
        *(resolve(resource.global_secondary_indexes) or ()),
        *(resolve(resource.local_secondary_indexes) or ()),
    ]
    schemas = {None: resolve(resource.key_schema)} | {
        each["indexName"]: each["keySchema"] for each in indexes
    }
    for index, keys in [(None, declared.keys), *declared.indexes.items()]:
        found = [f"{key['attributeName']} ({kinds[key['attributeName']]})" for key in schemas.get(index, ())]
        if found != (wanted := [f"{key.name} ({key.kind})" for key in keys]):
            raise ValueError(
                f"table {declared.name!r} declares {f'index {index!r} with ' if index else ''}the keys "
                f"{', '.join(wanted)}, and {bound.node.path} has {', '.join(found) or 'no such index'}: "
                "make app.table() agree with it"
            )
    return bound
