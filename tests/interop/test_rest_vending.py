"""bergsql has no storage keys of its own here, and S3 admits each vended set to one table."""

import pytest

from samples import insert_events
from staging import MANIFEST_LIST
from testbed.proxy import after
from testbed.rest.access import Vending
from testbed.rest.server import CREDENTIALS
from testbed.sigv4 import LeaseGate, signature_of

pytest_plugins = ["staging"]


@pytest.fixture
def lake(rest_s3_lake):
    lake = rest_s3_lake
    lake.forget_keys()
    lake.service.vending = Vending({"s3.path-style-access": "true", "client.region": "us-east-1"})
    lake.storage.gate = gate = LeaseGate(lake.service.vending.keys)
    lake.append([1], [2])
    yield lake
    assert gate.refused == []


@pytest.mark.parametrize("place", ["config", "storage-credentials"])
def test_each_table_is_reached_with_its_own_keys(lake, place):
    lake.service.vending.place = place
    *_, expired, orphans, joined = lake.sql(
        "CREATE TABLE db.u AS SELECT * FROM db.t",
        insert_events([3], "db.u"),
        "MERGE INTO db.t USING db.u ON t.id = u.id WHEN NOT MATCHED THEN INSERT *",
        "CREATE TABLE db.v AS SELECT * FROM db.u",
        "DROP TABLE db.v PURGE",
        "OPTIMIZE TABLE db.t (REWRITE_ALL true)",
        "VACUUM TABLE db.t OLDER_THAN now()",
        "VACUUM TABLE db.t REMOVE ORPHAN FILES",
        "SELECT count(*) AS n FROM db.t JOIN db.u USING (id)",
    )
    assert (expired["deleted_data_files_count"], orphans["deleted_files_count"]) == (3, 0)
    assert joined == {"n": 3}
    lake.assert_holds([1, 2, 3])


def test_vended_settings_win_over_ours(lake, dead_address):
    lake.service.vending.settings["s3.endpoint"] = lake.storage.url
    lake.properties |= lake.s3.storage_properties | {"s3.endpoint": f"http://{dead_address}"}
    assert lake.ids("bergsql") == [1, 2]


def test_a_table_without_keys_does_not_borrow_those_of_another(lake):
    lake.append([1], name="db.u")
    lake.proxy.on("GET .*/tables/u", after(lambda: setattr(lake.service, "vending", None)))
    assert "s3.access-key-id" in lake.error("SELECT * FROM db.t", "SELECT * FROM db.u")
    assert lake.storage.seen("/warehouse/t-")
    assert lake.storage.seen("/warehouse/u-") == []


def test_a_catalog_that_only_signs_requests_is_refused(lake):
    lake.service.vending = None
    lake.service.table_config["db", "t"] = {"s3.remote-signing-enabled": "true"}
    assert "remote signing" in lake.error("SELECT * FROM db.t")


@pytest.mark.parametrize("has_endpoint", [True, False])
def test_keys_are_renewed_in_the_middle_of_a_job(lake, has_endpoint):
    vending = lake.service.vending
    if not has_endpoint:
        lake.service.without, vending.place = {CREDENTIALS}, "config"
    vending.keys.lifetime = 2
    lake.storage.on(MANIFEST_LIST, after(vending.keys.outlive))
    lake.sql("OPTIMIZE TABLE db.t (REWRITE_ALL true)")
    first, *_, last = map(signature_of, lake.storage.requests)
    assert first.key_id != last.key_id
    assert bool(lake.proxy.seen("/credentials")) == has_endpoint
    lake.assert_holds([1, 2])


def test_keys_of_a_staged_table_are_renewed_before_it_exists(lake):
    """The catalog knows no such table yet, so only staging it again gives new keys."""
    keys = lake.service.vending.keys
    keys.lifetime = 2
    lake.storage.on(r"PUT .*\.parquet", after(keys.outlive))
    lake.sql("CREATE TABLE db.u AS SELECT 1 AS id")
    lake.assert_holds([1], "db.u")
