//! Column definitions and types, in their Postgres, Spark and Dremio spellings.

use std::collections::HashSet;

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, given_twice, set_once};
use super::query;
use crate::ast::{Argument, Column, ColumnType, Ident};
use crate::error::{ErrorKind, Result, SyntaxError};
use crate::limits::MAX_NESTING;

/// Iceberg stores lengths, widths and counts as signed 32-bit numbers.
pub(super) const MAX_LENGTH: u32 = i32::MAX as u32;

/// The types without arguments. A spelling stands before any that it starts with.
#[rustfmt::skip]
const PLAIN: &[(&[&str], ColumnType)] = &[
    (&["BOOLEAN", "BOOL"], ColumnType::Boolean),
    (&["INT", "INTEGER", "INT4", "SMALLINT", "INT2", "SHORT", "TINYINT", "BYTE"], ColumnType::Int),
    (&["BIGINT", "LONG", "INT8"], ColumnType::Long),
    (&["REAL", "FLOAT4"], ColumnType::Float),
    (&["DOUBLE PRECISION", "DOUBLE", "FLOAT8"], ColumnType::Double),
    (&["DATE"], ColumnType::Date),
    (&["UUID"], ColumnType::Uuid),
    (&["STRING", "TEXT"], ColumnType::String),
    (&["BYTEA", "BLOB"], ColumnType::Binary),
    (&["TIMESTAMP_NTZ"], ColumnType::Timestamp),
    (&["TIMESTAMP_LTZ"], ColumnType::Timestamptz),
    (&["TIMESTAMP_NS"], ColumnType::TimestampNs),
    (&["TIMESTAMPTZ_NS"], ColumnType::TimestamptzNs),
];

/// Reads what follows the type's name. The number is how many types enclose this one.
type Rule = fn(&mut Cursor, usize) -> Result<ColumnType>;

#[rustfmt::skip]
const WITH_ARGUMENTS: &[(&[&str], Rule)] = &[
    (&["VARCHAR", "CHARACTER VARYING", "CHARACTER", "CHAR"], |cursor, _| length(cursor).map(|_| ColumnType::String)),
    (&["VARBINARY", "BINARY VARYING"], |cursor, _| length(cursor).map(|_| ColumnType::Binary)),
    (&["BINARY"], |cursor, _| Ok(length(cursor)?.map_or(ColumnType::Binary, ColumnType::Fixed))),
    (&["FIXED"], fixed),
    (&["FLOAT"], float),
    (&["DECIMAL", "NUMERIC", "DEC"], decimal),
    (&["TIME"], time),
    (&["TIMESTAMP"], timestamp),
    (&["TIMESTAMPTZ"], |cursor, _| Ok(timestamp_type(has_nanoseconds(cursor)?, true))),
    (&["ARRAY", "LIST"], list),
    (&["MAP"], map),
    (&["STRUCT", "ROW"], structure),
];

#[rustfmt::skip]
const UNSUPPORTED: &[&str] = &[
    "TIMETZ", "INTERVAL", "VARIANT", "GEOMETRY", "GEOGRAPHY", "UNKNOWN", "JSON", "JSONB", "SERIAL",
    "BIGSERIAL",
];

#[rustfmt::skip]
const CONSTRAINTS: &[&str] = &[
    "PRIMARY KEY", "UNIQUE", "CHECK", "REFERENCES", "CONSTRAINT", "GENERATED", "COLLATE", "AUTO_INCREMENT",
];

pub(super) fn column_type(cursor: &mut Cursor) -> Result<ColumnType> {
    nested_type(cursor, 0)
}

/// What follows a column's name.
pub(super) fn column(cursor: &mut Cursor, name: Ident) -> Result<Column> {
    field(cursor, name, 0)
}

pub(super) fn check_distinct(columns: &[Column]) -> Result<()> {
    let mut seen = HashSet::new();
    match columns.iter().find(|column| !seen.insert(&column.name.value)) {
        Some(Column { name, .. }) => Err(SyntaxError {
            kind: ErrorKind::DuplicateColumn,
            ..given_twice(&format!("column {name}"), name.position)
        }),
        None => Ok(()),
    }
}

