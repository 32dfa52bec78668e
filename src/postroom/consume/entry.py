"""The Lambda handler of every `@app.function` and `@app.consumer`."""

import gc
import os
from typing import Any


def handle(event: Any, context: Any) -> Any:
    from postroom.consume.targets import current_target

    return current_target()(event, context)


def _initialise() -> None:
    """Import while Lambda initialises. What that makes lives for good, so looking for garbage is wasted."""
    gc.disable()
    try:
        from postroom.consume.targets import warm_up

        warm_up()
    finally:
        gc.freeze()
        gc.enable()


if os.environ.get("POSTROOM_HANDLER"):  # wiring.HANDLER, which can't be imported before the collector is off
    _initialise()
