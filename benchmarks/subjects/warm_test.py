"""A user's test with a sandbox, repeated. It answers with the seconds of each run but the first."""

import os
import time

from postroom import Event, Service, Transaction
from postroom.testing import sandbox

_RUNS = 15

app = Service("shop")
balances = app.table("balances", partition_key="customer")


class OrderPlaced(Event):
    customer: str
    cents: int


@app.consumer(OrderPlaced, uses=[balances])
def charge(event: OrderPlaced, tx: Transaction) -> None:
    tx.update(balances, {"customer": event.customer}, add={"owed": event.cents})


def timed_test() -> float:
    started = time.perf_counter()
    with sandbox(app) as box:  # This is what the `box` fixture does.
        with app.transaction() as tx:
            tx.publish(OrderPlaced(customer="c-1", cents=990), ordering_key="c-1")
        box.drain()
        assert box.items(balances) == [{"customer": "c-1", "owed": 990}]
    return time.perf_counter() - started


def main() -> None:
    _, *warm = (timed_test() for _ in range(1 + _RUNS))
    os.write(int(os.environ["BENCH_ANSWERS"]), f"{' '.join(map(str, warm))}\n".encode())
