"""DELETE, UPDATE and MERGE leave the rows that DuckDB's leave, in a table that others can use."""

import duckdb
import psycopg
import pyarrow as pa
import pytest

from lake import SQL_ENGINES
from layouts import (
    V2_COPY,
    V2_DELETES,
    V3_VECTORS,
    assert_true_totals,
    in_every_layout,
    in_every_mode,
    in_layouts,
)
from samples import EVENT_COLUMNS, assorted, events, insert_events
from testbed.warehouse import live_files, live_paths

SOURCE = [
    f"CREATE TABLE db.s {EVENT_COLUMNS}",
    "INSERT INTO db.s VALUES (10, 'b', 1), (11, 'z', NULL), (12, NULL, 3), (13, 'b', 4),"
    " (100, 'a', 5), (101, NULL, NULL), (102, 'z', 7)",
]
CHANGES = [
    # The condition is null for some rows, which stay.
    "DELETE FROM db.t WHERE amount < 30",
    "UPDATE db.t SET amount = amount + 1, kind = 'z' WHERE amount > 400 OR id = 7",
    "UPDATE db.t SET kind = NULL WHERE id % 10 = 5",
    "DELETE FROM db.t WHERE kind <> 'a' AND id > 43",
    "DELETE FROM db.t USING db.s WHERE t.id = s.id + 20 AND s.kind = 'b'",
    "DELETE FROM db.t WHERE id IN (SELECT max(id) FROM db.t GROUP BY kind)",
    "UPDATE db.t SET amount = s.amount FROM db.s WHERE t.id = s.id + 10",
    """MERGE INTO db.t USING db.s ON t.id = s.id
       WHEN MATCHED AND s.amount > 3 THEN DELETE
       WHEN MATCHED AND s.kind IS NOT NULL THEN UPDATE SET kind = s.kind, amount = t.amount + 1
       WHEN NOT MATCHED AND s.amount < 7 THEN INSERT (id, kind) VALUES (s.id, 'new')
       WHEN NOT MATCHED BY SOURCE AND t.id > 36 THEN DELETE
       WHEN NOT MATCHED BY SOURCE AND t.amount IS NULL THEN UPDATE SET amount = 0""",
    """MERGE INTO db.t USING db.s ON t.id = s.id
       WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""",
]
BY_SPARK = ["DELETE FROM db.t WHERE id % 4 = 0", "UPDATE db.t SET amount = -id WHERE id % 3 = 0"]


@in_every_layout
def test_every_engine_reads_each_change_and_spark_makes_more(lake, server, layout):
    model = duckdb.connect()
    start = [*SOURCE, insert_events(range(24)), insert_events(range(24, 48))]
    model.execute(";".join(["CREATE SCHEMA db", f"CREATE TABLE db.t {EVENT_COLUMNS}", *start]))
    lake.sql(layout.create(by="kind"), *start)

    def assert_as_modelled():
        lake.assert_rows(model.sql("SELECT * FROM db.t").to_arrow_table())
        assert_true_totals(lake)

    with psycopg.connect(server.url, autocommit=True) as connection:
        for statement in CHANGES:
            [(count,)] = model.execute(statement).fetchall()
            assert count > 0
            tag = connection.execute(statement).statusmessage
            assert tag == f"{statement.split()[0]} {count}"
            assert_as_modelled()
            layout.assert_followed(lake)
    assert lake.table().format_version == layout.version

    model.execute(";".join(BY_SPARK))
    lake.spark_sql(*BY_SPARK)
    assert_as_modelled()
    lake.spark_sql(
        "CALL system.rewrite_data_files(table => 'db.t', options => map('rewrite-all', 'true'))"
    )
    lake.expire()
    assert lake.files_on_disk() == lake.reachable_files()
    lake.assert_rows(model.sql("SELECT * FROM db.t").to_arrow_table())


