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

AWKWARD_TEXT = ["", " ", "NULL", r"\N", r"\.", 'a "b", {c}', "it's|;", "\t\n\r\b\f\v\\", "青🙂"]
VALUES = {
    "BOOLEAN": ["true", "false"],
    "INT": ["0", "-2147483648", "2147483647"],
    "BIGINT": ["-9223372036854775808", "9223372036854775807"],
    "REAL": ["0.1", "-0", "123456", "1234567", "1e-5", "3.4028235e38", "NaN", "-Infinity"],
    "DOUBLE PRECISION": ["0.1", "1e14", "1e15", "0.0001", "1e-5", "5e-324", "NaN", "Infinity"],
    "DECIMAL(9, 2)": ["0", "-0.01", "10000", "9999999.99"],
    "DECIMAL(38, 0)": ["0", "100000000", "-" + "9" * 38],
    "DECIMAL(38, 37)": ["0", "0." + "0" * 36 + "1", "-9." + "9" * 37],
    "DATE": ["0001-01-01", "1969-12-31", "2000-01-01", "9999-12-31"],
    "TIME": ["00:00:00", "12:30:00.5", "23:59:59.999999"],
    "TIMESTAMP": ["0001-01-01 00:00:00", "1969-12-31 23:59:59.000001", "9999-12-31 23:59:59.12"],
    "TIMESTAMPTZ": ["1969-12-31 23:59:59.9+00", "2024-02-29 12:00:00+05:30"],
    "TEXT": AWKWARD_TEXT,
    "UUID": ["00000000-0000-0000-0000-000000000000", "F79C3E09-677C-4BBD-A479-3F349CB785E7"],
    "BYTEA": [b"", b"\x00\xff\\\n"],
}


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


def fill(twins: Twins, kind: str) -> None:
    """Table `t` has each value, alone and in an array, then an empty array, then nulls."""
    twins.prepare(f"CREATE TABLE t (id INT, one {kind}, many {kind}[])")
    rows = [(value, [value, None]) for value in VALUES[kind]] + [(None, []), (None, None)]
    values = ", ".join(f"({n}, %s, %s)" for n in range(len(rows)))
    for connection in (twins.theirs, twins.ours):
        connection.execute(f"INSERT INTO t VALUES {values}", [v for row in rows for v in row])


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
