"""Runs a server as a child process for the length of a `with` block."""

import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from signal import SIGKILL, Signals

import pytest

from testbed import CACHE

START_SECONDS = 120


def program(name: str) -> str:
    """One of the servers from conda-forge. Without it the calling test is skipped."""
    path = CACHE / "servers" / "bin" / name
    if not path.exists():
        pytest.skip(f"there is no {name}: put micromamba on the PATH, then run tests/testbed/setup")
    return str(path)


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def status_of(url: str) -> int:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, timeout=10) as response:
            return int(response.status)
    except urllib.error.HTTPError as error:
        return error.code


@contextmanager
def run(
    command: Sequence[str],
    folder: Path,
    is_ready: Callable[[], object],
    environment: Mapping[str, str] | None = None,
    user: str | None = None,
    stop: Signals = SIGKILL,
) -> Iterator[subprocess.Popen[bytes]]:
    """Waits until `is_ready` returns something true. While it raises, the server is not ready.

    The server inherits no variables, so no credential or proxy of the developer's reaches it.
    """
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={"HOME": str(folder), **(environment or {})},
            user=user,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            deadline = time.monotonic() + START_SECONDS
            while reason := _why_not(is_ready):
                if process.poll() is not None or time.monotonic() > deadline:
                    output = Path(log.name).read_text(errors="replace")
                    raise RuntimeError(f"{command[0]} did not start ({reason}):\n{output}")
                time.sleep(0.1)
            yield process
        finally:
            process.send_signal(stop)
            process.wait()


def _why_not(is_ready: Callable[[], object]) -> str | None:
    try:
        return None if is_ready() else "not ready"
    except Exception as error:
        return repr(error)