@in_layouts(V2_COPY, V2_DELETES)
def test_pyiceberg_appends_and_deletes_after_us(lake, layout):
    lake.sql(layout.create(), insert_events(range(6)), "DELETE FROM db.t WHERE id = 1")
    lake.sql("ALTER TABLE db.t UNSET TBLPROPERTIES ('write.delete.mode')")
    table = lake.table()
    table.append(events([6]))
    table.delete("id = 2")
    lake.assert_ids([0, 3, 4, 5, 6])


@in_every_mode
def test_an_update_carries_every_other_column_across(lake, layout):
    rows = assorted(300)
    lake.load(rows, files=2)
    properties = f"'format-version' = '{layout.version}', 'write.update.mode' = '{layout.mode}'"
    lake.sql(
        f"ALTER TABLE db.t SET TBLPROPERTIES ({properties})",
        "UPDATE db.t SET point.x = -1, (small, absent) = (absent, small) WHERE point.label = 'p1'",
    )
    expected = rows.to_pylist(maps_as_pydicts="strict")
    for row in expected:
        if row["point"] and row["point"]["label"] == "p1":
            row |= {"point": {"x": -1, "label": "p1"}, "small": None, "absent": row["small"]}
    layout.assert_followed(lake)
    lake.assert_rows(expected)


def test_each_statement_follows_its_own_mode(lake):
    lake.sql(
        V2_COPY.create(properties={"write.update.mode": "merge-on-read"}),
        insert_events(range(6)),
        "DELETE FROM db.t WHERE id = 0",
        "MERGE INTO db.t USING (SELECT 1 AS id) s ON t.id = s.id WHEN MATCHED THEN DELETE",
    )
    assert lake.delete_files() == []
    lake.sql("UPDATE db.t SET amount = 0 WHERE id = 2")
    assert len(lake.delete_files()) == 1
    operations = [snapshot.summary.operation.value for snapshot in lake.table().snapshots()]
    assert operations == ["append", "overwrite", "overwrite", "overwrite"]


@in_every_mode
def test_files_whose_rows_all_match_are_dropped_without_being_read(lake, layout):
    lake.sql(layout.create(by="kind"), insert_events(range(1, 7)), insert_events(range(8, 14)))
    for path in live_paths(lake.table()):
        if "kind=b" not in str(path):
            path.write_bytes(b"")
    lake.sql("DELETE FROM db.t WHERE kind = 'a'", "DELETE FROM db.t WHERE amount > 70")
    lake.sql("DELETE FROM db.t WHERE kind = 'c' AND id < 6")
    assert lake.table().current_snapshot().summary.operation.value == "delete"
    assert len(live_files(lake.table())) == 1
    lake.assert_ids([1, 4])


@in_every_mode
@pytest.mark.parametrize(
    ("condition", "left"),
    [
        ("x > 0", [2, 3]),
        ("x < 5", [2, 3, 4, 5]),
        ("x <> 9", [2, 3]),
        ("x NOT IN (9, NULL)", [0, 1, 2, 3, 4, 5]),
        ("NOT (x >= 5)", [2, 3, 4, 5]),
    ],
)
def test_bounds_do_not_prove_a_match_for_nulls_or_nan(lake, layout, condition, left):
    lake.sql(
        layout.create("(id INT, x DOUBLE)"),
        "INSERT INTO db.t VALUES (0, 1), (2, NULL)",
        "INSERT INTO db.t VALUES (1, 2), (4, 'NaN'::double)",
        "INSERT INTO db.t VALUES (3, NULL)",
        "INSERT INTO db.t VALUES (5, 'NaN'::double)",
        f"DELETE FROM db.t WHERE {condition}",
    )
    lake.assert_ids(left, engines=["bergsql", "pyiceberg"])


@in_every_mode
def test_a_range_of_partitions_does_not_take_in_the_null_one(lake, layout):
    lake.sql(
        layout.create("(id INT, day DATE)", "year(day)"),
        "INSERT INTO db.t VALUES (0, NULL), (1, DATE '1969-12-31'), (2, DATE '2024-02-29')",
        "DELETE FROM db.t WHERE day < DATE '2023-12-31'",
    )
    lake.assert_ids([0, 2])


