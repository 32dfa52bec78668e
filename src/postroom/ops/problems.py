"""What is wrong with a service, in words, and what to do about it."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from postroom.ops.service_status import ServiceStatus
from postroom.util.wording import age, counted, due

# The polling publisher runs once a minute, so a row may wait for that long when all is well.
_LONGEST_USUAL_LAG = timedelta(minutes=2)


class Problem(NamedTuple):
    """One thing that needs an operator. An error stays until somebody acts, and a warning may not."""

    level: Literal["error", "warning"]
    what: str
    fix: str
    command: str = ""
    handler: str = ""


def problems(reading: ServiceStatus) -> list[Problem]:
    """Every problem that the reading shows, errors first."""
    return sorted([*_in_the_counts(reading), *hidden_problems(reading)], key=lambda each: each.level)


def _in_the_counts(reading: ServiceStatus) -> Iterator[Problem]:
    for each in sorted(reading.handlers, key=lambda each: -each.dead_letters):
        if each.dead_letters:
            holding = f", holding back {counted(each.parked_keys, 'key')}" if each.parked_keys else ""
            what = f"{each.name} has {counted(each.dead_letters, 'dead letter')}{holding}"
            fix = "Read the reason, remove its cause, and then redrive"
            yield Problem("error", what, fix, f"postroom dlq list {each.name}", each.name)
        if each.paused_since:
            waiting = counted(each.backlog + each.in_flight, "message")
            what = f"{each.name} has been paused for {age(each.paused_since)}, with {waiting} waiting"
            fix = "Resume it before its queue's retention ends"
            yield Problem("warning", what, fix, f"postroom resume {each.name}")
    for dependency in reading.dependencies:
        if dependency.open_since and dependency.next_probe:
            what = (
                f"{dependency.name} has been down for {age(dependency.open_since)}, "
                f"which holds up {', '.join(dependency.handlers)}"
            )
            probe = due(dependency.next_probe)
            fix = f"Nothing is lost, and work goes on once a probe succeeds. The next is {probe}"
            yield Problem("warning", what, fix)
    oldest = reading.outbox.oldest_due
    if oldest and datetime.now(UTC) - oldest > _LONGEST_USUAL_LAG and not reading.outbox.refused:
        unpublished = counted(reading.outbox.pending, "unpublished event")
        what = f"The outbox has {unpublished}, the oldest {age(oldest)} old"
        yield Problem(
            "error", what, "Read the publisher's logs. Meanwhile you can relay from here", "postroom relay"
        )


def hidden_problems(reading: ServiceStatus) -> Iterator[Problem]:
    """Those that a table of the counts doesn't show."""
    for each in reading.handlers:
        if each.mapping_disagrees:
            flag, mapping, verb = (
                ("paused", "on", "pause") if each.paused_since else ("not paused", "off", "resume")
            )
            what = f"{each.name} is {flag}, but its Lambda trigger is {mapping}"
            yield Problem("error", what, "Make the two agree", f"postroom {verb} {each.name}")
        if (
            each.parked_keys > each.dead_letters
            and not each.backlog + each.in_flight + reading.outbox.pending
        ):
            what = f"{each.name} has a parked key that waits for nothing"
            yield Problem("warning", what, "Wake it", f"postroom dlq redrive {each.name}")
    for row in reading.outbox.refused:
        holds = f", which holds up key {row.key}" if row.key else ""
        what = f"AWS refuses {row.type} {row.id}{holds}: {row.error}. Remove the cause, or give the event up"
        yield Problem("error", what, "", f"postroom outbox drop {row.id}")
