"""The rows for a service on DynamoDB, and for a worker that needs no store."""

from functools import partial

from benchmarks.rows.row import Measure, Row, Trial, ratio, value
from benchmarks.trials.batches import lambda_batches
from benchmarks.trials.cold_start import cold_starts
from benchmarks.trials.consumers import PEER_CONSUMERS, boto3_loop, postroom
from benchmarks.trials.relays import POLLING, ROW_BY_ROW, STREAM, relay_batches
from benchmarks.trials.rig import require
from benchmarks.trials.workers import steady_state, whole_backlog
from benchmarks.verdicts import Repeat, Target

BATCHED = "batched boto3 loop"
_WORKER = postroom("at_least_once")
_ORDERS = ("unordered", "ordered")
_CALLS = {"unordered": 2, "ordered": 2.11}  # An ordered receive of up to ten messages adds one read.
_WRITE_UNITS = {"unordered": 3, "ordered": 5}
_TRANSACTIONAL = {
    f"postroom, {order}": postroom(order, fifo=order == "ordered", transactional=True) for order in _ORDERS
}
_OTHERS = {**PEER_CONSUMERS, BATCHED: boto3_loop("batched")}


def _to_fastest_peer(ours: str, metric: str) -> Measure:
    """The ratio to the fastest of the three libraries and the plain loop."""

    def measure(repeat: Repeat) -> float:
        fastest = max(PEER_CONSUMERS, key=lambda peer: repeat[peer]["per_second"])
        return ratio(ours, fastest, metric)(repeat)

    return measure


def _to_bare_loop(order: str) -> Measure:
    def measure(repeat: Repeat) -> float:
        ours, bare = repeat[f"postroom, {order}"], repeat[f"bare loop, {order}"]
        require(
            ours["write_units"] >= bare["write_units"],
            "postroom's writes have shrunk: make subjects/inbox_calls.py match them",
        )
        return ours["per_second"] / bare["per_second"]

    return measure


def _side_by_side(kind: str) -> dict[str, Trial]:
    consumers = {"postroom": _WORKER, **_OTHERS}
    return {name: partial(steady_state, consumer=each, kind=kind) for name, each in consumers.items()}


def _timed_jobs(title: str, kind: str) -> Row:
    targets = [
        Target("share of the limit", value("postroom", "share_of_limit"), "at least", 0.95, "%"),
        Target("SQS calls a message", value("postroom", "sqs_calls"), "at most", 0.22, ""),
    ]
    return Row(title, _side_by_side(kind), targets, ["postroom"], context=list(_OTHERS))


def _beside_peers(order: str) -> list[Target]:
    ours, least = f"postroom, {order}", 1.0 if order == "ordered" else 1.2
    speed, cpu = _to_fastest_peer(ours, "per_second"), _to_fastest_peer(ours, "cpu_ms")
    return [
        Target(f"throughput to the fastest peer's, {order}", speed, "at least", least),
        Target(f"CPU a message to that peer's, {order}", cpu, "at most", 0.9),
    ]


def _transactional() -> Row:
    """The peers run their no-op job, so they make no write and keep no record."""
    bare = {f"bare loop, {order}": boto3_loop("transactional", fifo=order == "ordered") for order in _ORDERS}
    consumers = _TRANSACTIONAL | bare | _OTHERS
    targets = []
    for order in _ORDERS:
        writes, units = (
            value(f"postroom, {order}", each) for each in ("dynamodb_writes", "inbox_write_units")
        )
        calls = value(f"postroom, {order}", "dynamodb_calls")
        targets += [
            *_beside_peers(order),
            Target(f"DynamoDB writes a message, {order}", writes, "at most", 2, ""),
            Target(f"DynamoDB calls a message, {order}", calls, "at most", _CALLS[order], ""),
            Target(f"inbox write units a message, {order}", units, "at most", _WRITE_UNITS[order], ""),
            Target(f"throughput to the bare loop's, {order}", _to_bare_loop(order), "at least", 0.85, "%"),
        ]
    trials: dict[str, Trial] = {
        name: partial(steady_state, consumer=each) for name, each in consumers.items()
    }
    return Row("Worker, transactional, one write", trials, targets, list(_TRANSACTIONAL))


