"""Default values and nanosecond timestamps mean the same to us as to Iceberg's Java library."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from lake import SQL_ENGINES
from layouts import V3_COPY, V3_VECTORS, in_layouts
from samples import insert_events
from testbed.equality import EqualityWriter
from testbed.spark import iceberg_package, java_table
from testbed.warehouse import live_files

TOKEN = "f79c3e09-677c-4bbd-a479-3f349cb785e7"
# Each column's Iceberg type, and its default: for Java, in SQL, and as read back.
DEFAULTS = {
    "flag": ("boolean", True, "true", True),
    "small": ("int", -7, "-7", -7),
    "large": ("long", 2**40, str(2**40), 2**40),
    "single": ("float", 0.25, "0.25", 0.25),
    "measure": ("double", 0.1, "0.1", 0.1),
    "price": ("decimal(9, 2)", Decimal("-1.50"), "-1.5", Decimal("-1.50")),
    "day": ("date", "1969-12-31", "DATE '1969-12-31'", date(1969, 12, 31)),
    "wall": (
        "timestamp",
        "2024-02-29T12:00:00.000001",
        "TIMESTAMP '2024-02-29 12:00:00.000001'",
        datetime(2024, 2, 29, 12, 0, 0, 1),
    ),
    "moment": (
        "timestamptz",
        "2024-03-01T01:00:00+02:00",
        "'2024-03-01 01:00:00+02:00'",
        datetime(2024, 2, 29, 23, tzinfo=UTC),
    ),
    "words": ("string", "grün", "'grün'", "grün"),
    "token": ("uuid", TOKEN, f"'{TOKEN}'", TOKEN),
    "bytes": ("binary", b"\x00\xff", "X'00FF'", b"\x00\xff"),
}


def add_with_java(lake, name, kind, default):
    iceberg = iceberg_package()
    parent, _, name = name.rpartition(".")
    kind = iceberg.types.Types.fromPrimitiveString(kind)
    default = iceberg.expressions.Expressions.lit(default)
    change = java_table(lake.spark, "db.t").updateSchema()
    change.addColumn(parent or None, name, kind, "", default).commit()


@pytest.mark.parametrize("adder", ["bergsql", "java"])
def test_a_default_of_each_type_fills_older_rows_and_omitted_columns(lake, adder):
    lake.spark_sql(V3_COPY.create("(id INT)"), "INSERT INTO db.t VALUES (0)")
    for name, (kind, for_java, in_sql, _) in DEFAULTS.items():
        if adder == "java":
            add_with_java(lake, name, kind, for_java)
        else:
            kind = kind.replace("long", "bigint")
            lake.sql(f"ALTER TABLE db.t ADD COLUMN {name} {kind} DEFAULT {in_sql}")
    lake.sql("INSERT INTO db.t (id) VALUES (1)")
    lake.sql(f"INSERT INTO db.t VALUES (2{', NULL' * len(DEFAULTS)})")
    filled = {name: column[-1] for name, column in DEFAULTS.items()}
    rows = [{"id": 0} | filled, {"id": 1} | filled, {"id": 2} | dict.fromkeys(DEFAULTS)]
    lake.assert_rows(rows, engines=SQL_ENGINES)


@in_layouts(V3_COPY, V3_VECTORS)
def test_filters_and_rewrites_see_the_first_default_and_new_rows_the_latest(lake, layout):
    lake.spark_sql(layout.create(), insert_events(range(4)))
    add_with_java(lake, "level", "int", 5)
    lake.sql(
        "ALTER TABLE db.t ALTER COLUMN level SET DEFAULT 6", "INSERT INTO db.t (id) VALUES (4)"
    )
    lake.spark_sql("INSERT INTO db.t VALUES (5, 'c', 0, DEFAULT)")
    filters = {"level = 5": [0, 1, 2, 3], "level <> 5": [4, 5], "level IS NULL": []}
    assert lake.matches("bergsql", list(filters)) == filters

    lake.sql(
        "DELETE FROM db.t WHERE level IS NULL OR id = 0",
        "UPDATE db.t SET level = DEFAULT WHERE id = 1",
        "ALTER TABLE db.t ALTER COLUMN level DROP DEFAULT",
        "INSERT INTO db.t (id) VALUES (6)",
    )
    rows = lake.agreed_rows("SELECT id, level FROM db.t")
    assert [row["level"] for row in rows] == [6, 5, 5, 6, 6, None]


def test_a_nested_default_fills_only_structs_that_are_there(lake):
    point = "named_struct('x', 1)"
    lake.spark_sql(
        V3_COPY.create("(id INT, s STRUCT<x: INT>, l ARRAY<STRUCT<x: INT>>)"),
        f"INSERT INTO db.t VALUES (0, {point}, array({point}, NULL)), (1, NULL, NULL)",
    )
    add_with_java(lake, "s.y", "int", 2)
    add_with_java(lake, "l.y", "int", 3)
    assert lake.agreed_rows("SELECT * FROM db.t") == [
        {"id": 0, "s": {"x": 1, "y": 2}, "l": [{"x": 1, "y": 3}, None]},
        {"id": 1, "s": None, "l": None},
    ]
    assert lake.sql("SELECT s.y AS y FROM db.t ORDER BY id") == [{"y": 2}, {"y": None}]


def test_an_equality_delete_matches_a_default(lake):
    lake.spark_sql(V3_VECTORS.create("(id INT)"), "INSERT INTO db.t VALUES (0)")
    add_with_java(lake, "level", "int", 5)
    lake.sql("INSERT INTO db.t VALUES (1, 5), (2, NULL)")
    EqualityWriter(lake.spark, "db.t").delete(pa.table({"level": [5]}), ["level"])
    lake.assert_ids([2], engines=SQL_ENGINES)


INSTANTS = [
    "1969-12-31T23:59:59.999999999",
    "1970-01-01T00:00:00.000000001",
    "2024-02-29T12:00:00.123456789",
    "2024-02-29T12:00:00.123456790",
]


def nanoseconds(wall, moment):
    """Each argument is text in ISO form."""
    wall = pa.array(wall).cast(pa.timestamp("ns"))
    moment = pa.array(moment).cast(pa.timestamp("ns", "UTC"))
    return pa.table({"id": pa.array(range(len(wall)), pa.int32()), "wall": wall, "moment": moment})


def test_nanoseconds_are_kept_and_partitioned_as_java_does_it(lake):
    columns = "(id INT, wall TIMESTAMP_NS, moment TIMESTAMPTZ_NS)"
    rows = nanoseconds(INSTANTS, [f"{text}Z" for text in INSTANTS])
    names = ("db.ours", "db.theirs")
    lake.sql(*(V3_COPY.create(columns, "hour(wall), bucket(64, moment)", name) for name in names))
    values = ", ".join(f"({n}, '{text}', '{text}Z')" for n, text in enumerate(INSTANTS))
    lake.sql(f"INSERT INTO db.ours VALUES {values}")
    # Row by row, as PyIceberg cannot group nanoseconds by partition.
    for n in range(len(rows)):
        EqualityWriter(lake.spark, "db.theirs").append(rows[n : n + 1])

    ours, theirs = ({str(f.partition) for f in live_files(lake.table(name))} for name in names)
    assert ours == theirs
    filters = {
        f"wall = '{INSTANTS[0]}'": [0],
        f"wall > '{INSTANTS[2]}'": [3],
        f"moment = '{INSTANTS[2]}Z'": [2],
        "wall > TIMESTAMP '1970-01-01 00:00:00'": [1, 2, 3],
    }
    for name in names:
        printed = pa.Table.from_pylist(lake.sql(f"SELECT * FROM {name} ORDER BY id"))
        assert nanoseconds(printed["wall"], printed["moment"]) == rows
        assert lake.table(name).scan().to_arrow().sort_by("id").columns == rows.columns
        assert lake.matches("bergsql", list(filters), name) == filters
