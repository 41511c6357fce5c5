//! How a table lays out its rows: partition fields, sort keys, and the ALTER TABLE actions on them.

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::types;
use crate::ast::{Located, Name, PartitionField, SortColumn, TableChange, Transform};
use crate::error::{Result, SyntaxError};

const PLAIN_TRANSFORMS: &[(&str, Transform)] = &[
    ("IDENTITY", Transform::Identity),
    ("YEAR", Transform::Year),
    ("YEARS", Transform::Year),
    ("MONTH", Transform::Month),
    ("MONTHS", Transform::Month),
    ("DAY", Transform::Day),
    ("DAYS", Transform::Day),
    ("HOUR", Transform::Hour),
    ("HOURS", Transform::Hour),
];

pub(super) fn add_partition_field(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    let field = partition_field(cursor)?;
    let name = cursor.eat("AS").then(|| cursor.ident("a name for the field")).transpose()?;
    Ok(vec![TableChange::AddPartitionField { field, name }])
}

pub(super) fn drop_partition_field(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    Ok(vec![TableChange::DropPartitionField(partition_field(cursor)?)])
}

pub(super) fn replace_partition_field(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    let dropped = drop_partition_field(cursor)?;
    cursor.expect("WITH")?;
    Ok([dropped, add_partition_field(cursor)?].concat())
}

/// Keys without parentheses run to the end of the statement, so any word may name a column.
pub(super) fn set_sort_order(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    let keys = cursor.located(|cursor| match cursor.peek(0) {
        Token::LParen => cursor.parenthesized(sort_column),
        _ => cursor.list(sort_column),
    })?;
    Ok(vec![TableChange::SetSortOrder(keys)])
}

pub(super) fn drop_sort_order(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    Ok(vec![TableChange::SetSortOrder(Located { value: Vec::new(), position: cursor.previous_position() })])
}

pub(super) fn sort_column(cursor: &mut Cursor) -> Result<SortColumn> {
    let PartitionField { transform, column, .. } = partition_field(cursor)?;
    let descending = cursor.eat_from(&[("ASC", false), ("DESC", true)]).unwrap_or(false);
    let nulls_first = cursor.eat_from(&[("NULLS FIRST", true), ("NULLS LAST", false)]).unwrap_or(!descending);
    Ok(SortColumn { transform, column, descending, nulls_first })
}

pub(super) fn partition_field(cursor: &mut Cursor) -> Result<PartitionField> {
    let position = cursor.position();
    let (transform, column) = match cursor.word(0).filter(|_| cursor.peek(1) == &Token::LParen) {
        None => (Transform::Identity, cursor.name("a column or a transform")?),
        Some(word) => {
            let known = ["YEAR", "MONTH", "DAY", "HOUR", "BUCKET", "TRUNCATE", "IDENTITY"];
            let unknown =
                SyntaxError::syntax(format!("unknown transform {word}"), position).suggesting(word, &known);
            transform_call(cursor)?.ok_or(unknown)?
        }
    };
    Ok(PartitionField { transform, column, position })
}

fn transform_call(cursor: &mut Cursor) -> Result<Option<(Transform, Name)>> {
    let call = if let Some(transform) = cursor.eat_from(PLAIN_TRANSFORMS) {
        cursor.expect_token(&Token::LParen)?;
        (transform, cursor.name("a column name")?)
    } else if cursor.eat("BUCKET") {
        sized_arguments(cursor, "the number of buckets", Transform::Bucket)?
    } else if cursor.eat("TRUNCATE") {
        sized_arguments(cursor, "the width", Transform::Truncate)?
    } else {
        return Ok(None);
    };
    cursor.expect_token(&Token::RParen)?;
    Ok(Some(call))
}

/// Spark and Dremio put the number first, Trino the column.
fn sized_arguments(
    cursor: &mut Cursor,
    what: &str,
    transform: fn(u32) -> Transform,
) -> Result<(Transform, Name)> {
    cursor.expect_token(&Token::LParen)?;
    if matches!(cursor.peek(0), Token::Word(_)) {
        let column = cursor.name("a column name")?;
        cursor.expect_token(&Token::Comma)?;
        return Ok((transform(cursor.integer(what, 1, types::MAX_LENGTH)?), column));
    }
    let size = cursor.integer(what, 1, types::MAX_LENGTH)?;
    cursor.expect_token(&Token::Comma)?;
    Ok((transform(size), cursor.name("a column name")?))
}