@in_every_mode
def test_a_null_struct_stays_null_when_a_field_of_it_is_the_partition(lake, layout):
    lake.sql(
        layout.create("(id INT, s STRUCT<x: INT>)", "s.x"),
        "INSERT INTO db.t VALUES (0, NULL), (1, NULL), (2, {'x': NULL}), (3, {'x': 1})",
        "DELETE FROM db.t WHERE id = 0",
    )
    rows = [{"id": 1, "s": None}, {"id": 2, "s": {"x": None}}, {"id": 3, "s": {"x": 1}}]
    lake.assert_rows(rows, engines=["bergsql"])
    assert lake.ids("bergsql", "db.t WHERE s IS NULL") == [1]


def test_a_merge_can_use_one_deep_field_in_guards_and_assignments(lake):
    values = ", ".join(f"({n}, {{'p': {{'a': {n}, 'b': 9}}, 'q': 8}}, 7)" for n in range(4))
    lake.sql(
        V2_COPY.create("(id INT, s STRUCT<p: STRUCT<a: INT, b: INT>, q: INT>, u INT)"),
        f"INSERT INTO db.t VALUES {values}",
        """MERGE INTO db.t t USING (SELECT * FROM (VALUES (0), (1), (2)) AS v(id)) x ON t.id = x.id
           WHEN MATCHED AND (t.s.p.a < 0 OR t.s.p.a IS DISTINCT FROM 1) THEN DELETE
           WHEN MATCHED AND t.u IS NOT NULL THEN UPDATE SET s.p.b = NULL, u = t.s.p.a
           WHEN NOT MATCHED BY SOURCE AND t.id = 3 THEN DELETE""",
    )
    lake.assert_rows([{"id": 1, "s": {"p": {"a": 1, "b": None}, "q": 8}, "u": 1}])


@in_every_mode
def test_a_row_that_two_source_rows_would_change_fails_the_merge(lake, layout):
    lake.sql(layout.create(), insert_events([1, 1, 2, 3]))

    def merge(ids, clauses):
        source = f"(SELECT * FROM (VALUES {', '.join(f'({n})' for n in ids)}) AS v(id)) s"
        return f"MERGE INTO db.t USING {source} ON t.id = s.id {clauses}"

    upsert = (
        "WHEN MATCHED THEN UPDATE SET amount = 0 WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)"
    )
    lake.assert_refused(merge([9, 2, 3, 2], upsert), "(?i)more than on|twice|second time|several")
    # Equal target rows, repeats that match nothing, and repeats that no clause acts on.
    lake.sql(merge([1, 9, 9], upsert))
    lake.sql(merge([2, 2, 3], "WHEN MATCHED AND s.id = 3 THEN DELETE"))
    rows = lake.agreed_rows("SELECT id, amount FROM db.t")
    assert [tuple(row.values()) for row in rows] == [(1, 0), (1, 0), (2, 20), (9, None), (9, None)]


def hourly(ids):
    values = ", ".join(f"({n}, '2024-01-0{1 + n % 2} 0{n % 3}:00:00')" for n in ids)
    return f"INSERT INTO db.t SELECT n, CAST(ts AS TIMESTAMP) FROM (VALUES {values}) AS v(n, ts)"


@in_layouts(V2_DELETES, V3_VECTORS)
def test_a_delete_file_has_the_spec_and_partition_of_its_data_file(lake, layout):
    lake.sql(layout.create("(id INT, ts TIMESTAMP)"), hourly(range(12)))
    lake.sql("ALTER TABLE db.t ADD PARTITION FIELD day(ts)", hourly(range(12, 24)))
    lake.sql(
        "ALTER TABLE db.t REPLACE PARTITION FIELD day(ts) WITH hour(ts)", hourly(range(24, 42))
    )
    lake.sql("DELETE FROM db.t WHERE id % 12 = 0", "UPDATE db.t SET id = -id WHERE id % 12 = 1")
    lake.assert_ids(-n if n % 12 == 1 else n for n in range(42) if n % 12)

    def places(files):
        return {(file.spec_id, str(file.partition)) for file in files}

    deletes = places(lake.delete_files())
    assert {spec for spec, _ in deletes} == {0, 1, 2}
    assert deletes <= places(file for file in live_files(lake.table()) if file.content == 0)


