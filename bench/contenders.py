"""The programs that compact a table. Each is timed until its output is on disk."""

import multiprocessing
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import deltalake

from bench.cases import TABLE, TARGET_FILE_BYTES, ZSTD_LEVEL, Case
from bench.inputs import Input
from bench.rows import connect, parquet_source
from testbed.bergsql import Bergsql
from testbed.spark import jvm_pid, open_spark
from testbed.warehouse import files_under

OURS = "bergsql"
DUCKDB = "duckdb"
NATIVE_PEERS = [DUCKDB, "delta-rs"]
SPARK = "spark"
PEERS = [*NATIVE_PEERS, SPARK]
STATEMENT = f"OPTIMIZE TABLE {TABLE}"


@dataclass(frozen=True)
class Compaction:
    seconds: float
    peak_memory: int
    files: list[Path]


Contender = Callable[[Case, Input], Compaction]


def bergsql(binary: Path) -> Contender:
    """The whole process: start, plan, rewrite, sync, commit and exit."""

    def compact(case: Case, source: Input) -> Compaction:
        os.sync()
        start = time.perf_counter()
        _, peak = Bergsql(binary, source.warehouse).sql_and_peak_memory(STATEMENT)
        return Compaction(time.perf_counter() - start, peak, source.committed_files())

    return compact


def peer(name: str, workers: ExitStack) -> Contender:
    """DuckDB and delta-rs each get a process, so that no other's memory counts as theirs."""
    if name == SPARK:
        return _spark
    worker = workers.enter_context(new_process())
    function = {DUCKDB: _duckdb, "delta-rs": _delta}[name]
    return lambda _, source: worker.submit(function, source).result()


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _spark(case: Case, source: Input) -> Compaction:
    spark = open_spark(source.warehouse)
    if case.has_booleans:
        spark.conf.set("spark.sql.iceberg.vectorization.enabled", "false")
    # Connects to the catalog before the clock starts.
    spark.sql(f"DESCRIBE TABLE {TABLE}").collect()
    call = f"CALL system.rewrite_data_files(table => '{TABLE}')"
    seconds = time_until_synced(source.warehouse, lambda: spark.sql(call).collect())
    return Compaction(seconds, peak_memory(jvm_pid()), source.committed_files())


def _duckdb(source: Input) -> Compaction:
    """Given the list of files, and with no table format to read or commit to."""
    output = source.folder / "duckdb"
    output.mkdir()
    partitions = defaultdict(list)
    for file in source.files:
        partitions[file.parent.name].append(file)

    def copy() -> None:
        for name, files in partitions.items():
            connection.execute(
                f"COPY (FROM {parquet_source(files)}) TO '{output / name}' (FORMAT parquet,"
                f" COMPRESSION zstd, COMPRESSION_LEVEL {ZSTD_LEVEL},"
                f" FILE_SIZE_BYTES {TARGET_FILE_BYTES})"
            )

    with connect() as connection:
        seconds = time_until_synced(output, copy)
    return Compaction(seconds, peak_memory(os.getpid()), sorted(files_under(output)))


def _delta(source: Input) -> Compaction:
    def compact() -> None:
        writer = deltalake.WriterProperties(compression="ZSTD", compression_level=ZSTD_LEVEL)
        table = deltalake.DeltaTable(source.delta)
        table.optimize.compact(target_size=TARGET_FILE_BYTES, writer_properties=writer)

    seconds = time_until_synced(source.delta, compact)
    files = [Path(file) for file in deltalake.DeltaTable(source.delta).file_uris()]
    return Compaction(seconds, peak_memory(os.getpid()), files)


def time_until_synced(folder: Path, work: Callable[[], object]) -> float:
    """The time of `work`, plus that of syncing what it added. Finding the files is free."""
    before = files_under(folder)
    os.sync()
    start = time.perf_counter()
    work()
    working = time.perf_counter() - start
    added = files_under(folder) - before
    start = time.perf_counter()
    for path in [*added, *{file.parent for file in added}]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    return working + time.perf_counter() - start


def peak_memory(pid: int) -> int:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024
