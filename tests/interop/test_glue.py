"""Glue's own API, on moto, shared with PyIceberg."""

import pytest
from botocore.validate import validate_parameters

from samples import EVENT_COLUMNS, insert_events
from staging import values
from testbed.aws import glue_error
from testbed.proxy import ALWAYS, after
from testbed.sigv4 import is_signed_with, signature_of

pytest_plugins = ["staging"]


@pytest.fixture
def lake(glue_lake):
    glue_lake.append([1])
    return glue_lake


@pytest.fixture
def glue(moto):
    return moto.boto3_client("glue")


def test_tables_on_s3_cross_both_ways(glue_s3_lake):
    lake = glue_s3_lake
    lake.append([1], [2])
    lake.sql(insert_events([3]), "CREATE NAMESPACE n", "CREATE TABLE n.u AS SELECT * FROM db.t")
    lake.append([4], name="n.u")
    *_, expired = lake.sql(
        "ALTER TABLE n.u RENAME TO db.u",
        "DROP NAMESPACE n",
        "OPTIMIZE TABLE db.t (REWRITE_ALL true)",
        "VACUUM TABLE db.t OLDER_THAN now()",
    )
    assert expired["deleted_data_files_count"] == 3
    lake.append([5])
    lake.assert_holds([1, 2, 3, 5])
    lake.assert_holds([1, 2, 3, 4], "db.u")
    lake.sql("DROP TABLE db.u PURGE")
    assert lake.catalog.list_namespaces() == [("db",)]
    assert lake.catalog.list_tables("db") == [("db", "t")]
    assert set(lake.s3.list(lake.properties["warehouse"])) == lake.objects()


def test_a_join_spans_glue_rest_and_sql(lake, rest_lake, s3_lake):
    lake.append([2, 3, 4])
    rest_lake.append([2, 3, 5])
    s3_lake.append([3, 4, 5])
    catalogs = {"g": lake, "r": rest_lake, "lake": s3_lake}
    lake.properties = {"default-catalog": "g"} | {
        f"catalog.{name}.{key}": value
        for name, each in catalogs.items()
        for key, value in each.properties.items()
    }
    joined = "db.t a JOIN r.db.t b ON a.id = b.id JOIN lake.db.t c ON a.id = c.id"
    lake.sql(f"CREATE TABLE r.db.common AS SELECT a.id FROM {joined}")
    rest_lake.assert_holds([3], "db.common")


def test_a_commit_names_the_version_that_it_read(lake):
    lake.proxy.on(lake.commit, after(lambda: lake.append([2])))
    lake.sql(insert_events([3]))
    assert [commit.json["VersionId"] for commit in lake.proxy.seen(lake.commit)] == ["2", "3"]
    lake.assert_holds([1, 2, 3])
    assert lake.files_on_disk() == lake.reachable_files()


def test_a_commit_that_overtakes_a_rename_is_not_lost(lake):
    """Glue has no rename, only a copy and a delete."""
    lake.proxy.on("CreateTable$", after(lambda: lake.append([2])))
    lake.sql("ALTER TABLE db.t RENAME TO db.u")
    assert lake.catalog.list_tables("db") == [("db", "u")]
    lake.assert_holds([1, 2], "db.u")


def test_a_commit_keeps_what_others_wrote_in_the_entry_and_updates_its_columns(lake, glue):
    old = glue.get_table(DatabaseName="db", Name="t")["Table"]
    entry = {key: old[key] for key in ("Name", "TableType", "StorageDescriptor")}
    entry |= {"Parameters": old["Parameters"] | {"team": "red"}, "Description": "d", "Owner": "o"}
    glue.update_table(DatabaseName="db", TableInput=entry)
    lake.sql("ALTER TABLE db.t ADD COLUMN tags ARRAY<STRING>")
    new = glue.get_table(DatabaseName="db", Name="t")["Table"]
    assert (new["Parameters"]["team"], new["Description"], new["Owner"]) == ("red", "d", "o")
    assert new["Parameters"]["previous_metadata_location"] == old["Parameters"]["metadata_location"]
    column = new["StorageDescriptor"]["Columns"][-1]
    assert (column["Name"], column["Type"]) == ("tags", "array<string>")


