//! Snapshot expiry: decide what to keep, find what only the rest can reach, commit, delete.

mod reach;
mod retention;

use std::sync::Arc;

use async_trait::async_trait;
use bergsql_catalog::Change;
use iceberg::TableUpdate;

use crate::commit::{Attempt, Operation};
use crate::deletion::{Deleted, Doomed, Garbage, owner_test};
use crate::{Activity, Result, Table};
pub(crate) use reach::own_files;
pub use retention::{Options, Policy, Retention};
pub(crate) use retention::{ancestors, instant};

struct Expire<'a> {
    options: &'a Options,
    activity: &'a Activity,
    /// That of the last attempt.
    retention: Retention,
}

#[async_trait]
impl Operation for Expire<'_> {
    /// Planned afresh each time: a rival may have put a ref on a snapshot that was about to go.
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        let garbage;
        (self.retention, garbage) = base.plan_expiry(self.options, self.activity).await?;
        let Retention { refs, snapshots, .. } = &self.retention;
        if refs.is_empty() && snapshots.is_empty() {
            return Ok(None);
        }
        let mut updates = Vec::from_iter(
            refs.iter().map(|(name, _)| TableUpdate::RemoveSnapshotRef { ref_name: name.clone() }),
        );
        for &(snapshot_id, _) in snapshots {
            if base.metadata().statistics_for_snapshot(snapshot_id).is_some() {
                updates.push(TableUpdate::RemoveStatistics { snapshot_id });
            }
            if base.metadata().partition_statistics_for_snapshot(snapshot_id).is_some() {
                updates.push(TableUpdate::RemovePartitionStatistics { snapshot_id });
            }
        }
        updates.extend(crate::bookmarks::settle_if_any(base));
        updates.push(TableUpdate::RemoveSnapshots {
            snapshot_ids: snapshots.iter().map(|(id, _)| *id).collect(),
        });
        Ok(Some(Attempt { change: Change { updates }, garbage, files: Vec::new() }))
    }
}

impl Table {
    pub fn retention(&self, options: &Options) -> Result<Retention> {
        self.check_owns_files("expire snapshots of")?;
        let now = self.environment.clock.now();
        let policy = Policy::new(self.properties(), options, now)?;
        Retention::plan(&self.state, &policy).adjusted(&self.state, options)
    }

    /// Reads all the metadata involved, so that damage stops an expiry before it commits.
    async fn plan_expiry(&self, options: &Options, activity: &Activity) -> Result<(Retention, Garbage)> {
        let retention = self.retention(options)?;
        let expired = retention.snapshots.iter().map(|(id, _)| *id).collect();
        Ok((retention, reach::garbage(self, expired, activity).await?))
    }

    /// What [`Self::expire`] would expire and delete.
    pub async fn preview_expiry(
        &self,
        options: &Options,
        activity: &Activity,
    ) -> Result<(Retention, Vec<Doomed>)> {
        let (retention, mut garbage) = self.plan_expiry(options, activity).await?;
        let owns = owner_test(&self.state);
        garbage.files.retain(|file| owns(&file.location));
        Ok((retention, garbage.files))
    }

    pub async fn expire(&self, options: &Options, activity: &Arc<Activity>) -> Result<(Retention, Deleted)> {
        let mut operation = Expire { options, activity, retention: Retention::default() };
        let deleted = self.commit(&mut operation, activity).await?;
        Ok((operation.retention, deleted))
    }
}
