//! Pieces of the dialect that arrive inside a string: an argument of a procedure, or a table's property.
//! Positions are relative to that string.

use sqlparser::ast::{Expr, Query};
use sqlparser::tokenizer::{Token, Word};

use super::cursor::Cursor;
use super::options::eat_spelling;
use super::{layout, query};
use crate::ast::{Name, Strategy};
use crate::error::Result;

/// Parses a name that was given as a string, such as the argument of `table_history('sales."Orders"')`.
pub fn parse_name(text: &str) -> Result<Name> {
    whole(text, "name", |cursor| cursor.name("a name"))
}

/// Parses Spark's `where => '...'`. As in Spark, double quotes make a string and back quotes a name.
pub fn parse_expression(text: &str) -> Result<Expr> {
    whole(text, "expression", |cursor| {
        quote_like_spark(cursor);
        Ok(query::expression(cursor, usize::MAX)?.value)
    })
}

/// Parses the query of a view, whose quotes may be Spark's.
pub fn parse_view(text: &str, is_spark: bool) -> Result<Box<Query>> {
    whole(text, "query", |cursor| {
        if is_spark {
            quote_like_spark(cursor);
        }
        query::query(cursor)
    })
}

fn quote_like_spark(cursor: &mut Cursor) {
    for ahead in 0.. {
        match cursor.peek(ahead) {
            Token::EOF => break,
            Token::Word(Word { value, quote_style: Some('"'), .. }) => {
                cursor.replace(ahead, Token::SingleQuotedString(value.clone()));
            }
            _ => {}
        }
    }
}

/// Parses Spark's `sort_order`: `a DESC NULLS LAST, bucket(4, b)`, or `zorder(a, b)`.
pub fn parse_sort_order(text: &str) -> Result<Strategy> {
    whole(text, "sort order", |cursor| {
        if cursor.peek(1) == &Token::LParen && cursor.eat("ZORDER") {
            return zorder(cursor);
        }
        cursor.list(layout::sort_column).map(Strategy::Sort)
    })
}

/// Parses the property `compaction.strategy`: `binpack`, `sort`, `sort(a DESC, b)` or `zorder(a, b)`.
pub fn parse_strategy(text: &str) -> Result<Strategy> {
    whole(text, "strategy", |cursor| {
        if cursor.eat("BINPACK") || eat_spelling(cursor, "BIN_PACK") {
            Ok(Strategy::BinPack)
        } else if cursor.eat("ZORDER") {
            zorder(cursor)
        } else if !cursor.eat("SORT") {
            Err(cursor.expected("binpack, sort, sort(columns) or zorder(columns)"))
        } else if cursor.at_end() {
            Ok(Strategy::Sort(Vec::new()))
        } else {
            cursor.parenthesized(layout::sort_column).map(Strategy::Sort)
        }
    })
}

fn zorder(cursor: &mut Cursor) -> Result<Strategy> {
    cursor.parenthesized(|cursor| cursor.name("a column name")).map(Strategy::ZOrder)
}

fn whole<T>(text: &str, what: &str, read: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    let mut cursor = Cursor::new(text)?;
    let value = read(&mut cursor)?;
    if cursor.at_end() { Ok(value) } else { Err(cursor.expected(&format!("the end of the {what}"))) }
}
