"""A handler's dead letters: its inbox's rows, and what only its dead-letter queue holds."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from postroom.aws.sqs_message import SqsMessage
from postroom.config.manifest import DeployedHandler
from postroom.model.envelope import Envelope
from postroom.ops.deployment import Deployment
from postroom.ops.queue_browser import browsing
from postroom.storage.bodies import body_of
from postroom.storage.records import InboxRecord, Status
from postroom.util.clock import moment

_MOVED_BY_SQS = "SQS gave up on it: it was received too many times and never settled"
_UNDELIVERED = "it never reached the handler: its queue refused the delivery"


@dataclass(frozen=True, kw_only=True)
class DeadLetter:
    """A message that postroom has stopped trying to handle, as `dead_letters` lists it.

    Attributes:
        id: The message's id.
        handler: The name of the handler that failed on it.
        body: The message's text. It is empty in a letter from `dead_letter_page`.
        reason: Why it became a dead letter.
        attempts: How many attempts it spent.
        dead_at: When it became a dead letter.
        published_at: When it was published. This is unknown for a foreign message.
        type: Its event's type name, if known.
        key: Its ordering key, if it has one.
        sequence: Its number among the messages of that key, or 0.
        error_type: The class of the last exception, if there was one.
        traceback: That exception's traceback.
        overtaken: Whether a later message of its key has committed, so that only `force` redrives it.
        queue_only: Whether only the dead-letter queue has it, so that SQS forgets it after 14 days.
        announced: Whether `DeadLettered` was published for it, so that only `force` redrives it.
    """

    id: str
    handler: str
    body: str
    reason: str
    attempts: int
    dead_at: datetime
    published_at: datetime | None = None
    type: str = ""
    key: str = ""
    sequence: int = 0
    error_type: str = ""
    traceback: str = ""
    overtaken: bool = False
    queue_only: bool = False
    _token: str = field(default="", repr=False)  # It is new each time that the message is dead-lettered.
    announced: bool = False


def version_of(letter: DeadLetter) -> tuple[str, str]:
    """What tells this dead letter from one that the same message becomes if it fails again."""
    return letter.id, letter._token


class DeadLetters(list[DeadLetter]):
    """A list of dead letters, oldest first.

    `unlisted` is about how many more messages the dead-letter queue holds and would not show.
    """

    unlisted = 0


class Found(NamedTuple):
    """A message on the dead-letter queue, beside what the inbox knows of it."""

    id: str
    queued: SqsMessage
    envelope: Envelope | None
    record: InboxRecord | None

    @property
    def is_copy(self) -> bool:
        """Whether the inbox accounts for it, so that deleting it would lose nothing."""
        if self.record is None:
            return False
        if self.record.status in (Status.WAITING, Status.RUNNING):
            # A redriven message has a token too, and SQS's redrive policy can bring that one here.
            redrive_info = self.queued.redrive_info
            return bool(redrive_info.token and redrive_info.reason) and not self.queued.moved_by_sqs
        return self.record.status == Status.DEAD or bool(self.queued.redrive_info.token)


def dead_letters(deployment: Deployment, handler_name: str) -> DeadLetters:
    """List a handler's dead letters, each once and oldest first. Nothing is changed.

    Args:
        deployment: The service, from `Deployment.find()`.
        handler_name: The name of a consumer or a worker.
    """
    handler = deployment.handler(handler_name)
    inbox = deployment.inbox(handler)
    with browsing(deployment.runtime.queue(handler.dead_letter_url)) as browser:
        pass  # The messages are nacked at once, because another operator may be looking too.
    found = identify(deployment, handler, browser.messages)
    # The inbox's index of dead letters can lag, so the records that were read by key are added to it.
    rows = [each.record for each in found if each.record and each.record.status == Status.DEAD]
    records = {record.id: record for record in (*rows, *inbox.dead_letters())}
    letters = {each.id: _from_queue(deployment, handler, each) for each in found if not each.is_copy}
    letters |= {record.id: _from_record(deployment, handler, record) for record in records.values()}
    listing = DeadLetters(sorted(letters.values(), key=lambda letter: letter.dead_at))
    listing.unlisted = browser.unseen
    return listing


def identify(deployment: Deployment, handler: DeployedHandler, messages: Sequence[SqsMessage]) -> list[Found]:
    """Work out each queued message's id, and read the inbox record that has that id."""
    envelopes = [envelope_in(each.body) for each in messages]
    ids = [
        each.redrive_info.id or (envelope.id if envelope else each.redrive_info.origin or each.message_id)
        for each, envelope in zip(messages, envelopes, strict=True)
    ]
    records = deployment.inbox(handler).get_many(ids)
    return [Found(*each, records.get(each[0])) for each in zip(ids, messages, envelopes, strict=True)]


def envelope_in(body: str) -> Envelope | None:
    with suppress(ValueError, AttributeError, TypeError):
        return Envelope.decode(body)
    return None


def _from_record(deployment: Deployment, handler: DeployedHandler, record: InboxRecord) -> DeadLetter:
    try:
        return letter_of(handler, record, body_of(record, deployment.runtime.payloads))
    except LookupError as error:
        return letter_of(handler, replace(record, reason=f"{record.reason} ({error})"), "")


def read_letter(deployment: Deployment, handler: DeployedHandler, message_id: str) -> DeadLetter | None:
    """One dead letter of the inbox, with its body."""
    record = deployment.inbox(handler).get(message_id)
    return _from_record(deployment, handler, record) if record and record.status == Status.DEAD else None


def queue_only_letters(deployment: Deployment, handler: DeployedHandler) -> DeadLetters:
    """The dead letters that the inbox lacks. This receives every message of the queue, and puts it back."""
    with browsing(deployment.runtime.queue(handler.dead_letter_url)) as browser:
        pass
    found = (each for each in identify(deployment, handler, browser.messages) if not each.is_copy)
    listing = DeadLetters({each.id: _from_queue(deployment, handler, each) for each in found}.values())
    listing.unlisted = browser.unseen
    return listing


def letter_of(handler: DeployedHandler, record: InboxRecord, body: str) -> DeadLetter:
    return DeadLetter(
        id=record.id,
        handler=handler.name,
        body=body,
        reason=record.reason,
        attempts=record.attempts,
        dead_at=moment(record.changed_ms),
        published_at=moment(record.time_ms) if record.time_ms else None,
        type=record.type,
        key=record.key,
        sequence=record.sequence,
        error_type=record.error_type,
        traceback=record.traceback,
        overtaken=record.overtaken,
        announced=record.announced,
        _token=record.revival_token,
    )


def _from_queue(deployment: Deployment, handler: DeployedHandler, found: Found) -> DeadLetter:
    queued, envelope, record = found.queued, found.envelope, found.record
    key = (envelope.key or "") if envelope else queued.redrive_info.group
    overtaken = False
    if envelope and key and handler.parks and not (record and record.status == Status.DONE):
        overtaken = deployment.inbox(handler).key_state(key).has_passed(envelope.epoch, envelope.sequence)
    return DeadLetter(
        id=found.id,
        handler=handler.name,
        body=queued.body,
        reason=_MOVED_BY_SQS if queued.moved_by_sqs else queued.redrive_info.reason or _UNDELIVERED,
        attempts=record.attempts if record else queued.redrive_info.attempts,
        dead_at=moment(queued.sent_ms),
        published_at=moment(envelope.time_ms) if envelope else None,
        type=envelope.type if envelope else "",
        key=key,
        sequence=(envelope and envelope.sequence) or 0,
        overtaken=overtaken,
        queue_only=True,
        _token=queued.message_id,
    )
