//! INSERT, DELETE, UPDATE and TRUNCATE, and the parts that MERGE shares with them.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{Expr, Query, SetExpr, TableWithJoins, With};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, given_twice};
use super::{merge, query, travel};
use crate::Position;
use crate::ast::{Argument, Assignment, Ident, Insert, RowChange, RowChangeKind, Statement, Target};
use crate::error::{Result, SyntaxError};

/// Each rule starts after its keyword.
type Rule = fn(&mut Cursor, Option<With>) -> Result<Statement>;

const AFTER_WITH: &[(&str, Rule)] =
    &[("INSERT", insert), ("DELETE", delete), ("UPDATE", update), ("MERGE", merge::merge)];

/// Words that start a clause after the target, and so are an alias only after AS.
const NOT_ALIASES: &[&str] = &["USING", "WHERE", "SET", "ON", "RETURNING", "ORDER", "LIMIT"];

/// Whether a WITH comes next whose body is not a query but one of these statements.
pub(super) fn at_with(cursor: &Cursor) -> bool {
    let is_body = |ahead| {
        ahead > 0
            && cursor.peek(ahead - 1) == &Token::RParen
            && cursor.peek(ahead) != &Token::Comma
            && !cursor.has(ahead, "AS")
    };
    cursor.at("WITH") && {
        let body = cursor.distance_to(is_body);
        AFTER_WITH.iter().any(|(word, _)| cursor.has(body, word))
    }
}

pub(super) fn with(cursor: &mut Cursor) -> Result<Statement> {
    cursor.expect("WITH")?;
    let recursive = cursor.eat("RECURSIVE");
    let cte_tables =
        query::read(cursor, usize::MAX, |parser| parser.parse_comma_separated(Parser::parse_cte))?;
    let rule =
        cursor.eat_from(AFTER_WITH).ok_or_else(|| cursor.expected("INSERT, DELETE, UPDATE or MERGE"))?;
    rule(cursor, Some(With { with_token: AttachedToken::empty(), recursive, cte_tables }))
}

pub(super) fn insert(cursor: &mut Cursor, with: Option<With>) -> Result<Statement> {
    cursor.refuse("INSERT", &["OR REPLACE", "OR IGNORE", "IGNORE"])?;
    let overwrite = cursor.eat("OVERWRITE");
    if !cursor.eat("INTO") && !overwrite {
        return Err(cursor.expected("INTO or OVERWRITE"));
    }
    cursor.eat("TABLE");
    let target = target(cursor)?;
    let partition = if cursor.eat("PARTITION") { partition_values(cursor)? } else { Vec::new() };
    cursor.refuse("INSERT ...", &["BY NAME", "REPLACE WHERE", "IF NOT EXISTS"])?;
    let mut columns = Vec::new();
    if cursor.peek(0) == &Token::LParen && !query::starts_at(cursor, 0) {
        columns = cursor.parenthesized(|cursor| cursor.ident("a column name"))?;
    }
    cursor.refuse("INSERT ...", &["DEFAULT VALUES", "OVERRIDING"])?;
    let source = Box::new(under(with, *query::query(cursor)?));
    cursor.refuse("INSERT ...", &["ON CONFLICT", "ON DUPLICATE KEY", "RETURNING"])?;
    Ok(Statement::Insert(Box::new(Insert { target, overwrite, partition, columns, source })))
}

fn partition_values(cursor: &mut Cursor) -> Result<Vec<(Ident, Option<Argument>)>> {
    let mut seen = std::collections::HashSet::new();
    cursor.parenthesized(|cursor| {
        let column = cursor.ident("a column name")?;
        if !seen.insert(column.value.clone()) {
            return Err(given_twice(&format!("column {column}"), column.position));
        }
        Ok((column, cursor.eat_token(&Token::Eq).then(|| query::expression(cursor, usize::MAX)).transpose()?))
    })
}

/// A query with a WITH of its own is nested, so that its names hide the outer ones.
fn under(with: Option<With>, query: Query) -> Query {
    match (&with, &query.with) {
        (None, _) => query,
        (Some(_), None) => Query { with, ..query },
        (Some(_), Some(_)) => Query {
            with,
            body: Box::new(SetExpr::Query(Box::new(query))),
            order_by: None,
            limit_clause: None,
            fetch: None,
            locks: Vec::new(),
            for_clause: None,
            settings: None,
            format_clause: None,
            pipe_operators: Vec::new(),
        },
    }
}

