"""Every kind of statement works on each lakehouse, and PyIceberg carries on afterwards."""

import psycopg
import pytest

from lakehouse import COMPACT, EXPIRE, ON_SQL_CATALOGS, REMOVE_ORPHANS
from samples import EVENT_COLUMNS, events, insert_events
from testbed.bergsql import StatementError
from upkeep import MERGE_ON_READ
from values import from_arrow

on_sql_catalogs = pytest.mark.parametrize("house", ON_SQL_CATALOGS, indirect=True)


def create(mode, more=""):
    modes = ", ".join(f"'{key}' = '{mode}'" for key in MERGE_ON_READ)
    return f"CREATE TABLE db.t {EVENT_COLUMNS} PARTITIONED BY (kind) TBLPROPERTIES ({modes}{more})"


def assert_pyiceberg_carries_on(house, ids, name="db.t"):
    house.table(name).append(events([-1]))
    house.assert_read(events([-1, *ids]), name)


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_rows_are_inserted_deleted_updated_and_merged(house, mode):
    house.sql(create(mode), insert_events(range(9)))
    house.table().append(events(range(9, 18)))
    house.sql(
        "DELETE FROM db.t WHERE id IN (1, 10)",
        "UPDATE db.t SET amount = -1 WHERE id IN (2, 11)",
        """MERGE INTO db.t t USING (VALUES (3), (18)) s (id) ON t.id = s.id
           WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'a', 180)""",
    )
    assert bool(house.delete_files()) == (mode == "merge-on-read")
    house.table().append(events([19]))
    rows = from_arrow(events(set(range(20)) - {1, 3, 10}))
    house.assert_read([row | {"amount": -1} if row["id"] in (2, 11) else row for row in rows])

    house.sql(insert_events([30, 31]).replace("INTO", "OVERWRITE"))
    house.assert_read_ids([30, 31])
    house.sql("TRUNCATE TABLE db.t")
    assert_pyiceberg_carries_on(house, [])


@on_sql_catalogs
def test_deletion_vectors_are_written_and_folded_in(house):
    house.sql(create("merge-on-read", ", 'format-version' = '3'"), insert_events(range(9)))
    house.sql("DELETE FROM db.t WHERE id < 2", "DELETE FROM db.t WHERE id = 3")
    assert {file.file_format.name for file in house.delete_files()} == {"PUFFIN"}
    house.assert_read(events([2, *range(4, 9)]))
    house.sql(COMPACT, EXPIRE)
    assert not house.delete_files()
    house.assert_read(events([2, *range(4, 9)]))
    assert house.stored() == house.reachable_locations()


def test_schema_partitioning_order_and_properties_are_altered(house):
    house.load(events(range(3)), properties={"old": "1"})
    house.sql(
        "ALTER TABLE db.t ADD COLUMN note STRING, RENAME COLUMN kind TO sort",
        "ALTER TABLE db.t ALTER COLUMN amount TYPE BIGINT",
        "ALTER TABLE db.t ADD PARTITION FIELD bucket(2, id)",
        "ALTER TABLE db.t LOCALSORT BY (amount DESC)",
        "ALTER TABLE db.t SET TBLPROPERTIES ('new' = '2')",
        "ALTER TABLE db.t UNSET TBLPROPERTIES ('old')",
        "INSERT INTO db.t VALUES (3, 'a', 5000000000, 'ours')",
        "ALTER TABLE db.t DROP COLUMN sort",
    )
    table = house.table()
    assert [str(field.transform) for field in table.spec().fields] == ["bucket[2]"]
    assert [field.source_id for field in table.sort_order().fields] == [3]
    assert (table.properties.get("old"), table.properties["new"]) == (None, "2")
    table.append(events([4]).drop_columns("kind"))
    house.assert_read(
        [
            {"id": id_, "amount": amount, "note": "ours" if id_ == 3 else None}
            for id_, amount in enumerate([None, 10, 20, 5_000_000_000, 40])
        ]
    )


def test_branches_tags_and_rollback(house):
    house.load(events([0]))
    first = house.head()
    house.sql(
        "ALTER TABLE db.t CREATE TAG first RETAIN 7 DAYS",
        "ALTER TABLE db.t CREATE BRANCH audit",
        insert_events([1], "db.t AT BRANCH audit"),
    )
    house.table().append(events([2]), branch="audit")
    assert house.table().refs()["first"].max_ref_age_ms == 7 * 86_400_000
    assert house.ids("bergsql") == [0]

    house.sql("CALL system.fast_forward('db.t', 'main', 'audit')")
    house.assert_read_ids([0, 1, 2])
    assert house.ids("bergsql", "db.t AT TAG first") == [0]

    house.sql(
        f"ROLLBACK TABLE db.t TO SNAPSHOT {first}",
        "ALTER TABLE db.t DROP BRANCH audit",
        "ALTER TABLE db.t DROP TAG first",
    )
    assert list(house.table().refs()) == ["main"]
    assert_pyiceberg_carries_on(house, [0])


