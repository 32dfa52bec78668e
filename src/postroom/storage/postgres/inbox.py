"""One handler's inbox in PostgreSQL. Each call is one statement, and a transaction of its own."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from postroom.errors import LaterFormat
from postroom.storage.changes import (
    Enqueue,
    InboxChange,
    InboxConflict,
    KeyChange,
    PutRecord,
    PutState,
    WakeUp,
)
from postroom.storage.interface import Inbox, RecordPage
from postroom.storage.outgoing import Outgoing, wake_up
from postroom.storage.postgres import key_states, states
from postroom.storage.postgres.pool import Pool
from postroom.storage.postgres.retention import retained_from
from postroom.storage.postgres.runs import end_run_if_possible
from postroom.storage.postgres.statements import Statement
from postroom.storage.postgres.text import indexed, unescaped
from postroom.storage.postgres.writes import Batch, Write
from postroom.storage.records import InboxRecord, KeyState, StateRecord, Status
from postroom.util.clock import now_ms

_FORMAT = 1
# These names are a stored format, so they are spelled out, and renaming a field can't change them unnoticed.
_FIELDS = (  # noqa: SIM905
    "id status token type key epoch sequence time_ms changed_ms lease_ms attempts crashes alone forced "
    "overtaken history caused body body_ref reason error_type traceback revival_token copied "
    "outage_since_ms outage_ms announced"
).split()
_PAGE = 100

_OURS = "service = %(service)s AND handler = %(handler)s"
_THE_CLAIM = f"{_OURS} AND id = %(id)s AND token = %(old_token)s"
_LEASE = "coalesce((SELECT lease_ms FROM postroom.leases WHERE token = inbox.token), inbox.lease_ms)"
_COLUMNS = "token, lease_ms, dead_ms, retained_from_ms, record"
_VALUES = "%(token)s, %(lease)s, %(dead)s, %(from)s, %(record)s"
_INSERT = (
    f"INSERT INTO postroom.inbox (service, handler, id, {_COLUMNS}) "
    f"VALUES (%(service)s, %(handler)s, %(id)s, {_VALUES}) ON CONFLICT DO NOTHING"
)
_REPLACE = f"UPDATE postroom.inbox SET ({_COLUMNS}) = ({_VALUES}) WHERE {_THE_CLAIM}"
_TAKE_OVER = f"{_REPLACE} AND {_LEASE} = %(old_lease)s"

_GET = Statement(
    "GetRecords", f"SELECT record, {_LEASE} FROM postroom.inbox WHERE {_OURS} AND id = ANY (%(ids)s)"
)
_RENEW = Statement(
    "Renew",
    f"INSERT INTO postroom.leases SELECT token, %(lease)s FROM postroom.inbox WHERE {_THE_CLAIM} "
    "ON CONFLICT (token) DO UPDATE SET lease_ms = excluded.lease_ms RETURNING 1",
    writes=True,
)
_DEAD_LETTERS = Statement(
    "ListDeadLetters",
    f"SELECT dead_ms, id, record FROM postroom.inbox WHERE {_OURS} AND dead_ms IS NOT NULL "
    f"AND (dead_ms, id) > (%(after_ms)s, %(after)s) ORDER BY dead_ms, id LIMIT {_PAGE}",
)
_COUNT_DEAD_LETTERS = Statement(
    "GetDeadLetterCount", f"SELECT count(*) FROM postroom.inbox WHERE {_OURS} AND dead_ms IS NOT NULL"
)
# The record is cut as text, since PostgreSQL's JSON functions refuse one that has an escaped NUL.
_WITHOUT_BODY = r"""regexp_replace(record, ',"(?:body|traceback)":"(?:[^"\\]|\\.)*"', '', 'g')"""
_DEAD_LETTER_PAGE = Statement(
    "ListDeadLetters",
    f"SELECT dead_ms, id, {_WITHOUT_BODY} FROM postroom.inbox WHERE {_OURS} AND dead_ms IS NOT NULL "
    "AND (dead_ms, id) < (%(before_ms)s, %(before)s) ORDER BY dead_ms DESC, id DESC LIMIT %(limit)s",
)
_END_OF_TIME_MS = 2**62
_COUNT_PARKED_KEYS = Statement(
    "GetParkedKeyCount", f"SELECT count(*) FROM postroom.key_states WHERE {_OURS} AND parked_ms IS NOT NULL"
)
_KEY_STATE = Statement(
    "GetKeyState", f"SELECT {key_states.COLUMNS} FROM postroom.key_states WHERE {key_states.THE_KEY}"
)
_PARKED_KEYS = Statement(
    "ListParkedKeys",
    f"SELECT parked_ms, key, {key_states.COLUMNS} FROM postroom.key_states WHERE {_OURS} "
    "AND parked_ms IS NOT NULL AND (parked_ms, key) > (%(after_ms)s, %(after)s) "
    f"ORDER BY parked_ms, key LIMIT {_PAGE}",
)
_HELD = Statement(
    "ListHeld", f"SELECT message_id FROM postroom.held WHERE {key_states.THE_KEY} ORDER BY slot"
)
_SCAN = (
    "SELECT handler, {name}, record FROM postroom.{table} WHERE service = %(service)s "
    f"AND (handler, {{name}}) > (%(handler)s, %(after)s) ORDER BY handler, {{name}} LIMIT {_PAGE}"
)
_SCAN_RECORDS = Statement("ListRecords", _SCAN.format(table="inbox", name="id"))
_SCAN_STATES = Statement("ListStates", _SCAN.format(table="states", name="key"))
_PAUSED_SINCE = Statement("GetPause", f"SELECT since_ms FROM postroom.pauses WHERE {_OURS}")
_PAUSE = Statement(
    "Pause",
    "INSERT INTO postroom.pauses VALUES (%(service)s, %(handler)s, %(now)s) ON CONFLICT DO NOTHING",
    writes=True,
)
_RESUME = Statement("Resume", f"DELETE FROM postroom.pauses WHERE {_OURS}", writes=True)


def encode_record(record: InboxRecord) -> str:
    """A record as JSON, without the fields that are empty."""
    fields = {name: value for name in _FIELDS if (value := getattr(record, name))}
    return json.dumps({"v": _FORMAT} | fields, separators=(",", ":"))


def decode_record(text: str) -> InboxRecord:
    """Fields that a later release has added are passed over, but a later format is refused."""
    stored = json.loads(text)
    if stored["v"] != _FORMAT:
        raise LaterFormat(
            f"the inbox record {stored.get('id')!r} has format {stored['v']}, and this release of postroom "
            f"reads format {_FORMAT}: upgrade postroom"
        )
    stored |= {
        "history": tuple(map(tuple, stored.get("history", ()))),
        "caused": tuple(stored.get("caused", ())),
    }
    return InboxRecord(**{name: stored[name] for name in _FIELDS if name in stored})


class PostgresInbox(Inbox):
    """The inbox on PostgreSQL."""

    def __init__(self, pool: Pool, service: str, handler: str) -> None:
        self._pool = pool
        self._service = service
        self._names = {"service": service, "handler": handler}

    def get(self, message_id: str) -> InboxRecord | None:
        return self.get_many([message_id]).get(message_id)

    def get_many(self, message_ids: Sequence[str]) -> dict[str, InboxRecord]:
        rows = self._pool.run(_GET, **self._names, ids=list(map(indexed, message_ids)))
        records = (replace(decode_record(text), lease_ms=lease_ms) for text, lease_ms in rows)
        return {record.id: record for record in records}

    def key_state(self, key: str) -> KeyState:
        rows = self._pool.run(_KEY_STATE, **self._names, key=indexed(key))
        return key_states.decode_state(rows[0]) if rows else KeyState()

    def prefetch_key_states(self, keys: Sequence[str]) -> dict[str, KeyState]:
        return {}  # The check is part of the claim's one statement.

    def apply(self, *changes: InboxChange) -> None:
        batch = Batch("ChangeInbox", *self.writes(changes))
        if false := batch.false_writes(lambda: self._pool.run(batch.statement, **batch.parameters)):
            conflict = self.conflict(changes, false)
            # A statement whose reply was lost is repeated, and then finds its own token in the way.
            tokens = {each.new.token for each in changes if isinstance(each, PutRecord | PutState)}
            if not any(getattr(each, "token", None) in tokens for each in conflict.found.values()):
                raise conflict
        for old, _, if_lapsed in _puts(changes):
            if old and if_lapsed:
                # The run that lost the claim may only be frozen, with row locks that would block this one.
                end_run_if_possible(self._pool, old.token)

    def writes(self, changes: Sequence[InboxChange]) -> tuple[list[Write], list[Outgoing]]:
        """The changes as writes and outbox rows. Records come first, so all writers lock in one order."""
        writes, messages = [self._put(*each) for each in _puts(changes)], []
        for change in changes:
            if isinstance(change, WakeUp):
                messages.append(wake_up(self._service, *change))
            elif isinstance(change, Enqueue):
                messages.append(change.message)
            elif isinstance(change, PutState):
                writes.append(states.state_write(change, self._names))
            elif not isinstance(change, PutRecord):
                writes += key_states.key_writes(change, self._names)
        return writes, messages

    def _put(self, old: InboxRecord | None, new: InboxRecord, if_lapsed: bool) -> Write:
        expires = new.status not in (Status.DEAD, Status.HELD) and not new.has_body
        parameters = self._names | {
            "id": indexed(new.id),
            "token": new.token,
            "lease": new.lease_ms,
            "dead": new.changed_ms if new.status == Status.DEAD else None,
            "from": retained_from(new.time_ms) if expires else None,
            "record": encode_record(new),
            "old_token": old and old.token,
            "old_lease": old and old.lease_ms,
        }
        return Write(_INSERT if old is None else _TAKE_OVER if if_lapsed else _REPLACE, parameters, "record")

    def conflict(self, changes: Sequence[InboxChange], false: Sequence[Write]) -> InboxConflict:
        """The error for writes whose conditions did not hold, with what is stored now."""
        found: dict[str, Any] = {}
        false_parts = {write.about for write in false}
        false_ids = {write.parameters["id"] for write in false if write.about == "record"}
        for change in changes:
            if isinstance(change, PutRecord):
                if indexed(change.new.id) in false_ids:
                    found["record"] = self.get(change.new.id)
            elif isinstance(change, PutState):
                if "state" in false_parts:
                    found["state"] = self.state(change.new.key)
            elif isinstance(change, KeyChange) and "key_state" in false_parts:
                found["key_state"] = self.key_state(key_states.key_of(change))
        return InboxConflict(**found)

    def renew(self, claim: InboxRecord, lease_ms: int) -> bool:
        claimed = {"id": indexed(claim.id), "old_token": claim.token}
        with self._pool.timers_turn:
            return bool(self._pool.run(_RENEW, **self._names, **claimed, lease=lease_ms))

    def dead_letters(self) -> Iterator[InboxRecord]:
        return (decode_record(text) for (text,) in self._listed(_DEAD_LETTERS))

    def dead_letter_page(self, size: int, cursor: str = "") -> RecordPage:
        before_ms, before = cursor.split(" ", 1) if cursor else (_END_OF_TIME_MS, "")
        start = {"before_ms": int(before_ms), "before": before.replace("\0", "")}
        rows = self._pool.run(_DEAD_LETTER_PAGE, **self._names, **start, limit=size + 1)
        cursor = "{} {}".format(*rows[size - 1]) if len(rows) > size else ""
        return RecordPage([decode_record(text) for *_, text in rows[:size]], cursor)

    def count_parked_keys(self) -> int:
        return int(self._pool.run(_COUNT_PARKED_KEYS, **self._names)[0][0])

    def count_dead_letters(self) -> int:
        return int(self._pool.run(_COUNT_DEAD_LETTERS, **self._names)[0][0])

    def parked_keys(self) -> Iterator[KeyState]:
        return map(key_states.decode_state, self._listed(_PARKED_KEYS))

    def held_ids(self, state: KeyState) -> list[str]:
        return [unescaped(each) for (each,) in self._pool.run(_HELD, **self._names, key=indexed(state.key))]

    def state(self, key: str) -> StateRecord | None:
        rows = self._pool.run(states.GET, **self._names, key=indexed(key))
        return states.decode_state_record(rows[0][0]) if rows else None

    def states(self, status: str) -> Iterator[StateRecord]:
        return (states.decode_state_record(text) for (text,) in self._listed(states.LIST, status=status))

    def paused_since_ms(self) -> int | None:
        rows = self._pool.run(_PAUSED_SINCE, **self._names)
        return int(rows[0][0]) if rows else None

    def set_paused(self, paused: bool) -> None:
        self._pool.run(_PAUSE if paused else _RESUME, **self._names, now=now_ms())

    def _listed(self, statement: Statement, **parameters: object) -> Iterator[tuple[Any, ...]]:
        """A listing's rows, page by page. Its first two columns say where the next page starts."""
        after_ms, after = -1, ""
        while page := self._pool.run(statement, **self._names, **parameters, after_ms=after_ms, after=after):
            yield from (row[2:] for row in page)
            after_ms, after = page[-1][:2]


def scan_inboxes(pool: Pool, service: str) -> Iterator[tuple[str, InboxRecord | StateRecord]]:
    for statement, decode in ((_SCAN_RECORDS, decode_record), (_SCAN_STATES, states.decode_state_record)):
        handler, after = "", ""
        while page := pool.run(statement, service=service, handler=handler, after=after):
            yield from ((name, decode(text)) for name, _, text in page)
            handler, after, _ = page[-1]


def _puts(changes: Sequence[InboxChange]) -> list[PutRecord]:
    return [each for each in changes if isinstance(each, PutRecord)]
