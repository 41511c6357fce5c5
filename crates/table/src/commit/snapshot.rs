//! Makes a new snapshot on a branch, from its parent and an edit of its files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bergsql_catalog::Change;
use bergsql_storage::{Location, Storage};
use futures::TryStreamExt;
use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, Operation, Snapshot, SnapshotReference, SnapshotRetention};
use itertools::Itertools;

use super::Attempt;
use super::summary::Changes;
use crate::manifest::{Counts, Entry, FileKey, Manifest, ManifestKey, Status, encode_list, write_manifests};
use crate::{Result, Staging, Table};

const MIN_MANIFESTS_TO_MERGE: u64 = 100;

#[derive(Clone, Default)]
pub(crate) struct Edit {
    pub operation: Operation,
    pub added: Vec<Entry>,
    pub removed: HashSet<FileKey>,
    /// Manifests whose entries are to be dealt afresh, if they are still there.
    pub merged: HashSet<Location>,
    /// For the summary.
    pub properties: HashMap<String, String>,
}

pub(crate) struct Producer {
    pub snapshot_id: i64,
    draft: Option<Draft>,
}

/// The new manifests. They stay good while those they replace are in the table, so losing to an
/// append costs only a new manifest list, and a busy writer cannot starve a large commit.
struct Draft {
    added: Vec<FileKey>,
    removed: HashSet<FileKey>,
    /// Each version has its own fields.
    format_version: FormatVersion,
    replaces: HashSet<ManifestKey>,
    manifests: Vec<Manifest>,
    changes: Changes,
    files: Arc<Staging>,
}

impl Producer {
    pub fn new() -> Self {
        Self { snapshot_id: rand::random_range(1..=i64::MAX), draft: None }
    }

    /// `files` holds those that `edit` adds.
    pub async fn attempt(
        &mut self,
        base: &Table,
        edit: &Edit,
        mut files: Vec<Arc<Staging>>,
    ) -> Result<Attempt> {
        let mut carried = base.current_manifests().await?;
        let is_current = |draft: &Draft| {
            carried.iter().filter(|manifest| draft.replaces.contains(&manifest.key())).count()
                == draft.replaces.len()
                && draft.format_version == base.metadata().format_version()
                && draft.removed == edit.removed
                && draft.added.iter().cloned().eq(edit.added.iter().map(|entry| entry.file.key()))
        };
        let draft = match self.draft.take().filter(is_current) {
            Some(draft) => draft,
            None => self.draft(base, edit, carried.clone()).await?,
        };
        let draft = &*self.draft.insert(draft);
        carried.retain(|manifest| !draft.replaces.contains(&manifest.key()));
        let mut manifests = draft.manifests.clone();
        for manifest in carried {
            manifests.extend(worth_carrying(base, manifest).await?);
        }
        let summary = draft.changes.summary(
            edit.operation.clone(),
            base.snapshot().map(|parent| parent.summary()),
            edit.properties.clone(),
        );
        let list = base.staging();
        let snapshot = write_list(base, self.snapshot_id, summary, manifests, &list).await?;
        files.extend([list, draft.files.clone()]);
        let mut change = base.move_branch(self.snapshot_id)?;
        change.updates.insert(0, TableUpdate::AddSnapshot { snapshot });
        Ok(Attempt { change, files, ..Attempt::default() })
    }

    /// How many manifests the last attempt replaced, and how many it wrote.
    pub fn manifest_counts(&self) -> (u64, u64) {
        self.draft
            .as_ref()
            .map_or((0, 0), |draft| (draft.replaces.len() as u64, draft.manifests.len() as u64))
    }

    /// Writes again every manifest that is merged or lists a removed file, with tombstones for those.
    async fn draft(&self, base: &Table, edit: &Edit, manifests: Vec<Manifest>) -> Result<Draft> {
        let crowded = crowded(base, &manifests)?;
        let is_merged = |manifest: &Manifest| {
            edit.merged.contains(&manifest.location) || crowded.contains(&manifest.location)
        };
        let is_removed = |entry: &Entry| edit.removed.contains(&entry.file.key());
        let mut read = base.live_entries(
            manifests
                .into_iter()
                .filter(|manifest| !edit.removed.is_empty() || is_merged(manifest))
                .collect(),
        );
        let (mut replaces, mut old) = (HashSet::new(), Vec::new());
        while let Some((manifest, entries)) = read.try_next().await? {
            if is_merged(&manifest) || entries.iter().any(is_removed) {
                replaces.insert(manifest.key());
                old.extend(entries.iter().map(|entry| match is_removed(entry) {
                    true => Entry { status: Status::Deleted, snapshot_id: self.snapshot_id, ..entry.clone() },
                    false => Entry { status: Status::Existing, ..entry.clone() },
                }));
            }
        }
        let new = edit
            .added
            .iter()
            .map(|entry| Entry { snapshot_id: self.snapshot_id, ..entry.clone() })
            .collect_vec();
        let tombstones = old.iter().filter(|entry| !entry.is_live()).map(|entry| &*entry.file).collect_vec();
        let changes = Changes::new(&new.iter().map(|entry| &*entry.file).collect_vec(), &tombstones);
        let files = base.staging();
        let write = |entries| write_manifests(base, &*files, self.snapshot_id, entries);
        let (new, old) = futures::try_join!(write(new), write(old))?;
        Ok(Draft {
            added: edit.added.iter().map(|entry| entry.file.key()).collect(),
            removed: edit.removed.clone(),
            format_version: base.metadata().format_version(),
            replaces,
            manifests: [new, old].concat(),
            changes,
            files,
        })
    }
}

