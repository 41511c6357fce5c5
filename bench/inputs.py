"""Builds each input once, and lays out a pristine copy of it for every run.

Its folder holds an Iceberg warehouse and, for bin-packing, a Delta table of the same files.
Iceberg's paths are absolute, so the folder is built, and restored, where it will be used.
"""

import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
    name: str
    # The table's data files, their size, and the fingerprint of its rows.
    files: list[Path]
    size: int
    fingerprint: str

    @property
    def folder(self) -> Path:
        return _working(self.name)

    @property
    def warehouse(self) -> Path:
        return self.folder / "warehouse"

    @property
    def delta(self) -> Path:
        return self.folder / "delta"

    def restore(self) -> None:
        """Discards what the last run did. Only the catalog is ever changed in place."""
        _mirror(str(_pristine(self.name)), str(self.folder))

    def table(self, name: str = TABLE) -> Table:
        return open_catalog(self.warehouse).load_table(name)

    def committed_files(self, table: str = TABLE) -> list[Path]:
        return live_paths(self.table(table))

    def fill_page_cache(self) -> None:
        for file in files_under(_pristine(self.name)):
            file.read_bytes()


# Fills a folder, and returns the table's data files and the fingerprint of its rows.
Build = Callable[[Path], tuple[list[Path], str]]


def prepare(case: Case) -> Input:
    return cached(case.name, [case.pieces, case.commits], partial(_build, case))


def cached(name: str, recipe: list[object], build: Build) -> Input:
    """The input of that name, built unless the cache holds one made to the same recipe."""
    folder, pristine = _working(name), _pristine(name)
    record = pristine.with_suffix(".json")
    recipe = [str(folder), *recipe, PROPERTIES]
    if not record.exists() or json.loads(record.read_text())["recipe"] != recipe:
        print(f"Building {name}", file=sys.stderr)
        record.unlink(missing_ok=True)
        for stale in (folder, pristine):
            shutil.rmtree(stale, ignore_errors=True)
        files, fingerprint = build(folder)
        facts = {
            "recipe": recipe,
            "files": [str(file) for file in files],
            "size": sum(file.stat().st_size for file in files),
            "fingerprint": fingerprint,
        }
        pristine.parent.mkdir(exist_ok=True)
        folder.rename(pristine)
        record.write_text(json.dumps(facts))
    saved = json.loads(record.read_text())
    return Input(name, [Path(file) for file in saved["files"]], saved["size"], saved["fingerprint"])


def _working(name: str) -> Path:
    return CACHE / "bench" / "working" / name


def _pristine(name: str) -> Path:
    return CACHE / "bench" / "pristine" / name


def _mirror(source: str, target: str) -> None:
    """Fills `target` with hard links, touching only what differs: there can be 100,000 files."""
    Path(target).mkdir(parents=True, exist_ok=True)
    present = {entry.name: entry for entry in os.scandir(target)}
    for entry in os.scandir(source):
        old, path = present.pop(entry.name, None), f"{target}/{entry.name}"
        if entry.is_dir():
            _mirror(entry.path, path)
        elif old is None or old.inode() != entry.inode():
            if old:
                Path(path).unlink()
            (shutil.copy if entry.name.endswith(".db") else os.link)(entry.path, path)
    for extra in present.values():
        (shutil.rmtree if extra.is_dir() else os.unlink)(extra.path)


def _build(case: Case, folder: Path) -> tuple[list[Path], str]:
    files = sorted(live_paths(_write_iceberg(case, folder / "warehouse")), key=os.path.getmtime)
    _link_delta(case, files, folder / "delta")
    return files, rows.fingerprint(rows.parquet_source(files))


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
