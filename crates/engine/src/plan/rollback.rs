//! ROLLBACK TABLE, and every other way to move a branch.

use bergsql_syntax::{RollbackPoint, RollbackTable};
use bergsql_table::Table;
use bergsql_table::inspect::Columns;
use bergsql_table::refs::{Move, MoveBranch};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};

use super::preview::{self, Line, Reporting};
use super::step::Step;
use super::{Physical, Planner};
use crate::error::{At, Result};
use crate::sql::instant_type;

#[derive(Default)]
pub(super) struct Moved {
    pub branch: String,
    pub before: Option<i64>,
    /// The snapshot that was asked for. A cherry-pick may make another like it.
    pub wanted: i64,
    pub after: i64,
}

fn result(moved: &Moved) -> RecordBatch {
    let summary = match moved.before.filter(|before| *before != moved.after) {
        Some(before) => format!("rolled back from snapshot {before} to snapshot {}", moved.after),
        None => format!("the table is at snapshot {} already", moved.after),
    };
    Columns::of(&[()]).boolean("ok", |_| true).text("summary", |_| summary.clone()).finish()
}

impl Planner {
    pub(super) fn describe_rollback(&mut self, rollback: &RollbackTable) -> SchemaRef {
        match &rollback.to {
            RollbackPoint::Snapshot(id) => self.expect_arguments([&Some(id.clone())], &DataType::Int64),
            RollbackPoint::Timestamp(time) => self.expect_arguments([&Some(time.clone())], &instant_type()),
        }
        Reporting::new(rollback.dry_run, result).schema()
    }

    pub(super) async fn rollback_table(&mut self, rollback: &RollbackTable) -> Result<Physical> {
        let (table, _) = self.versioned_table(&rollback.table).await?;
        let (to, position) = match &rollback.to {
            RollbackPoint::Snapshot(id) => (self.snapshot_id(id)?, id.position),
            RollbackPoint::Timestamp(time) => (
                table.ancestor_at(self.micros("the time", time)?.div_euclid(1000)).at(time.position)?,
                time.position,
            ),
        };
        self.move_branch(table, Move::Rollback, to, Reporting::new(rollback.dry_run, result)).at(position)
    }

    pub(super) fn move_branch(
        &self,
        table: Table,
        how: Move,
        wanted: i64,
        reporting: Reporting<Moved>,
    ) -> Result<Physical> {
        let (operation, before) =
            (MoveBranch::new(&table, how, wanted)?, table.snapshot().map(|head| head.snapshot_id()));
        let (branch, schema, activity) =
            (table.branch()?.to_owned(), reporting.schema(), self.activity.clone());
        let detail = format!("table={}, branch={branch}, to={wanted}", table.name());
        let Reporting::Result(result) = reporting else {
            let line = Line::new(
                "move",
                "branch",
                branch,
                format!(
                    "from {} to snapshot {wanted}",
                    before.map_or("nothing".into(), |id| format!("snapshot {id}"))
                ),
            );
            return Ok(preview::step(detail, Vec::from_iter((before != Some(wanted)).then_some(line))));
        };
        Ok(Step::plan(("MoveBranchExec", detail), Vec::new(), schema, move |_| async move {
            Ok(result(&Moved { branch, before, wanted, after: operation.commit(&table, &activity).await? }))
        }))
    }
}
