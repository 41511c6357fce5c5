"""Avro data and delete files are read by field id, beside Parquet ones."""

from datetime import time

import pyarrow as pa
import pytest

from lake import SQL_ENGINES
from layouts import V2_COPY, V2_DELETES, V3_VECTORS, in_every_mode, in_layouts
from samples import assorted, events, insert_events
from test_types import ROWS, WRITERS, create_table
from testbed.equality import EqualityWriter
from testbed.warehouse import live_files

AVRO = {"write.format.default": "avro"}
USE_AVRO = "ALTER TABLE db.t SET TBLPROPERTIES ('write.format.default' = 'avro')"
USE_PARQUET = "ALTER TABLE db.t UNSET TBLPROPERTIES ('write.format.default')"


def formats(lake):
    return {(file.content.value, file.file_format.name) for file in live_files(lake.table())}


def test_every_type_is_read(lake):
    create_table(lake)
    lake.spark_sql(USE_AVRO)
    WRITERS["spark"](lake)
    assert formats(lake) == {(0, "AVRO")}
    lake.assert_rows(ROWS, engines=["bergsql"])


def test_times_and_maps_with_keys_that_are_not_text_are_read(lake):
    lake.sql("CREATE TABLE db.t (id INT, clock TIME, names MAP<INT, STRING>)")
    with lake.table().transaction() as transaction:
        transaction.set_properties(AVRO)
    rows = [
        {"id": 0, "clock": time.max, "names": {-1: "a", 2: None}},
        {"id": 1, "clock": None, "names": {}},
    ]
    schema = lake.table().schema().as_arrow()
    EqualityWriter(lake.spark, "db.t").append(pa.Table.from_pylist(rows, schema))
    assert formats(lake) == {(0, "AVRO")}
    lake.assert_rows(rows, engines=["bergsql"])


@pytest.mark.parametrize("codec", ["gzip", "snappy", "zstd", "uncompressed"])
def test_files_of_many_blocks_are_read_in_each_codec(lake, codec):
    rows = assorted(2000)
    properties = AVRO | {"write.avro.compression-codec": codec}
    lake.catalog.create_table("db.t", rows.schema, properties=properties)
    EqualityWriter(lake.spark, "db.t").append(rows)
    assert formats(lake) == {(0, "AVRO")}
    lake.assert_rows(rows, engines=["bergsql"])
    filters = ["id > 1990", "colour = 'grün'", "point.x < 10"]
    lake.assert_filters(rows, filters, engines=["bergsql"])


def test_values_follow_field_ids_at_every_depth(lake):
    pair, value = "STRUCT<a: INT, b: FLOAT>", "named_struct('a', 1, 'b', 2.5)"
    columns = (
        f"(id INT, `a b` STRING, p DECIMAL(5, 2), s {pair}, l ARRAY<{pair}>, m MAP<INT, {pair}>)"
    )
    changes = ["RENAME COLUMN `a b` TO c", "ALTER COLUMN id TYPE BIGINT", "ALTER COLUMN m FIRST"]
    changes.append("ALTER COLUMN p TYPE DECIMAL(25, 2)")
    for parent in ("s", "l.element", "m.value"):
        changes += [
            f"DROP COLUMN {parent}.a",
            f"ADD COLUMN {parent}.a INT",
            f"ALTER COLUMN {parent}.b TYPE DOUBLE",
            f"RENAME COLUMN {parent}.b TO c",
        ]
    lake.spark_sql(
        V2_COPY.create(columns, properties=AVRO),
        f"INSERT INTO db.t VALUES (0, 'x', -1.25, {value}, array({value}), map(7, {value}))",
        *(f"ALTER TABLE db.t {change}" for change in changes),
    )
    changed = {"c": 2.5, "a": None}
    assert lake.agreed_rows("SELECT * FROM db.t") == [
        {"m": {7: changed}, "id": 0, "c": "x", "p": -1.25, "s": changed, "l": [changed]}
    ]


@in_layouts(V2_DELETES, V3_VECTORS)
def test_delete_files_of_either_format_apply_to_data_files_of_either(lake, layout):
    lake.spark_sql(layout.create(by="kind"), insert_events(range(9)))
    lake.spark_sql(USE_AVRO, insert_events(range(9, 18)), "DELETE FROM db.t WHERE id IN (3, 12)")
    writer = EqualityWriter(lake.spark, "db.t")
    writer.delete(events([5, 14]), ["id"])
    lake.spark_sql(USE_PARQUET, "DELETE FROM db.t WHERE id IN (4, 13)")
    writer.delete(events([8, 17]), ["id"])
    assert formats(lake) >= {(0, "AVRO"), (0, "PARQUET"), (2, "AVRO"), (2, "PARQUET")}
    assert ((1, "AVRO") in formats(lake)) == (layout == V2_DELETES)
    lake.assert_rows(events([0, 1, 2, 6, 7, 9, 10, 11, 15, 16]), engines=SQL_ENGINES)


@in_every_mode
def test_rows_in_avro_files_can_be_changed(lake, layout):
    lake.spark_sql(layout.create(properties=AVRO), insert_events(range(8)), USE_PARQUET)
    lake.sql("DELETE FROM db.t WHERE id = 2", "UPDATE db.t SET id = 26, amount = 260 WHERE id = 5")
    layout.assert_followed(lake)
    lake.assert_rows(events([0, 1, 3, 4, 26, 6, 7]), engines=SQL_ENGINES)
