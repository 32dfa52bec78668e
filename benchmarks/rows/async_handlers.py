"""The rows for an async worker, and for a plain service beside a commit that had no async support."""

from dataclasses import replace
from functools import partial

from benchmarks.rows.row import Row, beside_commit, value
from benchmarks.subjects.job import ASYNC_HANDLERS
from benchmarks.trials.consumers import postroom
from benchmarks.trials.earlier_source import BEFORE_ASYNC, cold_start_of_shop
from benchmarks.trials.workers import steady_state
from benchmarks.verdicts import Target
from postroom.config import env

_ASYNC_WORKER = replace(
    postroom("awaiting"), concurrency=ASYNC_HANDLERS, variables={env.APP: "benchmarks.subjects.async_app:app"}
)
_AT_LEAST_ONCE = partial(steady_state, consumer=postroom("at_least_once"))
_TRANSACTIONAL = partial(steady_state, consumer=postroom("unordered", transactional=True))

ROWS = {
    "async-worker": Row(
        f"Async worker, {ASYNC_HANDLERS} jobs of 2 s",
        {"postroom": partial(steady_state, consumer=_ASYNC_WORKER, kind="slow")},
        [
            Target("share of the limit", value("postroom", "share_of_limit"), "at least", 0.9, "%"),
            Target("peak memory", value("postroom", "memory_mb"), "under", 150, " MB"),
        ],
        ["postroom"],
    ),
    "async-unused": beside_commit(
        BEFORE_ASYNC,
        "Plain service",
        {
            "cold start": (partial(cold_start_of_shop, commit=BEFORE_ASYNC), "ms", 16),
            "CPU a message, at_least_once": (_AT_LEAST_ONCE, "cpu_ms", 2),
            "CPU a message, transactional": (_TRANSACTIONAL, "cpu_ms", 2),
        },
        1.05,
    ),
}
