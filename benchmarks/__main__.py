"""Measure postroom beside its peers. With no --only, each measured group's figures are rewritten."""

import argparse
import json
import signal
import sys
import tempfile
import time
from datetime import date
from itertools import product
from pathlib import Path

import psutil

from benchmarks import machine, report
from benchmarks.chart import chart
from benchmarks.profiling import profile
from benchmarks.rows import async_handlers, console, dynamodb, erasure, first_release, forwarder, postgres
from benchmarks.rows.row import Row
from benchmarks.trials.rig import PEERS, ROOT, Metrics, Rig, TrialFailed

_PROFILES = Path("benchmarks", "profiles")
_GROUPS = {
    "dynamodb": dynamodb.ROWS,
    "first-release": first_release.ROWS,
    "postgres": postgres.ROWS,
    "async": async_handlers.ROWS,
    "streams": forwarder.ROWS,
    "erasure": erasure.ROWS,
    "console": console.ROWS,
}
_GROUP_OF_ROW = {name: group for group, rows in _GROUPS.items() for name in rows}


def _repeat(name: str, row: Row, rig: Rig, number: int) -> dict[str, Metrics]:
    trials = [trial for trial in row.trials if not (number and trial in row.context)]
    measured = {}
    # Every other repeat runs backwards, so that a drift in the machine's speed favours nobody.
    for trial in reversed(trials) if number % 2 else trials:
        print(f"repeat {number + 1}: {name}: {trial}", file=sys.stderr, flush=True)
        measured[trial] = {metric: round(value, 5) for metric, value in row.trials[trial](rig).items()}
    return {trial: measured[trial] for trial in trials}


def _measure(group: str, rows: dict[str, Row], repeats: int, rig: Rig) -> report.Results:
    busy, started = psutil.cpu_percent(1) / 100, time.monotonic()
    measured: dict[str, list[dict[str, Metrics]]] = {name: [] for name in rows}
    longest = dict.fromkeys(rows, 0)
    for number, (name, row) in product(range(repeats), rows.items()):
        began = time.monotonic()
        measured[name].append(_repeat(name, row, rig, number))
        longest[name] = max(longest[name], round(time.monotonic() - began))
    return machine.describe(group) | {
        "date": date.today().isoformat(),
        "repeats": repeats,
        "seconds": round(time.monotonic() - started),
        "busy_before": round(busy, 2),
        "rows": {
            name: {
                "title": row.title,
                "seconds": longest[name],
                "targets": [target.judge(measured[name]) for target in row.targets],
                "repeats": measured[name],
            }
            for name, row in rows.items()
        },
    }


def _profile(name: str, scratch: Path) -> str:
    return profile(_GROUPS[_GROUP_OF_ROW[name]][name], scratch, start_up=name.endswith("cold-start"))


def _profile_misses(results: report.Results, scratch: Path) -> None:
    for name, row in results["rows"].items():
        file = _PROFILES / f"{name}.txt"
        (ROOT / file).unlink(missing_ok=True)
        if not all(target["met"] for target in row["targets"]):
            print(f"profiling {name}, which missed a target", file=sys.stderr, flush=True)
            (ROOT / _PROFILES).mkdir(exist_ok=True)
            (ROOT / file).write_text(_profile(name, scratch))
            row["profile"] = file.as_posix()


def save(root: Path, group: str, results: report.Results) -> None:
    """Rewrite one group's figures in the checkout at `root`, and leave the others as they are."""
    stored, page = root / "benchmarks" / "results.json", root / "docs" / "performance.md"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {group: results}, indent=1) + "\n")
    page.write_text(report.with_figures(page.read_text(), group, results))
    if group == "dynamodb":
        (root / "docs" / "benchmark.svg").write_text(chart(results))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--group", "--store", choices=_GROUPS, help="run only this group's rows")
    which.add_argument("--only", choices=_GROUP_OF_ROW, help="run this row, and store nothing")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="default 3")
    parser.add_argument("--profile", action="store_true", help="profile postroom on that row instead")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.profile and not options.only:
        parser.error("--profile needs --only")
    if not (PEERS / "python").exists():
        parser.error("the peers are not installed: run `make bench-setup`")
    return options


def main() -> None:
    options = _options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # by an exception, so that the subjects are ended
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if options.profile:
            print(_profile(options.only, scratch))
            return
        chosen = options.group or _GROUP_OF_ROW.get(options.only)
        for group in [chosen] if chosen else _GROUPS:
            rows = {name: row for name, row in _GROUPS[group].items() if options.only in (None, name)}
            results = _measure(group, rows, options.repeats, Rig(scratch))
            print(report.figures(results), end="\n\n", flush=True)
            if not options.only:
                try:
                    _profile_misses(results, scratch)
                finally:
                    save(ROOT, group, results)


if __name__ == "__main__":
    try:
        main()
    except TrialFailed as failure:
        sys.exit(f"The trial failed: {failure}")
