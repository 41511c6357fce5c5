"""What the maintenance tests share. Their `db.t` has the columns of `samples.events`."""

import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from lake import Lake
from samples import EVENT_COLUMNS, events, insert_events
from testbed.equality import EqualityWriter
from testbed.warehouse import files_under, local_path
from values import Row, from_arrow

# PyIceberg cannot read equality deletes.
READERS = ("spark", "bergsql")
MERGE_ON_READ = {f"write.{verb}.mode": "merge-on-read" for verb in ("delete", "update", "merge")}
# Each kind of delete, and a format version that has it.
DELETE_KINDS = {"position": 2, "vector": 3, "equality": 2}


def create(lake: Lake, version: int = 2, by: str = "", properties: Row | None = None) -> None:
    """Spark creates the table, merge-on-read if its version allows."""
    chosen = {"format-version": version} | (MERGE_ON_READ if version > 1 else {})
    pairs = ", ".join(f"'{k}' = '{v}'" for k, v in (chosen | (properties or {})).items())
    partitioning = f"PARTITIONED BY ({by})" if by else ""
    lake.spark_sql(
        f"CREATE TABLE db.t {EVENT_COLUMNS} USING iceberg {partitioning} TBLPROPERTIES ({pairs})"
    )


def append(lake: Lake, *batches: Iterable[int]) -> None:
    """Java commits each batch of events as one file for each partition."""
    writer = EqualityWriter(lake.spark, "db.t")
    for ids in batches:
        writer.append(events(ids))


def delete(lake: Lake, kind: str, ids: Iterable[int]) -> None:
    if kind == "equality":
        EqualityWriter(lake.spark, "db.t").delete(events(ids), ["id"])
    else:
        lake.spark_sql(f"DELETE FROM db.t WHERE id IN ({', '.join(map(str, ids))})")


def paths(lake: Lake, metadata_table: str) -> list[str]:
    """As Spark lists them in `data_files`, `delete_files` or `files`."""
    listed = lake.spark_sql(f"SELECT file_path FROM db.t.{metadata_table}")
    return sorted(row["file_path"] for row in listed)


def age(folder: Path, days: int = 30) -> None:
    then = time.time() - days * 86_400
    for file in files_under(folder):
        os.utime(file, (then, then))


def plant(lake: Lake, name: str) -> Path:
    """Puts a file that no snapshot knows in the table's folder."""
    file = local_path(lake.table().location()) / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(name)
    return file


def assert_spark_carries_on(lake: Lake, expected: pa.Table | list[Row]) -> None:
    """Spark reads the rows, deletes one and adds another, and both engines read the outcome."""
    rows = expected if isinstance(expected, list) else from_arrow(expected)
    lake.assert_rows(rows, engines=["spark"])
    lake.spark_sql(f"DELETE FROM db.t WHERE id = {rows[-1]['id']}", insert_events([-1]))
    lake.assert_rows(rows[:-1] + from_arrow(events([-1])), engines=READERS)


class Saved:
    """A warehouse that is slow to write, and that each test gets back as it was."""

    def __init__(self, lake: Lake) -> None:
        self.binary, self.warehouse = lake.bergsql.binary, lake.warehouse
        self.copy = shutil.copytree(self.warehouse, self.warehouse.with_name("saved"))

    def restore(self) -> Lake:
        shutil.rmtree(self.warehouse)
        shutil.copytree(self.copy, self.warehouse)
        return Lake(self.binary, self.warehouse)
