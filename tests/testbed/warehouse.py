"""An embedded warehouse as PyIceberg sees it."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table

CATALOG = "lake"


def database(warehouse: Path) -> Path:
    return warehouse / "catalog.db"


def open_catalog(warehouse: Path) -> SqlCatalog:
    """Opens the warehouse's catalog, creating it if need be."""
    warehouse.mkdir(parents=True, exist_ok=True)
    return SqlCatalog(
        CATALOG, uri=f"sqlite:///{database(warehouse)}", warehouse=f"file://{warehouse}"
    )


def append_files(table: Table, pieces: Iterable[pa.Table]) -> None:
    """Does what `Table.append` does for each piece, but in a single commit."""
    written = (_dataframe_to_data_files(table.metadata, piece, table.io) for piece in pieces)
    commit_files(table, itertools.chain.from_iterable(written))


def commit_files(table: Table, files: Iterable[DataFile]) -> None:
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        for file in files:
            append.append_data_file(file)


def local_path(location: str) -> Path:
    """Iceberg locations are not URLs: percent signs in them are part of the name."""
    return Path("/" + location.removeprefix("file:").lstrip("/"))


def live_files(table: Table) -> list[DataFile]:
    """The data and delete files of the newest committed snapshot, repeats included."""
    snapshot = table.refresh().current_snapshot()
    return [
        entry.data_file
        for manifest in (snapshot.manifests(table.io) if snapshot else [])
        for entry in manifest.fetch_manifest_entry(table.io)
    ]


def live_paths(table: Table) -> list[Path]:
    return [local_path(file.file_path) for file in live_files(table)]


def files_under(folder: Path) -> set[Path]:
    return {path for path in folder.rglob("*") if path.is_file()}
