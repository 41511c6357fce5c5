"""Equality deletes hide the older rows with their keys, in their partition, and no others."""

from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pytest

from lake import SQL_ENGINES
from layouts import V2_COPY, V2_DELETES, V3_VECTORS, in_every_mode, in_layouts
from samples import assorted, events, insert_events
from testbed.equality import EqualityWriter
from testbed.warehouse import live_files


def start(lake, rows, layout=V2_DELETES, **options):
    lake.spark_sql(layout.create(**options))
    writer = EqualityWriter(lake.spark, "db.t")
    writer.append(rows)
    return writer


def delete(writer, everywhere=False, **keys):
    writer.delete(pa.table(keys), list(keys), everywhere)


def assert_ids(lake, ids):
    lake.assert_ids(ids, engines=SQL_ENGINES)


def with_amount(rows, amount):
    return rows.set_column(2, "amount", pa.array([amount] * len(rows), pa.int32()))


@in_layouts(V2_DELETES, V3_VECTORS)
def test_an_upsert_hides_older_rows_but_not_its_own_or_later_ones(lake, layout):
    writer = start(lake, events(range(6)), layout, by="kind")
    writer.upsert(with_amount(events([1, 2, 6]), -1), ["id"])
    writer.upsert(with_amount(events([2, 3]), -2), ["id"])
    writer.delete(events([4, 5]), ["id"])
    writer.append(events([5]))
    rows = lake.agreed_rows("SELECT * FROM db.t")
    assert [(row["id"], row["amount"]) for row in rows] == [
        (0, None), (1, -1), (2, -2), (3, -2), (5, 50), (6, -1)
    ]  # fmt: skip
    # Neither query asks for the key, and the second matches only rows that were replaced.
    assert lake.sql("SELECT count(*) AS n FROM db.t") == [{"n": 6}]
    assert lake.sql("SELECT kind FROM db.t WHERE amount BETWEEN 10 AND 40") == []


@pytest.mark.parametrize(("key", "left"), [(10, [0, 2, 7]), (None, [1, 2])])
def test_a_null_key_matches_null_and_nothing_else(lake, key, left):
    writer = start(lake, events([0, 1, 2, 7]))
    delete(writer, amount=[key])
    assert_ids(lake, left)


def test_several_sets_of_keys_apply_together(lake):
    writer = start(lake, events(range(16)))
    delete(writer, id=[1, 99])
    delete(writer, kind=["a", "c", "c"], amount=[None, 20, 30])
    delete(writer, amount=[40, 50], kind=["b", None])
    writer.delete(events([8]), ["amount", "id"])
    assert_ids(lake, {*range(16)} - {1, 0, 2, 4, 8})


def test_the_parts_of_a_key_do_not_run_together(lake):
    rows = pa.table({"id": [1, 2, 3, 4], "a": ["ab", "a", "", None], "b": ["c", "bc", None, ""]})
    writer = start(lake, rows, columns="(id BIGINT, a STRING, b STRING)")
    delete(writer, a=["ab", ""], b=["c", None])
    assert_ids(lake, [2, 4])


def test_a_key_can_be_of_any_primitive_type(lake):
    keys = ["large", "single", "measure", "day", "moment", "price9", "price38", "word", "bytes"]
    rows = assorted(300).select(["id", "flag", *keys]).drop_null()
    lake.catalog.create_table("db.t", rows.schema)
    writer = EqualityWriter(lake.spark, "db.t")
    writer.append(rows)
    left = rows.to_pylist()
    for key in keys:
        doomed = left[-1]
        writer.delete(pa.Table.from_pylist([doomed], rows.schema), [key, "flag"])
        left = [row for row in left if (row[key], row["flag"]) != (doomed[key], doomed["flag"])]
    lake.assert_rows(left, engines=SQL_ENGINES)


def test_a_key_can_be_a_field_of_a_struct(lake):
    points = [{"x": 1, "y": 2}, {"x": 2, "y": 1}, {"x": None, "y": 1}, {"x": 3, "y": 3}]
    rows = pa.table({"id": range(4), "point": points})
    writer = start(lake, rows, columns="(id BIGINT, point STRUCT<y: INT, x: INT>)")
    writer.delete(pa.table({"point": [{"x": 1}, {"x": None}]}), ["point.x"])
    lake.assert_rows(rows.take([1, 3]), engines=SQL_ENGINES)
    # Spark loses the deletes when a query does not ask for the key.
    assert lake.ids("bergsql") == [1, 3]
    assert lake.sql("SELECT point.y AS y FROM db.t ORDER BY id") == [{"y": 1}, {"y": 3}]


def test_a_delete_reaches_its_own_partition_or_else_every_spec(lake):
    def sharing_amounts(first):
        ids = range(first, first + 4)
        return pa.table({"id": ids, "kind": ["a", "a", None, None], "amount": [1, 2, 1, 2]})

    writer = start(lake, sharing_amounts(0))
    lake.spark_sql("ALTER TABLE db.t ADD PARTITION FIELD kind")
    writer.append(sharing_amounts(4))
    writer.delete(pa.table({"kind": [None], "amount": [1]}), ["amount"])
    assert_ids(lake, [0, 1, 2, 3, 4, 5, 7])

    # The same partition value under another spec is another partition.
    lake.spark_sql("ALTER TABLE db.t REPLACE PARTITION FIELD kind WITH truncate(1, kind)")
    writer.append(sharing_amounts(8))
    writer.delete(pa.table({"kind": ["a"], "amount": [1]}), ["amount"])
    assert_ids(lake, [0, 1, 2, 3, 4, 5, 7, 9, 10, 11])

    delete(writer, everywhere=True, amount=[2])
    assert_ids(lake, [0, 2, 4, 10])
    assert lake.ids("bergsql", "db.t WHERE kind = 'a'") == [0, 4]


