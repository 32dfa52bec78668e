"""A miss is reported as a miss, and work that wasn't done is not measured."""

import json
import shutil
from array import array
from pathlib import Path

import pytest

from benchmarks import report
from benchmarks.__main__ import save
from benchmarks.rows import async_handlers, postgres
from benchmarks.rows.dynamodb import BATCHED, ROWS
from benchmarks.trials.consumers import PEER_CONSUMERS
from benchmarks.trials.deployment import envelope
from benchmarks.trials.earlier_source import BEFORE_ASYNC, source_of
from benchmarks.trials.ledger import Ledger
from benchmarks.trials.relays import require_once_and_in_order
from benchmarks.trials.rig import ROOT, Rig, TrialFailed
from benchmarks.verdicts import Target, strained

SHARE = Target("share", lambda repeat: repeat["ours"]["share"], "at least", 0.95, "%")


@pytest.mark.parametrize(
    ("shares", "cells"),
    [
        ([0.5, 0.95, 0.96], ["95%", "50% to 96%", "met"]),
        ([0.99, 0.94, 0.93], ["94%", "93% to 99%", "**missed**"]),
        ([0.9499], ["94.99%", "95% to 95%", "**missed**"]),
    ],
)
def test_the_unrounded_median_decides(shares: list[float], cells: list[str]) -> None:
    judged = SHARE.judge([{"ours": {"share": each}} for each in shares])
    line = report.targets_table({"rows": {"row": {"title": "Row", "targets": [judged]}}}).splitlines()[-1]
    assert [cell.strip() for cell in line.split("|")[4:7]] == cells


@pytest.mark.parametrize("store", ["dynamodb", "postgres", "async", "streams", "first-release"])
def test_the_page_has_the_stored_figures_and_only_the_terminal_judges_them(store: str) -> None:
    results = json.loads((ROOT / "benchmarks/results.json").read_text())[store]
    page = (ROOT / "docs/performance.md").read_text()
    assert report.with_figures(page, store, results) == page
    for column in ("| Target", "| Verdict"):
        assert column in report.figures(results)
        assert column not in page


def test_saving_one_store_leaves_the_other_s_figures(tmp_path: Path) -> None:
    for file in ("benchmarks/results.json", "docs/performance.md"):
        (tmp_path / file).parent.mkdir()
        shutil.copy(ROOT / file, tmp_path / file)
    before = json.loads((ROOT / "benchmarks/results.json").read_text())
    again = before["postgres"] | {"date": "2099-01-01"}

    save(tmp_path, "postgres", again)

    assert json.loads((tmp_path / "benchmarks/results.json").read_text()) == before | {"postgres": again}
    page = (tmp_path / "docs/performance.md").read_text()
    assert page.count("2099-01-01") == 1
    assert report.with_figures(page, "dynamodb", before["dynamodb"]) == page


@pytest.mark.parametrize("faster", postgres.OUTBOX_SQS)
def test_the_relay_is_compared_with_the_faster_setting_of_its_peer(faster: str) -> None:
    repeat = {name: {"per_second": 100.0} for name in postgres.OUTBOX_SQS}
    repeat |= {faster: {"per_second": 400}, "postroom": {"per_second": 600}}
    (target,) = postgres.ROWS["sql-relay"].targets
    assert (target.judge([repeat])["median"], target.judge([repeat])["met"]) == (1.5, False)


def test_a_source_that_is_slower_than_the_earlier_one_misses() -> None:
    row = async_handlers.ROWS["async-unused"]
    repeat = {trial: {"today_ms": 110.0, "earlier_ms": 100.0} for trial in row.trials}
    judged = [target.judge([repeat]) for target in row.targets]
    assert {(each["median"], each["met"]) for each in judged} == {(1.1, False)}


def test_the_earlier_source_comes_from_the_history(tmp_path: Path) -> None:
    consume = source_of(BEFORE_ASYNC, Rig(tmp_path)) / "postroom/consume"
    assert ((consume / "invoker.py").exists(), (consume / "event_loop.py").exists()) == (True, False)
    with pytest.raises(TrialFailed, match="whole history"):
        source_of("0" * 40, Rig(tmp_path))


def test_a_relay_that_drops_repeats_or_reorders_a_row_fails_its_trial() -> None:
    events = [envelope(0, "a"), envelope(1, "b"), envelope(2, "a")]
    first, other, second = (each.id for each in events)
    require_once_and_in_order(events, {other: 1, first: 1, second: 1})
    for published, complaint in (
        ({first: 1, other: 1}, "exactly once"),
        ({first: 1, other: 2, second: 1}, "exactly once"),
        ({second: 1, other: 1, first: 1}, "out of order"),
    ):
        with pytest.raises(TrialFailed, match=complaint):
            require_once_and_in_order(events, published)


@pytest.mark.parametrize("fastest", PEER_CONSUMERS)
def test_the_no_ops_speed_is_to_the_fastest_peers_and_its_cpu_to_the_batched_loops(fastest: str) -> None:
    repeat = {name: {"per_second": 100.0, "cpu_ms": 9.0} for name in PEER_CONSUMERS}
    repeat[BATCHED] = {"per_second": 3000, "cpu_ms": 0.25}
    repeat |= {fastest: {"per_second": 500, "cpu_ms": 2}, "postroom": {"per_second": 1500, "cpu_ms": 0.5}}
    judged = [target.judge([repeat]) for target in ROWS["noop"].targets]
    assert [(each["median"], each["met"]) for each in judged] == [(3, False), (2, False)]


def test_a_busy_or_late_stand_in_is_named() -> None:
    loads = {"easy": (0.2, 0.5), "busy": (0.8, 0.5), "late": (0.2, 4)}
    repeat = {
        name: {"standin_cpu_share": cpu, "standin_overshoot_ms": ms} for name, (cpu, ms) in loads.items()
    }
    assert strained([repeat]) == ["busy", "late"]


def test_the_ledger_counts_only_work_that_ran_inside_the_window(tmp_path: Path) -> None:
    ledger = Ledger(tmp_path, 4, "even")
    (tmp_path / "ledger").write_bytes(array("d", [10.02, 10.5, 0, 11.04]).tobytes())
    assert ledger.work_between(10, 11) == pytest.approx(0.02 + 0.05 + 0.01)
    ledger.require_exactly([0, 1, 3])
    with pytest.raises(TrialFailed, match="1 messages were settled and never handled"):
        ledger.require_exactly(range(4))
