"""A bad day's trading: orders go in while messages are doubled, processes die and the provider fails."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal

from demo.books import OPENING_STOCK
from demo.provider import FakeProvider
from functions.fulfilment import TIME_TO_PAY
from functions.place_order import place_order
from functions.service import app, invoices, payments, stock
from postroom.testing import Box
from postroom.testing.faults import faults_of

_ON_LAMBDA = [
    "relay",
    "publisher",
    "reserve_stock",
    "take_payment",
    "send_receipt",
    "cancel_unpaid",
    "fulfilment",
    "ship_order",
    "refund_payment",
]
_ROUND = 10
_OUTAGE = timedelta(minutes=20)
_PATIENCE_SECONDS = 120


def trade(box: Box, provider: FakeProvider, count: int, show: Callable[[str, int], None]) -> str:
    """Place `count` orders and see them through. Returns the crashes that happened, in words."""
    with app.transaction() as tx:
        for sku, available in OPENING_STOCK.items():
            tx.put(stock, {"sku": sku, "available": available})
    faults = faults_of(box)
    faults.keeps_calls = False
    for handler in ("reserve_stock", "take_payment", "send_receipt", "render_invoice", "fulfilment"):
        for nth in range(3, count // 2, 10):
            faults.duplicate(handler, nth)
    deaths = [
        # A message's one transaction is its commit, so this strikes the second message.
        faults.die_before(who="reserve_stock", operation="TransactWriteItems", nth=2),
        faults.die_after(who="take_payment", operation="TransactWriteItems", where=_takes_money, nth=3),
        faults.die_after(who="relay", operation="PublishBatch", nth=2),
    ]
    box.send("take_payment", '{"broken": ')
    before_outage = count - min(count // 2, 20)
    with _invoice_workers(box) as workers:
        for start in range(0, before_outage, _ROUND):
            for number in range(start, min(start + _ROUND, before_outage)):
                place_order(_order(number), None)
            box.drain(only=_ON_LAMBDA)
            show("Trading", min(start + _ROUND, before_outage))
            if start <= before_outage // 2 < start + _ROUND:
                workers[0].kill()
        show("Waiting for the invoice worker", before_outage)
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while len(box.items(invoices)) < len(box.items(payments)) and time.monotonic() < give_up_at:
            time.sleep(0.2)
    show("Thirty minutes later", before_outage)
    box.advance(TIME_TO_PAY)
    box.drain(only=_ON_LAMBDA)
    # What the killed worker had finished but not yet deleted has come back by now.
    with _invoice_workers(box, "--until-empty", count=1) as (last,):
        last.wait(_PATIENCE_SECONDS)
    show("The payment provider is down", before_outage)
    provider.is_down = True
    for number in range(before_outage, count):
        place_order(_order(number), None)
    box.run_for(_OUTAGE)
    show("The provider is back", before_outage)
    provider.is_down = False
    box.run_for(TIME_TO_PAY)  # Nobody redrives or resumes anything. Only time passes.
    show("Done", count)
    return f"{sum(each.fired for each in deaths)} Lambda deaths, 1 worker process killed"


def _takes_money(request: object) -> bool:
    return "PaymentTaken" in repr(request)


def _order(number: int) -> dict[str, object]:
    return {
        "id": f"order-{number:03}",
        "sku": list(OPENING_STOCK)[number % len(OPENING_STOCK)],
        "quantity": 1 + number % 4,
        "total": Decimal("4.95") * (1 + number % 4),
        "card": "declined" if number == 7 else "valid",
        "address": "unknown" if number == 3 else "valid",
    }


@contextmanager
def _invoice_workers(box: Box, *flags: str, count: int = 2) -> Iterator[list["subprocess.Popen[bytes]"]]:
    command = [
        sys.executable,
        "-m",
        "postroom",
        "worker",
        "render_invoice",
        "--lease",
        "5",
        "--poll-wait",
        "1",
    ]
    with tempfile.TemporaryDirectory() as folder:
        variables = {
            **os.environ,
            **box.environment("render_invoice"),
            "POSTROOM_HEALTH_FILE": f"{folder}/alive",
        }
        workers = [
            subprocess.Popen([*command, *flags], env=variables, stdout=subprocess.DEVNULL)
            for _ in range(count)
        ]
        try:
            yield workers
        finally:
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.wait()
