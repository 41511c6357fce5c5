//! ALTER TABLE ... SYNC SCHEMA.

use std::sync::Arc;

use bergsql_syntax::SyncSchema;
use bergsql_table::alter::sync::{Difference, differences};
use bergsql_table::inspect::Columns;
use datafusion::arrow::array::RecordBatch;
use itertools::Itertools;

use super::step::Step;
use super::{Physical, Planner};
use crate::error::{At, Error, Result};

/// Each difference comes with whether it was applied.
fn result(rows: &[(Difference, bool)]) -> RecordBatch {
    Columns::of(rows)
        .text("change", |(difference, _)| difference.change.to_owned())
        .text("column_name", |(difference, _)| difference.column.clone())
        .text("old_type", |(difference, _)| difference.old_type.clone())
        .text("new_type", |(difference, _)| difference.new_type.clone())
        .text("statement", |(difference, _)| difference.statement.clone())
        .boolean("applied", |(_, applied)| *applied)
        .finish()
}

impl Planner {
    pub(super) async fn sync_schema(&mut self, sync: &SyncSchema) -> Result<Physical> {
        let table = self.table(&sync.name).await?;
        let wanted: Vec<_> = sync
            .columns
            .iter()
            .map(|column| self.declared_field(column, true).map(Arc::new))
            .try_collect()?;
        let found = differences(&table, &wanted).at(sync.name.position())?;
        let (kept, mut notices): (Vec<_>, _) = (
            found
                .iter()
                .map(|difference| sync.apply && (sync.allow_drop || difference.change != "removed"))
                .collect(),
            Vec::new(),
        );
        let edits = found
            .iter()
            .zip(&kept)
            .filter(|(_, is_kept)| **is_kept || !sync.apply)
            .map(|(difference, _)| difference.edit.clone())
            .collect_vec();
        match table.fault_in(&edits).map(|(_, error)| Error::from(error)) {
            Some(error) if sync.apply => return Err(error.at(sync.name.position())),
            Some(error) => notices.push(format!(
                "APPLY would be refused: {error}{}",
                error.hint().map(|hint| format!("; {hint}")).unwrap_or_default()
            )),
            None if sync.apply && kept.contains(&false) => {
                notices.push("columns that are not listed stay; APPLY ALLOW DROP drops them".into())
            }
            None => {}
        }
        let (rows, activity, apply) =
            (result(&found.into_iter().zip(kept).collect_vec()), self.activity.clone(), sync.apply);
        Ok(Step::plan(
            ("SyncSchemaExec", format!("table={}, apply={apply}", table.name())),
            Vec::new(),
            rows.schema(),
            move |_| async move {
                if apply {
                    table.alter(edits, &activity).await?;
                }
                notices.into_iter().for_each(|notice| activity.notice(notice));
                Ok(rows)
            },
        ))
    }
}
