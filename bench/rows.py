"""Reads Parquet files with DuckDB, to compare their rows and to time a scan.

A source is whatever can follow FROM.
"""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
from pyiceberg.manifest import DataFileContent
from pyiceberg.table import Table

from testbed.warehouse import live_files, local_path


def parquet_source(files: Sequence[Path]) -> str:
    names = ", ".join("'" + str(file).replace("'", "''") + "'" for file in files)
    return f"read_parquet([{names}], hive_partitioning = false)"


def paths_by_content(table: Table) -> dict[DataFileContent, list[Path]]:
    paths: dict[DataFileContent, list[Path]] = {content: [] for content in DataFileContent}
    for file in live_files(table):
        paths[file.content].append(local_path(file.file_path))
    return paths


def surviving(data: Sequence[Path], position_deletes: Sequence[Path]) -> str:
    """The source of the rows that the position deletes leave."""
    if not position_deletes:
        return parquet_source(data)
    # Joining on a file's number instead of its long name is several times faster.
    names = [file.name for file in data]
    return f"""(
        SELECT kept.* FROM {parquet_source(data)} kept ANTI JOIN (
            SELECT number - 1 AS number, pos FROM {parquet_source(position_deletes)}
            JOIN unnest({names}) WITH ORDINALITY names (name, number)
            ON name = parse_filename(file_path)
        ) gone ON gone.number = kept.file_index::BIGINT AND gone.pos = kept.file_row_number
    )"""


def connect() -> duckdb.DuckDBPyConnection:
    """Without the progress bar, which would land in the report."""
    return duckdb.connect().execute("SET enable_progress_bar = false")


def query(sql: str) -> list[tuple[Any, ...]]:
    with connect() as connection:
        return connection.sql(sql).fetchall()


def fingerprint(source: str) -> str:
    """The row count and the sum of the rows' hashes, which no order of rows changes."""
    [(count, digest)] = query(f"SELECT count(*), sum(hash(*COLUMNS(*))) FROM {source}")
    return f"{count} rows with hash {digest}"


def expect(source: str, wanted: str, writer: str) -> None:
    """Ends the benchmark unless the source has the wanted fingerprint."""
    if (found := fingerprint(source)) != wanted:
        raise SystemExit(f"{writer} left {found}, but should have left {wanted}")


def scan_seconds(scan: str, source: str) -> float:
    """The median of five runs, each of which reads the files again."""
    times = []
    with connect() as connection:
        connection.execute("SET enable_external_file_cache = false")
        for _ in range(5):
            start = time.perf_counter()
            connection.sql(scan.format(table=source)).fetchall()
            times.append(time.perf_counter() - start)
    return statistics.median(times)
