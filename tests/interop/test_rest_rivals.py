"""Each kind of commit goes through REST, and a rival's lands just before it."""

import pyarrow.parquet as pq
import pytest
from pyiceberg.types import LongType, StringType

from samples import events, insert_events
from testbed.bergsql import Bergsql, StatementError
from testbed.proxy import after, answer
from testbed.warehouse import live_files

pytest_plugins = ["staging"]

MERGE_ON_READ = "SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')"


@pytest.fixture
def lake(rest_lake):
    rest_lake.append([1, 2], [3, 4])
    return rest_lake


class Race:
    """Before the first commit of each statement, a rival appends a row of its own."""

    def __init__(self, lake):
        self.lake, self.ids = lake, []
        # PyIceberg cannot write every table that these statements make.
        self.rival = Bergsql(lake.binary, properties={"uri": lake.service.url})

    def __call__(self, statement):
        self.lake.proxy.on(self.lake.commit, after(self.append))
        self.lake.sql(statement)
        self.lake.proxy.heal()
        return self.lake.table()

    def alter(self, change):
        return self(f"ALTER TABLE db.t {change}")

    def assert_lost(self, statement):
        """For a statement that would undo the rival's commit. It succeeds when run again."""
        with pytest.raises(StatementError, match="another writer committed"):
            self(statement)
        assert self.ids[-1] in self.lake.ids("bergsql")
        self.lake.sql(statement)

    def append(self):
        self.ids.append(100 + len(self.ids))
        self.rival.sql(f"INSERT INTO db.t (id) VALUES ({self.ids[-1]})")

    def assert_left(self, ids):
        self.lake.assert_holds([*ids, *self.ids])
        assert self.lake.sql("CHECK TABLE db.t") == []


@pytest.fixture
def race(lake):
    return Race(lake)


def test_columns(race):
    race.alter("ADD COLUMNS (note STRING COMMENT 'why', point STRUCT<x: INT>)")
    race.alter("RENAME COLUMN note TO remark")
    race.alter("ALTER COLUMN amount TYPE BIGINT")
    race.alter("ALTER COLUMN remark FIRST")
    assert race.alter("ALTER COLUMN id SET NOT NULL").schema().find_field("id").required
    race.alter("ALTER COLUMN id DROP NOT NULL")
    race.alter("DROP COLUMN point")
    schema = race.alter("SYNC SCHEMA (id BIGINT, late INT) APPLY").schema()
    fields = [(f.field_id, f.name) for f in schema.fields]
    assert fields == [(4, "remark"), (1, "id"), (7, "late"), (2, "kind"), (3, "amount")]
    assert (schema.find_field("remark").doc, schema.find_type("amount")) == ("why", LongType())
    assert not schema.find_field("id").required
    race.assert_left([1, 2, 3, 4])


def test_partitions_and_orders(race):
    assert race.alter("ADD PARTITION FIELD kind").spec().fields[0].field_id == 1000
    spec = race.alter("REPLACE PARTITION FIELD kind WITH bucket(2, id)").spec()
    assert [(field.source_id, field.field_id) for field in spec.fields] == [(1, 1001)]
    assert race.alter("DROP PARTITION FIELD bucket(2, id)").spec().spec_id == 0
    assert race.alter("LOCALSORT BY (amount DESC)").sort_order().fields[0].source_id == 3
    assert race.alter("DROP LOCALSORT").sort_order().is_unsorted
    race.assert_left([1, 2, 3, 4])


def test_properties_and_the_format_version(race):
    race.alter("SET TBLPROPERTIES ('a' = '1', 'b' = '2')")
    properties = race.alter("UNSET TBLPROPERTIES ('a')").properties
    assert (properties.get("a"), properties["b"]) == (None, "2")
    assert race.alter("SET TBLPROPERTIES ('format-version' = '3')").format_version == 3
    schema = race.alter("ADD COLUMN state STRING DEFAULT 'new'").schema()
    assert schema.find_field("state").initial_default == "new"
    race(insert_events([5]).replace("db.t", "db.t (id, kind, amount)"))
    [row] = race.lake.sql("SELECT count(*) AS n, count(DISTINCT _row_id) AS ids FROM db.t")
    assert row == {"n": 10, "ids": 10}


def test_refs(race, lake):
    first = lake.table().snapshots()[0].snapshot_id
    tag = race.alter(f"CREATE TAG g AS OF VERSION {first} RETAIN 1 DAYS").refs()["g"]
    assert (tag.snapshot_id, tag.max_ref_age_ms) == (first, 86_400_000)
    race.alter("CREATE BRANCH b WITH SNAPSHOT RETENTION 3 SNAPSHOTS")
    branch = race.alter(f"REPLACE BRANCH b AS OF VERSION {first}").refs()["b"]
    assert (branch.snapshot_id, branch.min_snapshots_to_keep) == (first, 3)
    staged = race("INSERT INTO db.t AT BRANCH b (id) VALUES (5)").refs()["b"].snapshot_id
    race.assert_lost(f"CALL system.cherrypick_snapshot('db.t', {staged})")
    assert race("CALL system.fast_forward('db.t', 'c', 'b')").refs()["c"].snapshot_id == staged
    assert set(race.alter("DROP TAG g").refs()) == {"main", "b", "c"}
    assert set(race.alter("DROP BRANCH b").refs()) == {"main", "c"}
    race.assert_left([1, 2, 3, 4, 5])


