"""The CloudFormation templates that a sandbox is built from: synthesized by CDK, and cached on disk."""

import dataclasses
import hashlib
import json
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from enum import Enum
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import postroom
from postroom.cdk.bundling.cache import cached
from postroom.cdk.bundling.errors import BundlingError
from postroom.errors import DeclarationError
from postroom.model.event import Event, type_names
from postroom.service.active_hours import ActiveHours
from postroom.service.app import Service, declaration_of
from postroom.service.loading import reference_to
from postroom.service.schedule import Schedule
from postroom.testing.emulator.calls import Json
from postroom.testing.errors import SandboxError

LOCAL_APPS = "_postroom_sandbox_apps"

BuildStacks = Callable[[Any], object]

_FILE = "templates.json"
_SOURCE_PACKAGES = ("cdk", "config", "model", "service", "telemetry", "util")
_SOURCE_FILES = (
    "aws/payloads.py",
    "limits.py",
    "storage/dynamodb/schema.py",
    "storage/records.py",
    "testing/cloudformation/synthesis.py",
)


class _Uncacheable(Exception):
    """Something that shapes the template has no stable description."""


def references_to(services: Sequence[Service]) -> dict[str, str]:
    """How deployed code imports each service. One that no module holds is put in a module of ours."""
    references = {}
    for service in services:
        try:
            references[service.name] = reference_to(service)
        except DeclarationError:
            module = sys.modules.setdefault(LOCAL_APPS, types.ModuleType(LOCAL_APPS))
            setattr(module, service.name, service)
            references[service.name] = f"{LOCAL_APPS}:{service.name}"
    return references


def templates_for(
    services: Sequence[Service],
    references: dict[str, str],
    options: Mapping[str, object],
    build: BuildStacks | None,
) -> dict[str, Json]:
    """Each stack's template, by the stack's name."""

    def synthesized() -> dict[str, Json]:
        try:
            from postroom.testing.cloudformation.synthesis import synthesize  # importing CDK takes seconds
        except FileNotFoundError as error:
            raise SandboxError("the sandbox synthesizes with CDK, which needs Node.js: install it") from error
        return synthesize(services, references, options, build)

    def write(folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(synthesized()))

    if not build:
        with suppress(_Uncacheable, BundlingError):  # doing without the cache only costs time
            key = _fingerprint(services, references, options)
            return dict(json.loads((cached("templates", key, write) / _FILE).read_bytes()))
    return synthesized()


def _fingerprint(services: Sequence[Service], references: Json, options: Mapping[str, object]) -> str:
    inputs = [_source_digest(), references, _described([*map(declaration_of, services), options])]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def _described(value: object) -> object:
    """As JSON, all of `value` that CDK can see. A handler's code is no part of that."""
    match value:
        case None | str() | int() | float():
            return value
        case timedelta() | Enum() | ActiveHours() | Path():
            return repr(value)
        case Service():
            return ["service", value.name]
        case Schedule():
            return [value.id, value.module]
        case type() if issubclass(value, Event):
            fields = {name: repr(field.annotation) for name, field in value.model_fields.items()}
            return [type_names(value), fields]
        case type():
            return value.__qualname__
        case Mapping():
            return [[_described(key), _described(each)] for key, each in value.items()]
        case set() | frozenset():
            return sorted(json.dumps(_described(each)) for each in value)
        case list() | tuple():
            return [_described(each) for each in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = {
            each.name: getattr(value, each.name)
            for each in dataclasses.fields(value)
            if each.name not in ("call", "decode", "middleware", "on_publish")
        }
        return [type(value).__name__, _described(parts)]
    raise _Uncacheable


@cache
def _source_digest() -> str:
    root = Path(postroom.__file__).parent
    files = [file for package in _SOURCE_PACKAGES for file in sorted((root / package).rglob("*.py"))]
    digest = hashlib.sha256(f"{version('aws-cdk-lib')} {sys.version_info[:2]}".encode())
    for file in (*files, *(root / name for name in _SOURCE_FILES)):
        digest.update(file.read_bytes())
    return digest.hexdigest()
