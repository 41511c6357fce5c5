"""psql and psycopg against the Postgres endpoint."""

from dataclasses import replace
from datetime import UTC, datetime

import psycopg
import pytest

from samples import assorted, events
from testbed.bergsql import StatementError
from values import from_arrow


@pytest.fixture
def connection(server):
    with psycopg.connect(server.url, autocommit=True) as connection:
        yield connection


@pytest.mark.parametrize(
    ("statement", "culprit"),
    [
        ("OPTIMIZE TABLE db.t (TARGET_SIZE = 1)", "TARGET_SIZE"),
        ("OPTIMIZE TABLE db.missing", "db.missing"),
        ("VACUUM TABLE db.t OLDER_THAN 'soon'", "'soon'"),
        ("/* é */ VACUUM TABLE db.t RETAIN_LAST 0", "0"),
        ("SELECT 1; SELECT nothing FROM db.t", "nothing"),
    ],
)
def test_psql_points_at_the_mistake(lake, server, statement, culprit):
    lake.load(events(range(10)), files=5)
    with lake.unchanged(), pytest.raises(StatementError) as failure:
        server.psql(statement)
    lines = str(failure.value).splitlines()
    [(quoted, caret)] = [lines[n : n + 2] for n, line in enumerate(lines) if "LINE 1:" in line]
    assert quoted[caret.index("^") :].startswith(culprit)


def test_a_wrong_password_is_turned_away(server):
    with pytest.raises(StatementError, match=r"(?i)password authentication failed"):
        replace(server, password="wrong").psql("SELECT 1")
    assert server.psql("SELECT 1 AS n") == "n\n1\n"


@pytest.mark.parametrize("binary_results", [False, True])
def test_psycopg_reads_primitive_types_with_a_parameter(lake, connection, binary_results):
    rows = assorted(200).drop_columns(["point", "tags"])
    lake.load(rows)
    query = f"SELECT {', '.join(rows.column_names)} FROM db.t WHERE id >= %s ORDER BY id"
    found = connection.execute(query, [50], binary=binary_results).fetchall()
    assert found == [tuple(row.values()) for row in from_arrow(rows[50:])]


def test_a_prepared_query_sees_each_new_commit(lake, connection):
    table = lake.load(events([0]))
    query = "SELECT count(*) FROM db.t WHERE kind = %s"
    for count in (1, 2, 3):
        assert connection.execute(query, ["a"], prepare=True).fetchall() == [(count,)]
        table.append(events([count * 3]))


def test_psycopg_inserts_compacts_and_expires_with_parameters(lake, connection):
    rows = events(range(6))
    lake.catalog.create_table("db.t", rows.schema)
    for row in rows.to_pylist():
        inserted = connection.execute("INSERT INTO db.t VALUES (%(id)s, %(kind)s, %(amount)s)", row)
        assert inserted.rowcount == 1

    optimized = connection.execute("OPTIMIZE TABLE db.t", prepare=True)
    assert optimized.description[0].name == "rewritten_data_files_count"
    assert optimized.fetchone()[0] == 6
    connection.execute("VACUUM TABLE db.t OLDER_THAN %s", [datetime.now(UTC)])
    assert len(lake.table().snapshots()) == 1
    lake.assert_rows(rows, engines=["pyiceberg"])


def test_a_connection_outlives_an_error_and_a_failed_transaction(lake, server):
    lake.load(events([0]))
    with psycopg.connect(server.url) as connection:
        with pytest.raises(psycopg.errors.UndefinedTable):
            connection.execute("SELECT * FROM db.missing WHERE id = %s", [1])
        with pytest.raises(psycopg.errors.InFailedSqlTransaction):
            connection.execute("SELECT 1")
        connection.rollback()
        assert connection.execute("SELECT id FROM db.t").fetchall() == [(0,)]
