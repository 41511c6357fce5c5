//! The one place that deletes files. There are three kinds that it deletes, and three reasons why
//! that is safe:
//!
//! - [`Staging`]: files that this process made and that no commit can have published.
//! - [`Garbage`]: files that the metadata of a commit known to have landed cannot reach.
//! - Orphans, and the files of a dropped table: they have passed the guards in `orphans`.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use bergsql_catalog::TableState;
use bergsql_storage::{BULK_FILES, Listed, Location, Skip, Storage, Upload};
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::runtime::Handle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::import::REGISTERED_FROM;
use crate::manifest::Content;
use crate::{Activity, Environment, Error, Result, Table, Unit};

/// Each of many files.
const PARALLEL_DELETES: usize = 4;

/// Storage for files that are not committed yet. When it is dropped they are deleted, unless a
/// commit that names them has been sent and not refused.
#[derive(Debug)]
pub struct Staging {
    environment: Environment,
    created: Mutex<Vec<Location>>,
    may_be_published: AtomicBool,
    pub(crate) started_at: i64,
    /// The last owner may be a thread that only computes.
    runtime: Handle,
    /// Makes a shutdown wait for writers that are still winding down, and so for the clean-up.
    _busy: TaskTrackerToken,
}

impl Staging {
    pub fn new(environment: &Environment) -> Arc<Self> {
        let (started_at, _busy) = (environment.clock.now(), environment.background.token());
        Arc::new(Self {
            environment: environment.clone(),
            created: Mutex::default(),
            may_be_published: AtomicBool::new(false),
            started_at,
            runtime: Handle::current(),
            _busy,
        })
    }

    pub(crate) fn set_may_be_published(&self, may: bool) {
        self.may_be_published.store(may, Ordering::SeqCst);
    }

    pub(crate) fn created(&self) -> Vec<Location> {
        self.created.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let (files, storage) = (self.created(), self.environment.storage.clone());
        if files.is_empty() || self.may_be_published.load(Ordering::SeqCst) {
            return;
        }
        let clean_up = async move {
            for error in delete_all(&*storage, files, |_| {}).await.into_iter().filter_map(Result::err) {
                tracing::warn!("a file that was never committed is left behind: {error}");
            }
        };
        self.environment.background.spawn_on(clean_up, &self.runtime);
    }
}

#[async_trait]
impl Storage for Staging {
    async fn read(&self, location: &Location) -> bergsql_storage::Result<Bytes> {
        self.environment.storage.read(location).await
    }

    async fn read_ranges(
        &self,
        location: &Location,
        ranges: Vec<Range<u64>>,
    ) -> bergsql_storage::Result<Vec<Bytes>> {
        self.environment.storage.read_ranges(location, ranges).await
    }

    async fn size(&self, location: &Location) -> bergsql_storage::Result<Option<u64>> {
        self.environment.storage.size(location).await
    }

    async fn resolve(&self, location: &Location) -> bergsql_storage::Result<Location> {
        self.environment.storage.resolve(location).await
    }

