//! Spark's procedures that move a branch.

use bergsql_table::inspect::Columns;
use bergsql_table::refs::Move;
use datafusion::arrow::array::RecordBatch;

use super::{Arguments, Procedure};
use crate::error::{Error, Kind, Result};
use crate::plan::preview::Reporting;
use crate::plan::rollback::Moved;
use crate::plan::{Physical, Planner};

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "rollback_to_snapshot",
        parameters: (&["table", "snapshot_id"], 2),
        schema: |dry_run| Reporting::new(dry_run, moved).schema(),
        plan: |planner, arguments| Box::pin(planner.move_main(arguments, Move::Rollback, moved)),
    },
    Procedure {
        name: "rollback_to_timestamp",
        parameters: (&["table", "timestamp"], 2),
        schema: |dry_run| Reporting::new(dry_run, moved).schema(),
        plan: |planner, arguments| Box::pin(planner.move_main(arguments, Move::Rollback, moved)),
    },
    Procedure {
        name: "set_current_snapshot",
        parameters: (&["table", "snapshot_id", "ref"], 1),
        schema: |dry_run| Reporting::new(dry_run, moved).schema(),
        plan: |planner, arguments| Box::pin(planner.move_main(arguments, Move::Anywhere, moved)),
    },
    Procedure {
        name: "cherrypick_snapshot",
        parameters: (&["table", "snapshot_id"], 2),
        schema: |dry_run| Reporting::new(dry_run, picked).schema(),
        plan: |planner, arguments| Box::pin(planner.move_main(arguments, Move::CherryPick, picked)),
    },
    Procedure {
        name: "fast_forward",
        parameters: (&["table", "branch", "to"], 3),
        schema: |dry_run| Reporting::new(dry_run, forwarded).schema(),
        plan: |planner, arguments| Box::pin(planner.fast_forward(arguments)),
    },
];

fn moved(moved: &Moved) -> RecordBatch {
    Columns::of(&[()])
        .long("previous_snapshot_id", |_| moved.before)
        .long("current_snapshot_id", |_| moved.after)
        .finish()
}

fn picked(moved: &Moved) -> RecordBatch {
    Columns::of(&[()])
        .long("source_snapshot_id", |_| moved.wanted)
        .long("current_snapshot_id", |_| moved.after)
        .finish()
}

fn forwarded(moved: &Moved) -> RecordBatch {
    Columns::of(&[()])
        .text("branch_updated", |_| moved.branch.clone())
        .long("previous_ref", |_| moved.before)
        .long("updated_ref", |_| moved.after)
        .finish()
}

fn head_of(table: &bergsql_table::Table, name: &str) -> Result<i64> {
    let head = table.on_ref(name, None)?.snapshot().map(|head| head.snapshot_id());
    head.ok_or_else(|| Error::new(Kind::InvalidOption, format!("branch {name} has no snapshot")))
}

impl Planner {
    async fn move_main(
        &mut self,
        mut arguments: Arguments<'_>,
        how: Move,
        result: fn(&Moved) -> RecordBatch,
    ) -> Result<Physical> {
        let name = self.table_name(&mut arguments, "table")?;
        let table = self.table(&name).await?;
        let to = match (
            arguments.take("snapshot_id"),
            arguments.take("timestamp"),
            self.text("ref", &arguments.take("ref"))?,
        ) {
            (Some(id), None, None) => self.snapshot_id(&id)?,
            // Spark takes the last snapshot before the time, and not one at it.
            (None, Some(time), None) => {
                table.ancestor_at(self.micros("timestamp", &time)?.div_euclid(1000) - 1)?
            }
            (None, None, Some(name)) => head_of(&table, &name)?,
            _ => {
                return Err(Error::new(
                    Kind::InvalidOption,
                    "set_current_snapshot needs either snapshot_id or ref",
                ));
            }
        };
        self.move_branch(table, how, to, Reporting::new(arguments.call.dry_run, result))
    }

    async fn fast_forward(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        let name = self.table_name(&mut arguments, "table")?;
        let table = self.table(&name).await?;
        let mut text = |name| self.text(name, &arguments.take(name)).map(Option::unwrap_or_default);
        let (branch, to) = (text("branch")?, head_of(&table, &text("to")?)?);
        let table = if table.state.refs.contains_key(&branch) {
            table.on_ref(&branch, Some(true))?
        } else {
            table.on_new_branch(&branch)
        };
        self.move_branch(table, Move::FastForward, to, Reporting::new(arguments.call.dry_run, forwarded))
    }
}
