"""How each queue consumer is started, and the messages that it reads."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.subjects.job import HANDLERS
from benchmarks.trials.deployment import envelope
from benchmarks.trials.rig import NOWHERE, PEERS, Rig

_MESSAGES_A_KEY = 3


@dataclass(frozen=True)
class Consumer:
    command: Sequence[str]
    handler: str = ""  # postroom's
    producer: str = ""  # the module that writes a peer's messages; the others read postroom's envelopes
    fifo: bool = False
    transactional: bool = False  # on DynamoDB
    concurrency: int = HANDLERS
    variables: Mapping[str, str] = field(default_factory=dict)  # These win over the usual environment.

    def messages(self, rig: Rig, count: int) -> Path:
        """A file for the stand-in's queue, written once a run."""
        file = rig.scratch / f"{self.producer or 'envelopes'}-{'fifo' if self.fifo else 'standard'}-{count}"
        if not file.exists():
            file.write_text("\n".join(self._lines(rig, count)))
        return file

    def _lines(self, rig: Rig, count: int) -> list[str]:
        if self.producer:
            command = [str(PEERS / "python"), "-m", self.producer, str(count)]
            bodies = subprocess.check_output(command, env=rig.environment(NOWHERE), text=True, timeout=120)
            return [f"\t{body}" for body in bodies.splitlines()]
        if not self.fifo:
            return [f"\t{envelope(number).encode()}" for number in range(count)]
        keyed = (envelope(n, f"key-{n // _MESSAGES_A_KEY}", n % _MESSAGES_A_KEY + 1) for n in range(count))
        return [f"{each.key}\t{each.encode()}" for each in keyed]


def postroom(handler: str, *, fifo: bool = False, transactional: bool = False) -> Consumer:
    command = [sys.executable, "-m", "postroom", "worker", handler]
    return Consumer(command, handler=handler, fifo=fifo, transactional=transactional)


def boto3_loop(style: str, *, fifo: bool = False) -> Consumer:
    command = [sys.executable, "-m", "benchmarks.subjects.boto3_loops", style]
    return Consumer(command, fifo=fifo, transactional=style == "transactional")


def psycopg_loop(*arguments: str, fifo: bool = False) -> Consumer:
    return Consumer([sys.executable, "-m", "benchmarks.subjects.psycopg_loop", *arguments], fifo=fifo)


def _peer(name: str, arguments: str) -> Consumer:
    module = f"benchmarks.subjects.{name}_app"
    return Consumer([str(PEERS / name), *arguments.format(module).split()], producer=module)


# Each option is in the command's own --help. None of them logs a line for each message.
PEER_CONSUMERS = {
    # gevent is what "Concurrency" advises for jobs that wait. The thread pool deletes one message at a time.
    "Celery": _peer(
        "celery",
        f"--app {{}} worker --pool gevent --concurrency {HANDLERS} --loglevel WARNING "
        "--without-gossip --without-mingle --without-heartbeat",
    ),
    "Dramatiq": _peer("dramatiq", f"{{}} --processes 1 --threads {HANDLERS}"),
    # The pool's threads are the 32 handlers. The further tasks are those being acknowledged.
    "Taskiq": _peer(
        "taskiq",
        f"worker {{}}:broker --workers 1 --max-threadpool-threads {HANDLERS} "
        f"--max-async-tasks {2 * HANDLERS} --max-prefetch {HANDLERS} --no-parse --log-level WARNING",
    ),
    "plain boto3 loop": boto3_loop("plain"),
}
