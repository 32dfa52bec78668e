"""Take an order over HTTP. A repeated request with the same Idempotency-Key places one order."""

import base64
import json
import uuid
from typing import Any

from functions.place_order import Order, record_order
from functions.service import app, orders
from postroom import ConditionFailed, Duplicate, Unavailable


@app.function(uses=[orders])
def place_order_http(request: dict[str, Any], context: object) -> dict[str, Any]:
    if request.get("requestContext", {}).get("http", {}).get("method") != "POST":
        return _reply(405, error="POST an order as JSON")
    key = (request.get("headers") or {}).get("idempotency-key")
    if not key:
        return _reply(400, error="send an Idempotency-Key header, and the same one on every retry")
    body = request.get("body") or ""
    try:
        fields = json.loads(base64.b64decode(body) if request.get("isBase64Encoded") else body)
        # The id follows from the key, so a repeated request gets the same answer.
        order = Order.model_validate({**fields, "id": str(uuid.uuid5(uuid.NAMESPACE_URL, key))})
    except (ValueError, TypeError, RecursionError) as error:
        return _reply(400, error=f"the body is not a valid order: {error}")
    try:
        with app.transaction(idempotency_key=key) as tx:
            record_order(order, tx)
    except (Duplicate, ConditionFailed):  # the second, once the key itself has expired
        return _reply(200, id=order.id)
    except Unavailable:
        return _reply(503, error="try again with the same Idempotency-Key")
    return _reply(201, id=order.id)


def _reply(status: int, **body: str) -> dict[str, Any]:
    return {"statusCode": status, "headers": {"content-type": "application/json"}, "body": json.dumps(body)}
