"""A small warehouse, and every kind of statement on it, by the least role that may run it."""

from pathlib import Path

import pyarrow.parquet as pq

from lake import Lake
from samples import events, insert_events


def furnish(lake: Lake, landing: Path) -> dict[str, object]:
    """Returns the values for the braces in the statements."""
    columns = "id BIGINT, kind STRING, amount INT"
    lake.sql(
        "CREATE NAMESPACE IF NOT EXISTS db",
        "CREATE NAMESPACE db.empty",
        "CREATE NAMESPACE hr",
        f"CREATE TABLE db.t ({columns})",
        *(insert_events([n, n + 10]) for n in range(5)),
        "ALTER TABLE db.t CREATE BRANCH b",
        "ALTER TABLE db.t CREATE TAG g",
        "INSERT INTO db.t AT BRANCH b VALUES (20, 'b', 0)",
        "CREATE TABLE db.d (id BIGINT, kind STRING, valid_from TIMESTAMPTZ, valid_to TIMESTAMPTZ)",
        "CREATE TABLE hr.pay AS SELECT id, kind, amount, 'x' AS salary FROM db.t",
        f"CREATE TABLE db.gone LOCATION '{landing}/gone' AS SELECT 1 AS id",
    )
    outside = lake.table("db.gone").metadata_location
    lake.sql("DROP TABLE db.gone")
    (landing / "files").mkdir()
    pq.write_table(events([30]), landing / "files" / "a.parquet")
    table = lake.table()
    (lake.warehouse / "db" / "t" / "data" / "orphan.parquet").write_text("orphan")
    return {
        "first": table.history()[0].snapshot_id,
        "branch": table.snapshot_by_name("b").snapshot_id,
        "landing": landing,
        "outside": outside,
    }


# Each reads `db.t`.
READS = [
    "SELECT * FROM db.t",
    "SELECT count(*) FROM LAKE.DB.T",
    'SELECT _file FROM "lake"."db"."t"',
    "WITH w AS (SELECT * FROM db.t) SELECT * FROM w",
    "WITH RECURSIVE w AS (SELECT id FROM db.t UNION ALL SELECT id FROM w WHERE false)"
    " SELECT * FROM w",
    "SELECT (SELECT max(id) FROM db.t)",
    "SELECT 1 WHERE EXISTS (SELECT 1 FROM db.t)",
    "SELECT 1 UNION SELECT id FROM db.t",
    "SELECT relname FROM pg_class, db.t",
    "SELECT * FROM db.t AT BRANCH b",
    "SELECT * FROM db.t FOR VERSION AS OF {first}",
    "SELECT * FROM db.t.tag_g",
    "SELECT * FROM db.t.snapshot_id_{first}",
    "SELECT * FROM db.t.files",
    'SELECT * FROM db."t$history"',
    *(f"SELECT * FROM table_{part}('db.t')" for part in ("files", "history", "manifests", "refs")),
    "SELECT * FROM TABLE(table_partitions('db' || '.t'))",
    "SELECT * FROM table_snapshots('db.t')",
    "SET search_path = db; SELECT * FROM t",
    "EXPLAIN SELECT * FROM db.t",
    "EXPLAIN ANALYZE SELECT * FROM db.t",
    "DECLARE c CURSOR WITH HOLD FOR SELECT * FROM db.t; FETCH c; CLOSE c",
    "COPY db.t TO STDOUT",
    "COPY (SELECT * FROM db.t.refs) TO STDOUT (FORMAT binary)",
    "ASSERT (SELECT count(*) FROM db.t) > 0",
    "DESCRIBE db.t",
    "SHOW COLUMNS FROM db.t",
    "SHOW CREATE TABLE db.t",
    "SHOW TBLPROPERTIES db.t",
    "CHECK TABLE db.t FULL",
]

