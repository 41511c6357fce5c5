//! The actions of ALTER TABLE on branches and tags, in Spark's syntax. Each starts after its verb.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, set_once};
use super::{travel, types};
use crate::ast::{Located, RefKind, RefMode, SetRef, TableChange, Version};
use crate::error::{Result, SyntaxError};

const MINUTE: i64 = 60_000;

#[rustfmt::skip]
const UNITS: &[(&str, i64)] = &[
    ("DAYS", 24 * 60 * MINUTE), ("DAY", 24 * 60 * MINUTE),
    ("HOURS", 60 * MINUTE), ("HOUR", 60 * MINUTE),
    ("MINUTES", MINUTE), ("MINUTE", MINUTE),
];

pub(super) fn set(cursor: &mut Cursor, mut mode: RefMode) -> Result<Vec<TableChange>> {
    let kinds = [("BRANCH", RefKind::Branch), ("TAG", RefKind::Tag)];
    let kind = cursor.eat_from(&kinds).ok_or_else(|| cursor.expected("BRANCH or TAG"))?;
    let position = cursor.position();
    if cursor.eat("IF NOT EXISTS") {
        if mode != RefMode::Create {
            return Err(SyntaxError::syntax("REPLACE cannot be combined with IF NOT EXISTS", position));
        }
        mode = RefMode::CreateIfNotExists;
    }
    let name = name(cursor, kind)?;
    let (mut version, mut max_ref_age, mut retention) = (None, None, None);
    loop {
        let position = cursor.position();
        if let Some(found) = starting_point(cursor)? {
            set_once(&mut version, found, "a version", position)?;
        } else if cursor.eat("RETAIN") {
            set_once(&mut max_ref_age, duration(cursor)?, "RETAIN", position)?;
        } else if cursor.eat("WITH SNAPSHOT RETENTION") {
            if kind == RefKind::Tag {
                return Err(SyntaxError::syntax("only a branch has a snapshot retention", position)
                    .with_hint("RETAIN n DAYS limits the life of a tag"));
            }
            set_once(&mut retention, snapshot_retention(cursor)?, "WITH SNAPSHOT RETENTION", position)?;
        } else {
            break;
        }
    }
    let (min_snapshots, max_snapshot_age) = retention.unwrap_or_default();
    let change = SetRef { kind, mode, name, version, max_ref_age, min_snapshots, max_snapshot_age };
    Ok(vec![TableChange::SetRef(Box::new(change))])
}

/// Starts after BRANCH or TAG, without which DROP is about a column.
pub(super) fn drop(cursor: &mut Cursor, kind: RefKind) -> Result<Vec<TableChange>> {
    let if_exists = cursor.eat("IF EXISTS");
    Ok(vec![TableChange::DropRef { kind, name: name(cursor, kind)?, if_exists }])
}

fn name(cursor: &mut Cursor, kind: RefKind) -> Result<Located<String>> {
    travel::ref_name(cursor, if kind == RefKind::Branch { "a branch name" } else { "a tag name" })
}

fn starting_point(cursor: &mut Cursor) -> Result<Option<Version>> {
    if cursor.eat("AS OF VERSION") {
        return Ok(Some(Version::Snapshot(travel::snapshot_id(cursor)?)));
    }
    travel::version(cursor)
}

fn snapshot_retention(cursor: &mut Cursor) -> Result<(Option<i32>, Option<i64>)> {
    let (mut count, mut age) = (None, None);
    while (count, age) == (None, None) || matches!(cursor.peek(0), Token::Number(..)) {
        let position = cursor.position();
        if cursor.has(1, "SNAPSHOTS") || cursor.has(1, "SNAPSHOT") {
            let number = cursor.integer("the number of snapshots", 1, types::MAX_LENGTH)?;
            cursor.index += 1;
            set_once(&mut count, number as i32, "a number of snapshots", position)?;
        } else {
            set_once(&mut age, duration(cursor)?, "an age", position)?;
        }
    }
    Ok((count, age))
}

/// In milliseconds. The largest number of days still fits.
fn duration(cursor: &mut Cursor) -> Result<i64> {
    let number = cursor.integer("the time to retain", 1, types::MAX_LENGTH)?;
    let unit = cursor.eat_from(UNITS).ok_or_else(|| cursor.expected("DAYS, HOURS or MINUTES"))?;
    Ok(i64::from(number) * unit)
}
