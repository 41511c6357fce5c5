"""Superset connects, finds a table and draws charts from it."""

import pytest

from clients import COLUMNS, load_orders
from testbed import superset as testbed

DAY_MS = 86_400_000
NEW_YEAR_MS = 1_704_067_200_000


@pytest.fixture(scope="module")
def superset():
    with testbed.start() as superset:
        yield superset


def test_superset_goes_from_a_connection_to_a_chart(lake, server, superset):
    load_orders(lake)
    connection = {"database_name": "lake", "sqlalchemy_uri": server.url}
    assert superset.api("database/test_connection/", connection) == {"message": "OK"}
    database = superset.api("database/", connection)["id"]

    assert "lake" in superset.api(f"database/{database}/catalogs/")["result"]
    assert "db" in superset.api(f"database/{database}/schemas/")["result"]
    tables = superset.api(f"database/{database}/tables/?q=(schema_name:db)")["result"]
    assert [(table["value"], table["type"]) for table in tables] == [("t", "table")]
    described = superset.api(f"database/{database}/table_metadata/?schema=db&name=t")
    assert [column["name"] for column in described["columns"]] == COLUMNS

    sql_lab = {"database_id": database, "schema": "db", "sql": "SELECT count(*) AS n FROM t"}
    assert superset.api("sqllab/execute/", sql_lab)["data"] == [{"n": 25}]

    dataset = superset.api("dataset/", {"database": database, "schema": "db", "table_name": "t"})

    def chart(**query):
        source = {"id": dataset["id"], "type": "table"}
        [result] = superset.api("chart/data", {"datasource": source, "queries": [query]})["result"]
        return [tuple(row.values()) for row in result["data"]]

    bars = chart(columns=["kind"], metrics=["count"], orderby=[["kind", True]])
    assert bars == [("a", 9), ("grün", 8), (None, 8)]

    days = {"columnType": "BASE_AXIS", "sqlExpression": "at", "label": "at", "timeGrain": "P1D"}
    takings = {"expressionType": "SIMPLE", "aggregate": "SUM", "column": {"column_name": "price"}}
    period = {"col": "at", "op": "TEMPORAL_RANGE", "val": "2024-01-01 : 2024-01-03"}
    line = chart(columns=[days], metrics=[takings], filters=[period])
    assert sorted(line) == [(NEW_YEAR_MS, 1.5), (NEW_YEAR_MS + DAY_MS, 5.5)]
    fine = chart(columns=[days | {"timeGrain": "PT5M"}], metrics=["count"], filters=[period])
    assert sorted(fine) == [(NEW_YEAR_MS + n * DAY_MS // 2, 1) for n in range(4)]
