"""Settings, savepoints, cursors, command tags and SQLSTATEs, mostly beside PostgreSQL's."""

import psycopg
import pytest

from clients import ENDLESS
from endpoint import CANCELLED, OK, column, connect, sqlstate
from samples import events, insert_events
from twins import Twins

pytest_plugins = ["twins"]

IDS = "SELECT id FROM t ORDER BY id"
ZONE = "SHOW timezone"
TOKYO, LIMA = "TIME ZONE 'Asia/Tokyo'", "TIME ZONE 'America/Lima'"
DECLARE = f"DECLARE c NO SCROLL CURSOR FOR {IDS}"
HOLD = f"DECLARE c NO SCROLL CURSOR WITH HOLD FOR {IDS}"
FAIL = "SELECT 1 / (id - id) FROM t"

# Each is a connection's statements, in order.
STORIES = {
    "local-ends-with-the-transaction": f"BEGIN; SET LOCAL {TOKYO}; {ZONE}; COMMIT; {ZONE}",
    "local-outside-a-transaction": f"SET LOCAL {TOKYO}; {ZONE}",
    "local-over-set": f"BEGIN; SET {LIMA}; SET LOCAL {TOKYO}; {ZONE}; COMMIT; {ZONE}",
    "set-over-local": f"BEGIN; SET LOCAL {TOKYO}; SET {LIMA}; {ZONE}; COMMIT; {ZONE}",
    "rollback-undoes-set": f"""BEGIN; SET {LIMA}; SAVEPOINT a; SET {TOKYO}; ROLLBACK TO a; {ZONE};
        ROLLBACK; {ZONE}""",
    "reset": f"SET {TOKYO}; RESET timezone; {ZONE}; SET {TOKYO}; RESET ALL; {ZONE}",
    "default": f"SET {TOKYO}; SET TIME ZONE DEFAULT; {ZONE}",
    "local-default": f"SET {TOKYO}; BEGIN; SET LOCAL timezone TO DEFAULT; {ZONE}; END; {ZONE}",
    "discard": f"SET {TOKYO}; {HOLD}; DISCARD ALL; {ZONE}; FETCH c",
    "set-config": f"""SELECT set_config('TimeZone', 'Asia/Tokyo', false); BEGIN;
        SELECT set_config('timezone', 'America/Lima', true); SELECT current_setting('TimeZone');
        COMMIT; {ZONE}; SELECT current_setting('nothing', true)""",
    "bad-settings": f"""SET nothing = 1; SHOW nothing; SELECT current_setting('nothing');
        SET statement_timeout = 'soon'; SET statement_timeout = -1; SET TIME ZONE 'x'; {ZONE}""",
    "read-only": f"""BEGIN READ ONLY; DELETE FROM t; ROLLBACK; BEGIN; SET TRANSACTION READ ONLY;
        DROP TABLE t; ROLLBACK; SET default_transaction_read_only = on; TRUNCATE t; {IDS}""",
    "tags": """INSERT INTO t VALUES (8, 'x'), (9, 'y'); UPDATE t SET kind = 'z' WHERE id > 6;
        DELETE FROM t WHERE id = 9; DELETE FROM t WHERE id = 99; CREATE TABLE u AS SELECT * FROM t;
        MERGE INTO t USING u ON t.id = u.id WHEN MATCHED AND u.id < 3 THEN DELETE;
        ALTER TABLE u ADD COLUMN n INT; TRUNCATE u; DROP TABLE u; DROP TABLE IF EXISTS u;
        BEGIN; END; BEGIN; ABORT; COMMIT; DEALLOCATE ALL""",
    "columns-of-one-name": "SELECT 1::int, 1::int; SELECT id, id FROM t ORDER BY 1",
    "errors-in-names": """SELEC 1; SELECT * FROM nothing; SELECT nothing FROM t; SELECT nothing(1);
        SELECT id FROM t, t AS u; CREATE TABLE t (id INT); CREATE TABLE nothing.t (id INT);
        CREATE TABLE u (a INT, a INT); DROP TABLE nothing; DROP SCHEMA nothing;
        ALTER TABLE t ADD COLUMN id INT; ALTER TABLE t DROP COLUMN nothing; DEALLOCATE nothing""",
    "errors-in-values": f"""{FAIL}; SELECT 'x'::int; SELECT 9223372036854775807 + id FROM t;
        INSERT INTO t VALUES (NULL, 'x'); SELECT (SELECT id FROM t); UPDATE t SET id = NULL;
        MERGE INTO t USING t AS u ON true WHEN MATCHED THEN UPDATE SET kind = u.kind; {IDS}""",
    "failed-transaction": f"BEGIN; DELETE FROM t; {FAIL}; {IDS}; SAVEPOINT a; COMMIT; {IDS}",
    "savepoint-after-an-error": f"""BEGIN; DELETE FROM t WHERE id = 1; SAVEPOINT a; DELETE FROM t
        WHERE id = 2; {FAIL}; RELEASE a; ROLLBACK TO a; {IDS}; COMMIT; {IDS}""",
    "savepoint-used-twice": f"""BEGIN; SAVEPOINT a; DELETE FROM t; ROLLBACK TO a; TRUNCATE t;
        ROLLBACK TO SAVEPOINT A; COMMIT; {IDS}""",
    "savepoints-of-one-name": f"""BEGIN; SAVEPOINT a; DELETE FROM t WHERE id = 1; SAVEPOINT a;
        DELETE FROM t WHERE id = 2; ROLLBACK TO a; {IDS}; RELEASE a; ROLLBACK TO a; {IDS}; END""",
    "savepoints-that-are-gone": """SAVEPOINT a; RELEASE a; ROLLBACK TO a; BEGIN; SAVEPOINT a;
        SAVEPOINT b; ROLLBACK TO a; ROLLBACK TO b; ROLLBACK TO a; RELEASE a; RELEASE a; END""",
    "savepoint-around-definitions": """BEGIN; SAVEPOINT a; CREATE TABLE u (id INT);
        ALTER TABLE t DROP COLUMN kind; SAVEPOINT b; DROP TABLE t; ROLLBACK TO b;
        SELECT * FROM t ORDER BY id; ROLLBACK TO a; COMMIT; SELECT * FROM t ORDER BY id;
        SELECT * FROM u""",
    "cursor": f"""BEGIN; {DECLARE}; FETCH c; FETCH 2 FROM c; MOVE 1 IN c; FETCH NEXT FROM C;
        FETCH FORWARD ALL c; FETCH c; MOVE ALL c; CLOSE c; FETCH c; END""",
    "cursor-misused": f"{DECLARE}; CLOSE c; BEGIN; {DECLARE}; {DECLARE}; ROLLBACK; FETCH c",
    "cursor-ends-with-the-transaction": f"BEGIN; {DECLARE}; FETCH c; COMMIT; FETCH c",
    "cursor-sees-no-later-change": f"""BEGIN; DELETE FROM t WHERE id = 1; {DECLARE}; DELETE FROM t;
        FETCH ALL c; ROLLBACK""",
    "cursor-and-savepoint": f"""BEGIN; {DECLARE}; SAVEPOINT a; FETCH 2 c;
        DECLARE d CURSOR FOR {IDS}; ROLLBACK TO a; FETCH 2 c; FETCH d; END""",
    "held-cursor": f"""BEGIN; INSERT INTO t VALUES (0, 'x'); {HOLD}; FETCH c; COMMIT; DELETE FROM t;
        FETCH 2 c; BEGIN; ROLLBACK; FETCH ALL c; CLOSE ALL; FETCH c""",
    "held-cursor-rolled-back": f"BEGIN; {HOLD}; ROLLBACK; FETCH c",
}


