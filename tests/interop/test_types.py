"""Every v2 type, written by each engine, is read by the others before and after OPTIMIZE."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from pyiceberg import types

from lake import ENGINES, split
from methods import METHODS, optimize_by
from metrics import assert_true_metrics
from samples import assorted
from testbed.warehouse import append_files

LOW_UUID, HIGH_UUID = "00000000-0000-4000-8000-0000000000ff", "f79c3e09-677c-4bbd-a479-3f349cb785e7"

# Each column's SQL type, and two values: as a literal in both dialects, and as read back.
COLUMNS = {
    "flag": ("BOOLEAN", ("false", False), ("true", True)),
    "small": ("INT", ("-2147483648", -(2**31)), ("2147483647", 2**31 - 1)),
    "large": ("BIGINT", ("-9223372036854775807", 1 - 2**63), ("9223372036854775807", 2**63 - 1)),
    "single": ("FLOAT", ("-1.5", -1.5), ("0.25", 0.25)),
    "measure": ("DOUBLE", ("-1e300", -1e300), ("0.1", 0.1)),
    **{
        f"price{digits}": (
            f"DECIMAL({digits}, 2)",
            ("-1.28", Decimal("-1.28")),
            (f"CAST('{largest}' AS DECIMAL({digits}, 2))", Decimal(largest)),
        )
        for digits in (9, 18, 38)
        for largest in ["9" * (digits - 2) + ".99"]
    },
    "day": (
        "DATE",
        ("DATE '1969-12-31'", date(1969, 12, 31)),
        ("DATE '9999-12-31'", date(9999, 12, 31)),
    ),
    "wall": (
        "TIMESTAMP",
        ("TIMESTAMP '1969-12-31 23:59:59.999999'", datetime(1969, 12, 31, 23, 59, 59, 999_999)),
        ("TIMESTAMP '2024-02-29 12:00:00'", datetime(2024, 2, 29, 12)),
    ),
    "moment": (
        "TIMESTAMPTZ",
        ("TIMESTAMP '1970-01-01 00:00:00'", datetime(1970, 1, 1, tzinfo=UTC)),
        ("TIMESTAMP '2024-03-01 01:00:00+02:00'", datetime(2024, 2, 29, 23, tzinfo=UTC)),
    ),
    "words": ("STRING", ("''", ""), ("'grün 青 🧊'", "grün 青 🧊")),
    "bytes": ("BINARY", ("X'00'", b"\x00"), ("X'FF01'", b"\xff\x01")),
    "code": ("FIXED(3)", ("X'000102'", b"\x00\x01\x02"), ("X'FFFEFD'", b"\xff\xfe\xfd")),
    "token": ("UUID", (f"'{LOW_UUID}'", LOW_UUID), (f"'{HIGH_UUID}'", HIGH_UUID)),
    "point": (
        "STRUCT<x: INT, tags: ARRAY<STRING>>",
        ("named_struct('x', 1, 'tags', array('a', NULL))", {"x": 1, "tags": ["a", None]}),
        ("named_struct('x', CAST(NULL AS INT), 'tags', array('b'))", {"x": None, "tags": ["b"]}),
    ),
    "grid": (
        "ARRAY<ARRAY<BIGINT>>",
        ("array(array(1, 2), array(3))", [[1, 2], [3]]),
        ("array(array(4))", [[4]]),
    ),
    "scores": (
        "MAP<STRING, INT>",
        ("map_of(array('a', 'b'), array(1, NULL))", {"a": 1, "b": None}),
        ("map_of(array('c'), array(3))", {"c": 3}),
    ),
}
ROWS = [
    *({"id": n} | {name: column[n][1] for name, column in COLUMNS.items()} for n in (1, 2)),
    {"id": 3} | dict.fromkeys(COLUMNS),
]


def inserts(array, map_of):
    """One INSERT for each row, given a dialect's names for two functions."""
    literals = [[column[n][0] for column in COLUMNS.values()] for n in (1, 2)]
    for id_, row in enumerate([*literals, ["NULL"] * len(COLUMNS)], start=1):
        values = ", ".join(row).replace("array(", f"{array}(").replace("map_of(", f"{map_of}(")
        yield f"INSERT INTO db.t VALUES ({id_}, {values})"


def write_with_pyiceberg(lake):
    rows = [row | {"token": row["token"] and UUID(row["token"]).bytes} for row in ROWS]
    table = lake.table()
    append_files(table, split(pa.Table.from_pylist(rows, table.schema().as_arrow()), len(rows)))


WRITERS = {
    "bergsql": lambda lake: lake.sql(*inserts("make_array", "map")),
    "pyiceberg": write_with_pyiceberg,
    "spark": lambda lake: lake.spark_sql(*inserts("array", "map_from_arrays")),
}


def create_table(lake):
    columns = ", ".join(f"{name} {column[0]}" for name, column in COLUMNS.items())
    lake.sql(f"CREATE TABLE db.t (id INT NOT NULL, {columns})")


def test_sql_type_names_become_the_iceberg_types(lake):
    create_table(lake)
    fields = lake.table().schema().fields
    assert [field.required for field in fields] == [True] + [False] * len(COLUMNS)
    assert "; ".join(str(f.field_type) for f in fields if f.field_type.is_primitive) == (
        "int; boolean; int; long; float; double; decimal(9, 2); decimal(18, 2); decimal(38, 2); "
        "date; timestamp; timestamptz; string; binary; fixed[3]; uuid"
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("writer", ENGINES)
def test_every_type_is_read_by_all_before_and_after_compaction(lake, writer, method):
    create_table(lake)
    WRITERS[writer](lake)
    lake.assert_rows(ROWS)
    optimize_by(lake, method)
    lake.assert_rows(ROWS)
    assert_true_metrics(lake.table())
    filters = {f"token = '{HIGH_UUID}'": [2], f"token = '{LOW_UUID}'": [1]}
    for engine in ("bergsql", "spark"):
        assert lake.matches(engine, list(filters)) == filters, engine


@pytest.mark.parametrize("method", METHODS)
def test_time_columns_which_spark_lacks_are_shared_with_pyiceberg(lake, method):
    lake.sql("CREATE TABLE db.t (id INT, clock TIME)", "INSERT INTO db.t VALUES (0, '00:00:01')")
    table = lake.table()
    assert table.schema().find_type("clock") == types.TimeType()
    rows = [{"id": n, "clock": clock} for n, clock in enumerate([time(0, 0, 1), time.max, None])]
    table.append(pa.Table.from_pylist(rows[1:], table.schema().as_arrow()))
    lake.assert_rows(rows, engines=["bergsql", "pyiceberg"])
    optimize_by(lake, method)
    lake.assert_rows(rows, engines=["bergsql", "pyiceberg"])
    assert_true_metrics(table)


def test_create_table_as_select_keeps_types_and_values(lake):
    rows = assorted(500)
    source = lake.load(rows, "db.source")
    lake.sql("CREATE TABLE db.t AS SELECT * FROM db.source")
    assert lake.table().schema().as_arrow().types == source.schema().as_arrow().types
    lake.assert_rows(rows)
    assert_true_metrics(lake.table())
