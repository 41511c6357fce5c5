"""COPY FROM STDIN, with real clients and beside PostgreSQL."""

import asyncio

import adbc_driver_postgresql.dbapi as adbc
import asyncpg
import psycopg
import pyarrow as pa
import pytest

from clients import COLUMNS, IDS, ROWS, SCHEMA, TYPE_NAMES
from endpoint import CANCELLED, column, connect, copied
from samples import EVENT_COLUMNS, events, events_csv
from twins import VALUES, fill

pytest_plugins = ["twins"]

LAYOUTS = [
    "(FORMAT text)",
    "(FORMAT binary)",
    "CSV HEADER",
    "(FORMAT csv, QUOTE '''', ESCAPE '\\')",
]


def send(connection, statement: str, *blocks: bytes, then=lambda: None) -> int:
    cursor = connection.cursor()
    with cursor.copy(statement) as copy:
        for block in blocks:
            copy.write(block)
        then()
    return cursor.rowcount


@pytest.mark.parametrize("kind", VALUES)
def test_what_postgresql_sends_loads_as_the_same_rows(twins, kind):
    fill(twins, kind)
    for layout in LAYOUTS:
        for source in ("t", "t (one)"):
            data = copied(twins.theirs, f"COPY {source} TO STDOUT {layout}")
            for connection in (twins.theirs, twins.ours):
                connection.execute("BEGIN; TRUNCATE t")
                pieces = (data[at : at + 7] for at in range(0, len(data), 7))
                send(connection, f"COPY {source} FROM STDIN {layout}", *pieces)
            found = [copied(side, "COPY t TO STDOUT") for side in (twins.ours, twins.theirs)]
            assert sorted(found[0].split(b"\n")) == sorted(found[1].split(b"\n")), layout
            twins.prepare("ROLLBACK")


def test_psql_loads_a_file_by_the_names_in_its_header(lake, server, tmp_path):
    lake.sql("CREATE TABLE db.t (amount INT, id BIGINT, kind STRING)")
    file = tmp_path / "rows.csv"
    file.write_bytes(b"\xef\xbb\xbf" + events_csv(range(50_000)))
    server.psql(rf"\copy db.t FROM '{file}' CSV HEADER")
    lake.assert_rows(events(range(50_000)), engines=["pyiceberg"])


@pytest.mark.parametrize("layout", ["text", "binary"])
def test_psycopg_writes_rows(lake, server, layout):
    lake.catalog.create_table("db.t", SCHEMA)
    with connect(server) as connection:
        with connection.cursor().copy(f"COPY db.t FROM STDIN (FORMAT {layout})") as copy:
            copy.set_types([name.replace("_float8", "float8[]") for name in TYPE_NAMES])
            for row in ROWS:
                copy.write_row(row)
        assert connection.execute("SELECT * FROM db.t ORDER BY id").fetchall() == ROWS


def test_asyncpg_copies_records(lake, server):
    async def work():
        connection = await asyncpg.connect(server.url)
        await connection.copy_records_to_table("t", schema_name="db", records=ROWS, columns=COLUMNS)
        await connection.close()

    lake.catalog.create_table("db.t", SCHEMA)
    asyncio.run(work())
    lake.assert_ids(IDS, engines=["pyiceberg"])


def test_adbc_creates_a_table_and_appends_to_it(lake, server):
    rows = events(range(30_000)).append_column("small", pa.array([-7] * 30_000, pa.int16()))
    with adbc.connect(server.url) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("t", rows[:10], db_schema_name="db")
        cursor.adbc_ingest("t", rows[10:], mode="append", db_schema_name="db")
        connection.commit()
    lake.assert_rows(rows, engines=["pyiceberg"])


def test_a_failure_on_either_side_commits_nothing_and_the_connection_goes_on(lake, server):
    lake.load(events([0]))
    good, statement = events_csv(range(100_000)), "COPY db.t FROM STDIN CSV HEADER"
    with connect(server) as connection:
        with pytest.raises(psycopg.DataError, match='STDIN, line 100002, column "id"'):
            send(connection, statement, good, b"x,y,z\n", *[good] * 20)
        with pytest.raises(psycopg.errors.BadCopyFileFormat):
            send(connection, "COPY db.t FROM STDIN BINARY", good)
        with pytest.raises(KeyError):
            send(connection, statement, good, then=lambda: {}["the client fails"])
        with pytest.raises(psycopg.Error) as failure:
            send(connection, statement, good, then=connection.cancel_safe)
        assert failure.value.sqlstate == CANCELLED
        assert column(connection, "SELECT id FROM db.t") == [0]
        connection.pgconn.exec_(statement.encode())
        connection.pgconn.put_copy_data(good)
        connection.pgconn.flush()
        connection.close()
    lake.assert_tidied()
    lake.assert_ids([0], engines=["pyiceberg"])


def test_rejected_rows_are_kept_and_times_are_in_the_zone_of_the_session(lake, server):
    lake.sql("CREATE TABLE db.t (at TIMESTAMPTZ)")
    with connect(server, options="-c TimeZone=Asia/Tokyo") as connection:
        statement = "COPY db.t FROM STDIN (ON_ERROR ignore)"
        assert send(connection, statement, b"2024-01-01 09:00\nsoon\n\\.\n") == 1
        assert column(connection, "SELECT value FROM db.t_rejected") == ["soon"]
    assert lake.sql("SELECT * FROM db.t") == [{"at": "2024-01-01T00:00:00Z"}]


def test_a_command_reads_its_standard_input(lake):
    lake.sql(f"CREATE TABLE db.t {EVENT_COLUMNS}")
    statement = "COPY db.t FROM STDIN CSV HEADER"
    result = lake.bergsql.run("-c", statement, stdin=events_csv(range(3)).decode())
    assert (result.stderr, lake.ids("bergsql")) == ("COPY 3\n", [0, 1, 2])
    assert "only under -c or -f" in lake.bergsql.run(stdin=statement).stderr
