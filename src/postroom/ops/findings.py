"""A finding of `check`, and the phrases and comparisons that its rules share."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

from postroom.config.manifest import DeployedHandler
from postroom.util.wording import counted

Level = Literal["strands", "replay", "note"]


@dataclass(frozen=True)
class Finding:
    """One consequence of a deploy, with advice on it.

    At "strands", messages that exist now would be left unhandled. At "replay", events may be missed.
    """

    level: Level
    subject: str  # a handler, an event, a table or the service
    change: str
    advice: str


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: (get_args(Level).index(each.level), each.subject))


def may_miss(handler: DeployedHandler, change: str) -> Finding:
    if handler.source != "service":
        return Finding("note", handler.name, change, "its source has no outbox to replay from")
    # From now, not from the deploy's end: filters change first, and a worker can hold a deploy for hours.
    since = f"{datetime.now(UTC):%Y-%m-%dT%H:%MZ}"
    advice = (
        "SNS can take 15 minutes to apply a filter: wait that long after the deploy, "
        f"then run `postroom replay {handler.name} --since {since}`"
    )
    if not handler.has_inbox:
        advice += ", which repeats what it did get, since it has no inbox"
    return Finding("replay", handler.name, change, advice)


def fields_widened(before: DeployedHandler, after: DeployedHandler) -> str:
    return ", ".join(
        name
        for name, allowed in before.where.items()
        if name not in after.where or any(value not in allowed for value in after.where[name])
    )


def source_in_words(handler: DeployedHandler) -> str:
    if handler.source != "service":
        return handler.source
    return f"service {handler.source_service}" if handler.source_service else "its own service"


def listed(*, queued: int = 0, dead: int = 0, held: int = 0, running: int = 0, early: int = 0) -> str:
    counts = {"queued message": queued, "dead letter": dead, "held message": held}
    counts |= {"running instance": running, "early event": early}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)
