//! The one place that deletes files. There are three kinds that it deletes, and three reasons why
//! that is safe:
//!
//! - [`Staging`](crate::Staging): files that this process made and that no commit can have published.
//! - [`Garbage`]: files that the metadata of a commit known to have landed cannot reach.
//! - Orphans, and the files of a dropped table: they have passed the guards in `orphans`.

use std::collections::{BTreeMap, HashSet};

use bergsql_catalog::TableState;
use bergsql_storage::{Location, Storage};
use futures::future::OptionFuture;
use futures::stream::{self, StreamExt};

use crate::import::REGISTERED_FROM;
use crate::manifest::Content;
use crate::{Activity, Error, Result, Table, Unit};

/// As many as S3 takes in one request.
const BULK_FILES: usize = 1000;
const PARALLEL_DELETES: usize = 4;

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
        if self.state.is_in_nessie() {
            return Err(Error::invalid_with_hint(
                format!("cannot {action} {name}: other Nessie branches and tags may share its files"),
                "Nessie's own garbage collector sees them all",
            ));
        }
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
    let is_adopted = table.property(REGISTERED_FROM).is_none() && !table.is_in_nessie();
    move |file| is_adopted && folders.iter().any(|folder| file.is_inside(folder))
}

/// Deletes `garbage`, and the old metadata files that the table does not want kept, once
/// `committed` has replaced `base`.
pub(crate) async fn collect(
    base: &TableState,
    committed: &TableState,
    garbage: Garbage,
    deleted: &mut Deleted,
    activity: &Activity,
) -> Result<()> {
    let mut files = garbage.files;
    if !files.is_empty()
        && let Some(rival) = rival_change(base, committed, &garbage.cleared).await
    {
        activity.notice(format!("no file was deleted, because {rival} during the commit"));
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

    match delete(&*base.storage, &files, deleted, activity).await {
        // An INSERT that reported failure here would be run again, and repeat its rows.
        Err(Error::CleanUp { first, .. }) if !is_expiry => {
            activity.notice(format!("an old metadata file is left behind: {first}"))
        }
        outcome => outcome?,
    }
    Ok(())
}

/// A REST catalog may apply a change on top of a rival's. Then the search for garbage proves nothing.
async fn rival_change(base: &TableState, committed: &TableState, cleared: &HashSet<i64>) -> Option<String> {
    let replaced =
        committed.metadata.metadata_log().last().map(|entry| Location::new(entry.metadata_file.as_str()));
    let replaced = replaced.filter(|location| base.metadata_location.as_ref() != Some(location));
    if replaced.is_none()
        && committed.metadata.snapshots().all(|snapshot| cleared.contains(&snapshot.snapshot_id()))
    {
        return None;
    }
    // The server drops a ref along with the snapshot that it points at, and says nothing.
    let before =
        OptionFuture::from(replaced.map(|location| TableState::read(&base.name, location, &base.storage)))
            .await;
    let refs = before.and_then(Result::ok).map(|before| before.refs).unwrap_or_default();
    Some(
        match refs
            .iter()
            .find(|(name, _)| !base.refs.contains_key(*name) && !committed.refs.contains_key(*name))
        {
            Some((name, lost)) => {
                format!(
                    "the catalog dropped {name}, a branch or tag that another writer put on snapshot {}",
                    lost.snapshot_id
                )
            }
            None => "another writer changed the table".into(),
        },
    )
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

pub(crate) async fn delete_all(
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