    fn list(
        &self,
        folder: &Location,
        skip: Option<Skip>,
    ) -> BoxStream<'static, bergsql_storage::Result<Vec<Listed>>> {
        self.environment.storage.list(folder, skip)
    }

    /// Every name has a fresh uuid in it, so the file can be nobody else's.
    async fn create(&self, location: &Location) -> bergsql_storage::Result<Box<dyn Upload>> {
        self.created.lock().unwrap_or_else(PoisonError::into_inner).push(location.clone());
        self.environment.storage.create(location).await
    }

    async fn delete(&self, location: &Location) -> bergsql_storage::Result<bool> {
        Err(bergsql_storage::Error::new("delete", location, std::io::ErrorKind::Unsupported.into()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileKind {
    Data,
    PositionDeletes,
    EqualityDeletes,
    Manifest,
    ManifestList,
    Statistics,
    PartitionStatistics,
    Metadata,
    Orphan,
}

impl From<Content> for FileKind {
    fn from(content: Content) -> Self {
        match content {
            Content::Data => Self::Data,
            Content::PositionDeletes => Self::PositionDeletes,
            Content::EqualityDeletes => Self::EqualityDeletes,
        }
    }
}

impl FileKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data file",
            Self::PositionDeletes => "position delete file",
            Self::EqualityDeletes => "equality delete file",
            Self::Manifest => "manifest",
            Self::ManifestList => "manifest list",
            Self::Statistics => "statistics file",
            Self::PartitionStatistics => "partition statistics file",
            Self::Metadata => "metadata file",
            Self::Orphan => "orphan file",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Doomed {
    pub kind: FileKind,
    pub location: Location,
    pub size: u64,
}

/// Files that a change makes unreachable.
#[derive(Debug, Default)]
pub struct Garbage {
    pub files: Vec<Doomed>,
    /// The snapshots that were searched in full, and reach none of the files.
    pub(crate) cleared: HashSet<i64>,
}

#[derive(Debug, Default)]
pub struct Deleted {
    pub counts: BTreeMap<FileKind, u64>,
    pub bytes: u64,
}

impl Table {
    /// Refuses what would delete files of a table that may share them. `action` is such as "purge".
    pub fn check_owns_files(&self, action: &str) -> Result<()> {
        self.check_supported()?;
        let name = self.name();
        let (cause, remedy) = match self.properties().flag("gc.enabled")? {
            _ if self.state.property(REGISTERED_FROM).is_some() => {
                ("it was registered, so its files may belong to another catalog", "ADOPT")
            }
            Some(false) => (
                "gc.enabled is false, so its files may belong to another table",
                "SET TBLPROPERTIES ('gc.enabled' = 'true')",
            ),
            _ => return Ok(()),
        };
        Err(Error::invalid_with_hint(
            format!("cannot {action} {name}: {cause}"),
            format!("if they do not, run ALTER TABLE {name} {remedy}"),
        ))
    }
}

/// A file outside the table's own folders may belong to another table.
pub(crate) fn owner_test(table: &TableState) -> impl Fn(&Location) -> bool + use<> {
    let folders = table.folders();
    let is_adopted = table.property(REGISTERED_FROM).is_none();
    move |file| is_adopted && folders.iter().any(|folder| file.is_inside(folder))
}

/// Deletes `garbage`, and the old metadata files that the table does not want kept, once
/// `committed` has replaced `base`.
pub(crate) async fn collect(
    storage: &dyn Storage,
    base: &TableState,
    committed: &TableState,
    garbage: Garbage,
    deleted: &mut Deleted,
    activity: &Activity,
) -> Result<()> {
    let mut files = garbage.files;
    // A catalog may apply a change on top of a rival's. Then the search proves nothing.
    if !files.is_empty()
        && committed.metadata.snapshots().any(|snapshot| !garbage.cleared.contains(&snapshot.snapshot_id()))
    {
        activity.notice("no file was deleted, because another writer changed the table during the commit");
        files.clear();
    }
    if !files.is_empty() {
        activity.begin("deleting files", files.len() as u64, Unit::Files);
    }
    let owns = owner_test(committed);
    let (mut files, foreign): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| owns(&file.location));
    if let Some(first) = foreign.first() {
        let (count, example) = (foreign.len(), &first.location);
        activity.notice(format!("{count} unreachable files were left, because they are outside the table's folders, such as {example}"));
    }
    let is_expiry = !files.is_empty();
    files.extend(retired_metadata(base, committed).filter(|file| owns(&file.location)));

    match delete(storage, &files, deleted, activity).await {
        // An INSERT that reported failure here would be run again, and repeat its rows.
        Err(Error::CleanUp { first, .. }) if !is_expiry => {
            activity.notice(format!("an old metadata file is left behind: {first}"))
        }
        outcome => outcome?,
    }
    Ok(())
}

/// Goes on after a failure, and counts only the files that were there.
pub(crate) async fn delete(
    storage: &dyn Storage,
    files: &[Doomed],
    deleted: &mut Deleted,
    activity: &Activity,
) -> Result<()> {
    let (locations, mut failures) = (files.iter().map(|file| file.location.clone()).collect(), Vec::new());
    for (file, outcome) in
        files.iter().zip(delete_all(storage, locations, |done| activity.advance(done)).await)
    {
        match outcome {
            Ok(true) => deleted.count(file),
            Ok(false) => {}
            Err(error) => failures.push(error),
        }
    }
    let count = failures.len();
    failures.into_iter().next().map_or(Ok(()), |first| Err(Error::CleanUp { failures: count, first }))
}

impl Deleted {
    pub fn count(&mut self, file: &Doomed) {
        *self.counts.entry(file.kind).or_default() += 1;
        self.bytes += file.size;
    }
}

/// The metadata files that have just dropped out of the log.
fn retired_metadata<'a>(
    base: &'a TableState,
    committed: &'a TableState,
) -> impl Iterator<Item = Doomed> + 'a {
    let is = |key, value: &str| {
        committed.property(key).is_some_and(|stated| stated.trim().eq_ignore_ascii_case(value))
    };
    let wanted = is("write.metadata.delete-after-commit.enabled", "true");
    let log = |state: &'a TableState| state.metadata.metadata_log().iter().filter(move |_| wanted);
    let locations = move |state| log(state).map(|entry| Location::new(entry.metadata_file.as_str()));
    let kept: HashSet<Location> = locations(committed).chain(committed.metadata_location.clone()).collect();
    locations(base).filter(move |location| !kept.contains(location)).map(|location| Doomed {
        kind: FileKind::Metadata,
        location,
        size: 0,
    })
}

async fn delete_all(
    storage: &dyn Storage,
    files: Vec<Location>,
    advance: impl Fn(u64) + Sync,
) -> Vec<bergsql_storage::Result<bool>> {
    let advance = &advance;
    let delete = |files: Vec<Location>| async move {
        let outcomes = storage.delete_each(files).await;
        advance(outcomes.len() as u64);
        outcomes
    };
    stream::iter(files).chunks(BULK_FILES).map(delete).buffered(PARALLEL_DELETES).boxed().concat().await
}

#[cfg(test)]
mod tests {
    use bergsql_storage::LocalStorage;

    use super::*;
    use crate::SystemClock;

    #[tokio::test]
    async fn abandoned_files_go_even_when_a_plain_thread_lets_go_last() {
        let folder = tempfile::tempdir().unwrap();
        let environment = Environment {
            storage: Arc::new(LocalStorage),
            clock: Arc::new(SystemClock),
            memory: crate::Memory::new(1 << 20, folder.path().into()),
            background: Default::default(),
        };
        let staging = Staging::new(&environment);
        staging.write(&Location::of_path(&folder.path().join("f")).unwrap(), "x".into()).await.unwrap();
        std::thread::spawn(|| drop(staging)).join().unwrap();
        environment.background.close();
        environment.background.wait().await;
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
