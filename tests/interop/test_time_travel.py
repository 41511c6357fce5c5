"""A past version gives the rows, and the schema, that Spark gives it."""

from datetime import UTC, datetime, timedelta

import pytest

from lake import SQL_ENGINES
from layouts import V2_COPY, V2_DELETES
from samples import events, insert_events


def instant(millis):
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=millis)
    return moment.strftime("'%F %T.%f'")


@pytest.mark.parametrize("writer", SQL_ENGINES)
def test_each_way_of_naming_a_version_gives_its_rows_and_schema(lake, writer):
    lake.run(writer, V2_DELETES.create(), insert_events(range(4)), "DELETE FROM db.t WHERE id = 1")
    past = lake.table().current_snapshot()
    lake.run(
        writer,
        "ALTER TABLE db.t CREATE TAG g",
        "ALTER TABLE db.t CREATE BRANCH b",
        "ALTER TABLE db.t RENAME COLUMN kind TO label",
        "ALTER TABLE db.t DROP COLUMN amount",
        "ALTER TABLE db.t ADD COLUMN amount STRING",
        "INSERT INTO db.t VALUES (4, 'b', 'x')",
        "DELETE FROM db.t WHERE id = 2",
    )
    id_, at = past.snapshot_id, instant(past.timestamp_ms)
    then = events([0, 2, 3]).to_pylist()
    for source in [
        f"db.t VERSION AS OF {id_}",
        f"db.t FOR TIMESTAMP AS OF {at}",
        "db.t VERSION AS OF 'g'",
        f"db.t.snapshot_id_{id_}",
        f"db.t.at_timestamp_{past.timestamp_ms}",
        "db.t.tag_g",
    ]:
        assert lake.agreed_rows(f"SELECT * FROM {source}") == then
    for clause in [f"AT SNAPSHOT '{id_}'", f"AT TIMESTAMP {at}", "AT TAG g"]:
        assert lake.sql(f"SELECT * FROM db.t {clause} ORDER BY id") == then
        assert lake.ids("bergsql", f"db.t {clause} WHERE amount > 20") == [3]

    renamed = [{"id": row["id"], "label": row["kind"], "amount": None} for row in then]
    assert lake.agreed_rows("SELECT * FROM db.t.branch_b") == renamed
    assert lake.sql("SELECT * FROM db.t AT BRANCH b ORDER BY id") == renamed
    gone = "db.t AT TAG g AS past WHERE past.id NOT IN (SELECT id FROM db.t)"
    assert lake.ids("bergsql", gone) == [2]


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_a_timestamp_means_what_was_current_then_even_if_rolled_back(lake, engine):
    lake.sql(V2_COPY.create(), insert_events([0]))
    first = lake.head()
    lake.spark_sql(insert_events([1]))
    lake.run(engine, f"CALL system.rollback_to_snapshot('db.t', {first})")
    lake.spark_sql(insert_events([2]))

    def ids_at(millis):
        rows = lake.agreed_rows(f"SELECT id FROM db.t TIMESTAMP AS OF {instant(millis)}")
        return [row["id"] for row in rows]

    times = [entry.timestamp_ms for entry in lake.table().history()]
    assert [ids_at(millis) for millis in times] == [[0], [0, 1], [0], [0, 2]]
    assert [ids_at(millis - 1) for millis in times[1:]] == [[0], [0, 1], [0]]
    lake.assert_refused(f"SELECT * FROM db.t AT TIMESTAMP {instant(times[0] - 1)}", "snapshot")


@pytest.mark.parametrize("by", ["SNAPSHOT", "TIMESTAMP"])
def test_other_engines_continue_from_our_rollback(lake, by):
    lake.spark_sql(V2_DELETES.create(), insert_events(range(4)), "DELETE FROM db.t WHERE id = 0")
    good = lake.table().current_snapshot()
    lake.spark_sql("DELETE FROM db.t WHERE id = 1", insert_events([4]))
    bad = lake.head()
    target = good.snapshot_id if by == "SNAPSHOT" else instant(good.timestamp_ms + 1)
    with lake.unchanged():
        assert lake.sql(f"ROLLBACK TABLE db.t TO {by} {target} DRY RUN")
    assert lake.sql(f"ROLLBACK TABLE db.t TO {by} {target}")[0]["ok"] is True
    lake.assert_ids([1, 2, 3])

    lake.spark_sql("DELETE FROM db.t WHERE id = 2")
    lake.table().append(events([5]))
    lake.assert_ids([1, 3, 5])
    history = lake.spark_sql(
        "SELECT is_current_ancestor FROM db.t.history ORDER BY made_current_at"
    )
    assert [row["is_current_ancestor"] for row in history] == [1, 1, 0, 0, 1, 1, 1]

    lake.sql(f"CALL system.set_current_snapshot('db.t', {bad})")
    lake.assert_ids([2, 3, 4])


def test_a_version_that_is_not_there_is_not_answered_from_the_present(lake):
    table = lake.load(events([0]))
    expired = table.current_snapshot().snapshot_id
    table.append(events([1]))
    lake.expire()
    lake.assert_refused(f"SELECT * FROM db.t AT SNAPSHOT {expired}", str(expired))
    lake.assert_refused(f"ROLLBACK TABLE db.t TO SNAPSHOT {expired}", str(expired))
    for source in ["db.t AT TAG missing", "db.t AT BRANCH missing", "db.t.branch_missing"]:
        lake.assert_refused(f"SELECT * FROM {source}", "missing")
