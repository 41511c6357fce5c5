"""Makes the planner choose each way of rewriting files, and confirms that it did."""

import re

import pyarrow.parquet as pq
from pyiceberg.transforms import IdentityTransform

from lake import Lake
from testbed.warehouse import live_paths

COPY, MERGE, REENCODE = METHODS = ("row-group copy", "page merge", "re-encode")


def optimize_by(lake: Lake, method: str, name: str = "db.t") -> dict[str, bool]:
    """Compacts the table. Says whether any chunks were `copied`, `merged` and `reencoded`."""
    table = lake.table(name)
    if method == COPY:
        # Row groups that are at least half full are worth copying.
        fullest = max(pq.read_metadata(path).row_group(0).num_rows for path in live_paths(table))
        with table.transaction() as transaction:
            transaction.set_properties({"write.parquet.row-group-limit": str(fullest)})
    if method == REENCODE:
        with table.update_sort_order() as order:
            order.asc("id", IdentityTransform())
    plan = str(lake.sql(f"EXPLAIN ANALYZE OPTIMIZE TABLE {name} (MIN_INPUT_FILES = 2)"))
    assert set(re.findall(f"method=({'|'.join(METHODS)})", plan)) == {method}, plan
    assert any(s.summary.operation.value == "replace" for s in table.refresh().snapshots())
    chunks = {
        way: any(float(count) for count in re.findall(rf"{way}_chunks=([\d.]+)", plan))
        for way in ("copied", "merged", "reencoded")
    }
    # A column that does not suit the method falls back on a slower one.
    assert chunks["copied"] == (method == COPY), plan
    assert chunks["merged"] or method != MERGE, plan
    return chunks
