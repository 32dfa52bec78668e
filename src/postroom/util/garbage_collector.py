"""Keeping Python's garbage collector out of a process's start."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """A block of imports. What they make lives for good, so it is never searched for garbage.

    The collector is frozen over all that exists by then, so only a process's entry point may use this.
    """
    thresholds = gc.get_threshold()
    # A threshold of 0 stops the collector, and leaves `gc.disable()` to the user's code that is imported.
    gc.set_threshold(0)
    try:
        yield
    finally:
        gc.freeze()
        if not gc.get_threshold()[0]:
            gc.set_threshold(*thresholds)
