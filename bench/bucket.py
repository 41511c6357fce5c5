"""The table of `lineitem-1000` in an S3 bucket, with its catalog in a local SQLite file."""

import json
import os
import shutil
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import fastavro
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

from bench import inputs, tables
from bench.cases import TABLE
from bench.inputs import Input
from testbed.s3 import BUCKET, S3
from testbed.warehouse import CATALOG, database, files_under, local_path

ROOT = f"s3://{BUCKET}"
ORPHANS = 1_000
KEYS_PER_DELETE = 1_000

Record = dict[str, Any]


class Bucket:
    """Reaches the server directly, so that no proxy counts or delays the setting up."""

    def __init__(self, server: S3, source: Input) -> None:
        self.server, self.source = server, source
        source.restore()
        folder = _objects(source.folder)
        self.pristine = {f"{ROOT}/{file.relative_to(folder)}": file for file in files_under(folder)}
        self.data_files = {f"{ROOT}/{file.relative_to(folder)}" for file in source.files}

    def properties(self, endpoint: str) -> dict[str, str]:
        uri = f"sqlite:///{database(self.source.warehouse)}"
        storage = self.server.storage_properties | {"s3.endpoint": endpoint}
        return {"uri": uri, "warehouse": ROOT, **storage}

    def table(self) -> Table:
        return SqlCatalog(CATALOG, **self.properties(self.server.endpoint)).load_table(TABLE)

    def objects(self) -> set[str]:
        return set(self.server.list(f"{ROOT}/"))

    def restore(self) -> None:
        """Discards what the last run did. No object is ever changed in place."""
        self.source.restore()
        present = self.objects()
        extra = [{"Key": _key(location)} for location in present - self.pristine.keys()]
        for start in range(0, len(extra), KEYS_PER_DELETE):
            batch = {"Objects": extra[start : start + KEYS_PER_DELETE]}
            self.server.client.delete_objects(Bucket=BUCKET, Delete=batch)
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(self._upload, self.pristine.keys() - present))

    def download(self, location: str) -> Path:
        """The copy lasts until the next `restore`."""
        file = self.source.folder / Path(location).name
        self.server.client.download_file(BUCKET, _key(location), str(file))
        return file

    def _upload(self, location: str) -> None:
        self.server.put(location, self.pristine[location].read_bytes())


def prepare() -> Input:
    """The objects to upload. Of the old metadata files it has those that the table still names."""

    def build(folder: Path) -> tuple[list[Path], str]:
        source = tables.many_commits()
        source.restore()
        move = _Move(source.warehouse, _objects(folder))
        table = source.table()
        for file in source.files:
            os.link(file, move.target(str(file)))
        for number in range(ORPHANS):
            move.target(f"{table.location()}/data/{tables.ORPHAN}-{number}.parquet").write_text("x")
        for snapshot in table.snapshots():
            move.manifest_list(snapshot.manifest_list)
        for entry in table.metadata.metadata_log:
            move.metadata(entry.metadata_file)
        move.metadata(table.metadata_location)

        catalog = database(folder / "warehouse")
        catalog.parent.mkdir()
        shutil.copy(database(source.warehouse), catalog)
        with closing(sqlite3.connect(catalog)) as connection, connection:
            location = move.renamed(table.metadata_location)
            connection.execute("UPDATE iceberg_tables SET metadata_location = ?", [location])
        return [move.target(str(file)) for file in source.files], source.fingerprint

    return inputs.cached("lineitem-1000-s3", [ROOT, ORPHANS], build)


class _Move:
    """Copies metadata with its paths changed, which is far quicker than committing it again."""

    def __init__(self, warehouse: Path, objects: Path) -> None:
        self.warehouse, self.objects = warehouse, objects
        self.manifest_lengths: dict[str, int] = {}

    def renamed(self, text: str) -> str:
        return text.replace(f"file://{self.warehouse}", ROOT)

    def target(self, location: str) -> Path:
        file = self.objects / local_path(location).relative_to(self.warehouse)
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    def metadata(self, location: str) -> None:
        self.target(location).write_text(self.renamed(local_path(location).read_text()))

    def manifest_list(self, location: str) -> None:
        for manifest in self._edit(location):
            path = manifest["manifest_path"]
            if path not in self.manifest_lengths:
                for entry in self._edit(path):
                    entry["data_file"]["file_path"] = self.renamed(entry["data_file"]["file_path"])
                self.manifest_lengths[path] = self.target(path).stat().st_size
            manifest["manifest_path"] = self.renamed(path)
            manifest["manifest_length"] = self.manifest_lengths[path]

    def _edit(self, location: str) -> Iterator[Record]:
        """Yields the records of an Avro file, and then writes them as the caller left them."""
        with local_path(location).open("rb") as file:
            reader: Any = fastavro.reader(file)
            records = list(reader)
        yield from records
        schema = json.loads(reader.metadata["avro.schema"])
        header = {k: v for k, v in reader.metadata.items() if not k.startswith("avro.")}
        with self.target(location).open("wb") as file:
            fastavro.writer(file, schema, records, reader.codec, 64_000, header)


def _objects(folder: Path) -> Path:
    return folder / "objects"


def _key(location: str) -> str:
    return location.removeprefix(f"{ROOT}/")
