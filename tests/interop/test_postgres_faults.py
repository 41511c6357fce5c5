"""A PostgreSQL catalog whose connection breaks at COMMIT, or that cannot be reached."""

from dataclasses import replace

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from samples import insert_events
from staging import Staged
from testbed import postgres
from testbed.relay import relay_to

pytest_plugins = ["staging"]


@pytest.fixture(scope="module")
def cluster():
    with postgres.start() as server:
        yield server


@pytest.fixture
def relay(cluster):
    with relay_to(cluster.port) as relay:
        yield relay


@pytest.fixture
def lake(binary, cluster, relay, tmp_path):
    database, warehouse = cluster.new_database(), f"file://{tmp_path}/warehouse"
    with SqlCatalog("lake", uri=database.uri, warehouse=warehouse) as catalog:
        properties = replace(database, port=relay.port).properties | {"warehouse": warehouse}
        lake = Staged(binary, catalog, properties)
        lake.append([1])
        yield lake


def test_a_commit_whose_answer_is_lost_is_found(lake, relay):
    relay.trigger = b"COMMIT\0"
    lake.sql(insert_events([2]))
    assert relay.answered.is_set()
    lake.assert_holds([1, 2])
    assert lake.files_on_disk() == lake.reachable_files()


def test_a_commit_that_lands_after_the_search_still_has_its_files(lake, relay):
    relay.trigger, relay.fault = b"COMMIT\0", "late"
    assert "outcome unknown" in lake.error(insert_events([2]))
    relay.release.set()
    assert relay.answered.wait(60)
    lake.assert_holds([1, 2])


def test_a_read_outlasts_a_broken_connection(lake, relay):
    relay.trigger = b"table_name = "
    assert lake.ids("bergsql") == [1]
    assert relay.answered.is_set()


def test_a_database_that_hangs_is_named(lake, relay):
    relay.trigger, relay.fault = b"table_name = ", "hang"
    lake.properties |= {"network.timeout-ms": "500", "network.retries": "0"}
    assert "network.timeout-ms" in lake.error("SELECT * FROM db.t")


def test_a_dead_database_is_named(lake, relay, dead_address):
    uri = lake.properties["uri"]
    lake.properties["uri"] = uri.replace(f"127.0.0.1:{relay.port}", dead_address)
    assert dead_address in lake.error("SELECT * FROM db.t")


def test_the_password_is_never_shown(lake, cluster):
    lake.options = ("--log-level", "trace")
    assert cluster.password not in lake.error(insert_events([2]), "SELECT * FROM db.missing")
    lake.properties["uri"] = lake.properties["uri"].replace(cluster.password, "not-the-one")
    error = lake.error("SELECT * FROM db.t")
    assert "password" in error
    assert "not-the-one" not in error