pub(super) fn delete(cursor: &mut Cursor, with: Option<With>) -> Result<Statement> {
    cursor.expect("FROM")?;
    let target = aliased_target(cursor)?;
    let using = tables_after(cursor, "USING")?;
    let filter = condition_after(cursor, "WHERE")?;
    finish(cursor, "DELETE", RowChange { with, target, kind: RowChangeKind::Delete { using, filter } })
}

pub(super) fn update(cursor: &mut Cursor, with: Option<With>) -> Result<Statement> {
    let target = aliased_target(cursor)?;
    cursor.expect("SET")?;
    let assignments = assignments(cursor)?;
    let from = tables_after(cursor, "FROM")?;
    let filter = condition_after(cursor, "WHERE")?;
    let kind = RowChangeKind::Update { assignments, from, filter };
    finish(cursor, "UPDATE", RowChange { with, target, kind })
}

pub(super) fn truncate(cursor: &mut Cursor) -> Result<Statement> {
    cursor.eat("TABLE");
    let target = target(cursor)?;
    if cursor.peek(0) == &Token::Comma {
        return Err(cursor.unsupported("TRUNCATE with several names"));
    }
    cursor.refuse("TRUNCATE ...", &["PARTITION", "CASCADE", "RESTART IDENTITY"])?;
    cursor.eat("RESTRICT");
    Ok(Statement::Truncate(target))
}

pub(super) fn finish(cursor: &Cursor, statement: &str, change: RowChange) -> Result<Statement> {
    cursor.refuse(&format!("{statement} ..."), &["RETURNING", "ORDER BY", "LIMIT"])?;
    Ok(Statement::RowChange(Box::new(change)))
}

pub(super) fn target(cursor: &mut Cursor) -> Result<Target> {
    Ok(Target { name: cursor.name("a table name")?, branch: travel::branch(cursor)?, alias: None })
}

pub(super) fn aliased_target(cursor: &mut Cursor) -> Result<Target> {
    let target = target(cursor)?;
    let has_alias = cursor.eat("AS")
        || (matches!(cursor.peek(0), Token::Word(_)) && !NOT_ALIASES.iter().any(|word| cursor.at(word)));
    Ok(Target { alias: has_alias.then(|| cursor.ident("an alias")).transpose()?, ..target })
}

fn tables_after(cursor: &mut Cursor, keyword: &str) -> Result<Vec<TableWithJoins>> {
    if !cursor.eat(keyword) {
        return Ok(Vec::new());
    }
    query::read(cursor, usize::MAX, |parser| parser.parse_comma_separated(Parser::parse_table_and_joins))
}

pub(super) fn condition_after(cursor: &mut Cursor, keyword: &str) -> Result<Option<Expr>> {
    cursor.eat(keyword).then(|| Ok(query::expression(cursor, usize::MAX)?.value)).transpose()
}

/// What follows SET.
pub(super) fn assignments(cursor: &mut Cursor) -> Result<Vec<Assignment>> {
    Ok(cursor.list(assignment)?.into_iter().flatten().collect())
}

/// `a = e`, or `(a, b) = (e, e)`.
fn assignment(cursor: &mut Cursor) -> Result<Vec<Assignment>> {
    if cursor.peek(0) != &Token::LParen {
        let column = cursor.name("a column name")?;
        cursor.expect_token(&Token::Eq)?;
        return Ok(vec![Assignment { column, value: query::expression(cursor, usize::MAX)?.value }]);
    }
    let columns = cursor.parenthesized(|cursor| cursor.name("a column name"))?;
    cursor.expect_token(&Token::Eq)?;
    cursor.eat("ROW");
    if query::FIRST_WORDS.iter().any(|word| cursor.has(1, word)) {
        return Err(cursor
            .unsupported("assigning a subquery to a list of columns")
            .with_hint("use UPDATE ... FROM, or one subquery for each column"));
    }
    let position = cursor.position();
    let values = values(cursor)?;
    check_counts(columns.len(), values.len(), position)?;
    Ok(columns.into_iter().zip(values).map(|(column, value)| Assignment { column, value }).collect())
}

/// Expressions in parentheses.
pub(super) fn values(cursor: &mut Cursor) -> Result<Vec<Expr>> {
    cursor.expect_token(&Token::LParen)?;
    let values = query::read(cursor, usize::MAX, |parser| parser.parse_comma_separated(Parser::parse_expr))?;
    cursor.expect_token(&Token::RParen)?;
    Ok(values)
}

pub(super) fn check_counts(columns: usize, values: usize, position: Position) -> Result<()> {
    if columns == values {
        return Ok(());
    }
    Err(SyntaxError::syntax(format!("expected one value for each column: {columns}, not {values}"), position))
}
