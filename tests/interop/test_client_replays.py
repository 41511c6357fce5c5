"""What Grafana, Npgsql, Power BI and postgres.js send, replayed through libpq."""

import psycopg
import pytest
from psycopg.pq import ExecStatus

from clients import COLUMNS, TYPE_NAMES, load_orders, replay


@pytest.fixture(autouse=True)
def orders(lake):
    load_orders(lake)


@pytest.fixture
def connection(server):
    with psycopg.connect(server.url, autocommit=True) as connection:
        yield connection


@pytest.mark.parametrize("text", [b"", b"-- ping", b"/* ping */", b";", b" ; ;\n"])
def test_a_query_without_a_statement_gets_the_empty_response(connection, text):
    libpq = connection.pgconn
    assert libpq.exec_(text).status == ExecStatus.EMPTY_QUERY
    assert libpq.exec_params(text, []).status == ExecStatus.EMPTY_QUERY
    assert connection.execute("SELECT 1").fetchall() == [(1,)]


@pytest.mark.parametrize("function", ["version()", "pg_catalog.version()"])
def test_the_version_reads_as_that_of_postgres(connection, function):
    assert connection.execute(f"SELECT {function}").fetchone()[0].startswith("PostgreSQL 16.0 ")
    assert connection.execute("SHOW standard_conforming_strings").fetchall() == [("on",)]


def test_grafana_fills_its_query_builder_and_draws_a_series(connection):
    queries = replay("grafana")

    def ask(name):
        return connection.execute(queries[name]).fetchall()

    assert ask("version") == [(1600,)]
    assert ask("timescale") == []
    assert ask("schemas") == [("db",)]
    assert ask("tables") == [("db.t",)]
    columns = {name.strip('"'): kind for name, kind in ask("columns")}
    assert sorted(columns) == sorted(COLUMNS)
    assert (columns["id"], columns["at"]) == ("bigint", "timestamp with time zone")
    assert ask("series") == [(1_704_067_200, 2), (1_704_153_600, 2)]
    connection.execute("SET search_path = db")
    assert ask("tables") == [("t",)]


def test_npgsql_loads_types_in_one_batch_and_resets_the_connection(connection):
    cursor = connection.execute("".join(replay("npgsql").values()))
    [version], types, composites, enums = (result.fetchall() for result in cursor.results())
    assert version[0].startswith("PostgreSQL")
    assert composites == enums == []

    # Npgsql drops an array whose element it has not met yet.
    known = {}
    for _, oid, name, kind, _, element in types:
        if kind == "b" or element in known:
            known[oid] = name
    described = connection.execute("SELECT * FROM db.t").description
    assert [known.get(column.type_code) for column in described] == TYPE_NAMES

    connection.execute("SET statement_timeout = '1h'")
    with connection.pipeline():
        reset, shown = map(connection.execute, ["DISCARD ALL", "SHOW statement_timeout"])
    assert (reset.statusmessage, shown.fetchall()) == ("DISCARD ALL", [("0",)])


def test_power_bi_loads_types_and_fills_its_navigator(connection):
    found = {name: connection.execute(sql).fetchall() for name, sql in replay("powerbi").items()}
    types = {(name, kind, element) for _, name, _, _, _, kind, element, _ in found["types"]}
    assert {("text", "b", 0), ("_float8", "a", 701)} <= types
    assert found["character_set"] == [("UTF8",)]
    assert found["tables"] == [("db", "t", "BASE TABLE")]
    assert [name for name, *_ in found["columns"]] == COLUMNS


@pytest.mark.parametrize(
    ("query", "kind", "expected"),
    [
        ("SELECT $1", "int8", "3"),
        ("SELECT $1 * $1", "int4", "9"),
        ("SELECT $1 / 2", "float8", "1.5"),
        ("SELECT $1 + $1", "numeric", "6"),
        ("SELECT abs(-$1)", "int8", "3"),
        ("SELECT count(*) FROM (SELECT id FROM db.t LIMIT $1) AS few", "int8", "3"),
    ],
)
def test_a_parameter_whose_place_implies_no_type_has_the_declared_one(
    connection, query, kind, expected
):
    oid = psycopg.postgres.types[kind].oid
    result = connection.pgconn.exec_params(query.encode(), [b"3"], [oid])
    assert result.status == ExecStatus.TUPLES_OK, result.get_error_message()
    assert (result.get_value(0, 0), result.ftype(0)) == (expected.encode(), oid)
