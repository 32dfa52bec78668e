"""The wrapper that runs an `@app.function` in its execution context, whether it is async or not."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any

from postroom.model.context import ExecutionContext, current_context
from postroom.util.threads import setting


def in_context(function: Callable[..., Any], own: ExecutionContext) -> Callable[..., Any]:
    def entered() -> AbstractContextManager[None]:
        # A handler that calls this function keeps its own execution context, because the call still runs
        # under the handler's role and belongs to its message. Any other call gets a context of its own.
        # That is a copy, because the sandbox tells one call from another by its context's identity.
        return setting(current_context, current_context.get() or own._replace())

    async def finished(coroutine: Awaitable[Any]) -> Any:
        with entered():
            return await coroutine

    def call(*args: Any, **kwargs: Any) -> Any:
        with entered():
            result = function(*args, **kwargs)
        return finished(result) if inspect.iscoroutine(result) else result

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
