"""One receipt of an SQS message, the same whether Lambda or a worker's own poll brought it."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass

from postroom.core.aws import Json
from postroom.core.queues import NO_NOTE, NOTE_ATTRIBUTE, Note


@dataclass(slots=True, eq=False, repr=False)
class Receipt:
    message_id: str
    handle: str
    body: str
    receive_count: int
    group: str | None  # on a FIFO queue only: a standard queue's groups promise no order
    attributes: Mapping[str, Json]

    @property
    def note(self) -> Note:
        attribute = self.attributes.get(NOTE_ATTRIBUTE)
        return Note.decode(attribute.get("StringValue")) if attribute else NO_NOTE

    @staticmethod
    def from_poll(message: Json, fifo: bool) -> "Receipt":
        system = message.get("Attributes", {})
        given = message.get("MessageAttributes")
        return Receipt(
            message["MessageId"],
            message["ReceiptHandle"],
            message.get("Body", ""),
            int(system.get("ApproximateReceiveCount", 1)),
            system.get("MessageGroupId") if fifo else None,
            {
                name: _attribute(each["DataType"], each.get("StringValue"), each.get("BinaryValue"))
                for name, each in given.items()
            }
            if given
            else {},
        )

    @staticmethod
    def from_lambda(record: Json, fifo: bool) -> "Receipt":
        system = record.get("attributes") or {}
        return Receipt(
            record["messageId"],
            record["receiptHandle"],
            record.get("body") or "",
            int(system.get("ApproximateReceiveCount", 1)),
            system.get("MessageGroupId") if fifo else None,
            {
                name: _attribute(
                    each["dataType"], each.get("stringValue"), base64.b64decode(each.get("binaryValue") or "")
                )
                for name, each in (record.get("messageAttributes") or {}).items()
            },
        )


def _attribute(data_type: str, text: str | None, binary: bytes | None) -> Json:
    """In the form that SendMessage takes, so that a dead letter's copy can keep it."""
    return {"DataType": data_type} | ({"BinaryValue": binary} if binary else {"StringValue": text or ""})
