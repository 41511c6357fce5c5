"""Servers with settings and users of a test's choosing, and statements that stay running."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psycopg

from clients import await_running
from testbed.bergsql import Bergsql, Server
from testbed.warehouse import files_under

FORBIDDEN = "42501"
CANCELLED = "57014"
OK = "00000"


def configured(bergsql: Bergsql, folder: Path, settings: str, *options: str) -> Bergsql:
    """With `settings` as its config file, and a state folder, both in `folder`."""
    config = folder / "bergsql.toml"
    config.write_text(settings)
    environment = {**bergsql.environment, "XDG_STATE_HOME": str(folder / "state")}
    return replace(bergsql, config=config, options=options, environment=environment)


def password_of(name: str) -> str:
    return f"{name}-passphrase"


def user(name: str, **roles: list[str]) -> str:
    """A section of the config file."""
    lines = [f"[user.{name}]", f"password = '{password_of(name)}'"]
    return "\n".join([*lines, *(f"{role} = {scopes}" for role, scopes in roles.items()), ""])


def connect(server: Server, name: str | None = None, **parameters: str) -> psycopg.Connection:
    login = {"user": name, "password": password_of(name)} if name else {}
    return psycopg.connect(server.url, autocommit=True, **(login | parameters))


def column(connection: psycopg.Connection, query: str) -> list:
    return [row[0] for row in connection.execute(query)]


def sqlstate(connection: psycopg.Connection, statement: str) -> str | None:
    try:
        if statement.startswith("COPY") and "STDOUT" in statement:
            copied(connection, statement)
        else:
            connection.execute(statement)
    except psycopg.Error as error:
        return error.sqlstate
    return OK


def copied(connection: psycopg.Connection, statement: str) -> bytes:
    with connection.cursor().copy(statement) as copy:
        return b"".join(copy)


@contextmanager
def under_way(server: Server, connection: psycopg.Connection, statement: str) -> Iterator[Future]:
    """Gives the statement's future SQLSTATE once it runs. It is cancelled at the end."""
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(sqlstate, connection, statement)
        try:
            await_running(server, statement)
            yield outcome
        finally:
            if not outcome.done():
                with suppress(psycopg.OperationalError):
                    connection.cancel_safe()


def contents(folder: Path) -> dict[Path, bytes | None]:
    """Of every file below the folder. A folder has none."""
    files = {path: path.read_bytes() for path in files_under(folder)}
    return dict.fromkeys(folder.rglob("*")) | files


def failed_start(bergsql: Bergsql, address: str = "127.0.0.1:0") -> str:
    """What a server says as it refuses to start. One that does start is stopped at once."""
    said = ""
    with bergsql.start("serve", "--listen", address) as process:
        for line in process.stderr:
            said += line
            if "listening on" in line:
                process.kill()
    assert process.returncode == 1, said
    return said
