"""A service for worker processes. Its jobs talk to the test through files."""

import os
import signal
import time
from pathlib import Path

from postroom import Event, Service

app = Service("jobs")
results = app.table("results", partition_key="name")


class Job(Event):
    name: str
    folder: Path
    gated: bool = False  # runs until the folder has a file named "gate"
    deadly: bool = False
    seconds: float = 0


class Capped(Job):
    pass


def work(event, tx):
    with (event.folder / "runs").open("a") as runs:
        runs.write(f"{event.name} {tx.message.attempt} {os.getpid()}\n")
    time.sleep(event.seconds)
    if event.deadly:
        os.kill(os.getpid(), signal.SIGKILL)
    while event.gated and not (event.folder / "gate").exists():
        time.sleep(0.01)
    tx.update(results, {"name": event.name}, add={"commits": 1}, set={"attempt": tx.message.attempt})


app.worker(Job, name="plain", uses=[results], concurrency=4, max_attempts=1, timeout=3600)(work)
app.worker(Capped, name="capped", uses=[results], concurrency=2, max_attempts=1, timeout=1)(work)
