"""A loopback HTTP proxy that records requests, and stages faults by rule."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from http.client import HTTPConnection

from testbed.web import Request, Response, listen

Forward = Callable[[Request], Response]
# Decides what the service sees and what the client hears. No response drops the connection.
Fault = Callable[[Request, Forward], Response | None]
# Looks at each request before any rule does, and may refuse it.
Gate = Callable[[Request], Response | None]

ALWAYS = 10**9


@dataclass
class _Rule:
    pattern: str
    fault: Fault
    times: int
    skip: int
    matches: int = 0


class Proxy:
    """Patterns are regular expressions, searched for in `Request.line`."""

    url: str

    def __init__(self, upstream: str) -> None:
        self.requests: list[Request] = []
        self.gate: Gate = lambda _: None
        self._upstream = upstream.removeprefix("http://")
        self._rules: list[_Rule] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def on(self, pattern: str, fault: Fault, times: int = 1, skip: int = 0) -> None:
        """Lets `skip` matching requests pass, and gives the next `times` to the fault."""
        self._rules.append(_Rule(pattern, fault, times, skip))

    def seen(self, pattern: str = "") -> list[Request]:
        return [request for request in self.requests if re.search(pattern, request.line)]

    def heal(self) -> None:
        """Removes the rules. One that never applied means that the test proved nothing."""
        rules, self._rules = self._rules, []
        unused = [rule.pattern for rule in rules if rule.matches <= rule.skip]
        assert not unused, f"no request met {unused} in {[r.line for r in self.requests]}"

    def hang(self, request: Request, forward: Forward) -> None:
        """The fault of a service that takes a request and says nothing."""
        self._closing.wait()

    def forward(self, request: Request) -> Response:
        # The Host header stays as it is, since the client may have signed it.
        with closing(HTTPConnection(self._upstream)) as connection:
            connection.request(request.method, request.target, request.body, request.headers)
            reply = connection.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            for name in ("connection", "transfer-encoding"):
                headers.pop(name, None)
            return Response(reply.status, reply.read(), headers)

    def _handle(self, request: Request) -> Response | None:
        self.requests.append(request)
        if refusal := self.gate(request):
            return refusal
        fault = self._fault_for(request)
        return fault(request, self.forward) if fault else self.forward(request)

    def _fault_for(self, request: Request) -> Fault | None:
        with self._lock:
            for rule in self._rules:
                if re.search(rule.pattern, request.line):
                    rule.matches += 1
                    if rule.skip < rule.matches <= rule.skip + rule.times:
                        return rule.fault
        return None


@contextmanager
def proxy_to(upstream: str) -> Iterator[Proxy]:
    proxy = Proxy(upstream)
    with listen(proxy._handle) as proxy.url:
        try:
            yield proxy
        finally:
            proxy._closing.set()
    proxy.heal()


def answer(status: int, body: str = "") -> Fault:
    """The service never sees the request."""
    return lambda request, forward: Response(status, body.encode())


def drop(request: Request, forward: Forward) -> None:
    """The service never sees the request, and the connection closes."""


def applied_then(fault: Fault) -> Fault:
    """The service carries the request out, but the client meets the fault."""

    def staged(request: Request, forward: Forward) -> Response | None:
        response = forward(request)
        assert response.status < 300, response
        return fault(request, forward)

    return staged


def passed_on(request: Request, forward: Forward) -> Response:
    return forward(request)


# A gateway that lost the first answer sends the request again.
twice = applied_then(passed_on)


def after(callback: Callable[[], object], fault: Fault = passed_on) -> Fault:
    """Holds the request while the callback runs."""

    def staged(request: Request, forward: Forward) -> Response | None:
        callback()
        return fault(request, forward)

    return staged


def cut_short(request: Request, forward: Forward) -> Response:
    """The connection closes halfway through the answer's body."""
    response = forward(request)
    whole = {"content-length": str(len(response.body))}
    return Response(
        response.status, response.body[: len(response.body) // 2], response.headers | whole
    )


def rewritten(edit: Callable[[bytes], bytes]) -> Fault:
    """The client hears an edited body."""

    def staged(request: Request, forward: Forward) -> Response:
        response = forward(request)
        body = edit(response.body)
        headers = response.headers | {"content-length": str(len(body))}
        return replace(response, body=body, headers=headers)

    return staged


class Late:
    """The client hears of a gateway timeout, and the service gets the request at `deliver`."""

    def __call__(self, request: Request, forward: Forward) -> Response:
        self._send = partial(forward, request)
        return Response(504)

    def deliver(self) -> None:
        response = self._send()
        assert response.status < 300, response
