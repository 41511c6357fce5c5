"""Each ALTER TABLE leaves the metadata that Spark's leaves, and Spark carries on from it."""

import pyarrow as pa
import pytest

from layouts import V1_COPY, V2_COPY, V3_COPY, in_layouts
from samples import events, insert_events

TABLES = {"bergsql": "db.t", "spark": "db.twin"}
PAIR = "STRUCT<a: INT, b: INT>"


def definition(table):
    """All but the ids of schemas, specs and orders, which engines need not number alike."""
    metadata = table.metadata
    return {
        "version": metadata.format_version,
        "columns": [field.model_dump() for field in table.schema().fields],
        "last ids": (metadata.last_column_id, metadata.last_partition_id),
        "partitioning": [(f.source_id, f.field_id, str(f.transform)) for f in table.spec().fields],
        "order": [field.model_dump() for field in table.sort_order().fields],
    }


def create_twins(lake, layout, columns, values):
    for name in TABLES.values():
        lake.spark_sql(layout.create(columns, name=name), f"INSERT INTO {name} VALUES {values}")


def alter_twins(lake, change, in_spark=None):
    lake.sql(f"ALTER TABLE db.t {change}")
    lake.spark_sql(f"ALTER TABLE db.twin {in_spark or change}")
    assert definition(lake.table()) == definition(lake.table("db.twin")), change


@in_layouts(V1_COPY, V3_COPY)
def test_columns_change_at_every_depth(lake, layout):
    pair = "named_struct('a', 1, 'b', 2)"
    create_twins(
        lake,
        layout,
        f"(id INT NOT NULL, x FLOAT, p DECIMAL(5, 2), s {PAIR}, l ARRAY<{PAIR}>,"
        f" m MAP<STRING, {PAIR}>, ns ARRAY<INT>)",
        f"(0, 0.5, 1.25, {pair}, array({pair}), map('k', {pair}), array(3))",
    )
    for change in [
        "ADD COLUMN note STRING COMMENT 'why' AFTER id",
        "ADD COLUMNS (u BIGINT FIRST, v DATE)",
        "RENAME COLUMN x TO y",
        "ALTER COLUMN y TYPE DOUBLE",
        "ALTER COLUMN id DROP NOT NULL",
        "ALTER COLUMN p COMMENT 'price'",
        "ALTER COLUMN p TYPE DECIMAL(30, 2)",
        "ALTER COLUMN ns.element TYPE BIGINT",
        "ALTER COLUMN id FIRST",
        "ALTER COLUMN u AFTER v",
        "DROP COLUMN v",
    ]:
        alter_twins(lake, change)
    for parent in ("s", "l.element", "m.value"):
        for change in [
            f"ALTER COLUMN {parent}.b FIRST",
            f"DROP COLUMN {parent}.a",
            f"RENAME COLUMN {parent}.b TO a",
            f"ADD COLUMN {parent}.b INT FIRST",
            f"ALTER COLUMN {parent}.a TYPE BIGINT",
        ]:
            alter_twins(lake, change)
    alter_twins(lake, "MODIFY COLUMN note remark STRING", "RENAME COLUMN note TO remark")

    lake.spark_sql("INSERT INTO db.t SELECT 1, remark, y, p, s, l, m, ns, u FROM db.t")
    lake.sql("INSERT INTO db.t SELECT 2, remark, y, p, s, l, m, ns, u FROM db.t WHERE id = 0")
    pair = {"b": None, "a": 2}
    row = {"remark": None, "y": 0.5, "p": 1.25, "s": pair, "l": [pair], "m": {"k": pair}}
    lake.assert_rows([{"id": n, "ns": [3], "u": None} | row for n in range(3)])


@in_layouts(V1_COPY, V2_COPY)
def test_each_engine_writes_under_each_new_spec_and_order(lake, layout):
    def row(n):
        return f"({n}, '{'abc'[n % 3]}x', TIMESTAMP '2024-0{1 + n % 2}-01 0{n % 4}:00:00')"

    create_twins(lake, layout, "(id INT, kind STRING, ts TIMESTAMP)", row(0))
    count = 1
    for change in [
        ["ADD PARTITION FIELD kind"],
        ["ADD PARTITION FIELD month(ts)"],
        ["ADD PARTITION FIELD bucket(4, id) AS shard"],
        ["REPLACE PARTITION FIELD month(ts) WITH hour(ts)"],
        ["DROP PARTITION FIELD shard"],
        ["REPLACE PARTITION FIELD kind WITH truncate(1, kind) AS initial"],
        ["ADD PARTITION FIELD bucket(4, id) AS shard"],
        ["WRITE ORDERED BY kind DESC NULLS LAST, id"],
        ["WRITE UNORDERED"],
        ["WRITE LOCALLY ORDERED BY ts DESC"],
        ["LOCALSORT BY (id)", "WRITE LOCALLY ORDERED BY id"],
        ["DROP LOCALSORT", "WRITE UNORDERED"],
    ]:
        alter_twins(lake, *change)
        lake.sql(f"INSERT INTO db.t VALUES {row(count)}")
        lake.spark_sql(f"INSERT INTO db.t VALUES {row(count + 1)}")
        count += 2

    assert [f.name for f in lake.table().spec().fields][-2:] == ["initial", "shard"]
    lake.assert_ids(range(count))
    filters = {
        "kind = 'bx'": list(range(1, count, 3)),
        "ts < TIMESTAMP '2024-01-01 01:00:00'": list(range(0, count, 4)),
        "id IN (5, 6, 15, 16)": [5, 6, 15, 16],
    }
    for engine in TABLES:
        assert lake.matches(engine, list(filters)) == filters, engine


