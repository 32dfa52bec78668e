"""An HTTP or HTTPS server on loopback, which records each request and answers as a test tells it to."""

import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import SHUT_RDWR
from typing import NamedTuple


class Received(NamedTuple):
    headers: dict
    body: bytes
    port: int  # the client's, which tells one connection from another


class Answer(NamedTuple):
    body: bytes = b"{}"
    status: int = 200
    headers: tuple = ()
    chunked: bool = False


HANG_UP = Answer(status=0)
SILENCE = Answer(status=1)  # until the client hangs up


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        server.received.append(Received(headers, body, self.client_address[1]))
        server.sockets.add(self.connection)
        answer = server.next_answers.pop(0) if server.next_answers else server.answer
        if answer is SILENCE:
            with suppress(OSError):
                self.rfile.read()
        if answer in (HANG_UP, SILENCE):
            self.close_connection = True
            return
        self.send_response_only(answer.status)
        framing = ("Transfer-Encoding", "chunked") if answer.chunked else ("Content-Length", len(answer.body))
        for name, value in (*answer.headers, framing):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(
            b"%x\r\n%b\r\n0\r\n\r\n" % (len(answer.body), answer.body) if answer.chunked else answer.body
        )

    def log_message(self, *_):
        pass


class RecordingEndpoint(ThreadingHTTPServer):
    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.received, self.sockets = [], set()
        self.answer, self.next_answers = Answer(), []
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        if certificate:
            self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            certificate.configure_cert(self.tls)
            self.socket = self.tls.wrap_socket(self.socket, server_side=True)

    def close_connections(self):
        while self.sockets:
            with suppress(OSError):
                self.sockets.pop().shutdown(SHUT_RDWR)


@contextmanager
def recording_endpoint(certificate=None):
    with RecordingEndpoint(certificate) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            server.close_connections()
