"""Runs pgbench's short queries on many connections, first alone and then beside OPTIMIZE."""

import math
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psycopg

from bench import tables
from bench.cases import NAMESPACE, TABLE
from bench.contenders import STATEMENT
from testbed.bergsql import Bergsql, Server

NAME = "load"
CONNECTIONS = 200
SECONDS = 60
QUERIES_PER_SECOND = 50
SLOWDOWN_TARGET = 5
IDLE, BUSY = "idle", "beside OPTIMIZE"

# A table of their own, so that they read the same files in both phases.
QUERIED = f"{NAMESPACE}.queried"
LAST_KEY = 100_000
# Of each 32 numbers, TPC-H uses the first few as order keys.
PICK_KEY = rf"\set key random(0, {LAST_KEY // 32 - 1}) * 32 + random(1, 7)"
POINT = "point"
# Each with its share, in percent.
QUERIES = {
    POINT: (60, f"SELECT * FROM {QUERIED} WHERE l_orderkey = :key"),
    "aggregate": (
        20,
        f"SELECT l_shipmode, count(*), sum(l_quantity) FROM {QUERIED}"
        " WHERE l_orderkey BETWEEN :key AND :key + 1000 GROUP BY l_shipmode",
    ),
    "catalog": (
        10,
        "SELECT column_name, data_type FROM information_schema.columns"
        f" WHERE table_schema = '{NAMESPACE}' AND table_name = 'queried'",
    ),
    "constant": (10, "SELECT 1"),
}


@dataclass(frozen=True)
class Phase:
    # By query, in seconds from when each was due, so that a stall counts for all whom it delays.
    latencies: dict[str, list[float]]
    # pgbench gives up a connection at its first error.
    errors: int

    def percentile(self, query: str, percent: int) -> float:
        ordered = sorted(self.latencies[query])
        return ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else math.nan


@dataclass(frozen=True)
class LoadResult:
    phases: dict[str, Phase]
    compactions: int
    # The share of the time that OPTIMIZE ran. The rest went to undoing it.
    duty: float


def measure(binary: Path) -> LoadResult:
    source = tables.many_commits()
    source.restore()
    source.fill_page_cache()
    start = source.table().metadata.current_snapshot_id
    undo = [
        f"CALL system.rollback_to_snapshot('{TABLE}', {start})",
        f"VACUUM TABLE {TABLE} EXPIRE SNAPSHOTS OLDER_THAN now() RETAIN_LAST 1",
    ]
    with Bergsql(binary, source.warehouse).serve() as server, ThreadPoolExecutor(1) as worker:
        fill = f"CREATE TABLE {QUERIED} AS SELECT * FROM {TABLE} WHERE l_orderkey <= {LAST_KEY}"
        server.psql(fill, *undo)
        phases = {IDLE: _run_pgbench(server, IDLE)}
        stop = threading.Event()
        compacting = worker.submit(_compact_until, stop, server, undo, len(source.files))
        try:
            phases[BUSY] = _run_pgbench(server, BUSY)
        finally:
            stop.set()
        result = LoadResult(phases, *compacting.result())
    source.restore()
    return result


def _compact_until(
    stop: threading.Event, server: Server, undo: list[str], files: int
) -> tuple[int, float]:
    """Compacts the same small files again and again."""
    times, start = [], time.perf_counter()
    with psycopg.connect(server.url, autocommit=True) as connection:
        while not stop.is_set():
            began = time.perf_counter()
            [(rewritten, *_)] = connection.execute(STATEMENT).fetchall()
            times.append(time.perf_counter() - began)
            if rewritten != files:
                raise SystemExit(f"OPTIMIZE rewrote {rewritten} files of {files}")
            for statement in undo:
                connection.execute(statement)
    return len(times), sum(times) / (time.perf_counter() - start)


def _run_pgbench(server: Server, phase: str) -> Phase:
    print(f"{NAME}: {phase} for {SECONDS} s", file=sys.stderr)
    command = ["pgbench", "--no-vacuum", "--protocol=extended", "--random-seed=1", "--log"]
    command += [f"--client={CONNECTIONS}", f"--time={SECONDS}", f"--rate={QUERIES_PER_SECOND}"]
    with tempfile.TemporaryDirectory() as folder:
        for name, (share, query) in QUERIES.items():
            Path(folder, name).write_text(f"{PICK_KEY}\n{query};\n")
            command.append(f"--file={name}@{share}")
        ended = subprocess.run([*command, server.url], cwd=folder, capture_output=True, text=True)
        errors = len(re.findall(r"client \d+ .*aborted", ended.stderr))
        if ended.returncode and not errors:
            raise SystemExit(f"pgbench failed:\n{ended.stderr}")
        if errors:
            print(ended.stderr, file=sys.stderr)
        [log] = Path(folder).glob("pgbench_log.*")
        lines = [line.split() for line in log.read_text().splitlines()]
    latencies = {
        name: [int(micros) / 1e6 for _, _, micros, script, *_ in lines if int(script) == number]
        for number, name in enumerate(QUERIES)
    }
    return Phase(latencies, errors)
