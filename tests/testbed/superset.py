"""Apache Superset on a loopback port, driven through its REST API."""

import json
import secrets
import subprocess
import tempfile
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from testbed import CACHE, daemon
from testbed.bergsql import TIMEOUT_SECONDS

USER = "admin"
# Its pins conflict with the testbed's, so it has a virtual environment of its own.
PROGRAM = str(CACHE / "superset" / "bin" / "superset")


@dataclass(frozen=True)
class Superset:
    port: int
    token: str = ""

    def api(self, path: str, body: object = None) -> Any:
        """A POST if there is a body, else a GET."""
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/api/v1/{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"},
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"{path}: {error.code} {error.read().decode()}") from None


@contextmanager
def start() -> Iterator[Superset]:
    if not Path(PROGRAM).exists():
        pytest.skip("there is no Superset: tests/testbed/setup installs it with Python up to 3.12")
    [port] = daemon.free_ports(1)
    password = secrets.token_hex(12)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = folder / "config.py"
        config.write_text(f"SECRET_KEY = '{secrets.token_hex(32)}'\nWTF_CSRF_ENABLED = False\n")
        environment = {"HOME": name, "SUPERSET_CONFIG_PATH": str(config)}
        admin = f"--username {USER} --password {password} --firstname A --lastname B --email a@b"
        for step in ("db upgrade", f"fab create-admin {admin}", "init"):
            subprocess.run(
                [PROGRAM, *step.split()],
                cwd=folder,
                env=environment,
                check=True,
                timeout=TIMEOUT_SECONDS,
            )
        command = [PROGRAM, "run", "--host=127.0.0.1", f"--port={port}"]
        health = f"http://127.0.0.1:{port}/health"
        with daemon.run(command, folder, lambda: daemon.status_of(health) == 200, environment):
            superset = Superset(port)
            login = {"username": USER, "password": password, "provider": "db"}
            yield replace(superset, token=superset.api("security/login", login)["access_token"])
