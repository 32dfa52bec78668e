"""Providers are flushed in time, can't fail a message, and cost nothing when there are none."""

import os
import subprocess
import sys
import threading
import time

import pytest
from opentelemetry.propagators.textmap import TextMapPropagator
from opentelemetry.sdk.trace import SpanProcessor

from postroom import Event, Service
from postroom.telemetry.otel import instruments
from postroom.testing import sandbox

app = Service("flushed")
handled = []


class Job(Event):
    pass


@app.function()
async def submit(event, context):
    async with app.transaction() as tx:
        tx.publish(Job())
    if event:
        raise LookupError
    return "submitted"


@app.consumer(Job)
def on_lambda(event, tx):
    handled.append(tx.message.attempt)


@app.worker(Job)
def on_ecs(event, tx):
    handled.append(tx.message.attempt)


@pytest.fixture
def box():
    handled.clear()
    with sandbox(app) as opened:
        yield opened


def test_each_invocation_and_each_worker_ends_with_a_flush(otel, box):
    exporter = otel.batched()

    def exported():
        names = [each.name.split()[0] for each in exporter.get_finished_spans()]
        exporter.clear()
        return names

    box.invoke(submit, {})
    assert exported() == ["create"]
    for unit, span in [("relay", "send"), (on_lambda, "process"), (on_ecs, "process")]:
        box.drain(only=[unit])
        assert exported() == [span], unit
    with pytest.raises(LookupError):
        box.invoke(submit, {"fail": True})
    assert exported() == ["create"]
    box.invoke("publisher", {})
    assert exported() == ["send"]


def test_a_stuck_exporter_is_left_behind_before_the_invocations_time_is_up(otel, box):
    class Stuck(SpanProcessor):
        def force_flush(self, timeout_millis=0):
            flushes.append(timeout_millis)
            return released.wait(30)

    flushes, released = [], threading.Event()
    box.invoke(submit, {})
    otel.traces.add_span_processor(Stuck())
    began = time.monotonic()
    try:
        assert [box.invoke(submit, {}, remaining_seconds=1.5) for _ in range(2)] == ["submitted"] * 2
        assert time.monotonic() - began < 10
        assert len(flushes) == 1
        assert flushes[0] <= 1000
    finally:
        released.set()


def broken(*arguments, **options):
    raise RuntimeError("broken")


@pytest.mark.parametrize("part", ["on_start", "on_end", "force_flush", "get_tracer", "propagator", "metric"])
def test_nothing_that_is_broken_fails_a_message(otel, box, monkeypatch, part):
    if part == "get_tracer":
        monkeypatch.setattr(otel.traces, part, broken)
    elif part == "propagator":
        for kind in TextMapPropagator.__subclasses__():
            monkeypatch.setattr(kind, "inject", broken)
            monkeypatch.setattr(kind, "extract", broken)
    elif part == "metric":
        monkeypatch.setattr(otel.meters._measurement_consumer, "consume_measurement", broken)
    else:
        otel.traces.add_span_processor(type("Broken", (SpanProcessor,), {part: broken})())
    assert box.invoke(submit, {}) == "submitted"
    box.drain()
    assert handled == [1, 1]


def test_metrics_need_no_tracer_provider(otel, box, monkeypatch):
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", None)
    box.invoke(submit, {})
    box.drain()
    assert [each.value for each in otel.points("messaging.client.consumed.messages")] == [1, 1]
    assert otel.spans() == []


def test_importing_the_api_is_not_configuring_a_provider():
    assert "opentelemetry.trace" in sys.modules
    assert instruments() is None


def test_a_service_with_no_provider_imports_nothing_of_opentelemetry(box):
    code = """
import sys
import postroom.consume.entry, postroom.consume.invocation
import postroom.consume.worker.supervisor, postroom.relay.entry
from postroom.consume.tracing import next_span
from postroom import Event, Service
from postroom.telemetry import otel

class Job(Event): ...

with otel.invocation(None), Service("flushed").transaction() as tx:
    tx.publish(Job())
print(next_span(None), [name for name in sys.modules if "opentelemetry" in name])
"""
    environment = os.environ | box.environment()
    ran = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert ran.stdout == "None []\n", ran.stderr
