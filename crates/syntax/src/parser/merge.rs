//! MERGE.

use sqlparser::ast::With;
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{query, rows};
use crate::ast::{MergeAction, MergeClause, RowChange, RowChangeKind, Statement, When};
use crate::error::{Result, SyntaxError};

/// A spelling stands before any that it starts with.
const WHENS: &[(&str, When)] = &[
    ("MATCHED", When::Matched),
    ("NOT MATCHED BY SOURCE", When::NotMatchedBySource),
    ("NOT MATCHED BY TARGET", When::NotMatched),
    ("NOT MATCHED", When::NotMatched),
];

pub(super) fn merge(cursor: &mut Cursor, with: Option<With>) -> Result<Statement> {
    cursor.refuse("MERGE", &["WITH SCHEMA EVOLUTION"])?;
    cursor.eat("INTO");
    let target = rows::aliased_target(cursor)?;
    cursor.expect("USING")?;
    let source = Box::new(query::read(cursor, usize::MAX, |parser| parser.parse_table_factor())?);
    cursor.expect("ON")?;
    let on = query::expression(cursor, usize::MAX)?.value;
    let mut clauses = Vec::new();
    while clauses.is_empty() || cursor.at("WHEN") {
        clauses.push(clause(cursor, &clauses)?);
    }
    let kind = RowChangeKind::Merge { source, on, clauses };
    rows::finish(cursor, "MERGE", RowChange { with, target, kind })
}

fn clause(cursor: &mut Cursor, earlier: &[MergeClause]) -> Result<MergeClause> {
    let position = cursor.position();
    cursor.expect("WHEN")?;
    let when = cursor.eat_from(WHENS).ok_or_else(|| cursor.expected("MATCHED or NOT MATCHED"))?;
    if earlier.iter().any(|clause| clause.when == when && clause.guard.is_none()) {
        return Err(SyntaxError::syntax("no row can reach this WHEN clause", position)
            .with_hint("an earlier one of its kind has no AND condition; put that one last"));
    }
    let guard = rows::condition_after(cursor, "AND")?;
    cursor.expect("THEN")?;
    Ok(MergeClause { when, guard, action: cursor.located(|cursor| action(cursor, when))? })
}

fn action(cursor: &mut Cursor, when: When) -> Result<MergeAction> {
    if cursor.eat("DO NOTHING") {
        return Ok(MergeAction::Nothing);
    }
    if when == When::NotMatched {
        return if cursor.eat("INSERT") {
            insert(cursor)
        } else {
            Err(cursor.expected("INSERT or DO NOTHING"))
        };
    }
    if cursor.eat("DELETE") {
        return Ok(MergeAction::Delete);
    }
    if !cursor.eat("UPDATE") {
        return Err(cursor.expected("UPDATE, DELETE or DO NOTHING"));
    }
    cursor.expect("SET")?;
    let position = cursor.position();
    match (cursor.eat_token(&Token::Mul), when) {
        (false, _) => rows::assignments(cursor).map(MergeAction::Update),
        (true, When::Matched) => Ok(MergeAction::UpdateAll),
        (true, _) => Err(SyntaxError::syntax("UPDATE SET * needs a source row", position)
            .with_hint("WHEN NOT MATCHED BY SOURCE has none, so name the columns and their values")),
    }
}

fn insert(cursor: &mut Cursor) -> Result<MergeAction> {
    if cursor.eat_token(&Token::Mul) {
        return Ok(MergeAction::InsertAll);
    }
    let mut columns = Vec::new();
    if cursor.peek(0) == &Token::LParen {
        columns = cursor.parenthesized(|cursor| cursor.name("a column name"))?;
    }
    cursor.refuse("INSERT", &["DEFAULT VALUES", "OVERRIDING", "ROW"])?;
    cursor.expect("VALUES")?;
    let position = cursor.position();
    let values = rows::values(cursor)?;
    if !columns.is_empty() {
        rows::check_counts(columns.len(), values.len(), position)?;
    }
    Ok(MergeAction::Insert { columns, values })
}
