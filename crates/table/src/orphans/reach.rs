//! Every file that a table's metadata names, in a few bytes each.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;

use bergsql_storage::{Location, Storage};
use foldhash::quality::RandomState;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::deletion::{Doomed, FileKind};
use crate::expiry::{listed_manifests, live_entries, own_files};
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
        let (metadata, storage) = (table.metadata(), &*table.environment.storage);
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
    hashes: HashSet<u64, RandomState>,
    hasher: RandomState,
    /// Each local folder as it is spelt, and as it really is.
    folders: HashMap<String, Location>,
    /// One file outside `root` for the hash of each path without scheme and host.
    elsewhere: HashMap<u64, Location>,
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

    fn hash(&self, folder: &str, name: &str) -> u64 {
        self.hasher.hash_one((Location::bare(folder), name))
    }

    pub fn has(&self, listed: &Location) -> bool {
        self.hashes.contains(&self.hash(listed.folder(), listed.file_name()))
    }

    /// Stops at a file that the table may know under another scheme or host.
    pub fn check_no_twin(&self, listed: &Location) -> Result<()> {
        match self
            .elsewhere
            .get(&self.hash(listed.folder(), listed.file_name()))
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
        for Doomed { location, .. } in files {
            let is_local = location.local_path().map(std::path::Path::is_absolute);
            if is_local == Some(false) && !location.as_str().contains("://") {
                return Err(Error::invalid(format!(
                    "the table names {location} by a relative path, so no file is taken for an orphan"
                )));
            }
            if is_local == Some(true) && !self.folders.contains_key(location.folder()) {
                self.folders.insert(
                    location.folder().into(),
                    storage.resolve(&Location::new(location.folder())).await?,
                );
            }
            let real_folder =
                self.folders.get(location.folder()).filter(|folder| folder.is_within(&self.root));
            if let Some(folder) = real_folder {
                self.hashes.insert(self.hash(folder.as_str(), location.file_name()));
                continue;
            }
            // From outside, the file itself may be a link that leads in.
            let real = if is_local == Some(true) { storage.resolve(&location).await? } else { location };
            let hash = self.hash(real.folder(), real.file_name());
            if real.is_inside(&self.root) {
                self.hashes.insert(hash);
            } else if real.bare_path().starts_with(self.root.bare_path()) {
                self.elsewhere.insert(hash, real);
            }
        }
        Ok(())
    }
}
