"""Holds a table's Iceberg metrics and Parquet statistics to the values really in its files."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.types import BinaryType, StringType

from testbed.warehouse import live_files, local_path


@dataclass(frozen=True)
class Leaf:
    """The values of one primitive column."""

    field_id: int
    values: pa.Array
    repeated: bool

    def numbers(self) -> list[Any]:
        """The values that bounds cover, in the form that Iceberg stores: no nulls, no NaN."""
        values = self.values.drop_null()
        if isinstance(values, pa.ExtensionArray):
            values = values.storage
        if pa.types.is_temporal(values.type):
            values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
        return [value for value in values.to_pylist() if value == value]

    def has_disputed_order(self) -> bool:
        """Java orders uuids as signed numbers, so no bounds across both halves suit all engines."""
        is_uuid, numbers = self.values.type == pa.uuid(), self.numbers()
        return is_uuid and min(numbers) < b"\x80" <= max(numbers)


def assert_true_metrics(table: Table) -> None:
    files = live_files(table)
    assert files
    for file in files:
        path = local_path(file.file_path)
        parquet = pq.ParquetFile(path, page_checksum_verification=True)
        groups = [parquet.metadata.row_group(n) for n in range(parquet.num_row_groups)]
        assert file.file_size_in_bytes == path.stat().st_size
        assert file.record_count == sum(group.num_rows for group in groups)
        firsts = [group.column(0) for group in groups]
        assert file.split_offsets == [
            c.dictionary_page_offset or c.data_page_offset for c in firsts
        ]
        for leaf in _leaves(parquet.read()):
            _assert_iceberg_metrics(file, leaf, table.schema())
        for number, group in enumerate(groups):
            for column, leaf in enumerate(_leaves(parquet.read_row_group(number))):
                _assert_parquet_statistics(group.column(column), leaf)


def _assert_iceberg_metrics(file: DataFile, leaf: Leaf, schema: Schema) -> None:
    key, numbers = leaf.field_id, leaf.numbers()
    name, kind = schema.find_column_name(key), schema.find_type(key)
    if not leaf.repeated:
        assert file.value_counts[key] == len(leaf.values), name
        assert file.null_value_counts[key] == leaf.values.null_count, name
    if key in (file.nan_value_counts or {}):
        nans = len(leaf.values) - leaf.values.null_count - len(numbers)
        assert file.nan_value_counts[key] == nans, name

    lower, upper = (
        from_bytes(kind, bounds[key]) if key in (bounds or {}) else None
        for bounds in (file.lower_bounds, file.upper_bounds)
    )
    if not numbers or leaf.has_disputed_order():
        assert (lower, upper) == (None, None), name
    elif leaf.repeated or isinstance(kind, StringType | BinaryType):
        # A truncated value of the highest characters has no upper bound.
        assert leaf.repeated or lower is not None, name
        assert lower is None or lower <= min(numbers), name
        assert upper is None or upper >= max(numbers), name
    else:
        assert (lower, upper) == (min(numbers), max(numbers)), name


def _assert_parquet_statistics(chunk: pq.ColumnChunkMetaData, leaf: Leaf) -> None:
    statistics, name, numbers = chunk.statistics, chunk.path_in_schema, leaf.numbers()
    assert statistics is not None, name
    if not leaf.repeated:
        assert statistics.null_count == leaf.values.null_count, name
    if not statistics.has_min_max:
        # Writers may leave out the bounds of long text, and of floats among which is a NaN.
        has_nan = len(numbers) < len(leaf.values) - leaf.values.null_count
        is_text = chunk.physical_type == "BYTE_ARRAY"
        assert not numbers or has_nan or is_text or leaf.has_disputed_order(), name
        return
    lower, upper = statistics.min_raw, statistics.max_raw
    if pa.types.is_decimal(leaf.values.type):
        lower, upper = statistics.min, statistics.max
    if isinstance(numbers[0], str):
        numbers = [text.encode() for text in numbers]
    if chunk.physical_type == "BYTE_ARRAY":
        assert lower <= min(numbers), name
        assert upper >= max(numbers), name
    else:
        assert (lower, upper) == (min(numbers), max(numbers)), name


def _leaves(rows: pa.Table) -> Iterator[Leaf]:
    for field, column in zip(rows.schema, rows.columns, strict=True):
        yield from _descend(field, column.combine_chunks(), repeated=False)


def _descend(field: pa.Field, values: pa.Array, repeated: bool) -> Iterator[Leaf]:
    kind = field.type
    if pa.types.is_struct(kind):
        for child, child_values in zip(kind, values.flatten(), strict=True):
            yield from _descend(child, child_values, repeated)
    elif pa.types.is_map(kind):
        yield from _descend(kind.key_field, values.keys, repeated=True)
        yield from _descend(kind.item_field, values.items, repeated=True)
    elif pa.types.is_nested(kind):
        yield from _descend(kind.value_field, pc.list_flatten(values), repeated=True)
    else:
        yield Leaf(int(field.metadata[b"PARQUET:field_id"]), values, repeated)