def test_requests_are_signed_and_fit_the_api(lake, glue):
    """moto takes members that Glue refuses, so botocore checks them."""
    lake.properties |= {"glue.id": "123456789012", "glue.session-token": "session"}
    lake.sql(
        "CREATE NAMESPACE n",
        f"CREATE TABLE n.u {EVENT_COLUMNS}",
        insert_events([2]),
        "ALTER TABLE n.u RENAME TO n.v",
        "SHOW NAMESPACES",
        "DROP TABLE n.v",
        "DROP NAMESPACE n",
    )
    for request in lake.proxy.requests:
        assert is_signed_with(request, lake.properties["glue.secret-access-key"])
        assert (signature_of(request).service, request.json["CatalogId"]) == (
            "glue",
            "123456789012",
        )
        operation = glue.meta.service_model.operation_model(request.line.rpartition(".")[2])
        validate_parameters(request.json, operation.input_shape)
    assert {commit.json["SkipArchive"] for commit in lake.proxy.seen(lake.commit)} == {True}


def test_lists_are_paged_and_hold_only_iceberg_tables(lake, glue):
    for name in "abcd":
        lake.catalog.create_namespace(name)
        lake.append(name=f"db.{name}")
        glue.create_table(DatabaseName="db", TableInput={"Name": f"hive_{name}"})
    assert values(lake.sql("SHOW NAMESPACES"), "namespace") == [*"abcd", "db"]
    assert values(lake.sql("SHOW TABLES IN db"), "table_name") == [*"abcdt"]


def test_what_is_not_iceberg_is_left_alone(lake, glue):
    """Glue drops a database with all that it holds."""
    glue.create_database(DatabaseInput={"Name": "hive"})
    glue.create_table(DatabaseName="hive", TableInput={"Name": "h"})
    assert "Iceberg" in lake.error("SELECT * FROM hive.h")
    for statement in ("DROP TABLE hive.h", "DROP NAMESPACE hive", "CREATE TABLE hive.h (id INT)"):
        lake.error(statement)
    assert "Parameters" not in glue.get_table(DatabaseName="hive", Name="h")["Table"]


def test_a_new_table_goes_under_the_location_of_its_database(lake, tmp_path):
    lake.catalog.create_namespace("placed", {"location": f"file://{tmp_path}/there"})
    lake.sql("CREATE TABLE placed.t (id INT)")
    assert lake.table("placed.t").location().startswith(f"file://{tmp_path}/there/t")


def test_a_statement_lists_nothing(lake):
    lake.sql(insert_events([2]), "SELECT * FROM db.t")
    assert lake.proxy.seen("GetTable$")
    assert lake.proxy.seen("GetTables|GetDatabases") == []


def test_what_glue_cannot_do_is_refused(lake):
    lake.append(name="db.u")
    with lake.unchanged():
        error = lake.error("BEGIN", insert_events([2]), insert_events([2], "db.u"))
    assert "more than one table" in error
    assert "Glue" in lake.error("CREATE NAMESPACE db.nested")


def test_throttling_is_waited_out(lake):
    for pattern in (lake.loading, lake.commit):
        lake.proxy.on(pattern, lambda *_: glue_error("ThrottlingException"), times=2)
    lake.sql(insert_events([2]))
    lake.assert_holds([1, 2])


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        ("UnrecognizedClientException", "glue.access-key-id"),
        ("InvalidSignatureException", "glue.secret-access-key"),
    ],
)
def test_wrong_keys_are_named(lake, kind, setting):
    lake.proxy.on("", lambda *_: glue_error(kind), ALWAYS)
    assert setting in lake.error("SELECT * FROM db.t")
