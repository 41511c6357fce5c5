"""One connection to bergsql and one to PostgreSQL, which must answer alike, byte for byte.

Tests import this before they name it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest

from lakehouse import Services
from testbed.bergsql import Bergsql, Server


@dataclass
class Twins:
    ours: psycopg.Connection
    theirs: psycopg.Connection
    namespace: str

    def prepare(self, *statements: str) -> None:
        for statement in statements:
            self.theirs.execute(statement)
            self.ours.execute(statement)

    def agree(self, *statements: str, parameters: list | None = None, binary: bool = False) -> None:
        """On tags, types, the bytes of values, SQLSTATEs and the state of the transaction."""
        differences = []
        for statement in statements:
            ours, message = _answer(self.ours, statement, parameters, binary)
            theirs, _ = _answer(self.theirs, statement, parameters, binary)
            if ours != theirs:
                differences += [statement, f"  bergsql:    {_beyond(ours, theirs)} {message}"]
                differences += [f"  PostgreSQL: {_beyond(theirs, ours)}"]
        assert not differences, "\n".join(["", *differences])

    def succeed(self, *statements: str, **options: object) -> None:
        """As `agree`, for queries that would prove nothing if both failed."""
        for statement in statements:
            self.theirs.execute(statement, options.get("parameters"))
        self.agree(*statements, **options)


def _answer(
    connection: psycopg.Connection, statement: str, parameters: list | None, binary: bool
) -> tuple[tuple, str]:
    try:
        result = connection.execute(statement, parameters, binary=binary, prepare=False).pgresult
    except psycopg.Error as error:
        return (error.sqlstate, connection.info.transaction_status.name), str(error)
    fields = range(result.nfields)
    rows = [[result.get_value(row, n) for n in fields] for row in range(result.ntuples)]
    types = [result.ftype(n) for n in fields]
    return (result.command_status, types, connection.info.transaction_status.name, *rows), ""


def _beyond(answer: tuple, other: tuple) -> list:
    return [part for n, part in enumerate(answer) if other[n : n + 1] != (part,)]


@pytest.fixture(scope="module")
def twin_server(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    with Bergsql(binary, tmp_path_factory.mktemp("warehouse")).serve() as server:
        yield server


@pytest.fixture(scope="module")
def twin_database(services: Services) -> str:
    return services.postgres.new_database().uri


@pytest.fixture
def twins(twin_server: Server, twin_database: str) -> Iterator[Twins]:
    """In a new namespace, and in UTC."""
    with (
        psycopg.connect(twin_server.url, autocommit=True) as ours,
        psycopg.connect(twin_database, autocommit=True, options="-c TimeZone=UTC") as theirs,
    ):
        twins = Twins(ours, theirs, f"n{secrets.token_hex(4)}")
        twins.prepare(f"CREATE SCHEMA {twins.namespace}", f"SET search_path = {twins.namespace}")
        yield twins
