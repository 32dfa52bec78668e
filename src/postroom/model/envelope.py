"""The envelope: CloudEvents 1.0 structured JSON, with postroom's fields as extensions."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import SchemaValidator, from_json
from pydantic_core import core_schema as schema

from postroom.limits import MAX_ID_LENGTH, MAX_KEY_BYTES
from postroom.model.headers import Headers, checked_headers, encode_headers
from postroom.model.trace_context import TraceContext, trace_context_in
from postroom.util import raw_json
from postroom.util.clock import milliseconds, moment
from postroom.util.text import escaped_for_sqs

FORMAT = 1
WAKE_TYPE = "postroom.wake"  # the type of a wake-up, which has a key and no data
# An operator gives an outbox row one of these two types. The relay marks it as sent without publishing it.
ERASED_TYPE = "postroom.erased"
DROPPED_TYPE = "postroom.dropped"
DEAD_LETTERED_TYPE = "postroom.dead-lettered"
_VERSION = "postroomversion"
_HEADERS = "postroomheaders"

_NAME = schema.str_schema(min_length=1, max_length=MAX_ID_LENGTH, strict=True)
_NUMBER = schema.int_schema(strict=True)
_REQUIRED: dict[str, schema.CoreSchema] = {
    _VERSION: _NUMBER,
    **dict.fromkeys(("id", "source", "type"), _NAME),
    "time": schema.chain_schema([_NAME, schema.datetime_schema(tz_constraint="aware")]),
}
_OPTIONAL: dict[str, schema.CoreSchema] = {
    **dict.fromkeys(("correlationid", "causationid", "dataref", "epoch"), _NAME),
    "partitionkey": schema.str_schema(min_length=1, max_length=MAX_KEY_BYTES, strict=True),
    "sequence": schema.str_schema(pattern="^[0-9]{1,20}$", strict=True),
    "hops": _NUMBER,
    _HEADERS: schema.no_info_after_validator_function(checked_headers, schema.json_schema()),
}
# This uses pydantic's core directly, because every message passes through it and building a model would slow
# the cold start.
_FIELDS = SchemaValidator(
    schema.typed_dict_schema(
        {name: schema.typed_dict_field(each) for name, each in _REQUIRED.items()}
        | {
            name: schema.typed_dict_field(schema.nullable_schema(each), required=False)
            for name, each in _OPTIONAL.items()
        }
    )
)


@dataclass(slots=True, kw_only=True)  # not frozen, which would triple the cost of making one
class Envelope:
    """The JSON document in which an event travels: its data, with the message's id, type, time and key."""

    id: str
    service: str
    type: str
    time_ms: int  # when it was published, or for a delayed event when it is due
    correlation_id: str
    data: bytes | None = None  # JSON
    dataref: str | None = None  # where the JSON is, if it was too large to travel
    key: str | None = None
    epoch: str | None = None
    sequence: int | None = None
    hops: int = 0
    cause: str | None = None
    trace: TraceContext | None = None
    headers: Headers | None = None
    format: int = FORMAT

    def encode(self) -> str:
        fields = {
            "specversion": "1.0",
            "id": self.id,
            "source": f"/postroom/{self.service}",
            "type": self.type,
            "time": moment(self.time_ms).isoformat(timespec="milliseconds"),
            "datacontenttype": "application/json",
            _VERSION: FORMAT,
            "partitionkey": self.key,
            "epoch": self.epoch,
            "sequence": None if self.sequence is None else _padded(self.sequence),
            "hops": self.hops,
            "correlationid": self.correlation_id,
            "causationid": self.cause,
            **(self.trace or {}),
            _HEADERS: encode_headers(self.headers) if self.headers else None,
            "dataref": self.dataref,
        }
        present = {name: value for name, value in fields.items() if value is not None}
        text = json.dumps(present, ensure_ascii=False, separators=(",", ":"))
        if self.data is not None:
            text = f'{text[:-1]},"data":{self.data.decode()}}}'
        return escaped_for_sqs(text)

    @staticmethod
    def decode(body: str) -> "Envelope":
        return Envelope.from_document(from_json(body), body)

    @staticmethod
    def is_one(document: object) -> bool:
        return isinstance(document, dict) and _VERSION in document

    @property
    def is_newer(self) -> bool:
        """Written by a later release, which keeps these fields but may have changed the data's meaning."""
        return self.format > FORMAT

    @staticmethod
    def from_document(document: dict[str, Any], text: str) -> "Envelope":
        """The envelope in `text`, which parses to `document`. A ValueError names the field at fault."""
        try:
            fields = _FIELDS.validate_python(document)
        except ValidationError as error:
            at_fault = ".".join(map(str, error.errors()[0]["loc"])) or "body"
            raise ValueError(f"its envelope's {at_fault} is missing or malformed") from None
        get, sequence = fields.get, fields.get("sequence")
        return Envelope(
            id=fields["id"],
            service=fields["source"].rpartition("/")[2],
            type=fields["type"],
            time_ms=milliseconds(fields["time"]),
            correlation_id=get("correlationid") or fields["id"],
            data=raw_json.member(text, "data").encode() if "data" in document else None,
            dataref=get("dataref"),
            key=get("partitionkey"),
            epoch=get("epoch"),
            sequence=None if sequence is None else int(sequence),
            hops=get("hops") or 0,
            cause=get("causationid"),
            trace=trace_context_in(document),
            headers=get(_HEADERS),
            format=fields[_VERSION],
        )


def with_sequence(body: str, epoch: str, sequence: int) -> str:
    """An encoded envelope that had no place in its key's order yet, with one. Its other fields are kept."""
    return f'{{"epoch":{json.dumps(epoch)},"sequence":"{_padded(sequence)}",{body[1:]}'


def _padded(sequence: int) -> str:
    """CloudEvents compares sequences as text, so the number is padded with zeros."""
    return f"{sequence:020d}"
