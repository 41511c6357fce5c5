//! Spark's maintenance procedures, with its arguments, defaults and result columns.

use bergsql_syntax::{self as syntax, FileFilter, FilterKind, Located, parse_expression, parse_sort_order};
use bergsql_table::compaction::{self, ManifestReport, Policy, Strategy};
use bergsql_table::inspect::Columns;
use bergsql_table::{FileKind, Table, expiry, orphans};
use datafusion::arrow::array::RecordBatch;

use super::{Arguments, Procedure};
use crate::error::{At, Error, Kind, Result};
use crate::plan::optimize::{self, Optimized, clustering, deletes_result};
use crate::plan::preview::Reporting;
use crate::plan::vacuum::{Expired, Removed};
use crate::plan::{Physical, Planner};
use crate::scan::Pruner;

const MIN_INPUT_FILES: u64 = 5;
const DELETED_RATIO: f64 = 0.3;
const GROUP_BYTES: u64 = 100 << 30;
const MAX_COMMITS: u64 = 10;

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "rewrite_data_files",
        parameters: (&["table", "strategy", "sort_order", "options", "where", "branch"], 1),
        schema: |dry_run| optimize::schema(&Reporting::new(dry_run, data_result)),
        plan: |planner, arguments| Box::pin(planner.spark_rewrite_data(arguments)),
    },
    Procedure {
        name: "rewrite_position_delete_files",
        parameters: (&["table", "options", "where"], 1),
        schema: |dry_run| optimize::schema(&Reporting::new(dry_run, deletes_result)),
        plan: |planner, arguments| Box::pin(planner.spark_rewrite_deletes(arguments)),
    },
    Procedure {
        name: "rewrite_manifests",
        parameters: (&["table", "use_caching", "spec_id", "sort_by"], 1),
        schema: |dry_run| optimize::schema(&Reporting::new(dry_run, manifests_result)),
        plan: |planner, arguments| Box::pin(planner.spark_rewrite_manifests(arguments)),
    },
    Procedure {
        name: "expire_snapshots",
        parameters: (
            &[
                "table",
                "older_than",
                "retain_last",
                "max_concurrent_deletes",
                "stream_results",
                "snapshot_ids",
                "clean_expired_metadata",
            ],
            1,
        ),
        schema: |dry_run| Reporting::new(dry_run, expiry_result).schema(),
        plan: |planner, arguments| Box::pin(planner.spark_expire(arguments)),
    },
    Procedure {
        name: "remove_orphan_files",
        parameters: (
            &[
                "table",
                "older_than",
                "location",
                "dry_run",
                "max_concurrent_deletes",
                "file_list_view",
                "equal_schemes",
                "equal_authorities",
                "prefix_mismatch_mode",
                "prefix_listing",
                "stream_results",
            ],
            1,
        ),
        schema: |dry_run| Reporting::new(dry_run, orphans_result).schema(),
        plan: |planner, arguments| Box::pin(planner.spark_remove_orphans(arguments)),
    },
];

fn data_result(Optimized { report, .. }: &Optimized) -> RecordBatch {
    Columns::of(&[()])
        .int("rewritten_data_files_count", |_| report.rewritten.count as i32)
        .int("added_data_files_count", |_| report.new.count as i32)
        .long("rewritten_bytes_count", |_| report.rewritten.bytes as i64)
        .int("failed_data_files_count", |_| report.spoilt_files as i32)
        .int("removed_delete_files_count", |_| report.dropped_delete_files as i32)
        .finish()
}

fn manifests_result(report: &ManifestReport) -> RecordBatch {
    Columns::of(&[()])
        .int("rewritten_manifests_count", |_| report.rewritten as i32)
        .int("added_manifests_count", |_| report.added as i32)
        .finish()
}

fn expiry_result(expired: &Expired) -> RecordBatch {
    let statistics = expired.count(FileKind::Statistics) + expired.count(FileKind::PartitionStatistics);
    expired.columns().long("deleted_statistics_files_count", |_| statistics).finish()
}

fn orphans_result(removed: &Removed) -> RecordBatch {
    Columns::of(&removed.locations).text("orphan_file_location", |location| location.to_string()).finish()
}

