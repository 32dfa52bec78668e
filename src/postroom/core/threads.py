"""Threads that carry their caller's context, and with it the scope and the log keys."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """A daemon, so that a hung handler can't keep the process from exiting."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=(target,), name=name, daemon=True)
    thread.start()
    return thread


def side_by_side(function: Callable[[_T], _R], inputs: Sequence[_T], width: int = 16) -> list[_R]:
    """`function` of each input, in order. Every call ends before the first exception is raised."""
    if len(inputs) < 2:
        return [function(each) for each in inputs]
    with ThreadPoolExecutor(min(width, len(inputs))) as pool:
        futures = [pool.submit(contextvars.copy_context().run, function, each) for each in inputs]
    return [future.result() for future in futures]


def chunks(items: Sequence[_T], size: int) -> list[Sequence[_T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
