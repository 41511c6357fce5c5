"""The handshake, pages, names and laziness of the REST client, and what Nessie needs."""

import pytest

from samples import EVENT_COLUMNS, insert_events
from staging import values
from testbed.proxy import ALWAYS, answer
from testbed.rest.server import OPTIONAL
from upkeep import age, plant

pytest_plugins = ["staging"]

LIFE_OF_A_TABLE = (
    "CREATE NAMESPACE other",
    "CREATE TABLE other.a AS SELECT 1 AS id",
    "INSERT INTO other.a VALUES (2)",
    "ALTER TABLE other.a RENAME TO other.b",
    "SELECT id FROM other.b",
    "DROP TABLE other.b",
    "DROP NAMESPACE other",
)


@pytest.mark.parametrize(
    "prefix",
    ["main%7Cwarehouse", "catalogs/123", "arn%3Aaws%3As3tables%3Aeu-west-1%3A1%3Abucket%2Flake"],
)
def test_the_handshake_comes_first_and_gives_the_prefix(rest_lake, prefix):
    lake, service = rest_lake, rest_lake.service
    service.base, service.prefix, service.overrides["prefix"] = "/api/catalog", prefix, prefix
    lake.properties |= {"uri": f"{lake.proxy.url}/api/catalog/", "warehouse": "s3://a b/c&d"}
    assert values(lake.sql(*LIFE_OF_A_TABLE), "id") == [1, 2]
    handshake, *others = lake.proxy.requests
    assert handshake.path == "/api/catalog/v1/config"
    assert handshake.query == {"warehouse": "s3://a b/c&d"}
    assert all(other.path.startswith(f"/api/catalog/v1/{prefix}/") for other in others)
    assert list(service.store.namespaces) == [("db",)]


@pytest.mark.parametrize("winner", ["default", "ours", "override"])
def test_our_settings_beat_defaults_and_lose_to_overrides(rest_lake, winner):
    lake, service = rest_lake, rest_lake.service
    service.prefix = winner
    service.defaults |= {"prefix": "default", "a-key-of-some-other-client": "4"}
    if winner != "default":
        lake.properties["prefix"] = "ours"
    if winner == "override":
        service.overrides["prefix"] = "override"
    assert values(lake.sql("SHOW NAMESPACES"), "namespace") == ["db"]


def test_the_handshake_can_move_the_catalog(rest_lake):
    rest_lake.service.overrides["uri"] = rest_lake.service.url
    assert values(rest_lake.sql("SHOW NAMESPACES"), "namespace") == ["db"]
    assert [request.path for request in rest_lake.proxy.requests] == ["/v1/config"]


@pytest.mark.parametrize("lists_endpoints", [True, False])
def test_endpoints_that_a_server_does_not_offer_are_not_called(rest_lake, lists_endpoints):
    lake = rest_lake
    lake.service.without, lake.service.lists_endpoints = OPTIONAL, lists_endpoints
    assert values(lake.sql(*LIFE_OF_A_TABLE, "SHOW TABLES IN db"), "id") == [1, 2]
    assert "does not exist" in lake.error("SELECT * FROM db.missing")
    assert lake.proxy.seen("HEAD|/credentials") == []
    # Some servers had views before they had the list, so only the list rules them out.
    assert not (lists_endpoints and lake.proxy.seen("/views"))


def test_every_page_is_read(rest_lake):
    lake, store = rest_lake, rest_lake.service.store
    lake.append()
    names = [f"n{n}" for n in range(7)]
    store.namespaces |= {(name,): {} for name in names}
    store.tables |= {("db", name): store.tables["db", "t"] for name in names}
    lake.service.page_size = 3
    lake.properties["rest-page-size"] = "2"
    assert values(lake.sql("SHOW NAMESPACES"), "namespace") == ["db", *names]
    assert values(lake.sql("SHOW TABLES IN db"), "table_name") == [*names, "t"]
    assert [page.query["pageSize"] for page in lake.proxy.seen(r"/db/tables\?")] == ["2"] * 5


def test_pages_that_never_end_are_an_error(rest_lake):
    page = '{"namespaces": [], "next-page-token": "again"}'
    rest_lake.proxy.on(r"/namespaces(\?|$)", answer(200, page), 1000)
    assert "page" in rest_lake.error("SHOW NAMESPACES")


@pytest.mark.parametrize("separator", [None, "%2E"])
def test_names_are_nested_and_escaped(rest_lake, separator):
    lake = rest_lake
    if separator:
        lake.service.overrides["namespace-separator"] = separator
    outer, inner, table = "a b/c", "ü+%2F?", "x.y#z&=;"
    namespace = f'"{outer}"."{inner}"'
    name = f'{namespace}."{table}"'
    lake.sql(
        f'CREATE NAMESPACE "{outer}"',
        f"CREATE NAMESPACE {namespace}",
        f"CREATE NAMESPACE {namespace}.deep",
        f"CREATE TABLE {name} {EVENT_COLUMNS}",
        insert_events([1], name),
    )
    assert lake.table((outer, inner, table)).scan().count() == 1
    assert lake.ids("bergsql", name) == [1]
    assert values(lake.sql(f"SHOW TABLES IN {namespace}"), "table_name") == [table]
    assert any("deep" in name for name in values(lake.sql("SHOW NAMESPACES"), "namespace"))
    assert bool(lake.proxy.seen("%1F")) == (separator is None)