pub(super) fn refuse_constraint(cursor: &Cursor) -> Result<()> {
    cursor.refuse("a column with", CONSTRAINTS)
}

fn field(cursor: &mut Cursor, name: Ident, depth: usize) -> Result<Column> {
    let data_type = nested_type(cursor, depth)?;
    let (mut required, mut default, mut comment) = (None, None, None);
    loop {
        refuse_constraint(cursor)?;
        let position = cursor.position();
        if let Some(value) = cursor.eat_from(&[("NOT NULL", true), ("NULL", false)]) {
            set_once(&mut required, value, "NULL or NOT NULL", position)?;
        } else if cursor.eat("DEFAULT") {
            set_once(&mut default, default_value(cursor, depth)?, "DEFAULT", position)?;
        } else if cursor.eat("COMMENT") {
            set_once(&mut comment, cursor.string("a comment")?, "COMMENT", position)?;
        } else {
            return Ok(Column { name, data_type, required: required.unwrap_or(false), default, comment });
        }
    }
}

/// Ends before a NOT NULL, or the `>` of an enclosing type, both of which sqlparser would take for operators.
pub(super) fn default_value(cursor: &mut Cursor, depth: usize) -> Result<Argument> {
    let limit = cursor.distance_to(|ahead| {
        let is_constraint = cursor.has(ahead, "NOT NULL") && !(ahead > 0 && cursor.has(ahead - 1, "IS"));
        is_constraint || (depth > 0 && matches!(cursor.peek(ahead), Token::Gt | Token::ShiftRight))
    });
    query::expression(cursor, limit)
}

fn nested_type(cursor: &mut Cursor, mut depth: usize) -> Result<ColumnType> {
    let check = |cursor: &Cursor, depth| {
        if depth > MAX_NESTING { Err(SyntaxError::too_deep(cursor.position())) } else { Ok(()) }
    };
    check(cursor, depth)?;
    let mut data_type = named_type(cursor, depth)?;
    while cursor.eat_token(&Token::LBracket) {
        depth += 1;
        check(cursor, depth)?;
        cursor.expect_token(&Token::RBracket)?;
        data_type = ColumnType::List(Box::new(data_type));
    }
    Ok(data_type)
}

fn named_type(cursor: &mut Cursor, depth: usize) -> Result<ColumnType> {
    cursor.refuse("the column type", UNSUPPORTED)?;
    if let Some((_, data_type)) = PLAIN.iter().find(|(spellings, _)| cursor.eat_any(spellings)) {
        return Ok(data_type.clone());
    }
    if let Some((_, rule)) = WITH_ARGUMENTS.iter().find(|(spellings, _)| cursor.eat_any(spellings)) {
        return rule(cursor, depth);
    }
    let Some(word) = cursor.word(0) else { return Err(cursor.expected("a type")) };
    let spellings = PLAIN.iter().map(|row| row.0).chain(WITH_ARGUMENTS.iter().map(|row| row.0));
    let known: Vec<&str> = spellings.flatten().copied().collect();
    Err(SyntaxError::syntax(format!("unknown type {word}"), cursor.position()).suggesting(word, &known))
}

fn argument(cursor: &mut Cursor, what: &str, min: u32, max: u32) -> Result<Option<u32>> {
    if !cursor.eat_token(&Token::LParen) {
        return Ok(None);
    }
    let value = cursor.integer(what, min, max)?;
    cursor.expect_token(&Token::RParen)?;
    Ok(Some(value))
}

fn length(cursor: &mut Cursor) -> Result<Option<u32>> {
    argument(cursor, "the length", 1, MAX_LENGTH)
}

fn fixed(cursor: &mut Cursor, _: usize) -> Result<ColumnType> {
    length(cursor)?.map(ColumnType::Fixed).ok_or_else(|| cursor.expected("a length, as in FIXED(16)"))
}

