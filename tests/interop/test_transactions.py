"""Transactions as psycopg opens them unasked: private until COMMIT, and traceless without it."""

import os
import socket

import psycopg
import pytest

from lake import wait_until
from layouts import V2_COPY, in_every_mode
from samples import EVENT_COLUMNS, events, insert_events
from testbed.warehouse import files_under, live_files

WRITES = [
    insert_events([6, 7]),
    "DELETE FROM db.t WHERE id IN (0, 6)",
    "UPDATE db.t SET id = id + 10 WHERE id IN (1, 7)",
    "DELETE FROM db.t WHERE id = 2",
]
AFTER_WRITES = [3, 4, 5, 11, 17]
EXPIRE = "VACUUM TABLE db.t EXPIRE SNAPSHOTS OLDER_THAN now() RETAIN_LAST 1"


@pytest.fixture
def connection(server):
    connection = psycopg.connect(server.url)
    yield connection
    connection.close()


def ids(connection, name="db.t"):
    return [id_ for (id_,) in connection.execute(f"SELECT id FROM {name} ORDER BY id")]


def execute(connection, *statements):
    for statement in statements:
        connection.execute(statement)


def stored_files(lake):
    """Without the catalog's database and journals."""
    return {file for file in files_under(lake.warehouse) if file.parent != lake.warehouse}


@in_every_mode
def test_a_connection_alone_reads_its_writes_until_it_commits(lake, server, connection, layout):
    lake.sql(layout.create(), insert_events(range(6)))
    commits = len(lake.table().metadata.metadata_log)
    execute(connection, *WRITES)
    assert ids(connection) == AFTER_WRITES
    assert server.psql("SELECT sum(id) AS n FROM db.t") == "n\n15\n"
    lake.assert_ids(range(6))

    connection.commit()
    lake.assert_ids(AFTER_WRITES)
    assert len(lake.table().metadata.metadata_log) == commits + 1
    lake.assert_tidied()
    # No time can be travelled to at which only some of the writes show.
    assert len(lake.table().history()) == 2
    lake.spark_sql("DELETE FROM db.t WHERE id = 3")
    assert ids(connection) == AFTER_WRITES[1:]


def test_a_transaction_does_not_see_what_others_commit_during_it(lake, connection):
    table = lake.load(events([0]))
    assert ids(connection) == [0]
    table.append(events([1]))
    connection.execute(insert_events([2]))
    assert ids(connection) == [0, 2]
    connection.commit()
    assert ids(connection) == [0, 1, 2]
    lake.assert_ids(range(3))


def test_two_tables_change_together(lake, connection):
    lake.load(events(range(4)))
    lake.load(events([9]), "db.archive")
    execute(
        connection,
        "INSERT INTO db.archive SELECT * FROM db.t WHERE id < 2",
        "DELETE FROM db.t WHERE id IN (SELECT id FROM db.archive)",
    )
    lake.assert_ids([9], "db.archive")
    connection.commit()
    lake.assert_ids([2, 3])
    lake.assert_ids([0, 1, 9], "db.archive")


@pytest.mark.parametrize("contested", ["db.t", "db.u"])
def test_a_conflict_in_either_table_commits_neither(lake, connection, contested):
    names = ["db.t", "db.u"]
    for name in names:
        lake.load(events(range(4)), name)
    execute(connection, *(f"UPDATE {name} SET id = 10 WHERE id = 0" for name in names))
    lake.table(contested).delete("id = 0")
    with pytest.raises(psycopg.errors.SerializationFailure):
        connection.commit()
    for name in names:
        lake.assert_ids(range(name == contested, 4), name)
        lake.assert_tidied(name)
    assert ids(connection, contested) == [1, 2, 3]


def roll_back(connection):
    connection.rollback()


def commit_after_an_error(connection):
    with pytest.raises(psycopg.errors.UndefinedColumn):
        connection.execute("DELETE FROM db.t WHERE nothing = 1")
    connection.commit()


def hang_up(connection):
    connection.close()


def lose_the_connection(connection):
    with socket.socket(fileno=os.dup(connection.fileno())) as wire:
        wire.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("end", [roll_back, commit_after_an_error, hang_up, lose_the_connection])
