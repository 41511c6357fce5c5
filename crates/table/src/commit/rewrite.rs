//! Commits new data files in place of others that hold the same rows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bergsql_storage::Location;
use futures::TryStreamExt;
use iceberg::spec;
use itertools::Itertools;

use super::snapshot::{NewSnapshot, new_snapshot_id};
use super::{Attempt, Operation, commit};
use crate::compaction::Plan;
use crate::manifest::{Entry, Manifest, Status, write_manifests};
use crate::write::NewFile;
use crate::{Activity, Error, Result, Staging, Table};

struct Rewrite {
    snapshot_id: i64,
    /// How many times each input is in the table. Other tools can add one file twice.
    inputs: HashMap<Location, usize>,
    added: Vec<Entry>,
    draft: Option<Draft>,
}

/// The new manifests. They stay good while those they replace are in the table, so losing to an
/// append costs only a new manifest list, and a busy writer cannot starve the rewrite.
struct Draft {
    snapshot: NewSnapshot,
    /// Entries written for version 1 have no sequence numbers, which version 2 requires.
    format_version: spec::FormatVersion,
    replaces: HashSet<Location>,
    manifests: Vec<Manifest>,
    _files: Arc<Staging>,
}

impl Operation for Rewrite {
    async fn prepare(&mut self, base: &Table, files: &Staging) -> Result<Option<Attempt>> {
        let mut manifests = base.current_manifests().await?;
        // The plan saw no delete files, so any there now may hide rows that the new files have.
        let deletes = manifests.iter().filter(|manifest| manifest.holds_deletes).cloned().collect();
        if base.live_entries(deletes).try_any(|(_, entries)| async move { !entries.is_empty() }).await? {
            return Err(Error::Conflict(format!(
                "another writer deleted rows of {} during the rewrite",
                base.name()
            )));
        }
        let is_current = |draft: &Draft| {
            let still_there = manifests.iter().filter(|manifest| draft.replaces.contains(&manifest.location));
            still_there.count() == draft.replaces.len()
                && draft.format_version == base.metadata().format_version()
        };
        let draft = match self.draft.take().filter(is_current) {
            Some(draft) => draft,
            None => self.draft(base, manifests.clone(), files.sibling()).await?,
        };
        let draft = self.draft.insert(draft);
        manifests.retain(|manifest| !draft.replaces.contains(&manifest.location));
        Ok(Some(draft.snapshot.attempt(base, files, &draft.manifests, manifests).await?))
    }
}

impl Rewrite {
    /// Writes again every manifest that lists an input, with the inputs as tombstones.
    async fn draft(&self, base: &Table, manifests: Vec<Manifest>, files: Arc<Staging>) -> Result<Draft> {
        let (mut replaces, mut rewritten) = (HashSet::new(), Vec::new());
        let is_input = |entry: &Entry| self.inputs.contains_key(&entry.file.location);
        let mut read = base.live_entries(manifests);
        while let Some((manifest, entries)) = read.try_next().await? {
            if entries.iter().any(is_input) {
                replaces.insert(manifest.location);
                rewritten.extend(entries.iter().map(|entry| match is_input(entry) {
                    true => Entry { status: Status::Deleted, snapshot_id: self.snapshot_id, ..entry.clone() },
                    false => Entry { status: Status::Existing, ..entry.clone() },
                }));
            }
        }
        let removed =
            rewritten.iter().filter(|entry| !entry.is_live()).map(|entry| &*entry.file).collect_vec();
        let found = removed.iter().map(|file| &file.location).counts();
        if let Some((file, _)) = self.inputs.iter().find(|(file, times)| found.get(file) != Some(times)) {
            return Err(Error::Conflict(format!(
                "another writer removed or added data file {file} during the rewrite"
            )));
        }
        let added = self.added.iter().map(|entry| &*entry.file).collect_vec();
        let snapshot = NewSnapshot::new(self.snapshot_id, spec::Operation::Replace, &added, &removed);
        let write = |entries| write_manifests(base, &*files, self.snapshot_id, entries);
        let (new, old) = futures::try_join!(write(self.added.clone()), write(rewritten))?;
        Ok(Draft {
            snapshot,
            format_version: base.metadata().format_version(),
            replaces,
            manifests: [new, old].concat(),
            _files: files,
        })
    }
}

impl Table {
    /// Replaces the inputs of `plan` with `files`, which were written through `staged`.
    pub async fn rewrite(
        &self,
        plan: &Plan,
        files: Vec<NewFile>,
        staged: &Arc<Staging>,
        activity: &Arc<Activity>,
    ) -> Result<()> {
        let read: u64 = plan.inputs().map(|input| input.rows).sum();
        let written: u64 = files.iter().map(|file| file.written.rows).sum();
        if read != written {
            return Err(Error::Internal(format!("the rewrite read {read} rows and wrote {written}")));
        }
        let snapshot_id = new_snapshot_id();
        // With the sequence number of the plan, later equality deletes apply to the new files too.
        let added =
            files.into_iter().map(|file| file.into_entry(snapshot_id, Some(plan.sequence_number))).collect();
        let inputs = plan.inputs().map(|input| input.location.clone()).counts();
        commit(self, &mut Rewrite { snapshot_id, inputs, added, draft: None }, staged, activity)
            .await
            .map(drop)
    }
}
