"""Deciding whether a stored body is one to erase, whatever it is wrapped in and wherever its data is.

It works from the JSON alone and runs none of the service's code, so it also finds a message that no model
can read, and one whose handler has been removed.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

from pydantic_core import from_json

from postroom.aws.payloads import PayloadBucket, PayloadErased, PayloadMissing
from postroom.consume.decoding import cloud_events
from postroom.consume.decoding.bodies import is_sns_wrapper
from postroom.model.envelope import Envelope
from postroom.model.forwarded_record import ForwardedRecord
from postroom.model.stream_records import fields_of_stream_record
from postroom.ops.erasure.remains import Place
from postroom.ops.erasure.selector import Selector
from postroom.util.text import digest

_DEEPEST_WRAPPING = 8
_DEAD_LETTERED_FIELDS = {"handler", "message_id", "body", "body_ref"}


class Verdict(NamedTuple):
    """What one body has turned out to be."""

    selected: bool = False
    mentions: bool = False  # The key or the values occur somewhere in its text.
    unreadable: bool = False  # It isn't JSON, or its payload can't be had, so its fields are unknown.
    event_id: str = ""  # Its envelope's, under which every inbox knows it.
    payload: str = ""  # the reference of its data, if that is in S3
    has_context: bool = False  # It has headers, or a correlation id that a producer chose.
    # These two are for a `DeadLettered`.
    announces: Place | None = None
    reason_mentions: bool = False


class BodyReader:
    """Reads bodies for one search. It downloads each payload once, and keeps only the verdict."""

    def __init__(self, selector: Selector, payloads: PayloadBucket) -> None:
        self._selector = selector
        self._payloads = payloads
        self._verdicts: dict[str, Verdict] = {}
        self.gone: set[str] = set()  # payloads that are erased already, or were never there
        self.unlabelled: set[str] = set()  # own payloads that don't say what their ordering key is
        self.referenced: set[str] = set()  # payloads that a stored message leads to

    def of_payload(self, reference: str, depth: int = 0) -> Verdict:
        if reference not in self._verdicts:
            self._verdicts[reference] = self._download(reference, depth)
        return self._verdicts[reference]

    def _download(self, reference: str, depth: int) -> Verdict:
        try:
            content, key_digest = self._payloads.read(reference)
        except PayloadMissing as error:
            self.gone.add(reference)
            # If its publisher has erased it, the message can never run, and nothing else says whose it was.
            erased = isinstance(error, PayloadErased)
            return Verdict(selected=erased, unreadable=not erased)
        except LookupError:
            return Verdict(unreadable=True)
        verdict = self.of_body(content.decode(errors="replace"), depth + 1)
        if key_digest is None and not verdict.event_id and self._payloads.is_own(reference):
            self.unlabelled.add(reference)
        has_key = self._selector.key is not None and key_digest == digest(self._selector.key)
        return verdict._replace(selected=verdict.selected or has_key)

    def of_body(self, text: str, depth: int = 0) -> Verdict:
        try:
            verdict = self._of_json(text.removeprefix("\ufeff"), depth)
        except (ValueError, TypeError):
            verdict = Verdict(unreadable=True)
        return verdict._replace(mentions=verdict.mentions or self._selector.is_mentioned_in(text))

    def _of_json(self, text: str, depth: int) -> Verdict:
        if depth > _DEEPEST_WRAPPING:
            return Verdict(unreadable=True)
        if not isinstance(document := from_json(text), dict):
            return Verdict()
        if is_sns_wrapper(document):
            return self.of_body(document["Message"], depth + 1)
        if Envelope.is_one(document):
            envelope = Envelope.from_document(document, text)
            found = self._of_message(envelope.key, envelope.data, envelope.dataref, depth)
            has_context = bool(envelope.headers) or not is_generated(envelope.correlation_id)
            return found._replace(event_id=envelope.id, has_context=has_context)
        if ForwardedRecord.is_one(document):
            record = ForwardedRecord.from_document(document)
            return self._of_message(record.key, record.data, record.dataref, depth)
        if document.keys() >= _DEAD_LETTERED_FIELDS:
            body, reference = str(document["body"]).encode(), str(document["body_ref"])
            found = self._of_message(None, body, reference, depth)
            # The payload is the dead letter's own, and goes only if that message does.
            return found._replace(
                payload="",
                announces=Place(str(document["handler"]), str(document["message_id"])),
                reason_mentions=self._selector.is_mentioned_in(str(document.get("reason"))),
            )
        return Verdict(selected=any(map(self._selector.matches, _data_in(document, text))))

    def _of_message(self, key: str | None, data: bytes | None, reference: str | None, depth: int) -> Verdict:
        found = Verdict()
        if reference:
            found = self.of_payload(reference, depth)
            self.referenced.add(reference)
        elif data:
            found = self.of_body(data.decode(errors="replace"), depth + 1)
        selected = found.selected or self._selector.has_key(key)
        return found._replace(selected=selected, event_id="", payload=reference or "")


def _data_in(document: dict[str, Any], text: str) -> Iterator[Any]:
    """The document, and each part of it that a handler could be given as its event's fields."""
    yield document
    if "detail-type" in document:
        yield document.get("detail")
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if cloud_events.is_cloud_event(document):
            yield from_json(cloud_events.data_text(document, text))
        elif "dynamodb" in document:
            yield fields_of_stream_record(text)


def is_generated(correlation_id: str) -> bool:
    """Whether it is a UUID. Any other is a producer's choice, and can be anything, such as an address."""
    with suppress(ValueError):
        return str(UUID(correlation_id)) == correlation_id
    return False
