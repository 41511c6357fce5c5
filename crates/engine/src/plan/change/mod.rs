//! DELETE, UPDATE and MERGE. Each becomes a query that gives, for every row it acts on, the address of
//! the old row and the values of the new. Copy-on-write and merge-on-read differ only in the commit.

mod assign;
mod merge;
mod scope;

use std::sync::Arc;

use bergsql_datafile::reserved;
use bergsql_syntax::{RowChange, RowChangeKind};
use bergsql_table::change::{Command, Reads, RowChanges};
use bergsql_table::deletes::Resolver;
use bergsql_table::{Staging, Table};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::scalar::ScalarValue;

use super::insert::{count_batch, new_rows_target};
use super::step::Step;
use super::write::{Rows, Writing, Written};
use super::{Physical, Planner};
use crate::error::Result;
use crate::scan::{ADDRESS, Changing, ROW_ID};
use assign::Assignments;
use scope::Scope;

/// The rows that a statement acts on.
pub(super) struct Changed {
    rows: LogicalPlan,
    /// The new row, unless rows are only deleted.
    values: Option<Vec<Expr>>,
    is_written: Expr,
    /// Whether two source rows may act on one target row, which is harmless if both delete it.
    may_repeat: bool,
    command: Command,
}

/// What a change did.
#[derive(Default)]
pub(super) struct Counts {
    pub rows: u64,
    /// Updated or deleted.
    pub old_rows: u64,
}

fn own(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

impl Changed {
    /// The plan that [`Rows::Changes`] wants.
    fn plan(self, table: &Table) -> Result<LogicalPlan> {
        // An updated row keeps its id, and takes the sequence number of the commit.
        let lineage = [own(ROW_ID), lit(ScalarValue::Int64(None))].into_iter().take(if table.is_v3() {
            reserved::lineage().len()
        } else {
            0
        });
        let values = self.values.map(|values| values.into_iter().chain(lineage)).into_iter().flatten();
        let columns = values
            .chain([own(ADDRESS), self.is_written])
            .enumerate()
            .map(|(position, value)| value.alias(format!("#{position}")));
        Ok(LogicalPlanBuilder::from(self.rows).project(columns)?.build()?)
    }
}

impl Planner {
    pub(super) async fn changed_rows(&mut self, change: &RowChange) -> Result<(Arc<Changing>, Changed)> {
        let changing = Arc::new(Changing::new(self.target_table(&change.target).await?));
        self.changing = Some(changing.clone());
        let scope = Scope::new(change, &changing.table);
        let changed = match &change.kind {
            RowChangeKind::Delete { using, filter } => {
                let (rows, _) =
                    self.plan_in(&scope, scope.target_and(using), filter.clone(), Vec::new()).await?;
                Changed {
                    rows,
                    values: None,
                    is_written: lit(false),
                    may_repeat: true,
                    command: Command::Delete,
                }
            }
            RowChangeKind::Update { assignments, from, filter } => {
                let assignments = Assignments::new(self, &scope, assignments)?;
                let (rows, values) = self
                    .plan_in(&scope, scope.target_and(from), filter.clone(), assignments.expressions())
                    .await?;
                let values = Some(assignments.row(&scope, &rows, values)?);
                Changed { rows, values, is_written: lit(true), may_repeat: false, command: Command::Update }
            }
            RowChangeKind::Merge { source, on, clauses } => {
                self.merged_rows(&scope, source, on, clauses).await?
            }
        };
        Ok((changing, changed))
    }

    pub(super) async fn change_rows(&mut self, change: &RowChange) -> Result<Physical> {
        self.commit_change(change, None, |counts| count_batch(counts.rows)).await
    }

    /// Commits `delete` together with the rows that `write` writes through `staging`. Only those are counted.
    pub(super) async fn replace_rows(
        &mut self,
        delete: &RowChange,
        write: Writing,
        staging: Arc<Staging>,
    ) -> Result<Physical> {
        self.commit_change(delete, Some((write, staging)), |counts| {
            count_batch(counts.rows - counts.old_rows)
        })
        .await
    }

    pub(super) async fn commit_change(
        &mut self,
        change: &RowChange,
        inserted: Option<(Writing, Arc<Staging>)>,
        result: fn(&Counts) -> RecordBatch,
    ) -> Result<Physical> {
        let (changing, changed) = self.changed_rows(change).await?;
        let (table, inventory) = (&changing.table, changing.table.inventory().await?);
        let rules = table.rules(changed.command)?;
        let condition = scope::sole_condition(&changed.rows).filter(|_| changed.command == Command::Delete);
        let whole_files = changing.begin(inventory.clone(), &self.datafusion, condition)?;
        let target = changed.values.is_some().then(|| new_rows_target(table, true)).transpose()?;
        let (insertion, staging) = inserted.unzip();
        let staging = staging
            .or(target.as_ref().map(|target| target.staging.clone()))
            .unwrap_or_else(|| table.staging());
        let rows = Rows::Changes { may_repeat: changed.may_repeat };
        let (inputs, handed): (Vec<_>, Vec<_>) =
            [self.write_rows(target, &changed.plan(table)?, rows).await?]
                .into_iter()
                .chain(insertion)
                .unzip();

        let reads = if rules.is_serializable { Reads::Matching(changing.filter()) } else { Reads::Nothing };
        let mode = if rules.merges_on_read { "merge-on-read" } else { "copy-on-write" };
        let detail = format!("table={}, mode={mode}, whole_files={}", table.name(), whole_files.len());
        let activity = self.activity.clone();
        Ok(Step::plan(
            ("CommitExec", detail),
            inputs,
            result(&Counts::default()).schema(),
            move |step| async move {
                let deleted_before = Resolver::all(&inventory, &Vec::from_iter(&whole_files)).await?;
                let whole_rows: u64 = whole_files
                    .iter()
                    .zip(deleted_before)
                    .map(|(file, deleted)| file.rows() - deleted.len())
                    .sum();
                let mut all = Written { count: whole_rows, ..Written::default() };
                for (handed, input) in handed.into_iter().zip(step.inputs) {
                    let written = handed.take(input).await?;
                    all.files.extend(written.files);
                    all.addresses |= written.addresses;
                    all.count += written.count;
                }
                let counts = Counts { rows: all.count, old_rows: whole_rows + all.addresses.len() };
                let (merges_on_read, addresses, new_files) = (rules.merges_on_read, all.addresses, all.files);
                RowChanges { inventory, merges_on_read, reads, whole_files, addresses, new_files, staging }
                    .commit(&activity)
                    .await?;
                Ok(result(&counts))
            },
        ))
    }
}
