//! ALTER TABLE.

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{create, types};
use crate::ast::{AlterTable, ColumnType, Ident, Located, Name, Placement, Statement, TableChange};
use crate::error::{ErrorKind, Result, SyntaxError};

/// Each rule starts after its keywords.
type Rule = fn(&mut Cursor) -> Result<Vec<TableChange>>;

const ACTIONS: &[(&str, Rule)] = &[
    ("ADD", add_columns),
    ("DROP", drop_columns),
    ("RENAME", rename),
    ("ALTER", alter_column),
    ("CHANGE", alter_column),
    ("MODIFY", alter_column),
    ("SET TBLPROPERTIES", |cursor| Ok(vec![TableChange::SetProperties(create::properties(cursor)?)])),
    ("UNSET TBLPROPERTIES", unset_properties),
];

#[rustfmt::skip]
const UNSUPPORTED: &[&str] = &[
    "ADD PARTITION FIELD", "DROP PARTITION FIELD", "REPLACE PARTITION FIELD", "ADD PARTITION",
    "DROP PARTITION", "LOCALSORT BY", "DROP LOCALSORT", "WRITE ORDERED BY", "WRITE LOCALLY ORDERED BY",
    "WRITE DISTRIBUTED BY", "WRITE UNORDERED", "CREATE BRANCH", "CREATE TAG", "CREATE OR REPLACE BRANCH",
    "CREATE OR REPLACE TAG", "REPLACE BRANCH", "REPLACE TAG", "DROP BRANCH", "DROP TAG", "SYNC SCHEMA",
    "ADOPT", "EXECUTE", "REPLACE COLUMNS", "ADD CONSTRAINT", "DROP CONSTRAINT", "ADD PRIMARY KEY",
    "DROP PRIMARY KEY", "ADD FOREIGN KEY", "SET LOCATION", "SET PROPERTIES", "SET SCHEMA",
    "SET IDENTIFIER FIELDS", "DROP IDENTIFIER FIELDS", "OWNER TO",
];

const UNSUPPORTED_ATTRIBUTES: &[&str] = &["SET NOT NULL", "NOT NULL", "SET DEFAULT", "DROP DEFAULT", "USING"];

pub(super) fn alter(cursor: &mut Cursor) -> Result<Statement> {
    cursor.refuse("ALTER", create::OTHER_OBJECTS)?;
    cursor.refuse("ALTER", &["NAMESPACE", "SCHEMA", "DATABASE", "SESSION", "SYSTEM", "TABLE IF EXISTS"])?;
    cursor.expect("TABLE")?;
    let name = cursor.name("a table name")?;
    let start = cursor.position();
    let changes = cursor.list(action)?.concat();
    if changes.len() > 1 && changes.iter().any(|change| matches!(change, TableChange::RenameTo(_))) {
        return Err(SyntaxError::syntax("RENAME TO cannot be combined with other changes", start));
    }
    Ok(Statement::AlterTable(AlterTable { name, changes }))
}

fn action(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    cursor.refuse("ALTER TABLE ...", UNSUPPORTED)?;
    match cursor.eat_from(ACTIONS) {
        Some(rule) => rule(cursor),
        None => Err(cursor.expected("ADD, DROP, RENAME, ALTER, SET TBLPROPERTIES or UNSET TBLPROPERTIES")),
    }
}

/// Columns in parentheses or bare. A bare list ends at a comma that starts another action.
fn columns(
    cursor: &mut Cursor,
    item: impl Fn(&mut Cursor) -> Result<TableChange>,
) -> Result<Vec<TableChange>> {
    if cursor.peek(0) == &Token::LParen {
        return cursor.parenthesized(item);
    }
    let mut changes = vec![item(cursor)?];
    let actions = || ACTIONS.iter().map(|(phrase, _)| phrase).chain(UNSUPPORTED);
    while !actions().any(|phrase| cursor.has(1, phrase)) && cursor.eat_token(&Token::Comma) {
        changes.push(item(cursor)?);
    }
    Ok(changes)
}

fn add_columns(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    cursor.eat_any(&["COLUMNS", "COLUMN"]);
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    columns(cursor, |cursor| {
        let if_not_exists = cursor.eat("IF NOT EXISTS") || if_not_exists;
        let mut parent = Vec::new();
        let mut name = cursor.ident("a column name")?;
        while cursor.eat_token(&Token::Period) {
            parent.push(std::mem::replace(&mut name, cursor.ident("a field name")?));
        }
        let column = types::column(cursor, name)?;
        Ok(TableChange::AddColumn { parent, column, if_not_exists, placement: placement(cursor)? })
    })
}

