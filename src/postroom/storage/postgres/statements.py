"""Sending one of postroom's own statements. All but a join's and the migration pass through `send`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import psycopg
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus
from psycopg.rows import tuple_row

Connection = psycopg.Connection[Any]
Parameters = Mapping[str, Any]
Rows = list[tuple[Any, ...]]


class Statement(NamedTuple):
    """Some SQL with `%(name)s` parameters. Users' text only ever travels in the parameters."""

    name: str
    sql: str
    writes: bool = False


COMMIT = Statement("Commit", "COMMIT", writes=True)
ROLLBACK = Statement("Rollback", "ROLLBACK")
BEGIN = "Begin"


def send(connection: Connection, statement: Statement, parameters: Parameters) -> Rows:
    """Run a statement, and return its rows. Raises psycopg's errors."""
    if statement.name == BEGIN:
        # This goes past psycopg, which would first spend a round trip on a BEGIN of its own.
        result = connection.pgconn.exec_(statement.sql.encode())
        if result.status == ExecStatus.FATAL_ERROR:
            raise error_from_result(result)
        return []
    if statement is COMMIT:
        connection.commit()
        return []
    # The cursor is made here, since Django changes the connection's factories. Nothing is prepared,
    # because a pooler may run the next statement on another server connection.
    cursor = psycopg.Cursor(connection, row_factory=tuple_row)
    cursor.execute(statement.sql, parameters or None, prepare=False)
    return cursor.fetchall() if cursor.rownumber is not None else []
