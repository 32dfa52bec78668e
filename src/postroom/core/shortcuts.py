"""Shortcuts past botocore's walk of a request's or a reply's shape, for the calls on every message's path.

The walk is in Python, and for a batch it costs as much as signing. It converts only bytes and timestamps, and
these members hold no timestamps, so without bytes plain JSON gives the same result.
"""

import json
import re
from contextlib import suppress
from functools import partial
from typing import Any

_LARGE_MEMBERS = {
    "sqs": {"DeleteMessageBatch": "Entries"},
    "dynamodb": {"TransactWriteItems": "TransactItems", "PutItem": "Item"},
}
_LARGE_REPLIES = {
    "sqs": ("ReceiveMessage", "DeleteMessageBatch"),
    "dynamodb": ("GetItem", "BatchGetItem", "Query"),
}
_NEEDS_BOTOCORE = re.compile(rb'"(?:B|BS|BinaryValue|BinaryListValues)"\s*:|":\s*null')
_SET_ASIDE = "postroom_member"
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def take_shortcuts(client: Any, service: str) -> None:
    if client.meta.service_model.resolved_protocol != "json":
        return
    register = client.meta.events.register
    for operation, member in _LARGE_MEMBERS.get(service, {}).items():
        register(f"before-parameter-build.{service}.{operation}", partial(_set_aside, member))
        register(f"before-call.{service}.{operation}", _put_back)
    for operation in _LARGE_REPLIES.get(service, ()):
        register(f"before-parse.{service}.{operation}", _read)


def _set_aside(member: str, params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    with suppress(TypeError):  # it holds bytes
        context[_SET_ASIDE] = f'{{"{member}":{_encode(params[member])}'.encode()
        del params[member]


def _put_back(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
    if start := context.pop(_SET_ASIDE, None):
        rest = params["body"]
        params["body"] = start + (b"}" if rest == b"{}" else b"," + rest[1:])


def _read(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    body = response_dict["body"]
    if response_dict["status_code"] == 200 and body[:1] == b"{" and not _NEEDS_BOTOCORE.search(body):
        customized_response_dict.update(json.loads(body))
        response_dict["body"] = b"{}"
