"""What a developer waits for: a command in a new process, and a test whose template is cached."""

import os
import statistics
import sys
import time

from benchmarks.standin.control import stand_in
from benchmarks.trials.deployment import WIRING, create_tables
from benchmarks.trials.rig import NOWHERE, Metrics, Rig
from postroom.config.manifest import DeployedHandler, Manifest

_COMMANDS = 5
_HANDLERS = 5


def status_commands(rig: Rig) -> Metrics:
    """`postroom status` on an idle service, from the start of its process to the end."""
    seconds = []
    with stand_in() as aws:
        create_tables(aws)
        queue, names = aws.queue_url("jobs.fifo"), [f"handler_{number}" for number in range(_HANDLERS)]
        handlers = {
            name: DeployedHandler(name, "worker", "transactional", True, "service", [], queue, queue)
            for name in names
        }
        aws.ask("deploy", outputs=Manifest(WIRING, "stream", handlers, {}).outputs())
        for _ in range(_COMMANDS):
            started = time.perf_counter()
            with rig.start([sys.executable, "-m", "postroom", "status"], aws.url, {}) as subject:
                failed = subject.process.wait()
                seconds.append(time.perf_counter() - started)
                if failed or names[-1] not in subject.log.read_text():
                    raise subject.failure("`postroom status` did not list the handlers")
    return {"median_ms": 1000 * statistics.median(seconds)}


def warm_tests(rig: Rig) -> Metrics:
    command = [sys.executable, "-c", "from benchmarks.subjects.warm_test import main; main()"]
    with rig.start(command, NOWHERE, {"PATH": os.environ["PATH"]}) as subject:  # CDK needs Node.js.
        return {"median_ms": 1000 * statistics.median(map(float, subject.answer().split()))}