def test_a_key_still_applies_after_its_column_is_renamed_or_widened(lake):
    prices = pa.array([Decimal(n) for n in range(-4, 0)], pa.decimal128(5, 2))
    rows = pa.table({"id": range(4), "n": range(-4, 0), "x": [0.5, 0.1, 1.5, 2.5], "p": prices})
    writer = start(lake, rows, columns="(id BIGINT, n INT, x FLOAT, p DECIMAL(5, 2))")
    delete(writer, n=[-4])
    delete(writer, x=[0.1])
    delete(writer, p=prices[2:3])
    changes = ["n TYPE BIGINT", "x TYPE DOUBLE", "p TYPE DECIMAL(30, 2)"]
    lake.sql(*(f"ALTER TABLE db.t ALTER COLUMN {change}" for change in changes))
    lake.sql("ALTER TABLE db.t RENAME COLUMN n TO m")
    assert_ids(lake, [3])
    delete(writer, m=[-1])
    assert_ids(lake, [])


def test_a_key_still_applies_after_another_engine_drops_its_column(lake):
    writer = start(lake, events(range(4)))
    delete(writer, amount=[10, None])
    lake.spark_sql("ALTER TABLE db.t DROP COLUMN amount", "ALTER TABLE db.t ADD COLUMN amount INT")
    lake.assert_rows(with_amount(events([2, 3]), None), engines=["bergsql"])


def test_a_key_column_that_is_newer_than_a_file_is_null_there(lake):
    writer = start(lake, events(range(2)))
    lake.spark_sql(
        "ALTER TABLE db.t ADD COLUMN note STRING",
        "INSERT INTO db.t VALUES (2, 'c', 20, 'x'), (3, 'a', 30, 'y')",
    )
    delete(writer, note=["x"])
    assert_ids(lake, [0, 1, 3])
    delete(writer, note=[None])
    assert_ids(lake, [3])


def test_a_column_that_a_live_delete_needs_cannot_be_dropped(lake):
    delete(start(lake, events(range(4))), amount=[10])
    lake.assert_refused("ALTER TABLE db.t DROP COLUMN amount", "(?s)equality delete.*OPTIMIZE")
    lake.sql("ALTER TABLE db.t DROP COLUMN kind")
    assert_ids(lake, [0, 2, 3])


@in_every_mode
def test_changing_rows_neither_revives_deleted_ones_nor_loses_the_new_ones(lake, layout):
    writer = start(lake, events(range(8)), layout)
    delete(writer, amount=[10, 20])
    lake.sql(
        "DELETE FROM db.t WHERE id = 3",
        # The row comes to have a deleted key, but is newer than the delete.
        "UPDATE db.t SET amount = 10 WHERE id IN (2, 4)",
        insert_events([1]),
    )
    rows = [*events([0, 1, 5, 6, 7]).to_pylist(), {"id": 4, "kind": "b", "amount": 10}]
    lake.assert_rows(rows, engines=SQL_ENGINES)
    delete(writer, amount=[10])
    assert_ids(lake, [0, 5, 6, 7])


def test_many_upserts_of_many_keys_are_read_and_rewritten(lake):
    def versions(ids, version):
        return pa.table({"id": ids, "version": pa.repeat(version, len(ids))})

    count, commits = 100_000, 25
    writer = start(lake, versions(range(count), 0), V2_COPY, columns="(id BIGINT, version BIGINT)")
    latest = [0] * count
    for version in range(1, commits + 1):
        ids = range(version, count, 7 + version)
        writer.upsert(versions(ids, version), ["id"])
        for n in ids:
            latest[n] = version
    assert sum(f.record_count for f in live_files(lake.table()) if f.content == 2) > count

    query = "SELECT count(*) AS n, sum(id * version) AS total FROM db.t"
    total = sum(n * version for n, version in enumerate(latest))
    assert lake.sql(query) == [{"n": count, "total": total}]
    lake.sql("DELETE FROM db.t WHERE id = 0")
    assert lake.sql(query) == [{"n": count - 1, "total": total}]


def test_keys_that_outgrow_memory_are_joined_on_disk(lake):
    def named(ids):
        return pa.table({"id": ids, "name": [f"{n:0>200}" for n in ids]})

    count = 90_000
    writer = start(lake, named(range(count)), columns="(id BIGINT, name STRING)")
    writer.delete(named(range(0, count, 2)), ["name"])
    writer.upsert(named(range(0, count, 3)), ["name"])
    query = "SELECT count(*) AS n, sum(id) AS total FROM db.t"
    left = [n for n in range(count) if n % 2 or n % 3 == 0]
    expected = [{"n": len(left), "total": sum(left)}]

    # The keys take 15 MB as they stand, and joins may hold two fifths of the limit.
    small = replace(lake.bergsql, options=("--memory-limit=32MB",))
    assert small.sql(query) == expected
    small.sql("OPTIMIZE TABLE db.t")
    assert [file.content for file in live_files(lake.table())] == [0]
    assert lake.sql(query) == lake.spark_sql(query) == expected
