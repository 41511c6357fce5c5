"""Rows and COPY output have the bytes that PostgreSQL sends, for the edge values of each type."""

import pytest

from endpoint import copied, sqlstate
from twins import VALUES, Twins, fill

pytest_plugins = ["twins"]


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


def test_copy_runs_no_program_and_names_the_statement_for_files(twins, tmp_path):
    fill(twins, "INT")
    file = tmp_path / "rows"
    for target in (f"FROM '{file}'", f"FROM PROGRAM 'touch {file}'", f"TO PROGRAM 'touch {file}'"):
        assert sqlstate(twins.ours, f"COPY t {target}") == "0A000"
    assert not file.exists()
