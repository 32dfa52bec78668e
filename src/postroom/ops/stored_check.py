"""Reading what a deployment has stored with the models that are about to be deployed."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from postroom.aws.payloads import PayloadMissing
from postroom.aws.redrive_info import NO_REDRIVE_INFO
from postroom.config.manifest import DeployedHandler
from postroom.consume.decoding.bodies import decode
from postroom.consume.decoding.events import FilteredOut, event_of
from postroom.consume.failures import reason_for
from postroom.consume.sagas.instance import RUNNING, WAITING
from postroom.errors import Misconfigured, Unavailable
from postroom.limits import QUEUE_RETENTION
from postroom.ops.dead_letter_listing import dead_letters
from postroom.ops.deployment import Deployment
from postroom.ops.findings import Finding
from postroom.ops.replaying import is_for
from postroom.ops.saga_listing import early_records, stored_instances
from postroom.service.handlers import Declaration, Handler
from postroom.storage.bodies import body_of
from postroom.storage.records import InboxRecord, OutboxRow, Status
from postroom.util.clock import now_ms
from postroom.util.text import clipped
from postroom.util.threads import chunks
from postroom.util.wording import counted

SAMPLE_SIZE = 1_000
# SQS keeps a message for 14 days at most, so no queue can still have an event that was sent before that.
_RECENT_MS = QUEUE_RETENTION * 1000
_RECORDS_AT_A_TIME = 100
_UNREADABLE = re.compile(r"not a valid [A-Z_]\S*: ")  # as `describe_mismatch` words it


@dataclass
class _Tally:
    """Some stored messages that share one fate, counted by where they are stored."""

    counts: Counter[str] = field(default_factory=Counter)
    example: str = ""

    def add(self, noun: str, example: str) -> None:
        self.counts[noun] += 1
        self.example = self.example or example

    def __str__(self) -> str:
        return " and ".join(counted(number, noun) for noun, number in self.counts.items())


class StoredMessages:
    """One reading of a deployment's messages, which changes nothing. The new models' validators do run."""

    def __init__(self, deployment: Deployment, declaration: Declaration) -> None:
        self._deployment = deployment
        self._payloads = deployment.runtime.payloads
        self._old = deployment.manifest.handlers
        self._new = declaration.handlers
        self._unreadable: dict[tuple[str, str], _Tally] = defaultdict(_Tally)  # by handler and type
        self._lost: dict[tuple[str, str], _Tally] = defaultdict(_Tally)
        self._seen: set[tuple[str, str]] = set()  # handlers and ids
        self._unchecked: dict[str, str] = {}  # why, by what

    def findings(self) -> Iterator[Finding]:
        for name in sorted(self._old.keys() & self._new.keys()):
            if self._old[name].source == self._new[name].source.kind:
                self._if_allowed(f"what {name} has stored", partial(self._read_inbox, self._old[name]))
        routes = [it for each in self._old.values() for it in each.by_route() if it.source == "service"]
        for service in sorted({"", *(route.source_service for route in routes)}):
            its_routes = [route for route in routes if route.source_service == service]
            what = f"the outbox of {service or self._deployment.service}"
            self._if_allowed(what, partial(self._read_outbox, service, its_routes))
        for (handler, type_name), tally in self._lost.items():
            advice = (
                f"if its class was renamed, give that name={type_name!r}; otherwise keep the handler and "
                "its `where` until they have been sent"
            )
            change = f"{tally} of {type_name} would reach no handler, such as {tally.example}"
            yield Finding("strands", handler, change, advice)
        for (handler, type_name), tally in self._unreadable.items():
            change = (
                f"its new model can't read {tally}{type_name and f' of {type_name}'}, such as {tally.example}"
            )
            advice = (
                "any that it is given would be dead-lettered: give a new field a default, "
                "and a renamed one its old name in validation_alias=AliasChoices(...)"
            )
            yield Finding("strands", handler, change, advice)
        for what, why in self._unchecked.items():
            yield Finding("note", self._deployment.service, f"{what} was not read with the new models", why)

    def _if_allowed(self, what: str, read: Callable[[], None]) -> None:
        """A role in CI may be allowed to count messages and not to read them, or not another service's."""
        try:
            read()
        except (Misconfigured, Unavailable) as error:
            self._unchecked[what] = str(error)

    def _read_outbox(self, service: str, old_routes: list[DeployedHandler]) -> None:
        publisher = self._deployment.source_of(old_routes[0]) if service else self._deployment
        new_routes = [
            route
            for handler in self._new.values()
            for route in handler.described().by_route()
            if route.source == "service" and route.source_service == service
        ]
        outbox = publisher.runtime.store.outbox
        for row in outbox.pending_rows():
            noun = "delayed event" if row.delayed_ms else "pending event"
            if not self._read_row(row, noun, new_routes):
                for name in {route.name for route in old_routes if _gets(route, row)}:
                    self._lost[name, row.type].add(noun, row.id)
        # Only a handler that is deployed already can have a sent event on its queue.
        kept = [route for route in new_routes if route.name in self._old]
        for row in outbox.sample(SAMPLE_SIZE) if kept else ():
            if row.sent_ms > now_ms() - _RECENT_MS:
                self._read_row(row, "recent event", kept)

    def _read_row(self, row: OutboxRow, noun: str, routes: list[DeployedHandler]) -> bool:
        """Read it for each handler that would get it, and say whether there is one."""
        takers = {route.name for route in routes if _gets(route, row)}
        for name in takers:
            self._read(self._new[name], noun, row.id, row.body)
        return bool(takers)

    def _read_inbox(self, old: DeployedHandler) -> None:
        handler, inbox = self._new[old.name], self._deployment.inbox(old)
        for state in inbox.parked_keys():
            for ids in chunks([*filter(None, [state.turn]), *inbox.held_ids(state)], _RECORDS_AT_A_TIME):
                held = (each for each in inbox.get_many(ids).values() if each.status != Status.DEAD)
                self._read_records(handler, "held message", held)
        for status in (WAITING, RUNNING) if old.saga else ():
            for instance in stored_instances(inbox, status):
                self._read_records(handler, "early event", early_records(inbox, instance))
        for letter in dead_letters(self._deployment, old.name):
            # This deploy is not what strands a message that no model could read.
            if _UNREADABLE.match(letter.reason):
                self._seen.add((handler.name, letter.id))
            self._read(handler, "dead letter", letter.id, letter.body, letter.reason)

    def _read_records(self, handler: Handler, noun: str, records: Iterable[InboxRecord]) -> None:
        for record in (each for each in records if each.has_body):
            try:
                self._read(handler, noun, record.id, body_of(record, self._payloads))
            except LookupError as error:
                self._unchecked["a payload"] = str(error)

    def _read(self, handler: Handler, noun: str, message_id: str, body: str, known_error: str = "") -> None:
        if (handler.name, message_id) in self._seen:  # A held message or a dead letter has a row too.
            return
        self._seen.add((handler.name, message_id))
        for message in decode(handler, body, message_id, None, NO_REDRIVE_INFO, self._payloads.load):
            # A defect is in the message whatever the model, and a type that is lost has its own finding.
            if message.defect or (message.type and message.type not in handler.types_by_name):
                continue
            try:
                if message.dataref:
                    message.data, message.dataref = self._payloads.load(message.dataref), None
            except LookupError as error:
                if not isinstance(error, PayloadMissing):
                    self._unchecked["a payload"] = str(error)
                continue
            try:
                event_of(handler, self._payloads, message)
            except FilteredOut:
                continue
            except Exception as error:  # A validator or a `decode` can raise anything.
                if (reason := reason_for(error)) != known_error:
                    example = f"{message_id} ({clipped(reason, 300)})"
                    self._unreadable[handler.name, message.type or ""].add(noun, example)


def _gets(route: DeployedHandler, row: OutboxRow) -> bool:
    """Whether SNS would deliver the row there. Its filter leaves out data that lacks a tested field."""
    data = json.loads(row.body).get("data") if route.where else None
    return is_for(route, row) and (data is None or route.where.keys() <= data.keys())
