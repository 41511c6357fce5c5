//! CREATE and DROP, of namespaces and tables.

use std::collections::HashSet;

use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, given_twice, set_once};
use super::options::flag;
use super::{layout, query, types};
use crate::ast::{Column, CreateTable, Located, Property, Statement};
use crate::error::{Result, SyntaxError};

const NAMESPACE: &[&str] = &["NAMESPACE", "SCHEMA", "DATABASE"];

/// What other databases create, drop and alter.
#[rustfmt::skip]
pub(super) const OTHER_OBJECTS: &[&str] = &[
    "BRANCH", "CATALOG", "EXTENSION", "EXTERNAL TABLE", "FUNCTION", "INDEX", "MATERIALIZED VIEW", "PROCEDURE",
    "ROLE", "SEQUENCE", "TAG", "TRIGGER", "TYPE", "UNIQUE INDEX", "USER", "VIEW",
];

#[rustfmt::skip]
const UNSUPPORTED_CLAUSES: &[&str] = &[
    "CLUSTER BY", "CLUSTERED BY", "DISTRIBUTE BY", "INHERITS", "LIKE", "OPTIONS", "ROW FORMAT", "SORTED BY",
    "STORED AS", "STORED BY", "WITH NO DATA",
];

pub(super) fn create(cursor: &mut Cursor) -> Result<Statement> {
    let or_replace = cursor.eat("OR REPLACE");
    cursor.refuse("CREATE", &["TEMPORARY", "TEMP", "GLOBAL TEMPORARY", "UNLOGGED"])?;
    cursor.refuse("CREATE", OTHER_OBJECTS)?;
    if cursor.eat("TABLE") {
        return create_table(cursor, or_replace);
    }
    if or_replace {
        return Err(cursor.expected("TABLE"));
    }
    expect_namespace(cursor)?;
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let name = cursor.name("a namespace name")?;
    cursor.refuse("CREATE NAMESPACE ...", &["COMMENT", "LOCATION", "WITH", "AUTHORIZATION"])?;
    Ok(Statement::CreateNamespace { name, if_not_exists })
}

pub(super) fn drop(cursor: &mut Cursor) -> Result<Statement> {
    cursor.refuse("DROP", OTHER_OBJECTS)?;
    let is_table = cursor.eat("TABLE");
    if !is_table {
        expect_namespace(cursor)?;
    }
    let if_exists = cursor.eat("IF EXISTS");
    let name = cursor.name(if is_table { "a table name" } else { "a namespace name" })?;
    if cursor.peek(0) == &Token::Comma {
        return Err(cursor.unsupported("DROP with several names"));
    }
    let (mut purge, mut dry_run) = (false, false);
    cursor.eat("RESTRICT");
    while is_table && (flag(cursor, "PURGE", &mut purge)? || flag(cursor, "DRY RUN", &mut dry_run)?) {}
    cursor.refuse("DROP ...", &["CASCADE"])?;
    cursor.refuse("DROP NAMESPACE ...", &["PURGE", "DRY RUN"])?;
    Ok(if is_table {
        Statement::DropTable { name, if_exists, purge, dry_run }
    } else {
        Statement::DropNamespace { name, if_exists }
    })
}

fn expect_namespace(cursor: &mut Cursor) -> Result<()> {
    if cursor.eat_any(NAMESPACE) { Ok(()) } else { Err(cursor.expected("TABLE or NAMESPACE")) }
}

