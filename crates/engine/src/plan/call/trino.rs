//! Trino's `ALTER TABLE ... EXECUTE`, with its arguments and defaults.

use bergsql_syntax::{Caller, FileFilter, FilterKind};
use bergsql_table::compaction::{self, Policy};
use bergsql_table::{Table, expiry, orphans};
use datafusion::scalar::ScalarValue;

use super::{Arguments, Procedure};
use crate::error::{Error, Kind, Result};
use crate::plan::optimize::{self, manifests_result};
use crate::plan::preview::Reporting;
use crate::plan::{Physical, Planner, vacuum};
use crate::settings::{EXPIRY_FLOOR, ORPHAN_FLOOR};
use crate::sql::milliseconds;

const FILE_SIZE_THRESHOLD: u64 = 100 << 20;
const RETENTION_MS: u64 = 7 * 24 * 60 * 60 * 1000;
/// Trino never splits a file.
const NO_MAXIMUM: u64 = 1 << 60;

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "optimize",
        parameters: (&["file_size_threshold"], 0),
        schema: |dry_run| optimize::schema(&Reporting::new(dry_run, optimize::result)),
        plan: |planner, arguments| Box::pin(planner.trino_optimize(arguments)),
    },
    Procedure {
        name: "optimize_manifests",
        parameters: (&[], 0),
        schema: |dry_run| optimize::schema(&Reporting::new(dry_run, manifests_result)),
        plan: |planner, mut arguments| {
            Box::pin(async move {
                let table = planner.unfiltered_table(&mut arguments).await?;
                planner
                    .rewrite_manifests(table, None, Reporting::new(arguments.call.dry_run, manifests_result))
                    .await
            })
        },
    },
    Procedure {
        name: "expire_snapshots",
        parameters: (&["retention_threshold", "retain_last", "clean_expired_metadata"], 0),
        schema: |dry_run| Reporting::new(dry_run, vacuum::result).schema(),
        plan: |planner, arguments| Box::pin(planner.trino_expire(arguments)),
    },
    Procedure {
        name: "remove_orphan_files",
        parameters: (&["retention_threshold"], 0),
        schema: |dry_run| Reporting::new(dry_run, vacuum::orphans_result).schema(),
        plan: |planner, arguments| Box::pin(planner.trino_remove_orphans(arguments)),
    },
];

/// Trino's `kB`, `MB` and so on are powers of 1024.
fn data_size(value: ScalarValue) -> Option<u64> {
    let text = value.try_as_str()??.trim().to_uppercase();
    let binary = text
        .strip_suffix('B')
        .filter(|rest| rest.ends_with(['K', 'M', 'G', 'T', 'P']))
        .map_or(text.clone(), |rest| format!("{rest}iB"));
    Some(binary.parse::<bytesize::ByteSize>().ok()?.as_u64())
}

impl Planner {
    async fn unfiltered_table(&mut self, arguments: &mut Arguments<'_>) -> Result<Table> {
        if let Caller::Table { filter: Some(filter), .. } = &arguments.call.caller {
            return Err(Error::new(
                Kind::InvalidOption,
                format!("{} takes no WHERE", arguments.call.procedure),
            )
            .at(filter.position));
        }
        let name = self.table_name(arguments, "")?;
        self.maintained_table(&name).await
    }

    /// The retention, and the time that it reaches back to.
    fn retention(&mut self, table: &Table, arguments: &mut Arguments) -> Result<(u64, i64)> {
        let age = self
            .duration("retention_threshold", &arguments.take("retention_threshold"))?
            .unwrap_or(RETENTION_MS);
        Ok((age, (table.environment.clock.now() + 1).saturating_sub_unsigned(age)))
    }

    async fn trino_optimize(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        let name = self.table_name(&mut arguments, "")?;
        let table = self.maintained_table(&name).await?;
        let pruner = match &arguments.call.caller {
            Caller::Table { filter: Some(predicate), .. } => self
                .file_filter(&table, &FileFilter { kind: FilterKind::Where, predicate: predicate.clone() })?,
            _ => None,
        };
        let threshold = self.option(
            "file_size_threshold",
            &arguments.take("file_size_threshold"),
            "a size such as '128MB'",
            data_size,
        )?;
        let threshold = threshold.unwrap_or(FILE_SIZE_THRESHOLD);
        let options = compaction::Options {
            // Files below the threshold would be taken again by every run.
            target_size: Some(table.target_file_size()?.max(threshold)),
            min_size: Some(threshold),
            max_size: Some(NO_MAXIMUM),
            min_input_files: Some(2),
            min_deleted_ratio: Some(0.0),
            ..Default::default()
        };
        let policy = Policy::new(&table, options)?;
        self.rewrite_data(table, pruner, policy, Reporting::new(arguments.call.dry_run, optimize::result))
            .await
    }

    async fn trino_expire(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        let table = self.unfiltered_table(&mut arguments).await?;
        self.take_only(&mut arguments, "clean_expired_metadata", &["false"])?;
        let ((age, older_than), retain_last) = (
            self.retention(&table, &mut arguments)?,
            self.count("retain_last", &arguments.take("retain_last"))?,
        );
        let floor = self.session.settings().get(EXPIRY_FLOOR)?;
        if milliseconds(&floor.as_str().into()).is_none_or(|floor| floor > age) {
            return Err(Error::new(
                Kind::InvalidOption,
                format!("retention_threshold must be at least {EXPIRY_FLOOR}, which is '{floor}'"),
            ));
        }
        let options = expiry::Options { older_than: Some(older_than), retain_last, ..Default::default() };
        self.expire_snapshots(table, options, Reporting::new(arguments.call.dry_run, vacuum::result))
    }

    async fn trino_remove_orphans(&mut self, mut arguments: Arguments<'_>) -> Result<Physical> {
        let table = self.unfiltered_table(&mut arguments).await?;
        let ((age, older_than), floor) =
            (self.retention(&table, &mut arguments)?, self.session.settings().get(ORPHAN_FLOOR)?);
        let allow_recent = milliseconds(&floor.into()).is_some_and(|floor| floor <= age);
        let options = orphans::Options { older_than: Some(older_than), allow_recent, ..Default::default() };
        self.orphans(table, options, Reporting::new(arguments.call.dry_run, vacuum::orphans_result), None)
    }
}
