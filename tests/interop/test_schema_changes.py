"""Values follow field ids through ALTER TABLE and the compaction after it."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from methods import METHODS, optimize_by
from metrics import assert_true_metrics
from samples import events
from testbed.warehouse import live_paths

BEFORE = pa.table(
    {
        "id": range(6),
        "old_name": list("abcdef"),
        "doomed": list("uvwxyz"),
        "whole": pa.array(range(-3, 3), pa.int32()),
        "fraction": pa.array([n / 4 for n in range(6)], pa.float32()),
        "price": pa.array([Decimal(n - 3) / 4 for n in range(6)], pa.decimal128(9, 2)),
    }
)
CHANGES = [
    "RENAME COLUMN old_name TO new_name",
    "DROP COLUMN doomed",
    "ADD COLUMN doomed STRING",
    "ALTER COLUMN whole TYPE BIGINT",
    "ALTER COLUMN fraction TYPE DOUBLE",
    "ALTER COLUMN price TYPE DECIMAL(20, 2)",
]
NEW_ROW = {
    "id": 6,
    "new_name": "g",
    "whole": 2**40,
    "fraction": 0.1,
    "price": Decimal("123456789012.50"),
    "doomed": "again",
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("alterer", ["bergsql", "spark"])
def test_added_dropped_renamed_and_widened_columns_agree_everywhere(lake, alterer, method):
    lake.load(BEFORE, files=3)
    run = lake.sql if alterer == "bergsql" else lake.spark_sql
    run(*(f"ALTER TABLE db.t {change}" for change in CHANGES))
    lake.sql(f"INSERT INTO db.t VALUES (6, 'g', {2**40}, 0.1, 123456789012.50, 'again')")

    table = lake.table()
    assert [(f.field_id, f.name, str(f.field_type)) for f in table.schema().fields] == [
        (1, "id", "long"),
        (2, "new_name", "string"),
        (4, "whole", "long"),
        (5, "fraction", "double"),
        (6, "price", "decimal(20, 2)"),
        (7, "doomed", "string"),
    ]
    kept = BEFORE.rename_columns({"old_name": "new_name"}).drop_columns("doomed").to_pylist()
    after = pa.Table.from_pylist([*kept, NEW_ROW], table.schema().as_arrow())
    filters = ["whole = -3", "whole > 1", "fraction > 1.0", "price < 0.00", "doomed IS NULL"]
    lake.assert_rows(after)
    lake.assert_filters(after, filters, engines=["bergsql", "spark"])

    optimize_by(lake, method)
    [path] = live_paths(table)
    assert pq.read_schema(path).names == after.column_names
    assert_true_metrics(table)
    lake.assert_rows(after)
    lake.assert_filters(after, filters)


def test_nested_fields_that_spark_changed_keep_their_values(lake):
    pair = "STRUCT<a: INT, b: INT>"
    value = "named_struct('a', 1, 'b', 2)"
    lake.spark_sql(
        f"CREATE TABLE db.t (id INT, s {pair}, l ARRAY<{pair}>, m MAP<STRING, {pair}>)"
        " USING iceberg",
        *(
            f"INSERT INTO db.t VALUES ({n}, {value}, array({value}), map('k', {value}))"
            for n in (0, 1)
        ),
    )
    for parent in ("s", "l.element", "m.value"):
        lake.spark_sql(
            f"ALTER TABLE db.t DROP COLUMN {parent}.a",
            f"ALTER TABLE db.t ADD COLUMN {parent}.a INT FIRST",
            f"ALTER TABLE db.t RENAME COLUMN {parent}.b TO c",
        )
    changed = {"a": None, "c": 2}
    rows = [{"id": n, "s": changed, "l": [changed], "m": {"k": changed}} for n in (0, 1)]
    lake.assert_rows(rows, engines=["bergsql"])
    assert lake.sql("OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)")[0]["files_after"] == 1
    lake.assert_rows(rows)


def test_properties_are_shared_in_both_directions(lake):
    lake.load(events(range(6)), files=3, properties={"stale": "yes"})
    lake.sql(
        "ALTER TABLE db.t SET TBLPROPERTIES ('team' = 'data')",
        "ALTER TABLE db.t UNSET TBLPROPERTIES ('stale')",
    )
    assert lake.table().properties == {"team": "data"}
    assert lake.sql("OPTIMIZE TABLE db.t")[0]["files_after"] == 3
    lake.spark_sql("ALTER TABLE db.t SET TBLPROPERTIES ('compaction.min-file-count' = '3')")
    assert lake.sql("OPTIMIZE TABLE db.t")[0]["files_after"] == 1
