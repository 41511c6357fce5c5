"""An HTTP server on a free loopback port, whose behaviour is one function."""

import json
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl


@dataclass(frozen=True)
class Request:
    method: str
    target: str  # The path and query, still escaped.
    headers: dict[str, str]  # By lower-case name.
    body: bytes

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode()))

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def line(self) -> str:
        """The method and target, then the operation if a header names it, as Glue's does."""
        return f"{self.method} {self.target} {self.headers.get('x-amz-target', '')}".rstrip()

    def with_body(self, body: bytes, headers: dict[str, str] | None = None) -> Request:
        changed = self.headers | (headers or {}) | {"content-length": str(len(body))}
        return Request(self.method, self.target, changed, body)


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)  # By lower-case name.

    @staticmethod
    def of_json(value: object, status: int = 200) -> Response:
        return Response(status, json.dumps(value).encode(), {"content-type": "application/json"})


# Without a response, the connection is closed.
Handler = Callable[[Request], Response | None]


@contextmanager
def listen(handler: Handler) -> Iterator[str]:
    """Yields the server's URL. An exception in the handler is raised again at the end."""
    with _Server(handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
    if server.failures:
        raise server.failures[0]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, handler: Handler) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.handler = handler
        self.failures: list[BaseException] = []

    def handle_error(self, request: object, client_address: object) -> None:
        error = sys.exception()
        if error and not isinstance(error, ConnectionError):
            self.failures.append(error)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def exchange(self) -> None:
        headers = {name.lower(): ",".join(self.headers.get_all(name, [])) for name in self.headers}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        # `self.path` has lost any doubled slash at its start.
        target = self.requestline.split()[1]
        response = self.server.handler(Request(self.command, target, headers, body))
        if response is None:
            self.close_connection = True
            return
        self.send_response_only(response.status)
        headers = {"content-length": str(len(response.body))} | response.headers
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)
            self.close_connection |= len(response.body) < int(headers["content-length"])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = exchange
