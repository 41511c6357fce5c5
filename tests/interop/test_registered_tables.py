"""A table of another catalog can be scanned and registered, and is ours only once adopted."""

import pytest

from lake import Lake
from samples import events, insert_events
from testbed.bergsql import StatementError
from testbed.warehouse import files_under, live_paths, local_path

COMPACT = "OPTIMIZE TABLE db.t (MIN_INPUT_FILES = 2)"
EXPIRE = "VACUUM TABLE db.t EXPIRE SNAPSHOTS OLDER_THAN now() RETAIN_LAST 1"


@pytest.fixture
def owner(binary, tmp_path):
    """Another warehouse, whose `db.t` has ids 0 to 5 and a history."""
    owner = Lake(binary, tmp_path / "owner")
    owner.catalog.create_namespace("db")
    # With these, a commit by the owner deletes older metadata files.
    tidy = {
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": "3",
    }
    table = owner.load(events([9]), properties=tidy)
    table.overwrite(events(range(3)))
    table.append(events(range(3, 6)))
    return owner


def register(lake, location):
    lake.sql(f"CALL system.register_table(table => 'db.t', metadata_file => '{location}')")


def run_or_be_told_to_adopt(lake, statement):
    try:
        lake.sql(statement)
    except StatementError as refusal:
        if "ADOPT" not in str(refusal):
            raise


def test_a_metadata_file_is_scanned_however_its_path_is_spelt(lake, owner, monkeypatch):
    path = local_path(owner.table().metadata_location)
    monkeypatch.chdir(owner.warehouse)
    for spelling in [path, f"file:{path}", f"file://{path}", path.relative_to(owner.warehouse)]:
        assert lake.ids("bergsql", f"iceberg_scan('{spelling}') WHERE id > 1") == [2, 3, 4, 5]


def test_an_older_metadata_file_gives_the_rows_of_its_time(lake, owner):
    older = owner.table().metadata.metadata_log[-1].metadata_file
    assert lake.ids("bergsql", f"iceberg_scan('{older}')") == [0, 1, 2]


def test_nothing_in_the_owners_folder_is_added_or_deleted(lake, owner):
    before = files_under(owner.warehouse)
    register(lake, owner.table().metadata_location)
    lake.sql(insert_events([6]), "DELETE FROM db.t WHERE id = 0", COMPACT, insert_events([7]))
    lake.assert_ids(range(1, 8))
    assert all(path.is_relative_to(lake.warehouse) for path in live_paths(lake.table()))

    orphans = "VACUUM TABLE db.t REMOVE ORPHAN FILES OLDER_THAN now() ALLOW_RECENT = true"
    for statement in [EXPIRE, orphans, "DROP TABLE db.t PURGE"]:
        run_or_be_told_to_adopt(lake, statement)
        assert files_under(owner.warehouse) == before, statement
    owner.assert_ids(range(6))


def test_the_owners_own_data_path_is_not_written_to(lake, owner):
    with owner.table().transaction() as transaction:
        transaction.set_properties(
            {f"write.{kind}.path": f"{owner.warehouse}/{kind}" for kind in ("data", "metadata")}
        )
    before = files_under(owner.warehouse)
    register(lake, owner.table().metadata_location)
    lake.sql(insert_events([6]))
    lake.assert_ids(range(7))
    assert files_under(owner.warehouse) == before


def test_an_adopted_tables_files_are_deleted_when_they_expire(lake, owner):
    inherited = live_paths(owner.table())
    register(lake, owner.table().metadata_location)
    lake.sql("ALTER TABLE db.t ADOPT", COMPACT)
    assert lake.expire()["deleted_data_files_count"] == 3
    assert not any(path.exists() for path in inherited)
    lake.spark_sql(insert_events([6]))
    lake.assert_ids(range(7))


def test_a_name_in_use_is_not_registered_over(lake, owner):
    lake.load(events([100]))
    with lake.unchanged(), pytest.raises(StatementError, match="exists"):
        register(lake, owner.table().metadata_location)


def test_spark_registers_and_continues_a_table_of_ours(lake, binary, tmp_path):
    ours = Lake(binary, tmp_path / "ours")
    ours.sql("CREATE NAMESPACE db", "CREATE TABLE db.t AS SELECT * FROM (VALUES (1), (2)) AS v(id)")
    lake.spark_sql(
        f"CALL system.register_table('db.t', '{ours.table().metadata_location}')",
        "DELETE FROM db.t WHERE id = 1",
    )
    lake.assert_ids([2])