impl Planner {
    async fn table_argument(&mut self, arguments: &mut Arguments<'_>) -> Result<Table> {
        let name = self.table_name(arguments, "table")?;
        self.maintained_table(&name).await
    }

    /// Takes an argument that we can honour only when it has one of the `accepted` values.
    pub(super) fn take_only(
        &mut self,
        arguments: &mut Arguments,
        name: &str,
        accepted: &[&str],
    ) -> Result<()> {
        let expected = format!("{} here", accepted.join(" or "));
        let is_accepted = |value: datafusion::scalar::ScalarValue| {
            accepted.iter().any(|one| one.eq_ignore_ascii_case(&value.to_string())).then_some(())
        };
        self.option(name, &arguments.take(name), &expected, is_accepted).map(drop)
    }

    fn where_argument(&mut self, table: &Table, arguments: &mut Arguments) -> Result<Option<Pruner>> {
        let argument = arguments.take("where");
        let Some((text, argument)) = self.text("where", &argument)?.zip(argument) else { return Ok(None) };
        let value = parse_expression(&text)
            .map_err(|error| Error::new(Kind::Syntax, format!("in where: {error}")).at(argument.position))?;
        let filter =
            FileFilter { kind: FilterKind::Where, predicate: Located { value, position: argument.position } };
        self.file_filter(table, &filter).map_err(|error| error.only_at(argument.position))
    }

    fn spark_strategy(&mut self, table: &Table, arguments: &mut Arguments) -> Result<Strategy> {
        let name = self.text("strategy", &arguments.take("strategy"))?.map(|name| name.to_lowercase());
        let order = self.text("sort_order", &arguments.take("sort_order"))?;
        let order = order
            .map(|text| {
                parse_sort_order(&text)
                    .map_err(|error| Error::new(Kind::Syntax, format!("in sort_order: {error}")))
            })
            .transpose()?;
        let strategy = match (name.as_deref(), order) {
            (None | Some("binpack"), None) => syntax::Strategy::BinPack,
            (None | Some("sort"), order) => order.unwrap_or(syntax::Strategy::Sort(Vec::new())),
            _ => {
                return Err(Error::new(
                    Kind::InvalidOption,
                    "strategy must be 'sort', or 'binpack' without a sort_order",
                ));
            }
        };
        Ok(clustering(table, &strategy)?.map_or(Strategy::BinPack, Strategy::Reorder))
    }

    async fn spark_rewrite_data(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        let mut table = self.table_argument(&mut arguments).await?;
        if let Some(branch) = self.text("branch", &arguments.take("branch"))? {
            table = table.on_ref(&branch, Some(true))?;
        }
        let (pruner, mut given) =
            (self.where_argument(&table, &mut arguments)?, self.entries(&mut arguments, "options")?);
        self.take_only(&mut given, "use-starting-sequence-number", &["true"])?;

        self.take_only(
            &mut given,
            "output-spec-id",
            &[&table.metadata().default_partition_spec_id().to_string()],
        )?;
        let mut count = |name: &str, least| {
            let read = |value: datafusion::scalar::ScalarValue| {
                value.to_string().trim().parse::<u64>().ok().filter(|count| *count >= least)
            };
            self.option(name, &given.take(name), &format!("a whole number, {least} or more"), read)
        };
        let mut options = compaction::Options {
            target_size: count("target-file-size-bytes", 1)?,
            min_size: count("min-file-size-bytes", 0)?,
            max_size: count("max-file-size-bytes", 1)?,
            min_input_files: count("min-input-files", 1)?.or(Some(MIN_INPUT_FILES)),
            min_delete_files: count("delete-file-threshold", 0)?,
            max_files: count("max-files-to-rewrite", 1)?,
            max_group_bytes: count("max-file-group-size-bytes", 1)?.or(Some(GROUP_BYTES)),
            max_concurrent_groups: count("max-concurrent-file-group-rewrites", 1)?,
            max_commits: count("partial-progress.max-commits", 1)?.or(Some(MAX_COMMITS)),
            commit_bytes: Some(u64::MAX),
            spares_few_deletes: true,
            ..Default::default()
        };
        options.strategy = self.spark_strategy(&table, &mut arguments)?;
        options.min_deleted_ratio = self
            .ratio("delete-ratio-threshold", &given.take("delete-ratio-threshold"))?
            .or(Some(DELETED_RATIO));
        options.rewrite_all = self.flag("rewrite-all", &given.take("rewrite-all"))?.unwrap_or(false);
        if self.flag("partial-progress.enabled", &given.take("partial-progress.enabled"))? != Some(true) {
            options.max_commits = None;
        }
        // The order of the groups shows only where they do not all land together.
        let orders = ["none", "files-desc", "files-asc", "bytes-desc", "bytes-asc"];
        self.take_only(
            &mut given,
            "rewrite-job-order",
            if options.max_commits.or(options.max_files).is_some() { &orders[..2] } else { &orders },
        )?;
        // Dropping delete files that nothing needs changes no result, so it is always done.
        given.finish(&["remove-dangling-deletes", "partial-progress.max-failed-commits"])?;
        let policy = Policy::new(&table, options)?;
        if policy.sizes.min > policy.sizes.target || policy.sizes.target > policy.sizes.max {
            return Err(Error::new(
                Kind::InvalidOption,
                "target-file-size-bytes must lie between min-file-size-bytes and max-file-size-bytes",
            ));
        }
        self.rewrite_data(table, pruner, policy, Reporting::new(arguments.call.dry_run, data_result)).await
    }

