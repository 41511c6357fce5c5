//! ALTER TABLE.

use bergsql_catalog::{Action, TableName};
use bergsql_syntax::{self as syntax, AlterTable, Name, Position, RefKind, RefMode, SetRef, TableChange};
use bergsql_table::Table;
use bergsql_table::alter::{ColumnEdit, Edit, Expectation, PartitionEdit, Placement, RefAction, RefEdit};
use bergsql_table::orphans::Neighbours;

use super::optimize::check_strategy;
use super::step::Step;
use super::types::{sort_key, transform};
use super::{Physical, Planner};
use crate::error::{At, Error, Kind, Result};
use crate::names::{spelling, spellings};

impl Planner {
    pub(super) fn describe_alter(&mut self, statement: &AlterTable) {
        for change in &statement.changes {
            if let TableChange::SetRef(set) = change {
                set.version.iter().for_each(|version| drop(self.describe_version(version)));
            }
        }
    }

    pub(super) async fn alter_table(&mut self, statement: &AlterTable) -> Result<Physical> {
        if let [TableChange::RenameTo(name)] = &statement.changes[..] {
            return self.rename(&statement.name, name).await;
        }
        let (table, mut edits, mut positions) = (self.table(&statement.name).await?, Vec::new(), Vec::new());
        for change in &statement.changes {
            for (edit, position) in self.edits(&table, change, &edits)? {
                if let Edit::SetProperty { key, value } = &edit {
                    self.session.require_property(key, value).await.at(position)?;
                }
                edits.push(edit);
                positions.push(position);
            }
        }
        if let Some((culprit, error)) = table.fault_in(&edits) {
            return Err(Error::from(error).at(positions[culprit]));
        }
        let (label, activity) =
            (format!("table={}, changes={}", table.name(), edits.len()), self.activity.clone());
        let engine = self.session.engine.clone();
        Ok(Step::effect(("AlterTableExec", label), async move {
            if edits.iter().any(|edit| matches!(edit, Edit::Adopt)) {
                Neighbours::of(&engine.0.catalogs).await?.check_may_adopt(&table).await?;
            }
            Ok(table.alter(edits, &activity).await?)
        }))
    }

    async fn rename(&self, old: &Name, name: &Name) -> Result<Physical> {
        let (catalog, from) = self.existing(old).await?;
        let to = match &name.parts[..] {
            [only] => TableName { namespace: from.namespace.clone(), name: only.value.clone() },
            _ => match self.new_table(name).await? {
                (other, to) if other.name() == catalog.name() => to,
                _ => {
                    return Err(Error::new(Kind::Unsupported, "a table cannot move to another catalog")
                        .at(name.position()));
                }
            },
        };
        Ok(self.act(
            ("RenameTableExec", format!("from={from}, to={to}")),
            catalog,
            Action::Rename { from, to },
            None,
            name,
        ))
    }

