"""One handler's inbox in the inbox table. Every item's key starts with the handler's name."""

from collections.abc import Iterable, Iterator, Sequence

from postroom.aws.clients import Json
from postroom.storage.changes import Enqueue, InboxChange, InboxConflict, PutRecord, PutState, WakeUp
from postroom.storage.dynamodb import schema
from postroom.storage.dynamodb.appending import append_writes
from postroom.storage.dynamodb.codec import VERSION, Codec, check_format
from postroom.storage.dynamodb.key_states import KEY_STATE, KeyStates, expiry
from postroom.storage.dynamodb.tables import Tables
from postroom.storage.dynamodb.values import Item
from postroom.storage.dynamodb.writes import (
    AlreadyApplied,
    WriteConflict,
    WriteItem,
    condition_on,
    put_if,
    with_placeholders,
)
from postroom.storage.interface import Inbox, RecordPage
from postroom.storage.outgoing import wake_up
from postroom.storage.records import InboxRecord, KeyState, StateRecord, Status
from postroom.util.clock import now_ms
from postroom.util.text import key_part

RECORD = Codec(
    InboxRecord,
    "id status token type key epoch sequence time_ms changed_ms lease_ms attempts alone forced overtaken "
    "history caused body body_ref reason error_type traceback revival_token copied "
    "outage_since_ms outage_ms announced",
    crashes="deaths",
)
_SUMMARY = with_placeholders(
    {},
    ProjectionExpression="#pk, #v, #id, #status, #type, #key, #sequence, #time_ms, #changed_ms, #attempts, "
    "#overtaken, #reason, #error_type, #revival_token, #announced",
)
STATE = Codec(StateRecord, "key token data changed_ms status since_ms expires")


