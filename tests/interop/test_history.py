"""Snapshot expiry and the metadata functions, held to Spark's on a history with many refs."""

import shutil
from datetime import UTC, datetime

import pytest

from lake import Lake
from samples import EVENT_COLUMNS, insert_events
from values import from_arrow, from_json


class History:
    """A table that Spark wrote once, and that each test gets back as it was."""

    def __init__(self, binary, folder):
        self.binary, self.warehouse, self.saved = binary, folder / "warehouse", folder / "saved"
        lake = Lake(binary, self.warehouse)
        lake.spark_sql(
            "CREATE NAMESPACE db",
            f"CREATE TABLE db.t {EVENT_COLUMNS} USING iceberg PARTITIONED BY (kind)",
            insert_events(range(6)),
            "ALTER TABLE db.t CREATE TAG kept",
            insert_events(range(6, 9)),
            "ALTER TABLE db.t CREATE BRANCH audit WITH SNAPSHOT RETENTION 2 SNAPSHOTS",
            *(insert_events([n], "db.t.branch_audit") for n in (100, 101)),
            "DELETE FROM db.t.branch_audit WHERE id >= 100",
            "DELETE FROM db.t WHERE id = 7",
            insert_events([9, 10]),
        )
        head = lake.table().current_snapshot().snapshot_id
        # Spark's SQL cannot give a ref a life shorter than a minute.
        lake.table().manage_snapshots().create_tag(head, "aged", max_ref_age_ms=1).commit()
        lake.spark_sql(
            insert_events([200]),
            f"CALL system.rollback_to_snapshot('db.t', {head})",
            "DELETE FROM db.t WHERE kind = 'a'",
            "CALL system.rewrite_manifests('db.t')",
            insert_events([11]),
        )
        shutil.copytree(self.warehouse, self.saved)

    def restore(self):
        shutil.rmtree(self.warehouse)
        shutil.copytree(self.saved, self.warehouse)
        return Lake(self.binary, self.warehouse)


@pytest.fixture(scope="module")
def history(binary, tmp_path_factory):
    return History(binary, tmp_path_factory.mktemp("history"))


def what_is_kept(lake):
    table = lake.table()
    return {
        "snapshots": {snapshot.snapshot_id for snapshot in table.snapshots()},
        "refs": table.refs(),
        "log": table.history(),
        "files": {file for file in lake.files_on_disk() if file.suffix != ".json"},
    }


@pytest.mark.parametrize(("cut_at", "retain_last"), [(-1, 1), (-1, 4), (3, 1), (7, 2)])
def test_expiry_keeps_and_deletes_exactly_what_spark_does(history, cut_at, retain_last):
    lake = history.restore()
    before = what_is_kept(lake)
    # The very millisecond of a snapshot, so that the boundary is tested too.
    millis = sorted(snapshot.timestamp_ms for snapshot in lake.table().snapshots())[cut_at]
    cut = datetime.fromtimestamp(millis / 1000, UTC).strftime("'%F %T.%f'")
    [theirs] = lake.spark_sql(
        f"CALL system.expire_snapshots('db.t', TIMESTAMP {cut}, {retain_last})"
    )
    expected = what_is_kept(lake)
    assert expected["files"] < before["files"]
    assert set(expected["refs"]) == {"main", "audit", "kept"}

    lake = history.restore()
    [ours] = lake.sql(
        f"VACUUM TABLE db.t EXPIRE SNAPSHOTS OLDER_THAN {cut} RETAIN_LAST {retain_last}"
    )
    assert what_is_kept(lake) == expected
    for count in ("data_files", "manifest_files", "manifest_lists"):
        assert ours[f"deleted_{count}_count"] == theirs[f"deleted_{count}_count"]
    for ref, ids in {"kept": range(6), "audit": range(9)}.items():
        rows = lake.spark_sql(f"SELECT id FROM db.t VERSION AS OF '{ref}' ORDER BY id")
        assert [row["id"] for row in rows] == list(ids)


def test_compaction_moves_main_and_no_other_ref(history):
    lake = history.restore()
    before, rows = lake.table().refs(), lake.rows("spark")
    lake.sql("OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)")
    after = lake.table().refs()
    assert after.pop("main") != before.pop("main")
    assert after == before
    lake.assert_rows(rows)


METADATA_TABLES = {
    "table_history": ("history", "*"),
    "table_snapshot": ("snapshots", "*"),
    "table_refs": ("refs", "*"),
    "table_manifests": (
        "manifests",
        "content, path, length, partition_spec_id, added_snapshot_id, added_data_files_count,"
        " existing_data_files_count, deleted_data_files_count, added_delete_files_count,"
        " existing_delete_files_count, deleted_delete_files_count, partition_summaries",
    ),
    "table_files": (
        "files",
        "file_path, file_format, record_count, file_size_in_bytes, column_sizes, value_counts,"
        " null_value_counts, split_offsets, sort_order_id, spec_id",
    ),
    "table_partitions": ("partitions", "record_count, file_count, spec_id"),
}


@pytest.mark.parametrize("function", METADATA_TABLES)
def test_metadata_functions_agree_with_sparks_metadata_tables(history, function):
    lake = history.restore()
    lake.sql("OPTIMIZE TABLE db.t WHERE kind = 'b' (MIN_INPUT_FILES = 2)")
    table, columns = METADATA_TABLES[function]
    theirs = lake.spark.sql(f"SELECT {columns} FROM db.t.{table}").toArrow()
    ours = from_json(lake.sql(f"SELECT {columns} FROM {function}('db.t')"), theirs.schema)
    assert len(ours) == len(theirs) > 1
    assert [row for row in from_arrow(theirs) if row not in ours] == []
