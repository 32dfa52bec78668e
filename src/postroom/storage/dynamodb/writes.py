"""One conditional write of a transaction, and what a false condition means."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from postroom.aws.clients import Json
from postroom.storage.dynamodb.values import Item


class WriteItem(NamedTuple):
    """One write, and what it means if its condition is false of the item found."""

    kind: str  # Put, Update, Delete or ConditionCheck
    request: Json
    on_false: Callable[[Item | None], Exception]


def put_if(
    table: str, item: Item, expected: Item | None, on_false: Callable[[Item | None], Exception]
) -> WriteItem:
    """A Put that requires the stored item to have the `expected` attributes, or with None to be absent."""
    return WriteItem("Put", {"TableName": table, "Item": item} | condition_on(expected), on_false)


def condition_on(expected: Item | None) -> Json:
    if not expected:
        return {"ConditionExpression": "attribute_not_exists(pk)"}
    return with_placeholders(
        expected, ConditionExpression=" AND ".join([f"#{it} = :{it}" for it in expected])
    )


def with_placeholders(values: Item, **texts: str) -> Json:
    """A request's expressions, in which `#name` is the attribute of that name and `:name` is one of `values`.

    This is for postroom's own fixed expressions. Users' names and values go through `Expressions`.
    """
    request = dict(_with_names(*texts.items()))
    if values:
        request["ExpressionAttributeValues"] = {f":{name}": value for name, value in values.items()}
    return request


@cache
def _with_names(*texts: tuple[str, str]) -> Json:
    names = {name: name[1:] for _, text in texts for name in re.findall(r"#\w+", text)}
    return {kind: part for kind, part in (*texts, ("ExpressionAttributeNames", names)) if part}


class WriteConflict(Exception):
    """Conditions were false and nothing was written. Holds what each one's `on_false` said."""

    def __init__(self, causes: list[Exception]) -> None:
        self.causes = causes


class AlreadyApplied(Exception):
    """The item in the way is our own: an earlier try was applied and its reply was lost."""
