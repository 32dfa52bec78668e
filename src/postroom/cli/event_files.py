"""Reading events as people save them: JSON Lines, or JSON objects and arrays however they are laid out."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

from postroom.ops import Refused
from postroom.util import raw_json

# Also the byte-order marks of joined files, and the Ctrl-Z with which DOS tools end one.
_GAP = re.compile(r"[\s\ufeff\x1a]*")


class Entry(NamedTuple):
    """One event as it was read from a file, before it is validated."""

    place: str  # as an error names it
    fields: dict[str, Any]  # what tells it from other events, however it is laid out
    text: str  # its JSON as it was written, with every digit


def decode(content: bytes, name: str) -> str:
    encoding = json.detect_encoding(content)
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        label = encoding.removesuffix("-sig").upper()
        raise Refused(f"{name}, line {line}: it is not valid {label}: save the file as UTF-8") from None


def entries(text: str, name: str) -> Iterator[Entry]:
    text = re.sub(r"\r+\n|\r", "\n", text)
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_number, parse_constant=_no_constant)
    line, counted, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        place = f"{name}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = f"column {error.colno}" if error.lineno == line else f"line {error.lineno}"
            raise Refused(
                f"{place}: it is not valid JSON ({error.msg.removesuffix(' at')} at {where})"
            ) from None
        except ValueError as error:
            raise Refused(f"{place}: {error}") from None
        except RecursionError:
            raise Refused(f"{place}: it is nested too deeply") from None
        if isinstance(value, list):
            for number, (item, its_text) in enumerate(
                zip(value, raw_json.elements(text[start:end]), strict=True), 1
            ):
                yield _entry(f"{place}, item {number}", item, its_text)
        else:
            yield _entry(place, value, text[start:end])


def _entry(place: str, value: object, text: str) -> Entry:
    if not isinstance(value, dict):
        raise Refused(f'{place}: an event is a JSON object of its fields, such as {{"order_id": "1"}}')
    return Entry(place, value, text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the field {name!r} is given twice: remove one")
    return fields


def _number(literal: str) -> float | str:
    """As text where a float would lose digits, so that two events that differ only in those stay distinct."""
    try:
        return float(literal) if Decimal(repr(float(literal))) == Decimal(literal) else literal
    except ArithmeticError:
        raise ValueError("a number's exponent is out of range") from None


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON: give a number, or null")
