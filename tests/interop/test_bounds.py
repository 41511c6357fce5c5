"""Bounds cover their files where that is hardest: long text, NaN, infinities and zeros."""

from math import inf, isnan, nan

import pyarrow as pa
import pytest

from methods import COPY, METHODS, optimize_by
from metrics import assert_true_metrics

INSERT = "insert"
WAYS = [*METHODS, INSERT]


def write(lake, way, values, kind):
    """Puts the values, three to a source file, into `db.t` as its column `x`."""
    rows = pa.table({"id": range(len(values)), "x": pa.array(values, kind)})
    # PyIceberg cannot truncate all of these values, so it writes its bounds in full.
    mode = "write.metadata.metrics.default"
    name = "db.source" if way == INSERT else "db.t"
    table = lake.load(rows, name, files=len(values) // 3, properties={mode: "full"})
    table.transaction().remove_properties(mode).commit_transaction()
    if way == INSERT:
        lake.sql("CREATE TABLE db.t AS SELECT * FROM db.source")
    else:
        optimize_by(lake, way)
    assert_true_metrics(lake.table())
    return rows


def sparks_maximum(lake):
    return lake.spark_sql("SELECT max(x) AS x FROM db.t")[0]["x"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "highest",
    ["z" * 100, "青" * 40, "z" * 15 + "\ud7ff" * 30, "\U0010ffff" * 20, "z" * 5_000],
    ids=["ascii", "multi-byte", "below-surrogates", "last-character", "too-long-for-a-footer"],
)
def test_text_is_found_among_short_and_truncated_values(lake, way, highest):
    values = ["m", highest, "n", "p", "a" * 70 + "b", "a" * 70 + "a", None, None, None]
    rows = write(lake, way, values, pa.string())
    lake.assert_filters(rows, [f"x = '{highest}'", f"x = '{values[5]}'", "x > 'p'", "x < 'b'"])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        # No file has NaN beside a single number: pyarrow misses that NaN even in its own files.
        (pa.float64(), [nan, 1.0, 2.0, -3.0, 2.0, nan, nan, nan, nan, -0.0, 0.0, None]),
        (pa.float32(), [inf, 1.0, 0.0, -inf, nan, 2.0]),
        (pa.float64(), [nan, nan, nan, None, nan, None]),
    ],
    ids=["first-last-alone", "infinities", "nothing-else"],
)
def test_nan_neither_becomes_a_bound_nor_hides_rows(lake, way, kind, values):
    write(lake, way, values, kind)
    numbers = {n: x for n, x in enumerate(values) if x is not None and not isnan(x)}
    nans = [n for n, x in enumerate(values) if x is not None and isnan(x)]
    # Engines differ on whether NaN is greater than a number, but not on these.
    agreed = {
        "x = 1.0": [n for n, x in numbers.items() if x == 1],
        "x < 1.5": [n for n, x in numbers.items() if x < 1.5],
    }
    assert lake.matches("pyiceberg", [*agreed, "x IS NAN"]) == agreed | {"x IS NAN": nans}
    is_nan = "x = double('NaN')"
    assert lake.matches("spark", [*agreed, is_nan]) == agreed | {is_nan: nans}
    # A copy of PyIceberg's files knows no more about their NaNs than PyIceberg recorded.
    assert way == COPY or isnan(sparks_maximum(lake))

    # A filter cannot be pushed below a limit, so the second reading prunes nothing.
    filters = [*agreed, "isnan(x)", "x > 2.5", "x != 1.0", "x = 0.0", "x >= 0.0", "NOT x < 9.0"]
    unpruned = lake.matches("bergsql", filters, "(SELECT * FROM db.t LIMIT 100)")
    assert lake.matches("bergsql", filters) == unpruned
    assert unpruned["isnan(x)"] == nans


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("second_writer", ["spark", "pyiceberg"])
def test_sparks_maximum_is_still_nan_after_compaction(lake, second_writer, method):
    """Spark takes the maximum from the manifests unless they count a NaN. PyIceberg counts none."""
    rows = pa.table({"id": range(4), "x": [1.0, nan, 2.0, 3.0]})
    lake.load(rows, "db.source")
    insert = "INSERT INTO db.t SELECT * FROM db.source WHERE "
    lake.spark_sql("CREATE TABLE db.t (id BIGINT, x DOUBLE) USING iceberg", insert + "id < 2")
    if second_writer == "spark":
        lake.spark_sql(insert + "id >= 2")
    else:
        lake.table().append(rows[2:])
    assert isnan(sparks_maximum(lake))
    optimize_by(lake, method)
    assert isnan(sparks_maximum(lake))
