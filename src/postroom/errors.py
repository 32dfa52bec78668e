"""The exceptions that users see, and those that several layers share."""

from postroom.limits import MAX_VISIBILITY
from postroom.util.durations import Duration, seconds


class PostroomError(Exception):
    """The root of postroom's exceptions."""


class PostroomWarning(UserWarning):
    """Something works as written, but is probably not what its author meant."""


class DeclarationError(PostroomError, ValueError):
    """A service, table, event or handler is declared wrongly."""


class Misconfigured(PostroomError):
    """A resource, permission, credential or setting is missing. In a handler, this spends no attempt."""


class LaterFormat(Misconfigured):
    """Something was stored by a later release, in a format that this one could misread or damage."""


class OutdatedSchema(Misconfigured):
    """postroom's schema in a SQL database is missing, or older than this release needs."""


class Unavailable(PostroomError):
    """AWS or the database stayed out of reach through every retry. In a handler, this spends no attempt."""


class CommitUnknown(Unavailable):
    """No reply to a commit ever came, so it applied once or not at all.

    It is safe to repeat the transaction only if it has an idempotency key.
    """


class TransactionRefused(PostroomError, ValueError):
    """The transaction can never commit as written. Nothing was applied."""


class Conflict(PostroomError):
    """Something that the transaction read was changed before its commit. Nothing was applied."""


class StaleView(Conflict):
    """A conflict found after code raised an error: what it read has changed, so the error is not believed."""


class SerializationFailure(Conflict):
    """PostgreSQL undid the transaction, because it deadlocked or another changed the same rows first."""

    def __init__(self) -> None:
        super().__init__(
            "another transaction changed the same rows first, so nothing was applied; "
            "app.transact(fn) reruns on this"
        )


class OwnConflict(Conflict):
    """What a handler read was changed by a transaction that it opened itself. This spends an attempt."""


class SimulatedCrash(BaseException):
    """The sandbox's stand-in for a killed process: the one exception that nothing in postroom catches."""


class ConditionFailed(PostroomError):
    """A write's `condition=` was false. Nothing was applied."""


class Duplicate(PostroomError):
    """A transaction with this idempotency key has already committed. Nothing was applied."""


class RetryLater(PostroomError):
    """Raised by a handler to have its message delivered again later.

    Args:
        after: How long to wait, in seconds or as a timedelta, up to 12 hours. Defaults to the handler's
            backoff.
        spend_attempt: With False, the wait is free, and the message can wait until its queue's retention
            ends. That needs `delivery="transactional"`.
    """

    spend_attempt = True  # for a subclass that has its own constructor

    def __init__(self, after: Duration | None = None, *, spend_attempt: bool = True) -> None:
        self.spend_attempt = spend_attempt
        self.after = None if after is None else seconds(after, "RetryLater(after=)", 0, MAX_VISIBILITY)
        super().__init__("the handler asked to be retried later")


class Reject(PostroomError):
    """Raised by a handler to make its message a dead letter now, with no further attempt.

    In an ordered, transactional handler this parks the key, so use it for what needs a person's attention.

    Args:
        reason: The text that is stored with the dead letter, for an operator to read.
    """

    def __init__(self, reason: str) -> None:
        self.reason = str(reason)
        super().__init__(self.reason)
