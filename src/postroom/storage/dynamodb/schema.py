"""The shape of the outbox and inbox tables, for the code that creates them and the code that uses them."""

from postroom.model.table import KeyAttribute

FORMAT = 1
TTL_ATTRIBUTE = "expires_at"

OUTBOX_KEYS = (KeyAttribute("pk", "S"), KeyAttribute("seq", "N"))
# Sparse, keys only: the rows not yet sent, by shard and due time.
PENDING_INDEX = "pending"
PENDING_KEYS = (KeyAttribute("shard", "N"), KeyAttribute("due_ms", "N"))
# The stream carries keys only. Rows count from 1; at 0 are keys' sequences, idempotency keys and cursors.
NEW_ROW_FILTER = {"eventName": ["INSERT"], "dynamodb": {"Keys": {"seq": {"N": [{"anything-but": ["0"]}]}}}}

# Every inbox key starts with its handler's name and "#", so that a role can be held to its own items.
INBOX_KEYS = (KeyAttribute("pk", "S"),)
# Sparse, keys only: each handler's dead letters, parked keys and saga instances, oldest first.
ATTENTION_INDEX = "attention"
ATTENTION_KEYS = (KeyAttribute("list", "S"), KeyAttribute("listed_ms", "N"))
