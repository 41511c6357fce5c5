"""PyIceberg leaves 1,000 small files, psql tidies them, and every engine reads the same rows."""

import csv

from lake import split
from metrics import assert_true_metrics
from samples import events
from testbed.warehouse import append_files, live_paths


def test_psql_compacts_and_vacuums_a_thousand_small_files(lake, server):
    def psql(statement):
        return list(csv.DictReader(server.psql(statement).splitlines()))

    rows = events(range(20_000))
    table = lake.catalog.create_table("db.t", rows.schema)
    for commit in split(rows, 20):
        append_files(table, split(commit, 50))
    small_files = live_paths(table)
    assert len(small_files) == 1_000

    [optimized] = psql("OPTIMIZE TABLE db.t")
    assert optimized["rewritten_data_files_count"] == optimized["files_before"] == "1000"
    assert optimized["new_data_files_count"] == optimized["files_after"] == "1"
    assert int(optimized["bytes_after"]) == sum(file.stat().st_size for file in live_paths(table))
    assert all(file.exists() for file in small_files)
    assert_true_metrics(table)

    with lake.unchanged():
        [again] = psql("OPTIMIZE TABLE db.t")
    assert again["rewritten_data_files_count"] == "0"

    snapshots = len(lake.table().snapshots())
    sizes = {file: file.stat().st_size for file in lake.files_on_disk()}
    [vacuumed] = psql("VACUUM TABLE db.t EXPIRE SNAPSHOTS OLDER_THAN now() RETAIN_LAST 1")
    assert vacuumed["deleted_data_files_count"] == "1000"
    assert int(vacuumed["expired_snapshots_count"]) == snapshots - 1
    assert int(vacuumed["deleted_bytes"]) == sum(s for f, s in sizes.items() if not f.exists())
    assert lake.files_on_disk() == lake.reachable_files()

    [entry] = psql("SELECT * FROM TABLE(table_history('db.t'))")
    assert int(entry["snapshot_id"]) == lake.table().current_snapshot().snapshot_id
    lake.assert_rows(rows)
