//! ALTER TABLE.

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{call, create, layout, refs, types};
use crate::ast::{
    AlterTable, ColumnType, Ident, Located, Name, Placement, RefKind, RefMode, Statement, SyncSchema,
    TableChange,
};
use crate::error::{ErrorKind, Result, SyntaxError};

/// Each rule starts after its keywords.
type Rule = fn(&mut Cursor) -> Result<Vec<TableChange>>;

/// These are tried first, since some start with a phrase of the tables below.
const TABLE_ACTIONS: &[(&str, Rule)] = &[
    ("ADD PARTITION FIELD", layout::add_partition_field),
    ("DROP PARTITION FIELD", layout::drop_partition_field),
    ("REPLACE PARTITION FIELD", layout::replace_partition_field),
    ("LOCALSORT BY", layout::set_sort_order),
    ("WRITE ORDERED BY", layout::set_sort_order),
    ("WRITE LOCALLY ORDERED BY", layout::set_sort_order),
    ("DROP LOCALSORT", layout::drop_sort_order),
    ("WRITE UNORDERED", layout::drop_sort_order),
    ("DROP BRANCH", |cursor| refs::drop(cursor, RefKind::Branch)),
    ("DROP TAG", |cursor| refs::drop(cursor, RefKind::Tag)),
    ("ADOPT", |cursor| Ok(vec![TableChange::Adopt(cursor.previous_position())])),
];

const ACTIONS: &[(&str, Rule)] = &[
    ("ADD", add_columns),
    ("DROP", drop_columns),
    ("RENAME", rename),
    ("ALTER", alter_column),
    ("CHANGE", alter_column),
    ("MODIFY", alter_column),
    ("SET TBLPROPERTIES", |cursor| Ok(vec![TableChange::SetProperties(create::properties(cursor)?)])),
    ("UNSET TBLPROPERTIES", unset_properties),
    ("CREATE OR REPLACE", |cursor| refs::set(cursor, RefMode::CreateOrReplace)),
    ("CREATE", |cursor| refs::set(cursor, RefMode::Create)),
    ("REPLACE", |cursor| refs::set(cursor, RefMode::Replace)),
];

#[rustfmt::skip]
const UNSUPPORTED: &[&str] = &[
    "ADD PARTITION", "DROP PARTITION", "WRITE DISTRIBUTED BY", "REPLACE COLUMNS", "ADD CONSTRAINT",
    "DROP CONSTRAINT", "ADD PRIMARY KEY", "DROP PRIMARY KEY", "ADD FOREIGN KEY", "SET LOCATION",
    "SET PROPERTIES", "SET SCHEMA", "SET IDENTIFIER FIELDS", "DROP IDENTIFIER FIELDS", "OWNER TO",
];

const ATTRIBUTES: &[&str] = &["AFTER", "DROP NOT NULL", "SET NOT NULL", "SET DEFAULT", "DROP DEFAULT"];
const UNSUPPORTED_ATTRIBUTES: &[&str] = &["NOT NULL", "DEFAULT", "USING"];

pub(super) fn alter(cursor: &mut Cursor) -> Result<Statement> {
    cursor.refuse("ALTER", create::OTHER_OBJECTS)?;
    cursor.refuse("ALTER", &["NAMESPACE", "SCHEMA", "DATABASE", "SESSION", "SYSTEM", "TABLE IF EXISTS"])?;
    cursor.expect("TABLE")?;
    let name = cursor.name("a table name")?;
    if cursor.eat("EXECUTE") {
        return call::execute(cursor, name);
    }
    if cursor.eat("SYNC SCHEMA") {
        return sync_schema(cursor, name);
    }
    let start = cursor.position();
    let changes = cursor.list(action)?.concat();
    if changes.len() > 1 && changes.iter().any(|change| matches!(change, TableChange::RenameTo(_))) {
        return Err(SyntaxError::syntax("RENAME TO cannot be combined with other changes", start));
    }
    Ok(Statement::AlterTable(AlterTable { name, changes }))
}

fn sync_schema(cursor: &mut Cursor, name: Name) -> Result<Statement> {
    let columns = create::columns(cursor)?;
    let apply = cursor.eat("APPLY");
    if !apply && cursor.at("ALLOW DROP") {
        return Err(SyntaxError::syntax("ALLOW DROP needs APPLY before it", cursor.position()));
    }
    Ok(Statement::SyncSchema(SyncSchema { name, columns, apply, allow_drop: cursor.eat("ALLOW DROP") }))
}

fn action(cursor: &mut Cursor) -> Result<Vec<TableChange>> {
    if let Some(rule) = cursor.eat_from(TABLE_ACTIONS) {
        return rule(cursor);
    }
    cursor.refuse("ALTER TABLE ...", UNSUPPORTED)?;
    if let Some(rule) = cursor.eat_from(ACTIONS) {
        return rule(cursor);
    }
    let error = cursor.expected("a change to the table");
    let known: Vec<&str> = action_phrases().chain(["SYNC SCHEMA", "EXECUTE"]).collect();
    Err(error.suggesting(cursor.word(0).unwrap_or_default(), &known))
}

fn action_phrases() -> impl Iterator<Item = &'static str> {
    ACTIONS.iter().chain(TABLE_ACTIONS).map(|(phrase, _)| *phrase)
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
    let actions = || action_phrases().chain(UNSUPPORTED.iter().copied());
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
        || ATTRIBUTES.iter().chain(UNSUPPORTED_ATTRIBUTES).any(|phrase| cursor.at(phrase))
}

fn attribute(cursor: &mut Cursor, column: Name) -> Result<Option<TableChange>> {
    cursor.refuse("ALTER COLUMN ...", UNSUPPORTED_ATTRIBUTES)?;
    types::refuse_constraint(cursor)?;
    if cursor.eat("DROP NOT NULL") {
        return Ok(Some(TableChange::DropNotNull { column }));
    }
    if cursor.eat("SET NOT NULL") {
        return Ok(Some(TableChange::SetNotNull { column }));
    }
    if cursor.eat("SET DEFAULT") {
        return Ok(Some(TableChange::SetDefault { column, value: Some(types::default_value(cursor, 0)?) }));
    }
    if cursor.eat("DROP DEFAULT") {
        return Ok(Some(TableChange::SetDefault { column, value: None }));
    }
    if cursor.eat("COMMENT") {
        return Ok(Some(TableChange::SetComment { column, comment: cursor.string("a comment")? }));
    }
    Ok(placement(cursor)?.map(|placement| TableChange::MoveColumn { column, placement }))
}
