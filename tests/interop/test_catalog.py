"""The SQLite catalog is shared live, whichever engine made it."""

import sqlite3
from contextlib import closing

import pytest

from lake import ENGINES, Lake
from samples import EVENT_COLUMNS, events, insert_events
from testbed.spark import open_spark
from testbed.warehouse import database

FOUNDERS = {
    "bergsql": lambda lake: lake.sql("CREATE NAMESPACE db"),
    "pyiceberg": lambda lake: lake.catalog.create_namespace("db"),
    "spark-v0": lambda lake: open_spark(lake.warehouse, "V0").sql("CREATE NAMESPACE db"),
    "spark-v1": lambda lake: open_spark(lake.warehouse, "V1").sql("CREATE NAMESPACE db"),
}


def layout(lake):
    with closing(sqlite3.connect(database(lake.warehouse))) as connection:
        tables = connection.execute("SELECT sql FROM sqlite_master").fetchall()
        return tables, connection.execute("PRAGMA journal_mode").fetchall()


@pytest.mark.parametrize("founder", FOUNDERS)
def test_every_engine_creates_and_appends_in_a_catalog_made_by_any(binary, tmp_path, founder):
    lake = Lake(binary, tmp_path / "warehouse")
    FOUNDERS[founder](lake)
    founded = layout(lake)
    assert ("iceberg_type" in str(founded)) == (founder != "spark-v0")

    lake.sql(f"CREATE TABLE db.by_bergsql {EVENT_COLUMNS}")
    lake.catalog.create_table("db.by_pyiceberg", events([]).schema)
    lake.spark_sql(f"CREATE TABLE db.by_spark {EVENT_COLUMNS} USING iceberg")
    for name in (f"db.by_{engine}" for engine in ENGINES):
        lake.sql(insert_events([0, 1], name))
        lake.table(name).append(events([2, 3]))
        lake.spark_sql(insert_events([4, 5], name))
        lake.sql(insert_events([6], name))
        lake.assert_rows(events(range(7)), name)
    assert layout(lake) == founded


def test_a_running_server_sees_other_engines_changes_at_once(lake, server):
    assert "fresh" not in server.psql("SHOW NAMESPACES")
    lake.spark_sql("CREATE NAMESPACE fresh", f"CREATE TABLE fresh.t {EVENT_COLUMNS} USING iceberg")
    assert "fresh" in server.psql("SHOW NAMESPACES")
    assert server.psql("SELECT count(*) AS n FROM fresh.t") == "n\n0\n"

    lake.table("fresh.t").append(events([1]))
    lake.spark_sql("ALTER TABLE fresh.t RENAME COLUMN kind TO sort")
    with lake.table("fresh.t").update_schema() as update:
        update.delete_column("amount")
    assert server.psql("SELECT * FROM fresh.t") == "id,sort\n1,b\n"

    server.psql("INSERT INTO fresh.t VALUES (2, 'z')")
    lake.assert_rows([{"id": 1, "sort": "b"}, {"id": 2, "sort": "z"}], "fresh.t")


def test_nested_namespaces_and_drops_are_seen_by_the_others(lake):
    lake.sql("CREATE NAMESPACE db.deep", "CREATE TABLE db.deep.t AS SELECT 1 AS id")
    assert lake.catalog.list_namespaces("db") == [("db", "deep")]
    assert [row["tableName"] for row in lake.spark_sql("SHOW TABLES IN db.deep")] == ["t"]
    lake.assert_ids([1], "db.deep.t")

    lake.sql("DROP TABLE db.deep.t")
    assert lake.catalog.list_tables("db.deep") == []
    lake.sql("DROP NAMESPACE db.deep")
    assert lake.spark_sql("SHOW NAMESPACES IN db") == []


def test_a_spark_view_is_neither_listed_nor_dropped_as_a_table(lake):
    lake.load(events([1]))
    open_spark(lake.warehouse, "V1").sql("CREATE VIEW db.some_view AS SELECT 1 AS id")
    assert "some_view" not in str(lake.sql("SHOW TABLES"))
    lake.assert_refused("DROP TABLE db.some_view", "some_view")
    assert lake.spark_sql("SELECT * FROM db.some_view") == [{"id": 1}]
