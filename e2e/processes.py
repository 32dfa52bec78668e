"""Child processes and waiting, for the end-to-end checks."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

_T = TypeVar("_T")

ROOT = Path(__file__).parent.parent
_STARTED = time.monotonic()


class CheckFailed(Exception):
    pass


def passed(what: str) -> None:
    print(f"ok  {time.monotonic() - _STARTED:4.0f} s  {what}", flush=True)


def expect(what: str, actual: object, wanted: object) -> None:
    if actual != wanted:
        raise CheckFailed(f"{what}: expected {wanted!r}, found {actual!r}")


def wait_for(what: str, probe: Callable[[], _T | None], seconds: float) -> _T:
    give_up_at = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > give_up_at:
            raise CheckFailed(f"waited {seconds:g} s for {what}")
        time.sleep(0.25)
    return result


@contextmanager
def running(
    command: Sequence[str | Path], environment: Mapping[str, str], log: Path, folder: Path = ROOT
) -> Iterator[subprocess.Popen[bytes]]:
    """A process in a group of its own, which ends with the block, children and all."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def finish(process: subprocess.Popen[bytes], what: str, seconds: float = 300) -> None:
    try:
        expect(f"the exit status of {what}", process.wait(seconds), 0)
    except subprocess.TimeoutExpired:
        raise CheckFailed(f"{what} was still running after {seconds:g} s") from None
