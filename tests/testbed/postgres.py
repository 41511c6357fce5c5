"""PostgreSQL on a loopback port, to hold SQL catalogs."""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from signal import SIGQUIT

import psycopg

from testbed import daemon

USER = "testbed"


@dataclass(frozen=True)
class Postgres:
    port: int
    password: str
    database: str = "postgres"

    @property
    def endpoint(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def uri(self) -> str:
        return f"postgresql://{USER}:{self.password}@{self.endpoint}/{self.database}"

    @property
    def properties(self) -> dict[str, str]:
        """With a `warehouse` added, those of a catalog. PyIceberg takes them too."""
        return {"type": "sql", "uri": self.uri}

    @property
    def jdbc_properties(self) -> dict[str, str]:
        """The same database as Java's JdbcCatalog names it."""
        return {
            "uri": f"jdbc:postgresql://{self.endpoint}/{self.database}",
            "jdbc.user": USER,
            "jdbc.password": self.password,
        }

    def new_database(self) -> Postgres:
        name = f"catalog_{secrets.token_hex(4)}"
        with psycopg.connect(self.uri, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return replace(self, database=name)


@contextmanager
def start() -> Iterator[Postgres]:
    [port] = daemon.free_ports(1)
    postgres = Postgres(port, secrets.token_hex(16))
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "password").write_text(postgres.password)
        if user:
            for path in (folder, folder / "password"):
                shutil.chown(path, user)
        initdb = [_program("initdb"), "--pgdata=data", f"--username={USER}", "--pwfile=password"]
        initdb += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run(initdb, cwd=folder, user=user, stdout=subprocess.DEVNULL, check=True)
        command = [_program("postgres"), "-D", "data", f"--port={port}", "--fsync=off"]
        command += ["--listen_addresses=127.0.0.1", "--unix_socket_directories="]
        # On SIGQUIT it ends its own children too.
        with daemon.run(command, folder, lambda: _is_ready(postgres), user=user, stop=SIGQUIT):
            yield postgres


def _program(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    return str(max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=name))


def _is_ready(postgres: Postgres) -> bool:
    with psycopg.connect(postgres.uri):
        return True
