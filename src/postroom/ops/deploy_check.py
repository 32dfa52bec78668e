"""What deploying a declaration would do to the messages of the stack that is there now."""

from collections.abc import Iterator, Mapping

from postroom.config.manifest import DeployedHandler, Manifest
from postroom.ops.declared import manifest_of
from postroom.ops.deployment import Deployment, Refused
from postroom.ops.findings import (
    Finding,
    Level,
    fields_widened,
    gravest_first,
    listed,
    may_miss,
    source_in_words,
)
from postroom.ops.saga_check import let_them_complete, route_changes, saga_changes
from postroom.ops.saga_needs import InstanceNeeds, needs_of
from postroom.ops.service_status import HandlerStatus, handler_status, queue_status
from postroom.ops.sql_schema import schema_problem
from postroom.ops.stored_check import StoredMessages
from postroom.service.app import Service, declaration_of
from postroom.service.saga_definition import saga_of
from postroom.storage.interface import Inbox

_IS_NEW = "is new, and gets neither earlier events nor, for a while, all new ones"


def check(deployment: Deployment, app: Service) -> list[Finding]:
    """List what deploying a declaration would do to a deployed service's messages, the gravest first.

    It compares the declarations, and reads the stored messages with the new models. It changes nothing. Use
    `cdk diff` for what a stage binds in CDK.

    Args:
        deployment: The service as it is deployed now, from `Deployment.find()`.
        app: The declaration that is about to be deployed. It must have the same name.
    """
    if app.name != deployment.service:
        raise Refused(f"stack {deployment.stack} holds service {deployment.service!r}, not {app.name!r}")
    declared, deployed = manifest_of(app), deployment.manifest
    if _store(declared) != _store(deployed):
        return [_store_changed(deployed, declared)]
    added = {name: each for name, each in declared.handlers.items() if name not in deployed.handlers}
    findings = [may_miss(each, _IS_NEW) for each in added.values()]
    if unreadable := schema_problem(deployment.runtime):
        advice = (
            "a deploy to a newer schema migrates, unless migrate=False; only the queues were counted here"
        )
        findings.append(Finding("note", app.name, unreadable, advice))
    for name, old in deployed.handlers.items():
        now = (queue_status if unreadable else handler_status)(deployment, old)
        needs = InstanceNeeds()
        if old.saga and not unreadable:
            needs = needs_of(deployment.inbox(old), _state_model(app, name))
        if new := declared.handlers.get(name):
            findings += _queue_changes(deployment, old, new, now)
            findings += _inbox_changes(None if unreadable else deployment.inbox(old), old, new, now)
            if old.saga or new.saga:
                findings += saga_changes(old, new, needs)
                findings += route_changes(old, new, now, needs)
            else:
                findings += _filter_changes(old, new, now)
        else:
            findings.append(_removed(old, now, added, needs))
    for name in deployed.config.tables.keys() - declared.config.tables.keys():
        advice = "the stack lets go of it, by its removal policy"
        findings.append(Finding("note", name, "the table is no longer declared", advice))
    if not unreadable:
        findings += StoredMessages(deployment, declaration_of(app)).findings()
    return gravest_first(findings)


def _state_model(app: Service, name: str) -> object:
    handler = declaration_of(app).handlers.get(name)
    return saga._state if handler and (saga := saga_of(handler)) else None


def _store(manifest: Manifest) -> str:
    return "PostgreSQL" if manifest.config.database else "DynamoDB"


def _store_changed(deployed: Manifest, declared: Manifest) -> Finding:
    change = (
        f"its store changes from {_store(deployed)} to {_store(declared)}, which leaves behind its pending "
        "events, dead letters and held messages, and its record of what was handled"
    )
    advice = "nothing is copied: deploy it as a new service, and remove this one once it holds no message"
    return Finding("strands", deployed.config.service, change, advice)


def _removed(
    old: DeployedHandler, now: HandlerStatus, added: Mapping[str, DeployedHandler], needs: InstanceNeeds
) -> Finding:
    heirs = [name for name, each in added.items() if set(each.event_types) & set(old.event_types)]
    renamed = (
        f"; if {' or '.join(heirs)} is its new name, give that name={old.name!r} instead" if heirs else ""
    )
    left = listed(queued=now.backlog + now.in_flight, dead=now.dead_letters, held=now.held)
    if unfinished := listed(running=needs.running, early=needs.early.total()):
        change = f"is removed, and leaves {' and '.join(filter(None, [unfinished, left]))}"
        return Finding("strands", old.name, change, f"{let_them_complete(old)}{renamed}")
    if not left:
        return Finding(
            "note", old.name, "is removed, and holds no message just now", f"nothing is stranded{renamed}"
        )
    advice = f"first let its queue empty, and redrive or discard its dead letters{renamed}"
    return Finding("strands", old.name, f"is removed, and leaves {left}", advice)


