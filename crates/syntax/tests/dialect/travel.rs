//! Time travel reaches its table wherever that stands, and its words are still names everywhere else.

use std::ops::ControlFlow;

use bergsql_syntax::{Position, RowChangeKind, Statement, Version, take_version};
use sqlparser::ast::{TableFactor, VisitMut, VisitorMut, visit_expressions};

use crate::accepted::parsed;

/// The tables that travel, each with its version.
#[derive(Default)]
struct Travellers(Vec<(String, Version)>);

impl VisitorMut for Travellers {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        self.0.extend(take_version(factor).map(|version| (factor.to_string(), version)));
        assert_eq!(take_version(factor), None);
        ControlFlow::Continue(())
    }
}

fn travellers(text: &str) -> Vec<(String, Version)> {
    let mut found = Travellers::default();
    let _ = match parsed(text) {
        Statement::Query(mut query) => query.visit(&mut found),
        Statement::Insert(mut insert) => insert.source.visit(&mut found),
        Statement::CreateTable(mut create) => create.query.visit(&mut found),
        Statement::RowChange(mut change) => {
            let _ = change.with.visit(&mut found);
            match change.kind {
                RowChangeKind::Merge { mut source, .. } => source.visit(&mut found),
                RowChangeKind::Delete { using: mut tables, mut filter }
                | RowChangeKind::Update { from: mut tables, mut filter, .. } => {
                    let _ = tables.visit(&mut found);
                    filter.visit(&mut found)
                }
            }
        }
        _ => panic!("{text}"),
    };
    found.0
}

fn described(text: &str) -> String {
    let describe = |(table, version)| match version {
        Version::Snapshot(id) => format!("{table}: snapshot {}", id.value),
        Version::Timestamp(time) => format!("{table}: time {}", time.value),
        Version::Branch(name) => format!("{table}: branch {}", name.value),
        Version::Tag(name) => format!("{table}: tag {}", name.value),
        Version::Any(any) => format!("{table}: any {}", any.value),
    };
    travellers(text).into_iter().map(describe).collect::<Vec<_>>().join("; ")
}

#[test]
fn every_spelling_works_with_and_without_an_alias() {
    let cases = [
        ("AT SNAPSHOT -9223372036854775808", "snapshot -9223372036854775808"),
        ("at snapshot '1'", "snapshot '1'"),
        ("AT SNAPSHOT \"1\"", "snapshot '1'"),
        ("AT SNAPSHOT $1", "snapshot $1"),
        ("AT TIMESTAMP '2024-01-01'", "time '2024-01-01'"),
        ("AT TIMESTAMP now() - INTERVAL '7 days'", "time now() - INTERVAL '7 days'"),
        ("AT TIMESTAMP $1 AT TIME ZONE 'UTC'", "time $1 AT TIME ZONE 'UTC'"),
        ("AT BRANCH Main", "branch Main"),
        ("AT BRANCH `a-b`", "branch a-b"),
        ("AT TAG \"v1.0\"", "tag v1.0"),
        ("AT TAG 'v1'", "tag v1"),
        ("AT REF r", "any 'r'"),
        ("VERSION AS OF 1", "any 1"),
        ("FOR VERSION AS OF 'b'", "any 'b'"),
        ("FOR SYSTEM_VERSION AS OF $2", "any $2"),
        ("TIMESTAMP AS OF TIMESTAMP '2024-01-01'", "time TIMESTAMP '2024-01-01'"),
        ("FOR TIMESTAMP AS OF f(1, 2)", "time f(1, 2)"),
        ("FOR SYSTEM_TIME AS OF current_timestamp", "time current_timestamp"),
    ];
    for (clause, expected) in cases {
        for (alias, rest) in
            [("", ""), ("", " WHERE a"), ("", ", u"), (" x", ""), (" AS x", " JOIN u ON true")]
        {
            let text = format!("SELECT * FROM n.t {clause}{alias}{rest}");
            assert_eq!(described(&text), format!("n.t{alias}: {expected}"), "{text}");
        }
    }
}

#[test]
fn a_version_stays_with_its_own_table() {
    let cases = [
        (
            "SELECT * FROM t AT TAG a x, t, (t AT TAG b y JOIN t AT TAG c ON true)",
            "t x: tag a; t y: tag b; t: tag c",
        ),
        ("SELECT (SELECT 1 FROM t AT TIMESTAMP $1) UNION FROM u AT TAG b", "t: time $1; u: tag b"),
        ("INSERT INTO t AT BRANCH b SELECT * FROM t AT TAG a", "t: tag a"),
        ("CREATE TABLE u (a ARRAY<ARRAY<INT>>) AS SELECT * FROM t AT TAG a x", "t x: tag a"),
        (
            "WITH c AS (FROM t AT TAG a) DELETE FROM t AT BRANCH b USING u AT TAG c WHERE p",
            "t: tag a; u: tag c",
        ),
        ("UPDATE t SET a = 1 FROM u AT TAG a WHERE a IN (SELECT a FROM v AT TAG b)", "u: tag a; v: tag b"),
        ("MERGE INTO t USING u VERSION AS OF 1 ON true WHEN MATCHED THEN DELETE", "u: any 1"),
    ];
    for (text, expected) in cases {
        assert_eq!(described(text), expected, "{text}");
    }
}

#[test]
fn the_value_keeps_its_position_and_visitors_reach_it() {
    let text = "SELECT * FROM t AT TIMESTAMP -$1";
    let [(_, Version::Timestamp(time))] = &travellers(text)[..] else { panic!() };
    assert_eq!(time.position, Position { line: 1, column: 30 });
    let Statement::Query(query) = parsed(text) else { panic!() };
    let search = visit_expressions(&query, |expression| match &*expression.to_string() {
        "$1" => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    assert!(search.is_break());
}

#[test]
fn its_words_are_still_names() {
    let queries = [
        "SELECT (SELECT 1 FROM u), at tag, version AS of FROM t at",
        "SELECT (SELECT at tag FROM t), (SELECT version AS of), NOT at branch FROM t version",
        "SELECT a, timestamp AT TIME ZONE 'UTC', extract(day FROM at AT TIME ZONE 'UTC') FROM at timestamp",
        "SELECT * FROM at snapshot JOIN version AS of ON true",
    ];
    for text in queries {
        assert_eq!(described(text), "", "{text}");
    }
    parsed("ALTER TABLE t ADD a INT DEFAULT 1, ADD at TIMESTAMP");
    parsed("SHOW CREATE TABLE version");
}