@pytest.mark.parametrize("story", STORIES)
def test_postgresql_answers_the_same(twins: Twins, story):
    rows = ", ".join(f"({n}, 'k')" for n in range(1, 8))
    twins.prepare("CREATE TABLE t (id BIGINT NOT NULL, kind TEXT)", f"INSERT INTO t VALUES {rows}")
    twins.agree(*(statement.strip() for statement in STORIES[story].split(";")))


def test_the_first_namespace_of_the_search_path_that_exists_is_used(twins):
    first, second = twins.namespace, f"{twins.namespace}_2"
    twins.prepare(
        f"CREATE SCHEMA {second}",
        f"CREATE TABLE {first}.t AS SELECT 'first'::text AS id",
        f"CREATE TABLE {second}.t AS SELECT 'second'::text AS id",
        f"CREATE TABLE {second}.u AS SELECT 'only'::text AS id",
    )
    looks = [IDS, "SELECT * FROM u", "SELECT current_schema()::text"]
    for path in (first, f"{second}, {first}", f'"$user", nothing, {second}'):
        twins.agree(f"SET search_path TO {path}", *looks)
    twins.agree("BEGIN", f"SET LOCAL search_path = {first}", IDS, "COMMIT", IDS)
    twins.agree("CREATE TABLE v (id INT)", f"SELECT * FROM {second}.v")


