//! VACUUM CATALOG. A sweep has no say from anyone who knows each table, so it goes only by what the table
//! itself states.

use std::sync::Arc;

use bergsql_catalog::{Catalog, TableName};
use bergsql_syntax::VacuumCatalog;
use bergsql_table::orphans::{Neighbours, ORPHAN_AGE};
use bergsql_table::{Activity, Transaction, expiry};
use datafusion::arrow::array::RecordBatch;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::orphans::{self, Removed};
use super::{expire, preview_expiry};
use crate::Engine;
use crate::error::{Error, Kind, Result};
use crate::plan::preview::{self, Reporting};
use crate::plan::step::Step;
use crate::plan::{Physical, Planner};

struct Sweep {
    engine: Engine,
    catalog: Arc<dyn Catalog>,
    neighbours: Neighbours,
    transaction: Arc<Transaction>,
    activity: Arc<Activity>,
    /// `None` in a real run.
    previews: Option<Vec<BoxStream<'static, Result<RecordBatch>>>>,
    removed: Removed,
}

impl Sweep {
    async fn table(&mut self, name: &TableName) -> Result<()> {
        let (table, activity) = (self.transaction.load_apart(&self.catalog, name).await?, &self.activity);
        if let Err(refusal) = table.check_owns_files("vacuum") {
            activity.notice(format!("skipping: {refusal}"));
            return Ok(());
        }
        let (expires, has_orphan_age) =
            (expiry::Policy::is_stated(table.properties()), table.state.property(ORPHAN_AGE).is_some());
        for (is_stated, what, property) in [
            (expires, "snapshots", "history.expire.max-snapshot-age-ms"),
            (has_orphan_age, "orphan files", ORPHAN_AGE),
        ] {
            if !is_stated {
                activity.notice(format!("the {what} of {name} are left: it has no property '{property}'"));
            }
        }
        // Orphans first, because an expiry's commit can make one more, which a dry run would not have shown.
        if has_orphan_age {
            let found = table.find_orphans(&Default::default(), &self.neighbours, activity).await?;
            match &mut self.previews {
                Some(previews) => previews.push(orphans::preview(found)?),
                None => {
                    let Removed { files, bytes, .. } =
                        orphans::remove(found, false, self.engine.clone(), &self.transaction, activity)
                            .await?;
                    (self.removed.files, self.removed.bytes) =
                        (self.removed.files + files, self.removed.bytes + bytes);
                }
            }
        }
        match (expires, &mut self.previews) {
            (false, _) => {}
            (true, Some(previews)) => previews.push(
                stream::iter([Ok(preview::rows(
                    &preview_expiry(&table, &Default::default(), activity).await?,
                ))])
                .boxed(),
            ),
            (true, None) => {
                let deleted = expire(table, Default::default(), &self.transaction, activity).await?.deleted;
                (self.removed.files, self.removed.bytes) = (
                    self.removed.files + deleted.counts.values().sum::<u64>(),
                    self.removed.bytes + deleted.bytes,
                );
            }
        }
        Ok(())
    }
}

impl Planner {
    pub(in crate::plan) async fn vacuum_catalog(&mut self, vacuum: &VacuumCatalog) -> Result<Physical> {
        let default = self.session.defaults().catalog;
        let catalog = vacuum.catalog.as_ref().map_or(Ok(default), |name| self.session.catalog(name))?;
        self.session.require(crate::Role::Admin, &*catalog, &Default::default())?;
        let mut tables = self.session.all_tables(&*catalog).await?;
        for name in &vacuum.exclude {
            let (_, excluded) = self.existing(&self.session.within(&catalog, name.clone())).await?;
            tables.retain(|table| *table != excluded);
        }
        let (engine, transaction, activity, dry_run) =
            (self.session.engine.clone(), self.transaction.clone(), self.activity.clone(), vacuum.dry_run);
        let label = (
            if dry_run { "DryRunExec" } else { "VacuumCatalogExec" },
            format!("catalog={}, tables={}", catalog.name(), tables.len()),
        );
        Ok(Step::stream(
            label,
            Vec::new(),
            Reporting::new(dry_run, orphans::result).schema(),
            move |_| async move {
                let neighbours = Neighbours::of(&engine.0.catalogs).await?;
                let mut sweep = Sweep {
                    engine,
                    catalog,
                    neighbours,
                    transaction,
                    activity,
                    previews: dry_run.then(Vec::new),
                    removed: Removed::default(),
                };
                let mut failures = Vec::new();
                for table in &tables {
                    failures.extend(sweep.table(table).await.err().map(|error| format!("{table}: {error}")));
                }
                if !failures.is_empty() {
                    let hint = format!(
                        "the other tables were vacuumed, and {} files deleted; EXCLUDE (...) leaves a table out",
                        sweep.removed.files
                    );
                    let problem = format!(
                        "{} of {} tables could not be vacuumed: {}",
                        failures.len(),
                        tables.len(),
                        failures.join("; ")
                    );
                    return Err(Error::new(Kind::AfterCommit, problem).with_hint((!dry_run).then_some(hint)));
                }
                Ok(sweep.previews.map_or_else(
                    || stream::iter([Ok(orphans::result(&sweep.removed))]).boxed(),
                    |previews| stream::iter(previews).flatten().boxed(),
                ))
            },
        ))
    }
}
