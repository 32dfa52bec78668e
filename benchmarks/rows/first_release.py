"""The rows that show whether anything has become slower than it was in the first release."""

from functools import partial

from benchmarks.rows.row import Row, Trial, beside_commit
from benchmarks.trials.batches import lambda_batches
from benchmarks.trials.consumers import postroom
from benchmarks.trials.developers import status_commands, warm_tests
from benchmarks.trials.earlier_source import FIRST_RELEASE, cold_start_of_shop
from benchmarks.trials.relays import POLLING, STREAM, relay_batches
from benchmarks.trials.workers import steady_state, whole_backlog

_WORKER = postroom("at_least_once")


def _row(title: str, metric: str, trials: dict[str, Trial], turns: int = 1) -> Row:
    return beside_commit(
        FIRST_RELEASE, title, {name: (each, metric, turns) for name, each in trials.items()}, 1.1
    )


ROWS = {
    "first-workers": _row(
        "Worker's time a message",
        "ms_a_message",
        {
            "50 ms jobs": partial(steady_state, consumer=_WORKER, kind="even"),
            "skewed jobs": partial(steady_state, consumer=_WORKER, kind="skewed"),
            "backlog of 10,000 no-ops": partial(whole_backlog, consumer=_WORKER, backlog=10_000),
        },
    ),
    "first-competing": _row(
        "Time a message",
        "ms_a_message",
        {
            "5 single-slot workers": partial(
                steady_state, consumer=postroom("single_slot"), kind="even", processes=5
            )
        },
    ),
    "first-lambda": _row(
        "Lambda batch of 10 keys",
        "batch_ms",
        {
            "concurrency=1": partial(lambda_batches, handler="one_at_once", batches=5),
            "concurrency=10": partial(lambda_batches, handler="ten_at_once", batches=20),
        },
    ),
    "first-relay": _row(
        "Relay, batch of 100 keys",
        "batch_ms",
        {
            "stream relay": partial(relay_batches, entry=STREAM, batches=9),
            "polling publisher": partial(relay_batches, entry=POLLING, batches=9),
        },
    ),
    "first-cold-start": _row(
        "Cold start",
        "ms",
        {"that commit's shop": partial(cold_start_of_shop, commit=FIRST_RELEASE)},
        turns=12,
    ),
    "first-developer": _row(
        "A developer's wait",
        "median_ms",
        {"postroom status": status_commands, "a warm test with a sandbox": warm_tests},
    ),
}