def test_moving_back_and_replacing(race, lake):
    first, second = (snapshot.snapshot_id for snapshot in lake.table().snapshots())
    race.assert_lost(f"ROLLBACK TABLE db.t TO SNAPSHOT {first}")
    lake.assert_holds([1, 2])
    race.assert_lost(f"CALL system.set_current_snapshot('db.t', {second})")
    lake.assert_holds([1, 2, 3, 4])
    table = race("CREATE OR REPLACE TABLE db.t PARTITIONED BY (id) AS SELECT 7 AS id, 'x' AS y")
    assert table.schema().column_names == ["id", "y"]
    lake.assert_holds([7])


def test_row_changes(race, lake, tmp_path):
    race("UPDATE db.t SET id = 5 WHERE id = 1")
    race("MERGE INTO db.t USING (SELECT 2 AS n) s ON id = n WHEN MATCHED THEN DELETE")
    pq.write_table(events([6]), tmp_path / "outside.parquet")
    race(f"CALL system.add_files('db.t', '{tmp_path}/outside.parquet')")
    lake.sql(f"ALTER TABLE db.t {MERGE_ON_READ}")
    race("DELETE FROM db.t WHERE id = 3")
    race.assert_left([4, 5, 6])


def test_maintenance(race, lake):
    deletes = [f"DELETE FROM db.t WHERE id = {id_}" for id_ in (1, 3)]
    together = "ALTER TABLE db.t SET TBLPROPERTIES ('write.delete.granularity' = 'partition')"
    lake.sql(f"ALTER TABLE db.t {MERGE_ON_READ}", together, *deletes)
    for job in ("REWRITE DELETES", "REWRITE MANIFESTS", "USING ZORDER BY (id, amount)"):
        summary = race(f"OPTIMIZE TABLE db.t {job}").current_snapshot().summary
        assert summary.operation.value == "replace"
    assert len(live_files(race("OPTIMIZE TABLE db.t (REWRITE_ALL true)"))) == 2
    assert len(race("VACUUM TABLE db.t OLDER_THAN now()").snapshots()) <= 2
    race.assert_left([2, 4])
    assert lake.files_on_disk() == lake.reachable_files()


def test_a_registered_table_is_adopted(race, lake, tmp_path):
    lake.catalog.update_namespace_properties("db", updates={"location": f"file://{tmp_path}/db"})
    location = lake.table().metadata_location
    lake.sql("DROP TABLE db.t", f"CALL system.register_table('db.t', '{location}')")
    assert "registered" in lake.error("VACUUM TABLE db.t")
    assert "registered.from" not in race.alter("ADOPT").properties
    race.assert_left([1, 2, 3, 4])


def test_a_column_id_that_a_rival_used_and_dropped_is_not_used_again(lake):
    """The table is back at the schema that we saw."""

    def rival():
        lake.table().update_schema().add_column("theirs", StringType()).commit()
        lake.table().update_schema().delete_column("theirs").commit()
        assert lake.table().schema().schema_id == 0

    lake.proxy.on(lake.commit, after(rival))
    lake.sql("ALTER TABLE db.t ADD COLUMN ours INT")
    assert lake.table().schema().find_field("ours").field_id == 5


def test_a_partition_id_that_a_rival_used_and_dropped_is_not_used_again(lake):
    def rival():
        lake.table().update_spec().add_identity("kind").commit()
        lake.table().update_spec().remove_field("kind").commit()
        assert lake.table().spec().spec_id == 0

    lake.proxy.on(lake.commit, after(rival))
    lake.sql("ALTER TABLE db.t ADD PARTITION FIELD id", insert_events([5]))
    assert [(f.source_id, f.field_id) for f in lake.table().spec().fields] == [(1, 1001)]
    lake.assert_holds([1, 2, 3, 4, 5])


def test_a_sort_order_that_a_rival_added_and_dropped_is_not_taken_for_ours(race, lake):
    there_and_back = ("ALTER TABLE db.t LOCALSORT BY (kind)", "ALTER TABLE db.t DROP LOCALSORT")
    lake.proxy.on(lake.commit, after(lambda: race.rival.sql(*there_and_back)))
    lake.sql("ALTER TABLE db.t LOCALSORT BY (amount)")
    assert [field.source_id for field in lake.table().sort_order().fields] == [3]


def test_a_property_of_a_rival_stays(race, lake):
    theirs = "ALTER TABLE db.t SET TBLPROPERTIES ('theirs' = '1')"
    lake.proxy.on(lake.commit, after(lambda: race.rival.sql(theirs)))
    lake.sql("ALTER TABLE db.t SET TBLPROPERTIES ('ours' = '2')")
    assert {"theirs": "1", "ours": "2"}.items() <= lake.table().properties.items()


@pytest.mark.parametrize("old_server", [False, True])
def test_a_rival_on_a_new_branch_takes_our_sequence_number(race, lake, old_server):
    """No requirement fails. Older servers then call the commit invalid, not a conflict."""

    def refusal(request, forward):
        response = forward(request)
        assert response.status == 409
        body = response.body.decode().replace("409", "400").replace("CommitFailed", "Validation")
        return answer(400, body)(request, forward) if old_server else response

    theirs = ("ALTER TABLE db.t CREATE BRANCH b", insert_events([9], "db.t AT BRANCH b"))
    lake.proxy.on(lake.commit, after(lambda: race.rival.sql(*theirs), refusal))
    lake.sql(insert_events([5]))
    lake.assert_holds([1, 2, 3, 4, 5])


def test_a_table_that_a_rival_made_anew_gets_none_of_our_rows(lake):
    def rival():
        lake.catalog.drop_table("db.t")
        lake.append([9])

    lake.proxy.on(lake.commit, after(rival))
    lake.error(insert_events([5]))
    lake.assert_holds([9])
