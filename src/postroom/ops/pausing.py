"""Pausing a handler: a stored flag that both hosts obey, and a consumer's event-source mapping."""

from botocore.exceptions import ClientError

from postroom.core.aws import error_code
from postroom.core.errors import Unavailable
from postroom.core.manifest import DeployedHandler
from postroom.ops.deployment import Deployment
from postroom.storage.pauses import paused_since_ms, set_paused

# "Creating" and "Updating" say nothing about which way it will end.
_ENABLED_BY_STATE = {"Enabled": True, "Enabling": True, "Disabled": False, "Disabling": False}


def pause(deployment: Deployment, handler_name: str) -> bool:
    """Stop the handler from starting messages. False if it was paused already."""
    handler = deployment.handler(handler_name)
    was_running = not is_paused(deployment, handler.name)
    # The flag first: Lambda goes on delivering for a while, and the consumer must hand those back.
    if was_running:
        set_paused(deployment.store, handler.name, True)
    _set_mapping(deployment, handler, enabled=False)
    return was_running


def resume(deployment: Deployment, handler_name: str) -> bool:
    """False if it was not paused."""
    handler = deployment.handler(handler_name)
    was_paused = is_paused(deployment, handler.name)
    # The flag last, so that a resume that fails half way still shows as paused.
    _set_mapping(deployment, handler, enabled=True)
    set_paused(deployment.store, handler.name, False)
    return was_paused


def is_paused(deployment: Deployment, handler_name: str) -> bool:
    return paused_since_ms(deployment.store, handler_name) is not None


def mapping_enabled(deployment: Deployment, handler: DeployedHandler) -> bool | None:
    """None for a worker, which has no mapping, and while Lambda is changing it."""
    if not handler.mapping_id:
        return None
    mapping = deployment.clients.call("lambda", "get_event_source_mapping", UUID=handler.mapping_id)
    return _ENABLED_BY_STATE.get(mapping["State"])


def _set_mapping(deployment: Deployment, handler: DeployedHandler, *, enabled: bool) -> None:
    if not handler.mapping_id or mapping_enabled(deployment, handler) == enabled:
        return
    try:
        deployment.clients.call(
            "lambda", "update_event_source_mapping", UUID=handler.mapping_id, Enabled=enabled
        )
    except ClientError as error:
        if error_code(error) not in ("ResourceInUseException", "ResourceConflictException"):
            raise
        raise Unavailable(
            f"Lambda is still applying an earlier change to {handler.name}'s event-source mapping: "
            "repeat this in a minute"
        ) from None
