//! A recursive-descent parser for statements. Queries and expressions are handed to sqlparser.

mod alter;
mod create;
mod cursor;
mod maintenance;
mod query;
mod session;
mod types;

use sqlparser::tokenizer::Token;

use self::cursor::Cursor;
use crate::ast::{Name, Statement};
use crate::error::{ErrorKind, Result, SyntaxError};

type Rule = fn(&mut Cursor) -> Result<Statement>;

/// Each rule starts after its keyword.
const STATEMENTS: &[(&str, Rule)] = &[
    ("ABORT", session::rollback),
    ("ALTER", alter::alter),
    ("BEGIN", session::begin),
    ("COMMIT", session::commit),
    ("CREATE", create::create),
    ("DEALLOCATE", session::deallocate),
    ("DESC", session::describe),
    ("DESCRIBE", session::describe),
    ("DISCARD", session::discard),
    ("DROP", create::drop),
    ("END", session::commit),
    ("EXPLAIN", explain),
    ("INSERT", query::insert),
    ("OPTIMIZE", maintenance::optimize),
    ("RESET", session::reset),
    ("ROLLBACK", session::rollback),
    ("SET", session::set),
    ("SHOW", session::show),
    ("START TRANSACTION", session::begin),
    ("USE", session::use_name),
    ("VACUUM", maintenance::vacuum),
];

#[rustfmt::skip]
const UNSUPPORTED: &[&str] = &[
    "ANALYZE", "ASSERT", "CALL", "CHECK TABLE", "CLOSE", "COMMENT ON", "COPY INTO", "COPY", "DECLARE",
    "DELETE", "DO", "EXECUTE", "FETCH", "GRANT", "LISTEN", "LOCK", "MAINTAIN", "MERGE", "MOVE", "NOTIFY",
    "PREPARE", "REFRESH", "RELEASE", "REPLACE TABLE", "REVOKE", "ROLLBACK TABLE", "SAVEPOINT", "TRUNCATE",
    "UNLISTEN", "UPDATE",
];

/// Parses one statement, with or without its semicolon. Positions are relative to `text`.
pub fn parse(text: &str) -> Result<Statement> {
    let mut cursor = Cursor::new(text)?;
    let parsed = statement(&mut cursor).and_then(|statement| cursor.expect_end().map(|()| statement));
    parsed.map_err(|error| match error.kind {
        ErrorKind::Syntax => query::find_time_travel(&mut cursor).unwrap_or(error),
        _ => error,
    })
}

/// Parses a name that was given as a string, such as the argument of `table_history('sales."Orders"')`.
pub fn parse_name(text: &str) -> Result<Name> {
    let mut cursor = Cursor::new(text)?;
    let name = cursor.name("a name")?;
    if cursor.at_end() { Ok(name) } else { Err(cursor.expected("the end of the name")) }
}

fn statement(cursor: &mut Cursor) -> Result<Statement> {
    cursor.refuse("", UNSUPPORTED)?;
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
