"""postroom's handlers. Apart from their concurrency, delivery and order, every option is the default."""

from benchmarks.subjects.job import HANDLERS, work
from postroom import Event, Service, Transaction

app = Service("bench")
orders = app.table("orders", partition_key="id")


class OrderPlaced(Event):
    number: int
    order_id: str
    note: str


def _record(event: OrderPlaced, tx: Transaction) -> None:
    work(event.number)
    tx.put(orders, {"id": event.order_id, "note": event.note})


@app.worker(OrderPlaced, concurrency=HANDLERS, delivery="at_least_once", ordered=False)
def at_least_once(event: OrderPlaced, tx: Transaction) -> None:
    work(event.number)


@app.worker(OrderPlaced, concurrency=1, delivery="at_least_once", ordered=False)
def single_slot(event: OrderPlaced, tx: Transaction) -> None:
    work(event.number)


@app.worker(OrderPlaced, concurrency=HANDLERS, uses=[orders], ordered=False)
def unordered(event: OrderPlaced, tx: Transaction) -> None:
    _record(event, tx)


@app.worker(OrderPlaced, concurrency=HANDLERS, uses=[orders])
def ordered(event: OrderPlaced, tx: Transaction) -> None:
    _record(event, tx)


@app.consumer(OrderPlaced, uses=[orders])
def one_at_once(event: OrderPlaced, tx: Transaction) -> None:
    _record(event, tx)


@app.consumer(OrderPlaced, concurrency=10, uses=[orders])
def ten_at_once(event: OrderPlaced, tx: Transaction) -> None:
    _record(event, tx)
