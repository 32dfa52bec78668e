"""What can happen to an order. Each event's ordering key is the order's id, but for the delayed one."""

from decimal import Decimal

from postroom import Event


class OrderPlaced(Event):
    order_id: str
    sku: str
    quantity: int
    total: Decimal


class StockReserved(Event):
    order_id: str


class PaymentTaken(Event):
    order_id: str
    amount: Decimal


class PaymentOverdue(Event):
    order_id: str
