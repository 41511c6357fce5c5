"""OPTIMIZE folds in the deletes of Spark and Java, even those that land while it runs."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from samples import events
from testbed.equality import EqualityWriter
from testbed.warehouse import database, local_path
from upkeep import DELETE_KINDS, append, assert_spark_carries_on, create, delete, paths

SHARED_DELETE_FILES = {"write.delete.granularity": "partition"}
NO_FILE_IS_SMALL = {"compaction.max-small-file-size-bytes": 1}
LINEAGE = "SELECT id, _row_id, _last_updated_sequence_number FROM db.t ORDER BY id"


def without(count, deleted):
    return events(n for n in range(count) if n not in deleted)


@pytest.mark.parametrize("kind", DELETE_KINDS)
def test_a_full_compaction_leaves_no_delete_files(lake, kind):
    create(lake, DELETE_KINDS[kind], by="kind")
    append(lake, range(60), range(60, 120))
    deleted = [*range(0, 120, 5), 1, 119]
    delete(lake, kind, deleted[:-2])
    delete(lake, kind, deleted[-2:])
    # Newer than the deletes, so they do not apply to it.
    append(lake, [5])
    data, deletes = paths(lake, "data_files"), paths(lake, "delete_files")

    with lake.unchanged():
        planned = {row["file_path"] for row in lake.sql("OPTIMIZE TABLE db.t DRY RUN")}
    [result] = lake.sql("OPTIMIZE TABLE db.t")
    assert planned - set(deletes) == set(data) - set(paths(lake, "data_files"))
    assert result["rewritten_data_files_count"] == len(planned - set(deletes)) >= 6
    assert result["rewritten_delete_files_count"] == len(deletes) > 0
    assert paths(lake, "delete_files") == []
    summary = lake.table().current_snapshot().summary
    totals = ["records", "delete-files", "position-deletes", "equality-deletes"]
    assert [summary[f"total-{name}"] for name in totals] == ["95", "0", "0", "0"]
    lake.expire()
    assert_spark_carries_on(lake, without(120, set(deleted) - {5}))


@pytest.mark.parametrize("kind", DELETE_KINDS)
def test_a_partial_compaction_keeps_a_delete_file_that_other_files_need(lake, kind):
    create(lake, DELETE_KINDS[kind], properties=SHARED_DELETE_FILES)
    append(lake, range(50), range(50, 100))
    delete(lake, kind, [10, 60])
    [shared] = set(paths(lake, "delete_files"))

    assert lake.sql("OPTIMIZE TABLE db.t WHERE id < 50")[0]["rewritten_data_files_count"] == 1
    assert paths(lake, "delete_files") == [shared]
    lake.expire()
    lake.assert_rows(without(100, [10, 60]), engines=["spark"])

    lake.sql("OPTIMIZE TABLE db.t")
    assert paths(lake, "delete_files") == []
    lake.expire()
    assert not local_path(shared).exists()
    assert_spark_carries_on(lake, without(100, [10, 60]))


def test_an_unpartitioned_equality_delete_stays_while_an_older_file_of_any_spec_lives(lake):
    create(lake)
    lake.spark_sql("ALTER TABLE db.t ADD PARTITION FIELD kind")
    append(lake, range(30))
    EqualityWriter(lake.spark, "db.t").delete(events([9, 10, 11]), ["id"], everywhere=True)
    for kind, left in {"a": 1, "b": 1, "c": 0}.items():
        [result] = lake.sql(f"OPTIMIZE TABLE db.t WHERE kind = '{kind}'")
        assert (result["rewritten_data_files_count"], len(paths(lake, "delete_files"))) == (1, left)
    assert_spark_carries_on(lake, without(30, [9, 10, 11]))


@pytest.mark.parametrize("kind", DELETE_KINDS)
def test_well_sized_files_are_picked_by_their_deleted_share(lake, kind):
    create(lake, DELETE_KINDS[kind], properties=NO_FILE_IS_SMALL)
    append(lake, range(100))
    [lightly_deleted] = paths(lake, "data_files")
    append(lake, range(100, 200))
    delete(lake, kind, [7])
    delete(lake, kind, range(100, 130))

    assert lake.sql("OPTIMIZE TABLE db.t")[0]["rewritten_data_files_count"] == 1
    assert lightly_deleted in paths(lake, "data_files")
    lake.sql("OPTIMIZE TABLE db.t (MIN_DELETED_RATIO = 0.005)")
    assert paths(lake, "delete_files") == []
    assert_spark_carries_on(lake, without(200, [7, *range(100, 130)]))


@pytest.mark.parametrize("using", ["BIN_PACK", "SORT BY (amount DESC)", "ZORDER BY (kind, amount)"])
def test_row_lineage_survives_compaction(lake, using):
    create(lake, version=3)
    append(lake, range(40), range(40, 80))
    # Updated rows store their lineage. The others inherit it.
    lake.spark_sql(
        "UPDATE db.t SET amount = -id WHERE id % 9 = 0", "DELETE FROM db.t WHERE id % 10 = 1"
    )
    rows, lineage = lake.rows("spark"), lake.spark_sql(LINEAGE)
    assert {row["_last_updated_sequence_number"] for row in lineage} == {1, 2, 3}

    # The second round reads what the first has stored.
    for _ in range(2):
        before = set(paths(lake, "files"))
        lake.sql(f"OPTIMIZE TABLE db.t USING {using} (REWRITE_ALL = true)")
        assert not before & set(paths(lake, "files"))
        assert lake.spark_sql(LINEAGE) == lineage
    assert_spark_carries_on(lake, rows)
    [added, *kept] = lake.spark_sql(LINEAGE)
    assert kept == lineage[:-1]
    assert added["_row_id"] > max(row["_row_id"] for row in lineage)


def test_rewrite_deletes_merges_position_deletes_and_touches_no_data(lake):
    create(lake, properties=SHARED_DELETE_FILES)
    append(lake, range(50), range(50, 100))
    for n in range(1, 7):
        delete(lake, "position", [n, 50 + n])
    # Merged at either sequence number, these would delete a live row or spare a dead one.
    writer = EqualityWriter(lake.spark, "db.t")
    writer.upsert(events([20]), ["id"])
    writer.upsert(events([70]), ["id"])
    data, before = paths(lake, "data_files"), paths(lake, "delete_files")
    rewrite = "OPTIMIZE TABLE db.t REWRITE DELETES"

    with lake.unchanged():
        planned = {row["file_path"] for row in lake.sql(f"{rewrite} DRY RUN")}
    [result] = lake.sql(rewrite)
    after = paths(lake, "delete_files")
    assert planned == set(before) - set(after)
    assert result["rewritten_delete_files_count"] == len(planned) == 6
    assert result["added_delete_files_count"] == len(after) - 2 <= 2
    assert paths(lake, "data_files") == data
    assert_spark_carries_on(lake, without(100, [*range(1, 7), *range(51, 57)]))


def test_well_sized_files_move_to_the_current_spec_only_when_asked(lake):
    create(lake, by="bucket(2, id)", properties=NO_FILE_IS_SMALL)
    append(lake, range(120))
    delete(lake, "position", [3])
    delete(lake, "equality", [4])
    lake.spark_sql("ALTER TABLE db.t REPLACE PARTITION FIELD id_bucket WITH kind")
    assert lake.sql("OPTIMIZE TABLE db.t")[0]["rewritten_data_files_count"] == 0

    [result] = lake.sql("OPTIMIZE TABLE db.t (REWRITE_OLD_SPECS = true)")
    assert result["rewritten_data_files_count"] == 2
    files = lake.spark_sql("SELECT content, spec_id, partition.kind FROM db.t.files")
    assert {tuple(file.values()) for file in files} == {(0, 1, kind) for kind in "abc"}
    rows = without(120, [3, 4])
    lake.assert_filters(rows, [f"kind = '{kind}'" for kind in "abc"])
    assert_spark_carries_on(lake, rows)


def optimize_meanwhile(lake, optimize, write):
    """The commits of `write` reach the catalog when ours is written and waits for its lock.

    Returns the files that OPTIMIZE had written by then.
    """
    point_at = "UPDATE iceberg_tables SET metadata_location = ?"
    planned_on = lake.table().metadata_location
    write()
    theirs, known = lake.table().metadata_location, lake.files_on_disk()
    folder = local_path(planned_on).parent

    connection = sqlite3.connect(database(lake.warehouse), isolation_level=None)
    with ThreadPoolExecutor(1) as pool, closing(connection) as catalog:
        catalog.execute(point_at, [planned_on])
        catalog.execute("BEGIN IMMEDIATE")
        running = pool.submit(lake.sql, optimize)
        while set(folder.glob("*.metadata.json")) <= known:
            assert not running.done(), running.result()
            time.sleep(0.01)
        written = set(folder.parent.rglob("*.parquet")) - known
        catalog.execute(point_at, [theirs])
        catalog.execute("COMMIT")
        running.result()
    return written


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("using", ["BIN_PACK", "SORT BY (amount DESC)"])
def test_rows_that_spark_deletes_during_a_compaction_stay_deleted(lake, version, using):
    create(lake, version)
    append(lake, *(range(start, start + 30) for start in range(0, 150, 30)))
    # These shift the positions of the later deletes in the output.
    delete(lake, "position", [0, 1, 31, 95])
    inputs = set(paths(lake, "data_files"))

    def write():
        lake.spark_sql(
            "DELETE FROM db.t WHERE id IN (2, 29, 32, 60, 149)",
            "UPDATE db.t SET amount = -1 WHERE id IN (3, 96)",
        )

    written = optimize_meanwhile(lake, f"OPTIMIZE TABLE db.t USING {using}", write)
    operations = [snapshot.summary.operation.value for snapshot in lake.table().snapshots()]
    assert operations[6:9] == ["delete", "overwrite", "replace"]
    outputs = set(paths(lake, "data_files"))
    assert not inputs & outputs
    if using == "BIN_PACK":
        # The deletes were carried over, and the work was not done again.
        assert len(written) == 1
        assert written < set(map(local_path, outputs))
    lake.expire()
    rows = without(150, [0, 1, 31, 95, 2, 29, 32, 60, 149]).to_pylist()
    assert_spark_carries_on(lake, [r | {"amount": -1} if r["id"] in (3, 96) else r for r in rows])


@pytest.mark.parametrize("using", ["BIN_PACK", "SORT BY (amount DESC)"])
def test_equality_deletes_that_land_during_a_compaction_apply_to_its_output(lake, using):
    create(lake)
    append(lake, *(range(start, start + 30) for start in range(0, 150, 30)))
    delete(lake, "equality", [0, 31])

    def write():
        delete(lake, "equality", [2, 60, 149])
        append(lake, [60])

    written = optimize_meanwhile(lake, f"OPTIMIZE TABLE db.t USING {using}", write)
    assert written < set(map(local_path, paths(lake, "data_files")))
    lake.expire()
    assert_spark_carries_on(lake, without(150, [0, 31, 2, 149]))
