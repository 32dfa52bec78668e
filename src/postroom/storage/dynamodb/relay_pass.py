"""A relay pass on DynamoDB: which rows may be published next.

Neither the table's stream nor its index orders rows, so both give only hints of where to look. The rule that
keeps order is that row n is handed out only once row n-1 is known to be published, and a row is marked only
after it is published. Racing relays therefore need no lock. They can repeat a message, but never put a first
copy out of order.

A pass needs no mark to know what it has published itself. So it goes through a key's rows one by one, and
marks them together afterwards.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from postroom.limits import HOUR
from postroom.storage.dynamodb.pending import PendingRows
from postroom.storage.dynamodb.rows import Position, StoredRow
from postroom.storage.interface import RelayPass
from postroom.storage.records import OutboxRow
from postroom.util.clock import now_ms
from postroom.util.threads import chunks, parallel_map

_KEYS_AT_ONCE = 100
_ROWS_AT_ONCE = 100
_MARKS_AT_ONCE = 25  # of one key, which is as many of its rows as a crash can repeat
# A transaction's items become readable one by one, so an absent row n-1 may be still landing.
# Only when it is far too old for that does absence mean that it was sent and has expired.
_LANDING_MS = HOUR * 1000

_Waves = Iterator[list[StoredRow]]


class _Backlog:
    """One key's hinted rows: those already read, in order, and the numbers from `unread` to `last`."""

    def __init__(self, pk: str, first: int, last: int) -> None:
        self.pk, self.unread, self.last = pk, first, last
        self.rows: deque[StoredRow] = deque()
        self.unmarked: list[StoredRow] = []  # published, and still pending in the table


