"""Builds each case's input once, and lays out a pristine copy of it for every run.

A case's folder holds an Iceberg warehouse and a Delta table made of the same Parquet files.
Iceberg's paths are absolute, so the folder is built, and restored, where it will be used.
"""

import itertools
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.table import Table
from pyiceberg.transforms import YearTransform

from bench import rows
from bench.cases import NAMESPACE, TABLE, TARGET_FILE_BYTES, ZSTD_LEVEL, Case
from testbed import CACHE
from testbed.spark import open_spark
from testbed.warehouse import append_files, files_under, live_paths, open_catalog

PROPERTIES = {
    "write.parquet.compression-codec": "zstd",
    "write.parquet.compression-level": str(ZSTD_LEVEL),
    "write.target-file-size-bytes": str(TARGET_FILE_BYTES),
}
PARTITION_FIELD = "year"


@dataclass(frozen=True)
class Input:
    case: Case
    files: list[Path]
    size: int
    fingerprint: str

    @property
    def folder(self) -> Path:
        return _working(self.case)

    @property
    def warehouse(self) -> Path:
        return self.folder / "warehouse"

    @property
    def delta(self) -> Path:
        return self.folder / "delta"

    def restore(self) -> None:
        """Discards what the last run did. Only the catalog is ever changed in place."""

        def copy(source: str, target: str) -> None:
            (shutil.copy if source.endswith(".db") else os.link)(source, target)

        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(_pristine(self.case), self.folder, copy_function=copy)

    def committed_files(self, table: str = TABLE) -> list[Path]:
        return live_paths(open_catalog(self.warehouse).load_table(table))

    def fill_page_cache(self) -> None:
        for file in files_under(_pristine(self.case)):
            file.read_bytes()


def prepare(case: Case) -> Input:
    """The case's input, built unless the cache holds one made to the same recipe."""
    record = _pristine(case).with_suffix(".json")
    recipe = [str(_working(case)), case.pieces, case.commits, PROPERTIES]
    if not record.exists() or json.loads(record.read_text())["recipe"] != recipe:
        print(f"Building {case.name}", file=sys.stderr)
        record.unlink(missing_ok=True)
        record.write_text(json.dumps({"recipe": recipe, **_build(case)}))
    facts = json.loads(record.read_text())
    return Input(case, [Path(file) for file in facts["files"]], facts["size"], facts["fingerprint"])


def _working(case: Case) -> Path:
    return CACHE / "bench" / "working" / case.name


def _pristine(case: Case) -> Path:
    return CACHE / "bench" / "pristine" / case.name


def _build(case: Case) -> dict[str, object]:
    folder, pristine = _working(case), _pristine(case)
    for stale in (folder, pristine):
        shutil.rmtree(stale, ignore_errors=True)
    files = sorted(live_paths(_write_iceberg(case, folder / "warehouse")), key=os.path.getmtime)
    _link_delta(case, files, folder / "delta")
    facts = {
        "files": [str(file) for file in files],
        "size": sum(file.stat().st_size for file in files),
        "fingerprint": rows.fingerprint(files),
    }
    pristine.parent.mkdir(exist_ok=True)
    folder.rename(pristine)
    return facts


def _write_iceberg(case: Case, warehouse: Path) -> Table:
    catalog = open_catalog(warehouse)
    catalog.create_namespace(NAMESPACE)
    pieces = case.dataset(case.pieces)
    first = next(pieces)
    pieces = itertools.chain([first], pieces)
    table = catalog.create_table(TABLE, first.schema, properties=PROPERTIES)
    if case.partition_by_year:
        with table.update_spec() as spec:
            spec.add_field(case.partition_by_year, YearTransform(), PARTITION_FIELD)
    if case.written_by_spark:
        spark = open_spark(warehouse)
        with tempfile.NamedTemporaryFile(dir=CACHE, suffix=".parquet") as staged:
            for piece in pieces:
                pq.write_table(piece, staged.name)
                spark.read.parquet(staged.name).coalesce(1).writeTo(TABLE).append()
    else:
        for _ in range(case.commits):
            append_files(table, itertools.islice(pieces, case.pieces // case.commits))
    return table


def _link_delta(case: Case, files: list[Path], delta: Path) -> None:
    for file in files:
        folder = delta / file.parent.name if case.partition_by_year else delta
        folder.mkdir(parents=True, exist_ok=True)
        os.link(file, folder / file.name)
    if case.partition_by_year:
        partitions = deltalake.Schema.from_arrow(pa.schema({PARTITION_FIELD: pa.int32()}))
        deltalake.convert_to_deltalake(delta, partition_by=partitions, partition_strategy="hive")
    else:
        deltalake.convert_to_deltalake(delta)
