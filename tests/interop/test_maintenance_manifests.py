"""Rewritten and merged manifests hold the same entries, as Spark reads them."""

import itertools

import pytest

from samples import events, insert_events
from testbed.equality import EqualityWriter
from upkeep import append, assert_spark_carries_on, create, delete

REWRITE = "OPTIMIZE TABLE db.t REWRITE MANIFESTS"


def live_entries(lake):
    return lake.spark_sql(
        "SELECT snapshot_id, sequence_number, file_sequence_number, data_file FROM db.t.entries"
        " WHERE status < 2 ORDER BY data_file.file_path, data_file.content_offset"
    )


def manifests(lake):
    return {row["path"]: row for row in lake.spark_sql("SELECT * FROM db.t.manifests")}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_rewriting_manifests_changes_no_entry(lake, version):
    create(lake, version, by="kind")
    append(lake, range(12), range(12, 24))
    lake.spark_sql(
        "INSERT INTO db.t VALUES (100, NULL, 1), (101, '', 2), (102, 'null', 3)",
        # Leaves tombstones, which must not come back to life.
        "DELETE FROM db.t WHERE kind = 'a'",
        "DELETE FROM db.t WHERE id = 1",
        "DELETE FROM db.t WHERE id = 14",
        "ALTER TABLE db.t ADD PARTITION FIELD bucket(2, id)",
    )
    append(lake, range(24, 30), range(30, 36))
    if version > 1:
        for n in (25, 31):
            EqualityWriter(lake.spark, "db.t").upsert(events([n]), ["id"])
    rows, entries, before = lake.rows("spark"), live_entries(lake), manifests(lake)

    with lake.unchanged():
        planned = {row["file_path"] for row in lake.sql(f"{REWRITE} DRY RUN")}
    [result] = lake.sql(REWRITE)
    after = manifests(lake)
    assert live_entries(lake) == entries
    assert planned == before.keys() - after.keys()
    assert result["rewritten_manifests_count"] == len(planned)
    assert result["added_manifests_count"] == len(after.keys() - before.keys())
    kinds = sorted((row["content"], row["partition_spec_id"]) for row in after.values())
    assert kinds == ([(0, 0), (0, 1)] if version == 1 else [(0, 0), (0, 1), (1, 0), (1, 1)])
    with lake.unchanged():
        assert lake.sql(REWRITE)[0]["rewritten_manifests_count"] == 0

    filters = ["kind IS NULL", "kind = ''", "kind = 'null'", "id = 25"]
    assert list(lake.matches("spark", filters).values()) == [[100], [101], [102], [25]]
    lake.expire()
    assert_spark_carries_on(lake, rows)


def test_manifests_are_clustered_by_partition_at_the_target_size(lake):
    create(lake, by="truncate(10, id)", properties={"commit.manifest.target-size-bytes": 12_000})
    # Every commit spans all 50 partitions.
    for start in range(10):
        lake.sql(insert_events(range(start, 500, 10)))
    lake.sql(REWRITE)
    summaries = [row["partition_summaries"][0] for row in manifests(lake).values()]
    bounds = sorted((int(s["lower_bound"]), int(s["upper_bound"])) for s in summaries)
    assert len(bounds) > 1
    assert all(below[1] <= above[0] for below, above in itertools.pairwise(bounds)), bounds
    lake.assert_filters(events(range(500)), ["id < 10", "id = 250", "id >= 490"])
    assert_spark_carries_on(lake, events(range(500)))


@pytest.mark.parametrize("version", [2, 3])
def test_appends_merge_manifests_as_the_table_says(lake, version):
    create(lake, version, properties={"commit.manifest.min-count-to-merge": 4})
    append(lake, range(5), range(5, 10))
    delete(lake, "equality", [3, 12])
    entries = live_entries(lake)

    def data_manifests_after_inserts(ids):
        lake.sql(*(insert_events([n]) for n in ids))
        return sum(row["content"] == 0 for row in manifests(lake).values())

    merged = data_manifests_after_inserts(range(10, 17))
    assert merged < 4
    assert [entry for entry in live_entries(lake) if entry["sequence_number"] <= 3] == entries
    lake.spark_sql("ALTER TABLE db.t SET TBLPROPERTIES ('commit.manifest-merge.enabled' = 'false')")
    assert data_manifests_after_inserts(range(17, 22)) == merged + 5
    assert_spark_carries_on(lake, events(n for n in range(22) if n != 3))


def test_old_metadata_files_go_as_the_table_says(lake):
    properties = {
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": 2,
    }
    create(lake, properties=properties)
    lake.sql(*(insert_events([n]) for n in range(6)))
    assert len(lake.spark_sql("SELECT * FROM db.t.metadata_log_entries")) == 3
    assert lake.files_on_disk() == lake.reachable_files()
    assert_spark_carries_on(lake, events(range(6)))
