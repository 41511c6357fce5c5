//! Makes a new snapshot on `main` from a set of manifests.

use std::collections::{HashMap, HashSet};

use bergsql_catalog::Change;
use bergsql_storage::Storage;
use iceberg::spec::{MAIN_BRANCH, Operation, Snapshot, SnapshotReference, SnapshotRetention, Summary};
use iceberg::{TableRequirement, TableUpdate};

use super::Attempt;
use crate::manifest::{Counts, DataFile, Manifest, encode_list};
use crate::{Result, Staging, Table};

/// What stays the same from one attempt to the next.
pub(super) struct NewSnapshot {
    pub id: i64,
    operation: Operation,
    added: Totals,
    removed: Totals,
    changed_partitions: usize,
}

#[derive(Default)]
struct Totals {
    files: i64,
    rows: i64,
    bytes: i64,
}

pub(super) fn new_snapshot_id() -> i64 {
    rand::random_range(1..=i64::MAX)
}

impl NewSnapshot {
    pub fn new(id: i64, operation: Operation, added: &[&DataFile], removed: &[&DataFile]) -> Self {
        let totals = |files: &[&DataFile]| Totals {
            files: files.len() as i64,
            rows: files.iter().map(|file| file.rows as i64).sum(),
            bytes: files.iter().map(|file| file.size as i64).sum(),
        };
        let partitions: HashSet<_> =
            added.iter().chain(removed).map(|file| (file.spec_id, &file.partition)).collect();
        Self {
            id,
            operation,
            added: totals(added),
            removed: totals(removed),
            changed_partitions: partitions.len(),
        }
    }

    /// `written` are this snapshot's own manifests, and `carried` those it takes from its parent.
    pub async fn attempt(
        &self,
        base: &Table,
        files: &Staging,
        written: &[Manifest],
        carried: Vec<Manifest>,
    ) -> Result<Attempt> {
        let metadata = base.metadata();
        let parent = metadata.current_snapshot();
        let mut manifests = written.to_vec();
        for manifest in carried {
            manifests.extend(worth_carrying(base, manifest).await?);
        }
        let list =
            base.state.metadata_folder().join(&format!("snap-{}-{}.avro", self.id, uuid::Uuid::new_v4()));
        let snapshot = Snapshot::builder()
            .with_snapshot_id(self.id)
            .with_parent_snapshot_id(metadata.current_snapshot_id())
            .with_sequence_number(metadata.next_sequence_number())
            // History must stay in order even if another writer's clock is ahead of ours.
            .with_timestamp_ms(base.environment.clock.now().max(metadata.last_updated_ms()))
            .with_manifest_list(list.as_str())
            .with_summary(self.summary(parent.map(|parent| parent.summary())))
            .with_schema_id(metadata.current_schema_id())
            .build();
        let content = encode_list(metadata.format_version(), &snapshot, &manifests);
        files
            .write(&list, content.map_err(|cause| bergsql_storage::Error::new("write", &list, cause))?)
            .await?;

        let retention = base.state.refs.get(MAIN_BRANCH).map(|main| main.retention.clone());
        let reference =
            SnapshotReference::new(self.id, retention.unwrap_or(SnapshotRetention::branch(None, None, None)));
        let unmoved = TableRequirement::RefSnapshotIdMatch {
            r#ref: MAIN_BRANCH.into(),
            snapshot_id: metadata.current_snapshot_id(),
        };
        let updates = vec![
            TableUpdate::AddSnapshot { snapshot },
            TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference },
        ];
        Ok(Attempt { change: Change { requirements: vec![unmoved], updates }, ..Attempt::default() })
    }

    fn summary(&self, parent: Option<&Summary>) -> Summary {
        let (added, removed) = (&self.added, &self.removed);
        let changes = [
            ("added-data-files", added.files),
            ("added-records", added.rows),
            ("added-files-size", added.bytes),
            ("deleted-data-files", removed.files),
            ("deleted-records", removed.rows),
            ("removed-files-size", removed.bytes),
            ("changed-partition-count", self.changed_partitions as i64),
        ];
        let totals = [
            ("total-data-files", added.files - removed.files),
            ("total-records", added.rows - removed.rows),
            ("total-files-size", added.bytes - removed.bytes),
            ("total-delete-files", 0),
            ("total-position-deletes", 0),
            ("total-equality-deletes", 0),
        ];
        // A total that the parent does not have cannot be known.
        let total = |(key, change): (&'static str, i64)| {
            let before: i64 =
                parent.map_or(Some(0), |parent| parent.additional_properties.get(key)?.parse().ok())?;
            Some((key, before.checked_add(change).filter(|total| *total >= 0)?))
        };
        let numbers =
            changes.into_iter().filter(|(_, number)| *number > 0).chain(totals.into_iter().filter_map(total));
        let mut properties: HashMap<_, _> =
            numbers.map(|(key, number)| (key.into(), number.to_string())).collect();
        properties.insert("engine-name".into(), "bergsql".into());
        properties.insert("engine-version".into(), env!("CARGO_PKG_VERSION").into());
        Summary { operation: self.operation.clone(), additional_properties: properties }
    }
}

/// A manifest of nothing but tombstones is left behind. Writers have got counts wrong, so one is
/// never dropped on their word: it is read and counted again.
async fn worth_carrying(base: &Table, mut manifest: Manifest) -> Result<Option<Manifest>> {
    if manifest.counts.is_none_or(|counts| counts.live_files() <= 0) {
        manifest.counts = Some(Counts::of(&base.read_entries(&manifest).await?));
    }
    Ok(manifest.counts.is_some_and(|counts| counts.live_files() > 0).then_some(manifest))
}
