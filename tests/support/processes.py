"""Worker processes on a sandbox of the service in jobs.py."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from postroom.testing import sandbox
from postroom.testing.faults import faults_of
from tests.support.jobs import Job, app, results
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]


class Yard:
    def __init__(self, box, folder):
        self.box = box
        self.faults = faults_of(box)
        self.folder = folder
        self.processes = []

    def start(self, *flags, name="plain", lease=2, environment=None):
        command = [
            sys.executable,
            "-m",
            "postroom",
            "worker",
            name,
            "--lease",
            str(lease),
            "--poll-wait",
            "1",
        ]
        variables = {**os.environ, **(environment or self.box.environment(name))}
        variables["POSTROOM_HEALTH_FILE"] = str(self.folder / f"alive-{len(self.processes)}")
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen([*command, *flags], env=variables, cwd=ROOT, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def submit(self, *names, key=None, kind=Job, **fields):
        with app.transaction() as tx:
            ids = [tx.publish(kind(name=name, folder=self.folder, **fields), key or name) for name in names]
        self.box.drain(only=["relay"])
        return ids

    def runs(self):
        file = self.folder / "runs"
        return [line.split() for line in file.read_text().splitlines()] if file.exists() else []

    def started(self):
        return [name for name, *_ in self.runs()]

    def open_gate(self):
        (self.folder / "gate").touch()

    def commits(self):
        return {item["name"]: item["commits"] for item in self.box.items(results)}

    def log(self):
        return (self.folder / "log").read_text()

    def calls(self, operation):
        return [each for each in list(self.faults.calls) if each.operation == operation]

    def wait_for_commits(self, count):
        wait_for(lambda: len(self.commits()) >= count, f"{count} commits")


@contextmanager
def open_yard(folder):
    with sandbox(app) as box:
        yard = Yard(box, folder)
        try:
            yield yard
        finally:
            for process in yard.processes:
                process.kill()
                process.wait()
