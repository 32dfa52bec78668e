"""One invocation of a Lambda: it goes to an `@app.function`, or to the host of an `@app.consumer`."""

import gc
import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from postroom.config import env
from postroom.runtime import Runtime
from postroom.service.app import declaration_of
from postroom.service.handlers import Handler
from postroom.service.loading import load_deployed_service
from postroom.telemetry import otel
from postroom.util.garbage_collector import collector_paused


def _current_target() -> Callable[[Any, Any], Any]:
    """The callable that takes this Lambda's events."""
    function = declaration_of(load_deployed_service()).find(env.required(env.HANDLER))
    if not isinstance(function, Handler):
        return function.call
    urls = env.required(env.QUEUE_URL), env.required(env.DEAD_LETTER_URL)
    return _host(function, Runtime.from_environment(function.service, function.store), *urls)


@lru_cache(maxsize=32)
def _host(
    handler: Handler, runtime: Runtime, queue_url: str, dead_letter_url: str
) -> Callable[[Any, Any], Any]:
    # These are imported here, so that a plain function's cold start doesn't pay for the pipeline.
    from postroom.consume.context import ConsumerContext
    from postroom.consume.lambda_host import LambdaHost

    return LambdaHost(ConsumerContext(handler, runtime, queue_url, dead_letter_url))


def invoke(event: Any, context: Any) -> Any:
    with otel.invocation(context):
        result = _current_target()(event, context)
        if inspect.isawaitable(result):  # It is an async `@app.function`.
            from postroom.consume.event_loop import LoopRun

            return LoopRun(env.required(env.HANDLER), result).result()
        return result


def warm_up() -> None:
    """Import the service, and make the client that it will need, while Lambda initialises."""
    declared = declaration_of(load_deployed_service())
    gc.collect()  # The block below would keep any garbage of the service's imports for good.
    with collector_paused():
        _current_target()
        Runtime.from_environment(declared.name, declared.store).store.warm_up()
