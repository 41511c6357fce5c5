"""What is measured: each case's table, the query that scans it, and the targets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from bench import datasets

NAMESPACE = "bench"
TABLE = f"{NAMESPACE}.t"
ZSTD_LEVEL = 3
TARGET_FILE_BYTES = 512 * 2**20
PEAK_MEMORY_TARGET = 10**9
SCAN_TARGET = 1.10

PRICING_SUMMARY = """
    SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
           sum(l_extendedprice * (1 - l_discount)), avg(l_tax), count(*)
    FROM {table} WHERE l_shipdate <= DATE '1998-09-02' GROUP BY l_returnflag, l_linestatus
"""
SPARSE_SUMMARY = """
    SELECT label_0, count(*), sum(COLUMNS('amount_')), sum(COLUMNS('count_')), max(token_0)
    FROM {table} GROUP BY label_0
"""
SALES_BY_CITY = """
    SELECT city, sum(item.quantity * item.price), sum(tags)
    FROM (SELECT customer.address.city, unnest(items) AS item, cardinality(tags) AS tags
          FROM {table})
    GROUP BY city
"""


@dataclass(frozen=True)
class Case:
    name: str
    dataset: Callable[[int], Iterator[pa.Table]]
    pieces: int
    commits: int
    scan: str = PRICING_SUMMARY
    partition_by_year: str | None = None
    written_by_spark: bool = False
    # Spark's vectorised reader rejects the RLE booleans that PyIceberg writes.
    has_booleans: bool = False
    peers_by_default: bool = True
    # How many times faster than the faster of DuckDB and delta-rs, and than Spark, we aim to be.
    native_target: int | None = None
    spark_target: int | None = None
    # The largest output that we accept, as a multiple of a full re-encode.
    size_target: float = 1.10


CASES = {
    case.name: case
    for case in [
        Case("lineitem-1000", datasets.lineitem, 1_000, 1_000, native_target=2, spark_target=10),
        Case(
            "lineitem-12",
            datasets.lineitem,
            12,
            12,
            native_target=5,
            spark_target=20,
            size_target=1.15,
        ),
        Case("lineitem-spark", datasets.lineitem, 200, 200, written_by_spark=True),
        Case("partitioned", datasets.lineitem, 100, 100, partition_by_year="l_shipdate"),
        Case("wide", datasets.wide, 200, 200, scan=SPARSE_SUMMARY, has_booleans=True),
        Case("nested", datasets.nested, 300, 300, scan=SALES_BY_CITY),
        Case(
            "lineitem-sf10",
            partial(datasets.lineitem, scale=10),
            10_000,
            100,
            peers_by_default=False,
        ),
    ]
}
