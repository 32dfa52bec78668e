"""The DynamoDB calls of a transactional handler that succeeds, written out with no library."""

import secrets
import time
from typing import Any

from benchmarks.subjects.job import business_item, work

_OLD = {"TableName": "inbox", "ReturnValuesOnConditionCheckFailure": "ALL_OLD"}
_IN_TURN = (
    "attribute_not_exists(#turn) AND "
    "(attribute_not_exists(#sequence) OR #epoch <> :epoch OR #sequence < :sequence)"
)
_NAMES = {"#turn": "turn", "#sequence": "sequence", "#epoch": "epoch"}


def read_key_states(dynamodb: Any, envelopes: list[dict[str, Any]]) -> None:
    keys = [{"pk": {"S": f"loop#key={key}"}} for key in {each["partitionkey"] for each in envelopes}]
    dynamodb.batch_get_item(RequestItems={"inbox": {"Keys": keys, "ConsistentRead": True}})


def handle_once(dynamodb: Any, ordered: bool, envelope: dict[str, Any]) -> None:
    now, data = int(time.time() * 1000), envelope["data"]
    token, expiry = {"S": secrets.token_hex(12)}, {"N": str(now // 1000 + 86_400)}
    record = {
        "pk": {"S": f"loop#message={envelope['id']}"},
        "v": {"N": "1"},
        "id": {"S": envelope["id"]},
        "type": {"S": envelope["type"]},
        "time_ms": {"N": str(now)},
        "changed_ms": {"N": str(now)},
        "expires_at": expiry,
    }
    if ordered:
        epoch, sequence = {"S": envelope["epoch"]}, {"N": str(int(envelope["sequence"]))}
        place = {":epoch": epoch, ":sequence": sequence}
        record |= {"key": {"S": envelope["partitionkey"]}, "epoch": epoch, "sequence": sequence}
        in_turn = _OLD | {
            "Key": {"pk": {"S": f"loop#key={envelope['partitionkey']}"}},
            "ConditionExpression": _IN_TURN,
            "ExpressionAttributeNames": _NAMES,
            "ExpressionAttributeValues": place,
        }
    running = record | {"status": {"S": "running"}, "token": token, "lease_ms": {"N": str(now + 30_000)}}
    claim = _OLD | {"Item": running, "ConditionExpression": "attribute_not_exists(pk)"}
    dynamodb.put_item(**claim)

    work(data["number"])

    done = record | {"status": {"S": "done"}, "token": {"S": secrets.token_hex(12)}, "attempts": {"N": "1"}}
    fence = {
        "ConditionExpression": "#token = :token",
        "ExpressionAttributeNames": {"#token": "token"},
        "ExpressionAttributeValues": {":token": token},
    }
    actions: list[dict[str, Any]] = [
        {"Put": _OLD | {"Item": done} | fence},
        {"Put": {"TableName": "orders", "Item": business_item(data["order_id"], data["note"])}},
    ]
    if ordered:
        advance = {
            "UpdateExpression": "SET #epoch = :epoch, #sequence = :sequence, #expires_at = :expiry, #v = :v",
            "ExpressionAttributeNames": _NAMES | {"#expires_at": "expires_at", "#v": "v"},
            "ExpressionAttributeValues": place | {":expiry": expiry, ":v": {"N": "1"}},
        }
        actions.append({"Update": in_turn | advance})
    dynamodb.transact_write_items(TransactItems=actions)
