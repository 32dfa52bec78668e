"""Erasing what a search has found, in an order that is safe to interrupt and beside live traffic.

First each message is recorded as discarded, the latest first, so that none runs without an earlier one that
was erased. Whatever shows that a message is selected goes after all that depends on it: a row after the
records that have no body, and a stored body after its payload. An erased row still names its payload, and an
erased payload selects whatever refers to it. So a search after an interruption finds all that is left. A
key's dead letter goes after the messages that it holds, since discarding it releases those.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from postroom.config.manifest import DeployedHandler
from postroom.consume.parking import Parking
from postroom.consume.sagas.instance import COMPLETED, Instance
from postroom.model.envelope import ERASED_TYPE, Envelope
from postroom.ops.dead_letter_listing import Found, identify
from postroom.ops.deployment import Deployment
from postroom.ops.erasure.bodies import is_generated
from postroom.ops.erasure.remains import Place, Queued, Remains, error_texts_of, is_blank, needs_erasing
from postroom.ops.queue_browser import browsing
from postroom.ops.saga_listing import early_records
from postroom.ops.unparking import unpark_keys
from postroom.storage.changes import InboxConflict, PutRecord
from postroom.storage.contention import retry_until_deadline
from postroom.storage.records import ERASED, ERASED_TEXT, InboxRecord, KeyState, Status
from postroom.util.text import digest


class Eraser:
    """Carries out one search's findings. `tick` is called for each of them."""

    def __init__(self, deployment: Deployment, tick: Callable[[], None]) -> None:
        self._deployment = deployment
        self._store = deployment.runtime.store
        self._turn_holders: list[Place] = []
        self._payloads_left: set[str] = set()
        self._tick = tick

    def erase(self, remains: Remains) -> None:
        self._payloads_left = set(remains.payloads)
        latest_first = list(reversed(remains.records))
        for place in (each for each in latest_first if each not in remains.stored_bodies):
            self._erase_record(place, remains)
        self._erase_rows(remains)
        for place in (each for each in latest_first if each in remains.stored_bodies):
            self._erase_record(place, remains)
        for place in remains.instances:
            self._erase_instance(place)
        for place in self._turn_holders:
            self._erase_record(place, remains, even_with_turn=True)
        self._erase_payloads(remains.payloads)
        for place in remains.texts_in_records:
            self._erase_error_texts(place)
        self._erase_announced_reasons(remains.texts_in_rows)
        for handler, url in {each[:2] for each in remains.queued | remains.texts_on_queues}:
            self._sweep(self._deployment.handler(handler), url, remains)
        # A handler that has stopped parking may still have parked keys, and it acts on no wake-up.
        for deployed in (each for each in self._deployment.manifest.handlers.values() if not each.parks):
            unpark_keys(self._deployment, deployed, ())

    def _erase_payloads(self, references: set[str]) -> None:
        for reference in references & self._payloads_left:
            self._deployment.runtime.payloads.erase(reference)
            self._payloads_left.remove(reference)
            self._tick()

    def _erase_record(self, place: Place, remains: Remains, *, even_with_turn: bool = False) -> None:
        """Erase it now, or add it to the turn holders, which come last."""
        inbox = self._store.inbox(place.handler)
        handler = self._deployment.manifest.handlers.get(place.handler)
        for _ in retry_until_deadline(f"the record of {place.name}"):
            if not needs_erasing(stored := inbox.get(place.name)):
                break
            record = stored or InboxRecord(id=place.name, time_ms=remains.records[place])
            state = inbox.key_state(record.key) if record.key else KeyState()
            if state.turn == record.id and not even_with_turn:
                self._turn_holders.append(place)
                return
            self._erase_payloads(remains.stored_bodies.get(place, set()))
            parking = Parking(inbox, handler.queue_url if handler else "")
            turn = parking.on_discard(record, state, wake=handler is not None and handler.parks)
            status = Status.DONE if record.status == Status.DONE else Status.DISCARDED
            # The new fencing token keeps a run that is under way from committing.
            erased = record.without_error_texts().noting(ERASED).finished(status, reason="")
            with suppress(InboxConflict):  # A host has changed the record, so look again.
                inbox.apply(PutRecord(stored, erased), *turn)
                break
        self._tick()

    def _erase_error_texts(self, place: Place) -> None:
        inbox = self._store.inbox(place.handler)
        for _ in retry_until_deadline(f"the record of {place.name}"):
            record = inbox.get(place.name)
            # A new token would fail a run that is under way, so that record is left for the next search.
            if record is None or record.status == Status.RUNNING or not error_texts_of(record):
                break
            blanked = record.without_error_texts().then(Status(record.status))
            with suppress(InboxConflict):
                inbox.apply(PutRecord(record, replace(blanked, changed_ms=record.changed_ms)))
                break
        self._tick()

    def _erase_instance(self, place: Place) -> None:
        """Complete the instance with no state, so that its later events and its timers are ignored."""
        inbox = self._store.inbox(place.handler)
        for _ in retry_until_deadline(f"an instance of saga {place.handler}"):
            instance = Instance.of(place.name, inbox.state(place.name))
            if instance.stored is None or is_blank(instance):
                break
            waiting = {each.id for each in early_records(inbox, instance)}
            early = tuple(each for each in instance.early if each[0] in waiting)
            with suppress(InboxConflict):
                inbox.apply(replace(instance, status=COMPLETED, state="", timers={}, early=early).saving())
                break
        self._tick()

    def _erase_rows(self, remains: Remains) -> None:
        outbox = self._store.outbox
        for row in outbox.read(reversed(remains.rows.values())):
            if row:  # Otherwise its retention has just ended.
                outbox.erase(row, _blank(Envelope.decode(row.body)))
            self._tick()

    def _erase_announced_reasons(self, ids: set[str]) -> None:
        for row in self._store.outbox.find(ids) if ids else ():
            envelope = Envelope.decode(row.body)
            if envelope.data and not row.withdrawn:
                data = json.dumps(json.loads(envelope.data) | {"reason": ERASED_TEXT}, ensure_ascii=False)
                self._store.outbox.erase(row, replace(envelope, data=data.encode()))
            self._tick()

    def _sweep(self, handler: DeployedHandler, url: str, remains: Remains) -> None:
        """Delete the selected messages of a dead-letter queue, and take the others' error texts out."""
        with browsing(self._deployment.runtime.queue(url)) as browser:
            for found in identify(self._deployment, handler, browser.messages):
                place = Queued(handler.name, url, found.id)
                if place in remains.texts_on_queues:
                    self._send_without_reason(url, found)
                elif place not in remains.queued:
                    continue
                browser.delete([found.queued])
                browser.keep_hidden()
                self._tick()

    def _send_without_reason(self, url: str, found: Found) -> None:
        queued = found.queued
        # One that SQS has moved here must not come to look like a copy, which a reason would make it.
        info = replace(queued.redrive_info, reason="" if queued.moved_by_sqs else ERASED_TEXT)
        self._deployment.runtime.queue(url).send(
            queued.body, group=digest(found.id), redrive_info=info, attributes=queued.attributes
        )


def _blank(envelope: Envelope) -> Envelope:
    """The envelope with only what places it in its key's order and in its chain of events."""
    correlation_id = envelope.correlation_id if is_generated(envelope.correlation_id) else envelope.id
    return replace(
        envelope, type=ERASED_TYPE, data=None, headers=None, trace=None, correlation_id=correlation_id
    )
