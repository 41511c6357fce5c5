//! The physical scan of a list of data files.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::{cell, fmt};

use bergsql_datafile::Form;
use bergsql_datafile::read::Source;
use bergsql_storage::Storage;
use bergsql_table::LiveFile;
use bergsql_table::deletes::Resolver;
use bergsql_table::scan::{ColumnFacts, FileFilter};
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::NestedFieldRef;
use itertools::Itertools;

use super::{ADDRESS, Pruner};
use crate::Error;

/// Less than this is not worth a thread of its own.
const MIN_PARTITION_BYTES: u64 = 1 << 20;
/// How far reading runs ahead of decoding.
const ROW_GROUPS_AHEAD: usize = 2;

#[derive(Debug)]
pub(super) struct Scan {
    pub table: String,
    pub storage: Arc<dyn Storage>,
    pub files: Vec<LiveFile>,
    pub resolver: Arc<Resolver>,
    pub fields: Vec<NestedFieldRef>,
    pub schema: SchemaRef,
    pub pruner: Option<Arc<Pruner>>,
    pub statistics: Statistics,
}

/// The row groups of a file whose middle row lies in `share`, with the rows spread over its size.
type Split = (LiveFile, Range<u64>);

#[derive(Debug)]
pub(super) struct ScanExec {
    scan: Arc<Scan>,
    /// Fixed at planning, so a partition gives the same rows however often or late it is run.
    partitions: Vec<Vec<Split>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub fn new(scan: Scan, threads: usize) -> Self {
        let total: u64 = scan.files.iter().map(|file| file.size().max(1)).sum();
        let share = total.div_ceil(threads as u64).max(MIN_PARTITION_BYTES);
        let (mut partitions, mut start) = (vec![Vec::new(); total.div_ceil(share).max(1) as usize], 0);
        for file in &scan.files {
            let end = start + file.size().max(1);
            for partition in start / share..end.div_ceil(share) {
                let range = (partition * share).saturating_sub(start)..(partition + 1) * share - start;
                partitions[partition as usize].push((file.clone(), range));
            }
            start = end;
        }
        let properties = PlanProperties::new(
            EquivalenceProperties::new(scan.schema.clone()),
            Partitioning::UnknownPartitioning(partitions.len()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            scan: Arc::new(scan),
            partitions,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl Scan {
    /// The row groups of a split, each with whether the filter lets it through.
    fn row_groups(&self, source: &Source, share: &Range<u64>) -> Vec<(usize, bool)> {
        let input = source.input();
        let statistics = cell::RefCell::new(HashMap::new());
        let keep = self.pruner.as_ref().filter(|_| source.row_groups() > 1).map(|pruner| {
            pruner.may_match(source.row_groups(), &|index, id, kind| {
                let mut statistics = statistics.borrow_mut();
                let of_column = statistics.entry(id).or_insert_with(|| source.statistics(id, kind));
                ColumnFacts::of_row_group(
                    &of_column[index],
                    kind,
                    source.rows_in(index),
                    input.nan_free.contains(&id),
                )
            })
        });
        let mut rows_before = 0;
        let is_ours = |&index: &usize| {
            let (rows, middle) = (source.rows_in(index), rows_before + source.rows_in(index) / 2);
            rows_before += rows;
            rows > 0
                && share.contains(
                    &((u128::from(middle) * u128::from(input.size) / u128::from(input.rows)) as u64),
                )
        };
        (0..source.row_groups())
            .filter(is_ours)
            .map(|index| {
                (index, source.live_rows_in(index) > 0 && keep.as_ref().is_none_or(|keep| keep[index]))
            })
            .collect()
    }
}

/// Turns the positions in the address column, if there is one, into addresses.
fn with_addresses(batch: RecordBatch, first_address: u64) -> bergsql_datafile::Result<RecordBatch> {
    let Some((at, _)) = batch.schema_ref().fields().find(ADDRESS) else { return Ok(batch) };
    let mut columns = batch.columns().to_vec();
    columns[at] = Arc::new(
        columns[at]
            .as_primitive::<Int64Type>()
            .unary::<_, Int64Type>(|position| position + first_address as i64),
    );
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Scan { table, files, fields, .. } = &*self.scan;
        let (files, partitions) = (files.len(), self.partitions.len());
        let columns = fields.iter().map(|field| &field.name).join(", ");
        write!(
            f,
            "IcebergScanExec: table={table}, files={files}, partitions={partitions}, columns=[{columns}]"
        )
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "IcebergScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let pruned = MetricBuilder::new(&self.metrics).counter("pruned_row_groups", partition);
        let scan = self.scan.clone();
        let open = move |(file, share): Split| {
            let (scan, pruned) = (scan.clone(), pruned.clone());
            async move {
                let source =
                    Arc::new(Source::open(scan.storage.clone(), scan.resolver.input(&file).await?).await?);
                let mut row_groups = scan.row_groups(&source, &share);
                pruned.add(row_groups.extract_if(.., |(_, keep)| !*keep).count());
                let first_address = file.first_address;
                let read = move |(index, _)| {
                    let (scan, source) = (scan.clone(), source.clone());
                    Ok::<_, Error>(async move {
                        let batches = source.read(index, &scan.fields, Form::Sql).await?;
                        Ok::<_, Error>(
                            batches.map(move |batch| Ok::<_, Error>(with_addresses(batch?, first_address)?)),
                        )
                    })
                };
                Ok::<_, Error>(stream::iter(row_groups).map(read))
            }
        };
        let splits = self.partitions[partition].clone();
        let ahead = splits.first().map_or(1, |(file, _)| file.location().reads_at_once());
        let row_groups = stream::iter(splits).map(open).buffered(ahead).try_flatten();
        let batches = row_groups.try_buffered(ROW_GROUPS_AHEAD).map_ok(stream::iter).try_flatten();
        let batches =
            batches.inspect_ok(move |batch| rows.add(batch.num_rows())).map_err(|error: Error| error.into());
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let mut statistics = self.scan.statistics.clone();
        if let (Some(_), count @ 2..) = (partition, self.partitions.len()) {
            statistics.num_rows = statistics.num_rows.map(|rows| rows / count).to_inexact();
            statistics.total_byte_size = statistics.total_byte_size.map(|bytes| bytes / count);
        }
        Ok(Arc::new(statistics))
    }
}
