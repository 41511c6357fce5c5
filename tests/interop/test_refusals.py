"""What we do not support is refused by name, and the table stays as it was."""

import pyarrow.parquet as pq
import pytest

from samples import EVENT_COLUMNS, events, insert_events
from testbed.bergsql import StatementError


def spark_table(lake, properties):
    lake.spark_sql(
        f"CREATE TABLE db.t {EVENT_COLUMNS} USING iceberg TBLPROPERTIES ({properties})",
        insert_events(range(6)),
        insert_events(range(6, 12)),
    )


def test_delete_files_stop_reads_and_compaction_but_not_expiry(lake):
    spark_table(lake, "'write.delete.mode' = 'merge-on-read'")
    # The second delete file replaces the first, which expiry can then remove.
    lake.spark_sql("DELETE FROM db.t WHERE id = 0", "DELETE FROM db.t WHERE id = 1")
    for statement in [
        "SELECT * FROM db.t",
        "SELECT count(*) FROM db.t",
        "OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)",
    ]:
        lake.assert_refused(statement, "delete file")

    listed = {row["file_path"] for row in lake.sql("SELECT * FROM table_files('db.t')")}
    assert listed == {
        row["file_path"] for row in lake.spark_sql("SELECT file_path FROM db.t.files")
    }
    assert len(lake.sql("SELECT * FROM table_history('db.t')")) == 4
    assert lake.expire()["deleted_position_delete_files_count"] == 1
    assert lake.files_on_disk() == lake.reachable_files()
    lake.assert_rows(events(range(2, 12)), engines=["spark", "pyiceberg"])


def test_files_without_field_ids_or_a_mapping_are_not_read_as_nulls(lake, tmp_path):
    table = lake.load(events([0]))
    pq.write_table(events([1]), tmp_path / "imported.parquet")
    table.add_files([f"file://{tmp_path}/imported.parquet"])
    lake.sql("ALTER TABLE db.t UNSET TBLPROPERTIES ('schema.name-mapping.default')")
    for statement in ["SELECT * FROM db.t", "OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)"]:
        lake.assert_refused(statement, "name mapping")


def test_v3_tables_are_refused(lake):
    spark_table(lake, "'format-version' = '3'")
    for statement in [
        "SELECT * FROM db.t",
        insert_events([12]),
        "OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)",
        "VACUUM TABLE db.t OLDER_THAN now()",
        "ALTER TABLE db.t ADD COLUMN note STRING",
    ]:
        lake.assert_refused(statement, "version 3|v3")


@pytest.mark.parametrize(
    "clause",
    ["AT SNAPSHOT {}", "VERSION AS OF {}", "FOR TIMESTAMP AS OF '2020-01-01'", "AT BRANCH main"],
)
def test_time_travel_is_refused_and_not_answered_from_the_present(lake, clause):
    table = lake.load(events([0]))
    first = table.current_snapshot().snapshot_id
    table.append(events([1]))
    lake.assert_refused(f"SELECT * FROM db.t {clause.format(first)}", "(?i)time travel")


@pytest.mark.parametrize(
    "write",
    [insert_events([10]), "OPTIMIZE TABLE db.t", "ALTER TABLE db.t DROP COLUMN kind"],
    ids=["insert", "optimize", "alter"],
)
def test_a_write_inside_a_transaction_is_refused(lake, server, write):
    lake.load(events(range(10)), files=5)
    assert server.psql("BEGIN", "SELECT count(*) AS n FROM db.t", "COMMIT") == "n\n10\n"
    with lake.unchanged(), pytest.raises(StatementError, match="transaction"):
        server.psql("BEGIN", write, "COMMIT")
