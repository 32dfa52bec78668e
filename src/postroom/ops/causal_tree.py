"""One request's whole story: the message that began it, and all that followed from it, in every service."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from postroom.model.envelope import DROPPED_TYPE, ERASED_TYPE
from postroom.ops.deployment import Deployment, Refused
from postroom.ops.message_history import (
    EARLY,
    NOT_RECEIVED,
    NOT_RECORDED,
    UNKNOWN,
    Handling,
    Publication,
    awaited_timer,
    publication_of,
    recorded_handling,
    takes,
)
from postroom.ops.message_search import MessageSearch
from postroom.ops.neighbours import connected
from postroom.ops.saga_records import timer_in
from postroom.storage.records import Status
from postroom.util.text import is_unicode
from postroom.util.wording import counted, some_of

_MOST_TREES = 10
_MOST_MESSAGES = 500  # in one tree
_LONGEST_PATH = 100  # from a message up to its root
_OUTCOMES: dict[str, str] = {
    Status.DEAD: "dead",
    Status.HELD: "held",
    **dict.fromkeys((Status.RUNNING, Status.WAITING, NOT_RECEIVED, EARLY), "unfinished"),
    Status.DISCARDED: "discarded",
    **dict.fromkeys((UNKNOWN, NOT_RECORDED), "unknown"),
}


@dataclass(frozen=True, kw_only=True)
class Branch:
    """One message of a causal tree, with the messages that it caused."""

    id: str
    type: str
    publication: Publication | None  # None if it came from outside postroom, or its row has expired
    handlings: list[Handling]
    branches: list["Branch"] = field(default_factory=list)
    # These are the ids of the events that it caused past the limit on a tree.
    unread: list[str] = field(default_factory=list)

    def walk(self) -> Iterator["Branch"]:
        """This message and all below it."""
        waiting = [self]
        while waiting:
            yield (branch := waiting.pop())
            waiting += reversed(branch.branches)

    def caused_by(self, handling: Handling | None) -> list["Branch"]:
        """Those that one of its handlers published. With None, those of which no record says who did."""
        known = {it for each in ([handling] if handling else self.handlings) for it in each.caused}
        return [each for each in self.branches if (each.id in known) == bool(handling)]

    @property
    def began_at(self) -> datetime | None:
        times = (step.at for each in self.handlings for step in each.history)
        changes = (each.changed_at for each in self.handlings if each.changed_at)
        return self.publication.committed_at if self.publication else min([*times, *changes], default=None)

    @property
    def outcome(self) -> Counter[str]:
        """How often each word other than "done" applies in the tree, once for each message and handler."""
        counts = Counter[str]()
        for branch in self.walk():
            counts.update(_OUTCOMES[each.status] for each in branch.handlings if each.status in _OUTCOMES)
            counts.update("not read" for _ in branch.unread)
            if branch.type in (ERASED_TYPE, DROPPED_TYPE):
                counts[branch.type.removeprefix("postroom.")] += 1
            elif not branch.handlings:
                unsent = branch.publication and not branch.publication.published_at
                counts["unfinished" if unsent else "with no known handler"] += 1
        return counts

    @property
    def summary(self) -> str:
        size, outcome = counted(sum(1 for _ in self.walk()), "message"), self.outcome
        order = dict.fromkeys([*_OUTCOMES.values(), *outcome])
        return (
            f"{size}: {', '.join(f'{outcome[each]} {each}' for each in order if outcome[each]) or 'all done'}"
        )


@dataclass(frozen=True, kw_only=True)
class Story:
    """The result of `trace_tree`.

    Attributes:
        matches: The ids of the messages that were asked for.
        trees: The tree of each request that has one of them, a dead one's first. Each has `id`, `type`,
            `publication`, `handlings`, and the `branches` that it caused.
        warnings: What was left out, and why.
    """

    matches: list[str]
    trees: list[Branch]
    warnings: list[str]


def trace_tree(deployment: Deployment, query: str, *, key: str | None = None) -> Story:
    """Find a message, and tell the story of its whole request, across services. Nothing is changed.

    Raises `Refused` if nothing matches. It scans a store only for what it can't find by id or by key.

    Args:
        deployment: The service, from `Deployment.find()`.
        query: A message's id or the start of one, an ordering key, or a correlation id.
        key: The message's ordering key, if `query` is an id. Giving it can spare a scan.
    """
    deployments, warnings = connected([deployment])
    story = story_in(deployments, query, key)
    return replace(story, warnings=[*story.warnings, *warnings])


def story_in(deployments: list[Deployment], query: str, key: str | None = None) -> Story:
    if not (query and is_unicode(query)):
        raise Refused("give a message's id or the start of one, an ordering key, or a correlation id")
    search, warnings = MessageSearch(deployments), []
    matches = _matches(search, query, key)
    search.load(matches)
    trees: list[Branch] = []
    told: set[str] = set()
    # A dead letter comes first, since it is older than all the messages that it holds.
    dead = {it for it in matches if any(each.record.status == Status.DEAD for each in search.records[it])}
    for message_id in sorted(matches, key=lambda each: (each in dead, _time_of(search, each)), reverse=True):
        if message_id in told:
            continue
        if len(trees) == _MOST_TREES:
            warnings.append(
                f"only the latest {_MOST_TREES} requests are shown: give an id to see an earlier one"
            )
            break
        growing = _Growth(search)
        trees.append(growing.tree_of(message_id))
        told |= {each.id for each in trees[-1].walk()}
        warnings += growing.warnings
    return Story(matches=matches, trees=trees, warnings=[*dict.fromkeys(warnings), *search.stores.warnings()])


def _matches(search: MessageSearch, query: str, key: str | None) -> list[str]:
    search.load([query], [key] if key else [])
    if search.knows(query):
        return [query]
    if found := search.with_key(query):
        return found
    start = query.removesuffix("…").removesuffix("...") or query
    found = search.with_correlation_id_or_start(start) or search.recorded_with_start_or_key(start)
    if not found:
        fix = "; ".join(["check it, though it may also have passed its retention", *search.stores.warnings()])
        raise Refused(f"no outbox or inbox knows the message {query!r}, by id, key or correlation id: {fix}")
    if len(begun := [each for each in found if each.startswith(start)]) > 1:
        raise Refused(f"several ids start with {start!r} ({some_of(sorted(begun))}): give more of it")
    return found


def _time_of(search: MessageSearch, message_id: str) -> int:
    sent, records = search.rows.get(message_id), search.records.get(message_id, ())
    return sent.row.created_ms if sent else max((each.record.changed_ms for each in records), default=0)


class _Growth:
    """One tree, which is read up to its root and then down, a level at a time."""

    def __init__(self, search: MessageSearch) -> None:
        self._search = search
        self.warnings: list[str] = []

    def tree_of(self, message_id: str) -> Branch:
        path = self._path_to_root(message_id)
        root = self._branch(path[-1])
        level, seen = [root], {root.id}
        while level:
            caused: dict[str, list[str]] = {}
            for branch in level:
                caused[branch.id] = []
                for each in (it for it in self._caused_by(branch) if it not in seen):
                    seen.add(each)
                    fits = len(seen) <= _MOST_MESSAGES or each in path
                    (caused[branch.id] if fits else branch.unread).append(each)
            self._load([it for ids in caused.values() for it in ids], level)
            for branch in level:
                ids = sorted(caused[branch.id], key=lambda each: _time_of(self._search, each))
                branch.branches.extend(self._branch(each) for each in ids if self._search.knows(each))
            level = [it for each in level for it in each.branches]
        if len(seen) > _MOST_MESSAGES:
            self.warnings.append(f"a tree is cut off at {_MOST_MESSAGES} messages")
        return root

    def _path_to_root(self, message_id: str) -> list[str]:
        search, path = self._search, [message_id]
        self._load(path, [])
        while (sent := search.rows.get(path[-1])) and (cause := sent.row.cause) and cause not in path:
            if len(path) == _LONGEST_PATH:
                self.warnings.append(f"a chain is longer than {len(path)} messages, so its start is left out")
                break
            search.load([cause], filter(None, [sent.envelope.key]))
            self._load([cause], [])
            path.append(cause)
        return path

    def _load(self, ids: list[str], parents: list[Branch]) -> None:
        search = self._search
        search.load(ids, [each.publication.key for each in parents if each.publication])
        search.scan_for({each for each in ids if not self._is_foreign(each)})

    def _is_foreign(self, message_id: str) -> bool:
        return any(each.handler.source != "service" for each in self._search.records[message_id])

    def _caused_by(self, branch: Branch) -> list[str]:
        search, event = self._search, branch.publication
        chain = event.correlation_id if event else branch.id
        # Only a commit's own events are listed in its record. A `DeadLettered` is found under its key, and
        # the events of a handler with no inbox by a scan.
        for home, _, record in search.records[branch.id]:
            if record.announced:
                search.load_chain(home, chain, record.key or None)
        unrecorded = {each.service for each in branch.handlings if each.status == NOT_RECORDED}
        for home in (each for each in search.deployments if each.service in unrecorded):
            search.load_chain(home, chain, None)
        listed = (it for each in branch.handlings for it in each.caused)
        return list(
            dict.fromkeys([*listed, *(it for it, sent in search.rows.items() if sent.row.cause == branch.id)])
        )

    def _branch(self, message_id: str) -> Branch:
        search, handlings = self._search, []
        sent, met = search.rows.get(message_id), search.records[message_id]
        for home, handler in search.handlers:
            record = next((each.record for each in met if each.handler is handler), None)
            expected = bool(sent and takes(handler, sent.home, sent.row))
            # An erasure leaves a record in every inbox, even in those that would never have had one.
            if record and (expected or not record.erased or record.type):
                handlings.append(recorded_handling(home, handler, record))
            elif sent and sent.row.queue_url == handler.queue_url and (timer := timer_in(sent.row)):
                handlings.append(awaited_timer(home, handler, sent.row, timer))
            elif expected:
                status = UNKNOWN if search.stores.is_unsure_of(home) else NOT_RECEIVED
                status = status if handler.has_inbox else NOT_RECORDED
                handlings.append(Handling(service=home.service, handler=handler.name, status=status))
        return Branch(
            id=message_id,
            type=sent.row.type if sent else next((each.record.type for each in met), ""),
            publication=publication_of(sent.home, sent.row) if sent else None,
            handlings=handlings,
        )
