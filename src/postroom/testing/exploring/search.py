"""Running each trial, and reporting the first that fails."""

import io
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, cast

from postroom.errors import SimulatedCrash, Unavailable
from postroom.service.app import Service
from postroom.telemetry.logs import logger
from postroom.testing.awaiting import awaiter
from postroom.testing.compute.units import OPERATOR, PUBLISHER
from postroom.testing.errors import SandboxError
from postroom.testing.exploring.invariants import Tally, tallies, violations
from postroom.testing.exploring.plan import Trial, trials_after
from postroom.testing.exploring.row_changes import RowChanges
from postroom.testing.faults import Fault, Kind, Record
from postroom.testing.harness.box import Box
from postroom.testing.harness.deployed import DeployedSandbox
from postroom.testing.harness.setup import sandbox

Step = Callable[[Box], object]

_TIMELINE_BEFORE = 4
_TIMELINE_AFTER = 12


def explore(
    app: Service,
    scenario: Step,
    check: Step,
    *,
    only: str | None = None,
    other_apps: Iterable[Service] = (),
    **options: Any,
) -> list[str]:
    """Run a scenario undisturbed, and then once for each possible fault. Returns the faults' names.

    Each run opens a fresh sandbox, calls `scenario`, drains and calls `check`. The first fault that breaks
    `check`, or one of postroom's own invariants, raises an AssertionError that names it. Either function may
    be async. `explore` itself is never awaited, even in an async test.

    Args:
        app: The service to test.
        scenario: Takes the `Box`, and publishes or sends something. It runs many times, so it must reset any
            fakes of yours.
        check: Takes the `Box`, and asserts on the outcome. It is skipped if the fault crashed a function that
            the scenario itself called, or cost one of the scenario's SQL transactions its connection.
        only: A fault's name, or its first parts, as in "die_after:credit". By default every fault is tried.
        other_apps: Further services for `sandbox`.
        **options: Options for `sandbox`, including `stacks` and `schema`.
    """
    with awaiter() as finish:
        steps = (lambda box: finish(scenario(box))), (lambda box: finish(check(box)))
        return _search((app, *other_apps), *steps, only, options)


def _search(
    apps: tuple[Service, ...], scenario: Step, check: Step, only: str | None, options: dict[str, Any]
) -> list[str]:
    with _quiet(), sandbox(*apps, **options) as box:
        rows = _watch_rows(box._system)
        scenario(box)
        box.drain()
        trials, usual = list(trials_after(box._system)), tallies(box._system, rows)
        try:
            check(box)
        except AssertionError as error:
            raise AssertionError(f"the check fails with no fault at all: {error}") from error
    if all(each.who.rpartition(".")[2] in (PUBLISHER, OPERATOR) for each in trials):
        raise SandboxError(
            "the scenario gave no function or handler anything to do: publish or send something in it"
        )
    chosen = [each for each in trials if only is None or f"{each.name}:".startswith(f"{only.rstrip(':')}:")]
    if not chosen:
        raise SandboxError(f"this scenario has no fault {only!r}; its first is {trials[0].name!r}")
    tried = []
    for trial in chosen:
        with _quiet(), sandbox(*apps, **options) as box:
            if _run(box, trial, scenario, check, usual):
                tried.append(trial.name)
    missed = len(chosen) - len(tried)
    print(
        f"explore: {apps[0].name} survived {len(tried)} faults"
        + (f"; {missed} more never came up" if missed else "")
    )
    return tried


def _watch_rows(system: DeployedSandbox) -> RowChanges | None:
    if system.database is None:
        return None
    rows = RowChanges(system.database)
    system.runs.around = rows.watching
    return rows


def _run(box: Box, trial: Trial, scenario: Step, check: Step, usual: dict[str, Tally]) -> bool:
    """False if this run never made the call, as threads can vary."""
    system = box._system
    rows = _watch_rows(system)
    fault = None
    if trial.kind == "duplicate":
        system.faults.duplicate(trial.who, trial.nth)
    else:
        fault = system.faults.add(
            cast(Kind, trial.kind), who=trial.who, operation=trial.operation, nth=trial.nth
        )
    try:
        with _concurrent_duplicate_for(fault, box):
            try:
                scenario(box)
                finished = True
            except SimulatedCrash:  # in a function that the scenario called, so the rest of it never happens
                finished = False
            except Unavailable:
                # An open SQL transaction is lost with its connection, and its caller is told.
                if not (trial.in_sql and fault and fault.fired):
                    raise
                finished = False
            box.drain()
        box.drain()
        system.faults.clear()
        if problems := list(violations(system, tallies(system, rows), usual)):
            raise AssertionError("\n".join(problems))
        if finished:
            check(box)
    except Exception as error:
        raise AssertionError(_report(system, trial, error)) from error
    return fault is None or fault.fired > 0


@contextmanager
def _concurrent_duplicate_for(fault: Fault | None, box: Box) -> Iterator[None]:
    """While a call is stalled, let its work be redelivered and done, and only then wake it."""
    if fault is None or fault.kind != "stall":
        yield
        return
    errors: list[Exception] = []

    def overtake() -> None:
        try:
            fault.settled.wait()
            if fault.fired:
                _expire_receipts(box._system)
                box.drain()
        except Exception as error:
            errors.append(error)
        finally:
            fault.release()

    duplicate = threading.Thread(target=overtake, name="postroom-duplicate", daemon=True)
    duplicate.start()
    try:
        yield
    finally:
        fault.release()
        duplicate.join()
    if errors:
        raise errors[0]


def _expire_receipts(system: DeployedSandbox) -> None:
    with system.cloud.lock:
        for queue in map(system.cloud.sqs.get_queue, system.cloud.sqs.queues):
            for message in queue.stored:
                if message.holder and message.holder.alive:
                    queue.reveal(message)


def _report(system: DeployedSandbox, trial: Trial, error: Exception) -> str:
    calls = [
        each for each in system.faults.calls if each.operation != "ReceiveMessage" or each.outcome != "ok"
    ]
    struck = [at for at, each in enumerate(calls) if each.outcome == trial.kind]
    own = [at for at, each in enumerate(calls) if each.who == trial.who.rpartition(".")[2]]
    at = min(struck or own, default=0)
    timeline = [_line(system, each) for each in calls[max(0, at - _TIMELINE_BEFORE) : at + _TIMELINE_AFTER]]
    cause = str(error) if isinstance(error, AssertionError) and str(error) else repr(error)
    rerun = f"Rerun it alone with explore(..., only={trial.name!r})"
    return "\n".join([f"fault {trial.name}: {trial.meaning}", cause, "", *timeline, "", rerun])


def _line(system: DeployedSandbox, record: Record) -> str:
    names: dict[str, str] = {}
    for manifest in system.manifests.values():
        config = manifest.config
        names |= {config.inbox: "inbox", config.outbox: "outbox"}
        names |= {physical: name for name, physical in config.tables.items()}
    request = repr(record.params)
    tables = ", ".join(name for physical, name in names.items() if physical and physical in request)
    outcome = {"ok": "", "refused": "(refused)"}.get(record.outcome, f"<-- {record.outcome}")
    return f"  {record.who:<20} {record.operation:<28} {tables} {outcome}".rstrip()


@contextmanager
def _quiet() -> Iterator[None]:
    """The logs and metrics of a hundred runs would bury the report."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    with ExitStack() as undo:
        undo.enter_context(redirect_stdout(io.StringIO()))
        for handler in logging.getLogger(logger.name).handlers:
            handler.addFilter(drop)
            undo.callback(handler.removeFilter, drop)
        yield
