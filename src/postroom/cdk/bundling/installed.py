"""What this environment's package metadata says."""

import json
import re
from email.parser import HeaderParser
from importlib import metadata
from pathlib import Path

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name


def name_of(distribution: metadata.Distribution) -> str:
    return canonicalize_name(distribution.name)


def find(name: str) -> metadata.Distribution | None:
    # A build leaves an .egg-info folder in the project, which can shadow the real installation.
    candidates = list(metadata.distributions(name=name))
    return next((each for each in candidates if each.read_text("RECORD")), next(iter(candidates), None))


def direct_url(distribution: metadata.Distribution) -> str:
    """The path or URL that it was installed from; empty if it came from an index."""
    return str(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))


def is_editable(distribution: metadata.Distribution) -> bool:
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    return bool(origin.get("dir_info", {}).get("editable"))


def name_installed_from(url: str) -> str | None:
    plain = re.sub(r"^git\+|@[^/]+$", "", url)
    return next((each.name for each in metadata.distributions() if direct_url(each) in (url, plain)), None)


def wheel_tags(distribution: metadata.Distribution) -> set[Tag]:
    lines = HeaderParser().parsestr(distribution.read_text("WHEEL") or "").get_all("Tag", [])
    return {tag for line in lines for tag in parse_tag(line.strip())}


def recorded_files(distribution: metadata.Distribution) -> dict[str, Path]:
    """Its files under site-packages, without scripts and byte code."""
    base = Path(str(distribution.locate_file("")))
    return {
        name: base / name
        for name in map(str, distribution.files or ())
        if not name.startswith(("..", "/", "bin/")) and "__pycache__/" not in name
    }


def owner_of(module: str) -> str | None:
    """The distribution that supplies a top-level module."""
    owners = metadata.packages_distributions().get(module)
    return canonicalize_name(owners[0]) if owners else None
