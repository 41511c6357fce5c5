use bergsql_syntax::{
    ColumnType, CreateTable, FilterKind, Placement, Position, Show, Statement, TableChange, Transform, parse,
    parse_name,
};

fn parsed(text: &str) -> Statement {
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

fn created(text: &str) -> CreateTable {
    let Statement::CreateTable(create) = parsed(text) else { panic!("{text}") };
    *create
}

fn changes(action: &str) -> Vec<String> {
    let Statement::AlterTable(alter) = parsed(&format!("ALTER TABLE t {action}")) else { panic!("{action}") };
    let place = |placement: &Placement| match placement {
        Placement::First => "first".to_owned(),
        Placement::After(sibling) => format!("after {sibling}"),
    };
    let describe = |change: &TableChange| match change {
        TableChange::AddColumn { parent, column, if_not_exists, placement } => {
            let path: String = parent.iter().map(|part| format!("{part}.")).collect();
            let placement = placement.as_ref().map(|placement| format!(" {}", place(placement)));
            let verb = if *if_not_exists { "add?" } else { "add" };
            format!("{verb} {path}{} {:?}{}", column.name, column.data_type, placement.unwrap_or_default())
        }
        TableChange::DropColumn { column, if_exists } => {
            format!("drop{} {column}", ["", "?"][*if_exists as usize])
        }
        TableChange::RenameColumn { column, to } => format!("rename {column} {to}"),
        TableChange::SetType { column, data_type } => format!("type {column} {:?}", data_type.value),
        TableChange::DropNotNull { column } => format!("optional {column}"),
        TableChange::SetComment { column, comment } => format!("comment {column} {comment}"),
        TableChange::MoveColumn { column, placement } => format!("move {column} {}", place(placement)),
        TableChange::RenameTo(name) => format!("become {name}"),
        TableChange::SetProperties(properties) => properties
            .iter()
            .map(|property| format!("{}={};", property.key.value, property.value.value))
            .collect(),
        TableChange::UnsetProperties { keys, .. } => {
            keys.iter().map(|key| format!("-{};", key.value)).collect()
        }
    };
    alter.changes.iter().map(describe).collect()
}

#[test]
fn spellings_in_one_group_mean_the_same_and_groups_differ() {
    let groups: &[&[&str]] = &[
        &[
            "OPTIMIZE TABLE t",
            "optimize t;",
            "OPTIMIZE t REWRITE DATA",
            "/* a */ OPTIMIZE /*! DRY RUN */ t -- b",
        ],
        &["OPTIMIZE t USING BIN_PACK", "OPTIMIZE TABLE t USING BIN_PACK REWRITE DATA"],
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
        &["RESET timezone", "SET TIME ZONE LOCAL", "SET timezone TO DEFAULT"],
        &["SHOW TRANSACTION ISOLATION LEVEL", "SHOW transaction_isolation"],
        &["BEGIN", "BEGIN WORK", "START TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY"],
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
fn options_land_in_their_own_fields_with_their_positions() {
    let text = "OPTIMIZE s.\"T\" FOR PARTITIONS day = 1\n(MAX_FILES 6, MAX_BYTES 5, MIN_INPUT_FILES $4, \
                MAX_FILE_SIZE_MB 3, MIN_FILE_SIZE_MB 0.2, TARGET_FILE_SIZE_MB 1) DRY RUN";
    let Statement::Optimize(optimize) = parsed(text) else { panic!() };
    let options = optimize.options;
    assert_eq!(options.max_files.as_ref().unwrap().position, Position { line: 2, column: 12 });
    let values = [
        options.target_file_size_mb,
        options.min_file_size_mb,
        options.max_file_size_mb,
        options.min_input_files,
        options.max_bytes,
        options.max_files,
    ];
    assert_eq!(values.map(|value| value.unwrap().value.to_string()), ["1", "0.2", "3", "$4", "5", "6"]);
    assert_eq!(optimize.table.to_string(), "s.\"T\"");
    assert_eq!(optimize.table.position(), Position { line: 1, column: 10 });
    assert_eq!(optimize.filter.unwrap().kind, FilterKind::ForPartitions);
    assert!(optimize.dry_run && !optimize.bin_pack);

    let Statement::Vacuum(vacuum) = parsed("VACUUM t RETAIN_LAST -1 OLDER_THAN $1 DRY RUN") else { panic!() };
    assert_eq!(vacuum.retain_last.unwrap().value.to_string(), "-1");
    assert_eq!(vacuum.older_than.unwrap().value.to_string(), "$1");
    assert!(vacuum.dry_run && !vacuum.expire_snapshots);
}

#[test]
fn every_type_has_its_spellings() {
    let list = |element| ColumnType::List(Box::new(element));
    let cases: &[(&[&str], ColumnType)] = &[
        (&["bool", "BOOLEAN"], ColumnType::Boolean),
        (&["int", "integer", "smallint", "tinyint", "int4"], ColumnType::Int),
        (&["bigint", "long", "int8"], ColumnType::Long),
        (&["float", "real", "float(24)"], ColumnType::Float),
        (&["double", "double precision", "float8", "float(25)"], ColumnType::Double),
        (&["decimal(9, 2)", "numeric(9,2)"], ColumnType::Decimal { precision: 9, scale: 2 }),
        (&["decimal(9)"], ColumnType::Decimal { precision: 9, scale: 0 }),
        (&["date"], ColumnType::Date),
        (&["time", "time(6) without time zone"], ColumnType::Time),
        (
            &["timestamp", "timestamp(3)", "timestamp_ntz", "timestamp without time zone"],
            ColumnType::Timestamp,
        ),
        (&["timestamptz", "timestamp(6) with time zone", "timestamp_ltz"], ColumnType::Timestamptz),
        (&["string", "text", "varchar", "varchar(5)", "character varying(5)"], ColumnType::String),
        (&["uuid"], ColumnType::Uuid),
        (&["fixed(4)", "binary(4)"], ColumnType::Fixed(4)),
        (&["binary", "bytea", "varbinary"], ColumnType::Binary),
        (&["array<int>", "list<int>", "int[]", "array(int)"], list(ColumnType::Int)),
        (&["array<array<list<int>>>", "int[][][]", "array<list<int>>[]"], list(list(list(ColumnType::Int)))),
        (
            &["map<string, array<int>>"],
            ColumnType::Map { key: Box::new(ColumnType::String), value: Box::new(list(ColumnType::Int)) },
        ),
    ];
    for (spellings, expected) in cases {
        for spelling in *spellings {
            assert_eq!(&created(&format!("CREATE TABLE t (c {spelling})")).columns[0].data_type, expected);
        }
    }
}

#[test]
fn a_table_definition_keeps_every_clause() {
    let create = created(
        "CREATE TABLE IF NOT EXISTS t (
             timestamp TIMESTAMP NOT NULL, date DATE COMMENT 'it''s', day INT, at TIMESTAMP,
             s STRUCT<a: INT NOT NULL COMMENT 'x', b ARRAY<INT>>)
         TBLPROPERTIES ('k' = 'v', a.b 2) COMMENT 'c' LOCALSORT BY (day DESC, s.a, date NULLS LAST)
         PARTITION BY (day, day(timestamp), truncate(3, s.a))",
    );
    let names: Vec<_> = create.columns.iter().map(|column| (&*column.name.value, column.required)).collect();
    assert_eq!(names, [("timestamp", true), ("date", false), ("day", false), ("at", false), ("s", false)]);
    assert_eq!(create.columns[1].comment.as_deref(), Some("it's"));
    let ColumnType::Struct(fields) = &create.columns[4].data_type else { panic!() };
    assert_eq!((fields.len(), fields[0].required, fields[0].comment.as_deref()), (2, true, Some("x")));
    let transforms: Vec<_> = create.partition_by.iter().map(|field| field.transform).collect();
    assert_eq!(transforms, [Transform::Identity, Transform::Day, Transform::Truncate(3)]);
    let order: Vec<_> = create.sort_by.iter().map(|key| (key.descending, key.nulls_first)).collect();
    assert_eq!(order, [(true, false), (false, true), (false, false)]);
    let properties: Vec<_> = create.properties.iter().map(|p| (&*p.key.value, &*p.value.value)).collect();
    assert_eq!(properties, [("k", "v"), ("a.b", "2")]);
    assert!(create.if_not_exists && create.comment.as_deref() == Some("c") && create.query.is_none());

    let copy = created("CREATE TABLE t PARTITION BY (a) AS SELECT CAST(1 AS STRING) a");
    assert_eq!(copy.query.unwrap().to_string(), "SELECT CAST(1 AS STRING) AS a");
}

#[test]
fn alter_table_becomes_a_list_of_changes() {
    let cases: &[(&str, &[&str])] = &[
        ("ADD COLUMN a INT", &["add a Int"]),
        (
            "ADD COLUMNS (a INT FIRST, s.b DATE COMMENT 'x' AFTER c)",
            &["add a Int first", "add s.b Date after c"],
        ),
        ("ADD IF NOT EXISTS a INT, b INT, DROP COLUMN c", &["add? a Int", "add? b Int", "drop c"]),
        ("DROP COLUMNS IF EXISTS (a, s.b)", &["drop? a", "drop? s.b"]),
        ("RENAME COLUMN s.a TO \"B\"", &["rename s.a \"B\""]),
        ("RENAME TO n.u", &["become n.u"]),
        ("ALTER COLUMN a TYPE BIGINT", &["type a Long"]),
        ("ALTER a SET DATA TYPE BIGINT", &["type a Long"]),
        ("ALTER COLUMN a DOUBLE PRECISION", &["type a Double"]),
        ("ALTER COLUMN a TIMESTAMP WITH TIME ZONE", &["type a Timestamptz"]),
        ("MODIFY a a BIGINT", &["type a Long"]),
        (
            "CHANGE COLUMN a b BIGINT COMMENT 'x' FIRST",
            &["type a Long", "comment a x", "move a first", "rename a b"],
        ),
        ("CHANGE a timestamp TIMESTAMP", &["type a Timestamp", "rename a timestamp"]),
        ("CHANGE a map INT", &["type a Int", "rename a map"]),
        ("CHANGE a comment STRING", &["type a String", "rename a comment"]),
        ("CHANGE a first STRING", &["type a String", "rename a first"]),
        ("ALTER COLUMN a DROP NOT NULL, ALTER COLUMN a AFTER b", &["optional a", "move a after b"]),
        ("SET TBLPROPERTIES ('a' = 'b', c = true), UNSET TBLPROPERTIES ('d')", &["a=b;c=true;", "-d;"]),
    ];
    for (action, expected) in cases {
        assert_eq!(changes(action), *expected, "{action}");
    }
}

#[test]
fn words_of_time_travel_are_still_names() {
    assert!(matches!(
        parsed("SELECT (SELECT 1 FROM u), at tag, version AS of FROM t at"),
        Statement::Query(_)
    ));
    assert!(matches!(parsed("SHOW CREATE TABLE version"), Statement::Show(Show::CreateTable(_))));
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