    fn edits(
        &mut self,
        table: &Table,
        change: &TableChange,
        earlier: &[Edit],
    ) -> Result<Vec<(Edit, Position)>> {
        let place = |placement: &syntax::Placement| match placement {
            syntax::Placement::First => Placement::First,
            syntax::Placement::After(other) => Placement::After(spelling(other)),
        };
        let on = |column: &Name, edit, if_exists| {
            (Edit::Column { path: spellings(&column.parts), edit, if_exists }, column.position())
        };
        Ok(vec![match change {
            TableChange::AddColumn { parent, column, if_not_exists, placement } => {
                let (parent, field, placement) =
                    (spellings(parent), self.declared_field(column, true)?, placement.as_ref().map(place));
                (
                    Edit::AddColumn { parent, field, placement, if_not_exists: *if_not_exists },
                    column.name.position,
                )
            }
            TableChange::DropColumn { column, if_exists } => on(column, ColumnEdit::Drop, *if_exists),
            TableChange::RenameColumn { column, to } => {
                on(column, ColumnEdit::Rename(to.value.clone()), false)
            }
            TableChange::SetType { column, data_type } => {
                on(column, ColumnEdit::SetType(self.declared_type(&data_type.value)?), false)
            }
            TableChange::DropNotNull { column } => on(column, ColumnEdit::DropNotNull, false),
            TableChange::SetNotNull { column } => on(column, ColumnEdit::SetNotNull, false),
            TableChange::SetComment { column, comment } => {
                on(column, ColumnEdit::SetComment(comment.clone()), false)
            }
            TableChange::MoveColumn { column, placement } => {
                on(column, ColumnEdit::Move(place(placement)), false)
            }
            TableChange::SetDefault { column, value } => {
                let field = table.column_after(earlier, &spellings(&column.parts)).at(column.position())?;
                on(
                    column,
                    ColumnEdit::SetDefault(
                        value.as_ref().map(|value| self.default_value(&field, value)).transpose()?.flatten(),
                    ),
                    false,
                )
            }
            TableChange::AddPartitionField { field, name } => {
                let (column, name) =
                    (spellings(&field.column.parts), name.as_ref().map(|name| name.value.clone()));
                (
                    Edit::Partition(PartitionEdit::Add {
                        column,
                        transform: transform(field.transform),
                        name,
                    }),
                    field.position,
                )
            }
            TableChange::DropPartitionField(field) => (
                Edit::Partition(PartitionEdit::Drop {
                    column: spellings(&field.column.parts),
                    transform: transform(field.transform),
                }),
                field.position,
            ),
            TableChange::SetSortOrder(keys) => {
                (Edit::SortBy(keys.value.iter().map(sort_key).collect()), keys.position)
            }
            TableChange::SetRef(set) => (Edit::Ref(self.set_ref(table, set)?), set.name.position),
            TableChange::DropRef { kind, name, if_exists } => {
                let (if_present, if_absent) =
                    (Expectation::Proceed, if *if_exists { Expectation::Skip } else { Expectation::Fail });
                (
                    Edit::Ref(RefEdit {
                        name: name.value.clone(),
                        is_branch: *kind == RefKind::Branch,
                        action: RefAction::Drop,
                        if_present,
                        if_absent,
                    }),
                    name.position,
                )
            }
            TableChange::Adopt(position) => (Edit::Adopt, *position),
            TableChange::SetProperties(properties) => {
                let set = |property @ syntax::Property { key, value }: &syntax::Property| {
                    check_strategy(property).map(|()| {
                        (
                            Edit::SetProperty { key: key.value.clone(), value: value.value.clone() },
                            value.position,
                        )
                    })
                };
                return properties.iter().map(set).collect();
            }
            TableChange::UnsetProperties { keys, if_exists } => {
                return Ok(keys
                    .iter()
                    .map(|key| {
                        (Edit::UnsetProperty { key: key.value.clone(), if_exists: *if_exists }, key.position)
                    })
                    .collect());
            }
            // The parser lets it stand only alone.
            TableChange::RenameTo(_) => return Ok(Vec::new()),
        }])
    }

    fn set_ref(&mut self, table: &Table, set: &SetRef) -> Result<RefEdit> {
        use Expectation::{Fail, Proceed, Skip};
        let (if_present, if_absent) = match set.mode {
            RefMode::Create => (Fail, Proceed),
            RefMode::CreateIfNotExists => (Skip, Proceed),
            RefMode::CreateOrReplace => (Proceed, Proceed),
            RefMode::Replace => (Proceed, Fail),
        };
        let at = set.version.as_ref().map(|version| self.at_version(table.clone(), version)).transpose()?;
        let SetRef { max_ref_age, min_snapshots, max_snapshot_age, .. } = *set;
        let action = RefAction::Set {
            snapshot_id: at.and_then(|at| Some(at.snapshot()?.snapshot_id())),
            max_ref_age,
            min_snapshots,
            max_snapshot_age,
        };
        Ok(RefEdit {
            name: set.name.value.clone(),
            is_branch: set.kind == RefKind::Branch,
            action,
            if_present,
            if_absent,
        })
    }
}
