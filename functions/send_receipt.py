"""Record a receipt for each payment. Receipts need no order, so they use a standard queue."""

from functions.events import PaymentTaken
from functions.service import app, receipts
from postroom import Transaction


@app.consumer(PaymentTaken, uses=[receipts], ordered=False, concurrency=10, batch_window=1)
def send_receipt(event: PaymentTaken, tx: Transaction) -> None:
    tx.update(receipts, {"order_id": event.order_id}, set={"amount": event.amount}, add={"sent": 1})
