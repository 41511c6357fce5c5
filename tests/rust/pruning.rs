//! Pruning by partitions, file metrics and row-group statistics never changes a result.

use rand::prelude::*;

use crate::lake::Lake;

/// Each column's name, type, and awkward values.
const COLUMNS: [(&str, &str, &[&str]); 8] = [
    ("i", "INT", &["-2147483648", "-11", "-1", "0", "9", "10", "2147483647"]),
    ("l", "BIGINT", &["-9223372036854775808", "-1", "0", "2147483647", "9223372036854775807"]),
    ("f", "DOUBLE", &["NaN", "-NaN", "-inf", "-0.0", "0.0", "1.5", "inf"]),
    ("m", "DECIMAL(9, 2)", &["-10.01", "-0.01", "0", "12345.67"]),
    (
        "s",
        "STRING",
        &[
            "",
            "null",
            "a",
            "ab",
            "aéz",
            "a/b #?%+",
            "a longer text than any bound keeps",
            "\u{10FFFF}\u{10FFFF}z",
        ],
    ),
    (
        "u",
        "UUID",
        &[
            "00000000-0000-0000-0000-000000000001",
            "7fffffff-0000-0000-0000-000000000000",
            "f0000000-0000-0000-0000-000000000000",
        ],
    ),
    ("d", "DATE", &["1969-12-31", "1970-01-01", "2024-02-29", "9999-12-31"]),
    (
        "ts",
        "TIMESTAMP",
        &[
            "1969-12-30 23:59:59.5",
            "1969-12-31 23:59:59.999999",
            "1970-01-01 00:00:00",
            "9999-12-31 23:59:59",
        ],
    ),
];

const LAYOUTS: [&str; 7] = [
    "TBLPROPERTIES ('write.parquet.row-group-limit' = '2')",
    "PARTITIONED BY (s, f) TBLPROPERTIES ('write.metadata.metrics.default' = 'none')",
    "PARTITIONED BY (u, m, d) TBLPROPERTIES ('write.metadata.metrics.default' = 'none')",
    "PARTITIONED BY (truncate(10, i), truncate(2, s), day(ts)) TBLPROPERTIES ('write.metadata.metrics.default' = 'none')",
    "PARTITIONED BY (truncate(7, l), truncate(50, m), month(d), hour(ts)) TBLPROPERTIES ('write.metadata.metrics.default' = 'none')",
    "PARTITIONED BY (bucket(3, i), bucket(3, s), bucket(3, u), bucket(3, m), year(ts))",
    "LOCALSORT BY (f) TBLPROPERTIES ('write.parquet.row-group-limit' = '3', 'write.metadata.metrics.default' = 'truncate(2)')",
];

fn value((_, kind, values): (&str, &str, &[&str]), random: &mut StdRng) -> String {
    format!("CAST('{}' AS {kind})", values.choose(random).unwrap())
}

fn predicate(depth: u32, random: &mut StdRng) -> String {
    let column = *COLUMNS.choose(random).unwrap();
    let (name, a, b) = (column.0, value(column, random), value(column, random));
    match random.random_range(0..if depth == 0 { 8 } else { 11 }) {
        0..=3 => format!("{name} {} {a}", ["=", "=", "<>", "<", "<=", ">", ">="].choose(random).unwrap()),
        4 => format!("{name} {} ({a}, {b})", ["IN", "NOT IN"].choose(random).unwrap()),
        5 => format!("{name} IS {} NULL", ["", "NOT"].choose(random).unwrap()),
        6 => format!("{name} IS {} DISTINCT FROM {a}", ["", "NOT"].choose(random).unwrap()),
        7 => [
            "s LIKE 'a%'",
            "s NOT LIKE 'a%'",
            "upper(s) = 'A'",
            "i < 0.5",
            "CAST(ts AS DATE) = '1969-12-31'",
            "isnan(f)",
            "CAST(ts AS TIME) > TIME '12:00:00'",
            "CAST(i AS BOOLEAN) < true",
            "CAST(i AS TEXT) > '5'",
        ]
        .choose(random)
        .unwrap()
        .to_string(),
        8 => format!("NOT ({})", predicate(depth - 1, random)),
        _ => format!(
            "({}) {} ({})",
            predicate(depth - 1, random),
            ["AND", "OR"].choose(random).unwrap(),
            predicate(depth - 1, random)
        ),
    }
}

