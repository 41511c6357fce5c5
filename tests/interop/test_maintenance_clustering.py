"""Sorted and Z-ordered files, judged by the bounds that Spark prunes with."""

import itertools
import random

import pyarrow as pa
import pyarrow.parquet as pq

from samples import events
from testbed.warehouse import live_paths
from upkeep import assert_spark_carries_on, paths

ROWS = 30_000
SORT = "OPTIMIZE TABLE db.t USING SORT BY (amount) (MIN_INPUT_FILES = 2)"


def with_values(ids, kind, amount):
    rows = [{"id": n, "kind": kind(), "amount": amount()} for n in ids]
    return pa.Table.from_pylist(rows, events([]).schema)


def shuffled(ids, amounts):
    dice = random.Random(ids.start)
    values = iter(dice.sample(amounts, len(ids)))
    return with_values(ids, lambda: dice.randbytes(8).hex(), lambda: next(values))


def load(lake, rows, file_bytes):
    properties = {
        "write.target-file-size-bytes": str(file_bytes),
        "write.metadata.metrics.default": "full",
    }
    table = lake.load(rows, files=8)
    with table.transaction() as transaction:
        transaction.set_properties(properties)


def ranges(lake, column):
    metrics = f"readable_metrics.{column}"
    query = f"SELECT {metrics}.lower_bound, {metrics}.upper_bound FROM db.t.data_files"
    return sorted((row["lower_bound"], row["upper_bound"]) for row in lake.spark_sql(query))


def assert_sorted(lake, descending=False):
    bounds = ranges(lake, "amount")
    assert len(bounds) >= 5
    assert all(below[1] < above[0] for below, above in itertools.pairwise(bounds)), bounds
    for file in live_paths(lake.table()):
        amounts = pq.read_table(file)["amount"].to_pylist()
        assert amounts == sorted(amounts, reverse=descending)


def assert_converged(lake, statement):
    with lake.unchanged():
        assert lake.sql(statement)[0]["rewritten_data_files_count"] == 0


def test_sorting_gives_disjoint_files_and_then_rewrites_only_what_new_rows_overlap(lake):
    rows = shuffled(range(ROWS), range(0, 10**6, 2))
    load(lake, rows, 60_000)
    assert lake.sql(SORT)[0]["rewritten_data_files_count"] == 8
    assert_sorted(lake)
    assert_converged(lake, SORT)

    clustered = set(paths(lake, "data_files"))
    late = shuffled(range(ROWS, ROWS + 2_000), range(500_001, 510_000, 2))
    lake.spark.createDataFrame(late).coalesce(1).writeTo("db.t").append()
    lake.sql(SORT)
    assert 1 <= len(clustered - set(paths(lake, "data_files"))) <= 2
    assert_sorted(lake)
    assert_converged(lake, SORT)

    rows = pa.concat_tables([rows, late])
    lake.assert_filters(rows, ["amount < 5000", "amount >= 499000 AND amount < 501000"])
    assert_spark_carries_on(lake, rows)


def test_a_stored_strategy_sorts_by_the_order_that_spark_gave_the_table(lake):
    rows = shuffled(range(ROWS), range(10**6))
    load(lake, rows, 60_000)
    lake.spark_sql(
        "ALTER TABLE db.t WRITE ORDERED BY amount DESC",
        "ALTER TABLE db.t SET TBLPROPERTIES ('compaction.strategy' = 'sort')",
    )
    lake.sql("OPTIMIZE TABLE db.t")
    assert_sorted(lake, descending=True)
    orders = lake.spark_sql("SELECT DISTINCT sort_order_id FROM db.t.files")
    assert orders == [{"sort_order_id": lake.table().sort_order().order_id}]
    assert_converged(lake, "OPTIMIZE TABLE db.t")
    assert_spark_carries_on(lake, rows)


def test_z_order_prunes_on_a_skewed_column_and_on_a_long_common_prefix(lake):
    dice = random.Random(1)
    rows = with_values(
        range(ROWS),
        lambda: f"https://example.com/catalogue/products/by-number/{dice.randrange(10**6):06}",
        # Nine in ten lie in the lowest thousandth of the range.
        lambda: dice.randrange(10**6 if dice.random() < 0.9 else 10**9),
    )
    load(lake, rows, 10_000)
    statement = "OPTIMIZE TABLE db.t USING ZORDER BY (kind, amount)"
    lake.sql(statement)

    for column in ("kind", "amount"):
        bounds, probes = ranges(lake, column), rows[column][:200].to_pylist()
        assert len(bounds) >= 16
        opened = sum(low <= probe <= high for probe in probes for low, high in bounds)
        # Sorting by one column would open every file for a value of the other.
        assert opened / len(probes) < len(bounds) / 2, column
    assert_converged(lake, statement)
    [probe] = rows[:1].to_pylist()
    lake.assert_filters(rows, [f"kind = '{probe['kind']}'", f"amount = {probe['amount']}"])
    assert_spark_carries_on(lake, rows)
