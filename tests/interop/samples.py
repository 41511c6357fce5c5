"""Rows for tests to write. The same arguments always give the same rows."""

import random
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa


def events(ids: Iterable[int]) -> pa.Table:
    """`id`, one of three values of `kind`, and an `amount` that is sometimes null."""
    schema = pa.schema({"id": pa.int64(), "kind": pa.string(), "amount": pa.int32()})
    rows = [{"id": n, "kind": "abc"[n % 3], "amount": n * 10 if n % 7 else None} for n in ids]
    return pa.Table.from_pylist(rows, schema)


EVENT_COLUMNS = "(id BIGINT, kind STRING, amount INT)"


def events_csv(ids: Iterable[int], header: bool = True) -> bytes:
    rows = (row.values() for row in events(ids).to_pylist())
    lines = [",".join("" if value is None else str(value) for value in row) for row in rows]
    return "".join(f"{line}\n" for line in ["id,kind,amount"] * header + lines).encode()


def insert_events(ids: Iterable[int], name: str = "db.t") -> str:
    """An INSERT of `events(ids)` that both bergsql and Spark accept."""
    rows = (tuple(row.values()) for row in events(ids).to_pylist())
    return f"INSERT INTO {name} VALUES {', '.join(map(repr, rows)).replace('None', 'NULL')}"


def assorted(count: int) -> pa.Table:
    """Every Parquet physical type, with few and many distinct values, nulls, and nesting."""
    dice = random.Random(count)
    start = datetime(1969, 12, 1, tzinfo=UTC)

    def column(kind: pa.DataType, value: Callable[[int], object], nulls: float = 0.1) -> pa.Array:
        return pa.array([None if dice.random() < nulls else value(n) for n in range(count)], kind)

    def decimal(digits: int) -> pa.Array:
        limit = 10**digits
        return column(
            pa.decimal128(digits, 2), lambda _: Decimal(f"{dice.randrange(1 - limit, limit)}e-2")
        )

    def some(value: Callable[[], object]) -> list[object]:
        return [value() if dice.random() < 0.9 else None for _ in range(dice.randrange(4))]

    point = pa.struct({"x": pa.int32(), "label": pa.string()})
    columns = {
        "id": pa.array(range(count), pa.int64()),
        "flag": column(pa.bool_(), lambda n: n % 200 < 100 or dice.random() < 0.5),
        "small": column(pa.int32(), lambda _: dice.randrange(-5, 5)),
        "large": column(pa.int64(), lambda _: dice.randrange(-(2**63), 2**63)),
        "single": column(pa.float32(), lambda _: dice.randrange(-400, 400) / 4),
        "measure": column(pa.float64(), lambda _: dice.gauss(0, 1e6)),
        "day": column(pa.date32(), lambda n: date(1969, 6, 1) + timedelta(days=n // 20)),
        "moment": column(pa.timestamp("us", "UTC"), lambda n: start + timedelta(minutes=7.1 * n)),
        "price9": decimal(9),
        "price18": decimal(18),
        "price38": decimal(38),
        "colour": column(pa.string(), lambda _: dice.choice(["red", "grün", "青", ""])),
        # Few values, then many: a reader that trusts the dictionary alone misses the later ones.
        "word": column(pa.string(), lambda n: f"word-{n % 5 if n < count // 4 else n:07}", 0),
        "bytes": column(pa.binary(), lambda _: dice.randbytes(dice.randrange(24))),
        "sparse": column(pa.int64(), lambda n: n, nulls=0.99),
        "late": column(pa.string(), lambda n: "here" if n > count * 0.7 else None),
        "absent": column(pa.int32(), lambda _: None),
        "point": column(point, lambda n: {"x": n if n % 3 else None, "label": f"p{n % 9}"}),
        "readings": column(pa.list_(pa.int64()), lambda _: some(lambda: dice.randrange(50))),
        "tags": column(
            pa.map_(pa.string(), pa.string()),
            lambda n: list(zip("abc", some(lambda: f"tag{n % 30}"), strict=False)),
        ),
    }
    rows = pa.table(columns)
    return rows.cast(rows.schema.set(0, pa.field("id", pa.int64(), nullable=False)))
