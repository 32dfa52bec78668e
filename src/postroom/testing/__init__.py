"""Testing a service: on a local AWS built from its stack, under every fault, or one handler alone."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Box", "SandboxError", "sandbox"]

if TYPE_CHECKING:
    from postroom.testing.box import Box
    from postroom.testing.errors import SandboxError
    from postroom.testing.opening import sandbox
else:
    # Loaded on first use: pytest imports the plugin in every project, and `run_handler` needs no moto.
    _HOMES = {"Box": "box", "SandboxError": "errors", "sandbox": "opening"}

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
