"""The Lambda handler of every `@app.function` and `@app.consumer`. Deployed stacks name `handle`.

It imports the rest only when it is needed, so that its imports can run with the garbage collector paused.
"""

import os
from typing import Any

from postroom.config import env
from postroom.util.garbage_collector import collector_paused


def handle(event: Any, context: Any) -> Any:
    from postroom.consume.invocation import invoke

    return invoke(event, context)


if os.environ.get(env.HANDLER):
    with collector_paused():
        from postroom.consume.invocation import warm_up

    warm_up()
