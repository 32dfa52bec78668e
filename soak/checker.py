"""The verdict, from the plan and the tables alone. It uses boto3 and none of postroom's code."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from soak.plan import AUDIT, BOOK, MIRROR, PRODUCER, Entry

Kind = Literal["lost", "doubled", "misordered", "unexpected", "unsettled"]
Journals = dict[str, list[int]]  # one writer's entry numbers, by account


class Tables(NamedTuple):
    journals: str
    outbox: str
    inbox: str


class Finding(NamedTuple):
    kind: Kind
    detail: str


class Verdict(NamedTuple):
    effects: int
    findings: list[Finding]


def check(dynamodb: Any, tables: Tables, entries: Sequence[Entry]) -> Verdict:
    """`dynamodb` is a boto3 client."""
    written: dict[str, Journals] = defaultdict(dict)
    for item in _scan(dynamodb, tables.journals):
        written[item["writer"]["S"]][item["account"]["S"]] = list(map(int, item["numbers"]["S"].split()))
    findings: list[Finding] = []
    for writer in (PRODUCER, BOOK, MIRROR, AUDIT):
        expected = {entry.number for entry in entries if entry.takes_effect_in(writer)}
        findings += _miscounted(writer, written[writer], expected)
    for writer in (BOOK, MIRROR):
        findings += _misordered(writer, written[writer], written[PRODUCER])
    findings += _unsettled(dynamodb, tables)
    effects = sum(len(numbers) for writer in (BOOK, MIRROR, AUDIT) for numbers in written[writer].values())
    return Verdict(effects, findings)


def _miscounted(writer: str, journals: Journals, expected: set[int]) -> Iterator[Finding]:
    times = Counter(number for numbers in journals.values() for number in numbers)
    for number in sorted(expected | times.keys()):
        if number not in expected:
            yield Finding("unexpected", f"{writer} applied entry {number}, which it never should")
        elif times[number] == 0:
            yield Finding("lost", f"{writer} never applied entry {number}")
        elif times[number] > 1:
            yield Finding("doubled", f"{writer} applied entry {number} {times[number]} times")


def _misordered(writer: str, journals: Journals, committed: Journals) -> Iterator[Finding]:
    """Judged by first appearances, so that a loss or a double is not reported twice."""
    for account, numbers in journals.items():
        truth = list(dict.fromkeys(committed.get(account, [])))
        applied = [number for number in dict.fromkeys(numbers) if number in truth]
        if applied != [number for number in truth if number in applied]:
            yield Finding("misordered", f"{writer} applied {account} as {applied}; it was posted as {truth}")


def _unsettled(dynamodb: Any, tables: Tables) -> Iterator[Finding]:
    """By the stored formats, as docs/formats.md gives them."""
    for item in _scan(dynamodb, tables.outbox):
        if "shard" in item:
            yield Finding("unsettled", f"outbox row {item['pk']['S']} {item['seq']['N']} is pending")
    for item in _scan(dynamodb, tables.inbox):
        name = item["pk"]["S"]
        if "status" in item and item["status"]["S"] not in ("done", "discarded"):
            yield Finding("unsettled", f"{name} is {item['status']['S']}")
        elif "turn" in item or name.partition("#")[2].startswith("slot"):
            yield Finding("unsettled", f"{name} is still parked")


def _scan(dynamodb: Any, table: str) -> Iterator[dict[str, Any]]:
    for page in dynamodb.get_paginator("scan").paginate(TableName=table, ConsistentRead=True):
        yield from page["Items"]
