"""`add_files` takes in a folder of Parquet files as Spark's procedure does."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lake import SQL_ENGINES
from layouts import V2_COPY, in_every_mode
from samples import events
from testbed.warehouse import live_files, live_paths

ROWS = pa.concat_tables(
    [events(range(9)), pa.table([[9, 10], [None, "x y/z"], [90, 100]], schema=events([]).schema)]
)


@pytest.fixture
def folder(tmp_path):
    """In Hive's layout: `kind` is in the paths, and not in the files."""
    pq.write_to_dataset(ROWS, tmp_path / "hive", partition_cols=["kind"])
    (tmp_path / "hive" / "_SUCCESS").touch()
    return tmp_path / "hive"


def add_files(folder, name="db.t", more=""):
    return f"CALL system.add_files(table => '{name}', source_table => '`parquet`.`{folder}`'{more})"


def facts(table):
    return {
        file.file_path.rpartition("hive/")[2]: (
            file.partition[0],
            file.record_count,
            file.file_size_in_bytes,
            *({key: bounds[key] for key in (1, 3)} for bounds in metrics),
        )
        for file in live_files(table)
        for metrics in [(file.lower_bounds, file.upper_bounds, file.null_value_counts)]
    }


def test_files_get_the_partitions_and_metrics_that_spark_gives_them(lake, folder):
    lake.sql(V2_COPY.create(by="kind"), V2_COPY.create(by="kind", name="db.twin"))
    [theirs] = lake.spark_sql(add_files(folder, "db.twin"))
    [ours] = lake.sql(add_files(folder))
    assert list(ours) == list(theirs)
    assert ours["added_files_count"] == theirs["added_files_count"] == 5
    assert facts(lake.table()) == facts(lake.table("db.twin"))
    for name in ("db.t", "db.twin"):
        lake.assert_rows(ROWS, name, SQL_ENGINES)
        lake.assert_filters(ROWS, ["kind = 'x y/z'", "kind IS NULL", "id > 7"], name, SQL_ENGINES)


@in_every_mode
def test_changed_rows_keep_the_partition_value_that_their_file_lacks(lake, folder, layout):
    lake.sql(layout.create(by="kind"), add_files(folder))
    lake.sql("DELETE FROM db.t WHERE id = 3", "UPDATE db.t SET amount = amount WHERE id IN (1, 9)")
    layout.assert_followed(lake)
    lake.assert_rows([row for row in ROWS.to_pylist() if row["id"] != 3], engines=SQL_ENGINES)


def test_a_partition_filter_picks_folders_and_no_file_is_added_twice(lake, folder):
    lake.sql(V2_COPY.create(by="kind"))
    lake.sql(add_files(folder, more=", partition_filter => map('kind', 'b')"))
    lake.assert_ids([1, 4, 7], engines=SQL_ENGINES)
    lake.assert_refused(add_files(folder), "already|duplicate")


def test_files_are_added_where_they_are(lake, tmp_path):
    (tmp_path / "flat").mkdir()
    paths = [tmp_path / "flat" / f"{n}.parquet" for n in range(2)]
    for n, path in enumerate(paths):
        pq.write_table(events([n]).select(["amount", "kind", "id"]), path)
    lake.sql(V2_COPY.create(), add_files(tmp_path / "flat"))
    assert sorted(live_paths(lake.table())) == paths
    lake.assert_rows(events(range(2)))
