"""Roles across catalogs and through views, and mistakes in the settings of a server."""

import pytest

from endpoint import FORBIDDEN, OK, column, configured, connect, failed_start, sqlstate, user
from test_rest_views import define
from testbed.bergsql import Bergsql

pytest_plugins = ["staging"]


def test_the_database_name_picks_a_catalog_and_a_role_stays_in_its_own(binary, tmp_path):
    settings = "default-catalog = 'lake'\n" + user("ann", writer=["vault"])
    for name in ("lake", "vault"):
        settings += f"[catalog.{name}]\nuri = 'sqlite:///{tmp_path}/{name}.db'\n"
        settings += f"warehouse = '{tmp_path}/{name}'\n"
    bergsql = configured(Bergsql(binary), tmp_path, settings)
    for name in ("lake", "vault"):
        bergsql.sql(f"CREATE NAMESPACE {name}.db", f"CREATE TABLE {name}.db.t AS SELECT '{name}' s")
    with bergsql.serve() as server:
        for database, catalog in [("vault", "vault"), ("postgres", "lake")]:
            with connect(server, dbname=database) as connection:
                assert column(connection, "SELECT * FROM db.t") == [catalog]
        with connect(server, "ann", dbname="lake") as ann:
            assert sqlstate(ann, "SELECT * FROM db.t") == FORBIDDEN
            assert sqlstate(ann, "INSERT INTO vault.db.t SELECT * FROM lake.db.t") == FORBIDDEN
            assert sqlstate(ann, "INSERT INTO vault.db.t VALUES ('more')") == OK
            assert column(ann, "SHOW CATALOGS") == ["vault"]
            assert column(ann, "SELECT datname FROM pg_database") == ["vault"]
            assert column(ann, "SELECT tablename FROM pg_tables WHERE schemaname = 'db'") == []


def test_a_view_needs_a_reader_of_itself_and_of_its_tables(rest_lake, tmp_path):
    lake = rest_lake
    lake.append([1])
    lake.catalog.create_namespace("reports")
    define(lake, "reports.ids", spark="SELECT id FROM t")
    scan = f"SELECT id FROM iceberg_scan('{lake.table().metadata_location}')"
    define(lake, "reports.scanned", trino=scan)
    users = user("views", reader=["lake.reports"]) + user("tables", reader=["lake.db"])
    with configured(
        lake.bergsql, tmp_path, users + user("both", reader=["lake"])
    ).serve() as server:
        for name, outcome in [("views", FORBIDDEN), ("tables", FORBIDDEN), ("both", OK)]:
            with connect(server, name) as connection:
                assert sqlstate(connection, "SELECT * FROM reports.ids") == outcome, name
                assert sqlstate(connection, "SELECT * FROM reports.scanned") == FORBIDDEN, name
                views = connection.execute("SHOW VIEWS").fetchall()
                assert len(views) == (0 if name == "tables" else 2), name


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("[user.ann]\nreader = ['*']", "[user.ann]: it needs a password"),
        ("[user.ann]\npassword = '${NO_SUCH_VARIABLE}'", "NO_SUCH_VARIABLE"),
        (user("ann", readers=["*"]), "unknown key readers"),
        (user("ann", reader=["lkae"]), "lkae, which is not a catalog"),
        (user("ann", reader=[""]), "empty"),
        (user("bergsql", reader=["*"]), "built in"),
        ("[server]\nlocations = ['']", "empty"),
        ("[server]\nmax-connections = 0", "at least 1"),
        ("[server]\ntls_key = 'server.key'", "unknown key tls_key"),
    ],
)
def test_a_mistake_in_the_settings_stops_the_start(lake, tmp_path, settings, reason):
    error = failed_start(configured(lake.bergsql, tmp_path, settings))
    assert reason in error
    assert "passphrase" not in error
