"""CDK constructs that deploy a `postroom.Service`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from postroom.cdk.brokers import KafkaCluster, MqBroker, MskCluster
    from postroom.cdk.capacity import Capacity
    from postroom.cdk.database import Database
    from postroom.cdk.messaging import Messaging
    from postroom.cdk.sizes import Size
    from postroom.cdk.sources import DeployedService
    from postroom.cdk.stack import ServiceStack

__all__ = [
    "Capacity",
    "Database",
    "DeployedService",
    "KafkaCluster",
    "Messaging",
    "MqBroker",
    "MskCluster",
    "ServiceStack",
    "Size",
]

_MODULES = {
    "Capacity": "capacity",
    "Database": "database",
    "DeployedService": "sources",
    "KafkaCluster": "brokers",
    "Messaging": "messaging",
    "MqBroker": "brokers",
    "MskCluster": "brokers",
    "ServiceStack": "stack",
    "Size": "sizes",
}


def __getattr__(name: str) -> Any:
    # Importing aws_cdk starts Node and takes seconds, which `postroom.cdk.bundling` should not pay.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name not in ("aws_cdk", "constructs"):
            raise
        raise ModuleNotFoundError(f"postroom.cdk.{name} needs postroom's `cdk` extra: install it") from error
