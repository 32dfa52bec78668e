"""What an erasure can't reach, in words for the operator."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from postroom.errors import Misconfigured
from postroom.ops.deployment import Deployment
from postroom.ops.erasure.remains import Leftovers
from postroom.ops.erasure.selector import Selector
from postroom.ops.neighbours import feeds
from postroom.util.wording import counted, some_of


def out_of_reach(deployment: Deployment, selector: Selector, found: Leftovers) -> list[str]:
    return [*_in_the_store(selector, found), *_on_queues(deployment, found), *_elsewhere(deployment)]


def _in_the_store(selector: Selector, found: Leftovers) -> Iterator[str]:
    if selector.fields and not selector.has_met_the_fields:
        yield f"no stored message has {' and '.join(map(repr, selector.fields))} now: check the spelling"
    if found.mentions:
        yield (
            f"the value occurs in {_listed(found.mentions, 'other message')}, in another field, inside a "
            "text or in another case: if one is the customer's, erase it by its id"
        )
    if found.inheritors:
        yield (
            "an erased message passed its headers or its correlation id on to "
            f"{_listed(found.inheritors, 'event')}: if those are personal, erase the events by their ids"
        )
    if found.unknown_texts:
        yield (
            f"error texts are kept for {_listed(found.unknown_texts, 'message')} with no body "
            "left to match: erase by key too, or by each value that an error may quote"
        )
    if found.running:
        yield (
            f"an error text of {_listed(found.running, 'running message')} mentions the value: "
            "erase again when the run has ended"
        )
    if found.uncopied:
        yield (
            f"the copy of {_listed(found.uncopied, 'dead letter')} may still be on its way to the "
            "dead-letter queue: erase again in a minute"
        )
    if found.unreadable:
        yield (
            f"the fields of {_listed(found.unreadable, 'message')} are unknown, since the body is not JSON "
            "or its payload can't be read: if one is the customer's, erase it by its id"
        )
    if found.instances:
        names = [f"{saga} {key}" for saga, key in found.instances]
        yield (
            f"the state of {_listed(names, 'saga instance')} is kept, though it took an erased message or "
            "mentions the value: erase by the instance's key to end it"
        )
    if selector.ids:
        yield "an id doesn't find the S3 object of a finished foreign message: if it was large, erase by key"
    if selector.key and found.unlabelled:
        yield (
            f"the ordering key of {counted(found.unlabelled, 'payload')} from the first release is unknown, "
            "since the row has expired: erase by a field's value to search those"
        )
    if selector.key or found.keys:
        yield (
            "ordering keys, sagas' keys and message ids stay stored, since order and deduplication rest on "
            "them: if one is itself personal data, it is not erased"
        )


def _on_queues(deployment: Deployment, found: Leftovers) -> Iterator[str]:
    for name, handler in sorted(deployment.manifest.handlers.items()):
        if not (queued := deployment.runtime.queue(handler.queue_url).depth().total):
            continue
        if not handler.has_inbox:
            fate = f"{name} has no inbox, so it would still run one"
        elif handler.takes_only_own_events:
            fate = "an erased one is deleted unrun when it is delivered"
        else:
            fate = "one from outside this service is unknown until it arrives, so erase again after that"
        yield f"the queue of {name} has {counted(queued, 'message')}, which can't be searched: {fate}"
    if found.unseen:
        yield (
            f"a dead-letter queue would not show {counted(found.unseen, 'message')}: wait for any other "
            "reader to finish, or redrive or discard those ahead of them, and erase again"
        )
    if found.foreign_payloads:
        yield f"another service's bucket has {_listed(found.foreign_payloads, 'payload')}: erase there too"


def _elsewhere(deployment: Deployment) -> Iterator[str]:
    handlers = deployment.manifest.handlers.values()
    related = {route.source_service for each in handlers for route in each.by_route()} - {""}
    with suppress(Misconfigured):  # The operator may be allowed this one stack only.
        related |= {other.service for other in deployment.neighbours() if feeds(deployment, other)}
    such_as = f", such as {', '.join(sorted(related))}," if related else ""
    yield f"other services{such_as} keep their own copies: erase in each, the publisher first"
    yield "your own tables, logs, traces, backups and the sources of foreign messages are not touched"


def _listed(names: Collection[str], noun: str) -> str:
    return f"{counted(len(names), noun)} ({some_of(sorted(names), 10)})"
