"""Other engines' maintenance scripts run unchanged. Spark's calls are held to Spark's results."""

from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from lake import Lake
from samples import events, insert_events
from testbed.warehouse import live_paths, local_path
from upkeep import Saved, age, append, assert_spark_carries_on, create, paths, plant


@pytest.fixture(scope="module")
def saved(binary, tmp_path_factory):
    """Five files in each partition, deletes in partition `a`, a branch, and files to import."""
    lake = Lake(binary, tmp_path_factory.mktemp("procedures") / "warehouse")
    lake.catalog.create_namespace("db")
    create(lake, by="kind", properties={"write.delete.granularity": "partition"})
    append(lake, *(range(start, start + 12) for start in range(0, 60, 12)))
    lake.spark_sql(
        "DELETE FROM db.t WHERE id = 0",
        "DELETE FROM db.t WHERE id = 3",
        "ALTER TABLE db.t CREATE BRANCH audit",
        insert_events([100], "db.t.branch_audit"),
    )
    for kind, ids in {"a": [201, 204], "b": [202]}.items():
        folder = lake.warehouse / "landing" / f"kind={kind}"
        folder.mkdir(parents=True)
        pq.write_table(events(ids).drop_columns("kind"), folder / "part.parquet")
    plant(lake, "data/old.parquet")
    age(lake.warehouse)
    plant(lake, "data/new.parquet")
    return Saved(lake)


def fill_in(lake, call):
    table = lake.table()
    third = table.snapshots()[2]
    moment = datetime.fromtimestamp((third.timestamp_ms + 1) / 1000, UTC)
    return call.format(
        third=third.snapshot_id,
        after_third=moment.strftime("TIMESTAMP '%F %T.%f'"),
        audited=table.refs()["audit"].snapshot_id,
        landing=lake.warehouse / "landing",
    )


def state(lake, before):
    """What is left of the table as it was `before`, since new names and ids are random."""
    table = lake.table()
    known = {snapshot.snapshot_id for snapshot in before.snapshots()}
    return {
        "snapshots": known & {snapshot.snapshot_id for snapshot in table.snapshots()},
        "refs": {n: r.snapshot_id for n, r in table.refs().items() if r.snapshot_id in known},
        "operation": table.current_snapshot().summary.operation,
    }


REWRITTEN = ["rewritten_data_files_count", "added_data_files_count", "failed_data_files_count"]
ALL = None

# Each call, and the result columns whose values must be Spark's too.
CALLS = [
    ("system.rewrite_data_files('db.t')", REWRITTEN),
    (
        "lake.system.rewrite_data_files(table => 'db.t', where => 'kind = \"b\"',"
        " options => map('min-input-files', '2', 'target-file-size-bytes', '1000000'))",
        [*REWRITTEN, "rewritten_bytes_count"],
    ),
    (
        "system.rewrite_data_files('db.t', options => map('min-input-files', '9',"
        " 'delete-file-threshold', '1', 'partial-progress.enabled', 'true'))",
        REWRITTEN,
    ),
    ("system.rewrite_data_files('db.t', 'sort', 'amount DESC NULLS LAST, id')", REWRITTEN),
    (
        "system.rewrite_data_files(table => 'db.t', strategy => 'sort',"
        " sort_order => 'zorder(id, amount)', options => map('rewrite-all', 'true'))",
        REWRITTEN,
    ),
    (
        "system.rewrite_position_delete_files('db.t', map('rewrite-all', 'true'))",
        ["rewritten_delete_files_count", "added_delete_files_count", "rewritten_bytes_count"],
    ),
    ("system.rewrite_manifests('db.t')", ALL),
    ("system.expire_snapshots('db.t', {after_third})", ALL),
    (
        "system.expire_snapshots(table => 'db.t', older_than => TIMESTAMP '2999-01-01 00:00:00',"
        " retain_last => 3)",
        ALL,
    ),
    ("system.expire_snapshots(table => 'db.t', snapshot_ids => ARRAY({third}))", ALL),
    ("system.remove_orphan_files(table => 'db.t')", ALL),
    ("system.remove_orphan_files(table => 'db.t', dry_run => true)", ALL),
    ("system.rollback_to_snapshot('db.t', {third})", ALL),
    ("system.rollback_to_timestamp('db.t', {after_third})", ALL),
    ("system.set_current_snapshot('db.t', {audited})", ALL),
    ("system.set_current_snapshot(table => 'db.t', ref => 'audit')", ALL),
    ("system.fast_forward('db.t', 'main', 'audit')", ALL),
    ("system.cherrypick_snapshot('db.t', {audited})", ALL),
    ("system.add_files('db.t', '`parquet`.`{landing}`')", ["added_files_count"]),
    (
        "system.add_files(table => 'db.t', source_table => '`parquet`.`{landing}`',"
        " partition_filter => map('kind', 'b'))",
        ["added_files_count"],
    ),
]


