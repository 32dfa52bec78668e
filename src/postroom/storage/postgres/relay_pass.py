"""A relay pass on PostgreSQL: each wave is the first pending row of every key.

A row stays its key's first until it is marked, and it is marked only after it is published. So racing relays
can repeat a message, but never put a first copy out of order, and they give it the same sequence number.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from postroom.errors import LaterFormat
from postroom.storage.interface import RelayPass
from postroom.storage.postgres.pool import Pool
from postroom.storage.postgres.rows import COLUMNS, SENT_SO_FAR, StoredRow, decode_row
from postroom.storage.postgres.statements import Statement
from postroom.storage.postgres.text import escaped
from postroom.storage.records import OutboxRow
from postroom.util.clock import now_ms
from postroom.util.text import clipped

_WAVE_SIZE = 160  # of keys, and again of rows with no key

_NEXT_WAVE = Statement(
    "GetWave",
    f"SELECT {COLUMNS}, {SENT_SO_FAR} + 1 "
    f"FROM postroom.next_wave(%(service)s, %(after)s, %(skipped)s, %(now)s, {_WAVE_SIZE}) AS outbox",
)
_MARK_SENT = Statement("MarkSent", "SELECT postroom.mark_sent(%(ids)s, %(epoch)s, %(now)s)", writes=True)
_NOTE_REFUSAL = Statement(
    "NoteRefusal",
    "UPDATE postroom.outbox SET error = %(error)s WHERE id = %(id)s AND sent_ms = 0",
    writes=True,
)


class PostgresRelayPass(RelayPass):
    """A pass that goes round the keys until none has a pending row. It leaves out the skipped keys."""

    def __init__(self, pool: Pool, service: str, oldest_due_ms: int) -> None:
        self._pool = pool
        self._service = service
        self._skipped: list[str] = []
        self._wave: dict[str, StoredRow] = {}
        self.after_key = ""
        self.unreadable = []
        self.oldest_due_ms = oldest_due_ms

    def waves(self) -> Iterator[Sequence[OutboxRow]]:
        while True:
            after = self.after_key
            found = self._pool.run(
                _NEXT_WAVE, service=self._service, after=after, skipped=self._skipped, now=now_ms()
            )
            keys = [key for _, key, *_ in found if key is not None]
            self.after_key = max(keys) if len(keys) == _WAVE_SIZE else ""
            if not (found or after):
                return
            self._wave = {row.id: row for row in map(self._readable, found) if row}
            yield list(self._wave.values())

    def _readable(self, columns: tuple[Any, ...]) -> StoredRow | None:
        try:
            return decode_row(columns)
        except LaterFormat as error:
            message_id, key, *_ = columns
            self._skipped.append(key or message_id)
            self.unreadable.append(error)
            return None

    def mark_sent(self, rows: Sequence[OutboxRow]) -> None:
        if rows:
            epoch = self._wave[rows[0].id].epoch
            self._pool.run(_MARK_SENT, ids=[row.id for row in rows], epoch=epoch, now=now_ms())

    def flush_marks(self) -> None:
        """No mark is put off, since a key's next row is found only once this one is marked."""

    def skip(self, row: OutboxRow, refusal: str = "") -> None:
        self._skipped.append(self._wave[row.id].key or row.id)
        if refusal and refusal != row.error:
            self._pool.run(_NOTE_REFUSAL, id=row.id, error=escaped(clipped(refusal, 1000)))
