//! OPTIMIZE. Its clauses come in any order.

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, set_once};
use super::options::{Options, choice, eat_spelling, flag};
use super::{layout, travel};
use crate::ast::{FileFilter, FilterKind, Located, Optimize, OptimizeOptions, Rewrite, Statement, Strategy};
use crate::error::{Result, SyntaxError};

#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "TARGET_FILE_SIZE_MB", "MIN_FILE_SIZE_MB", "MAX_FILE_SIZE_MB", "MIN_INPUT_FILES", "MIN_DELETED_RATIO",
    "MIN_PARTITION_IDLE", "REWRITE_ALL", "REWRITE_OLD_SPECS", "MAX_BYTES", "MAX_FILES", "MAX_DURATION",
    "COMMIT_SIZE_MB",
];

#[rustfmt::skip]
const CLAUSES: &[&str] = &[
    "AT BRANCH", "REWRITE DATA", "REWRITE MANIFESTS", "REWRITE DELETES", "USING BIN_PACK", "USING SORT",
    "USING ZORDER", "ZORDER BY", "FOR PARTITIONS", "WHERE", "DRY RUN",
];

const REWRITES: &[(&str, Rewrite)] = &[
    ("REWRITE DATA", Rewrite::Data),
    ("REWRITE MANIFESTS", Rewrite::Manifests),
    ("REWRITE DELETES", Rewrite::Deletes),
];

const FILTERS: &[(&str, FilterKind)] =
    &[("FOR PARTITIONS", FilterKind::ForPartitions), ("WHERE", FilterKind::Where)];

pub(super) fn optimize(cursor: &mut Cursor) -> Result<Statement> {
    cursor.eat("TABLE");
    let table = cursor.name("a table name")?;
    let (mut branch, mut rewrite, mut strategy, mut filter, mut dry_run) = Default::default();
    let mut given = Options::new("OPTIMIZE", OPTIONS, CLAUSES);
    while !cursor.at_end() {
        let position = cursor.position();
        if let Some(kind) = cursor.eat_from(FILTERS) {
            let predicate = given.expression(cursor)?;
            set_once(&mut filter, FileFilter { kind, predicate }, "a filter", position)?;
        } else if let Some(name) = travel::branch(cursor)? {
            set_once(&mut branch, name, "AT BRANCH", position)?;
        } else if let Some(value) = using(cursor)? {
            set_once(&mut strategy, Located { value, position }, "a strategy", position)?;
        } else if !choice(cursor, REWRITES, &mut rewrite, "REWRITE")?
            && !flag(cursor, "DRY RUN", &mut dry_run)?
        {
            given.read(cursor)?;
        }
    }
    let mut optimize =
        Optimize { table, branch, rewrite, strategy, filter, options: Default::default(), dry_run };
    match rewrite {
        None | Some(Rewrite::Data) => optimize.options = data_options(given),
        Some(Rewrite::Manifests) => check_plain(&optimize, given, "REWRITE MANIFESTS")?,
        Some(Rewrite::Deletes) => check_plain(&optimize, given, "REWRITE DELETES")?,
    }
    Ok(Statement::Optimize(Box::new(optimize)))
}

fn using(cursor: &mut Cursor) -> Result<Option<Strategy>> {
    if eat_spelling(cursor, "USING BIN_PACK") || cursor.eat("USING BINPACK") {
        return Ok(Some(Strategy::BinPack));
    }
    if cursor.eat_any(&["USING SORT BY", "SORT BY"]) {
        return Ok(Some(Strategy::Sort(cursor.parenthesized(layout::sort_column)?)));
    }
    if cursor.eat("USING SORT") {
        return Ok(Some(Strategy::Sort(Vec::new())));
    }
    if !cursor.eat_any(&["USING ZORDER", "ZORDER"]) {
        return Ok(None);
    }
    cursor.expect("BY")?;
    let column = |cursor: &mut Cursor| cursor.name("a column name");
    let columns =
        if cursor.peek(0) == &Token::LParen { cursor.parenthesized(column) } else { cursor.list(column) };
    Ok(Some(Strategy::ZOrder(columns?)))
}

fn data_options(mut given: Options) -> OptimizeOptions {
    OptimizeOptions {
        target_file_size_mb: given.take("TARGET_FILE_SIZE_MB"),
        min_file_size_mb: given.take("MIN_FILE_SIZE_MB"),
        max_file_size_mb: given.take("MAX_FILE_SIZE_MB"),
        min_input_files: given.take("MIN_INPUT_FILES"),
        min_deleted_ratio: given.take("MIN_DELETED_RATIO"),
        min_partition_idle: given.take("MIN_PARTITION_IDLE"),
        rewrite_all: given.take("REWRITE_ALL"),
        rewrite_old_specs: given.take("REWRITE_OLD_SPECS"),
        max_bytes: given.take("MAX_BYTES"),
        max_files: given.take("MAX_FILES"),
        max_duration: given.take("MAX_DURATION"),
        commit_size_mb: given.take("COMMIT_SIZE_MB"),
    }
}

/// Fails if a rewrite of manifests or deletes has a clause that it would not honour.
fn check_plain(optimize: &Optimize, given: Options, form: &str) -> Result<()> {
    if let Some(strategy) = &optimize.strategy {
        return Err(SyntaxError::invalid(format!("{form} takes no strategy"), strategy.position));
    }
    if let (Some(filter), Some(Rewrite::Manifests)) = (&optimize.filter, optimize.rewrite) {
        return Err(SyntaxError::invalid(format!("{form} takes no filter"), filter.predicate.position));
    }
    given.finish(form)
}