def test_a_transaction_that_does_not_commit_leaves_no_file(lake, connection, end):
    lake.load(events(range(6)), properties={"write.delete.mode": "merge-on-read"})
    before = stored_files(lake)
    with lake.unchanged():
        execute(connection, *WRITES, "ALTER TABLE db.t ADD COLUMN note STRING")
        execute(connection, "CREATE TABLE db.u AS SELECT * FROM db.t")
        assert stored_files(lake) > before
        end(connection)
        wait_until(lambda: stored_files(lake) == before)
    assert stored_files(lake) == before
    assert lake.catalog.list_tables("db") == [("db", "t")]


def test_tables_are_created_altered_renamed_and_dropped_at_commit(lake, connection):
    lake.load(events([0]))
    execute(
        connection,
        "CREATE NAMESPACE staging",
        f"CREATE TABLE staging.next {EVENT_COLUMNS}",
        "INSERT INTO staging.next SELECT * FROM db.t",
        "ALTER TABLE staging.next RENAME COLUMN kind TO label",
        insert_events([1], "staging.next"),
        "DROP TABLE db.t",
        "ALTER TABLE staging.next RENAME TO db.t",
    )
    assert connection.execute("SELECT label FROM db.t WHERE id = 1").fetchall() == [("b",)]
    assert lake.catalog.list_namespaces() == [("db",)]
    lake.assert_rows(events([0]))

    connection.commit()
    assert lake.catalog.list_tables("staging") == []
    lake.assert_rows(events([0, 1]).rename_columns({"kind": "label"}))


def test_executemany_is_one_commit(lake, connection):
    lake.sql(V2_COPY.create())
    rows = events(range(12))
    insert = "INSERT INTO db.t VALUES (%(id)s, %(kind)s, %(amount)s)"
    connection.cursor().executemany(insert, rows.to_pylist())
    connection.cursor().executemany("DELETE FROM db.t WHERE id = %s", [[n] for n in range(7)])
    connection.commit()
    assert len(lake.table().metadata.metadata_log) == 1
    lake.assert_rows(rows[7:])


def test_optimize_commits_at_once_and_says_so(lake, connection):
    lake.load(events(range(10)), files=5)
    notices = []
    connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    assert ids(connection) == list(range(10))
    assert connection.execute("OPTIMIZE TABLE db.t").fetchone()[0] == 5
    assert any("commit" in notice.lower() for notice in notices)
    connection.rollback()
    assert len(live_files(lake.table())) == 1
    lake.assert_ids(range(10))


def test_rows_can_be_changed_after_optimize_in_the_same_transaction(lake, connection):
    lake.load(events(range(6)), files=6)
    assert ids(connection) == list(range(6))
    execute(connection, "OPTIMIZE TABLE db.t", *WRITES)
    connection.commit()
    lake.assert_ids(AFTER_WRITES)


def test_optimize_does_not_publish_the_writes_before_it(lake, connection):
    lake.load(events(range(10)), files=5)
    with lake.unchanged():
        connection.execute(insert_events([10]))
        with pytest.raises(psycopg.Error, match=r"(?i)transaction"):
            connection.execute("OPTIMIZE TABLE db.t")
        connection.rollback()
        lake.assert_tidied()


def test_vacuum_reports_at_once_and_deletes_at_commit(lake, connection):
    lake.load(events(range(10)), files=5)
    connection.execute("OPTIMIZE TABLE db.t")
    with lake.unchanged():
        assert connection.execute(EXPIRE).fetchone()[0] == 5
        connection.rollback()
        assert connection.execute(EXPIRE).fetchone()[0] == 5
    connection.commit()
    assert len(lake.table().snapshots()) == 1
    assert lake.files_on_disk() == lake.reachable_files()
    lake.assert_ids(range(10))


def test_vacuum_spares_a_snapshot_that_is_tagged_before_the_commit(lake, connection):
    first = lake.load(events(range(10)), files=5).current_snapshot().snapshot_id
    connection.execute("OPTIMIZE TABLE db.t")
    assert connection.execute(EXPIRE).fetchone()[0] == 5
    lake.table().manage_snapshots().create_tag(first, "g").commit()
    connection.commit()
    assert lake.ids("spark", "db.t.tag_g") == list(range(10))
