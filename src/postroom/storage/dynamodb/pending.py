"""Finding pending outbox rows, through the table and its sparse index, and marking them as sent."""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from postroom.aws.clients import Json
from postroom.config.service_config import MAX_INDEX_SHARDS
from postroom.errors import LaterFormat, Unavailable
from postroom.limits import KIB, MINUTE
from postroom.storage.dynamodb import schema
from postroom.storage.dynamodb.rows import ROW, Position, StoredRow
from postroom.storage.dynamodb.tables import Tables
from postroom.storage.dynamodb.values import Item
from postroom.storage.dynamodb.writes import WriteConflict, WriteItem, with_placeholders
from postroom.util.clock import now_ms
from postroom.util.text import clipped
from postroom.util.threads import parallel_map

_Page = list[tuple[Position, int]]  # rows of the index, each with its due time

_PENDING = "attribute_exists(#shard)"
# A transaction spends twice the write units on each KB of each row, so only a busy key's small rows get one.
_LEAST_MARKED_TOGETHER = 10
_LARGEST_MARKED_TOGETHER = 4 * KIB
_CALLS_AT_ONCE = 34  # A full wave's 100 marks then take three round trips.


class PendingRows:
    """The reads and writes that a relay pass is made of."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def read(
        self, positions: Iterable[Position], unreadable: Callable[[str, Exception], None] | None = None
    ) -> dict[Position, StoredRow]:
        """The rows at these positions, strongly consistent. One that has expired is absent.

        A row of a later format raises, unless `unreadable` is there to be told its partition.
        """
        rows, keys = [], [each.key() for each in dict.fromkeys(positions)]
        for item in self._tables.get_many(self._tables.outbox, keys):
            try:
                rows.append(ROW.decode(item))
            except LaterFormat as error:
                if unreadable is None:
                    raise
                unreadable(Position.of(item).pk, error)
        return {row.position: row for row in rows}

    def lowest(self, start: Position) -> Position:
        """The first of the unbroken run of pending rows that ends at `start`."""
        values = {"pk": {"S": start.pk}, "first": {"N": "1"}, "last": {"N": str(start.seq)}}
        condition = "pk = :pk AND seq BETWEEN :first AND :last"
        request = with_placeholders(
            values, KeyConditionExpression=condition, ProjectionExpression="pk, seq, #shard"
        )
        request |= {"ScanIndexForward": False, "ConsistentRead": True, "Limit": 100}
        items = self._tables.query(TableName=self._tables.outbox, **request)
        return min(map(Position.of, takewhile(lambda item: "shard" in item, items)), default=start)

    def all_due(self, until_ms: int) -> Iterator[_Page]:
        """Every shard's due rows, a page of each at a time, so that no shard's backlog starves another."""
        # One more shard is visited in rotation, to find rows written before their number was lowered.
        visiting = int(time.time() // MINUTE) % MAX_INDEX_SHARDS
        shards = list({*range(self._tables.config.index_shards), visiting})
        random.SystemRandom().shuffle(shards)
        readers = [self.due_pages(shard, until_ms) for shard in shards]
        outages: list[Unavailable] = []

        def next_page(reader: Iterator[_Page]) -> _Page | None:
            try:
                return next(reader, None)
            except Unavailable as error:  # A shard that is throttled must not hold up the others.
                outages.append(error)
                return None

        while readers:
            pages = parallel_map(next_page, readers)
            readers = [reader for reader, page in zip(readers, pages, strict=True) if page is not None]
            yield [entry for page in pages for entry in page or ()]
        if outages:
            raise outages[0]

    def due_pages(self, shard: int, until_ms: int) -> Iterator[_Page]:
        """One shard's pending rows and their due times, oldest first, from the index, which can lag."""
        for page in self._query_index(shard, until_ms, Limit=500):
            yield [(Position.of(item), int(item["due_ms"]["N"])) for item in page["Items"]]

    def due_after(self, shard: int, after_ms: int, page_size: int) -> Iterator[tuple[int, Position]]:
        """One shard's rows that fall due later than this, each after its due time, the soonest first."""
        values = {"shard": {"N": str(shard)}, "after": {"N": str(after_ms)}}
        request = with_placeholders(values, KeyConditionExpression="#shard = :shard AND due_ms > :after")
        request |= {"TableName": self._tables.outbox, "IndexName": schema.PENDING_INDEX, "Limit": page_size}
        return ((int(item["due_ms"]["N"]), Position.of(item)) for item in self._tables.query(**request))

    def count_due(self, shard: int, until_ms: int) -> int:
        return sum(page["Count"] for page in self._query_index(shard, until_ms, Select="COUNT"))

    def _query_index(self, shard: int, until_ms: int, **options: object) -> Iterator[Json]:
        values = {"shard": {"N": str(shard)}, "until": {"N": str(until_ms)}}
        options |= with_placeholders(values, KeyConditionExpression="#shard = :shard AND due_ms <= :until")
        return self._tables.pages(
            "query", TableName=self._tables.outbox, IndexName=schema.PENDING_INDEX, **options
        )

    def write_marks(self, runs: Iterable[Sequence[StoredRow]]) -> None:
        """Take rows out of the index and start their retention. Each run holds rows of one key.

        A mark is an update, so several can only go together in a transaction. BatchWriteItem would write the
        rows back whole, and that would undo an erasure that has happened since they were read.
        """
        now = now_ms()
        expires_at = now // 1000 + self._tables.config.outbox_retention
        values = {"now": {"N": str(now)}, "expiry": {"N": str(expires_at)}}
        update = "SET #sent_ms = :now, #expires_at = :expiry REMOVE #shard, #due_ms, #error"
        calls: list[list[WriteItem]] = []
        for run in runs:
            marks = [self._update_of(row, update, values, _PENDING) for row in run]
            calls += [marks] if _is_worth_a_transaction(run) else [[each] for each in marks]
        parallel_map(self._apply_each, calls, _CALLS_AT_ONCE)

    def _apply_each(self, updates: Sequence[WriteItem]) -> None:
        """Apply the updates in one call, or singly if a racing relay has made some of them needless."""
        if len(updates) == 1:
            self._apply(updates[0])
            return
        try:
            self._tables.transact(updates)
        except WriteConflict:
            parallel_map(self._apply, updates)

    def note_refusal(self, row: StoredRow, error: str) -> None:
        self.update_if_pending(row, "SET #error = :error", {"error": {"S": clipped(error, 1000)}})

    def update_if_pending(self, row: StoredRow, update: str, values: Item) -> bool:
        """Apply the update, and return False if a relay has got the row through meanwhile."""
        return self.update(row, update, values, _PENDING)

    def update(self, row: StoredRow, update: str, values: Item, condition: str) -> bool:
        return self._apply(self._update_of(row, update, values, condition))

    def _update_of(self, row: StoredRow, update: str, values: Item, condition: str) -> WriteItem:
        request = with_placeholders(values, UpdateExpression=update, ConditionExpression=condition)
        request |= {"TableName": self._tables.outbox, "Key": row.position.key()}
        return WriteItem("Update", request, lambda _: LookupError())

    def _apply(self, update: WriteItem) -> bool:
        with suppress(WriteConflict):
            self._tables.write(update)
            return True
        return False


def _is_worth_a_transaction(run: Sequence[StoredRow]) -> bool:
    return len(run) >= _LEAST_MARKED_TOGETHER and all(
        len(row.body) <= _LARGEST_MARKED_TOGETHER for row in run
    )
