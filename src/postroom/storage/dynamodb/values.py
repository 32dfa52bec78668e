"""Python values to DynamoDB's wire form and back."""

from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from decimal import Context, Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic_core import PydanticSerializationError, to_jsonable_python

from postroom.aws.clients import Json
from postroom.errors import TransactionRefused
from postroom.model.differences import is_record
from postroom.storage.dynamodb.models import stored_model
from postroom.util.text import byte_length, is_unicode

Item = dict[str, Json]  # in wire form

EMPTY_LIST: Json = {"L": []}

_MAX_DEPTH = 32
_MAX_DIGITS = 38
# Wide enough to add any two DynamoDB numbers exactly; Python's default would round at 28 digits.
_EXACT = Context(prec=300)


def to_item(values: object) -> Item:
    """A dict, model or dataclass as an item. Empty sets are left out: that is DynamoDB's empty set."""
    converted = to_value(values, "the item", -1)
    if converted is None or "M" not in converted:
        raise TransactionRefused(f"an item is a dict or a model, not {type(values).__name__}")
    item: Item = converted["M"]
    return item


def to_value(value: object, path: str, depth: int = 0) -> Json | None:
    """The wire form of `value`, or None for an empty set. `path` names it in errors."""
    if isinstance(value, Enum):
        return to_value(value.value, path, depth)
    if isinstance(value, str):
        if not is_unicode(value):
            raise TransactionRefused(
                f"{path} has a lone surrogate, which is not Unicode text: store it as bytes"
            )
        return {"S": value}
    if isinstance(value, bool):
        return {"BOOL": value}
    if isinstance(value, int | float | Decimal):
        return {"N": _number(value, path)}
    if value is None:
        return {"NULL": True}
    if isinstance(value, Mapping | list | tuple):
        if depth >= _MAX_DEPTH:
            raise TransactionRefused(
                f"{path} is nested deeper than DynamoDB's {_MAX_DEPTH} levels: flatten it"
            )
        return _map(value, path, depth) if isinstance(value, Mapping) else _list(value, path, depth)
    if isinstance(value, bytes | bytearray | memoryview):
        return {"B": bytes(value)}
    if isinstance(value, Set):
        return _set(value, path, depth)
    if is_record(value):
        return stored_model(value, lambda plain: to_value(plain, path, depth), from_value)
    return to_value(_simplified(value, path), path, depth)


