"""Writes long histories of appends directly, because real commits slow down as history grows.

One real PyIceberg commit is the pattern for every data file, manifest entry and snapshot.
"""

import json
import shutil
from collections.abc import Iterable
from typing import Any

import fastavro
from pyiceberg.table import Table

from testbed.warehouse import local_path

Record = dict[str, Any]

EXISTING = 0
# Java's default `commit.manifest.min-count-to-merge`.
MANIFESTS_TO_MERGE = 100
FOLDERS = 100


class AvroPattern:
    """A file of one record, whose schema and header serve for more files."""

    def __init__(self, location: str) -> None:
        with local_path(location).open("rb") as file:
            reader: Any = fastavro.reader(file)
            [self.record] = reader
        self.schema = fastavro.parse_schema(json.loads(reader.metadata["avro.schema"]))
        self.header = {k: v for k, v in reader.metadata.items() if not k.startswith("avro.")}

    def write(self, location: str, records: Iterable[Record], header: Record | None = None) -> int:
        """Returns the file's length."""
        metadata = self.header | {key: str(value) for key, value in (header or {}).items()}
        with local_path(location).open("wb") as file:
            fastavro.writer(file, self.schema, records, "deflate", 64_000, metadata)
            return file.tell()


class History:
    """Continues an unpartitioned v2 table that has one snapshot of one file."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.metadata = json.loads(local_path(table.metadata_location).read_text())
        [self.head] = self.metadata["snapshots"]
        self.manifest_list = AvroPattern(self.head["manifest-list"])
        self.manifest = AvroPattern(self.manifest_list.record["manifest_path"])
        self.file = self.manifest.record["data_file"]
        self.manifests = [self.manifest_list.record]
        self.existing = [_carried(self.manifest.record, 1)]

    def copy_data_file(self, name: str, number: int) -> str:
        location = f"{self.table.location()}/data/{number % FOLDERS:02}/{name}-{number}.parquet"
        local_path(location).parent.mkdir(exist_ok=True)
        shutil.copyfile(local_path(self.file["file_path"]), local_path(location))
        return location

    def append(self, files: int) -> None:
        """Adds a snapshot, merging the manifests into one when Java would."""
        sequence, snapshot_id = self.head["sequence-number"] + 1, self.head["snapshot-id"] + 1
        first = len(self.existing)
        added = [
            self.manifest.record
            | {
                "snapshot_id": snapshot_id,
                "data_file": self.file | {"file_path": self.copy_data_file("live", number)},
            }
            for number in range(first, first + files)
        ]
        merging = len(self.manifests) + 1 >= MANIFESTS_TO_MERGE
        manifest = self._write_manifest(
            added, self.existing if merging else [], sequence, snapshot_id
        )
        self.manifests = [manifest] if merging else [manifest, *self.manifests]
        self.existing += [_carried(entry, sequence) for entry in added]

        identity = {
            "snapshot-id": snapshot_id,
            "parent-snapshot-id": self.head["snapshot-id"],
            "sequence-number": sequence,
        }
        location = f"{self.table.location()}/metadata/snap-{snapshot_id}.avro"
        self.manifest_list.write(location, self.manifests, identity)
        self.head = self.head | identity
        self.head["timestamp-ms"] += 1
        self.head |= {"manifest-list": location, "summary": self._summary(files)}
        self.metadata["snapshots"].append(self.head)

    def commit(self) -> None:
        """Publishes the whole history in one metadata file."""
        self.metadata["refs"]["main"]["snapshot-id"] = self.head["snapshot-id"]
        self.metadata |= {
            "current-snapshot-id": self.head["snapshot-id"],
            "last-sequence-number": self.head["sequence-number"],
            "last-updated-ms": self.head["timestamp-ms"],
            "snapshot-log": [
                {key: snapshot[key] for key in ("snapshot-id", "timestamp-ms")}
                for snapshot in self.metadata["snapshots"]
            ],
        }
        local_path(self.table.metadata_location).write_text(json.dumps(self.metadata))

    def _write_manifest(
        self, added: list[Record], existing: list[Record], sequence: int, snapshot_id: int
    ) -> Record:
        location = f"{self.table.location()}/metadata/{snapshot_id}-m0.avro"
        pattern: Record = self.manifest_list.record
        return pattern | {
            "manifest_path": location,
            "manifest_length": self.manifest.write(location, added + existing),
            "sequence_number": sequence,
            "min_sequence_number": 1 if existing else sequence,
            "added_snapshot_id": snapshot_id,
            "added_files_count": len(added),
            "existing_files_count": len(existing),
            "added_rows_count": len(added) * self.file["record_count"],
            "existing_rows_count": len(existing) * self.file["record_count"],
        }

    def _summary(self, added: int) -> Record:
        summary = dict(self.head["summary"])
        for prefix, files in {"added": added, "total": len(self.existing)}.items():
            summary[f"{prefix}-data-files"] = str(files)
            summary[f"{prefix}-records"] = str(files * self.file["record_count"])
            summary[f"{prefix}-files-size"] = str(files * self.file["file_size_in_bytes"])
        return summary


def _carried(entry: Record, sequence: int) -> Record:
    return entry | {
        "status": EXISTING,
        "sequence_number": sequence,
        "file_sequence_number": sequence,
    }
