use bergsql_syntax::{ErrorKind, MAX_CHAIN, MAX_NESTING, SyntaxError, parse};

fn rejected(text: &str) -> SyntaxError {
    parse(text).err().unwrap_or_else(|| panic!("accepted: {text}"))
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let cases = [
        ("SELECT * FROM t AT SNAPSHOT '1'", "AT SNAPSHOT"),
        ("SELECT * FROM t x AT BRANCH b WHERE 1 = 1", "AT BRANCH"),
        ("SELECT * FROM a JOIN b AT TAG g ON true", "AT TAG"),
        ("SELECT * FROM (SELECT * FROM t AT TIMESTAMP '2020-01-01')", "AT TIMESTAMP"),
        ("SELECT 1 WHERE 1 IN (SELECT a FROM t VERSION AS OF 1)", "VERSION AS OF"),
        ("INSERT INTO u SELECT * FROM t FOR VERSION AS OF 1", "VERSION AS OF"),
        ("CREATE TABLE u AS SELECT * FROM t TIMESTAMP AS OF '2020-01-01'", "TIMESTAMP AS OF"),
        ("EXPLAIN WITH c AS (FROM t FOR SYSTEM_TIME AS OF now()) FROM c", "SYSTEM_TIME AS OF"),
        ("OPTIMIZE t WHERE a IN (SELECT a FROM t AT SNAPSHOT 1)", "AT SNAPSHOT"),
        ("SELECT * FROM t TABLESAMPLE (10 PERCENT)", "TABLESAMPLE"),
        ("SELECT * FROM t PREWHERE a = 1", "PREWHERE"),
        ("SELECT * FROM t FOR UPDATE", "FOR UPDATE"),
        ("SELECT 1 UNION SELECT a INTO u FROM t", "SELECT INTO"),
        ("WITH c AS (DELETE FROM t) SELECT 1", "DELETE"),
        ("WITH c AS (SELECT 1) INSERT INTO t SELECT * FROM c", "INSERT inside a query"),
        ("OPTIMIZE t USING SORT BY (a)", "USING SORT"),
        ("OPTIMIZE t WHERE a = 1 ZORDER BY (a)", "ZORDER BY"),
        ("OPTIMIZE t REWRITE MANIFESTS", "REWRITE MANIFESTS"),
        ("OPTIMIZE t REWRITE DELETES", "REWRITE DELETES"),
        ("OPTIMIZE t (MAX_DURATION = '1h')", "MAX_DURATION"),
        ("OPTIMIZE t WHERE a (MIN_PARTITION_IDLE = '1h')", "MIN_PARTITION_IDLE"),
        ("VACUUM t REMOVE ORPHAN FILES", "REMOVE ORPHAN FILES"),
        ("VACUUM t RETAIN 168 HOURS", "RETAIN n HOURS"),
        ("VACUUM CATALOG c", "VACUUM CATALOG"),
        ("ROLLBACK TABLE t TO SNAPSHOT 1", "ROLLBACK TABLE"),
        ("ROLLBACK TO SAVEPOINT s", "SAVEPOINT"),
        ("CHECK TABLE t", "CHECK TABLE"),
        ("MAINTAIN TABLE t", "MAINTAIN"),
        ("EXPLAIN DELETE FROM t", "DELETE"),
        ("UPDATE t SET a = 1", "UPDATE"),
        ("MERGE INTO t USING u ON true", "MERGE"),
        ("TRUNCATE t", "TRUNCATE"),
        ("CALL system.expire_snapshots(table => 't')", "CALL"),
        ("COPY INTO t FROM 'f'", "COPY INTO"),
        ("INSERT OVERWRITE t VALUES (1)", "OVERWRITE"),
        ("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING", "ON CONFLICT"),
        ("INSERT INTO t SELECT * FROM u RETURNING a", "RETURNING"),
        ("CREATE OR REPLACE TABLE t (a INT)", "OR REPLACE"),
        ("CREATE VIEW v AS SELECT 1", "VIEW"),
        ("CREATE TABLE t (a INT DEFAULT 1)", "DEFAULT"),
        ("CREATE TABLE t (a INT NOT NULL PRIMARY KEY)", "PRIMARY KEY"),
        ("CREATE TABLE t (a INT, UNIQUE (a))", "UNIQUE"),
        ("CREATE TABLE t (a VARIANT)", "VARIANT"),
        ("CREATE TABLE t (a TIMESTAMP(9))", "finer than microseconds"),
        ("CREATE TABLE t (a INT) USING parquet", "USING parquet"),
        ("DROP TABLE t PURGE", "PURGE"),
        ("DROP TABLE t DRY RUN", "DRY RUN"),
        ("DROP SCHEMA n CASCADE", "CASCADE"),
        ("ALTER TABLE t ADD PARTITION FIELD day(ts)", "ADD PARTITION FIELD"),
        ("ALTER TABLE t DROP LOCALSORT", "DROP LOCALSORT"),
        ("ALTER TABLE t ADD a INT, DROP BRANCH b", "DROP BRANCH"),
        ("ALTER TABLE t ALTER COLUMN a SET NOT NULL", "SET NOT NULL"),
        ("ALTER TABLE t ALTER COLUMN a BIGINT DEFAULT 1", "DEFAULT"),
        ("ALTER TABLE t ALTER COLUMN a TIME WITH TIME ZONE", "WITH TIME ZONE"),
        ("ALTER TABLE t SYNC SCHEMA (a INT)", "SYNC SCHEMA"),
        ("ALTER TABLE t EXECUTE optimize", "EXECUTE"),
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
        assert_eq!(rejected(&text).kind, ErrorKind::Unsupported, "{}", &text[..40]);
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
