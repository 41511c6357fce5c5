//! Finds the files that expired snapshots can reach and kept ones cannot.
//!
//! There is no shortcut by snapshot history here. Both sides are read in full and subtracted,
//! because reasoning from history is how other tools have deleted live data.

use std::collections::{HashMap, HashSet};

use bergsql_datafile::pool;
use bergsql_storage::{BULK_FILES, Location, Storage};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::SnapshotRef;
use itertools::{Itertools, izip};

use crate::deletion::{Doomed, FileKind, Garbage};
use crate::manifest::{DataFile, Entry, listed_manifests, live_entries};
use crate::{Activity, Error, Result, Table, Unit};

/// The candidates for deletion, by file name: one file can have several paths through links.
#[derive(Default)]
struct Candidates(HashMap<String, HashMap<Location, Doomed>>);

impl Candidates {
    fn add(&mut self, kind: FileKind, location: Location, size: u64) {
        let namesakes = self.0.entry(location.file_name().into()).or_default();
        namesakes.insert(location.clone(), Doomed { kind, location, size });
    }

    /// Takes `reachable` out, and notes it in `namesakes` if another candidate could be the same file.
    fn spare(&mut self, reachable: &Location, namesakes: &mut HashSet<Location>) {
        if let Some(candidates) = self.0.get_mut(reachable.file_name()) {
            candidates.remove(reachable);
            if !candidates.is_empty() {
                namesakes.insert(reachable.clone());
            }
        }
    }

    async fn without_aliases_of(
        self,
        namesakes: HashSet<Location>,
        storage: &dyn Storage,
    ) -> Result<Vec<Doomed>> {
        let names: HashSet<&str> = namesakes.iter().map(Location::file_name).collect();
        let mut reachable = HashSet::new();
        for location in &namesakes {
            reachable.insert(storage.resolve(location).await?);
        }
        // Azure has several schemes and hosts for one file.
        let in_azure =
            namesakes.iter().filter(|kept| kept.local_path().is_none() && !kept.shares_store_with(kept));
        let in_azure: HashSet<&str> = in_azure.map(Location::bare_path).collect();
        let mut files = Vec::new();
        for file in self.0.into_values().flat_map(HashMap::into_values) {
            if !names.contains(file.location.file_name())
                || !in_azure.contains(file.location.bare_path())
                    && !reachable.contains(&storage.resolve(&file.location).await?)
            {
                files.push(file);
            }
        }
        files.sort_by(|a, b| (a.kind, a.location.as_str()).cmp(&(b.kind, b.location.as_str())));
        Ok(files)
    }
}

pub(super) async fn garbage(table: &Table, expired: HashSet<i64>, activity: &Activity) -> Result<Garbage> {
    if expired.is_empty() {
        return Ok(Garbage::default());
    }
    let storage = &*table.state.storage;
    let (going, staying): (Vec<_>, Vec<_>) =
        table.metadata().snapshots().cloned().partition(|s| expired.contains(&s.snapshot_id()));
    activity.begin("reading snapshots", (going.len() + staying.len()) as u64, Unit::Files);
    let kept_manifests = listed_manifests(table, &staying, activity).await?;
    let mut old_manifests = listed_manifests(table, &going, activity).await?;
    old_manifests.retain(|location, _| !kept_manifests.contains_key(location));
    activity.begin("reading manifests", (kept_manifests.len() + old_manifests.len()) as u64, Unit::Files);

    let mut candidates = Candidates::default();
    let (kinds, own): (Vec<_>, Vec<_>) = own_files(table, &going).into_iter().unzip();
    for (kind, size, location) in izip!(kinds, sizes(storage, own.clone()).await?, own) {
        candidates.add(kind, location, size.unwrap_or(0));
    }
    for manifest in old_manifests.values() {
        candidates.add(FileKind::Manifest, manifest.location.clone(), manifest.length.max(0) as u64);
    }
    let mut read = live_entries(table, old_manifests, activity);
    while let Some(entries) = read.try_next().await? {
        entries.iter().for_each(|Entry { file, .. }| {
            candidates.add(file.content.into(), file.location.clone(), file.size)
        });
    }

    let (mut namesakes, mut checked) = (HashSet::new(), HashSet::new());
    own_files(table, &staying).iter().for_each(|(_, location)| candidates.spare(location, &mut namesakes));
    kept_manifests.keys().for_each(|location| candidates.spare(location, &mut namesakes));
    let mut read = live_entries(table, kept_manifests, activity);
    while let Some(mut entries) = read.try_next().await? {
        entries.retain(|entry| checked.insert(entry.file.location.clone()));
        entries.iter().for_each(|entry| candidates.spare(&entry.file.location, &mut namesakes));
        let found = sizes(storage, entries.iter().map(|entry| entry.file.location.clone()).collect()).await?;
        for (entry, size) in entries.iter().zip(found) {
            check_whole(storage, &entry.file, size).await?;
        }
    }
    let files = candidates.without_aliases_of(namesakes, storage).await?;
    Ok(Garbage { files, cleared: staying.iter().map(|snapshot| snapshot.snapshot_id()).collect() })
}

/// The files that the table's metadata names for `snapshots`.
pub(crate) fn own_files(table: &Table, snapshots: &[SnapshotRef]) -> Vec<(FileKind, Location)> {
    let files = snapshots.iter().flat_map(|snapshot| {
        let (metadata, id) = (table.metadata(), snapshot.snapshot_id());
        [
            (
                FileKind::ManifestList,
                Some(snapshot.manifest_list())
                    .filter(|list| bergsql_catalog::inline_manifests(list).is_none()),
            ),
            (FileKind::Statistics, metadata.statistics_for_snapshot(id).map(|file| &*file.statistics_path)),
            (
                FileKind::PartitionStatistics,
                metadata.partition_statistics_for_snapshot(id).map(|file| &*file.statistics_path),
            ),
        ]
    });
    files.filter_map(|(kind, path)| Some((kind, Location::new(path?)))).collect()
}

/// `None` for each that is missing.
async fn sizes(storage: &dyn Storage, files: Vec<Location>) -> Result<Vec<Option<u64>>> {
    let bulks = stream::iter(files).chunks(BULK_FILES).map(|files| storage.size_each(files));
    Ok(bulks.buffered(2 * pool::threads()).boxed().concat().await.into_iter().try_collect()?)
}

/// If a file that stays is lost, the snapshots about to expire may hold the only copy of its rows.
async fn check_whole(storage: &dyn Storage, file: &DataFile, size: Option<u64>) -> Result<()> {
    let cause = match size {
        None => "it is missing".into(),
        Some(size) if size >= file.size || !file.format.eq_ignore_ascii_case("parquet") => return Ok(()),
        Some(size) => {
            // Manifests can have the size wrong, so look at how the file ends.
            let ending = size.saturating_sub(4)..size;
            if storage.read_ranges(&file.location, vec![ending]).await?[0].starts_with(b"PAR") {
                return Ok(());
            }
            format!("it is truncated: it has {size} bytes, but the manifest says {}", file.size)
        }
    };
    Err(Error::Damaged { what: FileKind::from(file.content).name(), location: file.location.clone(), cause })
}
