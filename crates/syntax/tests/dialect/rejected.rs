use bergsql_syntax::{ErrorKind, MAX_CHAIN, MAX_NESTING, SyntaxError, parse};

fn rejected(text: &str) -> SyntaxError {
    parse(text).err().unwrap_or_else(|| panic!("accepted: {text}"))
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let cases = [
        ("SELECT * FROM t AT COMMIT 'c'", "AT COMMIT"),
        ("SELECT * FROM t AT TIMESTAMP (SELECT a FROM u FOR UPDATE)", "FOR UPDATE"),
        ("DELETE FROM t AT SNAPSHOT 1", "changing a table AT SNAPSHOT"),
        ("UPDATE t VERSION AS OF 1 SET a = 1", "VERSION AS OF"),
        ("INSERT INTO t AT TAG g VALUES (1)", "AT TAG"),
        ("OPTIMIZE t AT TAG g", "AT TAG"),
        ("DELETE FROM t RETURNING *", "RETURNING"),
        ("DELETE FROM t WHERE a LIMIT 1", "LIMIT"),
        ("DELETE FROM t USING u TABLESAMPLE (1 PERCENT)", "TABLESAMPLE"),
        ("UPDATE t SET a = 1 ORDER BY a", "ORDER BY"),
        ("UPDATE t SET (a, b) = (SELECT 1, 2)", "assigning a subquery"),
        ("WITH c AS (SELECT a FROM v FOR UPDATE) DELETE FROM t", "FOR UPDATE"),
        ("MERGE INTO t USING (SELECT a FROM v FOR UPDATE) u ON a WHEN MATCHED THEN DELETE", "FOR UPDATE"),
        ("MERGE INTO t USING u ON a WHEN MATCHED THEN DELETE RETURNING *", "RETURNING"),
        ("TRUNCATE t PARTITION (a = 1)", "PARTITION"),
        ("REPLACE TABLE t (a INT)", "REPLACE TABLE"),
        ("CREATE OR REPLACE VIEW v AS SELECT 1", "VIEW"),
        ("CREATE TABLE t (a TIMESTAMP(12))", "finer than nanoseconds"),
        ("DROP SCHEMA n PURGE", "PURGE"),
        ("ALTER TABLE t ADD a INT, ADD PARTITION (a = 1)", "ADD PARTITION"),
        ("SELECT * FROM t TABLESAMPLE (10 PERCENT)", "TABLESAMPLE"),
        ("SELECT * FROM t PREWHERE a = 1", "PREWHERE"),
        ("SELECT * FROM t FOR UPDATE", "FOR UPDATE"),
        ("SELECT 1 UNION SELECT a INTO u FROM t", "SELECT INTO"),
        ("WITH c AS (DELETE FROM t) SELECT 1", "DELETE"),
        ("WITH c AS (INSERT INTO t VALUES (1)) SELECT 1", "INSERT inside a query"),
        ("FETCH BACKWARD 1 FROM c", "BACKWARD"),
        ("MAINTAIN TABLE t", "MAINTAIN"),
        ("COPY t FROM 'f'", "COPY FROM"),
        ("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING", "ON CONFLICT"),
        ("INSERT INTO t SELECT * FROM u RETURNING a", "RETURNING"),
        ("CREATE VIEW v AS SELECT 1", "VIEW"),
        ("CREATE TABLE t (a INT NOT NULL PRIMARY KEY)", "PRIMARY KEY"),
        ("CREATE TABLE t (a INT, UNIQUE (a))", "UNIQUE"),
        ("CREATE TABLE t (a VARIANT)", "VARIANT"),
        ("CREATE TABLE t (a TIME(9))", "finer than microseconds"),
        ("CREATE TABLE t (a INT) USING parquet", "USING parquet"),
        ("DROP SCHEMA n CASCADE", "CASCADE"),
        ("ALTER TABLE t ALTER COLUMN a BIGINT DEFAULT 1", "DEFAULT"),
        ("ALTER TABLE t ALTER COLUMN a TIME WITH TIME ZONE", "WITH TIME ZONE"),
        ("SET ROLE admin", "SET ROLE"),
    ];
    for (text, feature) in cases {
        let error = rejected(text);
        assert!(error.kind == ErrorKind::Unsupported && error.message.contains(feature), "{text}: {error:?}");
    }
}

