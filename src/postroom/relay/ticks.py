"""Schedules: each tick's event commits together with the move of that schedule's cursor, so exactly once."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import takewhile

from postroom.core.errors import TransactionRefused
from postroom.core.telemetry import Meter, Metric, error_fields, logger
from postroom.service.schedule import Schedule
from postroom.storage.commit import commit
from postroom.storage.cursors import CursorMoved, move_cursor, read_cursor
from postroom.storage.outbox import Position, partition_of_id
from postroom.storage.store import Store
from postroom.storage.transaction import Transaction

_MOST_MISSED_TICKS = 1000


def publish_ticks(
    store: Store, meter: Meter, schedules: Iterable[Schedule], deadline: float
) -> list[Position]:
    """Write a row for each tick that is due, and return where they are."""
    written: list[Position] = []
    # Half the time at most, so that catching up on ticks never starves the outbox.
    halfway = (time.monotonic() + deadline) / 2
    for schedule in schedules:
        try:
            for position in _catch_up(store, schedule):
                written.append(position)
                if time.monotonic() > halfway:
                    break
        except CursorMoved:
            continue
        except TransactionRefused as error:
            meter.add(Metric.RELAY_ERRORS)
            logger.error("A scheduled event can't be published", schedule=schedule.id, **error_fields(error))
    return written


def _catch_up(store: Store, schedule: Schedule) -> Iterator[Position]:
    now = time.time()
    cursor = read_cursor(store, schedule.id)
    if cursor is None:
        commit(store, _transaction(store), [move_cursor(store, schedule.id, None, int(now))])
        return
    for tick in deque(takewhile(lambda tick: tick <= now, schedule.ticks_after(cursor)), _MOST_MISSED_TICKS):
        tx = _transaction(store)
        message_id = tx.publish(schedule.event)
        commit(store, tx, [move_cursor(store, schedule.id, cursor, tick)])
        cursor = tick
        yield Position(partition_of_id(message_id), 1)


def _transaction(store: Store) -> Transaction:
    return Transaction(store, scope=None, max_hops=1)
