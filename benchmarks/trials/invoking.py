"""A warm Lambda function: one process, invoked again and again."""

import json
import statistics
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from benchmarks.standin.control import StandIn, strain
from benchmarks.standin.errors import Json
from benchmarks.trials.rig import Metrics, Rig, Subject


class Function:
    def __init__(self, subject: Subject, aws: StandIn) -> None:
        self._subject = subject
        self._aws = aws
        self._seconds: list[float] = []
        self._spans: list[tuple[Json, Json]] = []

    def invoke(self, event: Json, *, timed: bool) -> None:
        before = self._aws.snapshot()
        print(json.dumps(event), file=self._subject.process.stdin, flush=True)
        seconds, result = json.loads(self._subject.answer())
        after = self._aws.snapshot()
        if result and result.get("batchItemFailures"):
            raise self._subject.failure("the function reported failures")
        if timed:
            self._seconds.append(seconds)
            self._spans.append((before, after))

    def metrics(self) -> Metrics:
        calls = sum(after["replies"] - before["replies"] for before, after in self._spans)
        return strain(*self._spans) | {
            "batch_ms": 1000 * statistics.median(self._seconds),
            "calls_a_batch": calls / len(self._spans),
        }


@contextmanager
def function(rig: Rig, aws: StandIn, entry: str, variables: Mapping[str, str]) -> Iterator[Function]:
    command = [sys.executable, "-m", "benchmarks.subjects.warm_runtime", entry]
    with rig.start(command, aws.url, variables) as subject:
        yield Function(subject, aws)