    async fn spark_rewrite_deletes(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        let table = self.table_argument(&mut arguments).await?;
        let (pruner, mut given) =
            (self.where_argument(&table, &mut arguments)?, self.entries(&mut arguments, "options")?);
        let all = self.flag("rewrite-all", &given.take("rewrite-all"))?.unwrap_or(false);
        let min_files =
            self.count("min-input-files", &given.take("min-input-files"))?.unwrap_or(MIN_INPUT_FILES);
        self.take_only(&mut given, "partial-progress.enabled", &["false"])?;
        given.finish(&["max-concurrent-file-group-rewrites"])?;
        self.rewrite_deletes(
            table,
            pruner,
            (all, min_files),
            Reporting::new(arguments.call.dry_run, deletes_result),
        )
        .await
    }

    async fn spark_rewrite_manifests(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        let (table, dry_run) = (self.table_argument(&mut arguments).await?, arguments.call.dry_run);
        let is_known = |id: &i32| table.metadata().partition_spec_by_id(*id).is_some();
        let spec = self.option(
            "spec_id",
            &arguments.take("spec_id"),
            "the id of one of the table's partition specs",
            |value| value.to_string().parse().ok().filter(is_known),
        )?;
        arguments.finish(&["use_caching"])?;
        let spec = spec.unwrap_or(table.metadata().default_partition_spec_id());
        self.rewrite_manifests(table, Some(spec), Reporting::new(dry_run, manifests_result)).await
    }

    async fn spark_expire(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        let (table, dry_run) = (self.table_argument(&mut arguments).await?, arguments.call.dry_run);
        self.take_only(&mut arguments, "clean_expired_metadata", &["false"])?;
        let options = expiry::Options {
            older_than: self.instant("older_than", &arguments.take("older_than"))?,
            retain_last: self.count("retain_last", &arguments.take("retain_last"))?,
            also: self
                .items(arguments.take("snapshot_ids"))?
                .iter()
                .map(|id| self.snapshot_id(id))
                .collect::<Result<_>>()?,
            only: None,
        };
        arguments.finish(&["max_concurrent_deletes", "stream_results"])?;
        self.expire_snapshots(table, options, Reporting::new(dry_run, expiry_result))
    }

    async fn spark_remove_orphans(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        let (table, call) = (self.table_argument(&mut arguments).await?, arguments.call);
        self.take_only(&mut arguments, "prefix_mismatch_mode", &["ERROR"])?;
        let older_than = self.instant("older_than", &arguments.take("older_than"))?;
        let options = orphans::Options {
            older_than,
            location: self.folder("location", &arguments.take("location"))?,
            ..Default::default()
        };
        let deletes = self.flag("dry_run", &arguments.take("dry_run"))? != Some(true);
        arguments.finish(&["max_concurrent_deletes", "prefix_listing", "stream_results"])?;
        self.orphans(table, options, Reporting::new(call.dry_run, orphans_result), Some(deletes))
            .at(call.procedure.position)
    }
}
