"""Corrections to moto's DynamoDB."""

import copy
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from moto.core.responses import ActionResult
from moto.dynamodb.comparisons import get_filter_expression
from moto.dynamodb.exceptions import (
    MockValidationException,
    MultipleTransactionsException,
    TransactionCanceledException,
    TransactWriteSingleOpException,
)
from moto.dynamodb.models import DynamoDBBackend
from moto.dynamodb.models.dynamo_type import DynamoType, Item
from moto.dynamodb.models.table import Table
from moto.dynamodb.responses import DynamoHandler, validate_put_has_empty_attrs, validate_put_has_empty_keys

from postroom.limits import KIB, MIB, MINUTE
from postroom.testing.emulator.calls import ACCOUNT, REGION, Json, Refusal

# The operations whose own parameters go through `check_expressions`. A transaction checks each action's.
EXPRESSION_OPERATIONS = ("PutItem", "UpdateItem", "DeleteItem", "Query", "Scan")

_TOKEN_LIFE = 10 * MINUTE
_MAX_TRANSACTION_BYTES = 4 * MIB
_MAX_EXPRESSION_BYTES = 4 * KIB
_MAX_OPERATORS = 300
_FRAMES_PER_ACTION = 6
_PLACEHOLDER = re.compile(r"[#:]\w+")
_TOKEN = re.compile(r"[#:.]?\w+|<>|<=|>=|\S")
_COMPARATORS = {"=", "<>", "<", "<=", ">", ">="}
# BETWEEN is counted through its AND.
_LOGICAL_OPERATORS = {"AND", "OR", "NOT", "IN"}
_FUNCTIONS = {
    *("attribute_exists", "attribute_not_exists", "attribute_type", "begins_with", "contains", "size"),
    *("if_not_exists", "list_append"),
}


_Key = tuple[DynamoType, DynamoType | None]


