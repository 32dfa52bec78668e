"""Powertools' `idempotent_function` around every recorded run, with the inbox as its persistence layer."""

import os
from typing import Any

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

from postroom.consume.outcomes import ACKNOWLEDGE, Outcome
from postroom.consume.recorded_run import RecordedRun
from postroom.core.errors import Misconfigured
from postroom.storage.transaction import Transaction

_DISABLED = "POWERTOOLS_IDEMPOTENCY_DISABLED"


def refuse_if_disabled() -> None:
    if os.environ.get(_DISABLED, "").lower() not in ("", "0", "false", "f", "no", "n", "off"):
        raise Misconfigured(f"{_DISABLED} would skip every handler's commit: unset it")


class InboxPersistence(BasePersistenceLayer):
    """One per run, so that threads share no token or lease. The inbox keeps its own keys and expiry."""

    def __init__(self, run: RecordedRun) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._run = run
        self._tx: Transaction
        self._error: Exception

    def get_remaining_time_in_millis(self) -> int:
        """Powertools asks this of its Lambda context; the answer is the run's lease on either host."""
        return int(self._run.job.lease * 1000)

    def call_handler(self, message_id: str) -> None:
        self._tx = self._run.run_handler()

    def delete_record(self, data: dict[str, Any], exception: Exception) -> Any:
        self._error = exception  # Powertools doesn't pass it down
        return super().delete_record(data, exception)

    def _put_record(self, data_record: DataRecord) -> None:
        if not self._run.claim():
            status = "COMPLETED" if self._run.outcome == ACKNOWLEDGE else "INPROGRESS"
            raise IdempotencyItemAlreadyExistsError(
                old_data_record=DataRecord(data_record.idempotency_key, status)
            )

    def _update_record(self, data_record: DataRecord) -> None:
        try:
            self._run.complete(self._tx)
        except Exception as error:  # Powertools would leave the claim held
            self._run.release(error)

    def _delete_record(self, data_record: DataRecord) -> None:
        self._run.release(self._error)

    def _get_record(self, idempotency_key: str) -> DataRecord:
        """Never needed, since a refused claim brings the record with it."""
        raise IdempotencyItemNotFoundError


def run_idempotently(run: RecordedRun) -> Outcome:
    refuse_if_disabled()
    layer = InboxPersistence(run)
    wrapped = idempotent_function(
        layer.call_handler,
        data_keyword_argument="message_id",
        persistence_store=layer,
        config=IdempotencyConfig(lambda_context=layer, raise_on_no_idempotency_key=True),  # type: ignore[arg-type]
        key_prefix=run.station.handler.name,
    )
    try:
        wrapped(message_id=run.message.id)
    except Exception as error:
        # With an outcome, this is the handler's own error or a twin's claim, and has been dealt with.
        if run.outcome is None:
            cause = error.__cause__ if isinstance(error, IdempotencyPersistenceLayerError) else None
            raise cause or error from None
    assert run.outcome is not None
    return run.outcome
