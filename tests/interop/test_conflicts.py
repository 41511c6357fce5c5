"""A change of rows that another engine's commit overtakes is right, or else fails whole.

The open transaction is what holds the change between its plan and its commit.
"""

import psycopg
import pytest

from lake import SQL_ENGINES
from layouts import V2_DELETES, V3_VECTORS, assert_true_totals, in_every_mode, in_layouts
from samples import events, insert_events
from testbed.equality import EqualityWriter

COMPACT = "CALL system.rewrite_data_files(table => 'db.t', options => map('rewrite-all', 'true'))"
MERGE = "MERGE INTO db.t USING (SELECT 4 AS id) s ON t.id = s.id WHEN MATCHED THEN DELETE"


@pytest.fixture
def race(lake, server):
    """Runs our statement, then the rival, then our COMMIT. Says whether that went through."""

    def race(statement, rival):
        with psycopg.connect(server.url) as connection:
            connection.execute(statement)
            lake.spark_sql(rival) if isinstance(rival, str) else rival()
            try:
                connection.commit()
            except psycopg.errors.SerializationFailure:
                return False
            finally:
                lake.assert_tidied()
        assert_true_totals(lake)
        return True

    return race


def start(lake, layout, **properties):
    lake.sql(layout.create(by="kind", properties=properties), insert_events(range(12)))


@in_every_mode
def test_a_change_to_files_that_were_compacted_meanwhile_is_not_lost(lake, race, layout):
    start(lake, layout)
    ids = set(range(12))
    for statement, gone, new in [
        ("DELETE FROM db.t WHERE id = 1", {1}, set()),
        ("DELETE FROM db.t WHERE kind = 'a'", {0, 3, 6, 9}, set()),
        ("UPDATE db.t SET id = 20 WHERE id = 2", {2}, {20}),
        (MERGE, {4}, set()),
    ]:
        if race(statement, COMPACT):
            ids = ids - gone | new
        lake.assert_ids(ids)


@in_every_mode
def test_two_updates_of_one_row_do_not_both_commit(lake, race, layout):
    start(lake, layout, **{"write.update.isolation-level": "snapshot"})
    assert not race("UPDATE db.t SET id = 20 WHERE id = 1", "UPDATE db.t SET id = 21 WHERE id = 1")
    lake.assert_ids({*range(12), 21} - {1})


@in_every_mode
def test_an_update_does_not_revive_a_row_that_was_deleted_by_key(lake, race, layout):
    start(lake, layout, **{"write.update.isolation-level": "snapshot"})
    writer = EqualityWriter(lake.spark, "db.t")
    update = "UPDATE db.t SET amount = 0 WHERE id = 1"
    assert not race(update, lambda: writer.delete(events([1]), ["id"]))
    lake.assert_ids({*range(12)} - {1}, engines=SQL_ENGINES)


@in_layouts(V2_DELETES, V3_VECTORS)
@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_a_rivals_delete_from_the_same_file_holds(lake, race, layout, mode):
    start(lake, layout, **{"write.merge.mode": mode, "write.merge.isolation-level": "snapshot"})
    gone = {1, 4} if race(MERGE, "DELETE FROM db.t WHERE id = 1") else {1}
    lake.assert_ids({*range(12)} - gone)


@in_every_mode
@pytest.mark.parametrize("level", ["serializable", "snapshot"])
def test_only_serializable_minds_a_new_row_that_would_have_matched(lake, race, layout, level):
    start(lake, layout, **{"write.delete.isolation-level": level})
    committed = race("DELETE FROM db.t WHERE id > 9", insert_events([12]))
    assert committed == (level == "snapshot")
    lake.assert_ids([*range(10 if committed else 12), 12])


@in_every_mode
def test_a_change_to_another_partition_is_no_conflict(lake, race, layout):
    start(lake, layout)
    assert race(
        "UPDATE db.t SET id = 20 WHERE kind = 'a' AND id = 3",
        "UPDATE db.t SET id = 21 WHERE kind = 'b' AND id = 4",
    )
    lake.assert_ids({*range(12), 20, 21} - {3, 4})
    if layout.version == 3:
        rows = lake.agreed_rows("SELECT id, _row_id FROM db.t")
        assert len({row["_row_id"] for row in rows}) == 12
