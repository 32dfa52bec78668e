"""The fast trigger: the outbox table's stream."""

from postroom.core.aws import Json
from postroom.core.invocation import partial_response
from postroom.core.telemetry import Meter
from postroom.relay.routine import Relay
from postroom.storage.outbox import Position
from postroom.storage.store import Store


def relay_records(store: Store, meter: Meter, records: list[Json], deadline: float) -> Json:
    """Report only what an outage or the deadline cut off.

    A stuck key is left to the polling publisher: reporting it would hold up the whole shard.
    """
    hints = [
        (position, record["dynamodb"]["SequenceNumber"])
        for record in records
        if record.get("eventName") == "INSERT" and (position := Position.of(record["dynamodb"]["Keys"])).seq
    ]
    unfinished = Relay(store, meter, deadline).relay(position for position, _ in hints)
    return partial_response([number for position, number in hints if position.pk in unfinished])
