"""The forwarded record: the JSON in which a stream's or a broker's record travels to a handler's queue.

This is a stored format, since dead letters and held messages keep it.
"""

import base64
import json
from dataclasses import dataclass, field
from typing import Any

from postroom.model.headers import NO_HEADERS, Headers, checked_headers
from postroom.model.trace_context import TraceContext, trace_context_in
from postroom.util.text import digest, escaped_for_sqs

FORMAT = 1
_VERSION = "postroomrecord"


@dataclass(slots=True, kw_only=True)
class ForwardedRecord:
    """One record in the same form for every source. With neither `data` nor `dataref`, it is a tombstone."""

    id: str
    time_ms: int  # when it was forwarded
    key: str | None = None
    data: bytes | None = None  # as its sender wrote it
    dataref: str | None = None  # where the data is, if it was too large to travel
    headers: Headers = field(default_factory=lambda: NO_HEADERS)
    trace: TraceContext | None = None
    format: int = FORMAT

    @property
    def fingerprint(self) -> str:
        """A hash that is the same each time that this record is forwarded, even if others share its id."""
        content = self.dataref if self.data is None else self.data.decode("latin-1")
        return digest(json.dumps([self.id, self.key, content]))

    @property
    def is_newer(self) -> bool:
        """Written by a later release, which keeps these fields but may have changed the data's meaning."""
        return self.format > FORMAT

    def encode(self) -> str:
        fields = {
            _VERSION: FORMAT,
            "id": self.id,
            "time_ms": self.time_ms,
            "key": self.key,
            "headers": dict(self.headers) or None,
            **(self.trace or {}),
            "dataref": self.dataref,
            **({} if self.data is None else _data_field(self.data)),
        }
        present = {name: value for name, value in fields.items() if value is not None}
        text = json.dumps(present, ensure_ascii=False, separators=(",", ":"))
        return escaped_for_sqs(text)

    @staticmethod
    def is_one(document: object) -> bool:
        return isinstance(document, dict) and _VERSION in document

    @staticmethod
    def from_document(document: dict[str, Any]) -> "ForwardedRecord":
        """The record in a parsed body. A ValueError names the field at fault."""

        def read(name: str, kind: type, required: bool = False) -> Any:
            value = document.get(name)
            if type(value) is not kind and (required or value is not None):
                raise ValueError(f"its forwarded record's {name} is missing or malformed")
            return value

        text, binary = read("data", str), read("data_base64", str)
        data = None if text is None else text.encode()
        return ForwardedRecord(
            id=read("id", str, required=True),
            time_ms=read("time_ms", int, required=True),
            key=read("key", str),
            data=data if binary is None else base64.b64decode(binary, validate=True),
            dataref=read("dataref", str),
            headers=checked_headers(read("headers", dict) or {}),
            trace=trace_context_in(document),
            format=read(_VERSION, int, required=True),
        )


def _data_field(data: bytes) -> dict[str, str]:
    """Text stays text, so that an operator can read a dead letter."""
    try:
        return {"data": data.decode()}
    except UnicodeDecodeError:
        return {"data_base64": base64.b64encode(data).decode()}
