//! The step that every plan which writes rows shares. It sorts them by partition and sort order, writes
//! them, and notes the addresses of the rows that they replace.

use std::sync::{Arc, Mutex, PoisonError};

use bergsql_table::Unit;
use bergsql_table::write::{NewFile, Target};
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;

use super::step::{Handed, Running, Step};
use super::{Physical, Planner};
use crate::error::{Error, Kind, Result};

/// What the rows are, beside the columns of the target.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rows {
    New,
    /// Two columns follow: the address of the row that goes, if one does, and whether a row is written.
    Changes {
        may_repeat: bool,
    },
}

/// The step, and what it will have written.
pub(super) type Writing = (Physical, Handed<Written>);

#[derive(Default)]
pub(super) struct Written {
    pub files: Vec<NewFile>,
    pub addresses: RoaringTreemap,
    /// Rows inserted, updated or deleted.
    pub count: u64,
}

pub(super) fn report_files(step: &Running, files: &[NewFile]) {
    step.report("new_files", files.len() as u64);
    step.report("new_bytes", files.iter().map(|file| file.written.size).sum());
}

impl Written {
    /// Returns the rows of `batch` that are to be written.
    fn note(&mut self, batch: RecordBatch, rows: Rows) -> Result<RecordBatch> {
        self.count += batch.num_rows() as u64;
        let Rows::Changes { may_repeat } = rows else { return Ok(batch) };
        let (addresses, is_written) =
            (batch.column(batch.num_columns() - 2), batch.column(batch.num_columns() - 1));
        for address in addresses.as_primitive::<Int64Type>().iter().flatten() {
            if !self.addresses.insert(address as u64) {
                if !may_repeat {
                    return Err(Error::new(
                        Kind::Cardinality,
                        "a row of the target is matched by more than one source row",
                    )
                    .with_hint(
                        "nothing was changed; keep one source row for each target row, as with DISTINCT ON"
                            .to_owned(),
                    ));
                }
                self.count -= 1;
            }
        }
        Ok(filter_record_batch(&batch, is_written.as_boolean())?)
    }
}

impl Planner {
    /// `plan` starts with the fields of the target's format, in their SQL types. Without a target it only deletes.
    pub(super) async fn write_rows(
        &self,
        target: Option<Target>,
        plan: &LogicalPlan,
        rows: Rows,
    ) -> Result<Writing> {
        let input = self.datafusion.create_physical_plan(plan).await?;
        let expected_rows =
            input.partition_statistics(None)?.num_rows.get_value().copied().filter(|_| rows == Rows::New);
        let label = target.as_ref().map_or(
            ("CollectDeletesExec", String::new()),
            |Target { table, partitioning, clustering, .. }| {
                let partitions = (!partitioning.is_unpartitioned()).then(|| "partition".to_owned());
                let order = Vec::from_iter(
                    partitions
                        .into_iter()
                        .chain(clustering.iter().map(|order| order.describe(table.schema()))),
                );
                let order =
                    if order.is_empty() { String::new() } else { format!(", order=[{}]", order.join(", ")) };
                ("WriteFilesExec", format!("table={}{order}", table.name()))
            },
        );
        let activity = self.activity.clone();
        Ok(Step::handing(label, vec![input], move |mut step| async move {
            activity.begin(
                if target.is_some() { "writing" } else { "finding rows" },
                expected_rows.unwrap_or(0) as u64,
                Unit::Rows,
            );
            let noted = Arc::new(Mutex::new(Written::default()));
            let noting = noted.clone();
            let batches = step.inputs.remove(0).map(move |batch| {
                let batch = batch.map_err(Error::from)?;
                activity.advance(batch.num_rows() as u64);
                Ok(noting.lock().unwrap_or_else(PoisonError::into_inner).note(batch, rows)?)
            });
            let files = match target {
                Some(target) => target.write(batches).await.inspect(|files| report_files(&step, files))?,
                None => batches.try_for_each(|_| async { Ok(()) }).await.map(|()| Vec::new())?,
            };
            Ok(Written { files, ..std::mem::take(&mut noted.lock().unwrap_or_else(PoisonError::into_inner)) })
        }))
    }
}
