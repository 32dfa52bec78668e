"""A row of the table, and the measures that its targets are made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks.trials.earlier_source import on_both_sources
from benchmarks.trials.rig import Metrics, Rig
from benchmarks.verdicts import Repeat, Target

Trial = Callable[[Rig], Metrics]
Measure = Callable[[Repeat], float]


@dataclass(frozen=True)
class Row:
    title: str
    trials: Mapping[str, Trial]
    targets: Sequence[Target]
    profiled: Sequence[str]  # the trials that --profile runs
    context: Sequence[str] = ()  # trials that no target uses, which run in the first repeat only


def value(trial: str, metric: str) -> Measure:
    return lambda repeat: repeat[trial][metric]


def ratio(trial: str, other: str, metric: str) -> Measure:
    return lambda repeat: repeat[trial][metric] / repeat[other][metric]


def beside_commit(commit: str, title: str, trials: Mapping[str, tuple[Trial, str, int]], most: float) -> Row:
    """A row that divides today's times by a commit's. Each trial comes with its metric and its turns."""

    def to_earlier(name: str) -> Measure:
        return lambda repeat: repeat[name]["today_ms"] / repeat[name]["earlier_ms"]

    both: dict[str, Trial] = {
        name: partial(on_both_sources, commit=commit, trial=trial, metric=metric, turns=turns)
        for name, (trial, metric, turns) in trials.items()
    }
    targets = [Target(name, to_earlier(name), "at most", most) for name in trials]
    return Row(f"{title}, to commit {commit}", both, targets, list(trials))
