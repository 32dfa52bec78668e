"""A pool of the standard library's HTTP connections to one endpoint, which fails as botocore's does."""

import os
import socket
import ssl
import struct
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from botocore import exceptions
from urllib3.util import wait_for_read


class HttpReply(NamedTuple):
    """A whole reply. The names of its headers are in lower case."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class _Connection(HTTPConnection):
    """Writes a request's headers and its body at once, where its base class would write twice."""

    _unsent = b""

    def send(self, data: Any) -> None:
        self._unsent += data

    def getresponse(self) -> HTTPResponse:
        request, self._unsent = self._unsent, b""
        super().send(request)
        return super().getresponse()


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class Connections:
    """Keeps idle connections, and opens another whenever none is idle. Any thread may use it."""

    def __init__(self, url: str, ca_bundle: str, connect_timeout: float, read_timeout: float) -> None:
        self.url = url
        self._ca_bundle = ca_bundle
        self._connect_timeout = connect_timeout
        self._read_timeout = read_timeout
        self._idle: deque[HTTPConnection] = deque()

    def post(self, headers: Mapping[str, str], body: bytes) -> HttpReply:
        """Send one request, once. Only the caller knows whether it is safe to send again."""
        connection = self._take_idle() or self._open()
        try:
            connection.request("POST", "/", body, headers)
            response = connection.getresponse()
            content = response.read()
        except (OSError, HTTPException) as error:
            connection.close()
            if isinstance(error, TimeoutError):
                raise exceptions.ReadTimeoutError(endpoint_url=self.url) from error
            raise exceptions.ConnectionClosedError(endpoint_url=self.url) from error
        if connection.sock:  # It has none if the reply said that the connection would close.
            self._idle.append(connection)
        return HttpReply(
            response.status, {name.lower(): it for name, it in response.headers.items()}, content
        )

    def _take_idle(self) -> HTTPConnection | None:
        with suppress(IndexError):
            # An idle connection has something to read only if the server has closed it.
            while wait_for_read((connection := self._idle.pop()).sock, timeout=0):
                connection.close()
            return connection
        return None

    def _open(self) -> HTTPConnection:
        address, timeout = urlsplit(self.url), self._connect_timeout
        connection = (
            _SecureConnection(address.netloc, timeout=timeout, context=_tls_context(self._ca_bundle))
            if address.scheme == "https"
            else _Connection(address.netloc, timeout=timeout)
        )
        try:
            connection.connect()
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        except OSError as error:
            connection.close()
            if isinstance(error, ssl.SSLError):
                raise exceptions.SSLError(endpoint_url=self.url, error=error) from error
            raise exceptions.EndpointConnectionError(endpoint_url=self.url) from error
        _set_timeout(connection.sock, self._read_timeout)
        return connection


def _set_timeout(connected: socket.socket, seconds: float) -> None:
    """Limit each wait for a peer that has gone quiet, and on Linux have the kernel do the waiting.

    With only Python's timeout, a TLS read tries, polls and tries again. Each of those steps hands the GIL to
    another thread, which in a busy worker costs more than the step does.
    """
    connected.settimeout(seconds)
    if sys.platform == "linux":
        limit = struct.pack("ll", *divmod(int(seconds * 1_000_000), 1_000_000))
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, limit)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
        os.set_blocking(connected.fileno(), True)


@cache
def _tls_context(ca_bundle: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_bundle)
    # From Python 3.13 on, the default is stricter than botocore, and would refuse some private authorities.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
