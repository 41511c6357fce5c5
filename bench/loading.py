"""Times loading TPC-H lineitem from CSV and JSON Lines into an empty table."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
from pyiceberg.transforms import YearTransform

from bench import datasets, rows
from bench.cases import NAMESPACE, TABLE, ZSTD_LEVEL
from bench.contenders import DUCKDB, OURS, SPARK, new_process, peak_memory, time_until_synced
from bench.stream import POSTGRES, POSTGRES_TYPES
from testbed import CACHE, postgres
from testbed.bergsql import Bergsql
from testbed.spark import jvm_pid, open_spark
from testbed.warehouse import files_under, live_paths, open_catalog

PYICEBERG = "pyiceberg"
PEERS = [PYICEBERG, DUCKDB, SPARK]
INGEST = "bergsql ingest"


@dataclass(frozen=True)
class Loading:
    name: str
    format: str
    # The speed that is wanted against each peer, if any is.
    targets: dict[str, int | None]
    is_partitioned: bool = False
    scale: int = 1


UNTARGETED: dict[str, int | None] = dict.fromkeys(PEERS)
CASES = {
    case.name: case
    for case in (
        Loading("csv", "csv", {PYICEBERG: 2, DUCKDB: 1, SPARK: 5, INGEST: None}),
        Loading("jsonl", "json", UNTARGETED),
        Loading("csv-partitioned", "csv", UNTARGETED, is_partitioned=True),
        Loading("csv-psql", "csv", {POSTGRES: 2}),
        Loading("csv-sf10", "csv", {}, scale=10),
    )
}


@dataclass(frozen=True)
class Load:
    seconds: float
    peak_memory: int | None
    files: list[Path]


@dataclass
class LoadingResult:
    times: list[float] = field(default_factory=list)
    peak_memory: int = 0
    size: int = 0

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


Contender = Callable[[Loading, Path], Load]


@cache
def _schema() -> pa.Schema:
    [piece] = datasets.lineitem(1, 0.001)
    return pa.schema((column.name, column.type) for column in piece.schema)


def _columns() -> dict[str, str]:
    return {column.name: POSTGRES_TYPES[column.type] for column in _schema()}


def source(case: Loading) -> Path:
    """DuckDB writes it, so that only values with a comma have quotes."""
    path = CACHE / "bench" / f"lineitem-sf{case.scale}.{case.format}"
    if not path.exists():
        print(f"Writing {path.name}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        pieces = datasets.lineitem(4 * case.scale, case.scale)
        batches = (batch for piece in pieces for batch in piece.cast(_schema()).to_batches())
        with rows.connect() as connection:
            connection.register("lineitem", pa.RecordBatchReader.from_batches(_schema(), batches))
            connection.execute(f"COPY lineitem TO '{path}.part' (FORMAT {case.format})")
        Path(f"{path}.part").rename(path)
    return path


def _typed(case: Loading) -> str:
    """The source, as DuckDB reads it."""
    header = ", header = true" if case.format == "csv" else ""
    return f"read_{case.format}('{source(case)}', columns = {_columns()}{header})"


def measure(
    case: Loading, binary: Path, peers: list[str] | None, repeats: int
) -> dict[str, LoadingResult]:
    wanted = rows.fingerprint(_typed(case))
    with ExitStack() as running:

        def apart(function: Contender) -> Contender:
            worker = running.enter_context(new_process())
            return lambda case, folder: worker.submit(function, case, folder).result()

        everyone: dict[str, Contender] = {
            OURS: partial(_psql if POSTGRES in case.targets else _copy_into, binary),
            INGEST: partial(_ingest, binary),
            PYICEBERG: apart(_pyiceberg),
            DUCKDB: apart(_duckdb),
            SPARK: _spark,
            POSTGRES: _postgres,
        }
        names = [n for n in case.targets if peers is None or n in peers or n not in PEERS]
        results = {name: LoadingResult() for name in [OURS, *names]}
        # The first round warms the page cache and the peers, and has its rows checked.
        for is_counted in [False, *[True] * repeats]:
            for name, result in results.items():
                folder = Path(tempfile.mkdtemp(dir=CACHE / "bench"))
                _create(case, folder)
                load = everyone[name](case, folder)
                print(f"{case.name}: {name} {load.seconds:.2f} s", file=sys.stderr)
                if is_counted:
                    result.times.append(load.seconds)
                    result.peak_memory = max(result.peak_memory, load.peak_memory or 0)
                    result.size = sum(file.stat().st_size for file in load.files)
                elif name != POSTGRES:
                    rows.expect(rows.parquet_source(load.files), wanted, name)
                shutil.rmtree(folder)
        return results


def _create(case: Loading, warehouse: Path) -> None:
    catalog = open_catalog(warehouse)
    catalog.create_namespace(NAMESPACE)
    properties = {
        "write.parquet.compression-codec": "zstd",
        "write.parquet.compression-level": str(ZSTD_LEVEL),
    }
    table = catalog.create_table(TABLE, _schema(), properties=properties)
    if case.is_partitioned:
        with table.update_spec() as spec:
            spec.add_field("l_shipdate", YearTransform())


def _committed(warehouse: Path) -> list[Path]:
    return live_paths(open_catalog(warehouse).load_table(TABLE))


def _timed(work: Callable[[], object]) -> float:
    os.sync()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _copy_into(binary: Path, case: Loading, warehouse: Path) -> Load:
    statement, peaks = f"COPY INTO {TABLE} FROM '{source(case)}'", []
    bergsql = Bergsql(binary, warehouse)
    seconds = _timed(lambda: peaks.append(bergsql.sql_and_peak_memory(statement)[1]))
    return Load(seconds, peaks[0], _committed(warehouse))


def _ingest(binary: Path, case: Loading, warehouse: Path) -> Load:
    ingest = partial(Bergsql(binary, warehouse).run, "ingest", TABLE, str(source(case)))
    return Load(_timed(lambda: ingest().check_returncode()), None, _committed(warehouse))


def _client_copy(url: str, case: Loading) -> float:
    copy = rf"\copy {TABLE} FROM '{source(case)}' CSV HEADER"
    command = ["psql", url, "--no-psqlrc", "--quiet", "--command", copy]
    return _timed(lambda: subprocess.run(command, check=True))


def _psql(binary: Path, case: Loading, warehouse: Path) -> Load:
    with Bergsql(binary, warehouse).serve() as server:
        seconds = _client_copy(server.url, case)
        return Load(seconds, peak_memory(server.process.pid), _committed(warehouse))


def _postgres(case: Loading, _: Path) -> Load:
    columns = ", ".join(f"{name} {kind}" for name, kind in _columns().items())
    with postgres.start() as server, psycopg.connect(server.uri, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {NAMESPACE}; CREATE TABLE {TABLE} ({columns})")
        return Load(_client_copy(server.uri, case), None, [])


def _pyiceberg(case: Loading, warehouse: Path) -> Load:
    table, schema, path = open_catalog(warehouse).load_table(TABLE), _schema(), source(case)

    def read() -> pa.Table:
        if case.format == "csv":
            types = pyarrow.csv.ConvertOptions(column_types=schema)
            return pyarrow.csv.read_csv(path, convert_options=types)
        # This reader has no dates.
        as_read = [(c.name, pa.timestamp("s") if c.type == pa.date32() else c.type) for c in schema]
        options = pyarrow.json.ParseOptions(explicit_schema=pa.schema(as_read))
        return pyarrow.json.read_json(path, parse_options=options).cast(schema)

    seconds = time_until_synced(warehouse, lambda: table.append(read()))
    return Load(seconds, peak_memory(os.getpid()), _committed(warehouse))


def _duckdb(case: Loading, folder: Path) -> Load:
    """With no table format to commit to."""
    output, query = folder / "duckdb", f"FROM {_typed(case)}"
    options = f"FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL {ZSTD_LEVEL}"
    if case.is_partitioned:
        query = f"SELECT *, year(l_shipdate) AS year {query}"
        options += ", PARTITION_BY year"
    output.mkdir()
    with rows.connect() as connection:
        copy = f"COPY ({query}) TO '{output / 'rows'}' ({options})"
        seconds = time_until_synced(output, lambda: connection.execute(copy))
    return Load(seconds, peak_memory(os.getpid()), sorted(files_under(output)))


def _spark(case: Loading, warehouse: Path) -> Load:
    spark = open_spark(warehouse)
    reader = spark.read.schema(spark.table(TABLE).schema).format(case.format)
    frame = reader.load(str(source(case)), header=True)
    seconds = time_until_synced(warehouse, frame.writeTo(TABLE).append)
    return Load(seconds, peak_memory(jvm_pid()), _committed(warehouse))
