"""Sends every botocore client and lean client in this process to the emulator, however it was made."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from botocore.awsrequest import AWSResponse
from botocore.endpoint import Endpoint
from botocore.exceptions import ConnectionClosedError
from botocore.signers import RequestSigner

from postroom.aws.connections import HttpReply
from postroom.aws.lean_client import LeanClient, Route, is_traced
from postroom.testing.emulator.calls import REGION, Origin, Reply, ReplyLost, Request
from postroom.testing.emulator.cloud import Cloud

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class _Body(io.BytesIO):
    def stream(self, **options: object) -> Iterator[bytes]:
        yield self.read()


@contextmanager
def redirected(
    cloud: Cloud, caller: Callable[[], tuple[str, Origin | None]], replaced_urls: Iterable[str] = ()
) -> Iterator[None]:
    """A block in which this process's AWS calls reach `cloud`.

    `caller` gives the access key and the origin of a call that is being made on this thread.
    A client that was pointed at some other server on loopback, such as a test's own, is left alone,
    unless that is one of `replaced_urls`.
    """
    ours = {urlsplit(url).netloc for url in (cloud.endpoint_url, *replaced_urls)}
    real_send: Any = Endpoint._send  # type: ignore[attr-defined]
    real_sign: Any = RequestSigner.sign
    real_send_lean, came_over_the_network = LeanClient._send, LeanClient._came_over_the_network

    def is_ours(url: str) -> bool:
        address = urlsplit(url)
        return address.netloc in ours or address.hostname not in _LOOPBACK

    def authorization(signing_name: str) -> str:
        return f"AWS4-HMAC-SHA256 Credential={caller()[0]}/20000101/{REGION}/{signing_name}/aws4_request"

    def answer(request: Request) -> Reply:
        try:
            return cloud.handle(request, caller()[1])
        except ReplyLost:
            raise ConnectionClosedError(endpoint_url=request.url) from None

    def sign(signer: Any, operation_name: str, request: Any, *args: Any, **kwargs: Any) -> None:
        # The client's own credentials may be real, missing, or fetched over the network: never touch them.
        presigning = any(str(each).startswith("presign") for each in (*args, *kwargs.values()))
        if presigning or not is_ours(request.url):
            return real_sign(signer, operation_name, request, *args, **kwargs)  # type: ignore[no-any-return]
        request.headers["Authorization"] = authorization(signer.signing_name)
        if "X-Amz-Trailer" in request.headers:  # moto goes by the signer's word to unwrap such a body
            request.headers["X-Amz-Content-SHA256"] = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
        return None

    def send(endpoint: Endpoint, request: Any) -> Any:
        if not is_ours(request.url):
            return real_send(endpoint, request)
        headers = {
            name.lower(): value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
        }
        body = request.body.read() if hasattr(request.body, "read") else request.body or b""
        body = body.encode() if isinstance(body, str) else bytes(body)
        reply = answer(Request(request.method, request.url, headers, body))
        return AWSResponse(request.url, reply.status, reply.headers, _Body(reply.body))  # type: ignore[arg-type]

    def send_lean(client: LeanClient, route: Route, body: bytes) -> HttpReply:
        if not is_ours(url := route.connections.url):
            return real_send_lean(client, route, body)
        headers = {**route.signer.headers, "authorization": authorization(route.signer.service)}
        return HttpReply(*answer(Request("POST", url, headers, body)))

    def may_bypass(client: LeanClient) -> bool:
        # A test shares its clients with the hosts here, but its own calls would go through botocore on AWS.
        return caller()[1] is not None and not is_traced()

    def is_real(client: LeanClient, response: Any) -> bool:
        return isinstance(response.raw, _Body) or came_over_the_network(client, response)

    with (
        patch.object(Endpoint, "_send", send),
        patch.object(RequestSigner, "sign", sign),
        patch.multiple(
            LeanClient, _send=send_lean, _may_bypass_botocore=may_bypass, _came_over_the_network=is_real
        ),
    ):
        yield