def test_start_up_options_apply_and_reset_returns_to_them(lake, server):
    lake.load(events([7]))
    options = r"-c search_path=db -cTimeZone=Asia/Tokyo --application-name=a\ b"
    with connect(server, options=options) as connection:
        for _ in range(2):
            assert column(connection, IDS) == [7]
            assert column(connection, ZONE) == ["Asia/Tokyo"]
            assert column(connection, "SHOW application_name") == ["a b"]
            connection.execute(f"SET {LIMA}; SET search_path = ''; RESET ALL")
    with connect(server, options="-c statement_timeout=100") as connection:
        assert sqlstate(connection, ENDLESS) == CANCELLED
    with pytest.raises(psycopg.OperationalError, match="timezone"):
        connect(server, options="-c TimeZone=Mars/Olympus")


def test_a_timeout_ends_a_change_a_copy_and_a_fetch(lake, server):
    lake.load(events([0]))
    with lake.unchanged(), connect(server) as connection:
        connection.execute(f"DECLARE c CURSOR WITH HOLD FOR {ENDLESS}")
        connection.execute("SET statement_timeout = '200ms'")
        for statement in (f"INSERT INTO db.t (id) {ENDLESS}", f"COPY ({ENDLESS}) TO STDOUT"):
            assert sqlstate(connection, statement) == CANCELLED
        assert sqlstate(connection, "FETCH c") == CANCELLED
        assert sqlstate(connection, "RESET statement_timeout") == OK


def test_a_cursor_does_not_go_back(twins):
    twins.ours.execute("DECLARE c CURSOR WITH HOLD FOR SELECT * FROM generate_series(1, 3)")
    assert column(twins.ours, "FETCH 2 c") == [1, 2]
    for move in ("FETCH PRIOR", "FETCH BACKWARD 1", "MOVE ABSOLUTE 0", "FETCH -1"):
        assert sqlstate(twins.ours, f"{move} FROM c") == "0A000", move
    assert column(twins.ours, "FETCH ALL c") == [3]


def test_what_a_savepoint_undoes_leaves_no_row_file_or_snapshot(lake, server):
    lake.load(events(range(4)), files=2)
    with connect(server) as connection:
        for statement in (
            "BEGIN",
            insert_events([10]),
            "SAVEPOINT a",
            insert_events([11]),
            "UPDATE db.t SET id = id + 100",
            "CREATE TABLE db.u AS SELECT * FROM db.t",
            "ROLLBACK TO a",
            "DELETE FROM db.t WHERE id = 0",
            "RELEASE a",
            "COMMIT",
        ):
            connection.execute(statement)
        lake.assert_ids([1, 2, 3, 10], engines=["bergsql", "pyiceberg"])
        lake.assert_tidied()
    assert len(lake.table().snapshots()) == 3
    assert lake.catalog.list_tables("db") == [("db", "t")]
    assert not list(lake.warehouse.glob("db/u*/**/*.*"))


@pytest.mark.parametrize(
    "deletion", ["VACUUM TABLE db.t OLDER_THAN now()", "DROP TABLE db.t PURGE"]
)
def test_a_savepoint_takes_back_a_deletion_that_waits_for_commit(lake, server, deletion):
    lake.load(events([0])).overwrite(events([1]))
    with lake.unchanged(), connect(server) as connection:
        connection.execute(f"BEGIN; SAVEPOINT a; {deletion}; ROLLBACK TO a; COMMIT")