@pytest.mark.parametrize(
    ("call", "same"), CALLS, ids=[call.split("(")[0].split(".")[-1] for call, _ in CALLS]
)
def test_a_spark_procedure_does_what_it_does_in_spark(saved, call, same):
    def outcome(run):
        lake = saved.restore()
        before, on_disk = lake.table(), lake.files_on_disk()
        live = set(paths(lake, "data_files"))
        [result] = run(lake, f"CALL {fill_in(lake, call)}")
        if location := result.get("orphan_file_location"):
            result["orphan_file_location"] = local_path(location)
        return lake, {
            "columns": list(result),
            "values": {name: result[name] for name in (result if same is ALL else same)},
            "deleted": on_disk - lake.files_on_disk(),
            "replaced": live - set(paths(lake, "data_files")),
            **state(lake, before),
        }

    lake, theirs = outcome(Lake.spark_sql)
    rows = lake.rows("spark")
    lake, ours = outcome(Lake.sql)
    assert ours == theirs
    assert_spark_carries_on(lake, rows)


@pytest.mark.parametrize("order", ["amount, id DESC", "amount DESC, id", "amount NULLS LAST, id"])
def test_a_sort_order_puts_rows_and_nulls_where_spark_does(saved, order):
    def ids_in_files(run):
        lake = saved.restore()
        run(lake, f"CALL system.rewrite_data_files('db.t', 'sort', '{order}')")
        files = map(pq.ParquetFile, live_paths(lake.table()))
        return sorted(file.read()["id"].to_pylist() for file in files)

    assert ids_in_files(Lake.sql) == ids_in_files(Lake.spark_sql)


def counts(lake):
    table = lake.table()
    summary = table.current_snapshot().summary
    return {
        "data files": int(summary["total-data-files"]),
        "delete files": int(summary["total-delete-files"]),
        "manifests": len(table.current_snapshot().manifests(table.io)),
        "snapshots": len(table.snapshots()),
        "strays": {file.stem for file in lake.files_on_disk()} & {"old", "new"},
    }


EXECUTE = "ALTER TABLE db.t EXECUTE"
FORMS = {
    f"{EXECUTE} optimize": {"data files": 3, "delete files": 0},
    f"{EXECUTE} optimize(file_size_threshold => '10MB') WHERE kind = 'b'": {
        "data files": 11,
        "delete files": 2,
    },
    f"{EXECUTE} optimize(file_size_threshold => '10B') WHERE kind = 'b'": {"data files": 15},
    f"{EXECUTE} optimize_manifests": {"data files": 15, "manifests": 2},
    f"{EXECUTE} expire_snapshots(retention_threshold => '7d')": {"snapshots": 8},
    f"{EXECUTE} expire_snapshots(retention_threshold => '0s')": {"snapshots": 2},
    f"{EXECUTE} remove_orphan_files(retention_threshold => '7d')": {"strays": {"new"}},
    f"{EXECUTE} remove_orphan_files(retention_threshold => '60d')": {"strays": {"old", "new"}},
    "OPTIMIZE db.t REWRITE DATA USING BIN_PACK WHERE kind = 'a'": {
        "data files": 11,
        "delete files": 0,
    },
    "OPTIMIZE db.t ZORDER BY (id, amount)": {"data files": 3, "delete files": 0},
    "VACUUM db.t RETAIN 0 HOURS": {"snapshots": 2, "strays": {"old", "new"}},
}


@pytest.mark.parametrize("statement", FORMS)
def test_the_forms_of_trino_athena_and_databricks(saved, statement):
    lake = saved.restore()
    with lake.unchanged():
        lake.sql(f"{statement} DRY RUN")
    lake.sql(statement)
    found = counts(lake)
    assert {name: found[name] for name in FORMS[statement]} == FORMS[statement]
    assert_spark_carries_on(lake, events(n for n in range(60) if n not in (0, 3)))


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("CALL system.rewrite_data_files('db.t', options => map('min-files', '2'))", "min-files"),
        (f"{EXECUTE} optimize(threshold => '1GB')", "threshold"),
    ],
)
def test_an_option_that_we_cannot_honour_is_an_error(saved, statement, named):
    saved.restore().assert_refused(statement, f"(?s)ERROR[^\n]*{named}")