def test_a_partition_column_can_be_renamed_and_widened(lake):
    lake.spark_sql(V2_COPY.create(by="amount, bucket(3, amount)"), insert_events(range(4)))
    lake.sql(
        "ALTER TABLE db.t RENAME COLUMN amount TO total",
        "ALTER TABLE db.t ALTER COLUMN total TYPE BIGINT",
        "ALTER TABLE db.t SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')",
        f"INSERT INTO db.t VALUES (4, 'b', 10), (5, 'c', {2**40}), (6, 'c', 10)",
        "DELETE FROM db.t WHERE id = 4",
    )
    lake.spark_sql("INSERT INTO db.t VALUES (7, 'b', 10)")
    filters = {"total = 10": [1, 6, 7], "total > 25": [3, 5], "total IS NULL": [0]}
    for engine in TABLES:
        assert lake.matches(engine, list(filters)) == filters, engine


def test_a_table_is_upgraded_a_version_at_a_time_or_at_once(lake):
    for name, steps in {"db.t": [2, 3], "db.u": [3]}.items():
        lake.spark_sql(V1_COPY.create(by="kind", name=name), insert_events(range(6), name))
        for version in steps:
            lake.sql(
                f"ALTER TABLE {name} SET TBLPROPERTIES"
                f" ('format-version' = '{version}', 'write.delete.mode' = 'merge-on-read')",
                f"DELETE FROM {name} WHERE id = {version}",
            )
            assert lake.table(name).format_version == version
        lake.spark_sql(f"DELETE FROM {name} WHERE id = 1", insert_events([6], name))
        lake.assert_ids({*range(7)} - {1, *steps}, name)
        row_ids = {row["_row_id"] for row in lake.agreed_rows(f"SELECT id, _row_id FROM {name}")}
        assert len(row_ids - {None}) == 6 - len(steps)
    lake.assert_refused("ALTER TABLE db.t SET TBLPROPERTIES ('format-version' = '2')", "version")


def test_a_column_becomes_required_only_if_no_live_row_is_null(lake):
    lake.spark_sql(V2_COPY.create(), insert_events(range(4)))
    require = "ALTER TABLE db.t ALTER COLUMN amount SET NOT NULL"
    lake.assert_refused(require, "(?i)null")
    lake.sql("DELETE FROM db.t WHERE amount IS NULL", require)
    assert lake.table().schema().find_field("amount").required
    lake.spark_sql(insert_events([4]))
    lake.assert_rows(events(range(1, 5)))
    lake.assert_refused("UPDATE db.t SET amount = NULL WHERE id = 1", "(?i)null")


def test_a_renamed_table_is_found_by_its_new_name(lake):
    lake.spark_sql(V2_COPY.create(name="db.old"), insert_events([0], "db.old"))
    lake.sql("ALTER TABLE db.old RENAME TO db.t")
    lake.spark_sql(insert_events([1]))
    lake.assert_ids([0, 1])
    assert lake.catalog.list_tables("db") == [("db", "t")]


def test_sync_schema_applies_its_changes_in_one_commit(lake):
    lake.spark_sql(V2_COPY.create(), insert_events([1]))
    sync = "ALTER TABLE db.t SYNC SCHEMA (id BIGINT, amount BIGINT, note STRING)"
    with lake.unchanged():
        report = lake.sql(sync)
    changes = {row["column_name"]: row["change"] for row in report}
    assert changes == {"kind": "removed", "amount": "changed", "note": "added"}

    commits = len(lake.table().metadata.metadata_log)
    lake.sql(f"{sync} APPLY ALLOW DROP")
    assert len(lake.table().metadata.metadata_log) == commits + 1
    lake.spark_sql(f"INSERT INTO db.t VALUES (2, {2**40}, 'x')")
    lake.assert_rows(pa.table({"id": [1, 2], "amount": [10, 2**40], "note": [None, "x"]}))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("ALTER COLUMN id TYPE INT", "(?i)bigint|long"),
        ("DROP COLUMN kind", "DROP PARTITION FIELD"),
        ("DROP COLUMN amount", "LOCALSORT|UNORDERED"),
    ],
)
def test_a_change_that_would_break_the_table_is_refused(lake, change, reason):
    lake.spark_sql(V2_COPY.create(by="kind"), "ALTER TABLE db.t WRITE ORDERED BY amount")
    lake.assert_refused(f"ALTER TABLE db.t {change}", reason)


@in_layouts(V1_COPY, V2_COPY)
def test_a_column_that_old_files_are_partitioned_by_cannot_be_dropped(lake, layout):
    lake.sql(layout.create(by="kind"), insert_events(range(3)))
    lake.sql("ALTER TABLE db.t DROP PARTITION FIELD kind")
    lake.assert_refused("ALTER TABLE db.t DROP COLUMN kind", "partition")


def test_a_table_whose_old_partition_column_spark_dropped_still_works(lake):
    lake.spark_sql(
        V2_COPY.create(by="kind"),
        insert_events(range(6)),
        "ALTER TABLE db.t DROP PARTITION FIELD kind",
        "ALTER TABLE db.t DROP COLUMN kind",
    )
    lake.sql("INSERT INTO db.t VALUES (6, 60)", "DELETE FROM db.t WHERE id = 0")
    assert (
        lake.sql("OPTIMIZE TABLE db.t (REWRITE_ALL = true)")[0]["rewritten_data_files_count"] == 4
    )
    lake.expire()
    lake.assert_rows(events(range(1, 7)).drop_columns("kind"), engines=list(TABLES))
