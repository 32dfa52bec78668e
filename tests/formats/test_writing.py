"""Today's code writes what the samples show, so that the release before it can read it during a deploy."""

import json
import re

import pytest

from tests.formats.archive import SAMPLES, open_archive
from tests.formats.story import tell

RETIRED = ()  # shapes that are still opened, and no longer written
NAMES = sorted(file.stem for file in SAMPLES.glob("*.json") if file.stem not in RETIRED)
RANDOM = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}")
# Only the digits that depend on when a step ran: a time in another unit still differs.
TIMES = re.compile(r"\b17\d{8}(\d{3})?\b|\b2026-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}")


@pytest.fixture(scope="module")
def written_and_stored():
    with open_archive() as archive:
        return tell(archive), {name: archive.sample(name) for name in NAMES}


def shape(value, name=""):
    """All but the ids, tokens and times, which keep their lengths, and what is free to vary."""
    if name in ("traceback", "shard"):
        return list(value)
    if isinstance(value, dict):
        return {name: shape(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(shape, value))
    if not isinstance(value, str) or value.startswith("0000"):  # a sequence
        return value
    if value.startswith("{"):
        return "JSON", shape(json.loads(value))
    return TIMES.sub(blanked, RANDOM.sub(blanked, value))


def blanked(found):
    return "?" * len(found[0])


def test_every_format_has_a_sample(written_and_stored):
    written, stored = written_and_stored
    assert sorted(written) == sorted(stored)


@pytest.mark.parametrize("name", NAMES)
def test_the_shape_is_the_sample_s(written_and_stored, name):
    written, stored = written_and_stored
    assert shape(written[name]) == shape(stored[name])


def test_the_reference_names_every_stored_attribute():
    reference = (SAMPLES.parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")
    names = {
        name
        for file in SAMPLES.glob("*.json")
        if not file.name.startswith("queue-")
        for name in json.loads(file.read_bytes())
    }
    assert sorted(name for name in names if f"`{name}`" not in reference) == []
