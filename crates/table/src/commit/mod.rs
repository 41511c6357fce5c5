//! The one commit loop. An operation says what to change, given the table as it is now; the loop
//! sends that, and asks again on a fresh table for as long as other writers come first.

mod append;
mod rewrite;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use bergsql_catalog::{Change, Outcome};
use bergsql_storage::Storage;
use iceberg::TableRequirement;

use crate::deletion::{self, Deleted, Garbage, Staging};
use crate::{Activity, Error, Result, Table};

const MIN_WAIT_MS: u64 = 5;
const MAX_WAIT_MS: u64 = 250;
const TOTAL_WAIT_MS: u64 = 30 * 60 * 1000;
const ORPHAN_AGE_MS: u64 = 3 * 24 * 60 * 60 * 1000;

pub(crate) trait Operation: Send {
    /// Checks the operation against `base` and says how to change it, or `None` if there is
    /// nothing to do. Files that only this attempt needs are written through `files`.
    fn prepare(
        &mut self,
        base: &Table,
        files: &Staging,
    ) -> impl Future<Output = Result<Option<Attempt>>> + Send;
}

#[derive(Default)]
pub(crate) struct Attempt {
    pub change: Change,
    pub garbage: Garbage,
}

/// `staged` holds the files that were written before the commit began.
pub(crate) async fn commit(
    table: &Table,
    operation: &mut impl Operation,
    staged: &Arc<Staging>,
    activity: &Arc<Activity>,
) -> Result<Deleted> {
    // A bad retry setting must not block the ALTER that mends it.
    let setting = |key, default| table.properties().whole(key).ok().flatten().unwrap_or(default);
    let mut wait = setting("commit.retry.min-wait-ms", MIN_WAIT_MS).max(1);
    let max_wait = setting("commit.retry.max-wait-ms", MAX_WAIT_MS).max(1);
    let patience = setting("commit.retry.total-timeout-ms", TOTAL_WAIT_MS);
    let orphan_age = setting("maintenance.orphan-age-ms", ORPHAN_AGE_MS);
    let clock = &table.environment.clock;
    let since = |start: i64| clock.now().saturating_sub(start).max(0) as u64;

    let (mut base, started_at) = (table.clone(), clock.now());
    loop {
        base.check_supported()?;
        let files = staged.sibling();
        let Some(attempt) = operation.prepare(&base, &files).await? else { return Ok(Deleted::default()) };
        if since(staged.started_at) > orphan_age / 2 {
            check_still_there(staged).await?;
        }
        // In a task of its own, so that a cancelled statement cannot stop it halfway. The flag is
        // set first, because a cancel drops the operation's files at once.
        staged.set_may_be_published(true);
        let sending = send(base.clone(), attempt, files, staged.clone(), activity.clone());
        if let Some(deleted) = table.environment.background.spawn(sending).await?? {
            return Ok(deleted);
        }
        if since(started_at) >= patience {
            let name = table.name();
            return Err(Error::Conflict(format!(
                "other writers kept committing to {name} first for {patience} ms"
            )));
        }
        // Jitter keeps two losers from colliding again.
        tokio::time::sleep(Duration::from_millis(rand::random_range(0..=wait))).await;
        wait = wait.saturating_mul(2).min(max_wait);
        base = base.reload().await?;
    }
}

/// `None` if another writer came first.
async fn send(
    base: Table,
    Attempt { mut change, garbage }: Attempt,
    files: Arc<Staging>,
    _staged: Arc<Staging>,
    activity: Arc<Activity>,
) -> Result<Option<Deleted>> {
    change.requirements.push(match base.state.metadata_location {
        Some(_) => TableRequirement::UuidMatch { uuid: base.metadata().uuid() },
        None => TableRequirement::NotExist,
    });
    let outcome = base.catalog.commit(&base.state, change, &*files).await;
    if matches!(outcome, Ok(Outcome::Rejected) | Err(_)) {
        files.set_may_be_published(false);
    }
    match outcome? {
        Outcome::Committed(state) => {
            deletion::collect(&*base.environment.storage, &base.state, &state, garbage, &activity)
                .await
                .map(Some)
        }
        Outcome::Rejected => Ok(None),
        Outcome::Unknown(cause) => Err(Error::OutcomeUnknown(cause)),
    }
}

/// Files that have waited this long may have been taken for orphans.
async fn check_still_there(staged: &Staging) -> Result<()> {
    for file in staged.created() {
        if staged.size(&file).await?.is_none() {
            return Err(Error::Conflict(format!("new file {file} was deleted before it could be committed")));
        }
    }
    Ok(())
}
