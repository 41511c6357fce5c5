"""A loopback TCP relay that can cut a connection around one message."""

import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal


class Relay(socketserver.ThreadingTCPServer):
    """The first message that holds `trigger` meets the `fault`, and the client hears no more."""

    daemon_threads = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream = ("127.0.0.1", port)
        self.port = self.server_address[1]
        self.trigger: bytes | None = None
        self.fault: Literal["answer lost", "late", "hang"] = "answer lost"
        self.release = threading.Event()  # Sends a late message on its way.
        self.answered = threading.Event()


class _Connection(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        client, relay = self.request, self.server
        with socket.create_connection(relay.upstream) as service, suppress(ConnectionError):
            for end in (client, service):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, service], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is client and relay.trigger and relay.trigger in data:
                    relay.trigger = None
                    return self._cut(service, data)
                (service if source is client else client).sendall(data)

    def _cut(self, service: socket.socket, message: bytes) -> None:
        if self.server.fault == "late":
            self.request.shutdown(socket.SHUT_RDWR)
        if self.server.fault != "answer lost":
            self.server.release.wait()
        service.sendall(message)
        service.recv(1)
        self.server.answered.set()


@contextmanager
def relay_to(port: int) -> Iterator[Relay]:
    with Relay(port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.release.set()
            relay.shutdown()
