"""Posts its share of the plan."""

import time
from contextlib import suppress
from ctypes import c_long
from functools import partial

from postroom import Conflict, Duplicate, Unavailable
from soak import ledger
from soak.plan import Entry

_PAUSE_SECONDS = 0.05


def produce(transactions: list[list[Entry]], finished: c_long, allowed: c_long) -> None:
    """`finished` outlives the process but lags the commit, so a successor repeats the one in doubt."""
    while finished.value < len(transactions):
        entries = transactions[finished.value]
        if entries[0].number < allowed.value and _committed(entries):
            finished.value += 1
        else:
            time.sleep(_PAUSE_SECONDS)


def _committed(entries: list[Entry]) -> bool:
    try:
        with suppress(Duplicate):
            ledger.app.transact(partial(ledger.post, entries), idempotency_key=f"from {entries[0].number}")
    except (Conflict, Unavailable):
        return False
    return True
