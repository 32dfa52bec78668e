"""The changes to a key's state as conditional writes.

A key's state is one inbox item. Each message that it holds has a slot: a small item, under its number, that
names the message.
"""

from collections.abc import Sequence
from contextlib import suppress

from postroom.aws.clients import Json
from postroom.errors import LaterFormat
from postroom.limits import HOUR
from postroom.storage import changes
from postroom.storage.changes import InboxConflict, KeyChange
from postroom.storage.dynamodb.codec import VERSION, Codec, check_format
from postroom.storage.dynamodb.tables import Tables
from postroom.storage.dynamodb.values import Item
from postroom.storage.dynamodb.writes import WriteItem, condition_on, with_placeholders
from postroom.storage.records import InboxRecord, KeyState
from postroom.util.clock import now_ms
from postroom.util.text import key_part

KEY_STATE = Codec(KeyState, "key epoch sequence turn next_out next_in")

_NOT_PARKED = "attribute_not_exists(#turn)"
_NOT_OVERTAKEN = "(attribute_not_exists(#sequence) OR #epoch <> :epoch OR #sequence < :sequence)"
_VACANT: Item = {"vacant": {"S": ""}}


def expiry(tables: Tables, time_ms: int = 0) -> Json:
    """An inbox item's TTL: an hour, for clock skew, past the age at which a message is too old to run."""
    return {"N": str(max(now_ms(), time_ms) // 1000 + tables.config.inbox_retention + HOUR)}


class KeyStates:
    """The key states in one handler's inbox."""

    def __init__(self, tables: Tables, handler: str) -> None:
        self._tables = tables
        self._handler = handler

    def get(self, key: str) -> KeyState:
        return _decoded(self._tables.get(self._tables.inbox, self._state_key(key)))

    def get_many(self, keys: Sequence[str]) -> dict[str, KeyState]:
        """The state of each key. One that has a later format is left out, so that it holds up no other."""
        wanted = {self._state_key(key)["pk"]["S"]: key for key in keys}
        found = self._tables.get_many(self._tables.inbox, [{"pk": {"S": pk}} for pk in wanted])
        items, states = {item["pk"]["S"]: item for item in found}, {}
        for pk, key in wanted.items():
            with suppress(LaterFormat):
                states[key] = _decoded(items.get(pk))
        return states

    def held_ids(self, state: KeyState) -> list[str]:
        keys = [self._slot_key(state.key, slot) for slot in range(state.next_out, state.next_in)]
        slots = {item["pk"]["S"]: item["id"]["S"] for item in self._tables.get_many(self._tables.inbox, keys)}
        return [slots[pk] for key in keys if (pk := key["pk"]["S"]) in slots]

    def writes(self, change: KeyChange) -> list[WriteItem]:
        match change:
            case changes.CheckKey(record, state):
                return [self._write(record.key, *_may_run(record, state))]
            case changes.AdvanceKey(record, state):
                return [self._advance(record, state)]
            case changes.ParkKey(record):
                return [self._park(record)]
            case changes.HoldMessage(record, state):
                return self._hold(record, state)
            case changes.GiveNextTurn(state):
                return self._give_next_turn(state)
            case changes.GiveTurn(key, message_id):
                values = {"id": {"S": message_id}} | _VACANT
                return [self._write(key, "#turn = :vacant", values, "SET #turn = :id")]
            case changes.EndTurn(key, message_id):
                values = {"id": {"S": message_id}} | _VACANT
                return [self._write(key, "#turn = :id", values, "SET #turn = :vacant")]
            case changes.UnparkKey(key):
                removed = "#turn, #key, #list, #listed_ms, #next_out, #next_in"
                update = f"SET #expires_at = :expiry REMOVE {removed}"
                values = _VACANT | {"expiry": expiry(self._tables)}
                return [self._write(key, "#turn = :vacant AND #next_out = #next_in", values, update)]

    def _advance(self, record: InboxRecord, state: KeyState) -> WriteItem:
        condition, values = _may_run(record, state)
        clauses = []
        if record.sequence and not state.has_passed(record.epoch, record.sequence):
            clauses += ["#epoch = :epoch", "#sequence = :sequence"]
            values |= _place(record)
            if record.forced and not state.parked:
                condition += f" AND {_NOT_OVERTAKEN}"  # Even a forced message never lowers the sequence.
        if state.parked:
            clauses.append("#turn = :vacant")
            values |= _VACANT
        elif clauses:
            clauses += ["#expires_at = :expiry", "#v = :v"]
            values["expiry"] = expiry(self._tables, record.time_ms)
        return self._write(record.key, condition, values, f"SET {', '.join(clauses)}" if clauses else "")

    def _park(self, record: InboxRecord) -> WriteItem:
        update = (
            "SET #turn = :id, #key = :key, #v = :v, "
            "#list = :list, #listed_ms = if_not_exists(#listed_ms, :now), "
            "#next_out = if_not_exists(#next_out, :zero), #next_in = if_not_exists(#next_in, :zero) "
            "REMOVE #expires_at"
        )
        values = {
            "id": {"S": record.id},
            "key": {"S": record.key},
            "list": {"S": f"{self._handler}#parked"},
            "now": {"N": str(now_ms())},
            "zero": {"N": "0"},
        }
        return self._write(record.key, f"({_NOT_PARKED} OR #turn = :id)", values, update)

    def _hold(self, record: InboxRecord, state: KeyState) -> list[WriteItem]:
        message_id = {"id": {"S": record.id}}
        condition = "attribute_exists(#turn) AND #turn <> :id AND #next_in = :slot"
        values = message_id | _step(state.next_in)
        slot = self._slot_key(record.key, state.next_in) | message_id | VERSION
        return [
            self._write(record.key, condition, values, "SET #next_in = :following"),
            WriteItem("Put", {"TableName": self._tables.inbox, "Item": slot}, lambda _: InboxConflict()),
        ]

    def _give_next_turn(self, state: KeyState) -> list[WriteItem]:
        slot_key = self._slot_key(state.key, state.next_out)
        # If the slot is gone, another wake-up has given this turn, and the state's condition will say so.
        slot = self._tables.get(self._tables.inbox, slot_key)
        holder = {"id": check_format(slot)["id"] if slot else {"S": ""}}
        emptying = {"TableName": self._tables.inbox, "Key": slot_key} | condition_on(holder if slot else None)
        condition = "#turn = :vacant AND #next_out = :slot AND #next_in > :slot"
        values = holder | _VACANT | _step(state.next_out)
        return [
            self._write(state.key, condition, values, "SET #turn = :id, #next_out = :following"),
            WriteItem("Delete", emptying, lambda _: InboxConflict()),
        ]

    def _state_key(self, key: str) -> Item:
        return {"pk": {"S": f"{self._handler}#key{key_part(key)}"}}

    def _slot_key(self, key: str, slot: int) -> Item:
        return {"pk": {"S": f"{self._handler}#slot{slot}{key_part(key)}"}}

    def _write(self, key: str, condition: str, values: Item, update: str = "") -> WriteItem:
        """An update of the key's state, or with no `update` a check of it."""
        # A key's state is changed without being read first, so the condition must refuse a later format.
        condition += " AND (attribute_not_exists(#v) OR #v = :v)"
        request = with_placeholders(values | VERSION, ConditionExpression=condition, UpdateExpression=update)
        request |= {"TableName": self._tables.inbox, "Key": self._state_key(key)}
        kind = "Update" if update else "ConditionCheck"
        return WriteItem(kind, request, lambda found: InboxConflict(key_state=_decoded(found)))


def _decoded(item: Item | None) -> KeyState:
    return KeyState() if item is None else KEY_STATE.decode(item)


def _may_run(record: InboxRecord, state: KeyState) -> tuple[str, Item]:
    """The condition of `CheckKey`, and its values."""
    if state.parked:
        return "#turn = :id", {"id": {"S": record.id}}
    if record.forced or not record.sequence:
        return _NOT_PARKED, {}
    return f"{_NOT_PARKED} AND {_NOT_OVERTAKEN}", _place(record)


def _place(record: InboxRecord) -> Item:
    return {"epoch": {"S": record.epoch}, "sequence": {"N": str(record.sequence)}}


def _step(slot: int) -> Item:
    return {"slot": {"N": str(slot)}, "following": {"N": str(slot + 1)}}
