"""Take payment for an order whose stock is reserved."""

from functions.events import PaymentTaken, StockReserved
from functions.service import app, orders, payments
from postroom import Reject, Transaction


@app.consumer(StockReserved, uses=[orders, payments], concurrency=10, max_instances=5)
def take_payment(event: StockReserved, tx: Transaction) -> None:
    order = tx.get(orders, {"id": event.order_id})
    if order is None or order["status"] != "reserved":
        return
    if order["card"] == "declined":
        raise Reject("the card was declined")
    # A payment provider would be called here, with this key: it is the same on every run.
    reference = tx.message.idempotency_key("charge")
    # `add`, so that a second charge would show in the books instead of overwriting the first.
    tx.update(
        payments, {"order_id": event.order_id}, set={"reference": reference}, add={"amount": order["total"]}
    )
    tx.update(orders, {"id": event.order_id}, set={"status": "paid"})
    tx.publish(PaymentTaken(order_id=event.order_id, amount=order["total"]), ordering_key=event.order_id)
