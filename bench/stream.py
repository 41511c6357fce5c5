"""Times a million rows from `bergsql serve` and from PostgreSQL, to a client that only drains."""

import os
import socket
import statistics
import struct
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from bench import tables
from bench.cases import NAMESPACE, TABLE
from bench.contenders import OURS
from testbed import postgres
from testbed.bergsql import TIMEOUT_SECONDS, Bergsql

NAME = "stream"
POSTGRES = "postgresql"
ROWS = 1_000_000
TARGET = 2
STATEMENTS = {"SELECT": f"SELECT * FROM {TABLE}", "COPY": f"COPY {TABLE} TO STDOUT"}
POSTGRES_TYPES = {
    pa.int32(): "int",
    pa.int64(): "bigint",
    pa.decimal128(15, 2): "numeric(15, 2)",
    pa.date32(): "date",
    pa.string(): "text",
}
READY = b"Z\0\0\0\5I"


@dataclass(frozen=True)
class Drained:
    seconds: float
    client_cpu_seconds: float
    size: int


@dataclass(frozen=True)
class StreamResult:
    runs: list[Drained] = field(default_factory=list)

    @property
    def times(self) -> list[float]:
        return [run.seconds for run in self.runs]

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


# By statement and then by program.
StreamResults = dict[str, dict[str, StreamResult]]


def measure(binary: Path, repeats: int) -> StreamResults:
    source = tables.first_rows(ROWS)
    source.restore()
    with ExitStack() as running:
        ours = running.enter_context(Bergsql(binary, source.warehouse).serve())
        theirs = running.enter_context(postgres.start())
        _fill(theirs.uri, source.files)
        urls = {OURS: ours.url, POSTGRES: theirs.uri}
        clients = {name: running.enter_context(_log_in(url)) for name, url in urls.items()}
        os.sync()
        return {label: _compare(label, clients, repeats) for label in STATEMENTS}


def _compare(
    label: str, clients: dict[str, socket.socket], repeats: int
) -> dict[str, StreamResult]:
    # The run that is not counted keeps its rows, and warms the caches.
    sent = {name: _fingerprint(client, label) for name, client in clients.items()}
    if len(set(sent.values())) > 1:
        raise SystemExit(f"{label} gave different rows: {sent}")
    results = {name: StreamResult() for name in clients}
    for _ in range(repeats):
        for name, client in clients.items():
            results[name].runs.append(_drain(client, label))
            print(f"{NAME}: {label} from {name} {results[name].times[-1]:.2f} s", file=sys.stderr)
    return results


def _fill(uri: str, files: list[Path]) -> None:
    rows = pq.read_table(files)
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(rows, text)
    columns = ", ".join(f"{column.name} {POSTGRES_TYPES[column.type]}" for column in rows.schema)
    with psycopg.connect(uri, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {NAMESPACE}; CREATE TABLE {TABLE} ({columns})")
        with connection.cursor().copy(f"COPY {TABLE} FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write(text.getvalue().to_pybytes())
        # So that no scan has hint bits to write, and nothing goes on in the background.
        connection.execute(f"VACUUM (FREEZE, ANALYZE) {TABLE}")
        connection.execute("CHECKPOINT")


@contextmanager
def _log_in(url: str) -> Iterator[socket.socket]:
    """libpq does the SCRAM exchange, and then hands over its socket."""
    with (
        psycopg.connect(url, autocommit=True, sslmode="disable") as connection,
        socket.socket(fileno=os.dup(connection.fileno())) as client,
    ):
        client.settimeout(TIMEOUT_SECONDS)
        yield client


def _drain(client: socket.socket, label: str, kept: bytearray | None = None) -> Drained:
    """Reads up to the end of the answer, and looks only at its command tag."""
    query = STATEMENTS[label].encode() + b"\0"
    ending = f"{label} {ROWS}\0".encode() + READY
    buffer, tail, size = memoryview(bytearray(2**20)), b"", 0
    start, cpu_start = time.perf_counter(), time.thread_time()
    client.sendall(b"Q" + struct.pack("!i", len(query) + 4) + query)
    while not tail.endswith(READY) and (count := client.recv_into(buffer)):
        size += count
        tail = (tail + buffer[:count][-200:])[-200:]
        if kept is not None:
            kept += buffer[:count]
    drained = Drained(time.perf_counter() - start, time.thread_time() - cpu_start, size)
    if not tail.endswith(ending):
        raise SystemExit(f"{label} ended with {tail!r}")
    return drained


def _fingerprint(client: socket.socket, label: str) -> str:
    """The count of the rows and the sum of their checksums, which no order of rows changes."""
    answer = bytearray()
    _drain(client, label, answer)
    position = count = digest = 0
    while position < len(answer):
        kind, length = struct.unpack_from("!ci", answer, position)
        if kind in (b"D", b"d"):
            count += 1
            digest += zlib.crc32(answer[position : position + 1 + length])
        position += 1 + length
    if count != ROWS:
        raise SystemExit(f"{label} sent {count} rows, but should have sent {ROWS}")
    return f"{count} rows with hash {digest}"