impl Table {
    /// Points the branch at a snapshot. It keeps its retention.
    pub(crate) fn move_branch(&self, snapshot_id: i64) -> Result<Change> {
        let (name, before) = (self.branch()?, self.state.refs.get(self.branch()?));
        let retention =
            before.map_or(SnapshotRetention::branch(None, None, None), |before| before.retention.clone());
        let moved = TableUpdate::SetSnapshotRef {
            ref_name: name.into(),
            reference: SnapshotReference::new(snapshot_id, retention),
        };
        Ok(Change { updates: vec![moved] })
    }

    /// The number of small manifests at which a commit merges them.
    pub(crate) fn merged_manifest_count(&self) -> Result<u64> {
        let least =
            self.properties().whole("commit.manifest.min-count-to-merge")?.unwrap_or(MIN_MANIFESTS_TO_MERGE);
        Ok(if self.properties().flag("commit.manifest-merge.enabled")? == Some(false) {
            u64::MAX
        } else {
            least
        })
    }

    /// The manifests under half the target size, where there are `least` of them that could share one.
    pub(crate) fn small_manifests<'a>(
        &self,
        manifests: impl Iterator<Item = &'a Manifest>,
        least: u64,
    ) -> Result<Vec<&'a Manifest>> {
        let target = self.manifest_target_bytes()?;
        let small = manifests.filter(|manifest| (manifest.length as u64) < target / 2);
        let classes = small.into_group_map_by(|manifest| (manifest.spec_id, manifest.holds_deletes));
        Ok(classes.into_values().filter(|class| class.len() as u64 >= least.max(2)).flatten().collect())
    }
}

/// The manifests that the table's properties want merged by any commit.
fn crowded(table: &Table, manifests: &[Manifest]) -> Result<HashSet<Location>> {
    let least = table.merged_manifest_count()?;
    // The commit's own manifest counts.
    let small = table.small_manifests(manifests.iter(), least.saturating_sub(1))?;
    Ok(small.into_iter().map(|manifest| manifest.location.clone()).collect())
}

/// A manifest of nothing but tombstones is left behind. Writers have got counts wrong, so one is
/// never dropped on their word: it is read and counted again.
async fn worth_carrying(base: &Table, mut manifest: Manifest) -> Result<Option<Manifest>> {
    if manifest.counts.is_none_or(|counts| counts.live_files() <= 0) {
        manifest.counts = Some(Counts::of(&base.read_entries(&manifest).await?));
    }
    Ok(manifest.counts.is_some_and(|counts| counts.live_files() > 0).then_some(manifest))
}

async fn write_list(
    base: &Table,
    id: i64,
    summary: iceberg::spec::Summary,
    mut manifests: Vec<Manifest>,
    files: &Staging,
) -> Result<Snapshot> {
    let metadata = base.metadata();
    // The number is the attempt in Java's names. Some stores take no other form.
    let location = base.state.metadata_folder().join(&format!("snap-{id}-1-{}.avro", uuid::Uuid::new_v4()));
    let snapshot = Snapshot::builder()
        .with_snapshot_id(id)
        .with_parent_snapshot_id(base.snapshot().map(|parent| parent.snapshot_id()))
        .with_sequence_number(metadata.next_sequence_number())
        // History must stay in order even if another writer's clock is ahead of ours.
        .with_timestamp_ms(base.environment.clock.now().max(metadata.last_updated_ms()))
        .with_manifest_list(location.as_str())
        .with_summary(summary)
        .with_schema_id(metadata.current_schema_id());
    let snapshot = match base.is_v3() {
        true => snapshot
            .with_row_range(metadata.next_row_id(), assign_row_ids(&mut manifests, metadata.next_row_id()))
            .build(),
        false => snapshot.build(),
    };
    let content = encode_list(metadata.format_version(), &snapshot, &manifests);
    files
        .write(&location, content.map_err(|cause| bergsql_storage::Error::new("write", &location, cause))?)
        .await?;
    Ok(snapshot)
}

/// Gives a range to each data manifest that has none, and returns how many ids that takes.
fn assign_row_ids(manifests: &mut [Manifest], first: u64) -> u64 {
    let mut taken = 0;
    for manifest in
        manifests.iter_mut().filter(|manifest| !manifest.holds_deletes && manifest.first_row_id.is_none())
    {
        manifest.first_row_id = Some((first + taken) as i64);
        let [existing, added, _] = manifest.counts.unwrap_or_default().rows;
        taken += (existing + added).max(0) as u64;
    }
    taken
}
