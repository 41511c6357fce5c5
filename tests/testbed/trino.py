"""A one-node Trino on a loopback port. It borrows tables, since its catalog is its own."""

import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pyiceberg.table import Table

from testbed import CACHE
from testbed.warehouse import CATALOG, local_path

PREFIX = CACHE / "trino"
SERVER = PREFIX / "opt" / "trino-server"
MISSING = "Trino is not installed: put micromamba on the PATH, then run tests/testbed/setup"
START_SECONDS = 300


class TrinoError(Exception):
    pass


def is_installed() -> bool:
    return (PREFIX / "stamp").exists()


def version() -> str:
    return (PREFIX / "stamp").read_text().strip().rpartition("=")[2]


class Trino:
    def __init__(self, port: int, pid: int) -> None:
        self.port, self.pid = port, pid
        self._http = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def sql(self, statement: str) -> list[list[Any]]:
        """Waits for a new server to find its own worker, until when it runs nothing."""
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                return self._run(statement)
            except TrinoError as error:
                if "No nodes available" not in str(error) or time.monotonic() > deadline:
                    raise
            time.sleep(0.5)

    def _run(self, statement: str) -> list[list[Any]]:
        headers = {"X-Trino-User": "testbed", "X-Trino-Catalog": CATALOG}
        url = f"http://127.0.0.1:{self.port}/v1/statement"
        request, rows = urllib.request.Request(url, statement.encode(), headers), []
        while True:
            with self._http.open(request, timeout=START_SECONDS) as response:
                page = json.load(response)
            if "error" in page:
                raise TrinoError(page["error"]["message"])
            rows += page.get("data", [])
            if "nextUri" not in page:
                return rows
            request = urllib.request.Request(page["nextUri"], headers=headers)

    @contextmanager
    def borrow(self, table: Table) -> Iterator[None]:
        """Registers the table under its name, and afterwards hands back what Trino committed."""
        namespace, name = table.name()
        metadata = local_path(table.metadata_location)
        before = set(metadata.parent.glob("*.metadata.json"))
        self.sql(f"CREATE SCHEMA IF NOT EXISTS {namespace}")
        self.sql(
            f"CALL system.register_table('{namespace}', '{name}', '{table.location()}',"
            f" '{metadata.name}')"
        )
        yield
        self.sql(f"CALL system.unregister_table('{namespace}', '{name}')")
        if written := set(metadata.parent.glob("*.metadata.json")) - before:
            table.catalog.drop_table(table.name())
            table.catalog.register_table(table.name(), f"file://{max(written)}")


@contextmanager
def start() -> Iterator[Trino]:
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), _free_port()
        _configure(folder, port)
        command = [f"{PREFIX}/bin/java", "-Xmx4g", "-Djdk.attach.allowAttachSelf=true"]
        command += [
            f"-Djava.io.tmpdir={folder}",
            "-Dconfig=etc/config.properties",
            "-cp",
            f"{SERVER}/lib/*",
        ]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [*command, "io.trino.server.TrinoServer"], cwd=folder, stdout=log, stderr=log
            )
        try:
            trino = Trino(port, process.pid)
            deadline = time.monotonic() + START_SECONDS
            while not _is_ready(trino):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Trino did not start:\n{(folder / 'log').read_text()}")
                time.sleep(0.5)
            yield trino
        finally:
            process.kill()
            process.wait()


def _configure(folder: Path, port: int) -> None:
    (folder / "etc" / "catalog").mkdir(parents=True)
    # Loading the other connectors would take most of a minute.
    (folder / "plugin").mkdir()
    (folder / "plugin" / "iceberg").symlink_to(SERVER / "plugin" / "iceberg")
    files: dict[str, dict[str, object]] = {
        "config": {
            "node.environment": "testbed",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
            "http-server.http.port": port,
            "http-server.log.enabled": "false",
            "discovery.uri": f"http://127.0.0.1:{port}",
            "web-ui.enabled": "false",
        },
        f"catalog/{CATALOG}": {
            "connector.name": "iceberg",
            "iceberg.catalog.type": "TESTING_FILE_METASTORE",
            "hive.metastore.catalog.dir": f"file://{folder}/metastore",
            "iceberg.register-table-procedure.enabled": "true",
            "iceberg.expire_snapshots.min-retention": "0s",
        },
    }
    for name, properties in files.items():
        lines = (f"{key}={value}\n" for key, value in properties.items())
        (folder / "etc" / f"{name}.properties").write_text("".join(lines))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _is_ready(trino: Trino) -> bool:
    with suppress(OSError, TrinoError):
        return bool(trino.sql("SHOW SCHEMAS"))
    return False
