"""Reading AWS's wire protocols and writing replies in them."""

import base64
import json
import re
import uuid
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from botocore.exceptions import UnknownServiceError
from moto.core.parse import PROTOCOL_PARSERS
from moto.core.request import Request as MotoRequest
from moto.core.routing import get_service_router
from moto.core.serialize import XFormedAttributePicker, get_serializer_class
from moto.core.utils import get_service_model, unix_time
from werkzeug.exceptions import NotFound

from postroom.testing.emulator.calls import Call, Json, Origin, Refusal, Reply, Request

_CREDENTIAL = re.compile(r"Credential=([^/]*)/[^/]*/[^/]*/([^/]+)/")
_BINARY_MEMBER = re.compile(rb'"(B|BS|BinaryValue)"')
_MAPPING_PATH = re.compile(r"/2015-03-31/event-source-mappings/([^/]+)")
_MAPPING_OPERATIONS = {"GET": "GetEventSourceMapping", "PUT": "UpdateEventSourceMapping"}
_QUERY_SERVICES = ("sns", "cloudformation")


def decode(request: Request, origin: Origin | None) -> Call:
    """Find out who asks what. Signatures are not checked."""
    credential = _CREDENTIAL.search(request.headers.get("authorization") or unquote(request.url))
    access_key, service = credential.groups() if credential else ("", "s3")
    target, _, operation = request.headers.get("x-amz-target", "").rpartition(".")
    params: Json = {}
    if target.startswith("DynamoDB_") or target == "AmazonSQS":
        # moto's parser is slow, and all that it adds to JSON is decoding bytes.
        binary = _BINARY_MEMBER.search(request.body)
        params = _parse(service, operation, "json", request) if binary else json.loads(request.body or b"{}")
    elif service in _QUERY_SERVICES:
        form = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        operation = form.get("Action", "")
        params = _parse(service, operation, "query", request, form)
    elif service == "lambda" and (mapping := _MAPPING_PATH.fullmatch(urlsplit(request.url).path)):
        operation = _MAPPING_OPERATIONS.get(request.method, "DeleteEventSourceMapping")
        params = {"UUID": mapping[1], **json.loads(request.body or b"{}")}
    elif not operation:
        operation = _route(service, request)
    return Call(service, operation, params, access_key, request, origin)


def _parse(service: str, operation: str, protocol: str, request: Request, form: object = None) -> Json:
    parser: Any = PROTOCOL_PARSERS[protocol]
    model = get_service_model(service).operation_model(operation)
    return dict(parser(model).parse({"body": request.body, "values": form}))


def _route(service: str, request: Request) -> str:
    try:
        operation, _ = get_service_router(service).match(MotoRequest.from_primitives(*request))
    except (NotFound, NotImplementedError, UnknownServiceError):
        return "Unknown"
    return str(operation.name)


def plain_json(result: object) -> Reply:
    """For a result that already has the wire's shape, which spares moto's slow serializer."""
    headers = {"content-type": "application/x-amz-json-1.0", "x-amzn-requestid": uuid.uuid4().hex}
    return Reply(200, headers, json.dumps(result or {}, default=json_value).encode())


def json_value(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime):
        return unix_time(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def serialized(call: Call, result: object, transformers: Any = None) -> Reply:
    """`result`, or an error, by the service's model."""
    model = get_service_model(call.service)
    protocol = {"dynamodb": "json", "sqs": "json", "lambda": "rest-json"}.get(call.service, "query")
    picker = XFormedAttributePicker(response_transformers=transformers)
    serializer = get_serializer_class(call.service, protocol)
    reply = serializer(model.operation_model(call.operation), value_picker=picker).serialize(result)
    body = reply["body"]
    headers = {name.lower(): str(value) for name, value in reply["headers"].items()}
    return Reply(reply["status_code"], headers, body.encode() if isinstance(body, str) else body)


def refused(call: Call, refusal: Refusal, status: int = 400) -> Reply:
    """An error reply for any service, including those whose models are not loaded."""
    error = f"<Error><Code>{refusal.code}</Code><Message>{escape(refusal.message)}</Message></Error>"
    if call.service == "s3":
        return Reply(status, {"content-type": "application/xml"}, error.encode())
    if "x-www-form-urlencoded" in call.request.headers.get("content-type", ""):
        return Reply(status, {"content-type": "text/xml"}, f"<ErrorResponse>{error}</ErrorResponse>".encode())
    headers = {"content-type": "application/x-amz-json-1.0", "x-amzn-errortype": refusal.code}
    return Reply(status, headers, json.dumps({"__type": refusal.code, "message": refusal.message}).encode())