fn float(cursor: &mut Cursor, _: usize) -> Result<ColumnType> {
    let bits = argument(cursor, "the precision", 1, f64::MANTISSA_DIGITS)?;
    Ok(if bits.is_some_and(|bits| bits > f32::MANTISSA_DIGITS) {
        ColumnType::Double
    } else {
        ColumnType::Float
    })
}

fn decimal(cursor: &mut Cursor, _: usize) -> Result<ColumnType> {
    if !cursor.eat_token(&Token::LParen) {
        // What CAST(x AS DECIMAL) gives, so that the word means one thing.
        return Ok(ColumnType::Decimal { precision: 38, scale: 10 });
    }
    let precision = cursor.integer("the precision", 1, 38)?;
    let scale = if cursor.eat_token(&Token::Comma) { cursor.integer("the scale", 0, precision)? } else { 0 };
    cursor.expect_token(&Token::RParen)?;
    Ok(ColumnType::Decimal { precision, scale })
}

/// Reads the digits of a second. Microseconds hold any number up to six.
fn has_nanoseconds(cursor: &mut Cursor) -> Result<bool> {
    let finer = cursor.unsupported("a time finer than nanoseconds");
    match argument(cursor, "the precision", 0, 12)? {
        Some(10..) => Err(finer),
        digits => Ok(digits > Some(6)),
    }
}

fn time(cursor: &mut Cursor, _: usize) -> Result<ColumnType> {
    let finer = cursor.unsupported("a TIME finer than microseconds");
    if has_nanoseconds(cursor)? {
        return Err(finer);
    }
    cursor.refuse("the column type TIME", &["WITH TIME ZONE"])?;
    cursor.eat("WITHOUT TIME ZONE");
    Ok(ColumnType::Time)
}

fn timestamp(cursor: &mut Cursor, _: usize) -> Result<ColumnType> {
    let nanoseconds = has_nanoseconds(cursor)?;
    let zones = [("WITH TIME ZONE", true), ("WITH LOCAL TIME ZONE", true), ("WITHOUT TIME ZONE", false)];
    Ok(timestamp_type(nanoseconds, cursor.eat_from(&zones).unwrap_or(false)))
}

fn timestamp_type(nanoseconds: bool, with_zone: bool) -> ColumnType {
    match (nanoseconds, with_zone) {
        (false, false) => ColumnType::Timestamp,
        (false, true) => ColumnType::Timestamptz,
        (true, false) => ColumnType::TimestampNs,
        (true, true) => ColumnType::TimestamptzNs,
    }
}

/// The arguments of a nested type, in angle brackets or in parentheses.
fn bracketed<T>(cursor: &mut Cursor, read: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    let closer = if cursor.eat_token(&Token::LParen) {
        Token::RParen
    } else {
        cursor.expect_token(&Token::Lt)?;
        Token::Gt
    };
    let inner = read(cursor)?;
    cursor.refuse("a list element or map value with", &["NOT NULL"])?;
    cursor.split_shift();
    cursor.expect_token(&closer)?;
    Ok(inner)
}

fn list(cursor: &mut Cursor, depth: usize) -> Result<ColumnType> {
    bracketed(cursor, |cursor| Ok(ColumnType::List(Box::new(nested_type(cursor, depth + 1)?))))
}

fn map(cursor: &mut Cursor, depth: usize) -> Result<ColumnType> {
    bracketed(cursor, |cursor| {
        let key = Box::new(nested_type(cursor, depth + 1)?);
        cursor.expect_token(&Token::Comma)?;
        Ok(ColumnType::Map { key, value: Box::new(nested_type(cursor, depth + 1)?) })
    })
}

fn structure(cursor: &mut Cursor, depth: usize) -> Result<ColumnType> {
    let fields = bracketed(cursor, |cursor| {
        cursor.list(|cursor| {
            let name = cursor.ident("a field name")?;
            cursor.eat_token(&Token::Colon);
            field(cursor, name, depth + 1)
        })
    })?;
    check_distinct(&fields)?;
    Ok(ColumnType::Struct(fields))
}