@in_every_layout
def test_delete_and_overwrite_reach_the_files_of_older_specs(lake, layout):
    lake.spark_sql(
        layout.create(),
        insert_events(range(6)),
        "ALTER TABLE db.t ADD PARTITION FIELD kind",
        insert_events(range(6, 12)),
    )
    lake.sql("DELETE FROM db.t WHERE kind = 'a'")
    lake.assert_rows(events(n for n in range(12) if n % 3))
    lake.sql("INSERT OVERWRITE db.t PARTITION (kind = 'b') VALUES (13, 130)")
    lake.assert_rows(events([2, 5, 8, 11, 13]))
    assert_true_totals(lake)


@in_every_mode
def test_overwrite_and_truncate_replace_what_they_replace_in_spark(lake, layout):
    tables = {"bergsql": "db.t", "spark": "db.twin"}
    dynamic = {
        "bergsql": "partition_overwrite_mode",
        "spark": "spark.sql.sources.partitionOverwriteMode",
    }
    for name in tables.values():
        lake.sql(layout.create(by="kind", name=name), insert_events(range(9), name))
        lake.sql(f"DELETE FROM {name} WHERE id < 3")

    for mode, statement, ids in [
        ("dynamic", "INSERT OVERWRITE {} VALUES (10, 'a', 0), (11, NULL, 0)", [4, 5, 7, 8, 10, 11]),
        ("dynamic", "INSERT OVERWRITE {} VALUES (12, NULL, 0)", [4, 5, 7, 8, 10, 12]),
        ("static", "INSERT OVERWRITE {} PARTITION (kind = 'b') VALUES (13, 0)", [5, 8, 10, 12, 13]),
        ("static", "INSERT OVERWRITE {0} SELECT * FROM {0} WHERE id < 11", [5, 8, 10]),
        ("static", "TRUNCATE TABLE {}", []),
    ]:
        for engine, name in tables.items():
            value = mode if engine == "spark" else f"'{mode}'"
            lake.run(engine, f"SET {dynamic[engine]} = {value}", statement.format(name))
        lake.assert_rows(lake.rows("spark", "db.twin"))
        assert lake.ids("bergsql") == ids
        assert_true_totals(lake)
    assert live_files(lake.table()) == []


@pytest.mark.parametrize("replacer", SQL_ENGINES)
def test_a_replaced_table_keeps_its_identity_and_its_past(lake, replacer):
    lake.spark_sql(
        V2_DELETES.create(by="kind"), insert_events(range(6)), "DELETE FROM db.t WHERE id = 0"
    )
    before = lake.table()
    lake.run(
        replacer,
        "CREATE OR REPLACE TABLE db.t USING iceberg PARTITIONED BY (bucket(2, id))"
        " AS SELECT upper(kind) AS label, id FROM db.t WHERE id < 3",
    )
    assert lake.table().metadata.table_uuid == before.metadata.table_uuid
    past = f"SELECT * FROM db.t VERSION AS OF {before.current_snapshot().snapshot_id}"
    assert lake.agreed_rows(past) == events(range(1, 6)).to_pylist()

    lake.spark_sql("INSERT INTO db.t VALUES ('x', 3)")
    lake.sql("INSERT INTO db.t VALUES ('y', 4)")
    lake.assert_rows(pa.table({"label": ["B", "C", "x", "y"], "id": range(1, 5)}))
    lake.run(replacer, "CREATE OR REPLACE TABLE db.t (id STRING) USING iceberg")
    lake.assert_ids([])
    lake.spark_sql("INSERT INTO db.t VALUES ('text')")
    lake.assert_ids(["text"])
