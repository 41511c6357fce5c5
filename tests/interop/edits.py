"""Rewrites a table's metadata in place, into forms that no engine in the testbed writes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fastavro

from testbed.warehouse import local_path

Json = dict[str, Any]


@contextmanager
def edited_json(location: str) -> Iterator[Json]:
    path = local_path(location)
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))
    _forget_checksum(path)


@contextmanager
def edited_avro(location: str) -> Iterator[tuple[Json, list[Json]]]:
    """Gives the file's schema and its records."""
    path = local_path(location)
    with path.open("rb") as file:
        reader = fastavro.reader(file)
        records = list(reader)
    schema = json.loads(reader.metadata["avro.schema"])
    yield schema, records
    header = {key: value for key, value in reader.metadata.items() if not key.startswith("avro.")}
    with path.open("wb") as file:
        fastavro.writer(file, schema, records, metadata=header)
    _forget_checksum(path)


def _forget_checksum(path: Path) -> None:
    path.with_name(f".{path.name}.crc").unlink(missing_ok=True)
