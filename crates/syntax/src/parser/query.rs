//! Queries and INSERT: sqlparser reads them, and what DataFusion would silently skip is refused here.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, FunctionArguments, Query, Select, SetExpr, TableFactor, TableFunctionArgs, VisitMut, VisitorMut,
};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::Position;
use crate::ast::{Insert, Located, Name, Statement};
use crate::error::{Result, SyntaxError};

pub(super) const FIRST_WORDS: [&str; 4] = ["SELECT", "WITH", "VALUES", "FROM"];

#[rustfmt::skip]
const TIME_TRAVEL: &[&str] = &[
    "AT SNAPSHOT", "AT TIMESTAMP", "AT BRANCH", "AT TAG", "AT COMMIT", "AT REF", "AT REFERENCE",
    "VERSION AS OF", "TIMESTAMP AS OF", "SYSTEM_TIME AS OF", "SYSTEM_VERSION AS OF",
];

/// Whether a query, perhaps in parentheses, starts that far ahead.
pub(super) fn starts_at(cursor: &Cursor, mut ahead: usize) -> bool {
    while cursor.peek(ahead) == &Token::LParen {
        ahead += 1;
    }
    FIRST_WORDS.iter().any(|word| cursor.has(ahead, word))
}

pub(super) fn query(cursor: &mut Cursor) -> Result<Box<Query>> {
    let start = cursor.position();
    let query = cursor.delegate(usize::MAX, |parser| parser.parse_query())?;
    review(query, start)
}

/// An expression of at most `limit` tokens.
pub(super) fn expression(cursor: &mut Cursor, limit: usize) -> Result<Located<Expr>> {
    let position = cursor.position();
    let expression = cursor.delegate(limit, |parser| parser.parse_expr())?;
    Ok(Located { value: review(expression, position)?, position })
}

pub(super) fn insert(cursor: &mut Cursor) -> Result<Statement> {
    cursor.refuse("INSERT", &["OVERWRITE", "OR REPLACE", "OR IGNORE", "IGNORE"])?;
    cursor.expect("INTO")?;
    cursor.eat("TABLE");
    let table = cursor.name("a table name")?;
    cursor.refuse("INSERT ...", &["PARTITION", "AT BRANCH", "BY NAME", "REPLACE WHERE"])?;
    let mut columns = Vec::new();
    if cursor.peek(0) == &Token::LParen && !starts_at(cursor, 0) {
        columns = cursor.parenthesized(|cursor| cursor.ident("a column name"))?;
    }
    cursor.refuse("INSERT ...", &["DEFAULT VALUES", "OVERRIDING"])?;
    let source = query(cursor)?;
    cursor.refuse("INSERT ...", &["ON CONFLICT", "ON DUPLICATE KEY", "RETURNING"])?;
    Ok(Statement::Insert(Insert { table, columns, source }))
}

/// Explains a syntax error that time travel caused. No spelling of it parses, so only failed statements are
/// searched, and a column named `at` or `version` is never mistaken for it in a good one.
pub(super) fn find_time_travel(cursor: &mut Cursor) -> Option<SyntaxError> {
    cursor.index = 0;
    let mut after_from = false;
    while !cursor.at_end() {
        after_from |= cursor.at("FROM");
        if after_from && let Some(phrase) = TIME_TRAVEL.iter().find(|phrase| cursor.at(phrase)) {
            return Some(cursor.unsupported(&format!("time travel ({phrase})")));
        }
        cursor.index += 1;
    }
    None
}

fn review<T: VisitMut>(mut tree: T, start: Position) -> Result<T> {
    match tree.visit(&mut Review { position: start }) {
        ControlFlow::Continue(()) => Ok(tree),
        ControlFlow::Break(error) => Err(error),
    }
}

struct Review {
    /// Of the last SELECT or table name seen, since few of sqlparser's clauses know their own.
    position: Position,
}

impl Review {
    fn refuse(&self, clauses: &[(bool, &str)]) -> ControlFlow<SyntaxError> {
        match clauses.iter().find(|(is_present, _)| *is_present) {
            Some((_, clause)) => ControlFlow::Break(SyntaxError::unsupported(clause, self.position)),
            None => ControlFlow::Continue(()),
        }
    }
}

impl VisitorMut for Review {
    type Break = SyntaxError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<SyntaxError> {
        self.refuse(&[
            (matches!(*query.body, SetExpr::Insert(_)), "INSERT inside a query"),
            (matches!(*query.body, SetExpr::Update(_)), "UPDATE"),
            (matches!(*query.body, SetExpr::Delete(_)), "DELETE"),
            (matches!(*query.body, SetExpr::Merge(_)), "MERGE"),
            (!query.locks.is_empty(), "locking rows with FOR UPDATE or FOR SHARE"),
            (query.for_clause.is_some(), "FOR XML, FOR JSON or FOR BROWSE"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
        ])
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<SyntaxError> {
        self.position = Position::from_span(select.select_token.0.span).unwrap_or(self.position);
        self.refuse(&[
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (select.exclude.is_some(), "EXCLUDE after the select list"),
        ])?;
        self.refuse(&[(select.into.is_some(), "SELECT INTO")])
            .map_break(|error| error.with_hint("use CREATE TABLE ... AS SELECT"))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<SyntaxError> {
        match factor {
            TableFactor::Table { name, partitions, sample, with_hints, with_ordinality, .. } => {
                self.position = Name::from(&*name).position();
                self.refuse(&[
                    (!partitions.is_empty(), "PARTITION after a table name"),
                    (sample.is_some(), "TABLESAMPLE"),
                    (!with_hints.is_empty(), "a table hint"),
                    (*with_ordinality, "WITH ORDINALITY"),
                ])
            }
            TableFactor::Derived { sample, .. } => self.refuse(&[(sample.is_some(), "TABLESAMPLE")]),
            TableFactor::TableFunction { .. } => match unwrap_table_function(factor) {
                Some(call) => {
                    *factor = call;
                    ControlFlow::Continue(())
                }
                None => self.refuse(&[(true, "TABLE(...) around anything but a function call")]),
            },
            _ => ControlFlow::Continue(()),
        }
    }
}

/// `TABLE(f(x))` as the plain `f(x)`, which is the only form that DataFusion plans.
fn unwrap_table_function(factor: &TableFactor) -> Option<TableFactor> {
    let TableFactor::TableFunction { expr: Expr::Function(function), alias } = factor else { return None };
    let FunctionArguments::List(list) = &function.args else { return None };
    Some(TableFactor::Table {
        name: function.name.clone(),
        alias: alias.clone(),
        args: Some(TableFunctionArgs { args: list.args.clone(), settings: None }),
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    })
}
