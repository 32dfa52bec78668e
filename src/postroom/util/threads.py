"""Threads that carry their caller's context, and with it the execution context and the log keys."""

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Generic, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """A daemon, so that a hung handler can't keep the process from exiting."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=(target,), name=name, daemon=True)
    thread.start()
    return thread


def parallel_map(function: Callable[[_T], _R], inputs: Iterable[_T], width: int = 16) -> list[_R]:
    """`function` of each input, in order, on several threads. All calls end before any error is raised."""
    if len(inputs := list(inputs)) < 2:
        return [function(each) for each in inputs]
    with ThreadPoolExecutor(min(width, len(inputs))) as pool:
        futures = [pool.submit(contextvars.copy_context().run, function, each) for each in inputs]
    return [future.result() for future in futures]


def chunks(items: Iterable[_T], size: int) -> Iterator[list[_T]]:
    """The items in lists of `size`, of which the last may be shorter."""
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


class setting(Generic[_T]):
    """Gives a context variable a value for the length of a block.

    Every message enters several, so it is a class, which is cheaper than a `contextmanager`.
    """

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: contextvars.ContextVar[_T], value: _T) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._variable.reset(self._token)
