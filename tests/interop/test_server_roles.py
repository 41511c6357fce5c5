"""Each role runs its own statements in its own scopes, and no spelling gets round that."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from endpoint import FORBIDDEN, OK, column, configured, connect, contents, sqlstate, user
from lake import Lake
from statements import CHANGES, IDLE_MAINTENANCE, READS, WRITES, furnish, spellings
from testbed.bergsql import Bergsql, Server

READ_ONLY = "25006"
USERS = (
    user("nobody")
    + user("stranger", admin=["lake.hr", "lake.d"])
    + user("reader", reader=["lake.db"])
    + user("writer", writer=["lake.db"])
    + user("admin", admin=["lake.db"])
    + user("mixed", admin=["lake.hr"], writer=["lake.db"])
    + user("nested", reader=["lake.db.empty"])
)


@dataclass
class Site:
    """Its files can be put back as they were, under a running server."""

    lake: Lake
    bergsql: Bergsql
    files: Path
    values: dict

    def __post_init__(self) -> None:
        self.pristine = contents(self.files)

    def restore(self) -> None:
        for path in sorted(contents(self.files).keys() - self.pristine.keys()):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        for path, data in sorted(self.pristine.items()):
            path.mkdir(exist_ok=True) if data is None else path.write_bytes(data)

    def try_out(self, server: Server, name: str | None, statement: str) -> tuple[str | None, bool]:
        """The SQLSTATE, and whether any file changed."""
        with connect(server, name) as connection:
            state = sqlstate(connection, statement.format(**self.values))
        has_changed = contents(self.files) != self.pristine
        if has_changed:
            self.restore()
        return state, has_changed

    def surprises(self, server: Server, name: str | None, statements: list[str], *outcome) -> dict:
        found = {statement: self.try_out(server, name, statement) for statement in statements}
        return {statement: other for statement, other in found.items() if other != outcome}


@pytest.fixture(scope="module")
def site(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    files = folder / "files"
    lake = Lake(binary, files / "warehouse")
    values = furnish(lake, files / "landing")
    settings = f"[server]\nlocations = ['{files}/landing']\n{USERS}"
    return Site(lake, configured(lake.bergsql, folder, settings), files, values)


@pytest.fixture(scope="module")
def server(site):
    with site.bergsql.serve() as server:
        yield server


def spelt(statements: list[str]) -> list[str]:
    return [way for statement in statements for way in spellings(statement)]


ADMINS = [statement for statement in CHANGES if statement not in WRITES]


@pytest.mark.parametrize("name", ["reader", "writer", "admin"])
def test_every_role_reads(site, server, name):
    assert site.surprises(server, name, READS, OK, False) == {}


@pytest.mark.parametrize("name", ["nobody", "stranger", "nested"])
def test_nothing_is_read_outside_a_scope(site, server, name):
    assert site.surprises(server, name, READS, FORBIDDEN, False) == {}


@pytest.mark.parametrize(("name", "statements"), [("writer", WRITES), ("admin", CHANGES)])
def test_a_role_makes_its_changes(site, server, name, statements):
    assert site.surprises(server, name, statements, OK, True) == {}


@pytest.mark.parametrize(
    ("name", "statements"),
    [("reader", CHANGES), ("stranger", CHANGES), ("writer", ADMINS)],
    ids=["reader", "stranger", "writer"],
)
def test_a_role_makes_no_other_change(site, server, name, statements):
    assert (
        site.surprises(server, name, spelt(statements + IDLE_MAINTENANCE), FORBIDDEN, False) == {}
    )


def test_a_plan_of_a_change_is_not_shown_outside_a_scope(site, server):
    plans = [f"EXPLAIN {statement}" for statement in CHANGES if ";" not in statement]
    plans += ["OPTIMIZE TABLE db.t DRY RUN", "DROP TABLE db.t PURGE DRY RUN"]
    plans += ["VACUUM CATALOG DRY RUN", "ALTER TABLE db.t SYNC SCHEMA (id BIGINT)"]
    assert site.surprises(server, "stranger", plans, FORBIDDEN, False) == {}


def test_a_change_reads_only_what_its_user_may(site, server):
    scd2 = "CALL system.scd2(source => 'hr.pay', target => 'db.d', on => ['id'], "
    leaks = [
        "INSERT INTO db.t SELECT id, salary, amount FROM hr.pay",
        "UPDATE db.t SET kind = salary FROM hr.pay p WHERE p.id = t.id",
        "UPDATE db.t SET kind = (SELECT max(salary) FROM hr.pay)",
        "DELETE FROM db.t WHERE id IN (SELECT id FROM hr.pay)",
        "MERGE INTO db.t USING hr.pay p ON p.id = t.id WHEN MATCHED THEN DELETE",
        "CREATE TABLE db.new AS SELECT * FROM hr.pay.files",
        f"{scd2} track_cols => ['kind'])",
    ]
    assert site.surprises(server, "admin", leaks, FORBIDDEN, False) == {}
    assert site.surprises(server, None, leaks[:-2] + leaks[-1:], OK, True) == {}


def test_a_statement_on_two_scopes_needs_its_role_in_both(site, server):
    across = [
        "ALTER TABLE db.t RENAME TO hr.t",
        "ALTER TABLE hr.pay RENAME TO db.pay",
        "CREATE NAMESPACE other",
        "VACUUM CATALOG",
    ]
    for name in ("admin", "stranger", "mixed"):
        assert site.surprises(server, name, across, FORBIDDEN, False) == {}, name
    assert site.try_out(server, "mixed", "CREATE TABLE hr.t AS SELECT * FROM db.t") == (OK, True)


def test_a_statement_with_nothing_to_do_needs_its_role_too(site, server):
    idle = ["CREATE TABLE IF NOT EXISTS hr.pay (id INT)", "CREATE NAMESPACE IF NOT EXISTS hr"]
    assert site.surprises(server, "admin", idle, FORBIDDEN, False) == {}


def everything_said(connection, statement: str) -> str:
    try:
        return str(connection.execute(statement).fetchall())
    except connection.Error as error:
        return f"{error.diag.message_primary} {error.diag.message_hint}"


@pytest.mark.parametrize(
    ("statement", "secret"),
    [
        ("SHOW NAMESPACES", "hr"),
        ("SHOW TABLES", "pay"),
        ("SHOW TABLES IN lake", "pay"),
        ("SHOW TABLES IN hr", "pay"),
        ("SELECT nspname FROM pg_namespace", "'hr'"),
        ("SELECT relname FROM pg_class", "pay"),
        ("SELECT tablename FROM pg_tables", "pay"),
        ("SELECT attname FROM pg_attribute", "salary"),
        ("SELECT attname FROM pg_attribute WHERE attrelid = 'hr.pay'::regclass", "salary"),
        ("SELECT schema_name FROM information_schema.schemata", "'hr'"),
        ("SELECT table_name FROM information_schema.tables", "pay"),
        ("SELECT column_name FROM information_schema.columns WHERE table_name = 'pay'", "salary"),
        ("SELECT * FROM db.pay", "hr"),
        ("SELECT * FROM pay", "hr"),
        ("SELECT * FROM hr.pey", "pay"),
        ("SELECT * FROM HR.PAY", "pay"),
    ],
)
def test_listings_and_hints_leave_out_what_cannot_be_read(server, statement, secret):
    with connect(server, "reader") as limited, connect(server, "stranger") as entitled:
        assert secret not in everything_said(limited, statement)
        if "PAY" not in statement:
            assert secret in everything_said(entitled, statement)


def test_the_way_to_a_nested_scope_is_listed_without_its_tables(server):
    with connect(server, "nested") as nested, connect(server, "nobody") as nobody:
        assert nested.execute("SHOW TABLES").fetchall() == []
        assert column(nested, "SELECT nspname FROM pg_namespace WHERE nspname ~ 'empty|hr'") == [
            "db.empty"
        ]
        assert column(nested, "SHOW CATALOGS") == ["lake"]
        assert column(nobody, "SHOW CATALOGS") == []


def test_a_read_only_server_changes_nothing_even_for_an_admin(site):
    bergsql = configured(
        site.lake.bergsql, site.files.parent, site.bergsql.config.read_text(), "--read-only"
    )
    ways = spelt(CHANGES + IDLE_MAINTENANCE)
    ways += [
        f"{setting}; TRUNCATE db.t"
        for setting in (
            "SET default_transaction_read_only = off",
            "BEGIN; SET TRANSACTION READ WRITE",
            "SELECT set_config('default_transaction_read_only', 'off', false)",
        )
    ]
    with bergsql.serve() as server:
        assert site.surprises(server, None, ways, READ_ONLY, False) == {}
        assert site.surprises(server, None, READS, OK, False) == {}
