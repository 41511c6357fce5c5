"""Several catalogs are open at once, and Spark shares the one on PostgreSQL."""

import json

import pytest

from lakehouse import COMPACT, EXPIRE, KINDS, REMOVE_ORPHANS
from samples import EVENT_COLUMNS, events, insert_events
from testbed.bergsql import Bergsql, StatementError


def test_one_statement_joins_the_tables_of_four_catalogs(services, binary, tmp_path):
    houses = {kind: services.new_lakehouse(kind) for kind in KINDS}
    lines, tables = ['default-catalog = "lake"'], {}
    for n, (kind, house) in enumerate(houses.items()):
        # Each table lacks a different row, so only a join of all four leaves ids 4 and 5.
        tables[kind] = house.load(events(set(range(6)) - {n}))
        lines.append(f"[catalog.{'lake' if kind == 'minio' else kind}]")
        lines += [f'"{key}" = {json.dumps(v)}' for key, v in house.bergsql.properties.items()]
    for kind in ("gcs", "azure"):
        # A SQL catalog's name is part of each table's key.
        catalog = houses[kind].open_catalog(kind)
        catalog.create_namespace("db")
        catalog.register_table("db.t", tables[kind].metadata_location)
    config = tmp_path / "bergsql.toml"
    config.write_text("\n".join(lines))

    Bergsql(binary, config=config).sql(
        """CREATE TABLE seaweedfs.db.joined AS SELECT t.* FROM db.t t
           JOIN seaweedfs.db.t s ON s.id = t.id
           JOIN gcs.db.t g ON g.id = t.id
           JOIN azure.db.t a ON a.id = t.id"""
    )
    houses["seaweedfs"].assert_read(events([4, 5]), "db.joined")


@pytest.mark.parametrize(
    ("first", "second", "schema_version"),
    [("spark", "bergsql", "V0"), ("spark", "bergsql", "V1"), ("bergsql", "spark", "V1")],
)
def test_spark_shares_the_catalog_whoever_made_it(services, first, second, schema_version):
    house = services.with_spark(schema_version)
    house.run(
        first,
        "CREATE NAMESPACE db",
        f"""CREATE TABLE db.t {EVENT_COLUMNS} USING iceberg PARTITIONED BY (kind)
            TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')""",
        insert_events(range(6)),
    )
    house.run(second, insert_events(range(6, 12)), "DELETE FROM db.t WHERE id = 0")
    house.run(first, "DELETE FROM db.t WHERE id = 7")
    house.sql(COMPACT, EXPIRE, REMOVE_ORPHANS)
    house.spark_sql(insert_events([12]))
    house.run(second, "ALTER TABLE db.t RENAME TO db.u")
    house.assert_rows(events(set(range(13)) - {0, 7}), "db.u", engines=["bergsql", "spark"])


def test_javas_spelling_of_the_database_opens_it(services):
    database = services.postgres.new_database()
    house = services.on_minio(database)
    house.catalog.create_namespace("db")
    house.load(events([1]))
    properties = {**house.bergsql.properties, **database.jdbc_properties}
    assert Bergsql(house.bergsql.binary, properties=properties).sql("SELECT id FROM db.t") == [
        {"id": 1}
    ]


def test_sparks_views_are_read_or_else_named(services):
    house = services.with_spark()
    house.spark_sql(
        "CREATE NAMESPACE db",
        f"CREATE TABLE db.t {EVENT_COLUMNS} USING iceberg",
        "USE db",
        "CREATE VIEW db.totals (kind, id) AS SELECT kind, sum(id) FROM t GROUP BY kind",
        "CREATE VIEW db.odd AS SELECT TRANSFORM (id) USING 'cat' AS (x) FROM t",
    )
    house.sql(insert_events(range(6)))
    assert [row["id"] for row in house.agreed_rows("SELECT * FROM db.totals")] == [3, 5, 7]

    def names(statement):
        return {value for row in house.sql(statement) for value in row.values()}

    assert names("SHOW VIEWS IN db") & {"t", "totals", "odd"} == {"totals", "odd"}
    assert names("SHOW TABLES IN db") & {"t", "totals", "odd"} == {"t"}
    with pytest.raises(StatementError, match=r"(?is)db\.odd.*spark"):
        house.sql("SELECT * FROM db.odd")

    for statement in ["DROP TABLE db.totals", "CREATE TABLE db.totals (id INT)"]:
        with pytest.raises(StatementError, match=r"view|exists"):
            house.sql(statement)
    assert house.ids("spark", "db.totals") == [3, 5, 7]