def test_a_transaction_is_private_and_lands_on_top_of_a_rivals_append(house):
    house.load(events(range(3)))
    with house.bergsql.serve() as server, psycopg.connect(server.url) as connection:
        connection.execute(insert_events([8]))
        connection.rollback()
        connection.execute(insert_events([3]))
        connection.execute("DELETE FROM db.t WHERE id = 0")
        house.table().append(events([4]))
        house.assert_read_ids([0, 1, 2, 4])
        connection.commit()
    assert_pyiceberg_carries_on(house, [1, 2, 3, 4])


def test_a_transaction_that_a_rival_contradicts_fails_whole(house):
    house.load(events(range(3)))
    with house.bergsql.serve() as server, psycopg.connect(server.url) as connection:
        connection.execute(insert_events([3]))
        connection.execute("UPDATE db.t SET amount = 0 WHERE id = 1")
        house.table().delete("id = 1")
        with pytest.raises(psycopg.errors.SerializationFailure):
            connection.commit()
    house.assert_read(events([0, 2]))


@on_sql_catalogs
def test_a_transaction_changes_two_tables(house):
    house.load(events(range(4)))
    move = ["CREATE TABLE db.u AS SELECT * FROM db.t WHERE id < 2", "DELETE FROM db.t WHERE id < 2"]
    house.sql("BEGIN", *move, "ROLLBACK")
    assert house.catalog.list_tables("db") == [("db", "t")]
    house.sql("BEGIN", *move, "COMMIT")
    house.assert_read_ids([2, 3])
    house.assert_read_ids([0, 1], "db.u")


def test_tables_are_created_from_queries_and_replaced(house):
    house.load(events(range(6)))
    house.sql("CREATE TABLE db.u PARTITIONED BY (kind) AS SELECT * FROM db.t WHERE id < 4")
    assert_pyiceberg_carries_on(house, range(4), "db.u")

    replaced = house.head("db.u")
    house.sql("CREATE OR REPLACE TABLE db.u AS SELECT * FROM db.t WHERE id >= 4")
    assert house.table("db.u").spec().is_unpartitioned()
    assert house.ids("bergsql", f"db.u AT SNAPSHOT {replaced}") == [-1, 0, 1, 2, 3]
    assert_pyiceberg_carries_on(house, [4, 5], "db.u")

    with pytest.raises(StatementError, match="division by zero"):
        house.sql("CREATE TABLE db.failed AS SELECT 1 / id AS id FROM db.t")
    assert not house.catalog.table_exists("db.failed")


def test_namespaces_and_tables_are_listed_and_dropped(house):
    house.sql("CREATE NAMESPACE ours", f"CREATE TABLE ours.a {EVENT_COLUMNS}")
    house.load(events([0]), "ours.b")
    assert sorted(house.catalog.list_tables("ours")) == [("ours", "a"), ("ours", "b")]
    assert [row["table_name"] for row in house.sql("SHOW TABLES IN ours")] == ["a", "b"]
    with pytest.raises(StatementError, match="not empty"):
        house.sql("DROP NAMESPACE ours")
    house.sql("DROP TABLE ours.a", "DROP TABLE ours.b", "DROP NAMESPACE ours")
    assert house.catalog.list_namespaces() == [("db",)]


@on_sql_catalogs
def test_a_table_is_renamed(house):
    house.load(events([0]))
    house.sql("ALTER TABLE db.t RENAME TO u", insert_events([1], "db.u"))
    assert house.catalog.list_tables("db") == [("db", "u")]
    assert_pyiceberg_carries_on(house, [0, 1], "db.u")


@pytest.mark.parametrize("house", ["seaweedfs"], indirect=True)
def test_what_a_rest_catalog_lacks_is_refused_as_unsupported(house):
    metadata = house.load(events([0])).metadata_location
    for statements in [
        ["ALTER TABLE db.t RENAME TO u"],
        [f"CALL system.register_table(table => 'db.u', metadata_file => '{metadata}')"],
        ["BEGIN", "CREATE TABLE db.u AS SELECT * FROM db.t", "TRUNCATE TABLE db.t", "COMMIT"],
    ]:
        with pytest.raises(StatementError, match=r"support|cannot"):
            house.sql(*statements)
    assert house.catalog.list_tables("db") == [("db", "t")]
    house.assert_read_ids([0])


