"""Render each payment's invoice, on a worker: the place for jobs that may outlast a Lambda."""

from datetime import timedelta

from functions.events import PaymentTaken
from functions.service import app, invoices
from postroom import Transaction


@app.worker(PaymentTaken, uses=[invoices], concurrency=8, timeout=timedelta(minutes=20), max_instances=4)
def render_invoice(event: PaymentTaken, tx: Transaction) -> None:
    text = f"Invoice for order {event.order_id}\nPaid in full: {event.amount:.2f}\n"
    tx.update(invoices, {"order_id": event.order_id}, set={"text": text}, add={"rendered": 1})
