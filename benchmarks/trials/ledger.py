"""The harness's side of the ledger: which jobs ran, and when each ended."""

from array import array
from collections.abc import Iterable
from pathlib import Path

from benchmarks.subjects import job
from benchmarks.trials.rig import require


class Ledger:
    def __init__(self, folder: Path, size: int, kind: str = "noop") -> None:
        self._file = folder / "ledger"
        self._file.write_bytes(bytes(8 * size))
        self._kind = kind
        self.environment = {job.LEDGER: str(self._file), job.JOB: kind}

    def ends(self) -> dict[int, float]:
        return {number: end for number, end in enumerate(array("d", self._file.read_bytes())) if end}

    def require_exactly(self, numbers: Iterable[int]) -> None:
        ran, expected = self.ends().keys(), set(numbers)
        require(
            ran == expected,
            f"{len(expected - ran)} messages were settled and never handled, "
            f"and {len(ran - expected)} were handled and never settled",
        )

    def ended_between(self, start: float, stop: float) -> int:
        return sum(start < end <= stop for end in self.ends().values())

    def work_between(self, start: float, stop: float) -> float:
        """Seconds of jobs' nominal time. One that straddles an edge counts for the part inside."""
        return sum(
            max(0.0, min(end, stop) - max(end - job.seconds_of(number, self._kind), start))
            for number, end in self.ends().items()
        )
