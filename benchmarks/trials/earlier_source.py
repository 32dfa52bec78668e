"""Today's source beside an earlier commit's, on the same libraries and the same service."""

import compileall
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks.trials.cold_start import cold_start
from benchmarks.trials.rig import NOWHERE, ROOT, Metrics, Rig, require

FIRST_RELEASE = "cc69dfb"
BEFORE_ASYNC = "82a9764"  # the last commit without async handlers, middleware and headers


@cache
def source_of(commit: str | None, rig: Rig) -> Path:
    """A folder with the compiled `postroom` package of a commit, or of the checkout as it is now."""
    folder = rig.scratch / f"source-{commit or 'today'}"
    if commit:
        _extract(f"{commit}:src", folder)
    else:
        shutil.copytree(ROOT / "src", folder, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(folder, quiet=1)
    command = [sys.executable, "-c", "import postroom; print(postroom.__file__)"]
    variables = replace(rig, source=folder).environment(NOWHERE)
    found = subprocess.check_output(command, cwd=rig.scratch, env=variables, text=True).strip()
    require(Path(found).is_relative_to(folder), f"the installed postroom, {found}, hides that in {folder}")
    return folder


def _extract(tree: str, folder: Path) -> None:
    folder.mkdir(parents=True)
    archive = subprocess.run(["git", "archive", tree], cwd=ROOT, capture_output=True)
    require(not archive.returncode, f"git can't read {tree}: use a clone with the whole history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


@cache
def _shop_of(commit: str, scratch: Path) -> Path:
    _extract(f"{commit}:functions", (folder := scratch / f"shop-{commit}") / "functions")
    compileall.compile_dir(folder, quiet=1)
    return folder


def cold_start_of_shop(rig: Rig, commit: str) -> Metrics:
    """That commit's shop, since today's uses what its source lacks, on today's asset and the rig's source."""
    assert rig.source is not None
    return {"ms": cold_start(rig, "postroom.consume.entry", rig.source, _shop_of(commit, rig.scratch))[0]}


def on_both_sources(
    rig: Rig, commit: str, trial: Callable[[Rig], Metrics], metric: str, turns: int
) -> Metrics:
    """The medians of one time, in milliseconds, on each source. Each goes first in every other turn."""
    plain = Rig(rig.scratch)  # The earlier source is never profiled.
    sides = {
        "today_ms": replace(rig, source=source_of(None, plain)),
        "earlier_ms": replace(plain, source=source_of(commit, plain)),
    }
    measured: dict[str, list[Metrics]] = {side: [] for side in sides}
    for turn in range(turns):
        for side in reversed(sides) if turn % 2 else sides:
            measured[side].append(trial(sides[side]))
    every = [each for side in measured.values() for each in side]
    strain = {name: max(each[name] for each in every) for name in every[0] if name.startswith("standin_")}
    return strain | {side: statistics.median(each[metric] for each in measured[side]) for side in sides}
