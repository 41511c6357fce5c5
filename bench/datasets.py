"""The rows of the benchmark's tables, as a stream of pieces that each become one file."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from testbed import CACHE


def lineitem(pieces: int, scale: float = 1) -> Iterator[pa.Table]:
    """TPC-H lineitem in order of its key."""
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        options = [f"--scale-factor={scale}", f"--parts={pieces}", f"--output-dir={folder}"]
        subprocess.run(
            ["tpchgen-cli", "parquet", "--quiet", "--tables=lineitem", *options], check=True
        )
        for part in range(1, pieces + 1):
            piece = pq.read_table(Path(folder, "lineitem", f"lineitem.{part}.parquet"))
            yield piece.cast(pa.schema(_plain(field) for field in piece.schema))


def _plain(field: pa.Field) -> pa.Field:
    """Drops the generator's field id and its view types."""
    kind = pa.string() if pa.types.is_string_view(field.type) else field.type
    return pa.field(field.name, kind, field.nullable)


def wide(pieces: int, rows: int = 5_000) -> Iterator[pa.Table]:
    """A key and 100 columns of five kinds, each between 80% and 99% null."""
    random = np.random.default_rng(1)
    for piece in range(pieces):
        columns = {"id": pa.array(np.arange(piece * rows, (piece + 1) * rows))}
        for group in range(20):
            filled = 0.2 - group / 100
            for name, values in {
                "count": pa.array(random.integers(0, 1_000, rows, dtype=np.int32)),
                "amount": pa.array(random.normal(100, 25, rows).round(2)),
                "flag": pa.array(random.random(rows) < 0.5),
                "label": _words("label", random.integers(0, 50, rows)),
                "token": _words("token", random.integers(0, 2**40, rows)),
            }.items():
                columns[f"{name}_{group}"] = pc.if_else(random.random(rows) < filled, values, None)
        yield pa.table(columns)


def nested(pieces: int, rows: int = 5_000) -> Iterator[pa.Table]:
    """Orders with a struct in a struct, a list of structs and a map."""
    random = np.random.default_rng(2)

    def offsets(longest: int) -> tuple[pa.Array, int]:
        ends = np.cumsum([0, *random.integers(0, longest + 1, rows)], dtype=np.int32)
        return pa.array(ends), int(ends[-1])

    for piece in range(pieces):
        address = pa.StructArray.from_arrays(
            [_words("city", random.integers(0, 500, rows)), random.integers(0, 99_999, rows)],
            ["city", "postcode"],
            mask=pa.array(random.random(rows) < 0.1),
        )
        customer = pa.StructArray.from_arrays(
            [_words("customer", random.integers(0, 100_000, rows)), address], ["name", "address"]
        )
        item_offsets, item_count = offsets(8)
        items = pa.StructArray.from_arrays(
            [
                _words("sku", random.integers(0, 20_000, item_count)),
                random.integers(1, 10, item_count),
                random.uniform(1, 200, item_count).round(2),
            ],
            ["sku", "quantity", "price"],
        )
        tag_offsets, tag_count = offsets(4)
        # Consecutive numbers, so that no map repeats a key.
        keys = _words("key", np.arange(tag_count) % 12)
        values = _words("value", random.integers(0, 200, tag_count))
        yield pa.table(
            {
                "id": np.arange(piece * rows, (piece + 1) * rows),
                "customer": customer,
                "items": pa.ListArray.from_arrays(item_offsets, items),
                "tags": pa.MapArray.from_arrays(tag_offsets, keys, values),
            }
        )


def _words(prefix: str, numbers: object) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "-")
