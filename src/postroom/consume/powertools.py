"""Powertools' `idempotent_function` around every recorded run, as a thin adapter over the pipeline's steps.

Powertools calls its persistence layer to start a record, to complete it and to delete it. Here those are the
claim, the commit and the release. The inbox keeps its own keys, leases and expiry.
"""

import os
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, NoReturn

from aws_lambda_powertools.utilities.idempotency import (
    BasePersistenceLayer,
    IdempotencyConfig,
    idempotent_function,
)
from aws_lambda_powertools.utilities.idempotency.exceptions import (
    IdempotencyItemAlreadyExistsError,
    IdempotencyItemNotFoundError,
    IdempotencyPersistenceLayerError,
)
from aws_lambda_powertools.utilities.idempotency.persistence.datarecord import DataRecord

from postroom.consume.dispositions import ACK, Disposition
from postroom.consume.invoker import Run
from postroom.errors import Misconfigured

_DISABLED = "POWERTOOLS_IDEMPOTENCY_DISABLED"


def refuse_if_disabled() -> None:
    if os.environ.get(_DISABLED, "").lower() not in ("", "0", "false", "f", "no", "n", "off"):
        raise Misconfigured(f"{_DISABLED} would skip every handler's commit: unset it")


class Steps(NamedTuple):
    """One message's steps. `claim` returns None if the handler should run."""

    claim: Callable[[], Disposition | None]
    run: Callable[[], Run]
    commit: Callable[[Run], Disposition]
    release: Callable[[Exception], Disposition]


class _Progress:
    """How far one message has got through its steps."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.result: Run | Exception
        self.disposition: Disposition | None = None


# Powertools gives its persistence layer only a key, so the message's steps come by way of the thread.
_current: ContextVar[_Progress] = ContextVar("postroom_idempotent_run")


class _Persistence(BasePersistenceLayer):
    """The persistence layer of every handler. It keeps nothing of any message, so threads can share it.

    It replaces the base class's public methods, which would work out a key and an expiry that nothing uses.
    """

    def save_inprogress(self, data: Any, remaining_time_in_millis: int | None = None) -> None:
        progress = _current.get()
        if (disposition := progress.steps.claim()) is not None:
            progress.disposition = disposition
            status = "COMPLETED" if disposition == ACK else "INPROGRESS"
            raise IdempotencyItemAlreadyExistsError(old_data_record=DataRecord(data, status))

    def save_success(self, data: Any, result: Any) -> None:
        progress = _current.get()
        assert isinstance(progress.result, Run)
        try:
            progress.disposition = progress.steps.commit(progress.result)
        except Exception as error:  # Powertools would leave the claim in place.
            progress.disposition = progress.steps.release(error)

    def delete_record(self, data: Any, exception: Exception) -> None:
        progress = _current.get()
        assert isinstance(progress.result, Exception)
        progress.disposition = progress.steps.release(progress.result)

    def _get_record(self, *_: Any, **__: Any) -> NoReturn:
        """Only the replaced methods call these four, since a refused claim brings its record with it."""
        raise IdempotencyItemNotFoundError

    _put_record = _update_record = _delete_record = _get_record


def _run(message_id: str) -> None:
    progress = _current.get()
    try:
        progress.result = progress.steps.run()
    except Exception as error:
        progress.result = error
        # Powertools would act on an error of its own kinds, which the handler's code may raise too.
        raise RuntimeError("the run failed") from None


@cache
def _idempotent() -> Callable[..., None]:
    layer = _Persistence()  # type: ignore[no-untyped-call]
    config = IdempotencyConfig()
    # Powertools would do this on the first call, where two threads could race.
    layer.configure(config, key_prefix="postroom")
    wrapped: Callable[..., None] = idempotent_function(
        _run,
        data_keyword_argument="message_id",
        persistence_store=layer,
        config=config,
        key_prefix="postroom",
    )
    return wrapped


def run_idempotently(steps: Steps, message_id: str) -> Disposition:
    """Have Powertools take a message through its steps. An error of the claim or the release is raised."""
    refuse_if_disabled()
    progress = _Progress(steps)
    token = _current.set(progress)
    try:
        _idempotent()(message_id=message_id)
    except Exception as error:
        if progress.disposition is None:
            cause = error.__cause__ if isinstance(error, IdempotencyPersistenceLayerError) else None
            raise cause or error from None
    finally:
        _current.reset(token)
    assert progress.disposition is not None
    return progress.disposition
