//! Time travel: the clause after a table's name, which sqlparser does not know.
//!
//! [`find`] reads the clauses ahead of sqlparser, the cursor hides their tokens from it, and [`attach`] puts
//! each into the tree that comes back. A clause that finds no table there is an error, so none is ever lost.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use sqlparser::ast::{self as sql, Expr, TableFactor, TableVersion, Value, VisitMut, VisitorMut};
use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::query;
use crate::Position;
use crate::ast::{Argument, Located, Name, Version};
use crate::error::{Result, SyntaxError};

/// Each rule starts after its keywords.
type Rule = fn(&mut Cursor) -> Result<Version>;

const SPELLINGS: &[(&str, Rule)] = &[
    ("AT SNAPSHOT", |cursor| snapshot_id(cursor).map(Version::Snapshot)),
    ("AT TIMESTAMP", timestamp),
    ("AT BRANCH", |cursor| ref_name(cursor, "a branch name").map(Version::Branch)),
    ("AT TAG", |cursor| ref_name(cursor, "a tag name").map(Version::Tag)),
    ("AT REF", id_or_name),
    ("AT REFERENCE", id_or_name),
    ("AT COMMIT", |cursor| Err(cursor.unsupported("AT COMMIT").with_hint("write AT SNAPSHOT id"))),
    ("VERSION AS OF", id_or_name),
    ("FOR VERSION AS OF", id_or_name),
    ("SYSTEM_VERSION AS OF", id_or_name),
    ("FOR SYSTEM_VERSION AS OF", id_or_name),
    ("TIMESTAMP AS OF", timestamp),
    ("FOR TIMESTAMP AS OF", timestamp),
    ("SYSTEM_TIME AS OF", timestamp),
    ("FOR SYSTEM_TIME AS OF", timestamp),
];

const PLACE: &str = "a table takes one version, after its name and before its alias";

/// What looks like time travel. Outside a query it may be something else, as in `, ADD at TIMESTAMP`, so an
/// error waits here until sqlparser is seen to have read that far.
pub(super) struct Clause {
    pub(super) tokens: Range<usize>,
    /// Of the last part of the table's name.
    table: Position,
    position: Position,
    pub(super) version: Result<Version>,
}

/// The keywords of the clause that comes next, if one does.
pub(super) fn spelling(cursor: &Cursor) -> Option<&'static str> {
    SPELLINGS.iter().map(|(phrase, _)| *phrase).find(|phrase| cursor.at(phrase))
}

pub(super) fn version(cursor: &mut Cursor) -> Result<Option<Version>> {
    cursor.eat_from(SPELLINGS).map(|rule| rule(cursor)).transpose()
}

/// The one version that can be written to.
pub(super) fn branch(cursor: &mut Cursor) -> Result<Option<Located<String>>> {
    if cursor.eat("AT BRANCH") {
        return ref_name(cursor, "a branch name").map(Some);
    }
    match spelling(cursor) {
        Some(phrase) => Err(cursor
            .unsupported(&format!("changing a table {phrase}"))
            .with_hint("only a branch can change: write AT BRANCH name")),
        None => Ok(None),
    }
}

pub(super) fn ref_name(cursor: &mut Cursor, what: &str) -> Result<Located<String>> {
    let name = cursor.located(|cursor| match cursor.string_at(0) {
        Some(_) => cursor.string(what),
        None => Ok(cursor.ident(what)?.value),
    })?;
    if name.value.is_empty() {
        return Err(SyntaxError::invalid(format!("{what} cannot be empty"), name.position));
    }
    if matches!(cursor.peek(0), Token::Minus | Token::Period | Token::Div) {
        return Err(SyntaxError::syntax(format!("{what} with punctuation needs quotes"), name.position));
    }
    Ok(name)
}

pub(super) fn snapshot_id(cursor: &mut Cursor) -> Result<Argument> {
    if cursor.word(0).is_some() {
        return Err(cursor.expected("a snapshot id"));
    }
    literal(cursor, "a snapshot id")
}

fn id_or_name(cursor: &mut Cursor) -> Result<Version> {
    literal(cursor, "a snapshot id, a branch or a tag").map(Version::Any)
}

/// A number with its sign, a parameter, or a name as a string.
fn literal(cursor: &mut Cursor, what: &str) -> Result<Argument> {
    if matches!(cursor.peek(0), Token::Placeholder(_)) {
        return query::expression(cursor, 1);
    }
    cursor.located(|cursor| match cursor.eat_number() {
        Some(number) => Ok(Expr::value(Value::Number(number, false))),
        None => Ok(Expr::value(Value::SingleQuotedString(ref_name(cursor, what)?.value))),
    })
}

fn timestamp(cursor: &mut Cursor) -> Result<Version> {
    let limit = cursor.distance_to(|ahead| cursor.peek(ahead) == &Token::Comma);
    query::expression(cursor, limit).map(Version::Timestamp)
}

