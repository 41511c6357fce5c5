//! COPY INTO, and the options of everything that reads or writes a user's files.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, given_twice};
use super::options::eat_spelling;
use super::{query, rows};
use crate::Position;
use crate::ast::{Argument, CopyIn, CopySource, FileOption, Ident, Statement};
use crate::error::{Result, SyntaxError};

/// Dremio's names, then ours.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "FILES", "REGEX", "FILE_FORMAT", "FIELD_DELIMITER", "QUOTE_CHAR", "ESCAPE_CHAR", "EXTRACT_HEADER", "SKIP_LINES", "NULL_IF",
    "EMPTY_AS_NULL", "TRIM_SPACE", "DATE_FORMAT", "TIME_FORMAT", "TIMESTAMP_FORMAT", "ON_ERROR",
    "DECIMAL_SEPARATOR", "ENCODING", "KEEP_BLANK_ROWS", "EVOLVE_SCHEMA", "ALL_TEXT",
];
/// Postgres's and DuckDB's names.
#[rustfmt::skip]
const SYNONYMS: &[(&str, &str)] = &[
    ("FORMAT", "FILE_FORMAT"), ("DELIMITER", "FIELD_DELIMITER"), ("DELIM", "FIELD_DELIMITER"), ("SEP", "FIELD_DELIMITER"),
    ("QUOTE", "QUOTE_CHAR"), ("ESCAPE", "ESCAPE_CHAR"), ("HEADER", "EXTRACT_HEADER"), ("SKIP", "SKIP_LINES"), ("NULL", "NULL_IF"),
    ("ALL_VARCHAR", "ALL_TEXT"),
];
const SWITCHES: &[&str] =
    &["EXTRACT_HEADER", "EMPTY_AS_NULL", "TRIM_SPACE", "KEEP_BLANK_ROWS", "EVOLVE_SCHEMA", "ALL_TEXT"];
const LISTS: &[&str] = &["FILES", "NULL_IF"];

fn spellings() -> impl Iterator<Item = (&'static str, &'static str)> {
    NAMES.iter().map(|name| (*name, *name)).chain(SYNONYMS.iter().copied())
}

/// Adds an option that was not written in a statement's own syntax. `name` may be in any case, with hyphens.
pub fn file_option(
    given: &mut Vec<FileOption>,
    name: &str,
    values: Vec<String>,
    position: Position,
) -> Result<()> {
    let written = name.to_uppercase().replace('-', "_");
    let unknown =
        || SyntaxError::invalid(format!("there is no option {name}"), position).suggesting(&written, NAMES);
    let (_, name) = spellings().find(|(spelling, _)| *spelling == written).ok_or_else(unknown)?;
    match given.iter_mut().find(|option| option.name == name) {
        Some(list) if LISTS.contains(&name) => list.values.extend(values),
        Some(_) => return Err(given_twice(name, position)),
        None if values.len() == 1
            || LISTS.contains(&name)
            || (values.is_empty() && SWITCHES.contains(&name)) =>
        {
            given.push(FileOption { name, values, position })
        }
        None => return Err(SyntaxError::invalid(format!("{name} takes one value"), position)),
    }
    Ok(())
}

pub(super) fn option(cursor: &mut Cursor, given: &mut Vec<FileOption>) -> Result<()> {
    let position = cursor.position();
    let Some((_, name)) = spellings().find(|(spelling, _)| eat_spelling(cursor, spelling)) else {
        return file_option(
            given,
            cursor.word(0).ok_or_else(|| cursor.expected("an option"))?,
            Vec::new(),
            position,
        );
    };
    let has_sign = cursor.eat_token(&Token::Eq) || cursor.eat_token(&Token::RArrow);
    let is_valued = has_sign
        || cursor.string_at(0).is_some()
        || ["TRUE", "FALSE", "ON", "OFF"].iter().any(|word| cursor.at(word));
    let value = |cursor: &mut Cursor| cursor.text(&format!("a value for {name}"));
    let values = match cursor.peek(0) {
        _ if SWITCHES.contains(&name) && !is_valued => Vec::new(),
        Token::LParen => cursor.parenthesized(value)?,
        _ => vec![value(cursor)?],
    };
    file_option(given, name, values, position)
}

/// To the end of the statement, in any order, with or without parentheses.
pub(super) fn options(cursor: &mut Cursor) -> Result<Vec<FileOption>> {
    let mut given = Vec::new();
    cursor.eat("WITH");
    while !cursor.at_end() {
        let one = |cursor: &mut Cursor| option(cursor, &mut given);
        if cursor.peek(0) == &Token::LParen { cursor.parenthesized(one) } else { cursor.list(one) }?;
    }
    Ok(given)
}

/// One token, since options in parentheses may follow.
pub(super) fn path(cursor: &mut Cursor) -> Result<Argument> {
    match cursor.string_at(0).is_some() || matches!(cursor.peek(0), Token::Placeholder(_)) {
        true => query::expression(cursor, 1),
        false => Err(cursor.expected("a path in single quotes")),
    }
}

pub(super) fn columns(cursor: &mut Cursor) -> Result<Vec<Ident>> {
    match cursor.peek(0) {
        Token::LParen => cursor.parenthesized(|cursor| cursor.ident("a column name")),
        _ => Ok(Vec::new()),
    }
}

pub(super) fn copy_into(cursor: &mut Cursor) -> Result<Statement> {
    let (target, columns) = (rows::target(cursor)?, columns(cursor)?);
    cursor.expect("FROM")?;
    let source = CopySource::Files(path(cursor)?.into());
    Ok(Statement::CopyIn(CopyIn { target, columns, source, options: options(cursor)? }.into()))
}