def test_each_kind_of_optimize_keeps_the_rows(house):
    properties = MERGE_ON_READ | {"write.delete.granularity": "partition"}
    table = house.load(events(range(30)), files=3, properties=properties)
    table.append(events(range(30, 40)))
    house.sql("DELETE FROM db.t WHERE id IN (1, 11)", "DELETE FROM db.t WHERE id IN (2, 12)")
    ids = set(range(40)) - {1, 2, 11, 12}
    for clause in [
        "REWRITE DELETES",
        "REWRITE MANIFESTS",
        "USING BIN_PACK (MIN_INPUT_FILES = 2)",
        "USING SORT BY (id DESC) (REWRITE_ALL = true)",
        "USING ZORDER BY (kind, amount) (REWRITE_ALL = true)",
    ]:
        before = house.head()
        house.sql(f"OPTIMIZE TABLE db.t {clause}")
        assert house.table().current_snapshot().parent_snapshot_id == before, clause
        house.assert_read(events(ids))
    assert len(house.live()) == 1
    assert_pyiceberg_carries_on(house, ids)


def test_vacuum_deletes_expired_files_and_orphans_and_nothing_else(house):
    table = house.load(events(range(50)), files=25)
    small, orphan = house.live(), f"{table.location()}/data/orphan.parquet"
    house.put_parquet(orphan, events([99]))
    house.sql(COMPACT)

    before = house.stored()
    house.sql(f"{EXPIRE} DRY RUN", f"{REMOVE_ORPHANS} DRY RUN")
    house.sql("VACUUM TABLE db.t REMOVE ORPHAN FILES")
    assert house.stored() == before >= small

    assert house.expire()["deleted_data_files_count"] == 25
    assert house.stored() == house.reachable_locations() | {orphan}
    [removed] = house.sql(REMOVE_ORPHANS)
    assert removed["deleted_files_count"] == 1
    assert house.stored() == house.reachable_locations()
    assert_pyiceberg_carries_on(house, range(50))


def test_check_table_finds_a_missing_object_and_its_remedy_mends_the_table(house):
    table = house.load(events([0]))
    [lost] = house.live()
    table.append(events([1]))
    assert house.sql("CHECK TABLE db.t FULL") == []

    table.io.delete(lost)
    [problem] = house.sql("CHECK TABLE db.t")
    assert (problem["problem"], problem["file_path"]) == ("missing file", lost)
    house.sql(problem["remedy"].rpartition("give up its rows with ")[2])
    assert_pyiceberg_carries_on(house, [1])


def test_purge_deletes_the_tables_objects(house):
    location = house.load(events(range(4)), files=2).location()
    house.sql(insert_events([4]), COMPACT)
    assert house.objects(location)
    house.sql("DROP TABLE db.t PURGE")
    assert not house.catalog.table_exists("db.t")
    assert not house.objects(location)


def test_outside_objects_are_added_and_never_deleted(house):
    for kind, ids in {"a": [0, 3], "b": [1, 4], "c": [2]}.items():
        location = f"{house.elsewhere}/hive/kind={kind}/0.parquet"
        house.put_parquet(location, events(ids).drop_columns("kind"))
    house.store.put(f"{house.elsewhere}/hive/_SUCCESS", b"")
    outside = house.objects(house.elsewhere)

    house.sql(
        create("copy-on-write"),
        f"CALL system.add_files(table => 'db.t', source_table => '{house.elsewhere}/hive')",
    )
    assert house.live() == {location for location in outside if location.endswith(".parquet")}
    house.assert_read(events(range(5)))

    house.sql("OPTIMIZE TABLE db.t (REWRITE_ALL = true)", EXPIRE, REMOVE_ORPHANS)
    assert not house.live() & outside
    assert house.objects(house.elsewhere) == outside
    assert_pyiceberg_carries_on(house, range(5))


@on_sql_catalogs
def test_a_registered_table_keeps_its_objects_until_it_is_adopted(house):
    owned = house.load(events(range(4)), "db.owned", files=2, location=house.elsewhere)
    small, before = house.live("db.owned"), house.objects(house.elsewhere)
    metadata = owned.metadata_location
    house.catalog.drop_table("db.owned")
    assert house.ids("bergsql", f"iceberg_scan('{metadata}')") == [0, 1, 2, 3]

    house.sql(
        f"CALL system.register_table(table => 'db.t', metadata_file => '{metadata}')",
        insert_events([4]),
        COMPACT,
    )
    with pytest.raises(StatementError, match="ADOPT"):
        house.expire()
    assert house.objects(house.elsewhere) == before

    house.sql("ALTER TABLE db.t ADOPT", EXPIRE)
    assert not house.objects(house.elsewhere) & small
    assert_pyiceberg_carries_on(house, range(5))
