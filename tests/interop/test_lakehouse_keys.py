"""Each way to sign in to Azure works, and on Azure and GCS a wrong setting is named."""

import base64
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from azure.storage.blob import generate_container_sas

from lakehouse import COMPACT, EXPIRE, REMOVE_ORPHANS
from samples import EVENT_COLUMNS, events, insert_events
from testbed.azurite import ACCOUNT, CONTAINER
from testbed.bergsql import StatementError

on_azure = pytest.mark.parametrize("house", ["azure"], indirect=True)


def sas(store, permission):
    expiry = datetime.now(UTC) + timedelta(days=1)
    return generate_container_sas(
        ACCOUNT, CONTAINER, store.key, permission=permission, expiry=expiry
    )


def signed_in(house, keys):
    """With these in place of the account's name and key."""
    kept = {k: v for k, v in house.bergsql.properties.items() if not k.startswith("adls.account")}
    return replace(house.bergsql, properties=kept | keys)


AZURE_KEYS = {
    "connection string": lambda store: {"adls.connection-string": store.connection_string},
    "java": lambda store: {
        "adls.auth.shared-key.account.name": ACCOUNT,
        "adls.auth.shared-key.account.key": store.key,
    },
    "sas": lambda store: {"adls.sas-token": sas(store, "racwdl")},
    "sas by host": lambda store: {
        "adls.sas-token.another.dfs.core.windows.net": sas(store, "l"),
        f"adls.sas-token.{ACCOUNT}.dfs.core.windows.net": sas(store, "racwdl"),
    },
}


@on_azure
@pytest.mark.parametrize("way", AZURE_KEYS)
def test_each_kind_of_azure_key_reads_writes_lists_and_deletes(house, way):
    house.load(events([0]))
    bergsql = signed_in(house, AZURE_KEYS[way](house.store))
    bergsql.sql(insert_events([1]), COMPACT, EXPIRE, REMOVE_ORPHANS)
    assert house.stored() == house.reachable_locations()
    house.assert_read(events([0, 1]))


@pytest.mark.parametrize(
    ("house", "key"),
    [("gcs", "gcs.oauth2.token"), ("azure", "adls.account-key")],
    indirect=["house"],
)
def test_a_wrong_key_is_named_and_not_shown(house, key):
    house.load(events([0]))
    wrong = base64.b64encode(b"not the key of this account").decode()
    bergsql = replace(house.bergsql, properties={**house.bergsql.properties, key: wrong})
    with pytest.raises(StatementError, match=key) as failure:
        bergsql.sql("SELECT * FROM db.t")
    assert wrong not in str(failure.value)


@on_azure
def test_a_sas_that_cannot_write_is_named_and_not_shown(house):
    house.load(events([0]))
    token = sas(house.store, "rl")
    bergsql = signed_in(house, {"adls.sas-token": token})
    assert bergsql.sql("SELECT id FROM db.t") == [{"id": 0}]
    with pytest.raises(StatementError, match=r"adls\.sas-token") as failure:
        bergsql.sql(insert_events([1]))
    assert "sig=" not in str(failure.value)


@pytest.mark.parametrize("house", ["gcs", "azure"], indirect=True)
def test_a_missing_bucket_is_blamed_on_the_warehouse(house):
    warehouse = house.bergsql.properties["warehouse"].replace("://lake", "://missing")
    bergsql = replace(
        house.bergsql, properties={**house.bergsql.properties, "warehouse": warehouse}
    )
    with pytest.raises(StatementError, match=r"check.*warehouse"):
        bergsql.sql(f"CREATE TABLE db.t {EVENT_COLUMNS}")
    assert not house.catalog.table_exists("db.t")
