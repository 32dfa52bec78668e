"""From repeated measurements to met or missed."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

# One repeat of one row: each trial's metrics.
Repeat = Mapping[str, Mapping[str, float]]

# Past either of these the stand-in may have held a subject back.
MOST_CPU_SHARE = 0.5
MOST_OVERSHOOT_MS = 2.0


@dataclass(frozen=True)
class Target:
    what: str
    measure: Callable[[Repeat], float]
    bound: Literal["at least", "at most", "under"]
    limit: float
    unit: str = "x"

    def holds(self, value: float) -> bool:
        return {"at least": value >= self.limit, "at most": value <= self.limit, "under": value < self.limit}[
            self.bound
        ]

    def judge(self, repeats: Sequence[Repeat]) -> dict[str, Any]:
        """A ratio is taken within a repeat, whose trials ran back to back. The median decides, unrounded."""
        values = [self.measure(repeat) for repeat in repeats]
        median = statistics.median(values)
        return {
            "what": self.what,
            "bound": self.bound,
            "limit": self.limit,
            "unit": self.unit,
            "values": values,
            "median": median,
            "met": self.holds(median),
        }


def medians(repeats: Sequence[Repeat]) -> dict[str, dict[str, float]]:
    """Each trial's metrics, over the repeats that it ran in."""
    return {
        trial: {
            name: statistics.median(repeat[trial][name] for repeat in repeats if trial in repeat)
            for name in metrics
        }
        for trial, metrics in repeats[0].items()
    }


def strained(repeats: Sequence[Repeat]) -> list[str]:
    """The trials whose figures may be the stand-in's, not the subject's."""
    return [
        trial
        for trial, metrics in medians(repeats).items()
        if metrics.get("standin_cpu_share", 0) > MOST_CPU_SHARE
        or metrics.get("standin_overshoot_ms", 0) > MOST_OVERSHOOT_MS
    ]
