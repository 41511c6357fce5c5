//! ALTER TABLE.

use bergsql_catalog::TableName;
use bergsql_syntax::{self as syntax, AlterTable, Name, Position, TableChange};
use bergsql_table::Table;
use bergsql_table::alter::{self, ColumnEdit, Edit, Placement};

use super::step::Step;
use super::types::{declared_field, declared_type};
use super::{Physical, Planner};
use crate::error::{Error, Kind, Result};
use crate::names::{spelling, spellings};

impl Planner {
    pub(super) async fn alter_table(&mut self, statement: &AlterTable) -> Result<Physical> {
        let table = self.table(&statement.name).await?;
        if let [TableChange::RenameTo(name)] = &statement.changes[..] {
            return self.rename(table, name).await;
        }
        let (edits, positions): (Vec<_>, Vec<_>) = statement.changes.iter().flat_map(edits).unzip();
        if let Err(error) = alter::plan(&table, &edits) {
            let same = |count: &usize| {
                alter::plan(&table, &edits[..*count])
                    .is_err_and(|other| other.to_string() == error.to_string())
            };
            let culprit =
                (1..=edits.len()).find(same).map_or(statement.name.position(), |count| positions[count - 1]);
            return Err(Error::from(error).at(culprit));
        }
        let (label, activity) =
            (format!("table={}, changes={}", table.name(), edits.len()), self.activity.clone());
        Ok(Step::effect(("AlterTableExec", label), async move { Ok(table.alter(&edits, &activity).await?) }))
    }

    async fn rename(&self, table: Table, name: &Name) -> Result<Physical> {
        let to = match &name.parts[..] {
            [only] => TableName { namespace: table.name().namespace.clone(), name: only.value.clone() },
            _ => match self.session.new_table(name).await? {
                (catalog, to) if catalog.name() == table.catalog.name() => to,
                _ => {
                    return Err(Error::new(Kind::Unsupported, "a table cannot move to another catalog")
                        .at(name.position()));
                }
            },
        };
        Ok(Step::effect(("RenameTableExec", format!("from={}, to={to}", table.name())), async move {
            Ok(table.catalog.rename_table(table.name(), &to).await?)
        }))
    }
}

fn edits(change: &TableChange) -> Vec<(Edit, Position)> {
    let place = |placement: &syntax::Placement| match placement {
        syntax::Placement::First => Placement::First,
        syntax::Placement::After(other) => Placement::After(spelling(other)),
    };
    let on = |column: &Name, edit, if_exists| {
        vec![(Edit::Column { path: spellings(&column.parts), edit, if_exists }, column.position())]
    };
    match change {
        TableChange::AddColumn { parent, column, if_not_exists, placement } => {
            let (parent, field, placement) =
                (spellings(parent), declared_field(column), placement.as_ref().map(place));
            vec![(
                Edit::AddColumn { parent, field, placement, if_not_exists: *if_not_exists },
                column.name.position,
            )]
        }
        TableChange::DropColumn { column, if_exists } => on(column, ColumnEdit::Drop, *if_exists),
        TableChange::RenameColumn { column, to } => on(column, ColumnEdit::Rename(to.value.clone()), false),
        TableChange::SetType { column, data_type } => {
            on(column, ColumnEdit::SetType(declared_type(&data_type.value)), false)
        }
        TableChange::DropNotNull { column } => on(column, ColumnEdit::DropNotNull, false),
        TableChange::SetComment { column, comment } => {
            on(column, ColumnEdit::SetComment(comment.clone()), false)
        }
        TableChange::MoveColumn { column, placement } => {
            on(column, ColumnEdit::Move(place(placement)), false)
        }
        TableChange::SetProperties(properties) => {
            Vec::from_iter(properties.iter().map(|syntax::Property { key, value }| {
                (Edit::SetProperty { key: key.value.clone(), value: value.value.clone() }, value.position)
            }))
        }
        TableChange::UnsetProperties { keys, if_exists } => Vec::from_iter(keys.iter().map(|key| {
            (Edit::UnsetProperty { key: key.value.clone(), if_exists: *if_exists }, key.position)
        })),
        // The parser lets it stand only alone.
        TableChange::RenameTo(_) => Vec::new(),
    }
}
