//! The one commit loop. An operation says what to change, given the table as it is now; the loop
//! sends that, and asks again on a fresh table for as long as other writers come first.

mod append;
mod delta;
mod rewrite;
mod snapshot;
mod summary;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bergsql_catalog::{Action, Catalog, Change, Outcome};
use bergsql_datafile::property::Properties;
use bergsql_storage::Storage;

pub(crate) use append::Append;
pub(crate) use delta::Delta;
pub use delta::Reads;
pub(crate) use rewrite::Rewrite;
pub(crate) use snapshot::{Edit, Producer};

use crate::Staging;
use crate::deletion::{self, Deleted, Garbage};
use crate::orphans::ORPHAN_AGE_MS;
use crate::table::Version;
use crate::{Activity, Environment, Error, Result, Table};

const MIN_WAIT_MS: u64 = 5;
const MAX_WAIT_MS: u64 = 250;
const TOTAL_WAIT_MS: u64 = 30 * 60 * 1000;

#[async_trait]
pub(crate) trait Operation: Send + Sync {
    /// Checks the operation against `base` and says how to change it, or `None` if there is nothing to do.
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>>;
}

/// For a caller that wants to see afterwards what the operation did.
#[async_trait]
impl<T: Operation> Operation for &mut T {
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        T::prepare(self, base).await
    }
}

#[derive(Default)]
pub(crate) struct Attempt {
    pub change: Change,
    pub garbage: Garbage,
    /// Every new file that the change names.
    pub files: Vec<Arc<Staging>>,
}

impl From<Change> for Attempt {
    fn from(change: Change) -> Self {
        Self { change, ..Self::default() }
    }
}

/// Each with the version of the table that it is for.
pub(crate) type Operations<'a> = Vec<(Version, Box<dyn Operation + 'a>)>;

pub(crate) enum Step<'a> {
    Catalog(Action),
    /// Creates the table if it is staged.
    Table(Table, Operations<'a>),
}

impl Table {
    pub(crate) fn step<'a>(&self, operation: impl Operation + 'a) -> (Version, Box<dyn Operation + 'a>) {
        (self.version.clone(), Box::new(operation))
    }

    /// Commits at once, whether or not there is a transaction.
    pub(crate) async fn commit(
        &self,
        operation: impl Operation,
        activity: &Arc<Activity>,
    ) -> Result<Deleted> {
        publish(
            &self.catalog,
            &self.environment,
            vec![Step::Table(self.clone(), vec![self.step(operation)])],
            activity,
        )
        .await
    }

    /// Commits `operations` together: now, or with the table's transaction if it has one.
    pub(crate) async fn submit(
        &self,
        operations: Operations<'static>,
        activity: &Arc<Activity>,
    ) -> Result<()> {
        match self.transaction.as_ref().map(std::sync::Weak::upgrade) {
            None => publish(
                &self.catalog,
                &self.environment,
                vec![Step::Table(self.clone(), operations)],
                activity,
            )
            .await
            .map(drop),
            Some(Some(transaction)) => transaction.record(self, operations).await,
            Some(None) => Err(Error::invalid("the transaction that this statement began in has ended")),
        }
    }
}

/// Runs each operation on what the one before leaves. Returns their sum, and the table after it.
pub(crate) async fn prepare(
    base: &Table,
    operations: &mut Operations<'_>,
    wants_table: bool,
) -> Result<(Attempt, Table)> {
    let (mut sum, mut table, count) = (Attempt::default(), base.clone(), operations.len());
    base.check_supported()?;
    for (position, (version, operation)) in operations.iter_mut().enumerate() {
        let Some(attempt) = operation.prepare(&Table { version: version.clone(), ..table.clone() }).await?
        else {
            continue;
        };
        if wants_table || position + 1 < count {
            table = table.after(attempt.change.clone())?;
        }
        sum.change.updates.extend(attempt.change.updates);
        sum.files.extend(attempt.files);
        sum.garbage = attempt.garbage;
    }
    Ok((sum, table))
}

