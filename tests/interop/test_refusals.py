"""What we do not support is refused by name, only where it is needed, and changes nothing."""

import pyarrow.parquet as pq
import pytest

from layouts import V2_COPY, V2_DELETES, V3_COPY
from samples import events, insert_events
from testbed.bergsql import StatementError
from testbed.spark import iceberg_package, java_table
from testbed.warehouse import files_under, local_path

COMPACT = "OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)"
FUNCTIONS = ["history", "snapshots", "refs", "manifests", "files", "partitions"]


def assert_refused(lake, statements, reason):
    """Does without PyIceberg, which cannot load all of these tables."""
    before = files_under(lake.warehouse)
    for statement in statements:
        with pytest.raises(StatementError, match=reason):
            lake.sql(statement)
    assert files_under(lake.warehouse) == before


def assert_inspected_and_expired(lake):
    for function in FUNCTIONS:
        assert lake.sql(f"SELECT * FROM table_{function}('db.t')"), function
    assert lake.expire()["expired_snapshots_count"] > 0
    assert len(list(java_table(lake.spark, "db.t").snapshots())) == 1


def test_orc_data_files_stop_only_what_would_read_them(lake):
    lake.spark_sql(
        V2_COPY.create(by="kind", properties={"write.format.default": "orc"}),
        insert_events([0, 3]),
        insert_events([6, 9]),
        "ALTER TABLE db.t UNSET TBLPROPERTIES ('write.format.default')",
        insert_events([1, 2, 4]),
    )
    reading = ["SELECT * FROM db.t", "DELETE FROM db.t WHERE id = 3", "UPDATE db.t SET amount = 0"]
    assert_refused(lake, [*reading, COMPACT], "ORC")
    assert lake.ids("bergsql", "db.t WHERE kind <> 'a'") == [1, 2, 4]
    lake.sql("DELETE FROM db.t WHERE kind = 'b' AND id = 4", insert_events([5]))
    assert_inspected_and_expired(lake)
    assert lake.ids("spark") == [0, 1, 2, 3, 5, 6, 9]

    lake.sql("DELETE FROM db.t WHERE kind = 'a'")
    assert lake.expire()["deleted_data_files_count"] == 2
    assert lake.files_on_disk() == lake.reachable_files()
    lake.assert_ids([1, 2, 5])


def test_an_orc_delete_file_is_not_passed_over(lake):
    lake.spark_sql(
        V2_DELETES.create(by="kind", properties={"write.delete.format.default": "orc"}),
        insert_events(range(9)),
        "DELETE FROM db.t WHERE id = 3",
    )
    assert_refused(lake, ["SELECT * FROM db.t", "SELECT count(*) FROM db.t"], "ORC")
    assert lake.ids("bergsql", "db.t WHERE kind = 'b'") == [1, 4, 7]
    assert_inspected_and_expired(lake)


def test_a_variant_column_stops_only_what_would_read_it(lake):
    lake.spark_sql(
        V3_COPY.create("(id INT, doc VARIANT, note STRING)"),
        *(
            f"INSERT INTO db.t SELECT id, parse_json('[1]'), 'x' FROM range({n}, {n + 2}, 1, 1)"
            for n in (0, 2)
        ),
    )
    reading = ["SELECT * FROM db.t", "SELECT id FROM db.t WHERE doc IS NULL"]
    assert_refused(lake, [*reading, "DELETE FROM db.t WHERE id = 0", COMPACT], "(?i)variant")
    assert lake.ids("bergsql", "db.t WHERE note = 'x'") == [0, 1, 2, 3]

    lake.sql(
        "ALTER TABLE db.t SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')",
        "DELETE FROM db.t WHERE id = 0",
    )
    assert_inspected_and_expired(lake)
    rows = lake.spark_sql("SELECT id, to_json(doc) AS doc FROM db.t ORDER BY id")
    assert rows == [{"id": n, "doc": "[1]"} for n in (1, 2, 3)]


@pytest.mark.parametrize("kind", ["geometry(srid:3857)", "geography(srid:4269, karney)"])
def test_a_geo_column_stops_only_what_would_read_it(lake, kind):
    lake.spark_sql(V3_COPY.create(), insert_events([0]), insert_events([1]))
    table, shape = java_table(lake.spark, "db.t"), iceberg_package().types.Types.fromTypeName(kind)
    table.updateSchema().addColumn("shape", shape).commit()
    assert_refused(lake, ["SELECT shape FROM db.t"], f"(?i){kind.partition('(')[0]}")
    assert lake.ids("bergsql") == [0, 1]

    lake.expire()
    table.refresh()
    assert table.schema().findType("shape").equals(shape)
    assert len(list(table.snapshots())) == 1
    assert len(lake.sql("SELECT * FROM table_files('db.t')")) == 2


def test_files_without_field_ids_or_a_mapping_are_not_read_as_nulls(lake, tmp_path):
    table = lake.load(events([0]))
    pq.write_table(events([1]), tmp_path / "imported.parquet")
    table.add_files([f"file://{tmp_path}/imported.parquet"])
    lake.sql("ALTER TABLE db.t UNSET TBLPROPERTIES ('schema.name-mapping.default')")
    for statement in ["SELECT * FROM db.t", COMPACT]:
        lake.assert_refused(statement, "name mapping")


def test_a_manifest_that_cannot_be_read_stops_all_deletion(lake):
    table = lake.load(events([0]))
    table.overwrite(events([1]))
    table.append(events([2]))
    manifest = local_path(table.current_snapshot().manifests(table.io)[-1].manifest_path)
    manifest.write_bytes(manifest.read_bytes()[:-40])
    statements = ["SELECT * FROM db.t", "VACUUM TABLE db.t OLDER_THAN now()", "DELETE FROM db.t"]
    assert_refused(lake, statements, manifest.name)
