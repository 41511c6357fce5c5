//! Statements that look around or concern only the session: SHOW, DESCRIBE, USE, settings and transactions.

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::query;
use crate::ast::{Located, Name, SavepointAction, Show, Statement};
use crate::error::Result;

/// The settings that Postgres also spells as keywords.
const SPELLED_SETTINGS: &[(&str, &str)] = &[
    ("TIME ZONE", "timezone"),
    ("NAMES", "client_encoding"),
    ("SCHEMA", "search_path"),
    ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
];

const ISOLATION_LEVELS: &[&str] = &["READ COMMITTED", "READ UNCOMMITTED", "REPEATABLE READ", "SERIALIZABLE"];

pub(super) fn show(cursor: &mut Cursor) -> Result<Statement> {
    cursor.refuse("SHOW", &["BRANCHES", "CREATE VIEW", "FUNCTIONS", "PARTITIONS", "TAGS"])?;
    if cursor.eat_any(&["COLUMNS FROM", "COLUMNS IN"]) {
        return Ok(Statement::Describe(cursor.name("a table name")?));
    }
    let show = if cursor.eat("CATALOGS") {
        Show::Catalogs
    } else if cursor.eat_any(&["NAMESPACES", "SCHEMAS", "DATABASES"]) {
        Show::Namespaces { parent: scope(cursor)? }
    } else if cursor.eat("TABLES") {
        Show::Tables { namespace: scope(cursor)? }
    } else if cursor.eat("VIEWS") {
        Show::Views { namespace: scope(cursor)? }
    } else if cursor.eat("CREATE TABLE") {
        Show::CreateTable(cursor.name("a table name")?)
    } else if cursor.eat("TBLPROPERTIES") {
        Show::TblProperties(cursor.name("a table name")?)
    } else {
        Show::Variable(setting(cursor)?)
    };
    cursor.refuse("SHOW ...", &["LIKE", "ILIKE", "WHERE"])?;
    Ok(Statement::Show(show))
}

fn scope(cursor: &mut Cursor) -> Result<Option<Name>> {
    cursor.eat_any(&["IN", "FROM"]).then(|| cursor.name("a catalog or namespace name")).transpose()
}

pub(super) fn describe(cursor: &mut Cursor) -> Result<Statement> {
    if query::starts_at(cursor, 0) {
        return Err(cursor.unsupported("DESCRIBE of a query"));
    }
    // Alone, any of these words is the name of a table.
    if cursor.peek(1) != &Token::EOF {
        cursor.eat("TABLE");
    }
    if cursor.peek(1) != &Token::EOF {
        cursor.refuse(
            "DESCRIBE",
            &["EXTENDED", "FORMATTED", "HISTORY", "DETAIL", "NAMESPACE", "SCHEMA", "QUERY"],
        )?;
    }
    Ok(Statement::Describe(cursor.name("a table name")?))
}

pub(super) fn use_name(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.peek(1) != &Token::EOF {
        cursor.refuse("USE", &["BRANCH", "TAG"])?;
        cursor.eat_any(&["CATALOG", "NAMESPACE", "SCHEMA", "DATABASE"]);
    }
    Ok(Statement::Use(cursor.name("a catalog or namespace name")?))
}

fn setting(cursor: &mut Cursor) -> Result<Located<String>> {
    cursor.located(|cursor| match cursor.eat_from(SPELLED_SETTINGS) {
        Some(name) => Ok(name.to_owned()),
        None => Ok(cursor.text("the name of a setting")?.to_lowercase()),
    })
}