/// Carries out all of `steps` or none.
pub(crate) async fn publish(
    catalog: &Arc<dyn Catalog>,
    environment: &Environment,
    mut steps: Vec<Step<'_>>,
    activity: &Arc<Activity>,
) -> Result<Deleted> {
    let first =
        steps.iter().find_map(|step| if let Step::Table(table, _) = step { Some(table) } else { None });
    let stated = first.map(|table| table.metadata().properties().clone()).unwrap_or_default();
    // A bad retry setting must not block the ALTER that mends it.
    let setting = |key, default| Properties(&stated).whole(key).ok().flatten().unwrap_or(default);
    let mut wait = setting("commit.retry.min-wait-ms", MIN_WAIT_MS).max(1);
    let max_wait = setting("commit.retry.max-wait-ms", MAX_WAIT_MS).max(1);
    let patience = setting("commit.retry.total-timeout-ms", TOTAL_WAIT_MS);
    let orphan_age = setting("maintenance.orphan-age-ms", ORPHAN_AGE_MS);
    let since = |start: i64| environment.clock.now().saturating_sub(start).max(0) as u64;
    let started_at = environment.clock.now();
    loop {
        let Some(parcel) = Parcel::of(&mut steps).await? else { return Ok(Deleted::default()) };
        for files in parcel.files.iter().filter(|files| since(files.started_at) > orphan_age / 2) {
            check_still_there(files).await?;
        }
        // In a task of its own, so that a cancelled statement cannot stop it halfway.
        let sending = parcel.send(catalog.clone(), environment.clone(), activity.clone());
        if let Some(deleted) = environment.background.spawn(sending).await?? {
            return Ok(deleted);
        }
        if since(started_at) >= patience {
            return Err(Error::Conflict(format!("other writers kept committing first for {patience} ms")));
        }
        // Jitter keeps two losers from colliding again.
        tokio::time::sleep(Duration::from_millis(rand::random_range(0..=wait))).await;
        wait = wait.saturating_mul(2).min(max_wait);
        for step in &mut steps {
            if let Step::Table(table, _) = step
                && table.state.metadata_location.is_some()
            {
                *table = table.reload().await?;
            }
        }
    }
}

/// One attempt at all the steps.
#[derive(Default)]
struct Parcel {
    actions: Vec<Action>,
    /// For each change to a table.
    garbage: Vec<(bergsql_catalog::TableState, Garbage)>,
    files: Vec<Arc<Staging>>,
}

impl Parcel {
    async fn of(steps: &mut [Step<'_>]) -> Result<Option<Self>> {
        let mut parcel = Self::default();
        for step in steps {
            let (table, operations) = match step {
                Step::Table(table, operations) => (table, operations),
                Step::Catalog(action) => {
                    parcel.actions.push(action.clone());
                    continue;
                }
            };
            let (Attempt { change, garbage, files }, _) = prepare(table, operations, false).await?;
            if change.updates.is_empty() && table.state.metadata_location.is_some() {
                continue;
            }
            parcel.actions.push(Action::Change(table.state.clone(), change));
            parcel.garbage.push((table.state.clone(), garbage));
            parcel.files.extend(files);
        }
        Ok((!parcel.actions.is_empty()).then_some(parcel))
    }

    /// `None` if another writer came first.
    async fn send(
        mut self,
        catalog: Arc<dyn Catalog>,
        environment: Environment,
        activity: Arc<Activity>,
    ) -> Result<Option<Deleted>> {
        let metadata_files = Staging::new(&environment, catalog.storage().await?);
        self.files.push(metadata_files.clone());
        self.files.iter().for_each(|files| files.set_may_be_published(true));
        let outcome = catalog.commit(self.actions, &*metadata_files).await;
        if matches!(outcome, Ok(Outcome::Rejected) | Err(_)) {
            self.files.iter().for_each(|files| files.set_may_be_published(false));
        }
        let states = match outcome? {
            Outcome::Committed(states) => states,
            Outcome::Found => {
                activity.notice(
                    "the catalog's answer was lost, but the table shows the commit; no file was deleted",
                );
                Vec::new()
            }
            Outcome::Rejected => return Ok(None),
            Outcome::Unknown(cause) => return Err(Error::OutcomeUnknown(cause)),
        };
        let mut deleted = Deleted::default();
        for ((base, garbage), state) in self.garbage.into_iter().zip(states) {
            deletion::collect(&base, &state, garbage, &mut deleted, &activity).await?;
        }
        Ok(Some(deleted))
    }
}

/// Files that have waited this long may have been taken for orphans.
async fn check_still_there(staged: &Staging) -> Result<()> {
    let files = staged.created();
    for (file, size) in files.iter().zip(staged.size_each(files.clone()).await) {
        if size?.is_none() {
            return Err(Error::Conflict(format!("new file {file} was deleted before it could be committed")));
        }
    }
    Ok(())
}