fn create_table(cursor: &mut Cursor, or_replace: bool) -> Result<Statement> {
    if or_replace && cursor.at("IF NOT EXISTS") {
        return Err(SyntaxError::syntax(
            "OR REPLACE cannot be combined with IF NOT EXISTS",
            cursor.position(),
        ));
    }
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let name = cursor.name("a table name")?;
    let columns = if cursor.peek(0) == &Token::LParen { columns(cursor)? } else { Vec::new() };
    let (mut partition_by, mut sort_by, mut location, mut table_properties, mut comment) = Default::default();
    loop {
        let position = cursor.position();
        if cursor.eat("USING") {
            using_iceberg(cursor)?;
        } else if cursor.eat_any(&["PARTITIONED BY", "PARTITION BY"]) {
            set_once(
                &mut partition_by,
                cursor.parenthesized(layout::partition_field)?,
                "PARTITION BY",
                position,
            )?;
        } else if cursor.eat("LOCALSORT BY") {
            set_once(&mut sort_by, cursor.parenthesized(layout::sort_column)?, "LOCALSORT BY", position)?;
        } else if cursor.eat("LOCATION") {
            set_once(
                &mut location,
                cursor.located(|cursor| cursor.string("a location"))?,
                "LOCATION",
                position,
            )?;
        } else if cursor.eat("TBLPROPERTIES") {
            set_once(&mut table_properties, properties(cursor)?, "TBLPROPERTIES", position)?;
        } else if cursor.eat("COMMENT") {
            set_once(&mut comment, cursor.string("a comment")?, "COMMENT", position)?;
        } else {
            break;
        }
    }
    let query = if cursor.eat("AS") { Some(query::query(cursor)?) } else { None };
    cursor.refuse("CREATE TABLE ...", UNSUPPORTED_CLAUSES)?;
    if cursor.at("WITH") && cursor.peek(1) == &Token::LParen {
        return Err(cursor
            .unsupported("CREATE TABLE ... WITH")
            .with_hint("write TBLPROPERTIES ('key' = 'value')"));
    }
    if columns.is_empty() && query.is_none() {
        return Err(cursor.expected("a list of columns or AS and a query"));
    }
    Ok(Statement::CreateTable(Box::new(CreateTable {
        name,
        or_replace,
        if_not_exists,
        columns,
        partition_by: partition_by.unwrap_or_default(),
        sort_by: sort_by.unwrap_or_default(),
        location,
        properties: table_properties.unwrap_or_default(),
        comment,
        query,
    })))
}

fn using_iceberg(cursor: &mut Cursor) -> Result<()> {
    match cursor.word(0) {
        Some(format) if !cursor.at("ICEBERG") => {
            Err(cursor.unsupported(&format!("USING {format}")).with_hint("every table is an Iceberg table"))
        }
        _ => cursor.expect("ICEBERG"),
    }
}

pub(super) fn columns(cursor: &mut Cursor) -> Result<Vec<Column>> {
    let columns = cursor.parenthesized(|cursor| {
        cursor.refuse("a table with", &["PRIMARY KEY", "FOREIGN KEY", "CONSTRAINT", "LIKE"])?;
        if cursor.peek(1) == &Token::LParen {
            cursor.refuse("a table with", &["UNIQUE", "CHECK"])?;
        }
        let name = cursor.ident("a column name")?;
        types::column(cursor, name)
    })?;
    types::check_distinct(&columns)?;
    Ok(columns)
}

pub(super) fn properties(cursor: &mut Cursor) -> Result<Vec<Property>> {
    let mut seen = HashSet::new();
    cursor.parenthesized(|cursor| {
        let key = property_key(cursor)?;
        if !seen.insert(key.value.clone()) {
            return Err(given_twice(&format!("property '{}'", key.value), key.position));
        }
        cursor.eat_token(&Token::Eq);
        Ok(Property { key, value: cursor.located(|cursor| cursor.text("a property value"))? })
    })
}

pub(super) fn property_key(cursor: &mut Cursor) -> Result<Located<String>> {
    let key = cursor.located(|cursor| cursor.text("a property name"))?;
    if key.value.is_empty() {
        return Err(SyntaxError::invalid("a property name cannot be empty", key.position));
    }
    if cursor.peek(0) == &Token::Minus && matches!(cursor.peek(1), Token::Word(_)) {
        return Err(SyntaxError::syntax("a property name with a hyphen needs single quotes", key.position));
    }
    Ok(key)
}

pub(super) fn index(cursor: &mut Cursor) -> Result<Statement> {
    cursor.eat("IF NOT EXISTS");
    if !cursor.at("ON") {
        cursor.ident("the name of the index")?;
    }
    cursor.expect("ON")?;
    let table = cursor.name("a table name")?;
    cursor.parenthesized(|cursor| cursor.ident("a column name")).map(|_| Statement::CreateIndex(table))
}
