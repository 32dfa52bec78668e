"""The chart on the performance page: every consumer beside the default mode, and then `at_least_once`."""

from collections.abc import Iterator
from html import escape

from benchmarks.report import Results
from benchmarks.verdicts import medians

_PANELS = (
    ("transactional", "per_second", "Default mode, messages a second", "{:,.0f}"),
    ("noop", "per_second", "at_least_once, no-ops a second", "{:,.0f}"),
    ("even", "share_of_limit", "50 ms jobs, share of the limit", "{:.1%}"),
)
_LABELS, _PANEL, _LONGEST_BAR, _TOP, _LINE = 150, 270, 200, 44, 26


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def _panel(left: int, title: str, values: dict[str, float], full: float, form: str) -> Iterator[str]:
    yield _text(left, 28, title, 'font-weight="600"')
    for line, (name, value) in enumerate(values.items()):
        y, width = _TOP + line * _LINE, _LONGEST_BAR * value / full
        colour = "#0969da" if name == "postroom" else "#afb8c1"
        yield f'<rect x="{left}" y="{y}" width="{width:.1f}" height="18" rx="2" fill="{colour}"/>'
        yield _text(left + width + 6, y + 14, form.format(value))


def chart(results: Results) -> str:
    names = list(results["rows"]["noop"]["repeats"][0])
    shapes = [
        _text(_LABELS - 10, _TOP + line * _LINE + 14, name, 'text-anchor="end"')
        for line, name in enumerate(names)
    ]
    for place, (row, metric, title, form) in enumerate(_PANELS):
        trials = medians(results["rows"][row]["repeats"])
        trials.setdefault("postroom", trials.get("postroom, unordered", {}))
        values = {name: trials[name][metric] for name in names}
        shapes += _panel(_LABELS + place * _PANEL, title, values, max(1, *values.values()), form)
    width, height = _LABELS + len(_PANELS) * _PANEL, _TOP + len(names) * _LINE + 34
    note = (
        f"32 handlers in one process, on {results['hardware']['cores']} cores, "
        "10 ms a call, not on AWS. In the first panel, only postroom writes anything."
    )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
            'role="img" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
            "<title>postroom's worker beside other Python consumers of SQS</title>",
            f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
            *shapes,
            _text(_LABELS, height - 14, note, 'font-size="11" fill="#59636e"'),
            "</svg>\n",
        ]
    )
