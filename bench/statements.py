"""Times everyday statements on the 1,000-commit table, from the command line and from psql."""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from bench import rows
from bench.cases import CASES, NAMESPACE, PRICING_SUMMARY, TABLE
from bench.inputs import Input
from testbed.bergsql import Bergsql
from testbed.warehouse import open_catalog

NAME = "statements"
CASE = CASES["lineitem-1000"]
COPY = f"{NAMESPACE}.copied"

# In this order, so that VACUUM finds 1,000 snapshots to expire and their files to delete.
STATEMENTS = {
    "table_history()": f"SELECT * FROM table_history('{TABLE}')",
    "SELECT aggregate": PRICING_SUMMARY.format(table=TABLE),
    "INSERT ... SELECT": f"INSERT INTO {COPY} SELECT * FROM {TABLE}",
    "OPTIMIZE": f"OPTIMIZE TABLE {TABLE}",
    "VACUUM": f"VACUUM TABLE {TABLE} EXPIRE SNAPSHOTS OLDER_THAN now() RETAIN_LAST 1",
}


def measure(source: Input, binary: Path, repeats: int) -> dict[str, dict[str, float]]:
    """Median seconds, by statement and then by client. psql's include its start and log-in."""
    bergsql = Bergsql(binary, source.warehouse)
    rounds = defaultdict(list)
    source.fill_page_cache()
    for _ in range(repeats):
        _reset(source)
        rounds["bergsql -c"].append(_time_statements(source, bergsql.sql))
        _reset(source)
        with bergsql.serve() as server:
            rounds["psql"].append(_time_statements(source, server.psql))
    source.restore()
    return {
        label: {
            client: statistics.median(seconds[label] for seconds in timings)
            for client, timings in rounds.items()
        }
        for label in STATEMENTS
    }


def _reset(source: Input) -> None:
    source.restore()
    catalog = open_catalog(source.warehouse)
    table = catalog.load_table(TABLE)
    catalog.create_table(COPY, table.schema(), properties=table.properties)


def _time_statements(source: Input, send: Callable[[str], object]) -> dict[str, float]:
    seconds = {}
    for label, statement in STATEMENTS.items():
        os.sync()
        start = time.perf_counter()
        send(statement)
        seconds[label] = time.perf_counter() - start
    if any(file.exists() for file in source.files):
        raise SystemExit("OPTIMIZE and VACUUM left some of the small files")
    for writer, table in {"OPTIMIZE": TABLE, "INSERT": COPY}.items():
        rows.expect(rows.parquet_source(source.committed_files(table)), source.fingerprint, writer)
    return seconds
