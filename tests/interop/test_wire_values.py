"""Rows and COPY output have the bytes that PostgreSQL sends, for the edge values of each type."""

import pytest

from endpoint import copied, sqlstate
from twins import Twins

pytest_plugins = ["twins"]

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


def fill(twins: Twins, kind: str) -> None:
    """Table `t` has each value, alone and in an array, then an empty array, then nulls."""
    twins.prepare(f"CREATE TABLE t (id INT, one {kind}, many {kind}[])")
    rows = [(value, [value, None]) for value in VALUES[kind]] + [(None, []), (None, None)]
    values = ", ".join(f"({n}, %s, %s)" for n in range(len(rows)))
    for connection in (twins.theirs, twins.ours):
        connection.execute(f"INSERT INTO t VALUES {values}", [v for row in rows for v in row])


def assert_copied_alike(twins: Twins, statement: str) -> None:
    assert copied(twins.ours, statement) == copied(twins.theirs, statement), statement


@pytest.mark.parametrize("kind", VALUES)
def test_a_type_goes_out_as_from_postgresql(twins, kind):
    fill(twins, kind)
    query = "SELECT * FROM t ORDER BY id"
    twins.succeed(query)
    twins.succeed(query, binary=True)
    for layout in ("text", "csv", "binary"):
        assert_copied_alike(twins, f"COPY ({query}) TO STDOUT (FORMAT {layout})")


@pytest.mark.parametrize("in_binary", [False, True])
def test_intervals_go_out_as_from_postgresql(twins, in_binary):
    spans = ["0 seconds", "1 day", "-1 day", "14 months 3 days", "25 hours", "-1.5 seconds"]
    twins.succeed(*(f"SELECT INTERVAL '{span}'" for span in spans), binary=in_binary)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "(HEADER)",
        "(DELIMITER '|', NULL 'NULL')",
        "(FORMAT csv, HEADER true)",
        "(FORMAT csv, DELIMITER ';', NULL 'NULL')",
        "(FORMAT csv, QUOTE '''', ESCAPE '\\')",
        "(FORMAT csv, FORCE_QUOTE *)",
        "WITH CSV HEADER DELIMITER AS '|'",
        "BINARY",
    ],
)
def test_the_options_of_copy_mean_what_they_do_in_postgresql(twins, options):
    fill(twins, "TEXT")
    for source in (
        '(SELECT id AS "a,b", one, many FROM t ORDER BY id)',
        "(SELECT one FROM t ORDER BY id)",
        "(SELECT * FROM t WHERE id < 0)",
        "t (one, id)",
    ):
        assert_copied_alike(twins, f"COPY {source} TO STDOUT {options}")


def test_copy_counts_its_rows_and_a_failure_midway_leaves_the_connection_usable(twins):
    cursor = twins.ours.cursor()
    with cursor.copy("COPY (SELECT * FROM generate_series(1, 20000)) TO STDOUT") as copy:
        assert len(list(copy)) == 20000
    assert cursor.rowcount == 20000
    failing = "SELECT 1 / (20000 - n) FROM generate_series(1, 30000) AS s(n)"
    assert sqlstate(twins.ours, f"COPY ({failing}) TO STDOUT") == "22012"
    twins.succeed("SELECT true")


def test_copy_neither_loads_nor_touches_the_files_of_the_server(twins, tmp_path):
    fill(twins, "INT")
    file = tmp_path / "rows"
    for target in ("FROM STDIN", f"FROM '{file}'", f"TO '{file}'", f"TO PROGRAM 'touch {file}'"):
        assert sqlstate(twins.ours, f"COPY t {target}") == "0A000"
    assert not file.exists()
