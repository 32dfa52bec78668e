"""From a decorator's arguments to the fields of a declared function, consumer or worker."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypedDict

from postroom.core.durations import Duration, seconds
from postroom.core.errors import DeclarationError
from postroom.core.event import Event
from postroom.core.limits import MAX_LAMBDA_TIMEOUT
from postroom.core.table import Table
from postroom.service import options
from postroom.service.handlers import Declaration, Delivery, Function
from postroom.service.sources import ServiceEvents, Source
from postroom.service.where import checked_where

EventTypes = type[Event] | tuple[type[Event], ...]


class _AnyService(Protocol):
    _declaration: Declaration


class HandlerOptions(TypedDict, total=False):
    """The options that mean the same, and default to the same, on both decorators."""

    name: str | None
    uses: Iterable[Table]
    where: Mapping[str, object] | None
    ordered: bool | None
    max_attempts: int
    backoff: Duration | tuple[Duration, Duration]
    source: _AnyService | Source | None
    delivery: Delivery


def blamed(kind: str, function: object, name: str | None) -> AbstractContextManager[None]:
    return options.blaming(f"{kind} {name or getattr(function, '__name__', function)!r}")


def identity(
    declaration: Declaration, function: Callable[..., Any], name: str | None, uses: Iterable[Table]
) -> dict[str, Any]:
    return {
        "service": declaration.name,
        "name": options.name(getattr(function, "__name__", "") if name is None else name),
        "module": function.__module__,
        "uses": options.tables(uses, declaration),
    }


def common(
    declaration: Declaration,
    function: Callable[..., Any],
    events: EventTypes,
    concurrency: int,
    given: HandlerOptions,
) -> dict[str, Any]:
    """The fields that consumers and workers share."""
    if unknown := sorted(set(given) - set(HandlerOptions.__annotations__)):
        raise ValueError(f"it has no option {unknown[0]!r}: remove it, or check its spelling in docs/api.md")
    source = _source(given.get("source") or ServiceEvents(declaration.name))
    event_types = options.event_types(events, source)
    options.signature(function, "event, tx")
    options.event_annotation(function, event_types)
    return identity(declaration, function, given.get("name"), given.get("uses", ())) | {
        "call": function,
        "event_types": event_types,
        "where": checked_where(given.get("where"), event_types),
        "source": source,
        "ordered": options.ordered(given.get("ordered"), source),
        "delivery": options.delivery(given.get("delivery", "transactional")),
        "max_attempts": options.whole(given.get("max_attempts", 5), "max_attempts", 1, 100),
        "backoff": options.backoff(given.get("backoff", 2)),
        "concurrency": options.whole(concurrency, "concurrency", 1, 1000),
        "max_hops": declaration.max_hops,
    }


def _source(given: _AnyService | Source) -> Source:
    if isinstance(given, Source):
        return given
    if isinstance(getattr(given, "_declaration", None), Declaration):
        return ServiceEvents(given._declaration.name)
    raise ValueError(
        f"source must be a Service, ServiceEvents, SqsQueue, SnsTopic, S3Bucket or EventBridge, not {given!r}"
    )


def add(declaration: Declaration, function: Function) -> None:
    if other := declaration.functions.get(function.name):
        raise ValueError(f"the name is taken by a {other.kind} in {other.module}: give one another name=")
    declaration.functions[function.name] = function


def lambda_size(timeout: Duration, memory: int) -> dict[str, Any]:
    return {
        "timeout": seconds(timeout, "timeout on Lambda (a worker allows more)", 1, MAX_LAMBDA_TIMEOUT),
        "memory": options.whole(memory, "memory", 128, 10_240),
    }


def require_parentheses(kind: str, events: object) -> None:
    if callable(events) and not isinstance(events, type):
        name = getattr(events, "__name__", events)
        raise DeclarationError(f"{kind} {name!r}: say which event it handles, as in @app.{kind}(OrderPlaced)")
