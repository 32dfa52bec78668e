"""Measure postroom beside its peers. With no --only, the results, the chart and the docs are rewritten."""

import argparse
import json
import shutil
import signal
import sys
import tempfile
import time
from datetime import date
from pathlib import Path

import psutil

from benchmarks import machine, report
from benchmarks.chart import chart
from benchmarks.profiling import profile
from benchmarks.rows import ROWS, Row
from benchmarks.trials.rig import PEERS, ROOT, Metrics, Rig, TrialFailed

_PROFILES = Path("benchmarks", "profiles")


def _repeat(name: str, row: Row, rig: Rig, number: int) -> dict[str, Metrics]:
    trials = [trial for trial in row.trials if not (number and trial in row.context)]
    measured = {}
    # Every other repeat runs backwards, so that a drift in the machine's speed favours nobody.
    for trial in reversed(trials) if number % 2 else trials:
        print(f"repeat {number + 1}: {name}: {trial}", file=sys.stderr, flush=True)
        measured[trial] = {metric: round(value, 5) for metric, value in row.trials[trial](rig).items()}
    return {trial: measured[trial] for trial in trials}


def _measure(rows: dict[str, Row], repeats: int, rig: Rig) -> report.Results:
    busy, started = psutil.cpu_percent(1) / 100, time.monotonic()
    rounds = [{name: _repeat(name, row, rig, n) for name, row in rows.items()} for n in range(repeats)]
    measured = {name: [each[name] for each in rounds] for name in rows}
    return machine.describe() | {
        "date": date.today().isoformat(),
        "repeats": repeats,
        "seconds": round(time.monotonic() - started),
        "busy_before": round(busy, 2),
        "rows": {
            name: {
                "title": row.title,
                "targets": [target.judge(measured[name]) for target in row.targets],
                "repeats": measured[name],
            }
            for name, row in rows.items()
        },
    }


def _profile(name: str, scratch: Path) -> str:
    return profile(ROWS[name], scratch, start_up=name == "cold-start")


def _profile_misses(results: report.Results, scratch: Path) -> None:
    shutil.rmtree(ROOT / _PROFILES, ignore_errors=True)
    for name, row in results["rows"].items():
        if not all(target["met"] for target in row["targets"]):
            print(f"profiling {name}, which missed a target", file=sys.stderr, flush=True)
            file = _PROFILES / f"{name}.txt"
            (ROOT / _PROFILES).mkdir(exist_ok=True)
            (ROOT / file).write_text(_profile(name, scratch))
            row["profile"] = file.as_posix()


def _store(results: report.Results) -> None:
    (ROOT / "benchmarks" / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (ROOT / "docs" / "benchmark.svg").write_text(chart(results))
    page = ROOT / "docs" / "performance.md"
    page.write_text(report.with_figures(page.read_text(), results))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=ROWS, help="run this row, and store nothing")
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
        rows = {options.only: ROWS[options.only]} if options.only else ROWS
        results = _measure(rows, options.repeats, Rig(scratch))
        print(report.figures(results), flush=True)
        if not options.only:
            try:
                _profile_misses(results, scratch)
            finally:
                _store(results)


if __name__ == "__main__":
    try:
        main()
    except TrialFailed as failure:
        sys.exit(f"The trial failed: {failure}")
