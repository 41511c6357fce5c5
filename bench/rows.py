"""Reads a set of Parquet files with DuckDB, to compare their rows and to time a scan."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import duckdb


def parquet_source(files: Sequence[Path]) -> str:
    names = ", ".join("'" + str(file).replace("'", "''") + "'" for file in files)
    return f"read_parquet([{names}], hive_partitioning = false)"


def fingerprint(files: Sequence[Path]) -> str:
    """The row count and the sum of the rows' hashes, which no order of rows changes."""
    with duckdb.connect() as connection:
        query = f"SELECT count(*), sum(hash(*COLUMNS(*))) FROM {parquet_source(files)}"
        [(count, digest)] = connection.sql(query).fetchall()
    return f"{count} rows with hash {digest}"


def expect(files: Sequence[Path], wanted: str, writer: str) -> None:
    """Ends the benchmark unless the files have the wanted fingerprint."""
    if (found := fingerprint(files)) != wanted:
        raise SystemExit(f"{writer} wrote {found}, but the input has {wanted}")


def scan_seconds(query: str, files: Sequence[Path]) -> float:
    """The median of five runs, each of which reads the files again."""
    times = []
    with duckdb.connect(config={"enable_external_file_cache": False}) as connection:
        for _ in range(5):
            start = time.perf_counter()
            connection.sql(query.format(table=parquet_source(files))).fetchall()
            times.append(time.perf_counter() - start)
    return statistics.median(times)