def _scale() -> Row:
    short, long = "backlog of 3,000", "backlog of 30,000"
    trials: dict[str, Trial] = {
        short: partial(whole_backlog, consumer=_WORKER, backlog=3_000),
        long: partial(whole_backlog, consumer=_WORKER, backlog=30_000),
    }
    targets = [
        Target("worker's time a message", ratio(long, short, "ms_a_message"), "at most", 1.1),
        Target("worker's memory", ratio(long, short, "memory_mb"), "at most", 1.1),
        Target("worker's peak memory", value(long, "memory_mb"), "under", 100, " MB"),
    ]
    for name, entry in (("stream relay", STREAM), ("polling publisher", POLLING)):
        few, many = f"{name}, 2,000 sent rows", f"{name}, 20,000 sent rows"
        trials[few] = partial(relay_batches, entry=entry, batches=15, sent_rows=2_000)
        trials[many] = partial(relay_batches, entry=entry, batches=15, sent_rows=20_000)
        targets.append(Target(f"{name}'s time a message", ratio(many, few, "batch_ms"), "at most", 1.1))
    profiled = [long, "stream relay, 20,000 sent rows", "polling publisher, 20,000 sent rows"]
    return Row("Ten times the backlog, and the sent rows", trials, targets, profiled)


def _lambda() -> Row:
    one, ten, stock = "postroom, concurrency=1", "postroom, concurrency=10", "stock recipe"
    trials = {
        one: partial(lambda_batches, handler="one_at_once", batches=5),
        stock: partial(lambda_batches, handler=None, batches=5),
        ten: partial(lambda_batches, handler="ten_at_once", batches=20),
    }
    targets = [
        Target("speed to the stock recipe's, concurrency=1", ratio(stock, one, "batch_ms"), "at least", 1.3),
        Target("speed to the stock recipe's, concurrency=10", ratio(stock, ten, "batch_ms"), "at least", 5),
    ]
    return Row("Lambda batch of 10 keys", trials, targets, [one, ten])


def _cold_ratio(repeat: Repeat) -> float:
    return repeat["asset and script"]["asset_ms"] / repeat["asset and script"]["script_ms"]


_single_slots = partial(steady_state, consumer=postroom("single_slot"), kind="even")

ROWS = {
    "transactional": _transactional(),
    "noop": Row(
        "Worker, at_least_once, no-op",
        _side_by_side("noop"),
        [
            Target(
                "throughput to the fastest peer's", _to_fastest_peer("postroom", "per_second"), "at least", 4
            ),
            Target("CPU a message to the batched loop's", ratio("postroom", BATCHED, "cpu_ms"), "at most", 1),
        ],
        ["postroom"],
    ),
    "even": _timed_jobs("Worker, at_least_once, 50 ms jobs", "even"),
    "skewed": _timed_jobs("Worker, at_least_once, skewed jobs", "skewed"),
    "competing": Row(
        "Competing single-slot workers",
        {f"{count} workers": partial(_single_slots, processes=count) for count in (5, 20)},
        [Target("throughput of 20 to 5", ratio("20 workers", "5 workers", "per_second"), "at least", 3.8)],
        ["5 workers"],
    ),
    "lambda": _lambda(),
    "cold-start": Row(
        "Cold start of the built asset",
        {"asset and script": cold_starts},
        [Target("time to the script's", _cold_ratio, "at most", 1.15)],
        ["asset and script"],
    ),
    "relay": Row(
        "Relay, stream batch of 100 keys",
        {
            "postroom": partial(relay_batches, entry=STREAM, batches=9),
            "row by row": partial(relay_batches, entry=ROW_BY_ROW, batches=1),
        },
        [
            Target(
                "speed to the row-by-row loop's", ratio("row by row", "postroom", "batch_ms"), "at least", 10
            )
        ],
        ["postroom"],
    ),
    "hot-key": Row(
        "Relay, stream batch of one key's 100 rows",
        {
            "postroom": partial(relay_batches, entry=STREAM, batches=2, keys=1),
            "row by row": partial(relay_batches, entry=ROW_BY_ROW, batches=1, keys=1),
        },
        [Target("calls", value("postroom", "calls_a_batch"), "at most", 110, "")],
        ["postroom"],
    ),
    "scale": _scale(),
}
