"""What a Lambda's environment says that it runs: a plain function, or a consumer in its host."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from postroom.core import wiring
from postroom.core.telemetry import Meter
from postroom.service.app import declaration_of
from postroom.service.handlers import Handler
from postroom.service.loading import load_deployed_service
from postroom.storage.store import Store


def current_target() -> Callable[[Any, Any], Any]:
    function = declaration_of(load_deployed_service()).find(wiring.required(wiring.HANDLER))
    if not isinstance(function, Handler):
        return function.call
    queues = wiring.required(wiring.QUEUE_URL), wiring.required(wiring.DEAD_LETTER_URL)
    return _host(function, Store.from_environment(function.service), *queues)


@lru_cache(maxsize=32)
def _host(handler: Handler, store: Store, queue_url: str, dead_letter_url: str) -> Callable[[Any, Any], Any]:
    # Imported here, so that a plain function's cold start doesn't pay for the pipeline.
    from postroom.consume.lambda_host import LambdaHost
    from postroom.consume.station import Station

    return LambdaHost(Station(handler, store, queue_url, dead_letter_url, Meter(store.wiring, handler.name)))


def warm_up() -> None:
    """Import the service and make the client that every message needs."""
    current_target()
    Store.from_environment(load_deployed_service().name).clients.client("dynamodb")
