"""Staged creation and commits to several tables, on servers that have them and that do not."""

import re

import pytest

from samples import EVENT_COLUMNS, insert_events
from testbed.proxy import ALWAYS, after, answer, applied_then
from testbed.rest.errors import RestError
from testbed.rest.server import TRANSACTIONS
from testbed.warehouse import files_under

pytest_plugins = ["staging"]

COPY = "CREATE TABLE db.u PARTITIONED BY (bucket(2, id)) LOCALSORT BY (kind) AS SELECT * FROM db.t"
FAILING_COPY = "CREATE TABLE db.u AS SELECT CAST(kind AS INT) AS id FROM db.t"
BOTH = ("BEGIN", insert_events([3]), insert_events([3], "db.u"), "COMMIT")


@pytest.fixture
def lake(rest_lake):
    rest_lake.append([1, 2])
    return rest_lake


def test_a_staged_table_appears_with_its_rows(lake):
    existed = []
    lake.proxy.on(lake.commit, after(lambda: existed.append(lake.catalog.table_exists("db.u"))))
    lake.sql(COPY)
    assert existed == [False]
    lake.assert_holds([1, 2], "db.u")
    table = lake.table("db.u")
    assert (len(table.spec().fields), len(table.sort_order().fields)) == (1, 1)
    assert lake.files_on_disk("db.u") == lake.reachable_files("db.u")


@pytest.mark.parametrize("staging", ["honoured", "refused", "ignored"])
def test_the_ids_that_the_server_assigns_are_the_ones_written(lake, staging):
    lake.service.stage_create = staging
    lake.sql(
        "CREATE TABLE db.u PARTITIONED BY (id) AS "
        "SELECT named_struct('a', [kind], 'b', amount) AS s, map([kind], [id]) AS m, id FROM db.t"
    )
    rows = lake.table("db.u").scan("id = 2").to_arrow().to_pylist()
    assert rows == [{"s": {"a": ["c"], "b": 20}, "m": [("c", 2)], "id": 2}]


@pytest.mark.parametrize("staging", ["honoured", "refused", "ignored"])
def test_a_copy_that_fails_leaves_no_table(lake, staging):
    lake.service.stage_create = staging
    assert "'b'" in lake.error(FAILING_COPY)
    assert not lake.catalog.table_exists("db.u")


def test_a_creation_that_is_rolled_back_leaves_nothing(lake, tmp_path):
    before = files_under(tmp_path)
    lake.sql("BEGIN", COPY, "ROLLBACK")
    assert not lake.catalog.table_exists("db.u")
    assert files_under(tmp_path) == before


@pytest.mark.parametrize("staging", ["refused", "ignored"])
def test_without_staging_a_creation_cannot_be_in_a_transaction(lake, staging):
    lake.service.stage_create = staging
    assert "cannot stage" in lake.error("BEGIN", COPY, "ROLLBACK")
    assert not lake.catalog.table_exists("db.u")


def test_a_rival_that_takes_the_name_first_keeps_it(lake):
    lake.proxy.on(lake.commit, after(lambda: lake.append([7], name="db.u")))
    assert "already exists" in lake.error(COPY)
    lake.assert_holds([7], "db.u")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_table_gets_the_version_properties_and_place_that_it_asks_for(lake, version, tmp_path):
    place = f"file://{tmp_path}/elsewhere"
    clauses = f"LOCATION '{place}' TBLPROPERTIES ('format-version' = '{version}', 'a' = 'b')"
    lake.sql(
        f"CREATE TABLE db.u {EVENT_COLUMNS} {clauses}",
        insert_events([1], "db.u"),
        f"CREATE TABLE db.v {clauses.replace('elsewhere', 'elsewhere2')} AS SELECT * FROM db.u",
    )
    for name, location in {"db.u": place, "db.v": f"{place}2"}.items():
        table = lake.table(name)
        assert (table.format_version, table.properties["a"]) == (version, "b")
        assert table.location() == location
        lake.assert_holds([1], name)


def test_a_server_that_chooses_no_location_is_given_one(lake, tmp_path):
    """As Glue's REST endpoint does."""
    lake.catalog.update_namespace_properties("db", updates={"location": f"file://{tmp_path}/db"})
    refusal = RestError(400, "InvalidInput", "Location information cannot be null").response

    def insist(request, forward):
        return forward(request) if "location" in request.json else refusal

    lake.proxy.on("POST .*/tables$", insist, ALWAYS)
    lake.sql(COPY)
    assert lake.table("db.u").location() == f"file://{tmp_path}/db/u"
    lake.assert_holds([1, 2], "db.u")


def test_two_tables_change_in_one_request(lake):
    lake.append([1], name="db.u")
    lake.sql(*BOTH)
    assert [request.path for request in lake.proxy.seen("POST")] == ["/v1/transactions/commit"]
    lake.assert_holds([1, 2, 3])
    lake.assert_holds([1, 3], "db.u")


def test_a_new_table_and_a_change_land_together(lake):
    lake.sql("BEGIN", COPY, "DELETE FROM db.t WHERE id = 1", "COMMIT")
    assert lake.proxy.seen(lake.commit) == []
    lake.assert_holds([2])
    lake.assert_holds([1, 2], "db.u")


def test_a_rival_on_one_table_only_delays_both(lake):
    lake.append([1], name="db.u")
    lake.proxy.on("transactions", after(lambda: lake.append([9], name="db.u")))
    lake.sql(*BOTH)
    lake.assert_holds([1, 2, 3])
    lake.assert_holds([1, 3, 9], "db.u")


def test_a_conflict_on_one_table_stops_both(lake):
    lake.append([1, 2], name="db.u")
    lake.proxy.on("transactions", after(lambda: lake.table("db.u").delete("id = 2")))
    with lake.unchanged():
        lake.error("BEGIN", insert_events([3]), "DELETE FROM db.u WHERE id = 1", "COMMIT")
    lake.assert_holds([1], "db.u")


def test_a_lost_answer_to_both_is_looked_into(lake):
    lake.append([1], name="db.u")
    lake.proxy.on("transactions", applied_then(answer(502)))
    lake.sql(*BOTH)
    lake.assert_holds([1, 2, 3])
    lake.assert_holds([1, 3], "db.u")


def test_without_the_endpoint_a_second_table_is_refused_at_once(lake):
    lake.append([1], name="db.u")
    lake.service.without = {TRANSACTIONS}
    with lake.unchanged():
        assert re.search("more than one table.*\nAT: +<command 3>", lake.error(*BOTH))
    assert lake.proxy.seen("POST") == []
    lake.sql("BEGIN", insert_events([3]), insert_events([4]), "COMMIT")
    assert len(lake.proxy.seen("POST")) == 1
    lake.assert_holds([1, 2, 3, 4])


@pytest.mark.parametrize("other", ["CREATE NAMESPACE n", "ALTER TABLE db.t RENAME TO db.u"])
def test_what_no_request_can_do_at_once_is_refused(lake, other):
    with lake.unchanged():
        assert "transaction" in lake.error("BEGIN", insert_events([3]), other, "COMMIT")
    assert lake.proxy.seen("POST") == []
