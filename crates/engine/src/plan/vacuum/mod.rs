//! VACUUM: the statements that delete files. Inside a transaction each reports its plan, and carries out
//! no more than that at COMMIT.

mod catalog;
mod orphans;

use std::sync::Arc;

use bergsql_syntax::Vacuum;
use bergsql_table::expiry::Options;
use bergsql_table::inspect::Columns;
use bergsql_table::{Activity, Deleted, FileKind, Table, Transaction};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};

pub(super) use orphans::{Removed, result as orphans_result};

use super::preview::{self, Line, Reporting};
use super::step::Step;
use super::{Physical, Planner};
use crate::error::{At, Result};
use crate::sql::instant_type;

#[derive(Default)]
pub(super) struct Expired {
    pub snapshots: usize,
    pub deleted: Deleted,
}

impl Expired {
    pub fn count(&self, kind: FileKind) -> i64 {
        self.deleted.counts.get(&kind).map_or(0, |count| *count as i64)
    }

    /// The columns that every engine's spelling starts with.
    pub fn columns(&self) -> Columns<'static, ()> {
        Columns::of(&[()])
            .long("deleted_data_files_count", |_| self.count(FileKind::Data))
            .long("deleted_position_delete_files_count", |_| self.count(FileKind::PositionDeletes))
            .long("deleted_equality_delete_files_count", |_| self.count(FileKind::EqualityDeletes))
            .long("deleted_manifest_files_count", |_| self.count(FileKind::Manifest))
            .long("deleted_manifest_lists_count", |_| self.count(FileKind::ManifestList))
    }
}

pub(super) fn result(expired: &Expired) -> RecordBatch {
    expired
        .columns()
        .long("deleted_partition_stats_files_count", |_| expired.count(FileKind::PartitionStatistics))
        .long("expired_snapshots_count", |_| expired.snapshots as i64)
        .long("deleted_bytes", |_| expired.deleted.bytes as i64)
        .finish()
}

async fn preview_expiry(table: &Table, options: &Options, activity: &Activity) -> Result<Vec<Line>> {
    let (retention, files) = table.preview_expiry(options, activity).await?;
    retention.notices.iter().for_each(|notice| activity.notice(notice));
    let refs = retention.refs.iter().map(|(name, reason)| Line::new("expire", "ref", name, reason));
    let snapshots =
        retention.snapshots.iter().map(|(id, reason)| Line::new("expire", "snapshot", id, reason));
    Ok(refs.chain(snapshots).chain(Line::deletions(&files, "only expired snapshots reach it")).collect())
}

async fn expire(
    table: Table,
    options: Options,
    transaction: &Transaction,
    activity: &Arc<Activity>,
) -> Result<Expired> {
    if !transaction.is_explicit {
        let (retention, deleted) = table.expire(&options, activity).await?;
        retention
            .refs
            .iter()
            .for_each(|(name, reason)| activity.notice(format!("ref {name} was removed: {reason}")));
        retention.notices.iter().for_each(|notice| activity.notice(notice));
        return Ok(Expired { snapshots: retention.snapshots.len(), deleted });
    }
    let (retention, files) = table.preview_expiry(&options, activity).await?;
    let mut expired = Expired { snapshots: retention.snapshots.len(), ..Expired::default() };
    files.iter().for_each(|file| expired.deleted.count(file));
    retention.notices.iter().for_each(|notice| activity.notice(notice));
    activity.notice(format!(
        "snapshots of {} will be expired at COMMIT; these figures are the plan",
        table.name()
    ));
    let options = Options { only: Some(retention.snapshots.iter().map(|(id, _)| *id).collect()), ..options };
    transaction
        .defer(|activity| async move { table.reload().await?.expire(&options, &activity).await.map(drop) })
        .await;
    Ok(expired)
}

impl Planner {
    pub(super) fn describe_vacuum(&mut self, vacuum: &Vacuum) -> SchemaRef {
        self.expect_arguments([&vacuum.older_than], &instant_type());
        self.expect_arguments([&vacuum.retain_last], &DataType::Int64);
        Reporting::new(vacuum.dry_run, result).schema()
    }

    pub(super) async fn vacuum(&mut self, vacuum: &Vacuum) -> Result<Physical> {
        let table = self.maintained_table(&vacuum.table).await?;
        let (older_than, retain_last) = (
            self.instant("OLDER_THAN", &vacuum.older_than)?,
            self.count("RETAIN_LAST", &vacuum.retain_last)?,
        );
        if !vacuum.expire_snapshots {
            self.activity.notice("VACUUM only expires snapshots; it does not look for orphan files");
        }
        self.expire_snapshots(
            table,
            Options { older_than, retain_last, ..Options::default() },
            Reporting::new(vacuum.dry_run, result),
        )
        .at(vacuum.table.position())
    }

    pub(super) fn expire_snapshots(
        &self,
        table: Table,
        options: Options,
        reporting: Reporting<Expired>,
    ) -> Result<Physical> {
        let planned = table.retention(&options)?;
        let (snapshots, refs) = (planned.snapshots.len(), planned.refs.len());
        let detail = format!(
            "table={}, snapshots={snapshots} of {}, refs={refs}",
            table.name(),
            table.metadata().snapshots().len()
        );
        let name = if matches!(reporting, Reporting::DryRun) { "DryRunExec" } else { "ExpireSnapshotsExec" };
        let (transaction, activity) = (self.transaction.clone(), self.activity.clone());
        Ok(Step::plan((name, detail), Vec::new(), reporting.schema(), move |step| async move {
            let Reporting::Result(result) = reporting else {
                return Ok(preview::rows(&preview_expiry(&table, &options, &activity).await?));
            };
            let expired = expire(table, options, &transaction, &activity).await?;
            step.report("deleted_files", expired.deleted.counts.values().sum());
            step.report("deleted_bytes", expired.deleted.bytes);
            Ok(result(&expired))
        }))
    }
}
