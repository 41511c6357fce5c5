"""asyncpg, ADBC, SQLAlchemy and pandas."""

import asyncio
from datetime import UTC, datetime

import adbc_driver_postgresql.dbapi as adbc
import asyncpg
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa

from clients import COLUMNS, IDS, ROWS, assert_added, load_orders

FRAME = {
    "id": [1, 2],
    "share": [0.1, 1e300],
    "word": ["grün", None],
    "flag": [True, False],
    "wall": [datetime(2024, 1, 1, 12), datetime(1969, 1, 1)],
    "moment": [datetime(2024, 1, 1, 12, tzinfo=UTC), None],
}


@pytest.fixture(autouse=True)
def orders(lake):
    load_orders(lake)


@pytest.fixture(params=["psycopg", "psycopg2"])
def engine(request, server):
    engine = sa.create_engine(server.url.replace("postgresql", f"postgresql+{request.param}", 1))
    yield engine
    engine.dispose()


def test_asyncpg_reads_arrays_through_a_pool_that_resets_its_connection(server):
    async def read():
        async with asyncpg.create_pool(server.url, min_size=1, max_size=1) as pool:
            pids = set()
            for ids in ([0, 1], [2], []):
                async with pool.acquire() as connection:
                    pids.add(connection.get_server_pid())
                    assert await connection.fetchval("SHOW statement_timeout") == "0"
                    await connection.execute("SET statement_timeout = '1h'")
                    query = "SELECT * FROM db.t WHERE id = ANY($1::bigint[]) ORDER BY id"
                    found = await connection.fetch(query, ids)
                    assert [tuple(row) for row in found] == [ROWS[n] for n in ids]
            assert len(pids) == 1

    asyncio.run(read())


def test_asyncpg_writes_and_iterates_in_nested_transactions(lake, server):
    async def work():
        connection = await asyncpg.connect(server.url)
        insert = "INSERT INTO db.t VALUES ($1, $2, $3, $4, $5, $6, $7)"
        added = [(100 + row[0], *row[1:]) for row in ROWS[:3]]
        async with connection.transaction():
            await connection.executemany(insert, added)
            with pytest.raises(asyncpg.NotNullViolationError):
                async with connection.transaction():
                    await connection.execute(insert, None, *ROWS[0][1:])
            cursor = connection.cursor("SELECT * FROM db.t ORDER BY id", prefetch=4)
            assert [tuple(row) async for row in cursor] == ROWS + added
        await connection.close()

    asyncio.run(work())
    assert_added(lake, [100, 101, 102])


def test_adbc_reads_arrow_through_binary_copy(server):
    with adbc.connect(server.url) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT * FROM db.t ORDER BY id")
        found = cursor.fetch_arrow_table()
        assert found.schema.field("at").type == pa.timestamp("us", "UTC")
        # The driver gives numeric as text.
        assert [tuple(row.values()) for row in found.to_pylist()] == [
            (*row[:3], str(row[3]), *row[4:]) for row in ROWS
        ]
        cursor.execute("SELECT id FROM db.t WHERE id > $1 AND kind = $2", [22, "a"])
        assert cursor.fetchall() == [(24,)]


def test_adbc_lists_objects(server):
    with adbc.connect(server.url) as connection:
        assert connection.adbc_get_table_schema("t", db_schema_filter="db").names == COLUMNS
        objects = connection.adbc_get_objects(catalog_filter="lake", db_schema_filter="db")
        [catalog] = objects.read_all().to_pylist()
    [schema] = catalog["catalog_db_schemas"]
    [table] = schema["db_schema_tables"]
    # The driver's query has no ORDER BY.
    places = {c["ordinal_position"]: c["column_name"] for c in table["table_columns"]}
    assert places == dict(enumerate(COLUMNS, 1))


def test_sqlalchemy_reads_the_version_and_lists_names(engine):
    inspector = sa.inspect(engine)
    assert engine.dialect.server_version_info == (16, 0)
    assert "db" in inspector.get_schema_names()
    assert inspector.get_table_names("db") == ["t"]
    assert inspector.get_view_names("db") == inspector.get_sequence_names("db") == []
    assert inspector.has_table("t", "db")
    assert not inspector.has_table("missing", "db")


def test_sqlalchemy_reflects_columns_without_sequences(engine):
    table = sa.Table("t", sa.MetaData(), schema="db", autoload_with=engine)
    assert [(c.name, c.type.compile(engine.dialect), c.nullable) for c in table.columns] == [
        ("id", "BIGINT", False),
        ("kind", "TEXT", True),
        ("paid", "BOOLEAN", True),
        ("price", "NUMERIC(9, 2)", True),
        ("at", "TIMESTAMP WITH TIME ZONE", True),
        ("token", "UUID", True),
        ("readings", "DOUBLE PRECISION[]", True),
    ]
    assert [*table.indexes, *table.foreign_keys, *table.primary_key.columns] == []
    with engine.connect() as connection:
        query = table.select().where(table.c.token == ROWS[3][5], table.c.at >= ROWS[3][4])
        assert connection.execute(query.limit(5)).all() == [ROWS[3]]


def test_pandas_reads_a_query_and_a_table(engine):
    query = "SELECT id, at FROM db.t WHERE id < %(end)s ORDER BY id"
    frame = pd.read_sql(query, engine, params={"end": 3})
    assert list(frame.itertuples(index=False, name=None)) == [(r[0], r[4]) for r in ROWS[:3]]
    frame = pd.read_sql_table("t", engine, schema="db")
    assert (list(frame.columns), sorted(frame["id"])) == (COLUMNS, IDS)


def test_pandas_creates_appends_to_and_replaces_a_table(lake, engine):
    def stored():
        return lake.table("db.frame").scan().to_arrow().sort_by("id").to_pydict()

    frame = pd.DataFrame(FRAME)
    frame[:1].to_sql("frame", engine, schema="db", index=False)
    frame[1:].to_sql("frame", engine, schema="db", index=False, if_exists="append")
    assert stored() == FRAME
    frame[["id"]].to_sql("frame", engine, schema="db", index=False, if_exists="replace")
    assert stored() == {"id": FRAME["id"]}


def test_pandas_writes_a_frame_with_its_index(lake, engine):
    # By default pandas follows CREATE TABLE with CREATE INDEX.
    pd.DataFrame(FRAME).to_sql("frame", engine, schema="db")
    stored = lake.table("db.frame").scan().to_arrow().sort_by("id").to_pydict()
    assert stored == {"index": [0, 1], **FRAME}
