//! VACUUM, ROLLBACK TABLE and CHECK TABLE. The clauses of VACUUM come in any order.

use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, set_once};
use super::options::{Options, choice, flag};
use super::{query, travel, types};
use crate::ast::{
    Argument, Located, RemoveOrphans, RollbackPoint, RollbackTable, Statement, Vacuum, VacuumCatalog,
};
use crate::error::{Result, SyntaxError};

const OPTIONS: &[&str] = &["OLDER_THAN", "RETAIN_LAST", "LOCATION", "ALLOW_RECENT", "ALLOW_FOREIGN_METADATA"];
const CLAUSES: &[&str] = &["EXPIRE SNAPSHOTS", "REMOVE ORPHAN FILES", "DRY RUN"];

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Expire,
    RemoveOrphans,
}

const TASKS: &[(&str, Task)] =
    &[("EXPIRE SNAPSHOTS", Task::Expire), ("REMOVE ORPHAN FILES", Task::RemoveOrphans)];

pub(super) fn vacuum(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.eat("CATALOG") {
        return vacuum_catalog(cursor);
    }
    cursor.eat("TABLE");
    let table = cursor.name("a table name")?;
    let (mut task, mut dry_run) = (None, false);
    let mut given = Options::new("VACUUM", OPTIONS, CLAUSES);
    while !cursor.at_end() {
        let position = cursor.position();
        if cursor.word(1).is_none() && cursor.eat("RETAIN") {
            given.set("OLDER_THAN", position, hours_ago(cursor)?)?;
        } else if !choice(cursor, TASKS, &mut task, "EXPIRE SNAPSHOTS or REMOVE ORPHAN FILES")?
            && !flag(cursor, "DRY RUN", &mut dry_run)?
        {
            given.read(cursor)?;
        }
    }
    let older_than = given.take("OLDER_THAN");
    if task == Some(Task::RemoveOrphans) {
        let location = given.take("LOCATION");
        let allow_recent = given.take("ALLOW_RECENT");
        let allow_foreign_metadata = given.take("ALLOW_FOREIGN_METADATA");
        given.finish("REMOVE ORPHAN FILES")?;
        let remove =
            RemoveOrphans { table, older_than, location, allow_recent, allow_foreign_metadata, dry_run };
        return Ok(Statement::RemoveOrphans(Box::new(remove)));
    }
    let retain_last = given.take("RETAIN_LAST");
    given
        .finish("a VACUUM that expires snapshots")
        .map_err(|error| error.with_hint("it belongs to VACUUM ... REMOVE ORPHAN FILES"))?;
    let expire_snapshots = task.is_some();
    Ok(Statement::Vacuum(Box::new(Vacuum { table, expire_snapshots, older_than, retain_last, dry_run })))
}

/// `n HOURS`, as `now() - INTERVAL 'n hours'`.
fn hours_ago(cursor: &mut Cursor) -> Result<Argument> {
    let position = cursor.position();
    let hours = cursor.integer("the number of hours", 0, types::MAX_LENGTH)?;
    if !cursor.eat_any(&["HOURS", "HOUR"]) {
        return Err(cursor.expected("HOURS").with_hint("to keep a number of snapshots, write RETAIN_LAST n"));
    }
    // Tokens rather than text, which would give the expression positions that the statement does not have.
    let tokens = vec![
        Token::make_word("now", None),
        Token::LParen,
        Token::RParen,
        Token::Minus,
        Token::make_keyword("INTERVAL"),
        Token::SingleQuotedString(format!("{hours} hours")),
    ];
    let value = Parser::new(&GenericDialect).with_tokens(tokens).parse_expr();
    Ok(Located { value: value.map_err(|error| SyntaxError::from_parser(error, position))?, position })
}

fn vacuum_catalog(cursor: &mut Cursor) -> Result<Statement> {
    let is_default =
        cursor.at_end() || ["EXCLUDE", "DRY RUN", "DRY_RUN"].iter().any(|phrase| cursor.at(phrase));
    let catalog = if is_default { None } else { Some(cursor.ident("a catalog name")?) };
    let (mut exclude, mut dry_run) = (None, false);
    while !cursor.at_end() {
        let position = cursor.position();
        if cursor.eat("EXCLUDE") {
            let tables = cursor.parenthesized(|cursor| cursor.name("a table name"))?;
            set_once(&mut exclude, tables, "EXCLUDE", position)?;
        } else if !flag(cursor, "DRY RUN", &mut dry_run)? {
            return Err(cursor
                .expected("EXCLUDE or DRY RUN")
                .with_hint("each table's properties say what it keeps"));
        }
    }
    Ok(Statement::VacuumCatalog(VacuumCatalog { catalog, exclude: exclude.unwrap_or_default(), dry_run }))
}

pub(super) fn rollback_table(cursor: &mut Cursor) -> Result<Statement> {
    let table = cursor.name("a table name")?;
    cursor.refuse("ROLLBACK TABLE ...", &["AT BRANCH"])?;
    let dry_run = cursor.eat("DRY RUN");
    cursor.expect("TO")?;
    let to = if cursor.eat("SNAPSHOT") {
        RollbackPoint::Snapshot(travel::snapshot_id(cursor)?)
    } else if cursor.eat("TIMESTAMP") {
        RollbackPoint::Timestamp(query::expression(cursor, usize::MAX)?)
    } else {
        return Err(cursor.expected("SNAPSHOT or TIMESTAMP"));
    };
    let dry_run = dry_run || cursor.eat("DRY RUN");
    Ok(Statement::RollbackTable(Box::new(RollbackTable { table, to, dry_run })))
}

pub(super) fn check_table(cursor: &mut Cursor) -> Result<Statement> {
    Ok(Statement::CheckTable { name: cursor.name("a table name")?, full: cursor.eat("FULL") })
}
