"""Other engines write to, maintain and follow tables that we write and maintain."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Queue
from threading import Event

import fastavro
import pytest
from pyiceberg.exceptions import CommitFailedException

from samples import EVENT_COLUMNS, events, insert_events
from testbed.bergsql import TIMEOUT_SECONDS
from testbed.warehouse import live_files, live_paths, local_path

COMPACT = "OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)"


def create(lake, version=2):
    lake.sql(
        f"CREATE TABLE db.t {EVENT_COLUMNS} PARTITIONED BY (kind)"
        f" TBLPROPERTIES ('format-version' = '{version}')"
    )
    assert lake.table().format_version == version


@pytest.mark.parametrize("version", [1, 2])
def test_spark_deletes_from_and_maintains_a_table_that_we_wrote(lake, version):
    create(lake, version)
    lake.sql(insert_events(range(6)), insert_events(range(6, 12)), COMPACT)
    lake.sql(insert_events(range(12, 18)))
    lake.expire()

    lake.spark_sql("DELETE FROM db.t WHERE kind = 'a'", "DELETE FROM db.t WHERE id = 4")
    [manifests] = lake.spark_sql("CALL system.rewrite_manifests('db.t')")
    assert manifests["rewritten_manifests_count"] > 1
    [files] = lake.spark_sql(
        "CALL system.rewrite_data_files(table => 'db.t', options => map('rewrite-all', 'true'))"
    )
    assert files["rewritten_data_files_count"] == 4
    lake.spark_sql("CALL system.expire_snapshots('db.t', TIMESTAMP '9999-01-01 00:00:00')")
    assert lake.files_on_disk() == lake.reachable_files()

    lake.sql(insert_events([19, 20]), COMPACT)
    lake.assert_rows(events(n for n in range(21) if n % 3 and n != 4))
    summary = lake.table().current_snapshot().summary
    assert (summary["total-records"], summary["total-data-files"]) == ("13", "2")


def test_a_v1_table_of_other_engines_is_maintained_and_stays_v1(lake):
    lake.spark_sql(
        f"CREATE TABLE db.t {EVENT_COLUMNS} USING iceberg PARTITIONED BY (kind)"
        " TBLPROPERTIES ('format-version' = '1')",
        insert_events(range(3)),
    )
    lake.table().append(events(range(3, 6)))
    lake.sql(insert_events(range(6, 9)), COMPACT)
    lake.expire()
    assert (lake.table().format_version, len(live_files(lake.table()))) == (1, 3)
    assert lake.files_on_disk() == lake.reachable_files()
    lake.assert_rows(events(range(9)))


def test_v1_manifests_are_carried_into_a_table_upgraded_to_v2(lake):
    lake.load(events(range(4)), files=2, properties={"format-version": "1"})
    lake.spark_sql("ALTER TABLE db.t SET TBLPROPERTIES ('format-version' = '2')")
    lake.sql(insert_events([4]))
    lake.assert_ids(range(5))
    lake.sql(COMPACT)
    lake.expire()
    lake.assert_ids(range(5))


def test_an_incremental_read_sees_our_inserts_but_no_rows_from_compaction(lake):
    start = lake.load(events(range(10)), files=5).current_snapshot().snapshot_id

    def new_ids():
        increment = lake.spark.read.option("start-snapshot-id", start).table("db.t")
        return sorted(row.id for row in increment.collect())

    assert lake.sql(COMPACT)[0]["rewritten_data_files_count"] == 5
    assert new_ids() == []
    lake.sql(insert_events([10, 11]), COMPACT)
    assert new_ids() == [10, 11]


def test_compacted_files_keep_the_sequence_number_that_they_were_planned_at(lake):
    planned = lake.load(events(range(10)), files=5).current_snapshot().sequence_number
    lake.sql(COMPACT)
    live = "SELECT sequence_number, file_sequence_number FROM db.t.entries WHERE status < 2"
    assert lake.spark_sql(live) == [
        {"sequence_number": planned, "file_sequence_number": planned + 1}
    ]


def test_compaction_succeeds_while_pyiceberg_keeps_appending(lake):
    lake.load(events([0]))
    appended, stop = Queue(), Event()

    def keep_appending():
        ids = [0]
        for n in itertools.takewhile(lambda _: not stop.is_set(), range(1, 5_000)):
            with suppress(CommitFailedException):
                lake.table().append(events([n]))
                ids.append(n)
                appended.put(n)
        return ids

    with ThreadPoolExecutor(1) as pool:
        appender = pool.submit(keep_appending)
        try:
            for _ in range(6):
                # Wait for an append that the last compaction cannot have seen.
                for _ in range(appended.qsize() + 2):
                    appended.get(timeout=TIMEOUT_SECONDS)
                assert lake.sql(COMPACT)[0]["rewritten_data_files_count"] >= 2
        finally:
            stop.set()
    lake.assert_ids(appender.result())


def test_cycles_of_append_and_partial_rewrite_repeat_no_row(lake):
    create(lake)
    for cycle in range(20):
        # One partition at a time, so that most manifests are only partly rewritten.
        kind = "abc"[cycle % 3]
        lake.sql(insert_events(range(cycle * 6, cycle * 6 + 6)), f"{COMPACT} WHERE kind = '{kind}'")
        paths = live_paths(lake.table())
        assert len(paths) == len(set(paths))
    assert len(paths) == 1 + 2 + 3
    lake.assert_rows(events(range(120)))


def age_manifest_list(table, null_counts):
    """Gives the manifest list the field names of early writers, and optionally no counts."""
    path = local_path(table.current_snapshot().manifest_list)
    with path.open("rb") as file:
        reader = fastavro.reader(file)
        entries = list(reader)
    schema = json.loads(reader.metadata["avro.schema"])
    for field in schema["fields"]:
        name = field["name"]
        if name.endswith("_count"):
            field["name"] = name.replace("_files_count", "_data_files_count")
            for entry in entries:
                count = entry.pop(name)
                entry[field["name"]] = None if null_counts else count
    header = {key: value for key, value in reader.metadata.items() if not key.startswith("avro.")}
    with path.open("wb") as file:
        fastavro.writer(file, schema, entries, metadata=header)


@pytest.mark.parametrize(("version", "null_counts"), [(1, True), (1, False), (2, False)])
def test_manifest_lists_with_old_names_or_no_counts_lose_no_rows(lake, version, null_counts):
    table = lake.load(events([0, 1]), properties={"format-version": str(version)})
    table.append(events([2, 3]))
    age_manifest_list(table, null_counts)
    assert lake.sql("SELECT count(*) AS n FROM db.t") == [{"n": 4}]
    assert lake.expire()["deleted_data_files_count"] == 0
    lake.assert_ids(range(4))

    lake.sql(insert_events([4]))
    lake.assert_ids(range(5))
    assert lake.expire()["deleted_data_files_count"] == 0
    assert lake.sql(COMPACT)[0]["rewritten_data_files_count"] == 3
    lake.assert_ids(range(5))