class DynamoInbox(Inbox):
    """The inbox on DynamoDB. A false condition returns the item that it found, which spares a read."""

    def __init__(self, tables: Tables, handler: str) -> None:
        self._tables = tables
        self._handler = handler
        self._key_states = KeyStates(tables, handler)
        self._pause_key: Item = {"pk": {"S": f"{handler}#pause"}}

    def get(self, message_id: str) -> InboxRecord | None:
        item = self._tables.get(self._tables.inbox, self._key(message_id))
        return None if item is None else RECORD.decode(item)

    def get_many(self, message_ids: Sequence[str]) -> dict[str, InboxRecord]:
        keys = [self._key(each) for each in dict.fromkeys(message_ids)]
        return {each.id: each for each in map(RECORD.decode, self._tables.get_many(self._tables.inbox, keys))}

    def key_state(self, key: str) -> KeyState:
        return self._key_states.get(key)

    def prefetch_key_states(self, keys: Sequence[str]) -> dict[str, KeyState]:
        return self._key_states.get_many(keys)

    def apply(self, *changes: InboxChange) -> None:
        writes = self.writes(changes)
        try:
            if len(writes) == 1 and writes[0].kind != "ConditionCheck":
                self._tables.write(writes[0])
            else:
                self._tables.transact(writes)
        except WriteConflict as conflict:
            found: Json = {}
            for cause in conflict.causes:
                if not isinstance(cause, InboxConflict):
                    raise cause from None
                found |= cause.found
            raise InboxConflict(**found) from None

    def writes(self, changes: Iterable[InboxChange]) -> list[WriteItem]:
        """The changes as entries of a transaction."""
        writes = []
        for change in changes:
            if isinstance(change, PutRecord):
                writes.append(self._put(*change))
            elif isinstance(change, PutState):
                writes.append(self._put_state(*change))
            elif isinstance(change, Enqueue):
                writes += append_writes(self._tables, [change.message], {})
            elif isinstance(change, WakeUp):
                writes += append_writes(self._tables, [wake_up(self._tables.config.service, *change)], {})
            else:
                writes += self._key_states.writes(change)
        return writes

    def _put(self, old: InboxRecord | None, new: InboxRecord, if_lapsed: bool) -> WriteItem:
        item = self._key(new.id) | RECORD.encode(new)
        if new.status == Status.DEAD:
            item |= {"list": {"S": f"{self._handler}#dead"}, "listed_ms": {"N": str(new.changed_ms)}}
        elif new.status != Status.HELD and not new.has_body:
            item[schema.TTL_ATTRIBUTE] = expiry(self._tables, new.time_ms)
        same_lease = {"lease_ms": {"N": str(old.lease_ms)}} if old and if_lapsed else {}
        expected = None if old is None else _fence(old) | same_lease

        def on_false(stored: Item | None) -> Exception:
            found = None if stored is None else RECORD.decode(stored)
            return AlreadyApplied() if found and found.token == new.token else InboxConflict(record=found)

        return put_if(self._tables.inbox, item, expected, on_false)

    def _put_state(self, old: StateRecord | None, new: StateRecord) -> WriteItem:
        item = self._state_key(new.key) | STATE.encode(new)
        if new.status:
            item |= {
                "list": {"S": f"{self._handler}#state-{new.status}"},
                "listed_ms": {"N": str(new.since_ms)},
            }
        if new.expires:
            item[schema.TTL_ATTRIBUTE] = expiry(self._tables)

        def on_false(stored: Item | None) -> Exception:
            found = None if stored is None else STATE.decode(stored)
            return AlreadyApplied() if found and found.token == new.token else InboxConflict(state=found)

        return put_if(self._tables.inbox, item, {"token": {"S": old.token}} if old else None, on_false)

    def state(self, key: str) -> StateRecord | None:
        item = self._tables.get(self._tables.inbox, self._state_key(key))
        return None if item is None else STATE.decode(item)

    def states(self, status: str) -> Iterator[StateRecord]:
        return (each for each in map(STATE.decode, self._listed(f"state-{status}")) if each.status == status)

    def renew(self, claim: InboxRecord, lease_ms: int) -> bool:
        request: Json = condition_on(_fence(claim)) | {"UpdateExpression": "SET lease_ms = :lease"}
        request |= {"TableName": self._tables.inbox, "Key": self._key(claim.id)}
        request["ExpressionAttributeValues"][":lease"] = {"N": str(lease_ms)}
        try:
            self._tables.write(WriteItem("Update", request, lambda _: InboxConflict()))
        except WriteConflict:
            return False
        return True

    def dead_letters(self) -> Iterator[InboxRecord]:
        return (each for each in map(RECORD.decode, self._listed("dead")) if each.status == Status.DEAD)

    def dead_letter_page(self, size: int, cursor: str = "") -> RecordPage:
        options: Json = {"Limit": size + 1, "ScanIndexForward": False}
        if cursor:
            listed_ms, name = cursor.split(" ", 1)
            options["ExclusiveStartKey"] = {
                "pk": {"S": f"{self._handler}#{name}"},
                "list": {"S": f"{self._handler}#dead"},
                "listed_ms": {"N": str(int(listed_ms))},
            }
        entries = next(self._list_pages("dead", **options))["Items"]
        keys = [{"pk": each["pk"]} for each in entries[:size]]
        items = {
            each["pk"]["S"]: each for each in self._tables.get_many(self._tables.inbox, keys, **_SUMMARY)
        }
        records = (RECORD.decode(items[key["pk"]["S"]]) for key in keys if key["pk"]["S"] in items)
        cursor = ""
        if len(entries) > size:
            last = entries[size - 1]
            cursor = f"{last['listed_ms']['N']} {last['pk']['S'].partition('#')[2]}"
        return RecordPage([each for each in records if each.status == Status.DEAD], cursor)

    def count_dead_letters(self) -> int:
        return self._count("dead")

    def count_parked_keys(self) -> int:
        return self._count("parked")

    def _count(self, name: str) -> int:
        return sum(page["Count"] for page in self._list_pages(name, Select="COUNT"))

    def parked_keys(self) -> Iterator[KeyState]:
        return map(KEY_STATE.decode, self._listed("parked"))

    def held_ids(self, state: KeyState) -> list[str]:
        return self._key_states.held_ids(state)

    def paused_since_ms(self) -> int | None:
        item = self._tables.get(self._tables.inbox, self._pause_key)
        return None if item is None else int(check_format(item)["since_ms"]["N"])

    def set_paused(self, paused: bool) -> None:
        if paused:
            item = self._pause_key | VERSION | {"since_ms": {"N": str(now_ms())}}
            self._tables.call("put_item", TableName=self._tables.inbox, Item=item)
        else:
            self._tables.call("delete_item", TableName=self._tables.inbox, Key=self._pause_key)

    def _key(self, message_id: str) -> Item:
        return {"pk": {"S": f"{self._handler}#message{key_part(message_id)}"}}

    def _state_key(self, key: str) -> Item:
        return {"pk": {"S": f"{self._handler}#state{key_part(key)}"}}

    def _listed(self, name: str) -> Iterator[Item]:
        """The items on one of the index's lists. The index can lag, so each is read afresh."""
        for page in self._list_pages(name, Limit=100):
            items = self._tables.get_many(self._tables.inbox, [{"pk": item["pk"]} for item in page["Items"]])
            listed = [item for item in items if "list" in item]
            yield from sorted(listed, key=lambda item: int(item["listed_ms"]["N"]))

    def _list_pages(self, name: str, **options: object) -> Iterator[Json]:
        values = {"list": {"S": f"{self._handler}#{name}"}}
        options |= with_placeholders(values, KeyConditionExpression="#list = :list")
        return self._tables.pages(
            "query", TableName=self._tables.inbox, IndexName=schema.ATTENTION_INDEX, **options
        )


def scan_inboxes(tables: Tables) -> Iterator[tuple[str, InboxRecord | StateRecord]]:
    for page in tables.pages("scan", TableName=tables.inbox, ConsistentRead=True):
        for item in page["Items"]:
            handler, _, rest = item["pk"]["S"].partition("#")
            if rest.startswith("message"):
                yield handler, RECORD.decode(item)
            elif rest.startswith("state"):
                yield handler, STATE.decode(item)


def _fence(holder: InboxRecord) -> Item:
    return {"token": {"S": holder.token}}
