"""Work that botocore does on every call, and that postroom's own clients can do without."""

import json
import re
from typing import Any

# Their replies hold no timestamps, so without bytes they are already what botocore would make of them.
_OPERATIONS = {
    "sqs": ("ReceiveMessage", "DeleteMessageBatch"),
    "dynamodb": ("GetItem", "BatchGetItem", "Query"),
}
_NEEDS_BOTOCORE = re.compile(rb'"(?:B|BS|BinaryValue|BinaryListValues)"\s*:|":\s*null')


def take_shortcuts(client: Any, service: str) -> None:
    # botocore walks each reply's shape in Python, which for a batch costs as much as signing the call.
    for operation in _OPERATIONS.get(service, ()):
        client.meta.events.register(f"before-parse.{service}.{operation}", _read)
    if service == "dynamodb":
        # It also searches a transaction for table ARNs, to choose an endpoint by. We give table names.
        client.meta.service_model.operation_model("TransactWriteItems").operation_context_parameters = []


def _read(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    body = response_dict["body"]
    if response_dict["status_code"] == 200 and body[:1] == b"{" and not _NEEDS_BOTOCORE.search(body):
        customized_response_dict.update(json.loads(body))
        response_dict["body"] = b"{}"
