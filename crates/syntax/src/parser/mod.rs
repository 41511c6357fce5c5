//! A recursive-descent parser for statements. Queries and expressions are handed to sqlparser.

mod alter;
mod call;
mod create;
mod cursor;
mod embedded;
mod layout;
mod load;
mod maintenance;
mod merge;
mod optimize;
mod options;
mod query;
mod refs;
mod rows;
mod session;
mod transfer;
mod travel;
mod types;

use sqlparser::tokenizer::Token;

use self::cursor::Cursor;
pub use self::embedded::{parse_expression, parse_name, parse_sort_order, parse_strategy, parse_view};
pub use self::load::file_option;
pub use self::travel::take_version;
use crate::ast::{SavepointAction, Statement};
use crate::error::{ErrorKind, Result, SyntaxError};

type Rule = fn(&mut Cursor) -> Result<Statement>;

/// Each rule starts after its keywords. A phrase stands before any that it starts with.
const STATEMENTS: &[(&str, Rule)] = &[
    ("ABORT", session::rollback),
    ("ALTER", alter::alter),
    ("ASSERT", transfer::assert),
    ("BEGIN", session::begin),
    ("CALL", call::call),
    ("CHECK TABLE", maintenance::check_table),
    ("CLOSE", transfer::close),
    ("COMMIT", session::commit),
    ("COPY INTO", load::copy_into),
    ("COPY", transfer::copy),
    ("CREATE INDEX", create::index),
    ("CREATE", create::create),
    ("DEALLOCATE", session::deallocate),
    ("DECLARE", transfer::declare),
    ("DELETE", |cursor| rows::delete(cursor, None)),
    ("DESC", session::describe),
    ("DESCRIBE", session::describe),
    ("DISCARD", session::discard),
    ("DROP", create::drop),
    ("END", session::commit),
    ("EXPLAIN", explain),
    ("FETCH", |cursor| transfer::fetch(cursor, false)),
    ("INSERT", |cursor| rows::insert(cursor, None)),
    ("MERGE", |cursor| merge::merge(cursor, None)),
    ("MOVE", |cursor| transfer::fetch(cursor, true)),
    ("OPTIMIZE", optimize::optimize),
    ("RELEASE", |cursor| session::savepoint(cursor, SavepointAction::Release)),
    ("RESET", session::reset),
    ("ROLLBACK TABLE", maintenance::rollback_table),
    ("ROLLBACK", session::rollback),
    ("SAVEPOINT", |cursor| session::savepoint(cursor, SavepointAction::Set)),
    ("SET", session::set),
    ("SHOW", session::show),
    ("START TRANSACTION", session::begin),
    ("TRUNCATE", rows::truncate),
    ("UNLISTEN", session::unlisten),
    ("UPDATE", |cursor| rows::update(cursor, None)),
    ("USE", session::use_name),
    ("VACUUM", maintenance::vacuum),
];

#[rustfmt::skip]
const UNSUPPORTED: &[&str] = &[
    "ANALYZE", "COMMENT ON", "DO", "EXECUTE", "GRANT", "LISTEN", "LOCK", "MAINTAIN", "NOTIFY",
    "PREPARE", "REFRESH", "REVOKE",
];

/// Parses one statement, with or without its semicolon. Positions are relative to `text`.
pub fn parse(text: &str) -> Result<Statement> {
    let mut cursor = Cursor::new(text)?;
    let parsed = statement(&mut cursor).and_then(|statement| cursor.expect_end().map(|()| statement));
    parsed.map_err(|error| match error.kind {
        ErrorKind::Syntax if error.hint.is_none() => travel::explain(&mut cursor, error),
        _ => error,
    })
}

fn statement(cursor: &mut Cursor) -> Result<Statement> {
    cursor.refuse("", UNSUPPORTED)?;
    cursor
        .refuse("", &["REPLACE TABLE"])
        .map_err(|error| error.with_hint("write CREATE OR REPLACE TABLE"))?;
    if rows::at_with(cursor) {
        return rows::with(cursor);
    }
    if let Some(rule) = cursor.eat_from(STATEMENTS) {
        return rule(cursor);
    }
    if query::starts_at(cursor, 0) {
        return query::query(cursor).map(Statement::Query);
    }
    let error = cursor.expected("a statement");
    let known: Vec<&str> = STATEMENTS.iter().map(|(word, _)| *word).chain(query::FIRST_WORDS).collect();
    Err(match cursor.word(0) {
        Some(word) => error.suggesting(word, &known),
        None => error,
    })
}

fn explain(cursor: &mut Cursor) -> Result<Statement> {
    let (mut analyze, mut verbose) = (false, false);
    let mut option = |cursor: &mut Cursor| {
        cursor.refuse("EXPLAIN", &["FORMAT", "COSTS", "BUFFERS", "TIMING", "EXTENDED", "FORMATTED"])?;
        let flag = match cursor.eat_from(&[("ANALYZE", true), ("ANALYSE", true), ("VERBOSE", false)]) {
            Some(true) => &mut analyze,
            Some(false) => &mut verbose,
            None => return Ok(false),
        };
        *flag = cursor
            .eat_from(&[("TRUE", true), ("ON", true), ("FALSE", false), ("OFF", false)])
            .unwrap_or(true);
        Ok::<_, SyntaxError>(true)
    };
    if cursor.peek(0) == &Token::LParen && !query::starts_at(cursor, 0) {
        cursor.parenthesized(|cursor| {
            if option(cursor)? { Ok(()) } else { Err(cursor.expected("ANALYZE or VERBOSE")) }
        })?;
    } else {
        while option(cursor)? {}
        cursor.eat("PLAN FOR");
    }
    cursor.refuse("EXPLAIN of", &["EXPLAIN"])?;
    Ok(Statement::Explain { analyze, verbose, inner: Box::new(statement(cursor)?) })
}
