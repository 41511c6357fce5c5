"""Metadata in the forms of old and careless writers is read, and can be built on."""

import pytest

from edits import edited_avro, edited_json
from lake import SQL_ENGINES
from layouts import V1_COPY, V2_COPY, V2_DELETES, V3_VECTORS, in_layouts
from samples import events, insert_events
from testbed.bergsql import StatementError
from testbed.equality import EqualityWriter
from testbed.warehouse import local_path


def one_schema_and_one_spec(metadata):
    for key in ["schemas", "current-schema-id", "partition-specs", "default-spec-id"]:
        del metadata[key]
    for key in ["sort-orders", "default-sort-order-id", "last-partition-id", "refs", "table-uuid"]:
        del metadata[key]
    del metadata["schema"]["schema-id"]
    for snapshot in metadata["snapshots"]:
        del snapshot["schema-id"]


def partition_fields_without_ids(metadata):
    del metadata["last-partition-id"]
    for field in [*metadata["partition-spec"], *metadata["partition-specs"][0]["fields"]]:
        del field["field-id"]


def manifests_listed_in_the_snapshot(metadata):
    for snapshot in metadata["snapshots"]:
        location = snapshot.pop("manifest-list")
        with edited_avro(location) as (_, manifests):
            snapshot["manifests"] = [manifest["manifest_path"] for manifest in manifests]
        local_path(location).unlink()


def snapshots_without_a_summary(metadata):
    for snapshot in metadata["snapshots"]:
        del snapshot["summary"]


def summaries_without_an_operation(metadata):
    for snapshot in metadata["snapshots"]:
        del snapshot["summary"]["operation"]


@pytest.mark.parametrize(
    "age",
    [
        one_schema_and_one_spec,
        partition_fields_without_ids,
        manifests_listed_in_the_snapshot,
        snapshots_without_a_summary,
        summaries_without_an_operation,
    ],
)
def test_old_forms_of_v1_are_read_changed_and_expired(lake, age):
    lake.spark_sql(V1_COPY.create(by="kind, bucket(2, id)"), insert_events(range(9)))
    first = lake.head()
    lake.spark_sql("DELETE FROM db.t WHERE id = 0", insert_events(range(9, 12)))
    with edited_json(lake.table().metadata_location) as metadata:
        age(metadata)

    assert lake.sql("SELECT * FROM db.t ORDER BY id") == events(range(1, 12)).to_pylist()
    assert lake.ids("bergsql", "db.t WHERE kind = 'b' AND id = 4") == [4]
    assert lake.ids("bergsql", f"db.t AT SNAPSHOT {first}") == list(range(9))
    assert len(lake.sql("SELECT * FROM table_snapshots('db.t')")) == 3

    lake.sql(insert_events([12]), "DELETE FROM db.t WHERE id = 1")
    assert lake.ids("spark", f"db.t VERSION AS OF {first}") == list(range(9))
    assert lake.expire()["expired_snapshots_count"] == 4
    lake.spark_sql(insert_events([13]))
    lake.assert_rows(events(range(2, 14)))
    assert lake.files_on_disk() == lake.reachable_files()


def test_a_current_snapshot_of_minus_one_means_none(lake):
    lake.spark_sql(V1_COPY.create())
    with edited_json(lake.table().metadata_location) as metadata:
        metadata["current-snapshot-id"] = -1
        for key in ["snapshots", "snapshot-log", "metadata-log", "refs", "properties"]:
            del metadata[key]
    assert lake.ids("bergsql") == []
    lake.sql(insert_events([0]))
    lake.assert_ids([0])


def test_gzipped_metadata_is_shared_in_both_directions(lake):
    lake.spark_sql(
        V2_COPY.create(properties={"write.metadata.compression-codec": "gzip"}), insert_events([0])
    )
    assert lake.table().metadata_location.endswith(".gz.metadata.json")
    lake.sql(insert_events([1]))
    lake.assert_ids([0, 1])


def test_a_manifest_list_without_field_ids_is_read_by_name(lake):
    table = lake.load(events([0]))
    table.append(events([1]))
    with edited_avro(table.current_snapshot().manifest_list) as (schema, _):
        for field in schema["fields"]:
            del field["field-id"]
    assert lake.ids("bergsql") == [0, 1]
    lake.sql(insert_events([2]))
    assert lake.expire()["deleted_data_files_count"] == 0
    lake.assert_ids(range(3))


def test_a_manifest_of_an_unknown_spec_is_an_error(lake):
    lake.spark_sql(V2_DELETES.create(by="kind"), insert_events(range(6)))
    with edited_avro(lake.table().current_snapshot().manifest_list) as (_, [manifest]):
        manifest["partition_spec_id"] = 7
    with lake.unchanged(), pytest.raises(StatementError, match=r"spec.* 7"):
        lake.sql("DELETE FROM db.t WHERE id = 0")


@in_layouts(V2_DELETES, V3_VECTORS)
@pytest.mark.parametrize("error", [-100, 100_000])
def test_wrong_sizes_of_data_and_delete_files_do_not_break_a_read(lake, layout, error):
    lake.spark_sql(layout.create(), insert_events(range(8)), "DELETE FROM db.t WHERE id = 1")
    EqualityWriter(lake.spark, "db.t").delete(events([2]), ["id"])
    with edited_avro(lake.table().current_snapshot().manifest_list) as (_, manifests):
        for manifest in manifests:
            with edited_avro(manifest["manifest_path"]) as (_, entries):
                for entry in entries:
                    entry["data_file"]["file_size_in_bytes"] += error
            manifest["manifest_length"] = local_path(manifest["manifest_path"]).stat().st_size
    lake.assert_rows(events([0, 3, 4, 5, 6, 7]), engines=["bergsql"])
    lake.sql("DELETE FROM db.t WHERE id = 3")
    lake.assert_rows(events([0, 4, 5, 6, 7]), engines=["bergsql"])


@in_layouts(V2_DELETES, V3_VECTORS)
@pytest.mark.parametrize("writer", SQL_ENGINES)
def test_deletes_find_their_decimal_binary_and_uuid_partitions(lake, layout, writer):
    [deleter] = set(SQL_ENGINES) - {writer}
    lake.sql(layout.create("(id INT, p DECIMAL(20, 2), b BINARY, u UUID)", "p, b, u"))
    partitions = ["-1.28, X'00FF', 'f79c3e09-677c-4bbd-a479-3f349cb785e7'", "NULL, NULL, NULL"]
    values = ", ".join(f"({n}, {partitions[n % 2]})" for n in range(6))
    lake.run(writer, f"INSERT INTO db.t VALUES {values}")
    lake.run(deleter, "DELETE FROM db.t WHERE id IN (2, 3)")
    layout.assert_followed(lake)
    assert [row["id"] for row in lake.agreed_rows("SELECT * FROM db.t")] == [0, 1, 4, 5]
    assert lake.ids("bergsql", "db.t WHERE p = -1.28 AND b = X'00FF'") == [0, 4]
