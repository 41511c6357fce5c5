//! OPTIMIZE TABLE: a commit on top of a merge of files, or on top of a scan, sort and write.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bergsql_datafile::SizeRange;
use bergsql_datafile::compact::Tally;
use bergsql_syntax::{FileFilter, FilterKind, Optimize, OptimizeOptions};
use bergsql_table::compaction::{self, Group, Options, Plan, Policy};
use bergsql_table::inspect::Columns;
use bergsql_table::write::Target;
use bergsql_table::{Table, Unit, partition};
use bytesize::ByteSize;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use iceberg::spec::Transform;
use itertools::Itertools;

use super::step::Step;
use super::write::{files_batch, new_files, report_files};
use super::{Physical, Planner};
use crate::error::{At, Error, Kind, Result};
use crate::scan::{IcebergTable, Pruner};

/// A number of data files, and their size.
#[derive(Default, Clone, Copy)]
struct Files {
    count: u64,
    bytes: u64,
}

impl Files {
    fn of(sizes: impl Iterator<Item = u64>) -> Self {
        sizes.fold(Self::default(), |all, size| Self { count: all.count + 1, bytes: all.bytes + size })
    }

    fn in_groups<'a>(groups: impl IntoIterator<Item = &'a Group>) -> Self {
        Self::of(groups.into_iter().flat_map(|group| &group.inputs).map(|input| input.size))
    }
}

/// `table` is all of the table before the rewrite.
fn result(table: Files, rewritten: Files, new: Files, seconds: f64) -> RecordBatch {
    Columns::of(&[()])
        .long("rewritten_data_files_count", |_| rewritten.count as i64)
        // A table that has delete files is refused.
        .long("rewritten_delete_files_count", |_| 0)
        .long("new_data_files_count", |_| new.count as i64)
        .long("files_before", |_| table.count as i64)
        .long("files_after", |_| (table.count - rewritten.count + new.count) as i64)
        .long("bytes_before", |_| table.bytes as i64)
        .long("bytes_after", |_| (table.bytes - rewritten.bytes + new.bytes) as i64)
        .double("duration_seconds", |_| (seconds * 1000.0).round() / 1000.0)
        .finish()
}

fn preview(groups: &[Group], sizes: SizeRange) -> RecordBatch {
    Columns::of(
        &groups.iter().flat_map(|group| group.inputs.iter().map(move |input| (group, input))).collect_vec(),
    )
    .text("file_path", |(_, input)| input.location.to_string())
    .text("partition", |(group, _)| group.label.clone())
    .long("file_size_in_bytes", |(_, input)| input.size as i64)
    .long("record_count", |(_, input)| input.rows as i64)
    .text("method", |(group, _)| group.method.to_string())
    .text("reason", |(_, input)| match input.size < sizes.min {
        true => format!("smaller than {}", ByteSize(sizes.min)),
        false => format!("larger than {}", ByteSize(sizes.max)),
    })
    .finish()
}

/// What EXPLAIN says of groups that have one method.
fn explain(groups: &[Group]) -> String {
    let (files, method) = (Files::in_groups(groups), groups[0].method);
    format!(
        "method={method} ({}), groups={}, files={}, size={}",
        method.reason(),
        groups.len(),
        files.count,
        ByteSize(files.bytes)
    )
}

impl Planner {
    pub(super) fn describe_optimize(&mut self, optimize: &Optimize) -> SchemaRef {
        let options = &optimize.options;
        let sizes = [&options.target_file_size_mb, &options.min_file_size_mb, &options.max_file_size_mb];
        self.expect_arguments(sizes, &DataType::Float64);
        self.expect_arguments(
            [&options.min_input_files, &options.max_bytes, &options.max_files],
            &DataType::Int64,
        );
        optimize.filter.iter().for_each(|filter| self.count_parameters(&filter.predicate.value));
        let none = Files::default();
        if optimize.dry_run { preview(&[], SizeRange::around(1)) } else { result(none, none, none, 0.0) }
            .schema()
    }

