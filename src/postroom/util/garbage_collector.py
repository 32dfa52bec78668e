"""Keeping Python's garbage collector out of a process's start."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """A block of postroom's own imports. What they make lives for good, so it is never searched for garbage.

    Users' code must not run in the block, since its garbage would be kept for good too.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
