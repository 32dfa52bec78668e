"""Reliable messaging on AWS: a transactional outbox and inbox behind plain Python handlers."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from postroom._api import *  # noqa: F403
else:
    # Loaded on first use: the container's health check and the pytest plugin must not pay for boto3.
    def __getattr__(name: str) -> object:
        if name[:1].isupper() or name == "__all__":
            api = import_module("postroom._api")
            if hasattr(api, name):
                return getattr(api, name)
        raise AttributeError(f"module 'postroom' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))
