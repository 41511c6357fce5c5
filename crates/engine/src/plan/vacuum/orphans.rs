//! VACUUM TABLE ... REMOVE ORPHAN FILES.

use std::sync::Arc;

use bergsql_storage::Location;
use bergsql_syntax::{Argument, RemoveOrphans};
use bergsql_table::inspect::Columns;
use bergsql_table::orphans::{Neighbours, Options, Orphans};
use bergsql_table::{Activity, Doomed, Table, Transaction};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use crate::Engine;
use crate::error::{At, Result};
use crate::plan::preview::{self, Line, Reporting};
use crate::plan::step::Step;
use crate::plan::{Physical, Planner};
use crate::sql::instant_type;

#[derive(Default)]
pub(in crate::plan) struct Removed {
    pub files: u64,
    pub bytes: u64,
    /// Only if they were asked for.
    pub locations: Vec<Location>,
}

pub(in crate::plan) fn result(removed: &Removed) -> RecordBatch {
    Columns::of(&[()])
        .long("deleted_files_count", |_| removed.files as i64)
        .double("deleted_files_total_size_mb", |_| removed.bytes as f64 / f64::from(1 << 20))
        .finish()
}

pub(super) fn preview(mut orphans: Orphans) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let rows = |batch: Vec<Doomed>| {
        preview::rows(&Vec::from_iter(Line::deletions(
            &batch,
            "the table does not name it, and it is old enough",
        )))
    };
    Ok(stream::iter(orphans.batches()?).map(move |batch| Ok(rows(batch?))).boxed())
}

/// What would go, if nothing changed meanwhile.
fn planned(orphans: &mut Orphans, lists: bool) -> Result<Removed> {
    let mut removed = Removed::default();
    for batch in orphans.batches()? {
        for file in batch? {
            (removed.files, removed.bytes) = (removed.files + 1, removed.bytes + file.size);
            removed.locations.extend(lists.then_some(file.location));
        }
    }
    Ok(removed)
}

pub(super) async fn remove(
    mut orphans: Orphans,
    lists: bool,
    engine: Engine,
    transaction: &Transaction,
    activity: &Arc<Activity>,
) -> Result<Removed> {
    if transaction.is_explicit {
        let removed = planned(&mut orphans, lists)?;
        activity.notice("orphan files will be deleted at COMMIT; these figures are the plan");
        let later = |activity| async move {
            orphans.check_alone(&Neighbours::of(&engine.0.catalogs).await?)?;
            orphans.remove(|_| {}, &activity).await.map(drop)
        };
        transaction.defer(later).await;
        return Ok(removed);
    }
    let mut locations = Vec::new();
    let deleted = orphans
        .remove(
            |batch| locations.extend(batch.iter().filter(|_| lists).map(|file| file.location.clone())),
            activity,
        )
        .await?;
    Ok(Removed { files: deleted.counts.values().sum(), bytes: deleted.bytes, locations })
}

impl Planner {
    pub(in crate::plan) fn describe_remove_orphans(&mut self, remove: &RemoveOrphans) -> SchemaRef {
        self.expect_arguments([&remove.older_than], &instant_type());
        self.expect_arguments([&remove.location], &DataType::Utf8);
        self.expect_arguments([&remove.allow_recent, &remove.allow_foreign_metadata], &DataType::Boolean);
        Reporting::new(remove.dry_run, result).schema()
    }

    pub(in crate::plan) async fn remove_orphans(&mut self, remove: &RemoveOrphans) -> Result<Physical> {
        let table = self.maintained_table(&remove.table).await?;
        let options = Options {
            older_than: self.instant("OLDER_THAN", &remove.older_than)?,
            location: self.folder("LOCATION", &remove.location)?,
            allow_recent: self.flag("ALLOW_RECENT", &remove.allow_recent)?.unwrap_or(false),
            allow_foreign_metadata: self
                .flag("ALLOW_FOREIGN_METADATA", &remove.allow_foreign_metadata)?
                .unwrap_or(false),
        };
        self.orphans(table, options, Reporting::new(remove.dry_run, result), None).at(remove.table.position())
    }

    pub(in crate::plan) fn folder(
        &mut self,
        name: &str,
        argument: &Option<Argument>,
    ) -> Result<Option<Location>> {
        Ok(self.text(name, argument)?.map(Location::new))
    }

    /// With `listing`, the result gets the locations, and if that is false nothing is deleted.
    pub(in crate::plan) fn orphans(
        &self,
        table: Table,
        options: Options,
        reporting: Reporting<Removed>,
        listing: Option<bool>,
    ) -> Result<Physical> {
        let (folder, _) = table.orphan_search(&options)?;
        let name = if matches!(reporting, Reporting::DryRun) || listing == Some(false) {
            "DryRunExec"
        } else {
            "RemoveOrphansExec"
        };
        let (engine, transaction, activity) =
            (self.session.engine.clone(), self.transaction.clone(), self.activity.clone());
        Ok(Step::stream(
            (name, format!("table={}, location={folder}", table.name())),
            Vec::new(),
            reporting.schema(),
            move |step| async move {
                let neighbours = Neighbours::of(&engine.0.catalogs).await?;
                let mut orphans = table.find_orphans(&options, &neighbours, &activity).await?;
                step.report("listed_files", orphans.listed_files);
                let Reporting::Result(result) = reporting else { return preview(orphans) };
                let removed = match listing {
                    Some(false) => planned(&mut orphans, true)?,
                    _ => remove(orphans, listing.is_some(), engine, &transaction, &activity).await?,
                };
                Ok(stream::iter([Ok(result(&removed))]).boxed())
            },
        ))
    }
}
