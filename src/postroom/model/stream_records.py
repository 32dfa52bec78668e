"""A DynamoDB stream's record, as the fields of an `ItemChanged`."""

from base64 import b64decode
from decimal import Decimal
from typing import Any

from pydantic_core import from_json


def fields_of_stream_record(data: str | bytes) -> dict[str, Any]:
    record = from_json(data)
    change = record["dynamodb"]
    images = {"key": "Keys", "old": "OldImage", "new": "NewImage"}
    items = {field: _item(change[name]) for field, name in images.items() if name in change}
    return {"kind": record["eventName"], **items}


def _item(item: dict[str, Any]) -> dict[str, Any]:
    return {name: _value(value) for name, value in item.items()}


def _value(value: dict[str, Any]) -> Any:
    """The value as `tx.get` would return it. Powertools' deserializer would leave bytes in Base64."""
    ((kind, content),) = value.items()
    match kind:
        case "N":
            return Decimal(content)
        case "B":
            return b64decode(content)
        case "M":
            return _item(content)
        case "L":
            return [_value(each) for each in content]
        case "SS" | "NS" | "BS":
            return {_value({kind[0]: each}) for each in content}
        case "NULL":
            return None
    return content
