//! Files in a table's folders that the table does not know.
//!
//! The listing is streamed, the table's own files are held as hashes, and the orphans wait on disk. A
//! file is an orphan only if nothing reaches it, it is old, and no guard claims it.

mod guard;
mod purge;
mod reach;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bergsql_storage::{Listed, Location};
use futures::TryStreamExt;
use itertools::Itertools;

pub use guard::Neighbours;
pub use purge::Purge;

use crate::deletion::{self, Deleted, Doomed, FileKind};
use crate::expiry::instant;
use crate::spool::Spool;
use crate::{Activity, Error, Result, Table, Unit};
use guard::Guard;
use reach::Reachable;

pub const ORPHAN_AGE: &str = "maintenance.orphan-age-ms";
pub(crate) const ORPHAN_AGE_MS: u64 = 3 * DAY_MS;
const DAY_MS: u64 = 24 * 60 * 60 * 1000;
/// The table is loaded again before each batch of this many is deleted.
const BATCH_FILES: usize = 10_000;

#[derive(Debug, Default, Clone)]
pub struct Options {
    pub older_than: Option<i64>,
    pub location: Option<Location>,
    pub allow_recent: bool,
    pub allow_foreign_metadata: bool,
}

pub struct Orphans {
    table: Table,
    reachable: Reachable,
    guard: Guard,
    /// The size and location of each.
    found: Spool<1>,
    pub listed_files: u64,
}

impl Table {
    /// Checks all that can be checked without reading a file. Returns the folder and the cut-off.
    pub fn orphan_search(&self, options: &Options) -> Result<(Location, i64)> {
        self.check_owns_files("remove orphan files of")?;
        let (now, stated) = (self.environment.clock.now(), self.properties().whole(ORPHAN_AGE)?);
        let older_than =
            options.older_than.unwrap_or(now.saturating_sub_unsigned(stated.unwrap_or(ORPHAN_AGE_MS)));
        // `now()` was taken when the statement began, and is rounded up.
        if !options.allow_recent
            && older_than > (now + 1).saturating_sub_unsigned(DAY_MS.min(stated.unwrap_or(DAY_MS)))
        {
            return Err(Error::invalid_with_hint(
                format!(
                    "cannot remove orphan files as recent as {}: a write that is under way may own them",
                    instant(older_than)
                ),
                format!(
                    "choose a time at least 24 hours ago; if nothing is writing, add ALLOW_RECENT = true or lower table property '{ORPHAN_AGE}'"
                ),
            ));
        }
        let folder = options.location.clone().unwrap_or_else(|| self.state.location());
        if folder.local_path().is_some_and(|path| path.is_relative()) {
            return Err(Error::invalid(format!(
                "nothing is deleted from {folder}, because it is a relative location"
            )));
        }
        if !self.state.folders().iter().any(|own| folder.is_within(own)) {
            return Err(Error::invalid(format!(
                "{folder} is not in the location, the data path or the metadata path of {}",
                self.name()
            )));
        }
        Ok((folder, older_than))
    }

    pub async fn find_orphans(
        &self,
        options: &Options,
        neighbours: &Neighbours,
        activity: &Activity,
    ) -> Result<Orphans> {
        let ((folder, older_than), storage) = (self.orphan_search(options)?, &self.state.storage);
        let root = storage.resolve(&folder).await?;
        neighbours.check_apart(Some(self), &root)?;
        let mut reachable = Reachable::new(root.clone());
        reachable.extend(self, activity).await?;
        let (mut guard, mut found) = (
            Guard::new(self, &root, neighbours, options.allow_foreign_metadata),
            Spool::new(&self.environment.memory)?,
        );
        // Another table that shares the location shows by its metadata, wherever the search is.
        for folder in [self.state.location().join("metadata"), self.state.metadata_folder()].iter().unique() {
            if !storage.resolve(folder).await?.is_within(&root) {
                let mut pages = storage.list(folder, None);
                while let Some(page) = pages.try_next().await? {
                    guard.inspect(&page).await?;
                }
            }
        }
        let (known, listed) = (reachable.test(), Arc::new(AtomicU64::new(0)));
        let skip = {
            let listed = listed.clone();
            move |file: &Location| {
                listed.fetch_add(1, Relaxed);
                known(file)
            }
        };
        let (mut pages, mut listed_files) = (storage.list(&root, Some(Arc::new(skip))), 0);
        activity.begin("listing files", 0, Unit::Files);
        while let Some(page) = pages.try_next().await? {
            let count = listed.swap(0, Relaxed);
            listed_files += count;
            guard.inspect(&page).await?;
            for Listed { location, size, .. } in page
                .iter()
                .filter(|file| !file.is_link && file.modified.is_some_and(|time| time < older_than))
            {
                reachable.check_no_twin(location)?;
                found.push([*size], location.as_str().as_bytes())?;
            }
            activity.advance(count);
        }
        Ok(Orphans { table: self.clone(), reachable, guard, found, listed_files })
    }
}

impl Orphans {
    /// For a removal that has waited, while tables may have come.
    pub fn check_alone(&self, neighbours: &Neighbours) -> Result<()> {
        neighbours.check_apart(Some(&self.table), &self.guard.root)
    }

    pub fn batches(&mut self) -> Result<impl Iterator<Item = Result<Vec<Doomed>>> + Send + use<>> {
        let describe = |([size], path): ([u64; 1], Vec<u8>)| Doomed {
            kind: FileKind::Orphan,
            location: Location::new(String::from_utf8_lossy(&path)),
            size,
        };
        let guard = self.guard.clone();
        let mut orphans =
            self.found.records()?.map_ok(describe).filter_ok(move |file| !guard.claims(&file.location));
        let mut next = move || Ok(orphans.by_ref().take(BATCH_FILES).collect::<std::io::Result<Vec<_>>>()?);
        Ok(std::iter::from_fn(move || {
            next().map(|batch: Vec<_>| (!batch.is_empty()).then_some(batch)).transpose()
        }))
    }

    /// `each` is told of every batch that is about to go.
    pub async fn remove(
        mut self,
        mut each: impl FnMut(&[Doomed]) + Send,
        activity: &Arc<Activity>,
    ) -> Result<Deleted> {
        let mut deleted = Deleted::default();
        for batch in self.batches()? {
            // A commit since the search may have taken some in, as add_files does.
            self.table = self.table.reload().await?;
            self.table.check_owns_files("remove orphan files of")?;
            self.reachable.extend(&self.table, &Activity::default()).await?;
            let mut batch = batch?;
            let known = self.reachable.test();
            batch.retain(|file| !known(&file.location));
            batch.iter().try_for_each(|file| self.reachable.check_no_twin(&file.location))?;
            activity.begin("deleting files", batch.len() as u64, Unit::Files);
            each(&batch);
            deletion::delete(&*self.table.state.storage, &batch, &mut deleted, activity).await?;
        }
        Ok(deleted)
    }
}
