"""Looking straight into the emulator's tables, with no call that a fault could meet."""

from postroom.core.clock import now_ms
from postroom.storage.inbox import Record
from postroom.storage.records import from_stored
from postroom.storage.schema import PENDING_KEYS
from postroom.testing.system import System
from postroom.testing.units import Unit


def inbox_records(system: System, unit: Unit) -> list[Record]:
    prefix = f"{unit.name}#message"
    with system.cloud.lock:
        items = system.cloud.dynamodb.get_table(system.manifests[unit.service].wiring.inbox).all_items()
        own = [item.to_json()["Attributes"] for item in items if item.hash_key.value.startswith(prefix)]
    return [from_stored(Record, item) for item in own]


def due_rows(system: System, service: str) -> int:
    """How many outbox rows are pending and not delayed."""
    shard, due = (key.name for key in PENDING_KEYS)
    with system.cloud.lock:
        items = system.cloud.dynamodb.get_table(system.manifests[service].wiring.outbox).all_items()
        return sum(int(item.attrs[due].value) <= now_ms() for item in items if shard in item.attrs)