fn drop_columns(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    cursor.eat_any(&["COLUMNS", "COLUMN"]);
    let if_exists = cursor.eat("IF EXISTS");
    columns(cursor, |cursor| {
        let column = cursor.name("a column name")?;
        cursor.refuse("DROP COLUMN ...", &["CASCADE"])?;
        cursor.eat("RESTRICT");
        Ok(TableChange::DropColumn { column, if_exists })
    })
}

fn rename(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    if cursor.eat("TO") {
        return Ok(vec![TableChange::RenameTo(cursor.name("a table name")?)]);
    }
    cursor.eat("COLUMN");
    let column = cursor.name("a column name")?;
    cursor.expect("TO")?;
    let to = cursor.ident("the new name")?;
    if cursor.peek(0) == &Token::Period {
        return Err(SyntaxError::syntax("the new name of a column cannot be a path", to.position)
            .with_hint("a field stays in its struct, so give only the last part"));
    }
    Ok(vec![TableChange::RenameColumn { column, to }])
}

fn unset_properties(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    let if_exists = cursor.eat("IF EXISTS");
    Ok(vec![TableChange::UnsetProperties { keys: cursor.parenthesized(create::property_key)?, if_exists }])
}

fn placement(cursor: &mut Cursor) -> Result<Option<Placement>> {
    if cursor.eat("AFTER") {
        return Ok(Some(Placement::After(cursor.ident("a column name")?)));
    }
    Ok(cursor.eat("FIRST").then_some(Placement::First))
}

fn alter_column(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    cursor.eat("COLUMN");
    let column = cursor.name("a column name")?;
    let mut changes = Vec::new();
    let mut new_name = None;
    if cursor.eat_any(&["SET DATA TYPE", "SET TYPE", "TYPE"]) {
        changes.push(TableChange::SetType {
            column: column.clone(),
            data_type: cursor.located(types::column_type)?,
        });
    } else if !at_attribute(cursor) {
        let (name, data_type) = name_and_type(cursor)?;
        changes.push(TableChange::SetType { column: column.clone(), data_type });
        new_name = name.filter(|name| !is_same_name(&column, name));
    }
    while let Some(change) = attribute(cursor, column.clone())? {
        changes.push(change);
    }
    // Last, so that the other changes still find the column under its old name.
    changes.extend(new_name.map(|to| TableChange::RenameColumn { column, to }));
    Ok(changes)
}

fn is_same_name(column: &Name, name: &Ident) -> bool {
    column.parts.last().is_some_and(|last| last.value == name.value)
}

/// `type` or `new_name type`. A new name may be `date` or `timestamp`, so what follows decides.
fn name_and_type(cursor: &mut Cursor) -> Result<(Option<Ident>, Located<ColumnType>)> {
    let start = cursor.index;
    let alone = cursor.located(types::column_type);
    if alone.is_err() {
        cursor.index = start + 1;
    }
    if cursor.word(0).is_none() || at_attribute(cursor) || types::refuse_constraint(cursor).is_err() {
        return Ok((None, alone?));
    }
    cursor.index = start;
    let name = cursor.ident("a new name or a type")?;
    match (cursor.located(types::column_type), alone) {
        (Ok(data_type), _) => Ok((Some(name), data_type)),
        (Err(_), Err(error)) if error.kind == ErrorKind::Unsupported => Err(error),
        (Err(error), _) => Err(error),
    }
}

fn at_attribute(cursor: &Cursor) -> bool {
    (cursor.at("COMMENT") && cursor.string_at(1).is_some())
        || (cursor.at("FIRST") && matches!(cursor.peek(1), Token::EOF | Token::Comma))
        || ["AFTER", "DROP NOT NULL"].iter().chain(UNSUPPORTED_ATTRIBUTES).any(|phrase| cursor.at(phrase))
}

fn attribute(cursor: &mut Cursor, column: Name) -> Result<Option<TableChange>> {
    cursor.refuse("ALTER COLUMN ...", UNSUPPORTED_ATTRIBUTES)?;
    types::refuse_constraint(cursor)?;
    if cursor.eat("DROP NOT NULL") {
        return Ok(Some(TableChange::DropNotNull { column }));
    }
    if cursor.eat("COMMENT") {
        return Ok(Some(TableChange::SetComment { column, comment: cursor.string("a comment")? }));
    }
    Ok(placement(cursor)?.map(|placement| TableChange::MoveColumn { column, placement }))
}