def test_a_table_named_like_a_step_in_a_path_is_no_way_to_its_namespace(rest_lake):
    lake = rest_lake
    lake.error('DROP TABLE db.".."')
    assert [r.line for r in lake.proxy.seen("DELETE") if "/tables/" not in r.path] == []


def test_the_server_is_never_asked_to_purge(rest_lake):
    """It would delete without our guards, and some servers purge unless told not to."""
    lake = rest_lake
    lake.append([1])
    lake.sql("CREATE TABLE db.u AS SELECT * FROM db.t")
    kept, purged = lake.files_on_disk(), lake.files_on_disk("db.u")
    lake.sql("DROP TABLE db.t", "DROP TABLE db.u PURGE")
    assert [drop.query for drop in lake.proxy.seen("DELETE")] == [{"purgeRequested": "false"}] * 2
    assert {file for file in kept | purged if file.exists()} == kept


def test_custom_headers_go_with_every_request(rest_lake):
    rest_lake.properties |= {"header.Polaris-Realm": "north", "header.X-Tenant": "a b"}
    rest_lake.sql(*LIFE_OF_A_TABLE)
    sent = {(r.headers["polaris-realm"], r.headers["x-tenant"]) for r in rest_lake.proxy.requests}
    assert sent == {("north", "a b")}


def test_a_catalog_that_is_not_used_is_not_called(rest_lake):
    rest_lake.sql("SELECT 1", "SHOW CATALOGS")
    assert rest_lake.proxy.requests == []


def test_a_statement_costs_the_same_among_10000_tables(rest_lake):
    lake, store = rest_lake, rest_lake.service.store
    lake.append([1])

    def requests():
        lake.proxy.requests.clear()
        lake.sql(insert_events([2]), "SELECT * FROM db.t", "OPTIMIZE TABLE db.t (REWRITE_ALL true)")
        return [request.line for request in lake.proxy.requests]

    alone = requests()
    store.tables |= {("db", f"t{n}"): store.tables["db", "t"] for n in range(9999)}
    lake.service.page_size = 100
    assert requests() == alone
    assert lake.proxy.seen(r"GET .*/(namespaces|tables|views)(\?|$)") == []


def test_an_answer_that_is_not_the_protocol_names_the_uri(rest_lake):
    rest_lake.proxy.on("/v1/config", answer(200, "<html>Sign in</html>"), ALWAYS)
    assert "uri" in rest_lake.error("SHOW NAMESPACES")


def test_a_wrong_prefix_is_not_taken_for_a_missing_table(rest_lake):
    rest_lake.append([1])
    rest_lake.properties["prefix"] = "wrong"
    assert "prefix" in rest_lake.error("DROP TABLE IF EXISTS db.t")


@pytest.mark.parametrize("may_list", [True, False])
def test_a_forbidden_table_is_not_taken_for_a_missing_one(rest_lake, may_list):
    rest_lake.append([1])
    rest_lake.proxy.on("/tables/t" if may_list else "/tables", answer(403), ALWAYS)
    assert "403" in rest_lake.error("SELECT * FROM db.t")
    assert "403" in rest_lake.error("DROP TABLE IF EXISTS db.t")


def test_a_nessie_branch_goes_in_the_prefix(rest_lake):
    lake, service = rest_lake, rest_lake.service
    lake.append([1])
    service.base, service.prefix, service.defaults["prefix"] = "/iceberg", "dev%7Csales", "main"
    lake.properties |= {"uri": f"{lake.proxy.url}/iceberg", "prefix": "dev|sales"}
    assert lake.ids("bergsql") == [1]
    assert lake.proxy.seen("/iceberg/v1/dev%7Csales/")


@pytest.mark.parametrize("native", ["/api/v1", "/api/v2/"])
def test_the_native_uris_of_nessie_get_a_hint(rest_lake, native):
    rest_lake.properties["uri"] += native
    assert "/iceberg" in rest_lake.error("SHOW NAMESPACES")


def test_a_nessie_table_gets_no_refs_of_its_own(rest_lake):
    """Nessie would ignore the ref, and put a branch's rows on main."""
    lake = rest_lake
    lake.append([1])
    lake.service.store.tables["db", "t"].metadata["properties"]["nessie.commit.id"] = "2e1cfa82"
    assert "Nessie" in lake.error("ALTER TABLE db.t CREATE BRANCH b")
    assert lake.proxy.seen(lake.commit) == []


def test_no_file_of_a_nessie_table_is_deleted(rest_lake):
    """Another of Nessie's branches may need it."""
    lake = rest_lake
    lake.append([1], [2])
    lake.service.store.tables["db", "t"].metadata["properties"]["nessie.commit.id"] = "2e1cfa82"
    lake.sql("OPTIMIZE TABLE db.t (REWRITE_ALL true)")
    age(plant(lake, "data/of-another-branch.parquet").parent)
    with lake.unchanged():
        for statement in (
            "VACUUM TABLE db.t OLDER_THAN now()",
            "VACUUM TABLE db.t REMOVE ORPHAN FILES",
            "DROP TABLE db.t PURGE",
        ):
            assert "Nessie" in lake.error(statement)
