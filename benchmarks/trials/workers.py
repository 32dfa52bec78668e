"""Long-lived consumers on a queue with a backlog."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from benchmarks.standin.control import StandIn, stand_in, strain
from benchmarks.standin.errors import Json
from benchmarks.subjects import job
from benchmarks.trials.consumers import Consumer
from benchmarks.trials.database import Database, database
from benchmarks.trials.deployment import create_tables, handler_environment
from benchmarks.trials.ledger import Ledger
from benchmarks.trials.rig import Metrics, Rig, Subject, require, wait_until

# The warm-up and the measured window, in seconds. Skewed jobs take a long job's time to mix.
_SECONDS = {"noop": (0.75, 2.0), "even": (0.75, 2.0), "skewed": (1.5, 3.0), "slow": (2.0, 6.0)}
_WRITES = ("dynamodb.PutItem", "dynamodb.UpdateItem", "dynamodb.TransactWriteItems")


@dataclass(frozen=True)
class Run:
    aws: StandIn
    subjects: list[Subject]
    ledger: Ledger

    def cpu_seconds(self) -> float:
        return sum(each.cpu_seconds() for each in self.subjects)


@contextmanager
def running(
    rig: Rig, consumer: Consumer, kind: str, backlog: int, processes: int, store: Database | None = None
) -> Iterator[Run]:
    """The backlog arrives once every process is polling, so that nobody's start-up is measured."""
    messages, ledger = consumer.messages(rig, backlog), Ledger(rig.scratch, backlog, kind)
    with stand_in() as aws, ExitStack() as stack:
        create_tables(aws)
        url = aws.queue_url("jobs.fifo" if consumer.fifo else "jobs")
        wired = {job.QUEUE_URL: url} | (store.environment if store else {})
        if consumer.handler:
            wired |= handler_environment(consumer.handler, url, on_postgres=store is not None)
        wired |= consumer.variables
        subjects = [
            stack.enter_context(rig.start(consumer.command, aws.url, wired | ledger.environment))
            for _ in range(processes)
        ]
        wait_until(lambda: aws.snapshot()["open_polls"] >= processes, "every process polled", subjects)
        aws.ask("fill_queue", file=str(messages))
        yield Run(aws, subjects, ledger)


def _finish(run: Run, consumer: Consumer) -> Json:
    """Hand out nothing more, and require that whatever was handed out is handled and deleted."""
    run.aws.ask("close_queue")
    wait_until(lambda: not run.aws.snapshot()["in_flight"], "every message was deleted", run.subjects)
    last = run.aws.snapshot()
    run.ledger.require_exactly(run.aws.ask("deleted"))
    require(not last["redelivered"], f"{last['redelivered']} messages were delivered again")
    if consumer.transactional:
        require(last["items"]["orders"] == last["deleted"], "a message was deleted without its write")
    return last


def _calls(snapshot: Json, service: str) -> int:
    return sum(count for name, count in snapshot["calls"].items() if name.startswith(f"{service}."))


def steady_state(rig: Rig, consumer: Consumer, kind: str = "noop", processes: int = 1) -> Metrics:
    """A window of time, in the middle of a backlog that outlasts it."""
    return _window(rig, consumer, kind, 10_000 if consumer.producer else 60_000, processes)


def steady_state_on_postgres(
    rig: Rig, consumer: Consumer, backlog: int = 20_000, finished: int = 0
) -> Metrics:
    """The same for no-op jobs with one SQL write, on an inbox that has `finished` records already."""
    with database() as store:
        store.add_finished_records(consumer.handler, finished)
        return _window(rig, consumer, "noop", backlog, 1, store)


def _window(
    rig: Rig, consumer: Consumer, kind: str, backlog: int, processes: int, store: Database | None = None
) -> Metrics:
    warm_up, window = _SECONDS[kind]
    with running(rig, consumer, kind, backlog, processes, store) as run:
        wait_until(lambda: run.aws.snapshot()["deleted"], "a message was deleted", run.subjects)
        time.sleep(warm_up)
        before, cpu_before = run.aws.snapshot(), run.cpu_seconds()
        memory = 0
        if kind == "slow":
            memory = _peak_memory(run, window)
        else:
            time.sleep(window)
        after, cpu_after = run.aws.snapshot(), run.cpu_seconds()
        require(after["waiting"], "the backlog ran out inside the window: make it longer")
        last = _finish(run, consumer)
    if store:
        require(store.count("orders") == last["deleted"], "a message was deleted without its write")
    start, stop = before["time"], after["time"]
    handled, deleted = run.ledger.ended_between(start, stop), after["deleted"] - before["deleted"]
    require(handled and deleted, "nothing was handled inside the window")
    metrics = strain((before, after)) | {
        "per_second": handled / (stop - start),
        "ms_a_message": 1000 * (stop - start) / handled,
        "cpu_ms": 1000 * (cpu_after - cpu_before) / handled,
        "sqs_calls": (_calls(after, "sqs") - _calls(before, "sqs")) / deleted,
    }
    if kind != "noop" and processes == 1:
        metrics["share_of_limit"] = run.ledger.work_between(start, stop) / (
            consumer.concurrency * (stop - start)
        )
    if memory:
        metrics["memory_mb"] = memory / 1e6
    if consumer.transactional:
        # Over the whole run, where no message is half done.
        metrics["dynamodb_calls"] = _calls(last, "dynamodb") / last["deleted"]
        metrics["dynamodb_writes"] = sum(last["calls"].get(each, 0) for each in _WRITES) / last["deleted"]
        metrics["write_units"] = sum(last["write_units"].values()) / last["deleted"]
        metrics["inbox_write_units"] = last["write_units"]["inbox"] / last["deleted"]
    return metrics


def _peak_memory(run: Run, seconds: float) -> int:
    """Wait, and return the largest resident size that the first subject had meanwhile."""
    stop_at, peak = time.monotonic() + seconds, 0
    while (left := stop_at - time.monotonic()) > 0:
        peak = max(peak, run.subjects[0].memory_bytes())
        time.sleep(min(left, 0.1))
    return peak


def whole_backlog(rig: Rig, consumer: Consumer, backlog: int) -> Metrics:
    """To the last message, so that anything that grows with each one shows."""
    with running(rig, consumer, "noop", backlog, 1) as run:
        before, memory = run.aws.snapshot(), []

        def drained() -> bool:
            memory.append(run.subjects[0].memory_bytes())
            return bool(run.aws.snapshot()["deleted"] == backlog)

        wait_until(drained, "the backlog was drained", run.subjects)
        last = _finish(run, consumer)
    # Without the first thousand, while the pollers multiply, and the last hundred, while they run dry.
    ends = sorted(run.ledger.ends().values())[1000:-100]
    return strain((before, last)) | {
        "ms_a_message": 1000 * (ends[-1] - ends[0]) / (len(ends) - 1),
        "memory_mb": max(memory) / 1e6,
    }