class _Table(Table):
    """moto's table, whose queries read only the partition or the index that they name."""

    _partition: DynamoType | None = None
    _index_key: str | None = None

    @cached_property
    def _maybe_indexed(self) -> dict[str, set[_Key]]:
        """By an index's partition key, the items that had it at the last query, or may have it since."""
        return {}

    def get_item(
        self, hash_key: DynamoType, range_key: DynamoType | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        for keys in self._maybe_indexed.values():  # moto looks an item up before each write to it.
            keys.add((hash_key, range_key))
        return super().get_item(hash_key, range_key, *args, **kwargs)

    def _indexed(self, attribute: str) -> list[Item]:
        """The items that have this attribute, in any order, since moto sorts what matches afterwards."""
        if (keys := self._maybe_indexed.get(attribute)) is None:
            held: Any = self.items.values()
            items = (item for rows in held for item in rows.values()) if self.has_range_key else held
        else:
            items = (Table.get_item(self, *key) for key in keys)
        found = [item for item in items if item and attribute in item.attrs]
        self._maybe_indexed[attribute] = {(item.hash_key, item.range_key) for item in found}
        return found

    def query(self, hash_key: Any, *args: Any, **kwargs: Any) -> Any:
        # moto walks the whole table to find one partition, and sorts it whole however sparse the index.
        index_name = args[6]
        self._partition = None if index_name or not self.has_range_key else hash_key
        keys = (each.schema[0]["AttributeName"] for each in self.all_indexes() if each.name == index_name)
        self._index_key = next(keys, None)
        try:
            return super().query(hash_key, *args, **kwargs)
        finally:
            self._partition = self._index_key = None

    def all_items(self) -> list[Item]:
        if self._index_key:
            return self._indexed(self._index_key)
        if self._partition is None:
            return super().all_items()
        return list(self.items.get(self._partition, {}).values())


class DynamoDB(DynamoDBBackend):
    """moto's DynamoDB backend, with its transactions and updates corrected to behave as on AWS."""

    def __init__(self, region_name: str = REGION, account_id: str = ACCOUNT) -> None:
        super().__init__(region_name, account_id)
        self.tokens: dict[str, tuple[float, object]] = {}  # when each was used, and for what

    def create_table(self, *args: Any, **kwargs: Any) -> Table:
        table = super().create_table(*args, **kwargs)
        table.__class__ = _Table  # type: ignore[type-abstract]
        return table

    def transact_write_items(self, transact_items: list[Json]) -> None:
        """Judge every condition, then write. moto copies each table whole, to put it back on failure."""
        if any(len(item) != 1 for item in transact_items):
            raise TransactWriteSingleOpException
        actions = [pair for item in transact_items for pair in item.items()]
        targets = [(action["TableName"], action.get("Key") or action["Item"]) for _, action in actions]
        places = [(table := self.get_table(name), self.get_keys_value(table, key)) for name, key in targets]
        if len({(table.name, key) for table, key in places}) < len(places):
            raise MultipleTransactionsException
        verdicts = [
            _judge(action, table.get_item(*key))
            for (_, action), (table, key) in zip(actions, places, strict=True)
        ]
        if any(code for code, _, _ in verdicts):
            raise TransactionCanceledException(verdicts)
        with self._undone_on_error(targets):
            for kind, action in actions:
                if kind == "Put":
                    self.put_item(action["TableName"], action["Item"], overwrite=True)
                elif kind == "Delete":
                    self.delete_item(action["TableName"], action["Key"])
                elif kind == "Update":
                    self._update(
                        action["TableName"], action["Key"], action["UpdateExpression"], *_placeholders(action)
                    )

    def update_item(self, table_name: str, key: Json, *args: Any, **kwargs: Any) -> Item:
        with self._undone_on_error([(table_name, key)]):
            return self._update(table_name, key, *args, **kwargs)

    def _update(self, table_name: str, key: Json, update_expression: str, *args: Any, **kwargs: Any) -> Item:
        table = self.get_table(table_name)
        shard, place = table.stream_shard, self.get_keys_value(table, key)
        before = len(shard.items) if shard else 0
        was_absent = table.get_item(*place) is None
        with _room_to_recurse(update_expression or ""):
            item = super().update_item(table_name, key, update_expression, *args, **kwargs)
        if was_absent and update_expression and item.attrs.keys() == key.keys():
            # moto creates the item even for an update that only removes attributes.
            table.delete_item(*place)
            if shard:
                del shard.items[before:]
            item.attrs.clear()
        elif shard and len(shard.items) == before + 2:
            # moto records an update that creates its item as two inserts, the first of the bare key.
            bare = shard.items.pop(before).record["dynamodb"]
            shard.items[before].record["dynamodb"]["SequenceNumber"] = bare["SequenceNumber"]
        return item

    @contextmanager
    def _undone_on_error(self, targets: Iterable[tuple[str, Json]]) -> Iterator[None]:
        saved = []
        for table_name, attributes in targets:
            table = self.get_table(table_name)
            key = self.get_keys_value(table, attributes)
            records = table.stream_shard.items if table.stream_shard else []
            saved.append((table, key, copy.deepcopy(table.get_item(*key)), records, len(records)))
        try:
            yield
        except BaseException:
            for table, (partition, sort), item, records, length in saved:
                holder: Any = table.items if sort is None else table.items[partition]
                place = partition if sort is None else sort
                if item is None:
                    holder.pop(place, None)
                else:
                    holder[place] = item
                del records[length:]
            raise


class DynamoDBApi(DynamoHandler):
    """moto's handler of DynamoDB requests, with the checks of a transaction that moto leaves out."""

    dynamodb_backend: DynamoDB

    def transact_write_items(self) -> ActionResult:
        backend, items = self.dynamodb_backend, self.body["TransactItems"]
        token = self.body.get("ClientRequestToken")
        used_at, used_for = backend.tokens.get(token, (0.0, None))
        if time.time() - used_at < _TOKEN_LIFE:
            if used_for != repr(items):
                raise Refusal(
                    "IdempotentParameterMismatchException", "The token was used for another request"
                )
            return ActionResult({})
        size = 0
        for action in (action for item in items for action in item.values()):
            check_expressions(action)
            table = backend.get_table(action["TableName"])
            validate_put_has_empty_keys(action.get("Key") or action["Item"], table)
            if "Item" in action:
                validate_put_has_empty_attrs(action["Item"], table)
            elif action["Key"].keys() != set(table.table_key_attrs):
                raise MockValidationException("The provided key element does not match the schema")
            for part in ("Item", "Key", "ExpressionAttributeValues"):
                size += sum(
                    len(name) + DynamoType(value).size() for name, value in action.get(part, {}).items()
                )
        if size > _MAX_TRANSACTION_BYTES:
            raise MockValidationException("Transaction request cannot be larger than 4 MB")
        asked = repr(items)
        backend.transact_write_items(items)
        if token:
            backend.tokens[token] = (time.time(), asked)
        return ActionResult({})


@contextmanager
def _room_to_recurse(update_expression: str) -> Iterator[None]:
    """moto recurses for each action of an update, and would reach Python's limit at about 150 of them."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _FRAMES_PER_ACTION * update_expression.count(","))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def check_expressions(request: Json) -> None:
    """The checks that AWS makes of a request's expressions and placeholders, and moto leaves out."""
    expressions = [text for name, text in request.items() if name.endswith("Expression")]
    if any(len(text.encode()) > _MAX_EXPRESSION_BYTES for text in expressions):
        raise MockValidationException("Expression size has exceeded the maximum allowed size")
    for name, text in request.items():
        if name.endswith("Expression") and (count := _operators(name, text)) > _MAX_OPERATORS:
            raise MockValidationException(
                f"Invalid {name}: The expression contains too many operators; operator count: {count}"
            )
    if request.get("ExpressionAttributeNames") == {} or request.get("ExpressionAttributeValues") == {}:
        raise MockValidationException(
            "ExpressionAttributeNames and ExpressionAttributeValues must not be empty"
        )
    given = {*request.get("ExpressionAttributeNames", ()), *request.get("ExpressionAttributeValues", ())}
    used = set(_PLACEHOLDER.findall(" ".join(expressions)))
    if given != used:
        problem = "unused in expressions" if given - used else "used in an expression but not defined"
        raise MockValidationException(
            f"Placeholders {problem}: {', '.join(sorted(given - used or used - given))}"
        )


def _operators(kind: str, expression: str) -> int:
    """How many operators and functions an expression has. The `=` of a SET action is neither."""
    counted = {"+", "-"} if kind == "UpdateExpression" else _COMPARATORS | _LOGICAL_OPERATORS
    return sum(token.upper() in counted or token in _FUNCTIONS for token in _TOKEN.findall(expression))


def _placeholders(action: Json) -> tuple[Json | None, Json | None]:
    return action.get("ExpressionAttributeNames"), action.get("ExpressionAttributeValues")


def _judge(action: Json, item: Item | None) -> tuple[str | None, str | None, Json | None]:
    """One entry of CancellationReasons: its code, its message and the item in the way."""
    condition = action.get("ConditionExpression")
    if condition is None or get_filter_expression(condition, *_placeholders(action)).expr(item):
        return None, None, None
    wanted = action.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD"
    in_the_way = item.to_json()["Attributes"] if item and wanted else None
    return "ConditionalCheckFailed", "The conditional request failed", in_the_way