class DynamoRelayPass(RelayPass):
    """A pass over the `hints`, and with `then_poll` over all that the index says is due.

    A key that is skipped is passed over for the rest of the pass, and holds up no other.
    """

    def __init__(self, pending: PendingRows, hints: Iterable[Position], *, then_poll: bool = False) -> None:
        self._pending = pending
        self._then_poll = then_poll
        self._skipped: set[str] = set()
        self._done_up_to: dict[str, int] = {}
        self._wave: dict[str, _Backlog] = {}  # by the id of the row that is being published
        self._to_mark: set[_Backlog] = set()  # those with unmarked rows
        self._hinted = self._backlogs(hints)
        self.unreadable = []
        self.oldest_due_ms = now_ms()

    def waves(self) -> _Waves:
        yield from self._work_through(self._hinted)
        for page in self._pending.all_due(now_ms()) if self._then_poll else ():
            self.oldest_due_ms = min([self.oldest_due_ms, *(due_ms for _, due_ms in page)])
            yield from self._work_through(self._backlogs(position for position, _ in page))
            yield []  # This lets the caller stop between pages that held nothing to publish.

    def mark_sent(self, rows: Sequence[OutboxRow]) -> None:
        for backlog in (self._wave[row.id] for row in rows):
            backlog.unmarked.append(sent := backlog.rows.popleft())
            self._to_mark.add(backlog)
            if sent.follows_ms:
                self._done_up_to[sent.pk] = sent.seq
        self._store_marks([each for each in self._to_mark if not self._may_put_off_marks(each)])

    def flush_marks(self) -> None:
        self._store_marks(list(self._to_mark))

    def _may_put_off_marks(self, backlog: _Backlog) -> bool:
        goes_on = bool(backlog.rows) and backlog.pk not in self._skipped
        return goes_on and len(backlog.unmarked) < _MARKS_AT_ONCE

    def _store_marks(self, backlogs: list[_Backlog]) -> None:
        self._to_mark.difference_update(backlogs)
        self._pending.write_marks([each.unmarked for each in backlogs])
        for backlog in backlogs:
            backlog.unmarked = []

    def skip(self, row: OutboxRow, refusal: str = "") -> None:
        backlog = self._wave[row.id]
        self._skipped.add(backlog.pk)
        if refusal and refusal != row.error:
            self._pending.note_refusal(backlog.rows[0], refusal)

    def unfinished(self) -> set[str]:
        """The hinted partitions that still have work, because the caller stopped early."""
        return {each.pk for each in self._hinted if self._has_work(each) or each.unmarked}

    def _backlogs(self, hints: Iterable[Position]) -> list[_Backlog]:
        backlogs: dict[str, _Backlog] = {}
        for pk, seq in hints:
            if seq > self._done_up_to.get(pk, 0):
                backlog = backlogs.setdefault(pk, _Backlog(pk, seq, seq))
                backlog.unread, backlog.last = min(backlog.unread, seq), max(backlog.last, seq)
        return list(backlogs.values())

    def _has_work(self, backlog: _Backlog) -> bool:
        return backlog.pk not in self._skipped and (bool(backlog.rows) or backlog.unread <= backlog.last)

    def _work_through(self, everything: list[_Backlog]) -> _Waves:
        for backlogs in chunks(everything, _KEYS_AT_ONCE):
            while backlogs := [each for each in backlogs if self._has_work(each)]:
                if empty := [each for each in backlogs if not each.rows]:
                    yield from self._read(empty, max(1, _ROWS_AT_ONCE // len(backlogs)))
                ready = [each for each in backlogs if each.rows and self._has_work(each)]
                self._wave = {each.rows[0].id: each for each in ready}
                yield [each.rows[0] for each in self._wave.values()]

    def _read(self, backlogs: list[_Backlog], count: int) -> _Waves:
        """Fill each backlog with its next rows, or move it back to where its pending rows begin."""
        wanted = {each.pk: range(each.unread, min(each.last + 1, each.unread + count)) for each in backlogs}
        positions = [Position(pk, seq) for pk, span in wanted.items() for seq in span]
        unsure = [pk for pk, span in wanted.items() if not self._follows_done(pk, span[0])]
        positions += [Position(pk, wanted[pk][0] - 1) for pk in unsure]
        rows: dict[Position, StoredRow] = {}
        for part in parallel_map(self._read_rows, chunks(positions, _ROWS_AT_ONCE)):
            rows |= part
        for backlog in backlogs:
            if backlog.pk not in self._skipped:
                yield from self._fill(backlog, wanted[backlog.pk], rows)

    def _read_rows(self, positions: list[Position]) -> dict[Position, StoredRow]:
        def pass_over(pk: str, error: Exception) -> None:
            self._skipped.add(pk)
            self.unreadable.append(error)

        return self._pending.read(positions, pass_over)

    def _follows_done(self, pk: str, seq: int) -> bool:
        return seq - 1 <= self._done_up_to.get(pk, 0)

    def _fill(self, backlog: _Backlog, span: range, rows: dict[Position, StoredRow]) -> _Waves:
        for seq in span:
            row = rows.get(Position(backlog.pk, seq))
            if row and row.pending and row.delayed_ms <= now_ms():
                before = rows.get(Position(backlog.pk, seq - 1))
                queued = bool(backlog.rows) and backlog.rows[-1].seq == seq - 1
                if not (queued or self._follows_done(backlog.pk, seq)):
                    if before and before.pending:
                        backlog.unread = self._pending.lowest(before.position).seq
                        return
                    if not before and now_ms() - row.follows_ms < _LANDING_MS:
                        backlog.unread = backlog.last + 1  # That row's own hint is still to come.
                        return
                if self._done_up_to.get(row.after_pk, 0) < row.after_seq:
                    yield from self._former_spelling(row)
                backlog.rows.append(row)
            backlog.unread = seq + 1

    def _former_spelling(self, row: StoredRow) -> _Waves:
        """Hand out what is pending under another spelling of the row's key. If any stays, skip the key."""
        last = Position(row.after_pk, row.after_seq)
        yield from self._work_through(self._backlogs([last]))
        found = self._read_rows([last]).get(last)
        if last.pk in self._skipped or (found and found.pending):
            self._skipped.add(row.pk)
        else:
            self._done_up_to[last.pk] = last.seq
