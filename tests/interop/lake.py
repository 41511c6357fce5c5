"""One warehouse, open in bergsql, PyIceberg and Spark at once."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table
from pyspark.sql import SparkSession

from testbed.bergsql import Bergsql, StatementError
from testbed.spark import open_spark
from testbed.warehouse import append_files, files_under, live_files, local_path, open_catalog
from values import Row, by_id, from_arrow, from_json

ENGINES = ("bergsql", "pyiceberg", "spark")
# PyIceberg runs no SQL, and reads neither equality deletes nor Avro data files.
SQL_ENGINES = ("bergsql", "spark")
Matches = dict[str, list[int]]


class Lake:
    """Methods work on `db.t` unless given a name. Every table has a unique column `id`."""

    def __init__(self, binary: Path, warehouse: Path) -> None:
        self.warehouse = warehouse
        self.bergsql = Bergsql(binary, warehouse)

    @cached_property
    def catalog(self) -> SqlCatalog:
        return open_catalog(self.warehouse)

    @cached_property
    def spark(self) -> SparkSession:
        return open_spark(self.warehouse)

    def sql(self, *statements: str) -> list[Row]:
        return self.bergsql.sql(*statements)

    def spark_sql(self, *statements: str) -> list[Row]:
        """The rows of the last statement."""
        results = [self.spark.sql(statement) for statement in statements]
        return from_arrow(results[-1].toArrow()) if results[-1].columns else []

    def run(self, engine: str, *statements: str) -> list[Row]:
        return self.spark_sql(*statements) if engine == "spark" else self.sql(*statements)

    def ids(self, engine: str, source: str = "db.t") -> list[int]:
        """`source` is whatever follows FROM."""
        return sorted(row["id"] for row in self.run(engine, f"SELECT id FROM {source}"))

    def agreed_rows(self, query: str) -> list[Row]:
        """The rows of a query, for which bergsql and Spark must give the same."""
        theirs = self.spark.sql(query).toArrow()
        rows = by_id(from_arrow(theirs))
        assert by_id(from_json(self.sql(query), theirs.schema)) == rows, query
        return rows

    def head(self, name: str = "db.t") -> int:
        return self.table(name).metadata.current_snapshot_id

    def delete_files(self, name: str = "db.t") -> list[DataFile]:
        return [file for file in live_files(self.table(name)) if file.content != 0]

    def table(self, name: str = "db.t") -> Table:
        return self.catalog.load_table(name)

    def load(self, rows: pa.Table, name: str = "db.t", files: int = 1, **options: Any) -> Table:
        """PyIceberg creates a table and writes the rows to it in one commit."""
        table = self.catalog.create_table(name, rows.schema, **options)
        append_files(table, split(rows, files))
        return table

    def rows(self, engine: str, name: str = "db.t") -> list[Row]:
        query = f"SELECT * FROM {name}"
        if engine == "spark":
            return by_id(self.spark_sql(query))
        if engine == "pyiceberg":
            return by_id(from_arrow(self.table(name).scan().to_arrow()))
        return by_id(from_json(self.sql(query), self.table(name).schema().as_arrow()))

    def assert_rows(
        self, expected: pa.Table | list[Row], name: str = "db.t", engines: Sequence[str] = ENGINES
    ) -> None:
        wanted = by_id(expected if isinstance(expected, list) else from_arrow(expected))
        for engine in engines:
            assert self.rows(engine, name) == wanted, f"as {engine} reads {name}"

    def assert_ids(
        self, expected: Iterable[int], name: str = "db.t", engines: Sequence[str] = ENGINES
    ) -> None:
        wanted = sorted(expected)
        for engine in engines:
            assert [row["id"] for row in self.rows(engine, name)] == wanted, f"in {engine}"

    def matches(self, engine: str, filters: Sequence[str], name: str = "db.t") -> Matches:
        """The ids that each filter selects."""
        if engine == "pyiceberg":
            table = self.table(name)
            scans = {text: table.scan(text, ("id",)).to_arrow() for text in filters}
            return {text: sorted(scan["id"].to_pylist()) for text, scan in scans.items()}
        queries = [f"SELECT {n} AS n, id FROM {name} WHERE {f}" for n, f in enumerate(filters)]
        # Spark pushes each branch's filter down, and one job costs it far less than many.
        found = (
            self.spark_sql(" UNION ALL ".join(queries)) if engine == "spark" else self.sql(*queries)
        )
        return {
            text: sorted(row["id"] for row in found if row["n"] == n)
            for n, text in enumerate(filters)
        }

    def assert_filters(
        self,
        source: pa.Table,
        filters: Sequence[str],
        name: str = "db.t",
        engines: Sequence[str] = ENGINES,
    ) -> None:
        """However an engine prunes, it selects what the filters select from `source`."""
        wanted = duckdb_matches(duckdb.from_arrow(source), filters)
        assert all(wanted.values()), "a filter that selects nothing cannot catch pruning"
        for engine in engines:
            assert self.matches(engine, filters, name) == wanted, f"as {engine} filters {name}"

    def expire(self, name: str = "db.t") -> Row:
        """Expires all but the current snapshot."""
        [result] = self.sql(f"VACUUM TABLE {name} EXPIRE SNAPSHOTS OLDER_THAN now() RETAIN_LAST 1")
        return result

    def files_on_disk(self, name: str = "db.t") -> set[Path]:
        """Without the checksum files that Hadoop puts beside whatever Spark writes."""
        files = files_under(local_path(self.table(name).location()))
        return {file for file in files if file.suffix != ".crc"}

    def reachable_files(self, name: str = "db.t") -> set[Path]:
        return {local_path(location) for location in self.reachable_locations(name)}

    def reachable_locations(self, name: str = "db.t") -> set[str]:
        table = self.table(name)
        locations = {table.metadata_location}
        locations |= {entry.metadata_file for entry in table.metadata.metadata_log}
        for snapshot in table.snapshots():
            locations.add(snapshot.manifest_list)
            for manifest in snapshot.manifests(table.io):
                locations.add(manifest.manifest_path)
                locations |= {
                    e.data_file.file_path for e in manifest.fetch_manifest_entry(table.io)
                }
        return locations

    def assert_tidied(self, name: str = "db.t") -> None:
        """The server deletes the files that it wrote and did not commit."""
        wait_until(lambda: self.files_on_disk(name) == self.reachable_files(name))
        assert self.files_on_disk(name) == self.reachable_files(name)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        before = self.table().metadata_location, self.files_on_disk()
        yield
        assert (self.table().metadata_location, self.files_on_disk()) == before

    def assert_refused(self, statement: str, reason: str) -> None:
        with self.unchanged(), pytest.raises(StatementError, match=reason):
            self.sql(statement)


def wait_until(condition: Callable[[], bool]) -> None:
    """For what the server does in the background. The caller then asserts it, to show why not."""
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


def split(rows: pa.Table, count: int) -> list[pa.Table]:
    """Consecutive pieces of nearly equal length."""
    cuts = [len(rows) * n // count for n in range(count + 1)]
    return [rows[cuts[n] : cuts[n + 1]] for n in range(count)]


def duckdb_matches(relation: duckdb.DuckDBPyRelation, filters: Sequence[str]) -> Matches:
    return {
        text: sorted(id_ for (id_,) in relation.filter(text).select("id").fetchall())
        for text in filters
    }
