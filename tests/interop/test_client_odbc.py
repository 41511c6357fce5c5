"""psqlODBC, at its defaults and with the cursors that Tableau turns on."""

from contextlib import closing

import pytest

from clients import COLUMNS, IDS, ROWS, TYPE_NAMES, assert_added, load_orders

pyodbc = pytest.importorskip("pyodbc", exc_type=ImportError)


@pytest.fixture(autouse=True)
def orders(lake):
    load_orders(lake)


@pytest.fixture(params=["", "UseDeclareFetch=1;Fetch=4"], ids=["defaults", "cursors"])
def connection(request, server):
    pyodbc.pooling = False
    address = f"Server=127.0.0.1;Port={server.port};Database=lake;Uid=bergsql;Pwd={server.password}"
    with closing(pyodbc.connect(f"Driver=PostgreSQL Unicode;{address};{request.param}")) as opened:
        yield opened


def test_the_catalog_functions_describe_a_table(connection):
    cursor = connection.cursor()
    tables = [(row.table_schem, row.table_name, row.table_type) for row in cursor.tables()]
    assert tables == [("db", "t", "TABLE")]
    columns = [(row.column_name, row.type_name) for row in cursor.columns("t", schema="db")]
    assert columns == list(zip(COLUMNS, TYPE_NAMES, strict=True))
    assert cursor.primaryKeys("t", schema="db").fetchall() == []
    assert cursor.foreignKeys(foreignTable="t", foreignSchema="db").fetchall() == []
    assert cursor.statistics("t", schema="db").fetchall() == []


def test_every_row_is_fetched(connection):
    query = "SELECT id, kind, price, at FROM db.t WHERE id >= ? ORDER BY id"
    for first in (0, 1, 25):
        assert [tuple(row) for row in connection.execute(query, first)] == [
            (id_, kind, price, at.replace(tzinfo=None))
            for id_, kind, _, price, at, *_ in ROWS[first:]
        ]


def test_a_result_is_read_on_after_a_commit(connection):
    # With cursors the driver sends BEGIN, DECLARE ... WITH HOLD and FETCH as one string.
    cursor = connection.execute("SELECT id FROM db.t ORDER BY id")
    first = cursor.fetchmany(2)
    connection.commit()
    assert [row.id for row in first + cursor.fetchall()] == IDS


def test_hidden_savepoints_and_deallocations_lose_no_writes(lake, connection):
    cursor = connection.cursor()
    cursor.execute("INSERT INTO db.t (id, kind) VALUES (?, ?)", 100, "new")
    cursor.executemany("INSERT INTO db.t (id, price) VALUES (?, ?)", [(101, 1.5), (102, None)])
    assert cursor.execute("UPDATE db.t SET kind = ? WHERE id > ?", "late", 100).rowcount == 2
    cursor.close()
    assert_added(lake, [])
    connection.commit()
    assert_added(lake, [100, 101, 102])


def test_an_error_undoes_only_its_own_statement(lake, connection):
    connection.execute("INSERT INTO db.t (id) VALUES (100)")
    with pytest.raises(pyodbc.ProgrammingError, match="42P01"):
        connection.execute("SELECT * FROM db.missing")
    connection.execute("INSERT INTO db.t (id) VALUES (101)")
    connection.commit()
    assert_added(lake, [100, 101])
