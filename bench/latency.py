"""A loopback proxy that delays and counts the requests to an S3 server.

It shares the machine with the programs that it measures, so Python sees only the heads of
requests. The kernel splices everything else from socket to socket. Every connection has its own
two threads, so a waiting request holds up no other.
"""

import fcntl
import os
import re
import resource
import socket
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock, Thread

KINDS = ["GET", "HEAD", "LIST", "PUT", "Multipart", "DELETE"]
PIPE_BYTES = 2**20
HEAD_BYTES = 2**14
END_OF_HEAD = b"\r\n\r\n"
CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
CHUNKED = re.compile(rb"\r\ntransfer-encoding:", re.IGNORECASE)


@dataclass
class Traffic:
    """What passed through a proxy, as its clients see it. Bytes include HTTP's headers."""

    requests: Counter[str] = field(default_factory=Counter)
    sent: int = 0
    received: int = 0


class Proxy:
    """Lives in the process of `worker`, and ends with it."""

    def __init__(self, worker: Executor, endpoint: str, delay_ms: int) -> None:
        self._worker = worker
        server_port = int(endpoint.rpartition(":")[2])
        self._port = worker.submit(_start, server_port, delay_ms / 1000).result()
        self.endpoint = f"http://127.0.0.1:{self._port}"

    def take_traffic(self) -> Traffic:
        """The traffic since the last call."""
        return self._worker.submit(_take_traffic, self._port).result()


class _Relay:
    def __init__(self, server_port: int, delay: float) -> None:
        self.server = ("127.0.0.1", server_port)
        self.delay = delay
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self.traffic = Traffic()
        self.lock = Lock()

    def accept_forever(self) -> None:
        while True:
            client, _ = self.listener.accept()
            Thread(target=self._connect, args=[client], daemon=True).start()

    def _connect(self, client: socket.socket) -> None:
        with client, socket.create_connection(self.server) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = Thread(target=_until_closed, args=[self._answers, server, client])
            answers.start()
            _until_closed(self._requests, client, server)
            answers.join()

    def _requests(self, link: _Link) -> None:
        while head := link.read_head():
            if CHUNKED.search(head):
                raise ValueError("the proxy cannot find the end of a chunked request")
            left = int(match[1]) if (match := CONTENT_LENGTH.search(head)) else 0
            with self.lock:
                self.traffic.requests[_kind(head)] += 1
                self.traffic.sent += len(head) + left
            if self.delay:
                time.sleep(self.delay)
            link.target.sendall(head)
            while left and (count := link.take(left)):
                link.deliver(count)
                left -= count

    def _answers(self, link: _Link) -> None:
        while count := link.take(PIPE_BYTES):
            with self.lock:
                self.traffic.received += count
            link.deliver(count)


class _Link:
    """One direction of a connection."""

    def __init__(self, source: socket.socket, target: socket.socket) -> None:
        self.source, self.target = source, target
        self.outlet, self.inlet = os.pipe()
        # A user other than root has a quota of large pipes. Small ones only cost more calls.
        with suppress(PermissionError):
            fcntl.fcntl(self.inlet, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def read_head(self) -> bytes:
        """Leaves the body unread. Empty when the source has closed."""
        head = b""
        while arrived := self.source.recv(HEAD_BYTES, socket.MSG_PEEK):
            if (end := (head + arrived).find(END_OF_HEAD)) >= 0:
                return head + self.source.recv(end + len(END_OF_HEAD) - len(head))
            head += self.source.recv(len(arrived))
        return b""

    def take(self, most: int) -> int:
        return os.splice(self.source.fileno(), self.inlet, most)

    def deliver(self, count: int) -> None:
        while count:
            count -= os.splice(self.outlet, self.target.fileno(), count)


def _until_closed(
    forward: Callable[[_Link], None], source: socket.socket, target: socket.socket
) -> None:
    """Ends both directions when either end leaves, as a client does to abandon a download."""
    link = _Link(source, target)
    try:
        with suppress(ConnectionError):
            forward(link)
    finally:
        os.close(link.inlet)
        os.close(link.outlet)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _kind(head: bytes) -> str:
    method, target, _ = head.split(b" ", 2)
    _, _, query = target.partition(b"?")
    parameters = {pair.partition(b"=")[0] for pair in query.split(b"&")}
    if parameters & {b"uploads", b"uploadId"}:
        return "Multipart"
    if b"list-type" in parameters:
        return "LIST"
    return "DELETE" if b"delete" in parameters else method.decode()


_relays: dict[int, _Relay] = {}


def _start(server_port: int, delay: float) -> int:
    # A connection takes six descriptors.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    relay = _Relay(server_port, delay)
    Thread(target=relay.accept_forever, daemon=True).start()
    port: int = relay.listener.getsockname()[1]
    _relays[port] = relay
    return port


def _take_traffic(port: int) -> Traffic:
    relay = _relays[port]
    with relay.lock:
        traffic, relay.traffic = relay.traffic, Traffic()
    return traffic
