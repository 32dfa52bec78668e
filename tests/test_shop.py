import json
from datetime import timedelta
from decimal import Decimal

import pytest

from functions.place_order import place_order
from functions.place_order_http import place_order_http
from functions.service import app, invoices, orders, payments, receipts, stock


@pytest.fixture
def box(box):
    app.transact(lambda tx: tx.put(stock, {"sku": "tea", "available": 5}))
    return box


def order(**fields):
    return {"id": "1", "sku": "tea", "quantity": 2, "total": "9.90", **fields}


def post(body, key="request-1", method="POST"):
    request = {
        "requestContext": {"http": {"method": method}},
        "headers": {"idempotency-key": key},
        "body": body,
    }
    reply = place_order_http(request, None)
    return reply["statusCode"], json.loads(reply["body"])


def test_an_order_is_reserved_paid_receipted_and_invoiced_and_then_never_cancelled(box):
    place_order(order(), None)
    place_order(order(id="2", quantity=4), None)
    box.drain()
    box.advance(timedelta(hours=1))
    box.drain()
    statuses = sorted(each["status"] for each in box.items(orders))
    assert statuses == ["out_of_stock", "paid"]
    assert [each["amount"] for each in box.items(payments) + box.items(receipts)] == [Decimal("9.90")] * 2
    assert "Paid in full: 9.90" in box.items(invoices)[0]["text"]


def test_an_order_still_unpaid_after_thirty_minutes_is_cancelled_and_restocked(box):
    place_order(order(card="declined"), None)
    box.advance(timedelta(minutes=29))
    box.drain()
    assert (box.items(orders)[0]["status"], box.items(stock)[0]["available"]) == ("reserved", 3)
    box.advance(timedelta(minutes=1))
    box.drain()
    assert (box.items(orders)[0]["status"], box.items(stock)[0]["available"]) == ("cancelled", 5)


def test_a_repeated_request_places_one_order(box):
    (created, first), (repeated, second) = post(json.dumps(order())), post(json.dumps(order()))
    assert (created, repeated, first) == (201, 200, second)
    box.drain()
    assert len(box.items(orders)) == len(box.items(payments)) == 1


def test_a_bad_request_places_nothing(box):
    replies = [post("{"), post("[]"), post('{"sku": "tea"}'), post("{}", key=""), post("", method="GET")]
    assert [status for status, _ in replies] == [400, 400, 400, 400, 405]
    assert box.items(orders) == []
