//! Every file that a table's metadata names, in a few bytes each.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use bergsql_storage::{Location, Storage};
use foldhash::quality::RandomState;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::deletion::{Doomed, FileKind};
use crate::expiry::own_files;
use crate::manifest::{listed_manifests, live_entries};
use crate::{Activity, Error, Result, Table, Unit};

/// Goes through a table's files, and when it is given a later version, through those that are new.
#[derive(Default)]
pub(super) struct Walk {
    snapshots: HashSet<i64>,
    manifests: HashSet<Location>,
}

impl Walk {
    /// Fails if any metadata cannot be read. A file may be told of more than once.
    pub async fn more(
        &mut self,
        table: &Table,
        visitor: &mut impl Visitor,
        activity: &Activity,
    ) -> Result<()> {
        let (metadata, storage) = (table.metadata(), &*table.state.storage);
        let snapshots = metadata
            .snapshots()
            .filter(|snapshot| self.snapshots.insert(snapshot.snapshot_id()))
            .cloned()
            .collect_vec();
        activity.begin("reading snapshots", snapshots.len() as u64, Unit::Files);
        let mut manifests = listed_manifests(table, &snapshots, activity).await?;
        manifests.retain(|location, _| self.manifests.insert(location.clone()));
        let log = metadata.metadata_log().iter().map(|entry| Location::new(entry.metadata_file.as_str()));
        let statistics = metadata
            .statistics_iter()
            .map(|file| (FileKind::Statistics, Location::new(&*file.statistics_path)));
        let of_partitions = metadata
            .partition_statistics_iter()
            .map(|file| (FileKind::PartitionStatistics, Location::new(&*file.statistics_path)));
        let named = log
            .chain(table.state.metadata_location.clone())
            .map(|file| (FileKind::Metadata, file))
            .chain(statistics)
            .chain(of_partitions);
        let mut files = named
            .chain(own_files(table, &snapshots))
            .map(|(kind, location)| Doomed { kind, location, size: 0 })
            .collect_vec();
        files.extend(manifests.values().map(|manifest| Doomed {
            kind: FileKind::Manifest,
            location: manifest.location.clone(),
            size: manifest.length.max(0) as u64,
        }));
        visitor.visit(files, storage).await?;
        activity.begin("reading manifests", manifests.len() as u64, Unit::Files);
        let mut read = live_entries(table, manifests, activity);
        while let Some(entries) = read.try_next().await? {
            let files = entries.iter().map(|entry| Doomed {
                kind: entry.file.content.into(),
                location: entry.file.location.clone(),
                size: entry.file.size,
            });
            visitor.visit(files.collect(), storage).await?;
        }
        Ok(())
    }
}

pub(super) trait Visitor: Send {
    fn visit(&mut self, files: Vec<Doomed>, storage: &dyn Storage)
    -> impl Future<Output = Result<()>> + Send;
}

/// Answers for the files of a listing of `root`, which has no links in its paths.
pub(super) struct Reachable {
    root: Location,
    walk: Walk,
    /// Two files that hash alike can only keep an orphan.
    hashes: Arc<HashSet<u64, RandomState>>,
    hasher: RandomState,
    /// Each local folder as it is spelt, and as it really is if that is in `root`.
    folders: HashMap<String, Option<Location>, RandomState>,
    /// One file outside `root` for the hash of each path without scheme and host.
    elsewhere: HashMap<u64, Location>,
}

fn hash(hasher: &RandomState, folder: &str, name: &str) -> u64 {
    hasher.hash_one((Location::bare(folder), name))
}

impl Reachable {
    pub fn new(root: Location) -> Self {
        let (walk, hashes, hasher, folders, elsewhere) = Default::default();
        Self { root, walk, hashes, hasher, folders, elsewhere }
    }

    pub async fn extend(&mut self, table: &Table, activity: &Activity) -> Result<()> {
        let mut walk = std::mem::take(&mut self.walk);
        walk.more(table, self, activity).await?;
        self.walk = walk;
        Ok(())
    }

    /// Whether the table has a listed file, as far as is known now.
    pub fn test(&self) -> impl Fn(&Location) -> bool + Send + Sync + use<> {
        let (hashes, hasher) = (self.hashes.clone(), self.hasher.clone());
        move |listed| hashes.contains(&hash(&hasher, listed.folder(), listed.file_name()))
    }

    /// Stops at a file that the table may know under another scheme or host.
    pub fn check_no_twin(&self, listed: &Location) -> Result<()> {
        match self
            .elsewhere
            .get(&hash(&self.hasher, listed.folder(), listed.file_name()))
            .filter(|known| !known.shares_store_with(listed))
        {
            Some(known) => Err(Error::invalid(format!(
                "cannot tell whether {listed} is the table's file {known}, so no file is taken for an orphan"
            ))),
            None => Ok(()),
        }
    }
}

impl Visitor for Reachable {
    async fn visit(&mut self, files: Vec<Doomed>, storage: &dyn Storage) -> Result<()> {
        let hashes = Arc::make_mut(&mut self.hashes);
        for Doomed { location, .. } in files {
            let is_local = location.local_path().map(std::path::Path::is_absolute);
            if is_local == Some(false) && !location.as_str().contains("://") {
                return Err(Error::invalid(format!(
                    "the table names {location} by a relative path, so no file is taken for an orphan"
                )));
            }
            if is_local == Some(true) && !self.folders.contains_key(location.folder()) {
                let real = storage.resolve(&Location::new(location.folder())).await?;
                self.folders.insert(location.folder().into(), real.is_within(&self.root).then_some(real));
            }
            if let Some(Some(folder)) = self.folders.get(location.folder()) {
                hashes.insert(hash(&self.hasher, folder.as_str(), location.file_name()));
                continue;
            }
            // From outside, the file itself may be a link that leads in.
            let real = if is_local == Some(true) { storage.resolve(&location).await? } else { location };
            let hash = hash(&self.hasher, real.folder(), real.file_name());
            if real.is_inside(&self.root) {
                hashes.insert(hash);
            } else if real.bare_path().starts_with(self.root.bare_path()) {
                self.elsewhere.insert(hash, real);
            }
        }
        Ok(())
    }
}