    pub(super) async fn optimize(&mut self, optimize: &Optimize) -> Result<Physical> {
        let started = Instant::now();
        let table = self.table(&optimize.table).await?;
        let policy = self.policy(&table, &optimize.options)?;
        let target = table.target(policy.sizes).at(optimize.table.position())?;
        if !optimize.bin_pack {
            let only_strategy = |strategy: &str| matches!(strategy, "binpack" | "bin_pack").then_some(());
            table.properties().parse(
                "compaction.strategy",
                "binpack, the one strategy supported",
                only_strategy,
            )?;
        }
        let pruner =
            optimize.filter.as_ref().map(|filter| self.file_filter(&table, filter)).transpose()?.flatten();
        let mut files = table.live_files(None).await?;
        let before = Files::of(files.iter().map(|file| file.size()));
        if let Some(pruner) = &pruner {
            files = table.live_files(Some(pruner)).await?;
        }
        let plan = compaction::plan(table.metadata(), &files, &policy, &target.format)?;
        let detail = format!(
            "table={}, operation=replace, target_file_size={}",
            table.name(),
            ByteSize(plan.sizes.target)
        );
        if plan.postponed > 0 {
            self.activity
                .notice(format!("MAX_BYTES or MAX_FILES leaves {} files for another run", plan.postponed));
        }
        if optimize.dry_run {
            return Ok(Step::rows(("DryRunExec", detail), preview(&plan.groups, plan.sizes)));
        }

        let rewrites = self.rewrites(&table, &plan, &target).await?;
        let (activity, none) = (self.activity.clone(), Files::default());
        Ok(Step::plan(
            ("CommitExec", detail),
            rewrites,
            result(none, none, none, 0.0).schema(),
            move |step| async move {
                let mut rewritten = Files::in_groups(&plan.groups);
                activity.begin("rewriting", rewritten.bytes, Unit::Bytes);
                let files = new_files(step.inputs).await?;
                let mut new = Files::of(files.iter().map(|file| file.written.size));
                if plan.gains_nothing_from(&files) {
                    activity.notice(
                        "nothing was committed: the files cannot be made smaller than the maximum size",
                    );
                    (rewritten, new) = (none, none);
                } else if rewritten.count > 0 {
                    table.rewrite(&plan, files, &target.staging, &activity).await?;
                }
                Ok(result(before, rewritten, new, started.elapsed().as_secs_f64()))
            },
        ))
    }

    /// One step for each method in the plan.
    async fn rewrites(&self, table: &Table, plan: &Plan, target: &Arc<Target>) -> Result<Vec<Physical>> {
        let mut steps = Vec::new();
        let by_method = plan.groups.iter().cloned().into_group_map_by(|group| group.method);
        for (method, groups) in by_method.into_iter().sorted_by_key(|(method, _)| *method) {
            steps.push(if method.moves_rows() {
                let inputs = groups.iter().flat_map(|group| group.inputs.clone()).collect();
                let source = provider_as_source(Arc::new(IcebergTable::of_files(table.clone(), inputs)));
                let rows =
                    LogicalPlanBuilder::scan(TableReference::bare(table.name().name.as_str()), source, None)?
                        .build()?;
                self.write_rows(table, target.clone(), rows, format!(", {}", explain(&groups))).await?
            } else {
                self.merge_files(groups, target.clone())
            });
        }
        Ok(steps)
    }

    fn merge_files(&self, groups: Vec<Group>, target: Arc<Target>) -> Physical {
        let tally = Arc::new(Tally { input_bytes: self.activity.counter(), ..Tally::default() });
        let budget = self.session.engine.0.merge_budget.clone();
        Step::plan(
            ("MergeFilesExec", explain(&groups)),
            Vec::new(),
            files_batch(&[]).schema(),
            |step| async move {
                let files = compaction::merge(groups, target, budget, tally.clone()).await?;
                report_files(&step, &files);
                step.report("copied_chunks", tally.copied_chunks.load(Ordering::Relaxed));
                step.report("merged_chunks", tally.merged_chunks.load(Ordering::Relaxed));
                step.report("reencoded_chunks", tally.reencoded_chunks.load(Ordering::Relaxed));
                Ok(files_batch(&files))
            },
        )
    }

