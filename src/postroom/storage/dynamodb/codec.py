"""postroom's own records as stored items: one attribute for each field that has a value."""

from collections.abc import Callable, Container
from operator import attrgetter
from typing import Generic, TypeVar

from postroom.aws.clients import Json
from postroom.errors import LaterFormat
from postroom.storage.dynamodb import schema
from postroom.storage.dynamodb.values import Item

_T = TypeVar("_T")
VERSION: Item = {"v": {"N": str(schema.FORMAT)}}


def check_format(item: Item) -> Item:
    """Return one of postroom's own items, or raise LaterFormat."""
    if (version := item.get("v", VERSION["v"])) != VERSION["v"]:
        raise LaterFormat(
            f"the stored item {item['pk']['S']!r} has format {_read(version)}, and this release of postroom "
            f"reads format {schema.FORMAT}: upgrade postroom"
        )
    return item


class Codec(Generic[_T]):
    """Converts one dataclass to items and back.

    The stored names are a format, so they are spelled out, and renaming a field can't change them.
    `attributes` are those that the fields share, and `renamed` gives any other field's. A field that is
    empty, zero or false is left out, unless it is among `kept_when_zero`.
    """

    def __init__(
        self, kind: Callable[..., _T], attributes: str, kept_when_zero: Container[str] = (), **renamed: str
    ) -> None:
        self._kind = kind
        self._fields = {name: name for name in attributes.split()}
        self._fields |= {stored: name for name, stored in renamed.items()}
        self._values_of = attrgetter(*self._fields.values())
        self._kept_when_zero = kept_when_zero

    def encode(self, record: _T) -> Item:
        return VERSION | {
            stored: _write(value)
            for stored, value in zip(self._fields, self._values_of(record), strict=True)
            if value or (stored in self._kept_when_zero and value is not None)
        }

    def decode(self, item: Item) -> _T:
        """Attributes that a later release has added are passed over, but a later format is refused."""
        known = self._fields.keys() & check_format(item).keys()
        return self._kind(**{self._fields[stored]: _read(item[stored]) for stored in known})


def _write(value: object) -> Json:
    if isinstance(value, str):
        return {"S": value}
    if isinstance(value, bool):
        return {"BOOL": value}
    if isinstance(value, tuple):
        return {"L": [_write(each) for each in value]}
    return {"N": str(value)}


def _read(value: Json) -> object:
    ((kind, content),) = value.items()
    return int(content) if kind == "N" else tuple(map(_read, content)) if kind == "L" else content
