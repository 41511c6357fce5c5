//! OPTIMIZE TABLE: a commit on top of a merge or a sort of files.

mod metadata;
mod options;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bergsql_datafile::SizeRange;
use bergsql_syntax::{Optimize, Rewrite};
use bergsql_table::compaction::{Files, Group, Job, Member, Plan, Policy, Reason, Report, Retired};
use bergsql_table::inspect::Columns;
use bergsql_table::scan::FileFilter;
use bergsql_table::{Activity, Table, Transaction, Unit};
use bytesize::ByteSize;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, IntervalUnit, SchemaRef};
use futures::{StreamExt, TryFutureExt, stream};
use itertools::Itertools;

pub(super) use metadata::{deletes_result, manifests_result};
pub(super) use options::{check_strategy, clustering};

use super::preview::Reporting;
use super::step::Step;
use super::write::report_files;
use super::{Physical, Planner};
use crate::error::{At, Result};
use crate::scan::Pruner;

#[derive(Default)]
pub(super) struct Optimized {
    /// All of the table, before.
    pub table: Files,
    pub report: Report,
    pub seconds: f64,
}

pub(super) fn result(Optimized { table, report, seconds }: &Optimized) -> RecordBatch {
    let Report { rewritten, new, dropped_delete_files, remaining, .. } = report;
    Columns::of(&[()])
        .long("rewritten_data_files_count", |_| rewritten.count as i64)
        .long("rewritten_delete_files_count", |_| *dropped_delete_files as i64)
        .long("new_data_files_count", |_| new.count as i64)
        .long("files_before", |_| table.count as i64)
        .long("files_after", |_| (table.count - rewritten.count + new.count) as i64)
        .long("bytes_before", |_| table.bytes as i64)
        .long("bytes_after", |_| (table.bytes - rewritten.bytes + new.bytes) as i64)
        .double("duration_seconds", |_| (seconds * 1000.0).round() / 1000.0)
        .long("remaining_files_count", |_| remaining.count as i64)
        .long("remaining_bytes", |_| remaining.bytes as i64)
        .finish()
}

/// Each file comes with what is done to it, and why.
fn preview(files: &[(Retired, String, String)]) -> RecordBatch {
    Columns::of(files)
        .text("file_path", |(file, ..)| file.location.to_string())
        .text("partition", |(file, ..)| file.label.clone())
        .long("file_size_in_bytes", |(file, ..)| file.size as i64)
        .long("record_count", |(file, ..)| file.records as i64)
        .text("method", |(_, method, _)| method.clone())
        .text("reason", |(.., reason)| reason.clone())
        .finish()
}

pub(super) fn schema<T: Default>(reporting: &Reporting<T>) -> SchemaRef {
    if matches!(reporting, Reporting::DryRun) { preview(&[]).schema() } else { reporting.schema() }
}

fn reason(Member { input, reason, .. }: &Member, sizes: SizeRange) -> String {
    match reason {
        Reason::Small => format!("smaller than {}", ByteSize(sizes.min)),
        Reason::Large => format!("larger than {}", ByteSize(sizes.max)),
        Reason::Deletes => format!("delete files apply to it, and delete {} rows", input.deleted.len()),
        Reason::OldSpec => "it has an old partition spec".into(),
        Reason::Overlap => "its range overlaps that of another file".into(),
        Reason::Unclustered => "it is not known to be in order".into(),
        Reason::Asked => "every file is rewritten".into(),
    }
}

fn preview_plan(plan: &Plan) -> RecordBatch {
    let data = plan.groups.iter().flat_map(|group| {
        group.members.iter().map(|member| {
            let file = Retired {
                location: member.input.location.clone(),
                label: Some(group.label.clone()),
                size: member.input.size,
                records: member.input.rows,
            };
            (file, group.method.to_string(), reason(member, plan.sizes))
        })
    });
    let deletes = plan.delete_files.iter().map(|file| metadata::delete_file_row(file.clone(), false));
    preview(
        &data.chain(deletes).chain(plan.manifests.iter().cloned().map(metadata::manifest_row)).collect_vec(),
    )
}

/// What EXPLAIN says of the groups of each method.
fn explain(plan: &Plan, table: &Table) -> String {
    let of_method = |(method, groups): (_, Vec<&Group>)| {
        let files = groups.iter().fold(Files::default(), |all, group| all + group.files());
        let why = bergsql_table::compaction::Method::reason(method);
        format!(
            "method={method} ({why}), groups={}, files={}, size={}",
            groups.len(),
            files.count,
            ByteSize(files.bytes)
        )
    };
    let methods = plan
        .groups
        .iter()
        .into_group_map_by(|group| group.method)
        .into_iter()
        .sorted_by_key(|(method, _)| *method);
    let order = plan.clustering.iter().map(|order| format!("order={}", order.describe(table.schema())));
    methods.map(of_method).chain(order).join("; ")
}

/// A rewrite changes no rows, so it does not wait for COMMIT, and ROLLBACK does not undo it.
async fn note_committed(table: &Table, transaction: &Transaction, activity: &Activity) {
    if transaction.is_explicit {
        transaction.unpin(table).await;
        activity.notice(
            "OPTIMIZE changes no rows, so its work is committed at once and is not part of the transaction",
        );
    }
}