/// `^` marks where the error must point. What follows is a part of its message or of its hint.
#[test]
fn mistakes_are_pointed_at() {
    let cases = [
        ("^", "expected a statement"),
        ("^OPTIMISE t", "did you mean OPTIMIZE?"),
        ("OPTIMIZE TABLE^", "expected a table name"),
        ("OPTIMIZE t (^TARGET_SIZE_MB = 1)", "did you mean TARGET_FILE_SIZE_MB?"),
        ("OPTIMIZE t (^zzz = 1)", "expected one of TARGET_FILE_SIZE_MB"),
        ("OPTIMIZE t (^RETAIN_LAST = 1)", "OPTIMIZE has no option RETAIN_LAST"),
        ("OPTIMIZE t ^DRY RAN", "did you mean DRY RUN?"),
        ("OPTIMIZE t (MAX_FILES 1,\n  ^max_files 2)", "MAX_FILES is given more than once"),
        ("OPTIMIZE t WHERE a ^FOR PARTITIONS b", "a filter is given more than once"),
        ("OPTIMIZE t (MAX_FILES = ^)", "expected an expression"),
        ("VACUUM t ^EXPIRE SNAPSHOT", "did you mean EXPIRE SNAPSHOTS?"),
        ("VACUUM t ^RETAIN_LST 1", "did you mean RETAIN_LAST?"),
        ("VACUUM t RETAIN LAST 1 ^RETAIN_LAST 2", "more than once"),
        ("VACUUM t OLDER_THAN ^DRY RUN", "expected a value for OLDER_THAN"),
        ("VACUUM t OLDER_THAN^", "found the end of the statement"),
        ("SELECT 'é', 1 +\r\n ^)", "found )"),
        ("SELECT 1^; SELECT 2", "only one statement"),
        ("SELECT ^'open", "Unterminated string"),
        ("SELECT 1 ^/* open", "multi-line comment"),
        ("CREATE TABLE t^", "expected a list of columns"),
        ("CREATE TABLE ^\"\" (a INT)", "cannot be empty"),
        ("CREATE TABLE t (at TIMESTAMP, b ^STRNG)", "did you mean STRING?"),
        ("CREATE TABLE t (a INT, ^a INT)", "column a is given more than once"),
        ("CREATE TABLE t (a DECIMAL(^39, 0))", "from 1 to 38"),
        ("CREATE TABLE t (a DECIMAL(5, ^6))", "from 0 to 5"),
        ("CREATE TABLE t (a ARRAY<INT>^>)", "found >"),
        ("CREATE TABLE t (a INT) PARTITION BY (bucket(^0, a))", "the number of buckets must be"),
        ("CREATE TABLE t (a INT) PARTITION BY (^mounth(a))", "did you mean MONTH?"),
        ("CREATE TABLE t (a INT) TBLPROPERTIES ('k' = '1', ^'k' = '2')", "more than once"),
        ("ALTER TABLE t SET TBLPROPERTIES (^write.file-size = 1)", "needs single quotes"),
        ("ALTER TABLE t ALTER COLUMN a ^BIGIT", "did you mean BIGINT?"),
        ("ALTER TABLE t ALTER COLUMN a DECIMAL(^50, 2)", "from 1 to 38"),
        ("ALTER TABLE t ALTER COLUMN a^", "expected a type"),
        ("ALTER TABLE t ^RENAME TO u, DROP a", "cannot be combined"),
        ("SELECT * FROM t x ^AT BRANCH b", "before its alias"),
        ("SELECT * FROM f(1) AT ^SNAPSHOT 1", "before its alias"),
        ("SELECT * FROM t AT TAG a AT ^TAG b", "one version"),
        ("SELECT a, b ^VERSION AS OF 1", "needs a table"),
        ("SELECT * FROM f ^AT SNAPSHOT 1 (2)", "needs a table"),
        ("SELECT * FROM t AT SNAPSHOT^", "expected a snapshot id"),
        ("SELECT * FROM (SELECT * FROM t AT SNAPSHOT ^x y)", "expected a snapshot id"),
        ("SELECT * FROM (SELECT * FROM t AT TIMESTAMP ^)", "expected an expression"),
        ("SELECT * FROM t AT BRANCH ^a-b", "needs quotes"),
        ("DELETE FROM t AT BRANCH ^''", "cannot be empty"),
        ("DELETE FROM t x ^AT BRANCH b", "before its alias"),
        ("DELETE FROM t WHERE^", "expected an expression"),
        ("UPDATE t SET (a, b) = ^(1)", "one value for each column"),
        ("INSERT INTO t PARTITION (a, ^a = 1) VALUES (1)", "more than once"),
        ("MERGE INTO t USING u ON a^", "expected WHEN"),
        ("MERGE t USING u ON a WHEN MATCHED THEN DELETE ^WHEN MATCHED AND b THEN DELETE", "no row can reach"),
        ("MERGE t USING u ON a WHEN MATCHED THEN ^INSERT *", "expected UPDATE, DELETE or DO NOTHING"),
        ("MERGE t USING u ON a WHEN NOT MATCHED THEN ^DELETE", "expected INSERT or DO NOTHING"),
        ("MERGE t USING u ON a WHEN NOT MATCHED THEN INSERT (a) VALUES ^(1, 2)", "one value for each"),
        ("MERGE t USING u ON a WHEN NOT MATCHED BY SOURCE THEN UPDATE SET ^*", "needs a source row"),
        ("CREATE OR REPLACE TABLE ^IF NOT EXISTS t (a INT)", "cannot be combined"),
        ("CREATE TABLE t (a INT DEFAULT ^NOT NULL)", "expected an expression"),
        ("ALTER TABLE t ^ADOPTT", "did you mean ADOPT?"),
        ("ALTER TABLE t REPLACE TAG ^IF NOT EXISTS g", "cannot be combined"),
        ("ALTER TABLE t CREATE TAG g ^WITH SNAPSHOT RETENTION 1 DAYS", "only a branch"),
        ("ALTER TABLE t CREATE TAG g RETAIN ^0 DAYS", "from 1 to"),
        ("ALTER TABLE t SYNC SCHEMA (a INT) ^ALLOW DROP", "needs APPLY"),
        ("OPTIMIZE t USING SORT ^ZORDER BY a", "a strategy is given more than once"),
        ("OPTIMIZE t REWRITE DATA ^REWRITE MANIFESTS", "more than once"),
        ("OPTIMIZE t REWRITE MANIFESTS WHERE ^a", "takes no filter"),
        ("OPTIMIZE t ^USING SORT REWRITE DELETES", "takes no strategy"),
        ("OPTIMIZE t REWRITE DELETES (^MAX_FILES 1)", "REWRITE DELETES has no option MAX_FILES"),
        ("VACUUM t ^LOCATION 'p'", "REMOVE ORPHAN FILES"),
        ("VACUUM t REMOVE ORPHAN FILES ^RETAIN_LAST 1", "has no option RETAIN_LAST"),
        ("VACUUM t EXPIRE SNAPSHOTS ^REMOVE ORPHAN FILES", "more than once"),
        ("VACUUM t OLDER_THAN $1 ^RETAIN 1 HOURS", "more than once"),
        ("VACUUM CATALOG c ^OLDER_THAN $1", "expected EXCLUDE or DRY RUN"),
        ("ROLLBACK TABLE t TO ^1", "expected SNAPSHOT or TIMESTAMP"),
        ("CALL ^expire_snapshots('t')", "system.procedure"),
        ("CALL system.p(a => 1, ^2)", "without a name come first"),
        ("CALL system.p(a => 1, ^A => 2)", "more than once"),
    ];
    for (marked, expected) in cases {
        let text = marked.replace('^', "");
        let error = rejected(&text);
        assert!(format!("{error} {:?}", error.hint).contains(expected), "{marked}: {error:?}");
        let mark = marked.chars().position(|character| character == '^').unwrap() + 1;
        assert_eq!(error.position.unwrap().char_offset(&text), mark, "{marked}: {error:?}");
    }
}

