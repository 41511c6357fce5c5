"""Views that other engines left in the REST catalog, and in a SQL one."""

import pytest

from samples import insert_events
from staging import values
from testbed.bergsql import Bergsql
from testbed.spark import open_spark

pytest_plugins = ["staging"]


@pytest.fixture
def lake(rest_lake):
    rest_lake.append([1, 2, 3])
    return rest_lake


def define(lake, name, column="id", namespace=("db",), **dialects):
    version = {
        "timestamp-ms": 0,
        "summary": {},
        "default-namespace": namespace,
        "representations": [{"type": "sql", "dialect": d, "sql": s} for d, s in dialects.items()],
    }
    field = {"id": 1, "name": column, "type": "long", "required": False}
    schema = {"type": "struct", "fields": [field]}
    request = {"view-version": version, "schema": schema, "properties": {}}
    lake.service.store.create_view(tuple(name.split(".")), request)


def test_a_view_finds_its_tables_from_its_own_namespace_and_names_its_columns(lake):
    lake.catalog.create_namespace("reports")
    lake.append([100], name="reports.t")
    define(lake, "reports.big", "number", spark="SELECT `id` FROM t WHERE id > 1")
    define(lake, "reports.bigger", namespace=("reports",), trino='SELECT "number" * 2 FROM big')
    assert values(lake.sql("USE reports", "SELECT * FROM big"), "number") == [2, 3]
    assert lake.ids("bergsql", "reports.bigger") == [4, 6]


def test_quotes_mean_what_they_mean_in_the_dialect(lake):
    define(lake, "db.text", spark='SELECT id FROM t WHERE "b" = kind')
    define(lake, "db.name", trino="""SELECT id FROM t WHERE "kind" = 'c'""")
    assert (lake.ids("bergsql", "db.text"), lake.ids("bergsql", "db.name")) == ([1], [2])
    # To Spark this is "b", and to us it would be six characters that match nothing.
    define(lake, "db.escape", spark=r"SELECT id FROM t WHERE kind = '\u0062'")
    assert "view db.escape" in lake.error("SELECT * FROM db.escape")


def test_a_view_that_does_not_parse_is_named_with_its_dialect(lake):
    define(lake, "db.odd", kusto="t | where id > 1 | project id")
    define(lake, "db.either", kusto="t | project id", spark="SELECT id FROM t")
    error = lake.error("SELECT * FROM db.odd")
    assert "view db.odd" in error
    assert "kusto" in error
    assert lake.ids("bergsql", "db.either") == [1, 2, 3]


def test_a_view_that_spark_keeps_in_a_sql_catalog(binary, tmp_path):
    spark = open_spark(tmp_path, schema_version="V1")
    spark.sql("CREATE NAMESPACE db")
    spark.sql("CREATE TABLE db.t AS SELECT id FROM range(4)")
    spark.sql("CREATE VIEW db.big (number) AS SELECT id FROM db.t WHERE id > 1")
    bergsql = Bergsql(binary, tmp_path)
    assert values(bergsql.sql("SELECT * FROM db.big"), "number") == [2, 3]
    assert values(bergsql.sql("SHOW VIEWS"), "view_name") == ["big"]


def test_views_are_listed_apart_from_tables(lake):
    lake.service.page_size = 2
    for name in "abc":
        define(lake, f"db.{name}", spark="SELECT id FROM t")
    assert values(lake.sql("SHOW VIEWS IN db"), "view_name") == ["a", "b", "c"]
    assert values(lake.sql("SHOW TABLES IN db"), "table_name") == ["t"]


def test_views_that_name_each_other_are_an_error(lake):
    define(lake, "db.a", spark="SELECT id FROM b")
    define(lake, "db.b", spark="SELECT id FROM a")
    assert "view" in lake.error("SELECT * FROM db.a")


def test_nothing_is_written_to_a_view_or_by_it(lake):
    define(lake, "db.v", spark="SELECT id FROM t")
    define(lake, "db.change", spark="DELETE FROM t")
    with lake.unchanged():
        lake.error(insert_events([4], "db.v"))
        lake.error("DELETE FROM db.v")
        assert "view db.change" in lake.error("SELECT * FROM db.change")
