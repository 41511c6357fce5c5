"""A remote user names files only under `locations`, and never the server's own."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from edits import edited_avro, edited_json
from endpoint import FORBIDDEN, OK, column, configured, connect, contents, sqlstate, user
from lake import Lake
from samples import EVENT_COLUMNS, events
from testbed.warehouse import live_files

pytest_plugins = ["staging"]

PROPERTIES = [f"write.{kind}.path" for kind in ("data", "metadata", "object-storage")]
PROPERTIES += ["write.folder-storage.path"]


def stock(lake: Lake, folder: Path) -> Path:
    """Puts there a table that is in no catalog, and a Parquet file."""
    table = lake.load(events([1, 2]), "db.stock", location=f"file://{folder}/table")
    lake.catalog.drop_table("db.stock")
    (folder / "table" / "metadata" / "v1.metadata.json").write_text(
        table.metadata.model_dump_json()
    )
    (folder / "table" / "metadata" / "version-hint.text").write_text("1")
    (folder / "files").mkdir()
    pq.write_table(events([3]), folder / "files" / "a.parquet")
    return folder


def naming(folder: object) -> list[str]:
    """Every statement that names a file. They can run in this order."""
    metadata = f"{folder}/table/metadata/v1.metadata.json"
    return [
        f"SELECT * FROM iceberg_scan('{metadata}')",
        f"SELECT * FROM iceberg_scan('{folder}/table')",
        f"EXPLAIN SELECT * FROM iceberg_scan('{folder}/' || 'table')",
        f"COPY (SELECT * FROM iceberg_scan('{metadata}')) TO STDOUT",
        f"CALL system.register_table('db.registered', '{metadata}')",
        f"CALL system.add_files('db.t', '`parquet`.`{folder}/files`') DRY RUN",
        f"CALL system.add_files('db.t', '{folder}/files/a.parquet')",
        f"CREATE TABLE db.located LOCATION '{folder}/new' AS SELECT 1 AS id",
        *(
            f"CREATE TABLE db.t{n} TBLPROPERTIES ('{key}' = '{folder}/{n}') AS SELECT 1 AS id"
            for n, key in enumerate(PROPERTIES)
        ),
        *(f"ALTER TABLE db.t SET TBLPROPERTIES ('{key}' = '{folder}/t')" for key in PROPERTIES),
        f"CREATE OR REPLACE TABLE db.t (id INT) TBLPROPERTIES ('write.data.path' = '{folder}/r')",
    ]


def other_than(wanted: str, connection, statements: list[str]) -> dict:
    outcomes = {statement: sqlstate(connection, statement) for statement in statements}
    return {statement: state for statement, state in outcomes.items() if state != wanted}


def serve(lake: Lake, folder: Path, *locations: object):
    settings = f"[server]\nlocations = {[str(location) for location in locations]}\n"
    return configured(lake.bergsql, folder, settings + user("ann", reader=["lake.db"])).serve()


@pytest.fixture
def landing(lake, tmp_path):
    lake.sql(f"CREATE TABLE db.t {EVENT_COLUMNS}")
    return stock(lake, tmp_path / "landing")


@pytest.fixture
def private(lake, tmp_path):
    """Its name starts as that of `landing` does."""
    return stock(lake, tmp_path / "landing-private")


@pytest.fixture
def connection(lake, tmp_path, landing):
    with serve(lake, tmp_path, landing) as server, connect(server) as connection:
        yield connection


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_files_under_a_location_can_be_named(connection, landing, scheme):
    assert other_than(OK, connection, naming(f"{scheme}{landing}")) == {}


def test_no_file_can_be_named_by_default(server, landing):
    with connect(server) as connection:
        assert other_than(FORBIDDEN, connection, naming(landing)) == {}


def test_no_spelling_leads_out_of_a_location(tmp_path, connection, landing, private):
    (landing / "link").symlink_to(private)
    (landing / "loose").symlink_to(tmp_path / "absent")
    before = contents(tmp_path)
    for way in (
        private,
        f"file:{private}",
        f"file://localhost{private}",
        f"{landing}/../{private.name}",
        f"file://{landing}/files/../../{private.name}",
        f"{landing}/link",
        f"{landing}/link/../{private.name}",
        f"{landing}/loose",
        tmp_path / "absent",
    ):
        assert other_than(FORBIDDEN, connection, naming(way)) == {}
    assert contents(tmp_path) == before


def test_a_link_among_added_files_is_not_followed_out(connection, landing, private):
    (landing / "files" / "b.parquet").symlink_to(private / "files" / "a.parquet")
    (landing / "files" / "more").symlink_to(private / "files")
    add = f"CALL system.add_files('db.t', '{landing}/files"
    assert sqlstate(connection, f"{add}/b.parquet')") == FORBIDDEN
    assert sqlstate(connection, f"{add}')") in (OK, FORBIDDEN)
    assert set(column(connection, "SELECT _file LIKE '%/files/a.parquet' FROM db.t")) <= {True}


def point_outside(landing: Path, private: Path, what: str) -> str:
    """Returns a metadata file in `landing`, of a table with that part in `private`."""
    metadata = f"{landing}/table/metadata/v1.metadata.json"
    [manifest] = (landing / "table" / "metadata").glob("*-m0.avro")
    [manifests] = (landing / "table" / "metadata").glob("snap-*")
    theirs = private / "table"
    with edited_json(metadata) as table:
        if what == "location":
            table["location"] = str(theirs)
        elif what == "manifest list":
            table["snapshots"][0]["manifest-list"] = str(next(theirs.glob("metadata/snap-*")))
        elif what == "manifest":
            with edited_avro(str(manifests)) as (_, [entry]):
                path = next(theirs.glob("metadata/*-m0.avro"))
                entry |= {"manifest_path": str(path), "manifest_length": path.stat().st_size}
        elif what == "data file":
            with edited_avro(str(manifest)) as (_, [entry]):
                entry["data_file"]["file_path"] = str(next(theirs.glob("data/*.parquet")))
            with edited_avro(str(manifests)) as (_, [entry]):
                entry["manifest_length"] = manifest.stat().st_size
        else:
            table["properties"][what] = str(theirs)
    return metadata


@pytest.mark.parametrize("what", ["manifest list", "manifest", "data file"])
def test_metadata_that_points_outside_is_not_followed(lake, connection, landing, private, what):
    metadata = point_outside(landing, private, what)
    scan = f"SELECT * FROM iceberg_scan('{metadata}')"
    assert len(lake.sql(scan)) == 2
    assert sqlstate(connection, scan) == FORBIDDEN
    register = f"CALL system.register_table('db.u', '{metadata}')"
    assert sqlstate(connection, f"{register}; SELECT * FROM db.u") == FORBIDDEN


@pytest.mark.parametrize("what", ["location", *PROPERTIES])
def test_a_registered_table_is_no_way_to_change_files_outside(connection, landing, private, what):
    metadata, before = point_outside(landing, private, what), contents(private)
    for statement in (
        f"CALL system.register_table('db.u', '{metadata}')",
        "ALTER TABLE db.u ADOPT",
        "ALTER TABLE db.u UNSET TBLPROPERTIES IF EXISTS ('write.data.path', 'write.metadata.path')",
        "INSERT INTO db.u VALUES (9, 'z', 9)",
        "VACUUM TABLE db.u REMOVE ORPHAN FILES OLDER_THAN now() ALLOW_RECENT = true "
        "ALLOW_FOREIGN_METADATA = true",
    ):
        sqlstate(connection, statement)
        assert contents(private) == before, statement


def test_orphans_are_not_looked_for_outside_the_table(connection, landing, private):
    before = contents(landing.parent)
    recent = "OLDER_THAN now() ALLOW_RECENT = true ALLOW_FOREIGN_METADATA = true"
    for folder in (private, f"{landing.parent}/warehouse/db/t/../../../{private.name}"):
        remove = f"VACUUM TABLE db.t REMOVE ORPHAN FILES LOCATION '{folder}' {recent}"
        call = f"CALL system.remove_orphan_files('db.t', location => '{folder}')"
        assert OK not in (sqlstate(connection, remove), sqlstate(connection, call))
    assert contents(landing.parent) == before


def test_a_name_is_not_a_path(tmp_path, connection, private):
    before = contents(private)
    for statement in (
        f'CREATE TABLE db."../../{private.name}/new" AS SELECT 1 AS id',
        f'CREATE TABLE db."{private}/new" AS SELECT 1 AS id',
        'CREATE NAMESPACE ".."',
        f'CREATE TABLE ".."."{private.name}" AS SELECT 1 AS id',
        f"CREATE TABLE db.p PARTITIONED BY (s) AS SELECT '../../../../../{private.name}' AS s",
    ):
        sqlstate(connection, statement)
    assert contents(private) == before
    assert len(list(tmp_path.glob(f"{private.name}*"))) == 1


def test_the_files_of_the_server_stay_closed_inside_a_location(lake, tmp_path, landing):
    password = tmp_path / "state" / "bergsql" / "password"
    password.parent.mkdir(parents=True)
    password.write_text("passphrase")
    (landing / "link").symlink_to(tmp_path / "bergsql.toml")
    database = lake.warehouse / "catalog.db"
    closed = [
        database,
        f"{database}-journal",
        tmp_path / "bergsql.toml",
        password,
        landing / "link",
    ]
    closed += [tmp_path, lake.warehouse, password.parent, password.parent / "history"]
    with serve(lake, tmp_path, tmp_path) as server, connect(server) as connection:
        for path in closed:
            statements = [
                f"SELECT * FROM iceberg_scan('{path}')",
                f"CALL system.register_table('db.u', '{path}')",
                f"CALL system.add_files('db.t', '{path}')",
                f"CREATE TABLE db.u (id INT) LOCATION '{path}'",
                f"ALTER TABLE db.t SET TBLPROPERTIES ('write.data.path' = '{path}')",
            ]
            assert other_than(FORBIDDEN, connection, statements) == {}
        assert other_than(OK, connection, naming(landing)) == {}


def test_a_prefix_on_s3_is_a_location(s3_lake, tmp_path):
    lake = s3_lake
    lake.append([1])
    bucket = lake.properties["warehouse"].removesuffix("/warehouse")
    with serve(lake, tmp_path, f"{bucket}/landing") as server, connect(server) as connection:
        create = f"CREATE TABLE db.inside LOCATION '{bucket}/landing/t' AS SELECT 1 AS id"
        assert sqlstate(connection, create) == OK
        [file] = live_files(lake.table("db.inside"))
        assert file.file_path.startswith(f"{bucket}/landing/t/")
        for way in ("/landing-private", "/landing/../private", "-private/landing"):
            assert other_than(FORBIDDEN, connection, naming(f"{bucket}{way}")) == {}
    assert lake.storage.seen("private") == []