    fn policy(&mut self, table: &Table, written: &OptimizeOptions) -> Result<Policy> {
        let options = Options {
            target_size: self.megabytes("TARGET_FILE_SIZE_MB", &written.target_file_size_mb, false)?,
            min_size: self.megabytes("MIN_FILE_SIZE_MB", &written.min_file_size_mb, true)?,
            max_size: self.megabytes("MAX_FILE_SIZE_MB", &written.max_file_size_mb, false)?,
            min_input_files: self.count("MIN_INPUT_FILES", &written.min_input_files)?,
            max_bytes: self.bytes("MAX_BYTES", &written.max_bytes)?,
            max_files: self.count("MAX_FILES", &written.max_files)?,
        };
        let policy = Policy::new(table, &options)?;
        let min = ("MIN_FILE_SIZE_MB", policy.sizes.min, &written.min_file_size_mb);
        let target = ("TARGET_FILE_SIZE_MB", policy.sizes.target, &written.target_file_size_mb);
        let max = ("MAX_FILE_SIZE_MB", policy.sizes.max, &written.max_file_size_mb);
        for (low, high, may_be_equal) in [(min, max, false), (min, target, true), (target, max, true)] {
            if low.1 > high.1 || (low.1 == high.1 && !may_be_equal) {
                let relation = if may_be_equal { "must not be above" } else { "must be below" };
                let problem =
                    format!("{} ({}) {relation} {} ({})", low.0, ByteSize(low.1), high.0, ByteSize(high.1));
                let hint =
                    "unless stated, the minimum is 0.75 and the maximum 1.8 times the target".to_owned();
                let error = Error::new(Kind::InvalidOption, problem)
                    .with_hint((low.2.is_none() || high.2.is_none()).then_some(hint));
                return Err(low
                    .2
                    .iter()
                    .chain(high.2)
                    .fold(error, |error, argument| error.at(argument.position)));
            }
        }
        Ok(policy)
    }

    fn file_filter(&mut self, table: &Table, filter: &FileFilter) -> Result<Option<Pruner>> {
        let schema = IcebergTable::new(table.clone()).schema();
        let metadata = table.metadata();
        let by_source = |error: Error| {
            let mut derived = metadata
                .default_partition_spec()
                .fields()
                .iter()
                .filter(|field| field.transform != Transform::Identity);
            let written = filter.predicate.value.to_string().to_lowercase();
            let meant = derived.find(|field| {
                written.contains(&field.name.to_lowercase())
                    || written.contains(&format!("{}(", field.transform))
            });
            let source = meant.and_then(|field| metadata.current_schema().name_by_field_id(field.source_id));
            error.with_hint(source.map(|source| {
                format!(
                    "pick partitions by a range of their column, as in {source} >= ... AND {source} < ..."
                )
            }))
        };
        let predicate = self.predicate(&filter.predicate, schema.clone()).map_err(by_source)?;
        let sources = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let sources = sources
            .filter_map(|field| partition::path_to(metadata.current_schema(), field.source_id).ok())
            .collect_vec();
        let other = predicate
            .column_refs()
            .into_iter()
            .find(|column| sources.iter().all(|path| path[0].1.name != column.name));
        if let (FilterKind::ForPartitions, Some(column)) = (filter.kind, other) {
            let problem = format!("table {} is not partitioned by column \"{}\"", table.name(), column.name);
            let hint = "WHERE picks files by any column".to_owned();
            return Err(Error::new(Kind::InvalidOption, problem)
                .with_hint(hint)
                .at(filter.predicate.position));
        }
        Ok(Pruner::new(&self.datafusion, &[predicate], table, &schema)?)
    }
}
