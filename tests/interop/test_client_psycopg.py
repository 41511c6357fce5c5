"""psycopg 3: types, cursors, COPY, savepoints, settings and cancelling."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
from psycopg import errors

from clients import ENDLESS, IDS, ROWS, assert_added, await_running, load_orders, running
from lake import wait_until

VALUES = {
    "BOOLEAN": True,
    "INT": -(2**31),
    "BIGINT": 2**63 - 1,
    "REAL": 1.5,
    "DOUBLE PRECISION": 0.1,
    "DECIMAL(38, 10)": Decimal("-1234567890123456789012345678.0123456789"),
    "DATE": date(1969, 12, 31),
    "TIME": time(23, 59, 59, 999999),
    "TIMESTAMP": datetime(1969, 12, 31, 23, 59, 59, 1),
    "TIMESTAMPTZ": datetime(2024, 2, 29, 12, tzinfo=UTC),
    "TEXT": 'a "b", {c}\t\\ 青',
    "UUID": UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7"),
    "BYTEA": b"\x00\xff\\",
}


@pytest.fixture(autouse=True)
def orders(lake):
    load_orders(lake)


@pytest.fixture
def connection(server):
    with psycopg.connect(server.url) as connection:
        yield connection


def one(connection, query, *parameters):
    [(value,)] = connection.execute(query, parameters or None)
    return value


@pytest.mark.parametrize("form", ["t", "b"], ids=["text", "binary"])
def test_every_type_and_its_array_goes_in_and_comes_out(connection, form):
    values = VALUES | {f"{kind}[]": [value, None] for kind, value in VALUES.items()}
    columns = ", ".join(f"c{n} {kind}" for n, kind in enumerate(values))
    connection.execute(f"CREATE TABLE db.every ({columns})")
    row = tuple(values.values())
    connection.execute(f"INSERT INTO db.every VALUES ({', '.join([f'%{form}'] * len(row))})", row)
    cursor = connection.execute("SELECT * FROM db.every", binary=form == "b")
    assert cursor.fetchall() == [row]

    types = [column.type_code for column in cursor.description]
    with cursor.copy(f"COPY db.every TO STDOUT {'(FORMAT binary)' if form == 'b' else ''}") as copy:
        copy.set_types(types)
        assert list(copy.rows()) == [row]


@pytest.mark.parametrize("in_binary", [False, True])
def test_structs_and_maps_are_json(connection, in_binary):
    query = "SELECT named_struct('x', 1, 'tags', ['a']), map(['k'], [2])"
    assert connection.execute(query, binary=in_binary).fetchall() == [
        ({"x": 1, "tags": ["a"]}, {"k": 2})
    ]


def test_prepared_statements_are_dropped_on_rollback_and_prepared_again(connection):
    query = "SELECT id FROM db.t WHERE id = %s"
    libpq = connection.pgconn
    libpq.prepare(b"mine", b"SELECT 1")
    for _ in range(2):
        # psycopg prepares a query at its sixth run, and sends DEALLOCATE ALL after a rollback.
        assert [one(connection, query, n) for n in range(10)] == list(range(10))
        connection.rollback()
    assert libpq.exec_prepared(b"mine", []).error_field(ord("C")) == b"26000"


def test_deallocating_old_statements_keeps_the_transaction(lake, connection):
    connection.prepared_max = 2
    for n in range(100, 105):
        connection.execute(f"INSERT INTO db.t (id) VALUES ({n})", prepare=True)
    connection.commit()
    assert_added(lake, list(range(100, 105)))


def test_nested_transactions_are_savepoints(lake, connection):
    insert = "INSERT INTO db.t (id) VALUES (%s)"
    with connection.transaction():
        connection.execute(insert, [100])
        with connection.transaction():
            connection.execute("DELETE FROM db.t")
            raise psycopg.Rollback
        with connection.transaction():
            connection.cursor().executemany(insert, [[101], [102]])
    assert_added(lake, [100, 101, 102])


@pytest.mark.parametrize("in_binary", [False, True])
def test_a_named_cursor_fetches_and_skips(connection, in_binary):
    with connection.cursor("orders", binary=in_binary) as cursor:
        cursor.execute("SELECT * FROM db.t WHERE id >= %s ORDER BY id", [2])
        assert cursor.fetchmany(3) == ROWS[2:5]
        cursor.scroll(10)
        assert cursor.fetchall() == ROWS[15:]


def test_only_a_held_cursor_outlives_its_transaction(connection):
    for name, hold in (("held", "WITH HOLD"), ("plain", "")):
        connection.execute(f"DECLARE {name} CURSOR {hold} FOR SELECT id FROM db.t ORDER BY id")
    connection.execute("DELETE FROM db.t")
    connection.commit()
    assert [n for (n,) in connection.execute("FETCH ALL FROM held")] == IDS
    with pytest.raises(errors.InvalidCursorName):
        connection.execute("FETCH 1 FROM plain")


def test_rows_arrive_before_the_result_ends(connection):
    with connection.cursor("endless") as cursor:
        cursor.execute("SELECT * FROM generate_series(1, 1000000000000000)")
        assert len(cursor.fetchmany(3)) == 3


def test_each_statement_of_a_string_has_its_tag(connection):
    tags = {
        "CREATE TABLE db.u (id INT)": "CREATE TABLE",
        "INSERT INTO db.u VALUES (1), (2), (3)": "INSERT 0 3",
        "SAVEPOINT s": "SAVEPOINT",
        "UPDATE db.u SET id = 4 WHERE id > 1": "UPDATE 2",
        "DELETE FROM db.u WHERE id = 1": "DELETE 1",
        "ROLLBACK TO s": "ROLLBACK",
        "RELEASE s": "RELEASE",
        "SELECT * FROM db.u": "SELECT 3",
        "DECLARE c CURSOR FOR SELECT * FROM db.u": "DECLARE CURSOR",
        "MOVE 1 IN c": "MOVE 1",
        "FETCH 5 FROM c": "FETCH 2",
        "CLOSE c": "CLOSE CURSOR",
        "SET search_path = db": "SET",
        "SHOW search_path": "SHOW",
        "RESET search_path": "RESET",
        "DROP TABLE db.u": "DROP TABLE",
    }
    results = connection.execute("; ".join(tags)).results()
    assert [result.statusmessage for result in results] == list(tags.values())


def test_settings_belong_to_one_connection(server, connection):
    options = "-c search_path=db -c TimeZone=Asia/Kolkata"
    query = "SELECT at FROM t WHERE at = '2024-01-01 05:30:00'"
    with psycopg.connect(server.url, options=options) as other:
        assert one(other, query).isoformat() == "2024-01-01T05:30:00+05:30"
        assert one(connection, "SHOW TIME ZONE") == "UTC"
        with pytest.raises(errors.UndefinedTable):
            connection.execute(query)


def test_the_time_zone_decides_where_days_begin(connection):
    query = "SELECT at::date, extract(hour FROM at), date_trunc('day', at) FROM db.t WHERE id = 0"
    connection.execute("SET LOCAL TIME ZONE 'America/New_York'")
    midnight = datetime(2023, 12, 31, 5, tzinfo=UTC)
    assert connection.execute(query).fetchall() == [(date(2023, 12, 31), 19, midnight)]
    connection.commit()
    assert connection.execute(query).fetchall() == [(date(2024, 1, 1), 0, ROWS[0][4])]


def test_a_statement_times_out(connection):
    connection.execute("SET statement_timeout = 200")
    with pytest.raises(errors.QueryCanceled, match="timeout"):
        connection.execute(ENDLESS)
    connection.rollback()
    assert one(connection, "SHOW statement_timeout") == "0"


def test_another_connection_finds_and_cancels_a_change(lake, server, connection):
    insert = f"INSERT INTO db.t (id) {ENDLESS}"
    with lake.unchanged(), ThreadPoolExecutor() as pool:
        pending = pool.submit(connection.execute, insert)
        try:
            cancel = f"SELECT pg_cancel_backend({await_running(server, insert)}) AS sent"
            assert server.psql(cancel) == "sent\nt\n"
            assert isinstance(pending.exception(60), errors.QueryCanceled)
        finally:
            connection.cancel_safe()


def test_a_disconnect_stops_the_statement(server, connection):
    connection.pgconn.send_query(ENDLESS.encode())
    await_running(server, ENDLESS)
    connection.close()
    wait_until(lambda: not running(server, ENDLESS))
    assert running(server, ENDLESS) == []