#[test]
fn trees_too_deep_for_a_stack_are_refused() {
    let many = 50_000;
    let chains = [
        format!("SELECT 1{}", " + 1".repeat(many)),
        format!("SELECT a{}", " IS NULL".repeat(many)),
        format!("SELECT a{}", "::STRUCT<a INT, b INT>".repeat(many)),
        format!("SELECT a{}", " + CASE WHEN a THEN 1 END".repeat(many)),
        format!("SELECT 1, 2{}", " UNION SELECT 1, 2".repeat(many)),
        format!("SELECT * FROM t{}", " JOIN t USING (a, b)".repeat(many)),
        format!("SELECT {}1{}", "(".repeat(50), format!("{})", " + 1".repeat(MAX_CHAIN / 2)).repeat(50)),
        format!("SELECT {}1", "(".repeat(many)),
        format!("SELECT {}1", "NOT ".repeat(many)),
        format!("SELECT CAST(a AS {}", "ARRAY<".repeat(many)),
        format!("CREATE TABLE t (a {}", "MAP<INT, ".repeat(many)),
        format!("CREATE TABLE t (a INT{})", "[]".repeat(many)),
        "EXPLAIN ".repeat(many),
    ];
    for text in chains {
        // EXPLAIN does not nest at all.
        let kind = if text.starts_with("EXPLAIN") { ErrorKind::Unsupported } else { ErrorKind::TooComplex };
        assert_eq!(rejected(&text).kind, kind, "{}", &text[..40]);
    }
}

