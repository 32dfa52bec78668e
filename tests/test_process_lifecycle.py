"""Processes as they really run: forked, with credentials that expire, and logging from many threads."""

import json
import math
import os
import subprocess
import sys

import boto3
import pytest

from postroom import Misconfigured
from postroom.aws.clients import Clients
from postroom.config import env
from postroom.config.service_config import ServiceConfig
from postroom.telemetry.metrics import Meter, Metric
from tests.support.lab import app, things


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_makes_its_own_clients():
    clients = Clients(boto3.Session())
    parents = clients.client("dynamodb")
    if not (child := os.fork()):
        os._exit(clients.client("dynamodb") is parents)
    assert os.waitpid(child, 0)[1] == 0
    assert clients.client("dynamodb") is parents


@pytest.mark.parametrize("operation", ["ReceiveMessage", "TransactWriteItems", "DeleteMessageBatch"])
def test_a_worker_outlives_an_expired_token(lab, operation):
    expired = lab.faults.fail("ExpiredTokenException", who="worked", operation=operation, times=2)
    lab.publish("worked", "k", 1)
    lab.box.drain()
    assert (expired.fired, lab.committed(), lab.attempts) == (2, {"k": [1]}, [1])


def test_credentials_that_stay_expired_are_reported(lab, quick_retries):
    lab.faults.fail("ExpiredTokenException", times=math.inf)
    with pytest.raises(Misconfigured, match="credentials have expired"):
        app.transact(lambda tx: tx.put(things, {"id": "a"}))


def test_a_metrics_line_is_one_write(monkeypatch):
    class Output(list):
        write = list.append

        def flush(self): ...

    monkeypatch.setattr("sys.stdout", writes := Output())
    meter = Meter(ServiceConfig("shop"), "charge")
    meter.add(Metric.HANDLED)
    meter.flush()
    (line,) = writes
    assert (json.loads(line)["Handled"], line[-1]) == ([1], "\n")


def test_a_plain_consumer_imports_no_optional_feature():
    script = (
        "import sys; from postroom import Event, Service, Transaction; "
        "import postroom.consume.entry, postroom.consume.invocation, postroom.consume.lambda_host; "
        "print(*sys.modules)"
    )
    imported = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout
    optional = (
        "saga",
        "circuit_breaker",
        "dead_lettered",
        "forwarded_sources",
        "event_loop",
        "psycopg",
        "opentelemetry",
    )
    assert [each for each in optional if each in imported] == []


@pytest.mark.parametrize("disables", [False, True])
def test_a_lambdas_start_leaves_the_collector_to_the_services_own_code(tmp_path, disables):
    (tmp_path / "starting.py").write_text(
        "import gc\nfrom postroom import Service\n"
        "app = Service('starting')\n"
        "app.function(name='work')(lambda event, context: None)\n"
        f"print(gc.isenabled()); {disables} and gc.disable()\n"
    )
    wired = ServiceConfig("starting").environment() | {env.APP: "starting:app", env.HANDLER: "work"}
    script = "import gc, postroom.consume.entry; print(gc.isenabled(), gc.get_freeze_count() > 0)"
    shown = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | wired, text=True
    )
    assert shown.split() == ["True", str(not disables), "True"]