pub(super) fn set(cursor: &mut Cursor) -> Result<Statement> {
    let is_local = cursor.eat("LOCAL") || cursor.at("TRANSACTION");
    cursor.refuse("SET", &["ROLE", "SESSION AUTHORIZATION", "CONSTRAINTS", "TRANSACTION SNAPSHOT"])?;
    let scope = if cursor.eat("SESSION CHARACTERISTICS AS") { "default_" } else { "" };
    cursor.eat("SESSION");
    let position = cursor.position();
    if let Some(value) =
        cursor.eat_from(&[("TRANSACTION READ ONLY", "on"), ("TRANSACTION READ WRITE", "off")])
    {
        let name = Located { value: format!("{scope}transaction_read_only"), position };
        return Ok(Statement::Set { name, value: value.into(), is_local });
    }
    let name = setting(cursor)?;
    let _ = cursor.eat_token(&Token::Eq) || cursor.eat("TO");
    if cursor.eat("DEFAULT") || (name.value == "timezone" && cursor.eat("LOCAL")) {
        return Ok(Statement::SetDefault { name, is_local });
    }
    let value = match ISOLATION_LEVELS.iter().find(|level| cursor.eat(level)) {
        Some(level) => level.to_lowercase(),
        None => cursor.list(|cursor| cursor.text("a value"))?.join(", "),
    };
    Ok(Statement::Set { name, value, is_local })
}

pub(super) fn reset(cursor: &mut Cursor) -> Result<Statement> {
    Ok(Statement::Reset(if cursor.eat("ALL") { None } else { Some(setting(cursor)?) }))
}

/// The isolation level and DEFERRABLE change nothing.
pub(super) fn begin(cursor: &mut Cursor) -> Result<Statement> {
    cursor.eat_any(&["WORK", "TRANSACTION"]);
    let mut read_only = false;
    while !cursor.at_end() {
        let is_mode = if cursor.eat("ISOLATION LEVEL") {
            cursor.eat_any(ISOLATION_LEVELS)
        } else if let Some(mode) = cursor.eat_from(&[("READ ONLY", true), ("READ WRITE", false)]) {
            read_only = mode;
            true
        } else {
            cursor.eat_any(&["DEFERRABLE", "NOT DEFERRABLE"])
        };
        if !is_mode {
            return Err(cursor.expected("a transaction mode"));
        }
        cursor.eat_token(&Token::Comma);
    }
    Ok(Statement::Begin { read_only })
}

pub(super) fn commit(cursor: &mut Cursor) -> Result<Statement> {
    transaction_end(cursor, "COMMIT").map(|()| Statement::Commit)
}

pub(super) fn rollback(cursor: &mut Cursor) -> Result<Statement> {
    cursor.eat_any(&["WORK", "TRANSACTION"]);
    if cursor.eat("TO") {
        return savepoint(cursor, SavepointAction::RollBack);
    }
    transaction_end(cursor, "ROLLBACK").map(|()| Statement::Rollback)
}

fn transaction_end(cursor: &mut Cursor, statement: &str) -> Result<()> {
    cursor.eat_any(&["WORK", "TRANSACTION"]);
    cursor.refuse(statement, &["AND CHAIN", "PREPARED"])?;
    cursor.eat("AND NO CHAIN");
    Ok(())
}

pub(super) fn savepoint(cursor: &mut Cursor, action: SavepointAction) -> Result<Statement> {
    if cursor.peek(1) != &Token::EOF {
        cursor.eat("SAVEPOINT");
    }
    Ok(Statement::Savepoint(action, cursor.ident("the name of a savepoint")?))
}

/// Pools send it to clean a connection. Nothing can listen, so like DISCARD TEMP it has nothing to do.
pub(super) fn unlisten(cursor: &mut Cursor) -> Result<Statement> {
    cursor.expect_token(&Token::Mul).map(|()| Statement::Discard { all: false })
}

pub(super) fn deallocate(cursor: &mut Cursor) -> Result<Statement> {
    cursor.eat("PREPARE");
    let name = if cursor.eat("ALL") { None } else { Some(cursor.ident("a prepared statement or ALL")?) };
    Ok(Statement::Deallocate(name))
}

pub(super) fn discard(cursor: &mut Cursor) -> Result<Statement> {
    let all = cursor.eat("ALL");
    if !all && !cursor.eat_any(&["PLANS", "SEQUENCES", "TEMPORARY", "TEMP"]) {
        return Err(cursor.expected("ALL, PLANS, SEQUENCES or TEMP"));
    }
    Ok(Statement::Discard { all })
}
