"""The services of iceberg-docker/compose.yaml, as plain processes on loopback ports."""

import os
import re
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from signal import SIGTERM

import pytest
import yaml

from testbed import ROOT, daemon
from testbed.bergsql import NO_AWS_ACCOUNT, TIMEOUT_SECONDS, Server

FOLDER = ROOT / "iceberg-docker"
SERVICES = yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"]
# SeaweedFS's options for ports, with the defaults that the compose file relies on.
WEED_PORTS = {
    "master.port": 9333,
    "master.port.grpc": 19333,
    "volume.port": 8080,
    "volume.port.grpc": 18080,
    "filer.port": 8888,
    "filer.port.grpc": 18888,
    "s3.port": 8333,
    "s3.port.grpc": 18333,
    "s3.port.iceberg": 8181,
}
POSTGRES_PORT = 5432

FILES = "SELECT content, count(*) FROM table_files('shop.orders') GROUP BY 1 ORDER BY 1"
SNAPSHOTS = "SELECT count(*) FROM table_snapshot('shop.orders')"
TOTALS = "SELECT status, count(*), sum(amount) FROM shop.orders GROUP BY 1 ORDER BY 1"


@dataclass(frozen=True)
class Stack:
    binary: Path
    data: Path
    ports: dict[int, int]

    def localize(self, text: str) -> str:
        """Replaces the containers' hosts, ports and folders, and variables with their defaults."""
        # `weed shell` takes a gRPC port after a dot, and else assumes the default one.
        text = text.replace("storage:9333", f"storage:9333.{self.ports[19333]}")
        text = re.sub(r"(?<=:)\d{4}\b", lambda port: str(self.ports[int(port[0])]), text)
        text = re.sub(r"\bstorage\b|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(r"\$\{\w+:-(\w+)\}", r"\1", text)
        folders = {"/demo": FOLDER, "/data": self.data}
        return re.sub(r"(?<![\w/])/(demo|data)\b", lambda name: str(folders[name[0]]), text)

    def command(self, name: str) -> list[str]:
        service = SERVICES[name]
        program = str(self.binary) if "build" in service else daemon.program("weed")
        words = [self.localize(w) for w in service.get("entrypoint") or service["command"]]
        return words if "entrypoint" in service else [program, *words]

    def environment(self, name: str) -> dict[str, str]:
        path = f"{Path(daemon.program('weed')).parent}{os.pathsep}{os.defpath}"
        own = {key: self.localize(value) for key, value in SERVICES[name]["environment"].items()}
        return {"PATH": path, "HOME": str(self.data), **NO_AWS_ACCOUNT, **own}

    def run_once(self, name: str) -> None:
        command, environment = self.command(name), self.environment(name)
        subprocess.run(command, env=environment, check=True, timeout=TIMEOUT_SECONDS)

    def is_healthy(self) -> bool:
        url = SERVICES["storage"]["healthcheck"]["test"][-1]
        return daemon.status_of(self.localize(url)) == 200

    def is_listening(self) -> bool:
        with socket.create_connection(("127.0.0.1", self.ports[POSTGRES_PORT])):
            return True


@pytest.fixture
def stack(binary: Path, tmp_path: Path) -> Iterator[Stack]:
    """With `storage` running."""
    defaults = [*WEED_PORTS.values(), POSTGRES_PORT]
    ports = dict(zip(defaults, daemon.free_ports(len(defaults)), strict=True))
    stack = Stack(binary, tmp_path, ports)
    moved = [f"-{option}={ports[default]}" for option, default in WEED_PORTS.items()]
    try:
        with daemon.run([*stack.command("storage"), *moved], tmp_path, stack.is_healthy):
            yield stack
    finally:
        for port in ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()


def test_the_demo_table_needs_maintenance_and_psql_can_do_it(stack: Stack) -> None:
    environment = stack.environment("bergsql")
    server = Server(stack.ports[POSTGRES_PORT], environment["BERGSQL_PASSWORD"])

    def rows(statement: str) -> list[str]:
        return server.psql(statement).splitlines()[1:]

    # A second `up` finds the bucket and the table of the first.
    for _ in range(2):
        stack.run_once("bucket")
        stack.run_once("demo")
        serve = stack.command("bergsql")
        with daemon.run(serve, stack.data, stack.is_listening, environment, stop=SIGTERM):
            assert rows(FILES) == ["DATA,65", "POSITION_DELETES,60"]
            assert rows(SNAPSHOTS) == ["14"]
            totals = rows(TOTALS)
            assert [row.split(",")[:2] for row in totals] == [["open", "7000"], ["shipped", "4000"]]

            server.psql((FOLDER / "maintain.sql").read_text())

            assert rows(FILES) == ["DATA,5"]
            assert rows(SNAPSHOTS) == ["1"]
            assert rows(TOTALS) == totals
            assert rows("CHECK TABLE shop.orders FULL") == []


def test_ports_are_published_on_loopback_only() -> None:
    published = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert published
    assert [port for port in published if not port.startswith("127.0.0.1:")] == []
