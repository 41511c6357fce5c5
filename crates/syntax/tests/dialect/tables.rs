//! Table definitions, types, and the changes that ALTER TABLE makes.

use bergsql_syntax::{ColumnType, CreateTable, Placement, SetRef, Statement, TableChange, Transform};

use crate::accepted::parsed;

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
        TableChange::SetNotNull { column } => format!("required {column}"),
        TableChange::SetDefault { column, value } => {
            format!("default {column} {:?}", value.as_ref().map(|value| value.value.to_string()))
        }
        TableChange::AddPartitionField { field, name } => format!(
            "+{:?} {} {}",
            field.transform,
            field.column,
            name.as_ref().map_or("-", |name| &name.value)
        ),
        TableChange::DropPartitionField(field) => format!("-{:?} {}", field.transform, field.column),
        TableChange::SetSortOrder(keys) => keys
            .value
            .iter()
            .map(|key| format!("{:?} {} {};", key.transform, key.column, key.descending))
            .collect(),
        TableChange::SetRef(set) => {
            let SetRef { kind, mode, name, version, max_ref_age, min_snapshots, max_snapshot_age } = &**set;
            let retention = (max_ref_age, min_snapshots, max_snapshot_age);
            format!("{mode:?} {kind:?} {} {} {retention:?}", name.value, version.is_some())
        }
        TableChange::DropRef { kind, name, if_exists } => format!("drop {kind:?} {} {if_exists}", name.value),
        TableChange::Adopt(position) => format!("adopt {}", position.column),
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
        (&["timestamp_ns", "timestamp(7)", "timestamp(9) without time zone"], ColumnType::TimestampNs),
        (&["timestamptz_ns", "timestamptz(9)", "timestamp(8) with time zone"], ColumnType::TimestamptzNs),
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
        ("ALTER a SET DEFAULT 1 SET NOT NULL", &["default a Some(\"1\")", "required a"]),
        ("ALTER COLUMN a DROP DEFAULT", &["default a None"]),
        ("ADD a INT, ADD PARTITION FIELD bucket(4, a) AS b", &["add a Int", "+Bucket(4) a b"]),
        ("DROP PARTITION FIELD ts_day", &["-Identity ts_day"]),
        ("REPLACE PARTITION FIELD day(ts) WITH hours(ts)", &["-Day ts", "+Hour ts -"]),
        ("LOCALSORT BY (a DESC), ADOPT", &["Identity a true;", "adopt 38"]),
        ("WRITE ORDERED BY day(ts), change DESC", &["Day ts false;Identity change true;"]),
        ("WRITE LOCALLY ORDERED BY (a)", &["Identity a false;"]),
        ("DROP LOCALSORT, WRITE UNORDERED", &["", ""]),
        ("CREATE BRANCH IF NOT EXISTS `a-b`", &["CreateIfNotExists Branch a-b false (None, None, None)"]),
        ("CREATE TAG 'v1' RETAIN 1 DAYS AT BRANCH b", &["Create Tag v1 true (Some(86400000), None, None)"]),
        (
            "CREATE OR REPLACE BRANCH b AS OF VERSION -1 WITH SNAPSHOT RETENTION 2 SNAPSHOTS 1 MINUTES",
            &["CreateOrReplace Branch b true (None, Some(2), Some(60000))"],
        ),
        (
            "REPLACE BRANCH b WITH SNAPSHOT RETENTION 1 HOURS",
            &["Replace Branch b false (None, None, Some(3600000))"],
        ),
        ("DROP BRANCH b, DROP TAG IF EXISTS \"g\"", &["drop Branch b false", "drop Tag g true"]),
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
fn a_default_ends_before_what_follows_it() {
    let create = created(
        "CREATE TABLE t (a INT DEFAULT -1 NOT NULL, b BOOL DEFAULT 2 > 1 COMMENT 'x', s STRUCT<c: INT DEFAULT 3>)",
    );
    let ColumnType::Struct(fields) = &create.columns[2].data_type else { panic!() };
    let columns = [&create.columns[0], &create.columns[1], &fields[0]];
    assert_eq!(
        columns.map(|column| column.default.as_ref().unwrap().value.to_string()),
        ["-1", "2 > 1", "3"]
    );
    assert!(columns[0].required && columns[1].comment.is_some());
}