#[test]
fn long_and_deep_statements_within_the_limits_are_accepted() {
    let statements = [
        format!("SELECT 1{}", " + 1".repeat(MAX_CHAIN)),
        format!("SELECT {}1{}", "(SELECT ".repeat(MAX_NESTING), ")".repeat(MAX_NESTING)),
        format!("SELECT 1 {}{}", "FROM (SELECT 1 ".repeat(MAX_NESTING), ")".repeat(MAX_NESTING)),
        format!("SELECT a IN (0{})", ", -1".repeat(20_000)),
        format!("SELECT CASE {} END", "WHEN a = 1 THEN 2 ".repeat(5_000)),
        format!("INSERT INTO t VALUES (1){}", ", (1 + 1)".repeat(20_000)),
    ];
    let check = move || {
        for text in statements {
            let statement = parse(&text).unwrap_or_else(|error| panic!("{}: {error}", &text[..40]));
            assert!(statement.clone() == statement);
        }
    };
    std::thread::Builder::new().stack_size(bergsql_syntax::STACK_SIZE).spawn(check).unwrap().join().unwrap();
}

#[test]
fn no_prefix_of_a_statement_panics() {
    let statements = [
        "CREATE TABLE t (é MAP<INT, STRUCT<a: DECIMAL(9, 2)[]>>) PARTITION BY (bucket(2, é)) AS SELECT $$x$$",
        "ALTER TABLE t CHANGE COLUMN a.b c TIMESTAMP(3) WITH TIME ZONE COMMENT E'\\n' AFTER d",
        "EXPLAIN (ANALYZE) OPTIMIZE t WHERE a IN (TABLE u) (MAX_FILES = 1) DRY RUN",
        "WITH c AS (FROM t AT TIMESTAMP f(1)) MERGE t AT BRANCH b USING c ON a WHEN MATCHED THEN UPDATE SET (a) = (1)",
        "ALTER TABLE t CREATE BRANCH b AS OF VERSION -1 WITH SNAPSHOT RETENTION 2 SNAPSHOTS 1 DAYS",
        "CALL system.p(array(1), a => array((2)))",
    ];
    for text in statements {
        for (end, _) in text.char_indices() {
            if let Err(error) = parse(&text[..end]) {
                let offset = error.position.unwrap().char_offset(text);
                assert!(offset <= text[..end].chars().count() + 1, "{}: {error:?}", &text[..end]);
            }
        }
    }
}