#[tokio::test]
async fn random_filters_give_the_same_rows_with_and_without_pruning() {
    for (seed, layout) in LAYOUTS.iter().enumerate() {
        let (lake, mut random) = (Lake::new().await, StdRng::seed_from_u64(seed as u64));
        let columns = COLUMNS.map(|(name, kind, _)| format!("{name} {kind}")).join(", ");
        lake.run(&format!("CREATE TABLE t (id INT, {columns}) {layout}")).await;
        for commit in 0..6 {
            let mut row = |id| {
                let cells = COLUMNS.map(|column| {
                    if random.random_bool(0.15) { "NULL".into() } else { value(column, &mut random) }
                });
                format!("({id}, {})", cells.join(", "))
            };
            lake.run(&format!(
                "INSERT INTO t VALUES {}",
                Vec::from_iter((0..4).map(|index| row(commit * 4 + index))).join(", ")
            ))
            .await;
            if commit == 3 {
                lake.run("OPTIMIZE TABLE t (MIN_INPUT_FILES 2)").await;
            }
        }
        for _ in 0..60 {
            // Inside an aggregate, a condition cannot reach the scan.
            let condition = predicate(2, &mut random);
            let pruned =
                lake.run(&format!("SELECT array_agg(id ORDER BY id) FROM t WHERE {condition}")).await;
            let whole = lake
                .run(&format!("SELECT array_agg(id ORDER BY id) FILTER (WHERE {condition}) FROM t"))
                .await;
            assert_eq!(pruned, whole, "{layout}: {condition}");
        }
    }
}

#[tokio::test]
async fn each_kind_of_knowledge_prunes() {
    let no_metrics = "TBLPROPERTIES ('write.metadata.metrics.default' = 'none')";
    let cases = [
        ("", "id = 12"),
        ("", "x > 25"),
        ("", "s IS NULL OR s > 'B'"),
        ("PARTITIONED BY (s)", "lower(s) = 'b'"),
        ("PARTITIONED BY (truncate(10, id))", "id BETWEEN 11 AND 19"),
        ("PARTITIONED BY (bucket(1000, id))", "id = 12"),
        ("PARTITIONED BY (month(ts))", "ts >= '2024-03-01'"),
    ];
    for (partitioning, condition) in cases {
        let lake = Lake::new().await;
        let properties = if partitioning.is_empty() { "" } else { no_metrics };
        lake.run(&format!(
            "CREATE TABLE t (id INT, x DOUBLE, s STRING, ts TIMESTAMPTZ) {partitioning} {properties}"
        ))
        .await;
        for row in
            ["2, 10, 'A', '2024-01-31'", "12, 20, 'B', '2024-02-29 23:59:59'", "22, 30, 'C', '2024-03-01'"]
        {
            lake.run(&format!("INSERT INTO t VALUES ({row})")).await;
        }
        let plan = lake.run(&format!("EXPLAIN SELECT id FROM t WHERE {condition}")).await;
        assert!(plan.last().unwrap().contains("files=1,"), "{condition}: {plan:#?}");
    }
}

#[tokio::test]
async fn a_file_is_scanned_in_parallel_and_by_row_group() {
    let lake = Lake::new().await;
    let properties =
        "'write.parquet.row-group-limit' = '10000', 'write.parquet.compression-codec' = 'uncompressed'";
    lake.run(&format!("CREATE TABLE t TBLPROPERTIES ({properties}) AS SELECT value AS id, md5(value::text) AS payload FROM range(70000)")).await;
    assert_eq!(lake.run("SELECT count(DISTINCT payload), sum(id) FROM t").await, ["70000 2449965000"]);
    let plan = lake.run("EXPLAIN ANALYZE SELECT payload FROM t WHERE id = 69999").await;
    assert!(plan.last().unwrap().contains("pruned_row_groups=6"), "{plan:#?}");
    let one_core = std::thread::available_parallelism().unwrap().get() == 1;
    assert_eq!(plan.last().unwrap().contains("partitions=1,"), one_core, "{plan:#?}");
}
