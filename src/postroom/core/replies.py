"""A shortcut for reading the replies that are on every message's path."""

import json
import re
from typing import Any

# Their replies hold no timestamps, so without bytes they are already what botocore would make of them.
_OPERATIONS = {
    "sqs": ("ReceiveMessage", "DeleteMessageBatch"),
    "dynamodb": ("GetItem", "BatchGetItem", "Query"),
}
_NEEDS_BOTOCORE = re.compile(rb'"(?:B|BS|BinaryValue|BinaryListValues)"\s*:|":\s*null')


def read_plain_replies_directly(client: Any, service: str) -> None:
    """botocore walks each reply's shape in Python, which for a batch costs as much as signing the call."""
    for operation in _OPERATIONS.get(service, ()):
        client.meta.events.register(f"before-parse.{service}.{operation}", _read)


def _read(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    body = response_dict["body"]
    if response_dict["status_code"] == 200 and body[:1] == b"{" and not _NEEDS_BOTOCORE.search(body):
        customized_response_dict.update(json.loads(body))
        response_dict["body"] = b"{}"
