//! Each clause of a statement that changes rows lands in its own field.

use bergsql_syntax::{Assignment, MergeAction, RowChange, RowChangeKind, Statement, When};

use crate::accepted::parsed;

fn change(text: &str) -> RowChange {
    let Statement::RowChange(change) = parsed(text) else { panic!("{text}") };
    *change
}

fn written(assignments: &[Assignment]) -> Vec<String> {
    assignments.iter().map(|Assignment { column, value }| format!("{column} = {value}")).collect()
}

#[test]
fn delete_and_update_keep_every_clause() {
    let delete = change(
        "WITH RECURSIVE c (a) AS (SELECT 1), d AS (SELECT 2) DELETE FROM n.t AT BRANCH b x USING c, d WHERE p",
    );
    assert_eq!(delete.with.unwrap().to_string(), "WITH RECURSIVE c (a) AS (SELECT 1), d AS (SELECT 2)");
    assert_eq!(delete.target.name.to_string(), "n.t");
    assert_eq!((&*delete.target.branch.unwrap().value, &*delete.target.alias.unwrap().value), ("b", "x"));
    let RowChangeKind::Delete { using, filter } = delete.kind else { panic!() };
    assert_eq!((using.len(), &*filter.unwrap().to_string()), (2, "p"));

    let update =
        change("UPDATE t at SET s.f = a = 1, (b, c) = ((SELECT 2), DEFAULT) FROM u JOIN v ON true WHERE p");
    assert_eq!(update.target.alias.unwrap().value, "at");
    let RowChangeKind::Update { assignments, from, filter } = update.kind else { panic!() };
    assert_eq!(written(&assignments), ["s.f = a = 1", "b = (SELECT 2)", "c = DEFAULT"]);
    assert_eq!((&*from[0].to_string(), &*filter.unwrap().to_string()), ("u JOIN v ON true", "p"));
}

#[test]
fn merge_keeps_its_clauses_in_order() {
    let merge = change(
        "MERGE INTO t USING TABLE(f(1)) s ON t.id = s.id
         WHEN MATCHED AND CASE WHEN a THEN b END THEN DELETE
         WHEN MATCHED AND b THEN UPDATE SET a = 1, b = 2
         WHEN MATCHED THEN UPDATE SET *
         WHEN NOT MATCHED AND c THEN INSERT (a, t.b) VALUES (1, DEFAULT)
         WHEN NOT MATCHED BY SOURCE THEN DO NOTHING
         WHEN NOT MATCHED BY TARGET THEN INSERT *",
    );
    let RowChangeKind::Merge { source, on, clauses } = merge.kind else { panic!() };
    assert_eq!((&*source.to_string(), &*on.to_string()), ("f(1) s", "t.id = s.id"));
    let describe = |action: &MergeAction| match action {
        MergeAction::Update(assignments) => written(assignments).join(", "),
        MergeAction::Insert { columns, values } => format!("{} = {}", columns[1], values[1]),
        other => format!("{other:?}"),
    };
    let found: Vec<_> = clauses
        .iter()
        .map(|clause| (clause.when, clause.guard.is_some(), describe(&clause.action.value)))
        .collect();
    let expected = [
        (When::Matched, true, "Delete"),
        (When::Matched, true, "a = 1, b = 2"),
        (When::Matched, false, "UpdateAll"),
        (When::NotMatched, true, "t.b = DEFAULT"),
        (When::NotMatchedBySource, false, "Nothing"),
        (When::NotMatched, false, "InsertAll"),
    ];
    assert_eq!(found, expected.map(|(when, guarded, action)| (when, guarded, action.to_owned())));
}

#[test]
fn insert_takes_a_leading_with_into_its_query() {
    let text = "WITH c AS (SELECT 1) INSERT OVERWRITE t AT BRANCH b PARTITION (a = 1, b) (b, d) \
                WITH c AS (SELECT * FROM c) SELECT * FROM c";
    let Statement::Insert(insert) = parsed(text) else { panic!() };
    assert_eq!(
        insert.source.to_string(),
        "WITH c AS (SELECT 1) (WITH c AS (SELECT * FROM c) SELECT * FROM c)"
    );
    let partition: Vec<_> =
        insert.partition.iter().map(|(name, value)| (&*name.value, value.is_some())).collect();
    assert_eq!(partition, [("a", true), ("b", false)]);
    assert!(insert.overwrite && insert.target.branch.is_some() && insert.columns.len() == 2);
}
