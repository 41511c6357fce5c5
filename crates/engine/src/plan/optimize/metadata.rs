//! REWRITE MANIFESTS and REWRITE DELETES, which touch no data file.

use bergsql_table::Table;
use bergsql_table::compaction::{DeletePlan, Files, ManifestPlan, ManifestReport, Retired};
use bergsql_table::inspect::Columns;
use bergsql_table::scan::FileFilter;
use datafusion::arrow::array::RecordBatch;
use itertools::Itertools;

use super::{note_committed, preview};
use crate::error::Result;
use crate::plan::preview::Reporting;
use crate::plan::step::Step;
use crate::plan::{Physical, Planner};
use crate::scan::Pruner;

pub(in crate::plan) fn manifests_result(ManifestReport { rewritten, added }: &ManifestReport) -> RecordBatch {
    let summary = if *rewritten == 0 {
        "the manifests are in order already".into()
    } else {
        format!("manifests replaced: {rewritten}, written: {added}")
    };
    Columns::of(&[()])
        .text("summary", |_| summary.clone())
        .long("rewritten_manifests_count", |_| *rewritten as i64)
        .long("added_manifests_count", |_| *added as i64)
        .finish()
}

pub(in crate::plan) fn deletes_result((rewritten, added): &(Files, Files)) -> RecordBatch {
    Columns::of(&[()])
        .long("rewritten_delete_files_count", |_| rewritten.count as i64)
        .long("added_delete_files_count", |_| added.count as i64)
        .long("rewritten_bytes_count", |_| rewritten.bytes as i64)
        .long("added_bytes_count", |_| added.bytes as i64)
        .finish()
}

pub(super) fn manifest_row(manifest: Retired) -> (Retired, String, String) {
    (manifest, "rewrite manifest".into(), "its entries fit better in other manifests".into())
}

pub(super) fn delete_file_row(file: Retired, is_rewritten: bool) -> (Retired, String, String) {
    match is_rewritten {
        true => (file, "rewrite deletes".into(), "its deletes fit in fewer or smaller files".into()),
        false => (file, "drop".into(), "no data file that stays needs this delete file".into()),
    }
}

impl Planner {
    pub(in crate::plan) async fn rewrite_manifests(
        &self,
        table: Table,
        only_spec: Option<i32>,
        reporting: Reporting<ManifestReport>,
    ) -> Result<Physical> {
        let plan = ManifestPlan::new(&table, only_spec).await?;
        let detail = format!("table={}, manifests={}", table.name(), plan.retired.len());
        let Reporting::Result(result) = reporting else {
            return Ok(Step::rows(
                ("DryRunExec", detail),
                preview(&plan.retired.into_iter().map(manifest_row).collect_vec()),
            ));
        };
        let (transaction, activity) = (self.transaction.clone(), self.activity.clone());
        Ok(Step::plan(
            ("RewriteManifestsExec", detail),
            Vec::new(),
            reporting.schema(),
            move |_| async move {
                let report = plan.commit(&table, &activity).await?;
                note_committed(&table, &transaction, &activity).await;
                Ok(result(&report))
            },
        ))
    }

    pub(in crate::plan) async fn rewrite_deletes(
        &self,
        table: Table,
        pruner: Option<Pruner>,
        (all, min_files): (bool, u64),
        reporting: Reporting<(Files, Files)>,
    ) -> Result<Physical> {
        let plan =
            DeletePlan::new(&table, pruner.as_ref().map(|pruner| pruner as &dyn FileFilter), all, min_files)
                .await?;
        let detail = format!("table={}, delete_files={}", table.name(), plan.retired.len());
        let Reporting::Result(result) = reporting else {
            let rows =
                plan.retired.into_iter().map(|(file, is_rewritten)| delete_file_row(file, is_rewritten));
            return Ok(Step::rows(("DryRunExec", detail), preview(&rows.collect_vec())));
        };
        let (transaction, activity) = (self.transaction.clone(), self.activity.clone());
        Ok(Step::plan(("RewriteDeletesExec", detail), Vec::new(), reporting.schema(), move |_| async move {
            let rewritten = plan.retired.iter().map(|(file, _)| file.size).collect();
            let added = plan.commit(&activity).await?;
            note_committed(&table, &transaction, &activity).await;
            Ok(result(&(rewritten, added)))
        }))
    }
}
