"""What a project's own files say about its bundle: dependencies, and `[tool.postroom.bundle]`."""

import codecs
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from postroom.cdk.bundling.errors import BundlingError
from postroom.cdk.bundling.installed import name_installed_from

_SETTINGS = ("include", "exclude", "provided")
_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[\s=]*(.*)")


@dataclass(frozen=True)
class Project:
    root: Path
    name: str  # empty if it has none
    requirements: list[Requirement]
    include: list[str]  # paths that no import statement leads to
    exclude: list[str]  # patterns of the project's files to leave out
    provided: frozenset[str]  # distributions that a layer or the worker's own image supplies


def read_project(start: Path) -> Project:
    """The nearest project at or above `start`."""
    markers = ("pyproject.toml", "requirements.txt")
    root = next((at for at in (start, *start.parents) if any((at / m).is_file() for m in markers)), start)
    pyproject, listing = (root / marker for marker in markers)
    document = _read_toml(pyproject) if pyproject.is_file() else {}
    if "dependencies" in document.get("project", {}):
        lines = _texts(document["project"], "dependencies", pyproject)
        requirements = [_requirement(line, pyproject) for line in lines]
    else:
        requirements = list(_read_requirements(listing, ())) if listing.is_file() else []
    settings = document.get("tool", {}).get("postroom", {}).get("bundle", {})
    if not isinstance(settings, dict) or set(settings) - set(_SETTINGS):
        raise BundlingError(
            f"{pyproject}: [tool.postroom.bundle] takes only {', '.join(_SETTINGS)}, not {settings!r}"
        )
    include, exclude, provided = (_texts(settings, key, pyproject) for key in _SETTINGS)
    name = str(document.get("project", {}).get("name", ""))
    return Project(root, name, requirements, include, exclude, frozenset(map(canonicalize_name, provided)))


def _read_text(file: Path) -> str:
    try:
        data = file.read_bytes()
        # PowerShell's `pip freeze > requirements.txt` writes UTF-16.
        return data.decode("utf-16" if data[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise BundlingError(f"can't read {file}: {error}") from None


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise BundlingError(f"{file} is not valid TOML: {error}") from None


def _texts(table: dict[str, Any], key: str, file: Path) -> list[str]:
    value = table.get(key, [])
    if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
        raise BundlingError(f"{file}: {key} must be a list of strings, not {value!r}")
    return value


def _requirement(line: str, file: Path) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement:
        raise BundlingError(
            f"{file}: can't tell which package {line!r} is: write `name>=version`, or `name @ URL`"
        ) from None


def _read_requirements(file: Path, including: tuple[Path, ...]) -> Iterator[Requirement]:
    if file.resolve() in including:
        return
    for raw in re.sub(r"\\\r?\n", " ", _read_text(file)).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash[= ].*", "", raw).strip()
        if option := _OPTION.fullmatch(line):
            flag, line = option.groups()
            if flag in ("-r", "--requirement"):
                yield from _read_requirements(file.parent / line, (*including, file.resolve()))
            if flag not in ("-e", "--editable"):
                continue  # the rest say where to find packages, and these are installed already
        if line:
            yield _requirement(_named(line, file.parent), file)


def _named(line: str, folder: Path) -> str:
    """Turn a bare path or URL into the name of what was installed from it."""
    located = re.fullmatch(r"((?:[.~/]|[\w.+-]+[:/\\]|\S+\.whl)[^\[#]*)(?:#[^\[]*)?(\[.*\])?", line)
    if not located:
        return line
    place, extras = located.groups("")
    url = place if "://" in place else (folder / Path(place).expanduser()).resolve().as_uri()
    name = name_installed_from(url)
    return name + extras if name else line
