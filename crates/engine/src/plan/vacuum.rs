//! VACUUM TABLE.

use bergsql_syntax::Vacuum;
use bergsql_table::expiry::{Doomed, Options, Retention};
use bergsql_table::inspect::Columns;
use bergsql_table::{Deleted, FileKind};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef, TimeUnit};

use super::step::Step;
use super::{Physical, Planner};
use crate::error::{At, Result};

fn result(expired_snapshots: usize, deleted: &Deleted) -> RecordBatch {
    let count = |kind| move |_: &()| deleted.counts.get(&kind).map_or(0, |count| *count as i64);
    Columns::of(&[()])
        .long("deleted_data_files_count", count(FileKind::Data))
        .long("deleted_position_delete_files_count", count(FileKind::PositionDeletes))
        .long("deleted_equality_delete_files_count", count(FileKind::EqualityDeletes))
        .long("deleted_manifest_files_count", count(FileKind::Manifest))
        .long("deleted_manifest_lists_count", count(FileKind::ManifestList))
        .long("deleted_partition_stats_files_count", count(FileKind::PartitionStatistics))
        .long("expired_snapshots_count", |_| expired_snapshots as i64)
        .long("deleted_bytes", |_| deleted.bytes as i64)
        .finish()
}

fn preview(retention: &Retention, files: &[Doomed]) -> RecordBatch {
    let refs =
        retention.refs.iter().map(|(name, reason)| ("expire", "ref", name.clone(), None, reason.as_str()));
    let snapshots = retention
        .snapshots
        .iter()
        .map(|(id, reason)| ("expire", "snapshot", id.to_string(), None, reason.as_str()));
    let files = files.iter().map(|file| {
        (
            "delete",
            file.kind.name(),
            file.location.to_string(),
            Some(file.size as i64),
            "only expired snapshots reach it",
        )
    });
    Columns::of(&refs.chain(snapshots).chain(files).collect::<Vec<_>>())
        .text("action", |row| row.0.to_owned())
        .text("kind", |row| row.1.to_owned())
        .text("name", |row| row.2.clone())
        .long("size_in_bytes", |row| row.3)
        .text("reason", |row| row.4.to_owned())
        .finish()
}

fn schema(dry_run: bool) -> SchemaRef {
    if dry_run { preview(&Retention::default(), &[]) } else { result(0, &Deleted::default()) }.schema()
}

impl Planner {
    pub(super) fn describe_vacuum(&mut self, vacuum: &Vacuum) -> SchemaRef {
        self.expect_arguments(
            [&vacuum.older_than],
            &DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        );
        self.expect_arguments([&vacuum.retain_last], &DataType::Int64);
        schema(vacuum.dry_run)
    }

    pub(super) async fn vacuum(&mut self, vacuum: &Vacuum) -> Result<Physical> {
        let table = self.table(&vacuum.table).await?;
        let options = Options {
            older_than: self.instant("OLDER_THAN", &vacuum.older_than)?,
            retain_last: self.count("RETAIN_LAST", &vacuum.retain_last)?,
        };
        let planned = table.retention(options).at(vacuum.table.position())?;
        let (snapshots, refs) = (planned.snapshots.len(), planned.refs.len());
        let detail = format!(
            "table={}, snapshots={snapshots} of {}, refs={refs}",
            table.name(),
            table.metadata().snapshots().len()
        );
        let (activity, dry_run, is_bare) = (self.activity.clone(), vacuum.dry_run, !vacuum.expire_snapshots);
        let name = if dry_run { "DryRunExec" } else { "ExpireSnapshotsExec" };
        Ok(Step::plan((name, detail), Vec::new(), schema(dry_run), move |step| async move {
            let (rows, retention) = if dry_run {
                let (retention, files) = table.preview_expiry(options, &activity).await?;
                (preview(&retention, &files), retention)
            } else {
                let (retention, deleted) = table.expire(options, &activity).await?;
                step.report("deleted_files", deleted.counts.values().sum());
                step.report("deleted_bytes", deleted.bytes);
                retention
                    .refs
                    .iter()
                    .for_each(|(name, reason)| activity.notice(format!("ref {name} was removed: {reason}")));
                (result(retention.snapshots.len(), &deleted), retention)
            };
            retention.notices.into_iter().for_each(|notice| activity.notice(notice));
            if is_bare {
                activity.notice("VACUUM only expires snapshots; it does not look for orphan files");
            }
            Ok(rows)
        }))
    }
}
