"""A relay on batches of outbox rows, which are spread evenly over keys whose previous row has been sent."""

from collections.abc import Sequence

from benchmarks.standin.control import stand_in
from benchmarks.standin.errors import Json
from benchmarks.trials.deployment import WIRING, create_tables, envelope
from benchmarks.trials.invoking import function
from benchmarks.trials.rig import Metrics, Rig, require
from postroom.aws.clients import default_clients
from postroom.config import env
from postroom.model.envelope import Envelope
from postroom.storage.dynamodb.appending import append_writes
from postroom.storage.dynamodb.tables import Tables
from postroom.storage.outgoing import Outgoing

STREAM = "postroom.relay.entry.on_stream"
POLLING = "postroom.relay.entry.on_schedule"
ROW_BY_ROW = "benchmarks.subjects.row_by_row_relay.handle"
_ROWS = 100
_WARM_UP_ROWS = 20


def _rows(first: int, count: int) -> list[Json]:
    """One new key's pending rows, as a commit would write them."""
    outgoing = [Outgoing(envelope(first + n, f"key-{first}")) for n in range(count)]
    writes = append_writes(Tables(WIRING, default_clients()), outgoing, {})
    return [write.request["Item"] for write in writes[:count]]


def _sent(row: Json) -> Json:
    kept = {name: value for name, value in row.items() if name not in ("shard", "due_ms")}
    return kept | {"sent_ms": row["created_ms"]}


def _stream_record(row: Json, number: int, *, with_image: bool) -> Json:
    change = {"Keys": {"pk": row["pk"], "seq": row["seq"]}, "SequenceNumber": str(number)}
    return {"eventName": "INSERT", "dynamodb": change | ({"NewImage": row} if with_image else {})}


def require_once_and_in_order(events: Sequence[Envelope], published: dict[str, int]) -> None:
    """`published` counts each id's arrivals at the topic, in the order of their first."""
    require(published == {each.id: 1 for each in events}, "a row was not published exactly once")
    key_of = {each.id: each.key or "" for each in events}
    in_order = sorted(published, key=key_of.__getitem__) == sorted(key_of, key=key_of.__getitem__)
    require(in_order, "a key's rows were published out of order")


def relay_batches(rig: Rig, entry: str, batches: int, sent_rows: int = 0, keys: int = _ROWS) -> Metrics:
    with stand_in() as aws:
        create_tables(aws)
        history = [_sent(row) for first in range(0, sent_rows, 10) for row in _rows(first, 10)]
        aws.ask("put_items", table="outbox", items=history)
        first, events = sent_rows, list[Envelope]()
        with function(rig, aws, entry, WIRING.environment() | {env.SERVICE: WIRING.service}) as relay:
            for size in (_WARM_UP_ROWS, *[_ROWS] * batches):
                earlier, pending = [], []
                for _ in range(min(keys, size)):
                    sent, *unsent = rows = _rows(first, 1 + size // min(keys, size))
                    earlier.append(_sent(sent))
                    pending += unsent
                    first += len(rows)
                aws.ask("put_items", table="outbox", items=earlier + pending)
                records = [
                    _stream_record(row, n, with_image=entry == ROW_BY_ROW) for n, row in enumerate(pending)
                ]
                relay.invoke({} if entry == POLLING else {"Records": records}, timed=size == _ROWS)
                events += [Envelope.decode(row["body"]["S"]) for row in pending]
                require(not aws.snapshot()["indexed"]["outbox"], "rows were left pending")
        require_once_and_in_order(events, aws.ask("published"))
        return relay.metrics()