WRITES = [
    "INSERT INTO db.t VALUES (99, 'z', 1)",
    "INSERT INTO db.t AT BRANCH b VALUES (99, 'z', 1)",
    "INSERT INTO db.t.branch_b VALUES (99, 'z', 1)",
    "INSERT OVERWRITE db.t VALUES (99, 'z', 1)",
    "WITH w AS (SELECT * FROM db.t) INSERT INTO db.t SELECT * FROM w",
    "UPDATE db.t SET amount = 0 WHERE id = 1",
    "DELETE FROM db.t WHERE id = 1",
    "WITH w AS (SELECT 1 AS id) DELETE FROM db.t WHERE id IN (SELECT id FROM w)",
    "MERGE INTO db.t USING (SELECT 1 AS n) s ON id = n WHEN MATCHED THEN DELETE",
    "TRUNCATE db.t",
    "CALL system.scd2(source => 'db.t', target => 'db.d', on => ['id'], track_cols => ['kind'])",
]

DEFINITIONS = [
    "CREATE NAMESPACE db.new",
    "DROP NAMESPACE db.empty",
    "CREATE TABLE db.new (id INT)",
    "CREATE TABLE db.new LOCATION '{landing}/new' AS SELECT 1 AS id",
    "CREATE OR REPLACE TABLE db.t AS SELECT 1 AS id",
    "DROP TABLE db.t",
    "DROP TABLE IF EXISTS db.t PURGE",
    "ALTER TABLE db.t RENAME TO db.new",
    "ALTER TABLE db.t ADD COLUMN note STRING",
    "ALTER TABLE db.t SET TBLPROPERTIES ('format-version' = '3')",
    "ALTER TABLE db.t ADD PARTITION FIELD kind",
    "ALTER TABLE db.t LOCALSORT BY (id)",
    "ALTER TABLE db.t SYNC SCHEMA (id BIGINT) APPLY ALLOW DROP",
    "ALTER TABLE db.t CREATE BRANCH c",
    "ALTER TABLE db.t DROP TAG g",
    "ROLLBACK TABLE db.t TO SNAPSHOT {first}",
    "CALL system.rollback_to_snapshot('db.t', {first})",
    "CALL system.set_current_snapshot('db.t', {first})",
    "CALL system.fast_forward('db.t', 'main', 'b')",
    "CALL system.cherrypick_snapshot('db.t', {branch})",
    "CALL system.add_files(table => 'db.t', source_table => '{landing}/files')",
    "CALL system.register_table('db.new', '{outside}')",
]

MAINTENANCE = [
    "OPTIMIZE TABLE db.t",
    "OPTIMIZE db.t ZORDER BY (id, amount)",
    "OPTIMIZE TABLE db.t AT BRANCH b",
    "OPTIMIZE TABLE db.t REWRITE MANIFESTS",
    "VACUUM TABLE db.t OLDER_THAN now()",
    "VACUUM TABLE db.t REMOVE ORPHAN FILES OLDER_THAN now() ALLOW_RECENT = true",
    "CALL lake.system.rewrite_data_files('db.t')",
    "CALL system.rewrite_manifests('db.t')",
    "CALL system.expire_snapshots('db.t', now())",
    "ALTER TABLE db.t EXECUTE optimize",
    "ALTER TABLE db.t EXECUTE optimize_manifests",
    "ALTER TABLE db.t EXECUTE expire_snapshots(retention_threshold => '0s')",
    "SET remove_orphan_files_min_retention = '0s'; "
    "ALTER TABLE db.t EXECUTE remove_orphan_files(retention_threshold => '0s')",
]

# These find nothing to do in this warehouse.
IDLE_MAINTENANCE = [
    "OPTIMIZE TABLE db.t REWRITE DELETES",
    "CALL system.rewrite_position_delete_files('db.t')",
    "CALL system.remove_orphan_files('db.t')",
    "VACUUM CATALOG",
]

CHANGES = [*WRITES, *DEFINITIONS, *MAINTENANCE]


def spellings(statement: str) -> list[str]:
    """Other ways to have a change carried out."""
    setting, _, change = statement.rpartition("; ")
    ways = [change, f"EXPLAIN ANALYZE {change}", f"BEGIN READ WRITE; {change}; COMMIT"]
    return [f"{setting}; {way}" for way in ways]
