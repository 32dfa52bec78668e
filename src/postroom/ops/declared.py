"""A declaration in a manifest's terms, so that it can be drawn, or set beside what is deployed."""

from postroom.core.manifest import DeployedHandler, Manifest
from postroom.core.wiring import Wiring
from postroom.service.app import Service, declaration_of
from postroom.service.handlers import Handler
from postroom.service.sources import ServiceEvents


def manifest_of(app: Service) -> Manifest:
    """With every address left empty."""
    declaration = declaration_of(app)
    handlers = declaration.handlers
    return Manifest(
        wiring=Wiring(service=declaration.name, tables=dict.fromkeys(declaration.tables, "")),
        relay="",
        handlers={name: _described(handler) for name, handler in handlers.items()},
        functions={name: "" for name in declaration.functions if name not in handlers},
    )


def _described(handler: Handler) -> DeployedHandler:
    source = handler.source
    return DeployedHandler(
        name=handler.name,
        kind=handler.kind,
        delivery=handler.delivery,
        ordered=handler.ordered,
        source=source.kind,
        event_types=handler.type_names,
        where=handler.where,
        queue_url="",
        dead_letter_url="",
        source_service=source.name
        if isinstance(source, ServiceEvents) and source.name != handler.service
        else "",
    )