def _queue_changes(
    deployment: Deployment, old: DeployedHandler, new: DeployedHandler, now: HandlerStatus
) -> Iterator[Finding]:
    queued = now.backlog + now.in_flight
    # A saga has no one source, so its services are compared route by route.
    moves = old.source_service != new.source_service and not (old.saga or new.saga)
    if old.source != new.source or moves:
        change = f"its source changes from {source_in_words(old)} to {source_in_words(new)}"
        # Two services' envelopes read alike; any other pair of sources differs in its queue or its bodies.
        if old.source != new.source and (left := listed(queued=queued, dead=now.dead_letters)):
            yield Finding("strands", old.name, f"{change}, and leaves {left}", "first let them be handled")
        yield may_miss(new, change)
    elif old.ordered != new.ordered and new.source != "sqs":
        change = f"becomes {'ordered' if new.ordered else 'unordered'}, so it gets new queues"
        dead = deployment.runtime.queue(old.dead_letter_url).depth().total
        if left := listed(queued=queued, dead=dead):
            advice = "first let its queue empty, and redrive or discard its dead letters"
            yield Finding("strands", old.name, f"{change}, and the old ones keep {left}", advice)
        yield may_miss(new, change)
    if old.kind != new.kind:
        yield Finding("note", old.name, f"becomes a {new.kind}", "it keeps its queue, inbox and pause state")
    if now.paused_since:
        advice = f"it stays paused; after the deploy, repeat `postroom pause {old.name}` or resume it"
        yield Finding("note", old.name, "is paused", advice)


def _inbox_changes(
    inbox: Inbox | None, old: DeployedHandler, new: DeployedHandler, now: HandlerStatus
) -> Iterator[Finding]:
    loses_inbox, stops_parking = old.has_inbox and not new.has_inbox, old.parks and not new.parks
    rows = inbox.count_dead_letters() if inbox and loses_inbox else 0
    if inbox is None and (loses_inbox or stops_parking):
        rows = now.dead_letters  # Their copies on the queue stand in for the records that can't be read.
    if stops_parking and not (rows or now.held):
        rows = now.parked_keys  # They hold nothing yet, but can until the deploy has finished.
    if left := listed(dead=rows, held=now.held if stops_parking else 0):
        change = f"stops {'keeping an inbox' if loses_inbox else 'parking keys'}, and leaves {left}"
        yield Finding("strands", old.name, change, "first redrive or discard its dead letters")
    elif old.delivery != new.delivery:
        advice = (
            "its new inbox knows nothing of the past, so a replay from before the deploy repeats events"
            if new.has_inbox and not old.has_inbox
            else "its guarantees change with it"
        )
        yield Finding("note", old.name, f"delivery changes from {old.delivery} to {new.delivery}", advice)


def _filter_changes(old: DeployedHandler, new: DeployedHandler, now: HandlerStatus) -> Iterator[Finding]:
    left = listed(queued=now.backlog + now.in_flight, dead=now.dead_letters, held=now.held)
    level: Level = "strands" if left else "note"
    among = f", which may be among its {left}" if left else ""
    # Only postroom's own messages name their type.
    if old.source == new.source == "service":
        if gained := [name for name in new.event_types if name not in old.event_types]:
            yield may_miss(new, f"starts to take {', '.join(gained)}")
        if lost := [name for name in old.event_types if name not in new.event_types]:
            advice = "any that still arrive are dead-lettered; if the event was renamed, list former_names="
            yield Finding(level, old.name, f"no longer takes {', '.join(lost)}{among}", advice)
    if widened := fields_widened(old, new):
        yield may_miss(new, f"its `where` lets more through on {widened}")
    if narrowed := fields_widened(new, old):
        advice = "queued messages that no longer match are acknowledged without running"
        yield Finding(level, old.name, f"its `where` leaves out values of {narrowed}{among}", advice)
