"""The lean client, which makes the calls on every message's way for a fraction of botocore's CPU.

botocore makes the first call of each operation. Its request shows the endpoint, the headers and the signing
scope, and later calls repeat those with a new body and signature. Nothing is learnt from a call that didn't
really go over the network, and a process that has imported a library for mocking AWS stays with botocore.
"""

import os
import re
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import boto3
import urllib3
from botocore.client import BaseClient
from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies

from postroom.aws import json_protocol, signing
from postroom.aws.connections import Connections, HttpReply
from postroom.config import env

# Sending is left to botocore, which adds the header that lets Lambda detect a loop.
OPERATIONS = {
    "dynamodb": {"batch_get_item", "get_item", "put_item", "transact_write_items", "update_item"},
    "sqs": {"change_message_visibility_batch", "delete_message_batch", "receive_message"},
}
_REPEATED_HEADERS = ("content-type", "x-amz-target", "x-amzn-query-mode")
_USUAL_HEADERS = {
    *_REPEATED_HEADERS,
    *("amz-sdk-invocation-id", "amz-sdk-request", "authorization", "user-agent"),
    *("x-amz-date", "x-amz-security-token", "x-amzn-trace-id"),
}
_MOCKING_LIBRARIES = ("moto", "vcr")
# A table that is named by its ARN can be in another account, for which botocore chooses another endpoint.
_TABLE_ARN = b":dynamodb:"
_SCOPE = re.compile(rf"{signing.ALGORITHM} Credential=[^/]*/\d+/([^/]+)/([^/]+)/")
_REQUEST = "postroom_request"  # in the context that botocore passes to a call's event handlers


class Route(NamedTuple):
    """Where and how botocore has sent one operation."""

    connections: Connections
    signer: signing.Signer
    user_agent: str


class LeanClient:
    """Stands in front of one botocore client. Any thread may use it."""

    def __init__(self, session: boto3.Session, client: Any) -> None:
        self._session = session
        self._client = client
        operations = OPERATIONS[client.meta.service_model.service_name]
        self._operations = {client.meta.method_to_api_mapping[each]: each for each in operations}
        self._routes: dict[str, Route | None] = {}  # None for an operation that has to stay with botocore
        self._connections: dict[str, Connections] = {}
        client.meta.events.register_last("request-created", _keep_request)
        client.meta.events.register("after-call", self._learn)

    def method(self, operation: str) -> Callable[..., Any] | None:
        """What to call in place of botocore's method, or None if that has to be used."""
        route = self._routes.get(operation)
        if route is None or not self._may_bypass_botocore():
            return None
        return lambda **parameters: self._call(operation, route, parameters)

    def _may_bypass_botocore(self) -> bool:
        return not (is_traced() or sys.modules.keys() & _MOCKING_LIBRARIES)

    def _call(self, operation: str, route: Route, parameters: dict[str, Any]) -> dict[str, Any]:
        if _TABLE_ARN in (body := json_protocol.request_body(parameters)):
            return getattr(self._client, operation)(**parameters)  # type: ignore[no-any-return]
        reply = self._send(route, body)
        if reply.status >= 300:
            raise json_protocol.error_in(reply, self._client, operation)
        return json_protocol.result_in(reply)

    def _send(self, route: Route, body: bytes) -> HttpReply:
        credentials = self._session.get_credentials()
        assert credentials is not None  # botocore has signed a request with them.
        frozen = credentials.get_frozen_credentials()  # This renews them when they are about to expire.
        headers = route.signer.signed(body, frozen)
        headers["user-agent"] = route.user_agent
        return route.connections.post(headers, body)

    def _learn(self, http_response: Any, model: Any, context: dict[str, Any], **_: object) -> None:
        operation, request = self._operations.get(model.name), context.pop(_REQUEST, None)
        if not (operation and request) or operation in self._routes:
            return
        if http_response.status_code < 300 and _TABLE_ARN not in request.body:
            is_real = self._came_over_the_network(http_response)
            self._routes[operation] = self._route_of(request) if is_real else None

    def _route_of(self, request: Any) -> Route | None:
        address, scope = urlsplit(request.url), _SCOPE.match(request.headers.get("Authorization", ""))
        config = self._client.meta.config
        proxied = config.proxies or address.scheme in get_environ_proxies(request.url)
        customized = config.client_cert or {name.lower() for name in request.headers} - _USUAL_HEADERS
        if not scope or proxied or customized or address.path not in ("", "/") or address.query:
            return None
        headers = {name: request.headers[name] for name in _REPEATED_HEADERS if name in request.headers}
        headers["host"] = address.netloc
        connections = self._connections.setdefault(request.url, self._connections_to(request.url))
        return Route(connections, signing.Signer(headers, *scope.groups()), request.headers["User-Agent"])

    def _came_over_the_network(self, http_response: Any) -> bool:
        return isinstance(http_response.raw, urllib3.HTTPResponse)

    def _connections_to(self, url: str) -> Connections:
        config = self._client.meta.config
        chosen = self._session._session.get_config_variable("ca_bundle") or os.environ.get(
            "REQUESTS_CA_BUNDLE"
        )
        ca_bundle = os.path.expanduser(chosen or str(get_cert_path(True)))
        return Connections(url, ca_bundle, config.connect_timeout, config.read_timeout)


def is_switched_off() -> bool:
    return os.environ.get(env.LEAN_CLIENT, "").strip().lower() in ("0", "false", "no", "off")


def is_traced() -> bool:
    """Whether a tracer would miss a lean call. X-Ray, OpenTelemetry and Sentry each wrap one of these."""
    members = vars(BaseClient)
    return not (_is_botocores(members["_make_api_call"]) and _is_botocores(members["__init__"]))


def _keep_request(request: Any, **_: object) -> None:
    request.context[_REQUEST] = request


def _is_botocores(function: object) -> bool:
    # A wrapper copies the name and the module of what it wraps, but not its globals.
    return type(function) is FunctionType and function.__globals__["__name__"].startswith("botocore.")
