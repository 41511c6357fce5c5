"""Orphan removal, PURGE and CHECK TABLE know every file that Spark and PyIceberg write."""

import math

import pyarrow as pa
import pytest

from samples import assorted, events, insert_events
from testbed.warehouse import files_under, live_paths, local_path
from upkeep import age, append, assert_spark_carries_on, create, delete, paths, plant

REMOVE = "VACUUM TABLE db.t REMOVE ORPHAN FILES"


def write_every_kind_of_file(lake, version):
    """Returns the statistics files."""
    create(lake, version, by="kind")
    append(lake, range(12))
    lake.spark_sql(
        "INSERT INTO db.t VALUES (20, 'a b', 1), (21, '50%', 1), (22, 'x/y:z+~', 1), (23, NULL, 1)",
        "ALTER TABLE db.t CREATE BRANCH audit",
        insert_events([30], "db.t.branch_audit"),
        "DELETE FROM db.t WHERE id = 1",
        "DELETE FROM db.t WHERE kind = 'c'",
    )
    if version > 1:
        delete(lake, "equality", [3])
    computed = [
        lake.spark_sql(f"CALL system.{procedure}('db.t')")[0]
        for procedure in ("compute_table_stats", "compute_partition_stats")
    ]
    return {local_path(location) for row in computed for location in row.values()}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_orphan_removal_deletes_what_sparks_dry_run_lists(lake, version):
    statistics = write_every_kind_of_file(lake, version)
    rows = lake.rows("spark")
    names = ["data/kind=a/lost.parquet", "data/kind=50%25/lost 1.parquet", "metadata/lost-m0.avro"]
    orphans = {plant(lake, name) for name in [*names, "metadata/lost.stats", "lost"]}
    age(lake.warehouse)
    plant(lake, "data/kind=a/being-written.parquet")
    before = files_under(lake.warehouse)

    theirs = lake.spark_sql("CALL system.remove_orphan_files(table => 'db.t', dry_run => true)")
    assert {local_path(row["orphan_file_location"]) for row in theirs} == orphans
    with lake.unchanged():
        assert {local_path(row["name"]) for row in lake.sql(f"{REMOVE} DRY RUN")} == orphans
    assert lake.sql(REMOVE)[0]["deleted_files_count"] == len(orphans)
    assert files_under(lake.warehouse) == before - orphans >= statistics
    assert lake.spark_sql("SELECT max(id) AS id FROM db.t.branch_audit") == [{"id": 30}]
    assert_spark_carries_on(lake, rows)


def test_purge_deletes_all_that_spark_wrote_and_nothing_of_the_next_table(lake):
    write_every_kind_of_file(lake, version=3)
    lake.load(events(range(3)), "db.t_2")
    owned, neighbours = lake.files_on_disk(), lake.files_on_disk("db.t_2")

    with lake.unchanged():
        planned = lake.sql("DROP TABLE db.t PURGE DRY RUN")
    assert {local_path(row["name"]) for row in planned if row["kind"] != "table"} == owned
    lake.sql("DROP TABLE db.t PURGE")
    assert [file for file in owned if file.exists()] == []
    assert lake.files_on_disk("db.t_2") == neighbours
    assert [row["tableName"] for row in lake.spark_sql("SHOW TABLES IN db")] == ["t_2"]

    create(lake)
    append(lake, range(3))
    assert lake.sql(f"{REMOVE} DRY RUN") == []
    assert_spark_carries_on(lake, events(range(3)))


def assert_sound_until_a_file_is_lost(lake, location):
    assert lake.sql("CHECK TABLE db.t FULL") == []
    local_path(location).unlink()
    assert {row["file_path"] for row in lake.sql("CHECK TABLE db.t")} == {location}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_check_finds_no_fault_in_sparks_deletes_and_partitions(lake, version):
    write_every_kind_of_file(lake, version)
    lake.spark_sql("ALTER TABLE db.t ADD PARTITION FIELD bucket(2, id)", insert_events([40, 41]))
    lost = paths(lake, "delete_files" if version > 1 else "data_files")[0]
    assert_sound_until_a_file_is_lost(lake, lost)


@pytest.mark.parametrize("writer", ["spark", "pyiceberg"])
def test_check_finds_no_fault_in_the_bounds_of_other_writers(lake, writer):
    rows = assorted(600)
    edges = [math.nan, -0.0, 0.0, math.inf, None, -math.inf]
    rows = rows.append_column("edge", pa.array(edges * 100))
    rows = rows.append_column("long", pa.array(f"{'é' * 40}{n}" for n in range(600)))
    table = lake.load(rows, files=2)
    if writer == "spark":
        lake.spark.conf.set("spark.sql.iceberg.vectorization.enabled", "false")
        lake.spark_sql(
            "ALTER TABLE db.t ADD PARTITION FIELD months(moment)",
            "ALTER TABLE db.t ADD PARTITION FIELD truncate(2, colour)",
            "CALL system.rewrite_data_files('db.t', options => map('rewrite-all', 'true'))",
        )
        assert len(live_paths(table)) > 2
    assert_sound_until_a_file_is_lost(lake, paths(lake, "data_files")[0])
