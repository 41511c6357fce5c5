"""Runs bergsql and a job's peers in turn, each on a pristine copy of the input."""

import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bench import rows
from bench.cases import TABLE, ZSTD_LEVEL
from bench.checks import Outcome, Output
from bench.contenders import DUCKDB, OURS, SPARK, new_process, peak_memory, time_until_synced
from bench.inputs import Input
from bench.jobs import TRINO, Job
from testbed import trino
from testbed.bergsql import Bergsql
from testbed.spark import jvm_pid, open_spark

# A peer's first runs of a job are not counted, until they number this many or took this long.
WARM_UP_RUNS = {DUCKDB: 1, SPARK: 5, TRINO: 10}
WARM_UP_SECONDS = {DUCKDB: 0, SPARK: 5, TRINO: 15}
# A run this long, in a JVM that has worked before, is mostly compiled code. It counts at once.
LONG_RUN_SECONDS = 10
# A peer stops repeating a job when its counted runs have taken this long.
PATIENCE_SECONDS = 15


@dataclass
class JobResult:
    """One program's counted runs of one job. The output is that of the first."""

    output: Output | None
    times: list[float] = field(default_factory=list)
    peak_memory: int = 0

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


class Programs(ExitStack):
    """Starts each peer at its first use, and keeps it warm from job to job."""

    def __init__(self, binary: Path, peers: list[str] | None) -> None:
        super().__init__()
        self.binary = binary
        self.peers = peers if peers is not None else [DUCKDB, SPARK, TRINO]
        self.used: set[str] = set()
        if TRINO in self.peers and not trino.is_installed():
            print(trino.MISSING, file=sys.stderr)
            self.peers.remove(TRINO)

    def run(self, name: str, job: Job, source: Input) -> Outcome:
        lay_out(job, source)
        self.used.add(name)
        if name == OURS:
            return _bergsql(Bergsql(self.binary, source.warehouse, job.options), job.statement)
        statement = job.peers[name].statement
        if name == DUCKDB:
            return self._worker.submit(_duckdb, source, statement).result()
        if name == TRINO:
            return _trino(self._trino, source, statement)
        return _spark(source, statement)

    @cached_property
    def _worker(self) -> ProcessPoolExecutor:
        return self.enter_context(new_process())

    @cached_property
    def _trino(self) -> trino.Trino:
        return self.enter_context(trino.start())


def lay_out(job: Job, source: Input) -> None:
    source.restore()
    if job.properties:
        with source.table().transaction() as transaction:
            transaction.set_properties(job.properties)


def measure(job: Job, source: Input, programs: Programs, repeats: int) -> dict[str, JobResult]:
    source.fill_page_cache()
    results = {}
    for name in [OURS, *(peer for peer in job.peers if peer in programs.peers)]:
        outcome = _first_counted_run(name, job, source, programs)
        results[name] = JobResult(job.check(source, outcome))
        _record(job, results[name], outcome)
    for _ in range(repeats - 1):
        for name, result in results.items():
            if name == OURS or sum(result.times) < PATIENCE_SECONDS:
                _record(job, result, programs.run(name, job, source))
    source.restore()
    return results


def _first_counted_run(name: str, job: Job, source: Input, programs: Programs) -> Outcome:
    spent = 0.0
    for _ in range(WARM_UP_RUNS.get(name, 0)):
        has_worked = name in programs.used
        outcome = programs.run(name, job, source)
        if has_worked and outcome.seconds > LONG_RUN_SECONDS:
            return outcome
        if (spent := spent + outcome.seconds) > WARM_UP_SECONDS[name]:
            break
    return programs.run(name, job, source)


def _record(job: Job, result: JobResult, outcome: Outcome) -> None:
    print(f"{job.name}: {outcome.program} {outcome.seconds:.2f} s", file=sys.stderr)
    result.times.append(outcome.seconds)
    result.peak_memory = max(result.peak_memory, outcome.peak_memory)


def _bergsql(bergsql: Bergsql, statement: str) -> Outcome:
    os.sync()
    start = time.perf_counter()
    answer, peak = bergsql.sql_and_peak_memory(statement)
    return Outcome(OURS, time.perf_counter() - start, peak, answer)


def _spark(source: Input, statement: str) -> Outcome:
    spark = open_spark(source.warehouse)
    # Connects to the catalog before the clock starts.
    spark.sql(f"DESCRIBE TABLE {TABLE}").collect()
    seconds = time_until_synced(source.warehouse, lambda: spark.sql(statement))
    return Outcome(SPARK, seconds, peak_memory(jvm_pid()))


def _trino(server: trino.Trino, source: Input, statement: str) -> Outcome:
    with server.borrow(source.table()):
        seconds = time_until_synced(source.warehouse, lambda: server.sql(statement))
    return Outcome(TRINO, seconds, peak_memory(server.pid))


def _duckdb(source: Input, query: str) -> Outcome:
    output = source.folder / "duckdb" / "copy.parquet"
    output.parent.mkdir()
    copy = (
        f"COPY ({query.format(table=rows.parquet_source(source.files))}) TO '{output}'"
        f" (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL {ZSTD_LEVEL})"
    )
    with rows.connect() as connection:
        seconds = time_until_synced(output.parent, lambda: connection.execute(copy))
    return Outcome(DUCKDB, seconds, peak_memory(os.getpid()), loose_files=[output])
