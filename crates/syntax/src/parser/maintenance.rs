//! OPTIMIZE and VACUUM. Clauses come in any order, and options with or without parentheses.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, given_twice, set_once};
use super::query;
use crate::ast::{Argument, FileFilter, FilterKind, Optimize, OptimizeOptions, Statement, Vacuum};
use crate::error::{Result, SyntaxError};

const OPTIMIZE_OPTIONS: [&str; 6] = [
    "TARGET_FILE_SIZE_MB",
    "MIN_FILE_SIZE_MB",
    "MAX_FILE_SIZE_MB",
    "MIN_INPUT_FILES",
    "MAX_BYTES",
    "MAX_FILES",
];
const UNSUPPORTED_OPTIONS: [&str; 2] = ["MAX_DURATION", "MIN_PARTITION_IDLE"];
const VACUUM_OPTIONS: [&str; 2] = ["OLDER_THAN", "RETAIN_LAST"];

#[rustfmt::skip]
const UNSUPPORTED_OPTIMIZE: &[&str] = &[
    "USING SORT", "USING ZORDER", "ZORDER BY", "SORT BY", "REWRITE MANIFESTS", "REWRITE DELETES",
];

pub(super) fn optimize(cursor: &mut Cursor) -> Result<Statement> {
    cursor.eat("TABLE");
    let table = cursor.name("a table name")?;
    let mut filter = None;
    let mut values = [const { None }; OPTIMIZE_OPTIONS.len()];
    let mut flags = [("REWRITE DATA", false), ("USING BIN_PACK", false), ("DRY RUN", false)];
    while !cursor.at_end() {
        cursor.refuse("OPTIMIZE ...", UNSUPPORTED_OPTIMIZE)?;
        let position = cursor.position();
        let filters = [("FOR PARTITIONS", FilterKind::ForPartitions), ("WHERE", FilterKind::Where)];
        if let Some(kind) = cursor.eat_from(&filters) {
            let predicate = expression(cursor)?;
            set_once(&mut filter, FileFilter { kind, predicate }, "a filter", position)?;
        } else if !flag(cursor, &mut flags)? {
            let clauses = ["REWRITE DATA", "USING BIN_PACK", "FOR PARTITIONS", "WHERE", "DRY RUN"];
            options(cursor, "OPTIMIZE", &OPTIMIZE_OPTIONS, &mut values, &clauses)?;
        }
    }
    let [target_file_size_mb, min_file_size_mb, max_file_size_mb, min_input_files, max_bytes, max_files] =
        values;
    let options = OptimizeOptions {
        target_file_size_mb,
        min_file_size_mb,
        max_file_size_mb,
        min_input_files,
        max_bytes,
        max_files,
    };
    let [_, (_, bin_pack), (_, dry_run)] = flags;
    Ok(Statement::Optimize(Box::new(Optimize { table, filter, options, bin_pack, dry_run })))
}

pub(super) fn vacuum(cursor: &mut Cursor) -> Result<Statement> {
    cursor.refuse("VACUUM", &["CATALOG"])?;
    cursor.eat("TABLE");
    let table = cursor.name("a table name")?;
    let mut values = [const { None }; VACUUM_OPTIONS.len()];
    let mut flags = [("EXPIRE SNAPSHOTS", false), ("DRY RUN", false)];
    while !cursor.at_end() {
        cursor.refuse("VACUUM ...", &["REMOVE ORPHAN FILES", "LOCATION"])?;
        if cursor.at("RETAIN") && cursor.has(2, "HOURS") {
            let error = cursor.unsupported("VACUUM ... RETAIN n HOURS");
            return Err(error.with_hint("write OLDER_THAN now() - INTERVAL 'n hours'"));
        }
        if !flag(cursor, &mut flags)? {
            options(cursor, "VACUUM", &VACUUM_OPTIONS, &mut values, &["EXPIRE SNAPSHOTS", "DRY RUN"])?;
        }
    }
    let [older_than, retain_last] = values;
    let [(_, expire_snapshots), (_, dry_run)] = flags;
    Ok(Statement::Vacuum(Box::new(Vacuum { table, expire_snapshots, older_than, retain_last, dry_run })))
}

/// Reads a clause that has no value, if one comes next.
fn flag(cursor: &mut Cursor, flags: &mut [(&str, bool)]) -> Result<bool> {
    let position = cursor.position();
    let Some((phrase, seen)) = flags.iter_mut().find(|(phrase, _)| eat_spelling(cursor, phrase)) else {
        return Ok(false);
    };
    if std::mem::replace(seen, true) { Err(given_twice(phrase, position)) } else { Ok(true) }
}

/// Takes `RETAIN_LAST` for `RETAIN LAST`, and the other way round.
fn eat_spelling(cursor: &mut Cursor, phrase: &str) -> bool {
    cursor.eat_any(&[phrase, &phrase.replace('_', " "), &phrase.replace(' ', "_")])
}

/// Reads one option, or a list of them in parentheses, into the `values` that go with `names`. The `clauses`
/// are what else a misspelt word may have meant.
fn options(
    cursor: &mut Cursor,
    statement: &str,
    names: &[&str],
    values: &mut [Option<Argument>],
    clauses: &[&str],
) -> Result<()> {
    let mut option = |cursor: &mut Cursor| {
        cursor.refuse("the option", &UNSUPPORTED_OPTIONS)?;
        let position = cursor.position();
        let Some((name, slot)) = names.iter().zip(&mut *values).find(|(name, _)| eat_spelling(cursor, name))
        else {
            return Err(unknown_option(cursor, statement, &[names, clauses].concat()));
        };
        let _ = cursor.eat_token(&Token::Eq) || cursor.eat_token(&Token::RArrow);
        if cursor.at("DRY RUN") || names.iter().any(|name| cursor.at(name)) {
            return Err(cursor.expected(&format!("a value for {name}")));
        }
        set_once(slot, expression(cursor)?, name, position)
    };
    if cursor.peek(0) == &Token::LParen { cursor.parenthesized(option) } else { cursor.list(&mut option) }
        .map(drop)
}

fn unknown_option(cursor: &Cursor, statement: &str, known: &[&str]) -> SyntaxError {
    let Some(word) = cursor.word(0) else { return cursor.expected("an option") };
    // A second word is part of the mistake only where it is not the start of the next clause.
    let written = match cursor.word(1) {
        Some(next) if !word.contains('_') && !known.iter().any(|phrase| cursor.has(1, phrase)) => {
            format!("{word} {next}")
        }
        _ => word.to_owned(),
    };
    SyntaxError::invalid(format!("{statement} has no option {written}"), cursor.position())
        .suggesting(&written, known)
}

/// An expression, which ends before any list of options: `WHERE day < current_date (MAX_FILES = 9)` holds no
/// function call.
fn expression(cursor: &mut Cursor) -> Result<Argument> {
    let is_option = |ahead| {
        OPTIMIZE_OPTIONS
            .iter()
            .chain(&UNSUPPORTED_OPTIONS)
            .chain(&VACUUM_OPTIONS)
            .any(|name| cursor.has(ahead, name))
    };
    let limit = (1..).find(|&ahead| match cursor.peek(ahead) {
        Token::EOF => true,
        Token::LParen => is_option(ahead + 1),
        _ => false,
    });
    query::expression(cursor, limit.unwrap_or(usize::MAX))
}