impl Planner {
    pub(super) fn describe_optimize(&mut self, optimize: &Optimize) -> SchemaRef {
        let options = &optimize.options;
        let numbers = [
            &options.target_file_size_mb,
            &options.min_file_size_mb,
            &options.max_file_size_mb,
            &options.min_deleted_ratio,
            &options.commit_size_mb,
        ];
        self.expect_arguments(numbers, &DataType::Float64);
        self.expect_arguments(
            [&options.min_input_files, &options.max_bytes, &options.max_files],
            &DataType::Int64,
        );
        self.expect_arguments([&options.rewrite_all, &options.rewrite_old_specs], &DataType::Boolean);
        self.expect_arguments(
            [&options.max_duration, &options.min_partition_idle],
            &DataType::Interval(IntervalUnit::MonthDayNano),
        );
        optimize.filter.iter().for_each(|filter| self.count_parameters(&filter.predicate.value));
        match optimize.rewrite {
            Some(Rewrite::Manifests) => schema(&Reporting::new(optimize.dry_run, manifests_result)),
            Some(Rewrite::Deletes) => schema(&Reporting::new(optimize.dry_run, deletes_result)),
            _ => schema(&Reporting::new(optimize.dry_run, result)),
        }
    }

    pub(super) async fn optimize(&mut self, optimize: &Optimize) -> Result<Physical> {
        let (mut table, dry_run) = (self.maintained_table(&optimize.table).await?, optimize.dry_run);
        if let Some(branch) = &optimize.branch {
            table = table.on_ref(&branch.value, Some(true)).at(branch.position)?;
        }
        let pruner =
            optimize.filter.as_ref().map(|filter| self.file_filter(&table, filter)).transpose()?.flatten();
        match optimize.rewrite {
            Some(Rewrite::Manifests) => {
                self.rewrite_manifests(table, None, Reporting::new(dry_run, manifests_result)).await
            }
            Some(Rewrite::Deletes) => {
                self.rewrite_deletes(table, pruner, (false, 1), Reporting::new(dry_run, deletes_result)).await
            }
            _ => {
                let policy = self.policy(&table, optimize)?;
                self.rewrite_data(table, pruner, policy, Reporting::new(dry_run, result)).await
            }
        }
    }

    pub(super) async fn rewrite_data(
        &self,
        table: Table,
        pruner: Option<Pruner>,
        policy: Policy,
        reporting: Reporting<Optimized>,
    ) -> Result<Physical> {
        let started = Instant::now();
        let job = Job::plan(&table, pruner.as_ref().map(|pruner| pruner as &dyn FileFilter), policy).await?;
        let detail = format!(
            "table={}, operation=replace, target_file_size={}",
            table.name(),
            ByteSize(job.plan.sizes.target)
        );
        if job.plan.postponed.count > 0 {
            self.activity
                .notice(format!("the limits leave {} files for another run", job.plan.postponed.count));
        }
        let Reporting::Result(result) = reporting else {
            return Ok(Step::rows(("DryRunExec", detail), preview_plan(&job.plan)));
        };
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        let name = if job.plan.groups.iter().any(|group| group.method.moves_rows()) {
            "SortFilesExec"
        } else {
            "MergeFilesExec"
        };
        let (rewriting, tally) = (job.clone(), Arc::new(self.activity.tally()));
        let (rewrite, done) =
            Step::handing((name, explain(&job.plan, &table)), Vec::new(), move |step| async move {
                let mut groups = rewriting.rewrite(tally.clone());
                while let Some(group) = groups.next().await {
                    group.iter().for_each(|group| report_files(&step, &group.files));
                    if sender.send(group).await.is_err() {
                        break;
                    }
                }
                step.report("copied_chunks", tally.copied_chunks.load(Ordering::Relaxed));
                step.report("merged_chunks", tally.merged_chunks.load(Ordering::Relaxed));
                step.report("reencoded_chunks", tally.reencoded_chunks.load(Ordering::Relaxed));
                Ok(())
            });
        let (transaction, activity) = (self.transaction.clone(), self.activity.clone());
        let inputs = Vec::from_iter((!job.plan.groups.is_empty()).then_some(rewrite));
        Ok(Step::plan(("CommitExec", detail), inputs, reporting.schema(), move |mut step| async move {
            activity.begin("rewriting", job.plan.inputs().map(|input| input.size).sum(), Unit::Bytes);
            let rewriting =
                async { if let Some(input) = step.inputs.pop() { done.take(input).await } else { Ok(()) } };
            let groups = stream::poll_fn(move |context| receiver.poll_recv(context)).boxed();
            let ((), report) = futures::try_join!(rewriting, job.commit(groups, &activity).err_into())?;
            if !job.plan.manifests.is_empty() {
                activity.notice(format!("{} small manifests were merged", job.plan.manifests.len()));
            }
            note_committed(&table, &transaction, &activity).await;
            Ok(result(&Optimized {
                table: job.plan.before,
                report,
                seconds: started.elapsed().as_secs_f64(),
            }))
        }))
    }
}
