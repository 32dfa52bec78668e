"""DynamoDB: items, conditional writes, transactions, batches, and queries of one sparse index."""

from collections import Counter
from collections.abc import Sequence
from operator import gt, lt
from typing import Any

from benchmarks.standin.errors import Json, Refused, Unsupported
from benchmarks.standin.expressions import condition, plain, updated

Key = tuple[Any, ...]
_SCAN_PAGE = 2_000  # about the 1 MB at which DynamoDB ends a page


def _key(names: Sequence[str], item: Json) -> Key:
    return tuple(plain(item[name]) for name in names)


class Table:
    def __init__(self, keys: Sequence[str], index_keys: Sequence[str] = ()) -> None:
        self.keys = keys
        self.index_keys = index_keys
        self.items: dict[Key, Json] = {}
        self.indexed: dict[Key, Json] = {}
        self._partitions: dict[Any, list[Json]] | None = None

    def find(self, key: Json) -> Json | None:
        return self.items.get(_key(self.keys, key))

    def put(self, item: Json) -> None:
        key = _key(self.keys, item)
        self.items[key], self._partitions = item, None
        if self.index_keys and all(name in item for name in self.index_keys):
            self.indexed[key] = {name: item[name] for name in (*self.keys, *self.index_keys)}
        else:
            self.indexed.pop(key, None)

    def partition(self, value: Json) -> list[Json]:
        """The index's entries that have this partition key, in order. They are sorted only after a write."""
        if self._partitions is None:
            self._partitions = {}
            for entry in sorted(
                self.indexed.values(), key=lambda it: _key((*self.index_keys, *self.keys), it)
            ):
                self._partitions.setdefault(plain(entry[self.index_keys[0]]), []).append(entry)
        return self._partitions.get(plain(value), [])


class DynamoDB:
    def __init__(self) -> None:
        self.tables: dict[str, Table] = {}
        self.write_units: Counter[str] = Counter()  # by table, as if every item were under 1 KB

    def _table(self, name: str) -> Table:
        if name not in self.tables:
            raise Refused("ResourceNotFoundException")
        return self.tables[name]

    def _objection(self, request: Json) -> Json | None:
        """None if the write's condition holds; otherwise what its failure carries."""
        if "ConditionExpression" not in request:
            return None
        old = self._table(request["TableName"]).find(request.get("Key") or request["Item"])
        if condition(request["ConditionExpression"])(old or {}, request):
            return None
        return (
            {"Item": old} if old and request.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD" else {}
        )

    def _apply(self, kind: str, request: Json) -> None:
        table = self._table(request["TableName"])
        if kind == "Put":
            table.put(request["Item"])
        elif kind == "Update":
            table.put(updated(table.find(request["Key"]) or request["Key"], request))
        elif kind != "ConditionCheck":
            raise Unsupported(f"{kind} in a transaction")

    def _write(self, kind: str, request: Json) -> Json:
        if (objection := self._objection(request)) is not None:
            raise Refused("ConditionalCheckFailedException", **objection)
        self._apply(kind, request)
        self.write_units[request["TableName"]] += 1
        return {}

    def put_item(self, request: Json) -> Json:
        return self._write("Put", request)

    def update_item(self, request: Json) -> Json:
        return self._write("Update", request)

    def get_item(self, request: Json) -> Json:
        item = self._table(request["TableName"]).find(request["Key"])
        return {"Item": item} if item else {}

    def transact_write_items(self, request: Json) -> Json:
        actions = [pair for action in request["TransactItems"] for pair in action.items()]
        objections = [self._objection(each) for _, each in actions]
        if any(each is not None for each in objections):
            reasons = [
                {"Code": "None"} if each is None else {"Code": "ConditionalCheckFailed", **each}
                for each in objections
            ]
            raise Refused("TransactionCanceledException", CancellationReasons=reasons)
        for kind, each in actions:
            self._apply(kind, each)
            self.write_units[each["TableName"]] += 2
        return {}

    def batch_get_item(self, request: Json) -> Json:
        wanted = request["RequestItems"]
        if sum(len(each["Keys"]) for each in wanted.values()) > 100:
            raise Refused("ValidationException")
        found = {
            name: list(filter(None, map(self._table(name).find, each["Keys"])))
            for name, each in wanted.items()
        }
        return {"Responses": found, "UnprocessedKeys": {}}

    def batch_write_item(self, request: Json) -> Json:
        if sum(map(len, request["RequestItems"].values())) > 25:
            raise Refused("ValidationException")
        for name, writes in request["RequestItems"].items():
            for write in writes:
                self._table(name).put(write["PutRequest"]["Item"])
        return {"UnprocessedItems": {}}

    def scan(self, request: Json) -> Json:
        table = self._table(request["TableName"])
        keys, start = list(table.items), request.get("ExclusiveStartKey")
        first = keys.index(_key(table.keys, start)) + 1 if start else 0
        page = [table.items[key] for key in keys[first : first + _SCAN_PAGE]]
        more = {"LastEvaluatedKey": {name: page[-1][name] for name in table.keys}} if page else {}
        return {"Items": page, **(more if first + _SCAN_PAGE < len(keys) else {})}

    def query(self, request: Json) -> Json:
        if "IndexName" not in request or "FilterExpression" in request:
            raise Unsupported("a query other than a plain one of the index")
        table, expression = self._table(request["TableName"]), request["KeyConditionExpression"]
        order, forward = (*table.index_keys, *table.keys), request.get("ScanIndexForward", True)
        items = table.partition(request["ExpressionAttributeValues"][expression.split()[2]])
        if " AND " in expression:
            items = [item for item in items if condition(expression)(item, request)]
        if start := request.get("ExclusiveStartKey"):
            follows = gt if forward else lt
            items = [item for item in items if follows(_key(order, item), _key(order, start))]
        page = (items if forward else items[::-1])[: request.get("Limit")]
        more = {"LastEvaluatedKey": page[-1]} if len(page) == request.get("Limit") else {}
        return {"Count": len(page), **more} | ({} if request.get("Select") == "COUNT" else {"Items": page})
