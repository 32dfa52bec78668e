"""What every trial runs on: a scratch folder, a sealed environment, and processes that never outlive it."""

import os
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import psutil

from benchmarks.standin.tls import certificates

ROOT = Path(__file__).parents[2]
PEERS = ROOT / ".venv-bench" / "bin"
NOWHERE = "http://127.0.0.1:9"
_PATIENCE_SECONDS = 120

Metrics = dict[str, float]


class TrialFailed(Exception):
    """A subject did not do the work, so its time means nothing."""


def require(fact: object, complaint: str) -> None:
    if not fact:
        raise TrialFailed(complaint)


@dataclass(frozen=True)
class Subject:
    process: "subprocess.Popen[str]"
    log: Path
    answers: TextIO

    def answer(self) -> str:
        """The next line that it writes to the descriptor named in BENCH_ANSWERS."""
        ready, _, _ = select.select([self.answers], [], [], _PATIENCE_SECONDS)
        if not (ready and (line := self.answers.readline())):
            raise self.failure("a subject gave no answer")
        return line

    def tree(self) -> list[psutil.Process]:
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def cpu_seconds(self) -> float:
        # User and system time, of each process and of its children that have ended.
        return sum(sum(each.cpu_times()[:4]) for each in self.tree())

    def memory_bytes(self) -> int:
        return sum(each.memory_info().rss for each in self.tree())

    def failure(self, what: str) -> TrialFailed:
        return TrialFailed(f"{what}. Its output ends:\n{self.log.read_text()[-3000:]}")


@dataclass(frozen=True)
class Rig:
    scratch: Path
    profiler: Callable[[], Sequence[str]] | None = None  # gives a command to run each subject under
    source: Path | None = None  # a folder with the `postroom` package to use instead of the installed one

    def environment(self, endpoint: str) -> dict[str, str]:
        """Nothing is inherited, so no subject can find an account, a proxy or another endpoint."""
        return {
            "PATH": os.defpath,
            "HOME": str(self.scratch),
            "TMPDIR": str(self.scratch),
            "PYTHONPATH": f"{self.source}:{ROOT}" if self.source else str(ROOT),
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_CA_BUNDLE": certificates().authority,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @contextmanager
    def start(self, command: Sequence[str], endpoint: str, variables: Mapping[str, str]) -> Iterator[Subject]:
        reading, writing = os.pipe()
        with (
            open(reading) as answers,
            tempfile.NamedTemporaryFile(dir=self.scratch, suffix=".log") as log,
            subprocess.Popen(
                [*(self.profiler() if self.profiler else ()), *command],
                cwd=self.scratch,
                env=self.environment(endpoint) | dict(variables) | {"BENCH_ANSWERS": str(writing)},
                pass_fds=[writing],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                text=True,
            ) as process,
        ):
            os.close(writing)
            subject = Subject(process, Path(log.name), answers)
            try:
                yield subject
            finally:
                self._end(subject)

    def _end(self, subject: Subject) -> None:
        """Killed, since an orderly stop waits out a long poll. A profiler is left to write its file."""
        if subject.process.poll() is None:
            for each in subject.tree()[1 if self.profiler else 0 :]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        try:
            subject.process.wait(30)
        finally:
            subject.process.kill()


def wait_until(done: Callable[[], object], what: str, subjects: Sequence[Subject]) -> None:
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while not done():
        for subject in subjects:
            if subject.process.poll() is not None:
                raise subject.failure(f"a subject exited before {what}")
        if time.monotonic() > give_up_at:
            raise subjects[0].failure(f"{_PATIENCE_SECONDS} s passed before {what}")
        time.sleep(0.05)
