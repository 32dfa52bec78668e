"""DynamoDB's condition and update expressions, over top-level attributes. Each text is parsed once."""

import operator
import re
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any

from benchmarks.standin.errors import Json, Unsupported

# Of an item and the request that holds the placeholders.
Test = Callable[[Json, Json], bool]

_TOKEN = re.compile(r"[#:]?\w+|<>|<=|>=|\S")
_COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_UPDATE = re.compile(r"(?:SET (#?\w+ = :\w+(?:, #?\w+ = :\w+)*))? ?(?:REMOVE (#?\w+(?:, #?\w+)*))?")


def plain(value: Json) -> Any:
    """A typed value in a form that compares as DynamoDB's does."""
    ((kind, content),) = value.items()
    return Decimal(content) if kind == "N" else content


def _name(token: str, request: Json) -> str:
    return str(request["ExpressionAttributeNames"][token]) if token[0] == "#" else token


def _operand(token: str, item: Json, request: Json) -> Any:
    return request["ExpressionAttributeValues"][token] if token[0] == ":" else item.get(_name(token, request))


def _compare(left: str, sign: str, right: str) -> Test:
    if sign not in _COMPARISONS:
        raise Unsupported(f"{sign!r} in a condition")

    def test(item: Json, request: Json) -> bool:
        one, other = _operand(left, item, request), _operand(right, item, request)
        if one is None or other is None or one.keys() != other.keys():
            return sign == "<>"
        return bool(_COMPARISONS[sign](plain(one), plain(other)))

    return test


def _all_of(tests: list[Test]) -> Test:
    return lambda item, request: all(test(item, request) for test in tests)


def _either(tokens: deque[str]) -> Test:
    """AND binds tighter than OR."""
    alternatives = [[_term(tokens)]]
    while tokens and tokens[0] in ("AND", "OR"):
        if tokens.popleft() == "OR":
            alternatives.append([])
        alternatives[-1].append(_term(tokens))
    tests = [_all_of(each) for each in alternatives]
    return lambda item, request: any(test(item, request) for test in tests)


def _term(tokens: deque[str]) -> Test:
    first = tokens.popleft()
    if first == "(":
        inner = _either(tokens)
        tokens.popleft()
        return inner
    if first in ("attribute_exists", "attribute_not_exists"):
        _, name, _ = (tokens.popleft() for _ in range(3))
        return lambda item, request: (_name(name, request) in item) == (first == "attribute_exists")
    sign = tokens.popleft()
    if sign == "BETWEEN":
        low, _, high = (tokens.popleft() for _ in range(3))
        return _all_of([_compare(first, ">=", low), _compare(first, "<=", high)])
    return _compare(first, sign, tokens.popleft())


@cache
def condition(text: str) -> Test:
    tokens = deque(_TOKEN.findall(text))
    test = _either(tokens)
    if tokens:
        raise Unsupported(f"the condition {text!r}")
    return test


@cache
def _update(text: str) -> tuple[list[list[str]], list[str]]:
    if not (found := _UPDATE.fullmatch(text)):
        raise Unsupported(f"the update {text!r}")
    sets, removes = (part.split(", ") if part else [] for part in found.groups())
    return [each.split(" = ") for each in sets], removes


def updated(item: Json, request: Json) -> Json:
    sets, removes = _update(request["UpdateExpression"])
    new = item | {_name(name, request): request["ExpressionAttributeValues"][value] for name, value in sets}
    for name in removes:
        new.pop(_name(name, request), None)
    return new
