"""The results as Markdown tables, for the terminal and for docs/performance.md."""

from collections.abc import Sequence
from typing import Any

from benchmarks import verdicts

Results = dict[str, Any]

_START, _END = "<!-- {} figures: written by make bench -->", "<!-- end of figures -->"
_COLUMNS = {
    "per_second": ("Messages/s", "{:,.0f}"),
    "share_of_limit": ("Of the limit", "{:.1%}"),
    "cpu_ms": ("CPU ms a message", "{:.2f}"),
    "sqs_calls": ("SQS calls", "{:.2f}"),
    "dynamodb_calls": ("DynamoDB calls", "{:.2f}"),
    "inbox_write_units": ("Inbox W", "{:.1f}"),
    "ms_a_message": ("ms a message", "{:.3f}"),
    "seconds": ("Seconds", "{:.2f}"),
    "memory_mb": ("Peak MB", "{:.1f}"),
    "batch_ms": ("ms a batch", "{:,.1f}"),
    "calls_a_batch": ("Calls a batch", "{:.1f}"),
    "median_ms": ("Median, ms", "{:.0f}"),
    "longest_ms": ("Longest, ms", "{:.0f}"),
    "overview_calls": ("Overview, calls", "{:.0f}"),
    "overview_ms": ("Overview, ms", "{:.0f}"),
    "letters_calls": ("Letters, calls", "{:.0f}"),
    "letters_ms": ("Letters, ms", "{:.0f}"),
    "asset_ms": ("Asset, ms", "{:.0f}"),
    "script_ms": ("Script, ms", "{:.0f}"),
    "today_ms": ("This source, ms", "{:.3f}"),
    "earlier_ms": ("Earlier source, ms", "{:.3f}"),
    "standin_cpu_share": ("Stand-in CPU", "{:.0%}"),
    "standin_overshoot_ms": ("Overshoot, ms", "{:.1f}"),
}


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)


def _amount(value: float, unit: str, digits: int = 3) -> str:
    return f"{100 * value if unit == '%' else value:.{digits}g}{unit}"


def _range(target: Results) -> str:
    unit, values = target["unit"], target["values"]
    return f"{_amount(min(values), unit)} to {_amount(max(values), unit)}"


def _measured(target: Results) -> str:
    """With more digits where rounding would make a miss look like the target."""
    text = _amount(target["median"], target["unit"])
    misleading = not target["met"] and text == _amount(target["limit"], target["unit"])
    return _amount(target["median"], target["unit"], 6) if misleading else text


def targets_table(results: Results) -> str:
    lines = [["Work", "Measure", "Target", "Measured", "Range", "Verdict"]]
    for row in results["rows"].values():
        for number, target in enumerate(row["targets"]):
            lines.append(
                [
                    "" if number else row["title"],
                    target["what"],
                    f"{target['bound']} {_amount(target['limit'], target['unit'])}",
                    _measured(target),
                    _range(target),
                    "met" if target["met"] else "**missed**",
                ]
            )
    return _table(lines)


def _summary_table(results: Results) -> str:
    lines = [["Work", "Measure", "Median", "Range"]]
    for row in results["rows"].values():
        for number, target in enumerate(row["targets"]):
            median = _amount(target["median"], target["unit"])
            lines.append(["" if number else row["title"], target["what"], median, _range(target)])
    return _table(lines)


def _trials_table(row: Results) -> str:
    trials = verdicts.medians(row["repeats"])
    shown = {name: column for name, column in _COLUMNS.items() if any(name in t for t in trials.values())}
    if "per_second" in shown:
        shown.pop("ms_a_message", None)  # It is only the inverse.
    lines = [[row["title"], *(heading for heading, _ in shown.values())]]
    for trial, metrics in trials.items():
        cells = (form.format(metrics[name]) if name in metrics else "" for name, (_, form) in shown.items())
        lines.append([trial, *cells])
    return _table(lines)


def _stand_in_verdict(results: Results) -> str:
    bounds = f"{verdicts.MOST_CPU_SHARE:.0%} of a core or {verdicts.MOST_OVERSHOOT_MS:g} ms of mean overshoot"
    strained = [
        f"{name} ({trial})"
        for name, row in results["rows"].items()
        for trial in verdicts.strained(row["repeats"])
    ]
    if strained:
        return f"**The stand-in passed {bounds}, and may have held these back:** {'; '.join(strained)}."
    return f"The stand-in was not the bottleneck: in no trial did it pass {bounds}."


def _setting(results: Results) -> str:
    hardware = results["hardware"]
    ours, theirs = (
        ", ".join(f"{name} {version}" for name, version in results[each].items())
        for each in ("versions", "peer_versions")
    )
    peers = f" The peers' environment: {theirs}." if theirs else ""
    return (
        f"Medians of {results['repeats']}, measured on {results['date']} in {results['seconds']} s on "
        f"{hardware['cores']} cores ({hardware['processor']}, {hardware['system']}), which were "
        f"{results['busy_before']:.0%} busy beforehand. {ours}.{peers}"
    )


def _figures(results: Results, summary: str) -> str:
    trials = [_trials_table(row) for row in results["rows"].values()]
    return "\n\n".join([_setting(results), summary, _stand_in_verdict(results), *trials])


def figures(results: Results) -> str:
    """The report for the terminal, which sets each measure beside its target."""
    seconds = ", ".join(f"{name} {row['seconds']}" for name, row in results["rows"].items())
    figures = _figures(results, targets_table(results))
    return f"{figures}\n\nThe longest repeat of each row, in seconds: {seconds}."


def with_figures(page: str, group: str, results: Results) -> str:
    """The page with one group's figures replaced. It gets what was measured, without targets or verdicts."""
    marker = _START.format(group)
    before, start, rest = page.partition(marker)
    _, end, after = rest.partition(_END)
    if not (start and end):
        raise ValueError(f"the page has lost its markers: put back {marker} and {_END}")
    return f"{before}{marker}\n\n{_figures(results, _summary_table(results))}\n\n{_END}{after}"