/// Every clause that follows a name where a table may stand. No valid query has those words there with
/// another meaning, which leaves `at`, `version` and `timestamp` free as names.
pub(super) fn find(cursor: &mut Cursor) -> Vec<Clause> {
    let mut clauses = Vec::new();
    while !cursor.at_end() {
        let is_before_table = matches!(cursor.peek(0), Token::Comma | Token::LParen)
            || ["FROM", "JOIN", "USING"].iter().any(|word| cursor.at(word));
        cursor.index += 1;
        if is_before_table {
            let start = cursor.index;
            match clause_after_name(cursor) {
                Some(clause) => clauses.push(clause),
                None => cursor.index = start,
            }
        }
    }
    cursor.index = 0;
    clauses
}

fn clause_after_name(cursor: &mut Cursor) -> Option<Clause> {
    // These can stand before a name and its alias, as in `(SELECT version AS of`.
    let is_keyword = ["SELECT", "FROM", "NOT"].iter().any(|word| cursor.at(word));
    if is_keyword || !matches!(cursor.peek(0), Token::Word(_)) {
        return None;
    }
    let table = cursor.name("a table name").ok()?.parts.pop()?.position;
    let (start, position) = (cursor.index, cursor.position());
    let version = version(cursor).transpose()?;
    Some(Clause { tokens: start..cursor.index, table, position, version })
}

/// Gives each clause to its table in `tree`.
pub(super) fn attach<T: VisitMut>(tree: &mut T, clauses: &[Clause]) -> Result<()> {
    if clauses.is_empty() {
        return Ok(());
    }
    let mut waiting = Waiting(clauses.iter().map(|clause| (clause.table, clause)).collect());
    if let ControlFlow::Break(error) = tree.visit(&mut waiting) {
        return Err(error);
    }
    match waiting.0.into_values().next() {
        Some(clause) => {
            Err(SyntaxError::syntax("time travel needs a table here", clause.position).with_hint(PLACE))
        }
        None => Ok(()),
    }
}

struct Waiting<'a>(BTreeMap<Position, &'a Clause>);

impl VisitorMut for Waiting<'_> {
    type Break = SyntaxError;

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<SyntaxError> {
        if let TableFactor::Table { name, args: None, version, .. } = factor
            && let Some(last) = Name::from(&*name).parts.last()
            && let Some(clause) = self.0.remove(&last.position)
        {
            match clause.version.clone() {
                Ok(found) => *version = Some(to_tree(found)),
                Err(error) => return ControlFlow::Break(error),
            }
        }
        ControlFlow::Continue(())
    }
}

/// sqlparser has no variants for most versions, so the keywords become a prefix of the value. The prefix also
/// keeps the value's position, which not every expression knows.
fn to_tree(version: Version) -> TableVersion {
    let string = |name: Located<String>| Located {
        value: Expr::value(Value::SingleQuotedString(name.value)),
        position: name.position,
    };
    let (keywords, Located { value, position }) = match version {
        Version::Snapshot(id) => ("AT SNAPSHOT", id),
        Version::Timestamp(time) => ("AT TIMESTAMP", time),
        Version::Branch(name) => ("AT BRANCH", string(name)),
        Version::Tag(name) => ("AT TAG", string(name)),
        Version::Any(id_or_name) => ("AT REF", id_or_name),
    };
    let prefix = sql::Ident::with_span(position.span(), keywords);
    TableVersion::Function(Expr::Prefixed { prefix, value: Box::new(value) })
}

/// Removes the time travel from a table of a parsed statement, and returns it. DataFusion ignores a version
/// that is left in place, and reads the current snapshot.
pub fn take_version(factor: &mut TableFactor) -> Option<Version> {
    let TableFactor::Table { version, .. } = factor else { return None };
    let TableVersion::Function(Expr::Prefixed { prefix, value }) = version.take()? else { return None };
    let position = Position::from_span(prefix.span).unwrap_or(Position::START);
    let name = match &*value {
        Expr::Value(literal) => literal.value.clone().into_string().map(|value| Located { value, position }),
        _ => None,
    };
    let argument = Located { value: *value, position };
    Some(match (prefix.value.as_str(), name) {
        ("AT SNAPSHOT", _) => Version::Snapshot(argument),
        ("AT TIMESTAMP", _) => Version::Timestamp(argument),
        ("AT BRANCH", Some(name)) => Version::Branch(name),
        ("AT TAG", Some(name)) => Version::Tag(name),
        _ => Version::Any(argument),
    })
}

/// Adds a hint to a syntax error at a misplaced clause, or just inside one whose first word passed for an
/// alias.
pub(super) fn explain(cursor: &mut Cursor, error: SyntaxError) -> SyntaxError {
    let mut after_clause_word = false;
    cursor.index = 0;
    while !cursor.at_end() {
        let at_clause = spelling(cursor).is_some();
        if Some(cursor.position()) == error.position && (at_clause || after_clause_word) {
            return error.with_hint(PLACE);
        }
        after_clause_word = at_clause;
        cursor.index += 1;
    }
    error
}
