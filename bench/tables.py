"""The tables that the jobs work on, each built on first use."""

import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from pyiceberg.manifest import DataFileContent
from pyiceberg.table import Table

from bench import datasets, inputs, rows
from bench.cases import CASES, NAMESPACE, TABLE
from bench.histories import History
from bench.inputs import PROPERTIES, Input
from testbed.equality import EqualityWriter
from testbed.spark import open_spark
from testbed.warehouse import append_files, files_under, live_paths, local_path, open_catalog

KEY = ["l_orderkey", "l_linenumber"]
PERCENTS = [1, 30]
ONE_MORE = "(l_quantity + 1)::DECIMAL(15, 2) AS l_quantity"
DELETED_PERCENT = 5
ORPHAN = "orphan"
# The fingerprint of a table whose data files no job may change.
UNREAD = ""


def scattered(percent: int) -> str:
    """Selects that share of lineitem's rows, evenly over its files and pages."""
    return f"l_partkey % 100 < {percent}"


def upserts(percent: int) -> str:
    return f"{NAMESPACE}.upserts_{percent}"


def upserted_rows(percent: int, source: str) -> str:
    """New versions of that share of the rows, and a tenth as many rows with new keys."""
    return f"""
        SELECT * REPLACE ({ONE_MORE}) FROM {source} WHERE {scattered(percent)}
        UNION ALL
        SELECT * REPLACE (l_orderkey + 100000000 AS l_orderkey) FROM {source}
        WHERE l_partkey % 1000 < {percent}
    """


def many_commits() -> Input:
    return inputs.prepare(CASES["lineitem-1000"])


def twelve_files() -> Input:
    return inputs.prepare(CASES["lineitem-12"])


def first_rows(count: int) -> Input:
    def build(folder: Path) -> tuple[list[Path], str]:
        # Scale 1 has about six million rows.
        [piece] = datasets.lineitem(1, scale=count / 5_000_000)
        files = live_paths(_load(folder, iter([piece.slice(0, count)])))
        return files, rows.fingerprint(rows.parquet_source(files))

    return inputs.cached(f"first-rows-{count}", [], build)


def with_upsert_sources() -> Input:
    def build(folder: Path) -> tuple[list[Path], str]:
        table = _load(folder, datasets.lineitem(12))
        files = live_paths(table)
        source = rows.parquet_source(files)
        for percent in PERCENTS:
            changes = rows.connect().sql(upserted_rows(percent, source)).to_arrow_table()
            other = table.catalog.create_table(upserts(percent), table.schema())
            other.append(changes.cast(table.schema().as_arrow()))
        return files, rows.fingerprint(source)

    return inputs.cached("upsert-sources", [PERCENTS], build)


def with_position_deletes() -> Input:
    def build(folder: Path) -> tuple[list[Path], str]:
        table = _load(folder, datasets.lineitem(1_000))
        files = sorted(live_paths(table), key=os.path.getmtime)
        spark = open_spark(folder / "warehouse")
        spark.sql(f"ALTER TABLE {TABLE} SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')")
        spark.sql(f"DELETE FROM {TABLE} WHERE {scattered(DELETED_PERCENT)}")
        assert len(rows.paths_by_content(table)[DataFileContent.POSITION_DELETES]) == len(files)
        kept = f"(FROM {rows.parquet_source(files)} WHERE NOT {scattered(DELETED_PERCENT)})"
        return files, rows.fingerprint(kept)

    return inputs.cached("position-deletes", [DELETED_PERCENT], build)


def with_equality_deletes(keys: int) -> Input:
    def build(folder: Path) -> tuple[list[Path], str]:
        table = _load(folder, datasets.lineitem(12))
        files = live_paths(table)
        source = rows.parquet_source(files)
        deleted = _sample(source, keys).select(KEY)
        EqualityWriter(open_spark(folder / "warehouse"), TABLE).delete(deleted, KEY)
        return files, rows.fingerprint(without_sample(source, keys))

    return inputs.cached(f"equality-deletes-{keys}", [], build)


def with_upserts(commits: int, rows_per_commit: int) -> Input:
    def build(folder: Path) -> tuple[list[Path], str]:
        table = _load(folder, datasets.lineitem(12))
        source = rows.parquet_source(live_paths(table))
        count = commits * rows_per_commit
        changed = _sample(f"(SELECT * REPLACE ({ONE_MORE}) FROM {source})", count)
        writer = EqualityWriter(open_spark(folder / "warehouse"), TABLE)
        for start in range(0, count, rows_per_commit):
            writer.upsert(changed.slice(start, rows_per_commit), KEY)
        expected = f"""(
            SELECT * REPLACE ({ONE_MORE}) FROM ({_shuffled(source)} LIMIT {count})
            UNION ALL FROM {without_sample(source, count)}
        )"""
        return rows.paths_by_content(table)[DataFileContent.DATA], rows.fingerprint(expected)

    return inputs.cached("upsert-commits", [commits, rows_per_commit], build)


def larger_than(arrow_bytes: int) -> Input:
    scale = 4.3

    def build(folder: Path) -> tuple[list[Path], str]:
        sizes = []

        def weighed() -> Iterator[pa.Table]:
            for piece in datasets.lineitem(50, scale):
                sizes.append(piece.nbytes)
                yield piece

        files = live_paths(_load(folder, weighed()))
        assert sum(sizes) >= arrow_bytes, sum(sizes)
        return files, rows.fingerprint(rows.parquet_source(files))

    return inputs.cached("larger-than-memory", [scale, arrow_bytes], build)


def with_snapshots(count: int) -> Input:
    def build(folder: Path) -> tuple[list[Path], str]:
        history = _start_history(folder)
        for _ in range(count - 1):
            history.append(files=1)
        history.commit()
        return live_paths(history.table), UNREAD

    return inputs.cached(f"snapshots-{count}", [], build)


def with_orphans(commits: int, files_per_commit: int, orphans: int) -> Input:
    def build(folder: Path) -> tuple[list[Path], str]:
        history = _start_history(folder)
        for _ in range(commits):
            history.append(files_per_commit)
        history.commit()
        for number in range(orphans):
            history.copy_data_file(ORPHAN, number)
        month_ago = time.time() - 30 * 86_400
        for file in files_under(local_path(history.table.location())):
            os.utime(file, (month_ago, month_ago))
        return live_paths(history.table), UNREAD

    return inputs.cached("orphans", [commits, files_per_commit, orphans], build)


def without_sample(source: str, count: int) -> str:
    """The source of the rows whose keys `_sample` does not take."""
    key = ", ".join(KEY)
    sampled = f"SELECT {key} {_shuffled(source)} LIMIT {count}"
    return f"(FROM {source} ANTI JOIN ({sampled}) USING ({key}))"


def _shuffled(source: str) -> str:
    key = ", ".join(KEY)
    return f"FROM {source} ORDER BY hash({key}), {key}"


def _sample(source: str, count: int) -> pa.Table:
    return rows.connect().sql(f"{_shuffled(source)} LIMIT {count}").to_arrow_table()


def _start_history(folder: Path) -> History:
    piece = pa.table({"id": range(10), "kind": list("abcdefghij"), "amount": [1.5] * 10})
    return History(_load(folder, iter([piece])))


def _load(folder: Path, pieces: Iterator[pa.Table]) -> Table:
    """PyIceberg writes a file for each piece, in one commit."""
    catalog = open_catalog(folder / "warehouse")
    catalog.create_namespace(NAMESPACE)
    first = next(pieces)
    table = catalog.create_table(TABLE, first.schema, properties=PROPERTIES)
    append_files(table, itertools.chain([first], pieces))
    return table
