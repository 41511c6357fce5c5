"""psql's backslash commands, and psql in a terminal."""

import csv
import io
import os

import pexpect
import pytest

from clients import COLUMNS, ENDLESS, IDS, await_running, load_orders, running
from samples import events
from testbed.bergsql import StatementError


@pytest.fixture(autouse=True)
def orders(lake):
    load_orders(lake)


@pytest.fixture
def terminal(server):
    environment = {"PATH": os.environ["PATH"], "TERM": "dumb", "PSQL_HISTORY": os.devnull}
    arguments = [server.url, "--no-psqlrc", "--pset=pager=off", "--set=PROMPT1=ready> "]
    with pexpect.spawn("psql", arguments, env=environment, encoding="utf-8", timeout=60) as psql:
        psql.expect_exact("ready> ")
        yield psql


def listed(server, command, *columns):
    rows = csv.DictReader(io.StringIO(server.psql(command)))
    return [tuple(row[column] for column in columns) for row in rows]


def test_catalogs_are_databases_and_namespaces_are_schemas(lake, server):
    lake.catalog.create_namespace("other")
    for more in ("", "+"):
        assert ("lake", "UTF8") in listed(server, rf"\l{more}", "Name", "Encoding")
        assert listed(server, rf"\dn{more}", "Name") == [("db",), ("other",)]


@pytest.mark.parametrize("command", [r"\d", r"\dt", r"\dt+", r"\dt db.*", r"\dt db.t"])
def test_tables_are_listed(server, command):
    assert listed(server, command, "Schema", "Name", "Type") == [("db", "t", "table")]


def test_a_pattern_picks_tables_and_the_list_is_live(lake, server):
    assert listed(server, r"\dt db.e*", "Name") == []
    lake.load(events([0]), "db.events")
    assert listed(server, r"\dt db.e*", "Name") == [("events",)]


@pytest.mark.parametrize("command", [r"\d t", r"\d db.t", r"\d+ t"])
def test_a_table_is_described(server, command):
    assert listed(server, command, "Column", "Type", "Nullable") == [
        ("id", "bigint", "not null"),
        ("kind", "text", ""),
        ("paid", "boolean", ""),
        ("price", "numeric(9,2)", ""),
        ("at", "timestamp with time zone", ""),
        ("token", "uuid", ""),
        ("readings", "double precision[]", ""),
    ]


def test_a_name_that_needs_quotes_is_described(server):
    server.psql('CREATE TABLE db."Odd name" ("Unit price" INT)')
    assert listed(server, r'\d db."Odd name"', "Column", "Type") == [("Unit price", "integer")]


def test_a_missing_table_is_not_found(server):
    with pytest.raises(StatementError, match="Did not find any relation"):
        server.psql(r"\set QUIET off", r"\d db.missing")


@pytest.mark.parametrize("command", [r"\dv", r"\di", r"\df", r"\ds", r"\dm"])
def test_kinds_of_object_that_are_absent_give_empty_lists(server, command):
    assert listed(server, command, "Name") == []


def test_users_are_listed(server):
    assert ("bergsql",) in listed(server, r"\du", "Role name")


def test_copy_writes_a_table_or_a_query_to_a_file(server, tmp_path):
    path = tmp_path / "rows"
    server.psql(rf"\copy db.t TO '{path}' CSV HEADER")
    header, *rows = csv.reader(io.StringIO(path.read_text()))
    assert header == COLUMNS
    assert sorted(int(row[0]) for row in rows) == IDS

    server.psql(rf"\copy (SELECT id, kind, readings FROM db.t WHERE id = 2) TO '{path}'")
    assert path.read_text() == "2\t\\N\t{1,-1.5}\n"


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("SELECT * FROM wareh", "ouse."),
        ("SELECT * FROM warehouse.shi", "pments"),
        ("SELECT * FROM db.t WHERE rea", "dings"),
        (r"\d warehouse.shi", "pments"),
        (r"\dn wareh", "ouse"),
        ("SHOW statement_t", "imeout"),
    ],
)
def test_tab_completes_names(lake, terminal, typed, completed):
    lake.catalog.create_namespace("warehouse")
    lake.load(events([0]), "warehouse.shipments")
    terminal.send(f"{typed}\t")
    terminal.expect_exact(completed)


def test_ctrl_c_cancels_the_statement_and_keeps_the_connection(server, terminal):
    terminal.sendline(f"{ENDLESS};")
    await_running(server, ENDLESS)
    terminal.sendintr()
    terminal.expect(r"ERROR: [^\n]*cancel")
    terminal.expect_exact("ready> ")
    assert running(server, ENDLESS) == []
    terminal.sendline("SELECT count(*) * 1001 FROM db.t;")
    terminal.expect_exact("25025")
