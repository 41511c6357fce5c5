"""Brings each engine's rows to one Python form, so that they can be compared with `==`."""

import struct
from collections.abc import Iterable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa

Row = dict[str, Any]


def from_arrow(table: pa.Table) -> list[Row]:
    """Maps become dictionaries, and UUIDs text, as they are in SQL."""
    rows = table.to_pylist(maps_as_pydicts="strict")
    return [{k: str(v) if isinstance(v, UUID) else v for k, v in row.items()} for row in rows]


def from_json(rows: list[Row], schema: pa.Schema) -> list[Row]:
    """Reads the output of `--format json` as values of the schema's types."""
    return [_typed(row, pa.struct(schema)) for row in rows]


def by_id(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row["id"])


def _typed(value: Any, kind: pa.DataType) -> Any:
    types = pa.types
    if value is None:
        return None
    if types.is_struct(kind):
        assert list(value) == kind.names
        return {field.name: _typed(value[field.name], field.type) for field in kind}
    if types.is_map(kind):
        # JSON's keys are always text.
        as_key = int if types.is_integer(kind.key_type) else str
        return {as_key(key): _typed(item, kind.item_type) for key, item in value.items()}
    if types.is_list(kind) or types.is_large_list(kind):
        return [_typed(item, kind.value_type) for item in value]
    if types.is_timestamp(kind):
        moment = datetime.fromisoformat(value)
        return moment.astimezone(UTC) if kind.tz else moment
    if types.is_date(kind):
        return date.fromisoformat(value)
    if types.is_time(kind):
        return time.fromisoformat(value)
    if types.is_decimal(kind):
        return Decimal(value)
    if types.is_float32(kind):
        return struct.unpack("f", struct.pack("f", float(value)))[0]
    if types.is_float64(kind):
        return float(value)
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        return bytes.fromhex(value)
    return value
