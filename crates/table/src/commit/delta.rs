//! Commits a change that rests on what it read: rows deleted or updated, or delete files rewritten.
//!
//! It is checked against the table's files as they are, not against the snapshots since. So the
//! check is the same after a rollback, after expiry, and when a transaction is replayed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use bergsql_storage::Location;
use iceberg::spec;
use itertools::Itertools;

use super::{Attempt, Edit, Operation, Producer};
use crate::deletes::Scope;

use crate::manifest::FileKey;
use crate::scan::FileFilter;
use crate::{Error, Inventory, LiveFile, Result, Staging, Table};

/// The rows that a change depends on, beside those that it changes.
pub enum Reads {
    /// Snapshot isolation.
    Nothing,
    /// `None` is every row.
    Matching(Option<Arc<dyn FileFilter>>),
    Partitions(HashSet<Scope>),
}

impl Reads {
    pub(crate) fn files<'a>(&self, inventory: &'a Inventory) -> Vec<&'a LiveFile> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Matching(filter) => inventory.matching(filter.as_deref()),
            Self::Partitions(scopes) => {
                // A file of another spec may have rows of any partition.
                let is_other_spec =
                    |file: &LiveFile| scopes.iter().take(1).any(|(spec_id, _)| *spec_id != file.file.spec_id);
                inventory
                    .files
                    .iter()
                    .filter(|file| scopes.contains(&file.file.scope()) || is_other_spec(file))
                    .collect()
            }
        }
    }
}

pub(crate) struct Delta {
    pub planned: Arc<Inventory>,
    /// The data files that it removes, rewrites or writes deletes for.
    pub touched: HashSet<Location>,
    pub reads: Reads,
    pub edit: Edit,
    pub files: Arc<Staging>,
    pub producer: Producer,
}

#[async_trait]
impl Operation for Delta {
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        let planned = &self.planned.table;
        base.check_takes_files_of(planned)?;
        if base.metadata().format_version() != planned.metadata().format_version() {
            return Err(Error::Stale(format!(
                "another writer changed the format version of {} meanwhile",
                base.name()
            )));
        }
        let mut head = self.planned.clone();
        if base.snapshot() != planned.snapshot() {
            head = base.inventory().await?;
            self.check_against(&head)?;
        }
        let mut edit = self.edit.clone();
        edit.removed.extend(
            head.needless_deletes(&self.edit.removed, &[]).into_iter().map(|delete| delete.file.key()),
        );
        self.producer.attempt(base, &edit, vec![self.files.clone()]).await.map(Some)
    }
}

impl Delta {
    fn check_against(&self, head: &Inventory) -> Result<()> {
        let touched = |inventory| {
            standings(inventory, inventory.files.iter().filter(|file| self.touched.contains(file.location())))
        };
        let read = |inventory| standings(inventory, self.reads.files(inventory).into_iter());
        let changed = difference(touched(&self.planned), touched(head)).or_else(|| {
            (!only_compacted(&self.planned.table, &head.table))
                .then(|| difference(read(&self.planned), read(head)))?
        });
        match changed {
            Some(file) => Err(Error::Stale(format!(
                "another writer added, removed or deleted from data file {file} meanwhile"
            ))),
            None => Ok(()),
        }
    }
}

/// All that decides which rows a file gives and what their lineage is, for each time that it is listed.
type Standing = Vec<(Option<bergsql_datafile::read::Lineage>, HashSet<FileKey>)>;

fn standings<'a>(
    inventory: &'a Inventory,
    files: impl Iterator<Item = &'a LiveFile>,
) -> HashMap<&'a Location, Standing> {
    let deletes = |file| {
        // A new equality delete is always the last of its scope, and there can be thousands for each file.
        let equalities = inventory.deletes.equalities_for(file).filter_map(|(_, deletes)| deletes.last());
        inventory
            .deletes
            .positions_for(file)
            .into_iter()
            .chain(equalities)
            .map(|delete| delete.file.key())
            .collect()
    };
    files.map(|file| (file.location(), (file.lineage(), deletes(file)))).into_group_map()
}

fn difference<'a>(
    before: HashMap<&'a Location, Standing>,
    after: HashMap<&'a Location, Standing>,
) -> Option<&'a Location> {
    before.keys().chain(after.keys()).find(|file| before.get(*file) != after.get(*file)).copied()
}

/// Whether `head` has the history of `planned`, and beside it only snapshots that changed no rows.
fn only_compacted(planned: &Table, head: &Table) -> bool {
    let (before, now) = (planned.history(), head.history());
    let known: HashSet<i64> = before.iter().map(|old| old.snapshot_id()).collect();
    let (old, new): (Vec<_>, Vec<_>) =
        now.iter().partition(|snapshot| known.contains(&snapshot.snapshot_id()));
    // An expiry can hide what came between. A replayed transaction has its own snapshots on top, under new parents.
    let is_rooted = now.last().is_some_and(|oldest| before.contains(oldest));
    let is_same = |(a, b): (&&&spec::Snapshot, &&spec::Snapshot)| a.snapshot_id() == b.snapshot_id();
    is_rooted
        && old.iter().zip(&before).all(is_same)
        && new.iter().all(|snapshot| snapshot.summary().operation == spec::Operation::Replace)
}
