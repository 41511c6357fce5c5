"""Position deletes and deletion vectors hide exactly their rows, whoever wrote them."""

import pyarrow.parquet as pq
import pytest

from lake import SQL_ENGINES
from layouts import V2_DELETES, V3_VECTORS, assert_true_totals, in_every_mode, in_layouts
from samples import events, insert_events
from testbed.warehouse import live_files, live_paths

UPGRADE = "ALTER TABLE db.t SET TBLPROPERTIES ('format-version' = '3')"


def insert_range(count):
    """One file, in the order of `id`, with the values of `events`."""
    return (
        "INSERT INTO db.t SELECT id, substr('abc', id % 3 + 1, 1), if(id % 7 = 0, NULL, id * 10)"
        f" FROM range(0, {count}, 1, 1)"
    )


@pytest.mark.parametrize(
    ("layout", "granularity"),
    [(V2_DELETES, "file"), (V2_DELETES, "partition"), (V3_VECTORS, "file")],
    ids=str,
)
def test_rows_that_spark_deleted_and_updated_are_hidden(lake, layout, granularity):
    lake.spark_sql(
        layout.create(by="kind", properties={"write.delete.granularity": granularity}),
        insert_events(range(15)),
        insert_events(range(15, 30)),
        "DELETE FROM db.t WHERE id % 4 = 0",
        "DELETE FROM db.t WHERE id IN (1, 29)",
        "UPDATE db.t SET amount = amount WHERE id % 5 = 0",
        insert_events([4]),
    )
    layout.assert_followed(lake)
    left = events([4, *(n for n in range(2, 29) if n % 4)])
    lake.assert_rows(left)
    lake.assert_filters(left, ["kind = 'b'", "id < 9", "amount IS NULL"], engines=["bergsql"])
    # Each of these could be answered, wrongly, from the manifests alone.
    summary = "SELECT count(*) AS n, count(amount) AS known, min(id) AS low, max(id) AS high"
    assert lake.sql(f"{summary} FROM db.t") == [{"n": 21, "known": 18, "low": 2, "high": 27}]
    assert lake.sql("SELECT count(*) AS n FROM db.t WHERE kind = 'a'") == [{"n": 7}]
    assert len(lake.ids("bergsql", "db.t LIMIT 20")) == 20
    lake.agreed_rows("SELECT id, _file, _pos FROM db.t")


@pytest.mark.parametrize("deleter", SQL_ENGINES)
def test_an_upgraded_table_has_delete_files_and_vectors_side_by_side(lake, deleter):
    lake.spark_sql(
        V2_DELETES.create(properties={"write.delete.granularity": "partition"}),
        insert_range(5),
        "INSERT INTO db.t SELECT id + 5, kind, amount FROM db.t",
        "DELETE FROM db.t WHERE id IN (1, 6)",
    )
    # The first file's vector has to take over from the delete file, which the second still needs.
    lake.run(deleter, UPGRADE, "DELETE FROM db.t WHERE id = 2")
    found = sorted((file.file_format.name, file.record_count) for file in lake.delete_files())
    assert found == [("PARQUET", 2), ("PUFFIN", 2)]
    lake.assert_ids([0, 3, 4, 5, 7, 8, 9])


def test_a_data_file_never_has_two_vectors(lake):
    lake.spark_sql(V3_VECTORS.create(), insert_range(10))
    for n, engine in enumerate(["bergsql", "spark", "bergsql", "bergsql"]):
        lake.run(engine, f"DELETE FROM db.t WHERE id = {n}")
        assert [file.record_count for file in lake.delete_files()] == [n + 1]
    lake.assert_ids(range(4, 10))
    assert_true_totals(lake)


@pytest.mark.parametrize("deleter", SQL_ENGINES)
def test_vectors_cross_with_sparse_dense_and_unbroken_runs_of_positions(lake, deleter):
    # A Roaring bitmap picks one of three encodings for each 65,536 positions.
    doomed = "id = 7 OR (id BETWEEN 65536 AND 131071 AND id % 2 = 0) OR id > 140000"
    lake.spark_sql(V3_VECTORS.create(), insert_range(200_000))
    lake.run(deleter, f"DELETE FROM db.t WHERE {doomed}")
    left = {*range(140_001)} - {7, *range(65_536, 131_072, 2)}
    [vector] = lake.delete_files()
    assert vector.record_count == 200_000 - len(left)
    assert lake.agreed_rows("SELECT count(*) AS id, sum(id) AS total FROM db.t") == [
        {"id": len(left), "total": sum(left)}
    ]
    assert set(lake.table().scan(selected_fields=("id",)).to_arrow()["id"].to_pylist()) == left


@in_every_mode
@pytest.mark.parametrize("deleter", SQL_ENGINES)
def test_positions_count_the_row_groups_and_pages_that_a_filter_skips(lake, layout, deleter):
    small = {"write.parquet.row-group-size-bytes": 2000, "write.parquet.page-row-limit": 100}
    lake.spark_sql(layout.create(properties=small), insert_range(3000))
    [path] = live_paths(lake.table())
    footer = pq.read_metadata(path)
    third = footer.row_group(0).num_rows + footer.row_group(1).num_rows
    assert footer.row_group(2).num_rows > 151

    lake.run(deleter, f"DELETE FROM db.t WHERE id = {third + 150}")
    left = events(n for n in range(3000) if n != third + 150)
    lake.assert_rows(left)
    filters = [f"id >= {third}", f"id BETWEEN {third + 149} AND {third + 151}", "id = 150"]
    lake.assert_filters(left, filters, engines=["bergsql"])


@in_layouts(V2_DELETES, V3_VECTORS)
def test_rewriting_a_file_does_not_bring_back_its_deleted_rows(lake, layout):
    lake.spark_sql(layout.create(), insert_range(10), "DELETE FROM db.t WHERE id = 1")
    lake.sql(
        "ALTER TABLE db.t SET TBLPROPERTIES ('write.delete.mode' = 'copy-on-write')",
        "DELETE FROM db.t WHERE id = 2",
    )
    assert [file.record_count for file in live_files(lake.table()) if file.content == 0] == [8]
    lake.assert_ids([0, *range(3, 10)])
    assert_true_totals(lake)


def test_expiry_deletes_a_delete_file_that_another_replaced(lake):
    lake.spark_sql(V2_DELETES.create(), insert_range(6))
    lake.spark_sql("DELETE FROM db.t WHERE id = 0", "DELETE FROM db.t WHERE id = 1")
    listed = {row["file_path"] for row in lake.sql("SELECT * FROM table_files('db.t')")}
    assert listed == {file.file_path for file in live_files(lake.table())}
    assert lake.expire()["deleted_position_delete_files_count"] == 1
    assert lake.files_on_disk() == lake.reachable_files()
    lake.assert_rows(events(range(2, 6)))


def test_expiry_keeps_a_puffin_file_while_any_of_its_vectors_lives(lake):
    lake.spark_sql(
        V3_VECTORS.create(by="kind"), insert_events(range(12)), "DELETE FROM db.t WHERE id < 3"
    )
    vectors = lake.delete_files()
    assert len({file.file_path for file in vectors}) < len(vectors)
    for gone in (3, 4, 5):
        lake.sql(f"DELETE FROM db.t WHERE id = {gone}")
        lake.expire()
        assert lake.files_on_disk() == lake.reachable_files()
        lake.assert_ids(range(gone + 1, 12))
