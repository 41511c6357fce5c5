"""The server logs every change with its user and statement, and no value."""

import json

import pytest

from clients import ENDLESS
from endpoint import configured, connect, sqlstate, under_way, user
from lake import wait_until
from samples import events


@pytest.fixture
def server(lake, tmp_path):
    lake.load(events(range(6)), files=6)
    options = ("--log-format", "json", "--log-level", "trace")
    with configured(lake.bergsql, tmp_path, user("ann", writer=["*"]), *options).serve() as server:
        yield server


def changes(server) -> list[tuple[str, str, str]]:
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    ours = [line for line in lines if "statement" in line and line["level"] == "INFO"]
    return [(line["message"], line["user"], line["statement"]) for line in ours]


def test_changes_and_refusals_are_logged_and_queries_are_not(server):
    with connect(server, "ann") as ann, connect(server) as admin:
        ann.execute("SELECT * FROM db.t; EXPLAIN TRUNCATE db.t; SET TIME ZONE 'UTC'; BEGIN; END")
        ann.execute("INSERT INTO db.t VALUES (7, 'a', -1.5); DELETE FROM db.t\n  WHERE id = 7")
        ann.execute("UPDATE db.t SET kind = %s", ["b"])
        sqlstate(ann, "DROP TABLE db.t")
        admin.execute("OPTIMIZE TABLE db.t DRY RUN; EXPLAIN ANALYZE OPTIMIZE TABLE db.t")
        admin.execute("CALL system.expire_snapshots('db.t')")
    assert changes(server) == [
        ("changed", "ann", "INSERT INTO db.t VALUES (?, ?, -?)"),
        ("changed", "ann", "DELETE FROM db.t WHERE id = ?"),
        ("changed", "ann", "UPDATE db.t SET kind = $1"),
        ("not changed", "ann", "DROP TABLE db.t"),
        ("changed", "bergsql", "EXPLAIN ANALYZE OPTIMIZE TABLE db.t"),
        ("changed", "bergsql", "CALL system.expire_snapshots(?)"),
    ]


def test_a_change_whose_rows_are_not_all_fetched_is_logged(server):
    with connect(server) as admin:
        next(admin.cursor().stream("OPTIMIZE TABLE db.t"))
    wait_until(lambda: bool(changes(server)))
    assert changes(server) == [("changed", "bergsql", "OPTIMIZE TABLE db.t")]


def test_the_end_of_a_transaction_that_wrote_is_logged(server):
    with connect(server, "ann") as ann:
        ann.execute("BEGIN; TRUNCATE db.t; ROLLBACK; BEGIN; TRUNCATE db.t")
        sqlstate(ann, "SELECT nothing")
        ann.execute("COMMIT")
        ann.execute("BEGIN; TRUNCATE db.t; COMMIT")
        ann.execute("BEGIN; TRUNCATE db.t; SAVEPOINT a; ROLLBACK TO a")
        ann.close()
    expected = [("rolled back", "ROLLBACK"), ("rolled back", "COMMIT"), ("changed", "COMMIT")]
    expected += [("rolled back", "ROLLBACK TO a"), ("rolled back", "")]

    def ends() -> list[tuple[str, str]]:
        return [(outcome, text) for outcome, _, text in changes(server) if "TRUNCATE" not in text]

    wait_until(lambda: ends() == expected)
    assert ends() == expected


def test_a_cancelled_change_is_logged(server):
    with connect(server) as admin, under_way(server, admin, f"INSERT INTO db.t (id) {ENDLESS}"):
        pass
    wait_until(lambda: bool(changes(server)))
    [(outcome, _, statement)] = changes(server)
    assert (outcome, statement[:16]) == ("perhaps changed", "INSERT INTO db.t")


def test_no_value_reaches_the_log_at_any_level(server):
    literals = ["'s3cret'", "'it''s s3cret'", r"E'\' s3cret'", "$$s3cret$$", "$a$ $$ s3cret $a$"]
    literals += ["U&'s3cret'", "N's3cret'", "X'7731337A'", "7731337", "7731337.5e1", "0x7731337"]
    literals += ["/* s3cret */ 1", "-- s3cret\n1", "DATE 's3cret'", f"'{'s3cret ' * 1000}'"]
    statements = [f"UPDATE db.t SET {c} = {value}" for value in literals for c in ("kind", "id")]
    statements += ["ALTER TABLE db.t SET TBLPROPERTIES ('token' = 's3cret')"]
    statements += ['ALTER TABLE db.t SET TBLPROPERTIES ("token" = "s3cret")']
    statements += [
        "CREATE TABLE db.p PARTITIONED BY (s) AS SELECT 's3cret' AS s",
        "DELETE 's3cret'",
    ]
    with connect(server) as admin:
        for statement in statements:
            sqlstate(admin, statement)
        admin.execute("UPDATE db.t SET kind = %s", ["s3cret"])
    assert len(changes(server)) > len(literals)
    telling = ("s3cret", "7731337", server.password, "passphrase")
    lines = server.log.read_text().splitlines()
    assert [line[:300] for line in lines if any(word in line for word in telling)] == []


def test_a_name_cannot_forge_a_line_of_the_log(lake):
    with lake.bergsql.serve() as server:
        with connect(server) as admin:
            sqlstate(admin, 'DROP TABLE db."a\nforged"')
        with pytest.raises(admin.OperationalError):
            connect(server, "b\nforged")
        lines = [line for line in server.log.read_text().splitlines() if "forged" in line]
    assert [line.startswith("forged") for line in lines] == [False, False]
