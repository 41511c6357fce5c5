"""Branches and tags are made, written to and published as Spark does it."""

import pytest

from lake import SQL_ENGINES
from layouts import V2_COPY, in_every_mode
from samples import events, insert_events


def assert_ids_at(lake, ref, ids):
    for engine in SQL_ENGINES:
        assert lake.ids(engine, f"db.t VERSION AS OF '{ref}'") == ids, engine
    table = lake.table()
    scan = table.scan(snapshot_id=table.snapshot_by_name(ref).snapshot_id)
    assert sorted(scan.to_arrow()["id"].to_pylist()) == ids


def test_each_statement_leaves_the_refs_that_it_leaves_in_spark(lake):
    tables = {"bergsql": "db.t", "spark": "db.twin"}
    for name in tables.values():
        lake.load(events([0]), name).append(events([1]))

    def refs_after(engine, change):
        name = tables[engine]
        ids = [snapshot.snapshot_id for snapshot in lake.table(name).snapshots()]
        lake.run(engine, f"ALTER TABLE {name} {change.format(*ids)}")
        return {
            ref: value.model_dump() | {"snapshot-id": ids.index(value.snapshot_id)}
            for ref, value in lake.table(name).refs().items()
        }

    for change in [
        "CREATE TAG g",
        "CREATE TAG old AS OF VERSION {0} RETAIN 7 DAYS",
        "CREATE TAG IF NOT EXISTS g AS OF VERSION {0}",
        "REPLACE TAG g AS OF VERSION {0} RETAIN 90 MINUTES",
        "CREATE OR REPLACE TAG old AS OF VERSION {1}",
        "CREATE BRANCH b RETAIN 2 HOURS WITH SNAPSHOT RETENTION 3 SNAPSHOTS 4 DAYS",
        "CREATE OR REPLACE BRANCH c WITH SNAPSHOT RETENTION 5 MINUTES",
        "REPLACE BRANCH b AS OF VERSION {0} WITH SNAPSHOT RETENTION 2 SNAPSHOTS",
        "REPLACE BRANCH main AS OF VERSION {0}",
        "DROP BRANCH c",
        "DROP BRANCH IF EXISTS c",
        "DROP TAG g",
    ]:
        assert refs_after("bergsql", change) == refs_after("spark", change), change
    lake.assert_ids([0])
    assert lake.table().history()[-1].snapshot_id == lake.head()


@in_every_mode
def test_writes_to_a_branch_reach_main_only_when_it_is_fast_forwarded(lake, layout):
    lake.spark_sql(layout.create(), insert_events(range(6)), "ALTER TABLE db.t CREATE BRANCH b")
    history = lake.table().history()
    lake.sql(
        "INSERT INTO db.t AT BRANCH b VALUES (6, 'a', 60), (7, 'b', NULL)",
        "DELETE FROM db.t AT BRANCH b WHERE id IN (0, 6)",
    )
    lake.spark_sql("DELETE FROM db.t.branch_b WHERE id = 1", insert_events([8], "db.t.branch_b"))
    lake.sql(
        "UPDATE db.t.branch_b SET id = id + 10 WHERE id IN (1, 2, 8)",
        "MERGE INTO db.t AT BRANCH b AS x USING db.t AS main ON x.id = main.id"
        " WHEN MATCHED AND x.id = 3 THEN DELETE WHEN NOT MATCHED AND main.id = 0 THEN INSERT *",
    )
    staged = [0, 4, 5, 7, 12, 18]
    assert_ids_at(lake, "b", staged)
    lake.assert_ids(range(6))
    assert lake.table().history() == history

    base = lake.head()
    [result] = lake.sql("CALL system.fast_forward('db.t', 'main', 'b')")
    assert result == {"branch_updated": "main", "previous_ref": base, "updated_ref": lake.head()}
    lake.assert_ids(staged)


def test_overwriting_and_truncating_a_branch_leave_main_alone(lake):
    lake.spark_sql(V2_COPY.create(), insert_events(range(3)), "ALTER TABLE db.t CREATE BRANCH b")
    lake.sql("INSERT OVERWRITE db.t AT BRANCH b SELECT id + 10, kind, amount FROM db.t")
    assert_ids_at(lake, "b", [10, 11, 12])
    lake.sql("TRUNCATE TABLE db.t AT BRANCH b")
    assert_ids_at(lake, "b", [])
    lake.expire()
    lake.assert_ids(range(3))


def test_a_branch_of_an_empty_table_can_be_written_to(lake):
    lake.sql(V2_COPY.create(), "ALTER TABLE db.t CREATE BRANCH b")
    lake.spark_sql(insert_events([0], "db.t.branch_b"))
    lake.sql(insert_events([1], "db.t.branch_b"))
    assert_ids_at(lake, "b", [0, 1])
    lake.assert_ids([])


def test_an_append_on_a_branch_is_cherry_picked(lake):
    lake.sql(V2_COPY.create(), insert_events([0]), "ALTER TABLE db.t CREATE BRANCH b")
    lake.spark_sql(insert_events([1], "db.t.branch_b"), insert_events([2]))
    picked = lake.table().snapshot_by_name("b").snapshot_id
    lake.sql(f"CALL system.cherrypick_snapshot('db.t', {picked})")
    lake.assert_ids(range(3))
    lake.assert_refused(f"CALL system.cherrypick_snapshot('db.t', {picked})", "already")


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("CALL system.fast_forward('db.t', 'main', 'b')", "ancestor"),
        ("DELETE FROM db.t AT BRANCH g", "tag"),
        (insert_events([9], "db.t.tag_g"), "tag"),
        ("ALTER TABLE db.t CREATE BRANCH g", "exists|already"),
        ("ALTER TABLE db.t DROP TAG b", "branch"),
        ("ALTER TABLE db.t DROP BRANCH main", "main"),
    ],
)
def test_nothing_is_lost_by_mistaking_one_ref_for_another(lake, statement, reason):
    table = lake.load(events([0]))
    table.manage_snapshots().create_tag(lake.head(), "g").create_branch(lake.head(), "b").commit()
    table.append(events([1]), branch="b")
    table.append(events([2]))
    lake.assert_refused(statement, reason)