def _simplified(value: object, path: str) -> object:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return Decimal(value // timedelta(microseconds=1)) / 1_000_000
    if isinstance(value, UUID | PurePath):
        return str(value)
    if hasattr(value, "__bytes__"):  # boto3's Binary
        return bytes(value)
    # URLs and addresses have a faithful JSON form. Secrets don't, and iterators would be used up.
    if not hasattr(value, "get_secret_value") and not hasattr(value, "__next__"):
        try:
            return to_jsonable_python(value)
        except PydanticSerializationError:
            pass
    raise TransactionRefused(
        f"{path} is a {type(value).__name__}, which DynamoDB can't store: convert it first"
    )


def _number(value: int | float | Decimal, path: str) -> str:
    if type(value) is int and abs(value) < 10**_MAX_DIGITS:
        return str(value)
    # repr gives the shortest text that reads back as the same float: 0.1, not its 55-digit expansion.
    number = Decimal(float.__repr__(value)) if isinstance(value, float) else Decimal(value)
    if not number.is_finite():
        raise TransactionRefused(
            f"{path} is {number}, and DynamoDB stores only finite numbers: use None or text"
        )
    if not number:
        return "0"
    if not -130 <= number.adjusted() <= 125 or any(number.as_tuple().digits[_MAX_DIGITS:]):
        raise TransactionRefused(
            f"{path} is beyond DynamoDB's numbers (38 digits, from 1E-130 to under 1E+126): "
            "round it, or store it as text"
        )
    return str(number if len(number.as_tuple().digits) <= _MAX_DIGITS else number.normalize(_EXACT))


def _map(values: Mapping[Any, object], path: str, depth: int) -> Json:
    entries: Item = {}
    for key, value in values.items():
        name = attribute_name(key, path)
        if name in entries:
            raise TransactionRefused(f"{path} has two keys that both become {name!r}: keep one")
        if (converted := to_value(value, name if depth < 0 else f"{path}.{name}", depth + 1)) is not None:
            entries[name] = converted
    return {"M": entries}


def attribute_name(key: object, path: str) -> str:
    if type(key) is str and key.isascii() and key:
        return key
    match to_value(key, f"a key in {path}"):
        case {"S": str(name)} | {"N": str(name)} if name:
            return name
    raise TransactionRefused(f"{path} has the key {key!r}, and DynamoDB's names are non-empty text")


def _list(values: list[object] | tuple[object, ...], path: str, depth: int) -> Json:
    converted = (to_value(value, f"{path}[{index}]", depth + 1) for index, value in enumerate(values))
    return {"L": [value or {"L": []} for value in converted]}


def _set(values: Set[object], path: str, depth: int) -> Json | None:
    members = [to_value(value, path, depth + 1) or {"L": []} for value in values]
    kinds = {kind for member in members for kind in member}
    if not kinds:
        return None
    if kinds not in ({"S"}, {"N"}, {"B"}):
        raise TransactionRefused(
            f"{path} is a set, and DynamoDB's hold only text, only numbers or only bytes"
        )
    (kind,) = kinds
    distinct = {from_value(member): member[kind] for member in members}
    return {f"{kind}S": sorted(distinct.values())}


def from_item(item: Item) -> dict[str, Any]:
    return {name: from_value(value) for name, value in item.items()}


def from_value(value: Json) -> Any:
    ((kind, content),) = value.items()
    match kind:
        case "N":
            return Decimal(content)
        case "M":
            return from_item(content)
        case "L":
            return [from_value(each) for each in content]
        case "NS":
            return set(map(Decimal, content))
        case "SS" | "BS":
            return set(content)
        case "NULL":
            return None
    return content


def same(one: Json | None, other: Json | None) -> bool:
    """Equality as DynamoDB sees it: 1.0 is 1, sets have no order, and True is not 1."""
    if one is None or other is None or one.keys() != other.keys():
        return one is other
    if "M" in one:
        names = one["M"].keys() | other["M"].keys()
        return all(same(one["M"].get(name), other["M"].get(name)) for name in names)
    if "L" in one:
        return len(one["L"]) == len(other["L"]) and all(map(same, one["L"], other["L"]))
    return bool(from_value(one) == from_value(other))


def added(base: Json | None, amount: Json, path: str) -> Json:
    """What DynamoDB's ADD would leave. An empty list, as a model's empty set can be stored, takes a set."""
    if base is None or (base == EMPTY_LIST and "N" not in amount):
        return amount
    if base.keys() != amount.keys():
        raise TransactionRefused(f"can't add to {path}: it holds another type")
    if "N" in base:
        return {"N": _number(_EXACT.add(from_value(base), from_value(amount)), path)}
    return _set(from_value(base) | from_value(amount), path, 0) or amount


def item_size(item: Item) -> int:
    """Bytes, as DynamoDB counts them."""
    return sum(byte_length(name) + _value_size(value) for name, value in item.items())


def _value_size(value: Json) -> int:
    ((kind, content),) = value.items()
    match kind:
        case "S":
            return byte_length(content)
        case "B":
            return len(content)
        case "N":
            return len(content) // 2 + 2
        case "M":
            return 3 + len(content) + item_size(content)
        case "L":
            return 3 + len(content) + sum(map(_value_size, content))
        case "SS" | "NS" | "BS":
            return sum(_value_size({kind[0]: member}) for member in content)
    return 1
