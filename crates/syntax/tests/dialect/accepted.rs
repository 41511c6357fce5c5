use bergsql_syntax::{Statement, parse, parse_name};

pub(crate) fn parsed(text: &str) -> Statement {
    parse(text).unwrap_or_else(|error| panic!("{text}: {error:?}"))
}

/// The statement without its positions, which differ between spellings.
fn meaning(text: &str) -> String {
    let mut tree = format!("{:?}", parsed(text));
    tree.retain(|character| !character.is_whitespace());
    for (opening, closing) in [("Position{", '}'), ("Location(", ')')] {
        while let Some(start) = tree.find(opening) {
            tree.replace_range(start..=start + tree[start..].find(closing).unwrap(), "");
        }
    }
    tree
}

#[test]
fn spellings_in_one_group_mean_the_same_and_groups_differ() {
    let groups: &[&[&str]] = &[
        &["OPTIMIZE TABLE t", "optimize t;", "/* a */ OPTIMIZE /*! DRY RUN */ t -- b"],
        &["OPTIMIZE t REWRITE DATA"],
        &["OPTIMIZE t REWRITE MANIFESTS"],
        &["OPTIMIZE t REWRITE DELETES WHERE a", "OPTIMIZE t WHERE a REWRITE_DELETES"],
        &["OPTIMIZE t REWRITE DATA USING BIN_PACK", "OPTIMIZE TABLE t USING BINPACK REWRITE DATA"],
        &["OPTIMIZE t USING SORT (MAX_FILES 1)", "OPTIMIZE t MAX_FILES 1 USING SORT"],
        &["OPTIMIZE t USING SORT BY (a, day(b))", "OPTIMIZE t SORT BY (a ASC NULLS FIRST, days(b))"],
        &["OPTIMIZE t USING ZORDER BY (a, b) WHERE c", "OPTIMIZE t WHERE c ZORDER BY a, b"],
        &["OPTIMIZE t AT BRANCH b WHERE c", "OPTIMIZE t WHERE c AT BRANCH 'b'"],
        &["OPTIMIZE t (REWRITE_ALL = true)", "OPTIMIZE t (REWRITE_ALL)", "OPTIMIZE t REWRITE ALL"],
        &["OPTIMIZE t WHERE lower(location) = 'x'"],
        &["VACUUM t RETAIN 168 HOURS", "VACUUM t OLDER_THAN now() - INTERVAL '168 hours'"],
        &["VACUUM t REMOVE ORPHAN FILES"],
        &["VACUUM CATALOG"],
        &["VACUUM CATALOG c EXCLUDE (t) DRY RUN", "VACUUM CATALOG c DRY RUN EXCLUDE (t)"],
        &["ROLLBACK TABLE t TO SNAPSHOT '1'", "ROLLBACK TABLE t TO SNAPSHOT \"1\""],
        &["ROLLBACK TABLE t TO TIMESTAMP '1'"],
        &["CHECK TABLE t"],
        &["CHECK TABLE t FULL"],
        &["CALL system.p(array(1, 2))", "CALL SYSTEM.p(ARRAY[1, 2])"],
        &["CALL system.p()"],
        &["ALTER TABLE t EXECUTE optimize DRY RUN", "ALTER TABLE t EXECUTE optimize() DRY RUN"],
        &["ALTER TABLE t SYNC SCHEMA (a INT)"],
        &["ALTER TABLE t SYNC SCHEMA (a INT) APPLY"],
        &["ALTER TABLE t SYNC SCHEMA (a INT) APPLY ALLOW DROP"],
        &["INSERT OVERWRITE t VALUES (1)", "INSERT OVERWRITE TABLE t VALUES (1)"],
        &["WITH c AS (SELECT 1) INSERT INTO t FROM c"],
        &["WITH c AS (SELECT 1) SELECT (a) update FROM c"],
        &["EXPLAIN DELETE FROM t x", "EXPLAIN DELETE FROM t AS x"],
        &["UPDATE t SET a = 1, b = 2", "UPDATE t SET (a, b) = (1, 2)", "UPDATE t SET (a, b) = ROW(1, 2)"],
        &[
            "MERGE INTO t USING u ON a WHEN NOT MATCHED THEN INSERT VALUES (1)",
            "MERGE t USING u ON a WHEN NOT MATCHED BY TARGET THEN INSERT VALUES (1)",
        ],
        &["TRUNCATE t", "TRUNCATE TABLE t"],
        &["TRUNCATE t AT BRANCH b", "TRUNCATE t AT BRANCH `b`"],
        &["CREATE TABLE t (a INT)"],
        &["CREATE OR REPLACE TABLE t (a INT)"],
        &["DROP TABLE a PURGE"],
        &["DROP TABLE a PURGE DRY RUN", "DROP TABLE a DRY RUN PURGE"],
        &[
            "OPTIMIZE t WHERE d < current_date (MAX_FILES = 9, MIN_INPUT_FILES = 2) DRY RUN",
            "OPTIMIZE t DRY RUN (min_input_files 2) (max_files 9) WHERE d < current_date",
            "OPTIMIZE t MAX_FILES 9, MIN_INPUT_FILES 2 WHERE d < current_date DRY RUN",
        ],
        &[
            "VACUUM TABLE t EXPIRE SNAPSHOTS OLDER_THAN now() - INTERVAL '7' DAY RETAIN_LAST 3",
            "VACUUM t RETAIN LAST = 3 OLDER THAN now() - INTERVAL '7' DAY EXPIRE SNAPSHOTS",
            "VACUUM t EXPIRE SNAPSHOTS (older_than = now() - INTERVAL '7' DAY, retain_last => 3)",
        ],
        &["VACUUM t", "VACUUM TABLE t"],
        &["VACUUM t DRY RUN"],
        &["VACUUM catalog.t", "VACUUM TABLE catalog.t"],
        &["SELECT * FROM TABLE(table_history('a.b')) h", "SELECT * FROM table_history('a.b') h"],
        &["SELECT (SELECT 1 FROM TABLE(f(1)))", "SELECT (SELECT 1 FROM f(1))"],
        &["INSERT INTO t VALUES (1)", "INSERT INTO TABLE t VALUES (1)"],
        &["INSERT INTO t (a) (SELECT 1)"],
        &["INSERT INTO t (SELECT 1)"],
        &["CREATE NAMESPACE a.b", "CREATE SCHEMA a.b", "CREATE DATABASE a.b"],
        &["CREATE NAMESPACE IF NOT EXISTS a.b"],
        &["DROP NAMESPACE a", "DROP SCHEMA a RESTRICT"],
        &["DROP TABLE a"],
        &["DROP TABLE IF EXISTS a"],
        &["DROP TABLE \"a\"", "DROP TABLE `a`"],
        &[
            "CREATE TABLE t (a INT) USING iceberg PARTITIONED BY (bucket(4, a), days(b)) LOCATION 'p'",
            "CREATE TABLE t (a INT NULL) LOCATION 'p' PARTITION BY (BUCKET(a, 4), day(b))",
        ],
        &["EXPLAIN VACUUM t", "EXPLAIN PLAN FOR VACUUM t", "EXPLAIN (ANALYZE false) VACUUM t"],
        &["EXPLAIN ANALYZE VERBOSE (SELECT 1)", "EXPLAIN (VERBOSE, ANALYZE) (SELECT 1)"],
        &["SHOW TABLES IN a", "SHOW TABLES FROM a"],
        &["SHOW NAMESPACES", "SHOW SCHEMAS"],
        &["DESCRIBE t", "DESC TABLE t", "SHOW COLUMNS FROM t"],
        &["DESCRIBE history", "DESCRIBE TABLE history"],
        &["USE a.b", "USE NAMESPACE a.b"],
        &["SET TIME ZONE 'UTC'", "SET SESSION TimeZone TO UTC", "SET timezone = 'UTC'"],
        &["SET search_path TO a, \"b\"", "SET search_path = 'a, b'"],
        &["SET extra_float_digits = -1", "SET extra_float_digits = '-1'"],
        &["SET TIME ZONE LOCAL", "SET timezone TO DEFAULT"],
        &["SHOW TRANSACTION ISOLATION LEVEL", "SHOW transaction_isolation"],
        &["BEGIN", "BEGIN WORK READ WRITE", "BEGIN ISOLATION LEVEL SERIALIZABLE"],
        &["BEGIN READ ONLY", "START TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY"],
        &["COMMIT", "END TRANSACTION", "COMMIT WORK AND NO CHAIN"],
        &["ROLLBACK", "ABORT"],
        &["DEALLOCATE ALL", "DEALLOCATE PREPARE ALL"],
        &["DEALLOCATE \"ALL\""],
        &["DISCARD ALL"],
        &["DISCARD PLANS", "DISCARD TEMP"],
    ];
    let mut seen = std::collections::HashSet::new();
    for group in groups {
        for spelling in *group {
            assert_eq!(meaning(spelling), meaning(group[0]), "{spelling}");
        }
        assert!(seen.insert(meaning(group[0])), "{} means the same as an earlier group", group[0]);
    }
}

#[test]
fn a_name_parses_from_a_string() {
    let name = parse_name("Sales.\"a.b\"").unwrap();
    let parts: Vec<_> = name.parts.iter().map(|part| (&*part.value, part.quoted)).collect();
    assert_eq!(parts, [("Sales", false), ("a.b", true)]);
    for text in ["", "a.", "a b", "'a'"] {
        assert!(parse_name(text).is_err(), "{text}");
    }
}
