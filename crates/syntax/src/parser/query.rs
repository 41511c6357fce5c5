//! Queries and expressions: sqlparser reads them, and what DataFusion would silently skip is refused here.

use std::collections::HashMap;
use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, Expr, FunctionArguments, Query, Select, SetExpr, TableFactor, TableFunctionArgs, Value,
    ValueWithSpan, VisitMut, VisitorMut, visit_relations,
};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::Position;
use crate::ast::{Located, Name};
use crate::error::{Result, SyntaxError};

/// A chain of 200 named queries stays just below it.
const MAX_COPIES: usize = 20_200;

pub(super) const FIRST_WORDS: [&str; 4] = ["SELECT", "WITH", "VALUES", "FROM"];

/// Whether a query, perhaps in parentheses, starts that far ahead.
pub(super) fn starts_at(cursor: &Cursor, mut ahead: usize) -> bool {
    while cursor.peek(ahead) == &Token::LParen {
        ahead += 1;
    }
    FIRST_WORDS.iter().any(|word| cursor.has(ahead, word))
}

pub(super) fn query(cursor: &mut Cursor) -> Result<Box<Query>> {
    read(cursor, usize::MAX, |parser| parser.parse_query())
}

/// An expression of at most `limit` tokens.
pub(super) fn expression(cursor: &mut Cursor, limit: usize) -> Result<Located<Expr>> {
    if limit == 0 {
        return Err(cursor.expected("an expression"));
    }
    cursor.located(|cursor| read(cursor, limit, |parser| parser.parse_expr()))
}

/// Any of sqlparser's trees, reviewed, from at most `limit` tokens.
pub(super) fn read<T: VisitMut>(
    cursor: &mut Cursor,
    limit: usize,
    rule: impl FnOnce(&mut Parser) -> std::result::Result<T, ParserError>,
) -> Result<T> {
    let start = cursor.position();
    review(cursor.delegate(limit, rule)?, start)
}

fn review<T: VisitMut>(mut tree: T, start: Position) -> Result<T> {
    match tree.visit(&mut Review { position: start, copies: HashMap::new(), all_copies: 0 }) {
        ControlFlow::Continue(()) => Ok(tree),
        ControlFlow::Break(error) => Err(error),
    }
}

struct Review {
    /// Of the last SELECT or table name seen, since few of sqlparser's clauses know their own.
    position: Position,
    /// How many named queries the plan of each holds, itself included.
    copies: HashMap<String, usize>,
    all_copies: usize,
}

impl Review {
    /// The planner copies a named query into each place that uses it, so a chain of them grows fast.
    fn count_copies(&mut self, query: &Query) -> ControlFlow<SyntaxError> {
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let mut copies = 1;
            let _ = visit_relations(&cte.query, |name| {
                copies += self.copies.get(&name.to_string().replace('"', "").to_lowercase()).unwrap_or(&0);
                ControlFlow::<()>::Continue(())
            });
            self.copies.insert(cte.alias.name.value.to_lowercase(), copies);
            self.all_copies += copies;
            if self.all_copies > MAX_COPIES {
                let error = SyntaxError::too_complex(
                    "a WITH whose queries build on each other this often",
                    self.position,
                );
                return ControlFlow::Break(error.with_hint("keep a step in a table"));
            }
        }
        ControlFlow::Continue(())
    }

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
        self.count_copies(query)?;
        self.refuse(&[
            (matches!(*query.body, SetExpr::Insert(_)), "INSERT inside a query"),
            (matches!(*query.body, SetExpr::Update(_)), "UPDATE inside a query"),
            (matches!(*query.body, SetExpr::Delete(_)), "DELETE inside a query"),
            (matches!(*query.body, SetExpr::Merge(_)), "MERGE inside a query"),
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

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SyntaxError> {
        if let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), span }) = expr
            && name.starts_with(':')
        {
            let position = Position::from_span(*span).unwrap_or(self.position);
            let error = SyntaxError::syntax(format!("variable {name} has no value"), position);
            return ControlFlow::Break(
                error.with_hint("a script takes -v NAME=VALUE; a parameter is written $1"),
            );
        }
        release_connective(expr);
        self.refuse(&[(matches!(expr, Expr::SimilarTo { .. }), "SIMILAR TO")])
            .map_break(|error| error.with_hint("use LIKE, or ~ with a regular expression"))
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

/// sqlparser reads `a IS DISTINCT FROM b AND c` as if `b AND c` stood in parentheses. This lifts the AND
/// or OR over each operator that binds more tightly.
fn release_connective(expr: &mut Expr) {
    let last = match expr {
        Expr::IsDistinctFrom(_, last)
        | Expr::IsNotDistinctFrom(_, last)
        | Expr::UnaryOp { expr: last, .. } => last,
        Expr::BinaryOp { op, right, .. } if *op != BinaryOperator::Or => right,
        _ => return,
    };
    let nothing = || Expr::value(Value::Null);
    match std::mem::replace(&mut **last, nothing()) {
        Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
            *last = left;
            release_connective(expr);
            *expr = Expr::BinaryOp { left: std::mem::replace(expr, nothing()).into(), op, right };
        }
        other => **last = other,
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
