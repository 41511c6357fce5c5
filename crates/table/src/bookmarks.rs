//! How far each file has been ingested into each branch.
//!
//! A snapshot's summary has the places that its commit reached, so the rows and their position land together,
//! and a rollback takes both away. Summaries expire, so a table property keeps the latest places too. It is
//! believed only about the time before the branch's oldest snapshot.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use bergsql_catalog::Change;
use iceberg::TableUpdate;
use iceberg::spec::Snapshot;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::commit::{Append, Attempt, Operation};
use crate::expiry::ancestors;
use crate::write::{NewFile, Target};
use crate::{Activity, Error, Result, Table};

/// In summaries, and among the table's properties.
pub(crate) const KEY: &str = "bergsql.ingest.positions";
/// Of the property, and of one commit.
pub const MAX_BOOKMARKS: usize = 500;
const MAX_DROPPED: usize = 2000;
const MAX_CHANGES: usize = 32;

/// How much of a file has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// Bytes of text, or rows of Parquet.
    pub offset: u64,
    /// Of those bytes, or of the Parquet footer.
    pub digest: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bookmark {
    pub branch: String,
    pub file: String,
    /// The file's, in milliseconds since 1970.
    pub modified: Option<i64>,
    /// `None` once it cannot be proved.
    pub place: Option<Place>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Standing {
    New,
    At(Place),
    Unknown,
}

/// Orders the snapshots of a table. Version 1 has only the time.
type Stamp = (i64, i64);

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    bookmark: Bookmark,
    /// Of the commits that loaded the file.
    first: Stamp,
    last: Stamp,
}

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    entries: Vec<Entry>,
    /// Checksums of the paths that have dropped out of the entries, the latest last.
    dropped: Vec<u32>,
    /// For when those are too many: no dropped file that was first loaded then was modified later than that.
    latest_changes: Vec<(Stamp, i64)>,
}

impl Ledger {
    fn of(table: &Table) -> Result<Self> {
        Ok(table
            .state
            .property(KEY)
            .map(serde_json::from_str)
            .transpose()
            .map_err(|cause| damaged(table, cause))?
            .unwrap_or_default())
    }

    /// `None` if the table has it so already.
    fn update(&self, table: &Table) -> Result<Option<TableUpdate>> {
        let text = serde_json::to_string(self).map_err(|cause| Error::Internal(cause.to_string()))?;
        Ok((table.state.property(KEY) != Some(&text))
            .then(|| TableUpdate::SetProperties { updates: [(KEY.into(), text)].into() }))
    }

    fn may_have_dropped(&self, file: &str, modified: Option<i64>, oldest: Stamp) -> bool {
        let covers = |(first, latest): &(Stamp, i64)| {
            *first < oldest && modified.is_none_or(|modified| modified <= *latest)
        };
        self.dropped.contains(&crc32fast::hash(file.as_bytes()))
            || (self.dropped.len() == MAX_DROPPED && self.latest_changes.iter().any(covers))
    }

    fn drop_oldest(&mut self) {
        self.entries.sort_by_cached_key(|entry| {
            (entry.last, entry.bookmark.branch.clone(), entry.bookmark.file.clone())
        });
        let mut changes = BTreeMap::from_iter(self.latest_changes.drain(..));
        for Entry { bookmark, first, .. } in
            self.entries.drain(..self.entries.len().saturating_sub(MAX_BOOKMARKS))
        {
            self.dropped.push(crc32fast::hash(bookmark.file.as_bytes()));
            let latest = changes.entry(first).or_insert(i64::MIN);
            *latest = bookmark.modified.unwrap_or(i64::MAX).max(*latest);
        }
        self.dropped = self.dropped.iter().rev().unique().take(MAX_DROPPED).copied().collect();
        self.dropped.reverse();
        self.latest_changes = changes.into_iter().collect();
        let merged = self.latest_changes.drain(..self.latest_changes.len().saturating_sub(MAX_CHANGES));
        let merged = merged.reduce(|(first, latest), (_, other)| (first, latest.max(other)));
        self.latest_changes.splice(..0, merged);
    }
}

fn damaged(table: &Table, cause: serde_json::Error) -> Error {
    Error::invalid(format!("{KEY} of table {} cannot be read: {cause}", table.name()))
}

/// What one branch has loaded.
pub struct Bookmarks<'a> {
    branch: &'a str,
    oldest: Option<&'a Snapshot>,
    summarised: HashMap<String, Entry>,
    ledger: Ledger,
}

fn stamp(snapshot: &Snapshot) -> Stamp {
    (snapshot.sequence_number(), snapshot.timestamp_ms())
}

impl<'a> Bookmarks<'a> {
    pub fn of(table: &'a Table) -> Result<Self> {
        Self::on(table, table.branch()?)
    }

    fn on(table: &'a Table, branch: &'a str) -> Result<Self> {
        let history = table
            .state
            .refs
            .get(branch)
            .map_or(Vec::new(), |head| ancestors(table.metadata(), head.snapshot_id));
        let mut summarised = HashMap::<String, Entry>::new();
        for snapshot in &history {
            let stated = snapshot.summary().additional_properties.get(KEY).map_or("[]", String::as_str);
            for bookmark in
                serde_json::from_str::<Vec<Bookmark>>(stated).map_err(|cause| damaged(table, cause))?
            {
                let (bookmark, at) = (Bookmark { branch: branch.into(), ..bookmark }, stamp(snapshot));
                let entry = summarised.entry(bookmark.file.clone());
                entry.or_insert(Entry { bookmark, first: at, last: at }).first = at;
            }
        }
        Ok(Self { branch, oldest: history.last().copied(), summarised, ledger: Ledger::of(table)? })
    }

    pub fn standing(&self, file: &str, modified: Option<i64>) -> Standing {
        let at = |entry: &Entry| entry.bookmark.place.map_or(Standing::Unknown, Standing::At);
        let Some(oldest) = self.oldest else { return Standing::New };
        // Commits since the oldest snapshot would be among the summaries, had they not been rolled back.
        let mut earlier = self
            .ledger
            .entries
            .iter()
            .filter(|entry| entry.bookmark.file == file && entry.first < stamp(oldest));
        // A history that begins anew is that of a table which was replaced.
        let goes_back = oldest.parent_snapshot_id().is_some();
        match (self.summarised.get(file), earlier.clone().find(|entry| entry.bookmark.branch == self.branch))
        {
            (Some(entry), _) => at(entry),
            (None, Some(entry)) if entry.last < stamp(oldest) && goes_back => at(entry),
            // The branch may have grown from another that had the file.
            _ if earlier.next().is_some() || self.ledger.may_have_dropped(file, modified, stamp(oldest)) => {
                Standing::Unknown
            }
            _ => Standing::New,
        }
    }

    /// The branch's entries as they should be now.
    fn settled(&self) -> impl Iterator<Item = Entry> {
        let mut entries = self.summarised.clone();
        for old in self.ledger.entries.iter().filter(|entry| entry.bookmark.branch == self.branch) {
            match (
                entries.get_mut(&old.bookmark.file),
                self.standing(&old.bookmark.file, old.bookmark.modified),
            ) {
                (Some(entry), _) if self.oldest.is_some_and(|oldest| old.first < stamp(oldest)) => {
                    entry.first = old.first
                }
                (Some(_), _) | (None, Standing::New) => {}
                (None, standing) => {
                    let bookmark = Bookmark {
                        place: old.bookmark.place.filter(|_| standing != Standing::Unknown),
                        ..old.bookmark.clone()
                    };
                    entries.insert(bookmark.file.clone(), Entry { bookmark, ..*old });
                }
            }
        }
        entries.into_values()
    }
}

/// Brings the property into line with the summaries. That must happen before any of them expire.
fn settle(table: &Table) -> Result<Option<TableUpdate>> {
    let is_branch = |name: &String| table.state.refs.get(name).is_some_and(|reference| reference.is_branch());
    let mut ledger = Ledger::of(table)?;
    ledger.entries.retain(|entry| !is_branch(&entry.bookmark.branch));
    for branch in table.state.refs.keys().filter(|name| is_branch(name)) {
        ledger.entries.extend(Bookmarks::on(table, branch)?.settled());
    }
    ledger.drop_oldest();
    ledger.update(table)
}

/// For a table that may never have been ingested into. Other work does not stop for a damaged property,
/// since an ingest will.
pub(crate) fn settle_if_any(table: &Table) -> Option<TableUpdate> {
    table.state.property(KEY).and_then(|_| settle(table).ok()?)
}

/// Adds to a `change` that moves `branch`. On another line of history, what was known of it no longer holds.
pub(crate) fn follow(before: &Table, branch: &str, mut change: Change) -> Result<Change> {
    let Some(mut ledger) = before.state.property(KEY).and_then(|_| Ledger::of(before).ok()) else {
        return Ok(change);
    };
    let oldest = |table: &Table| Some(Bookmarks::on(table, branch).ok()?.oldest?.snapshot_id());
    let after = before.after(change.clone())?;
    if oldest(before) == oldest(&after) {
        change.updates.extend(settle_if_any(&after));
    } else {
        ledger
            .entries
            .iter_mut()
            .filter(|entry| entry.bookmark.branch == branch)
            .for_each(|entry| entry.bookmark.place = None);
        change.updates.extend(ledger.update(&after)?);
    }
    Ok(change)
}

/// Each file with what the table is expected to say of it, and where the commit takes it.
pub type Advances = BTreeMap<String, (Standing, Option<i64>, Place)>;

struct Recheck(Advances);

#[async_trait]
impl Operation for Recheck {
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        let bookmarks = Bookmarks::of(base)?;
        let has_moved =
            |(file, (expected, modified, _)): &(&String, &(Standing, Option<i64>, Place))| match bookmarks
                .standing(file, *modified)
            {
                // A long run pushes entries out, and so comes to doubt the files that it has yet to start.
                Standing::Unknown if *expected == Standing::New => false,
                now => now != *expected,
            };
        match self.0.iter().find(has_moved) {
            Some((file, _)) => Err(Error::Conflict(format!(
                "another ingest, or a rollback, has moved the position in {file}"
            ))),
            None => Ok(None),
        }
    }
}

struct Settle;

#[async_trait]
impl Operation for Settle {
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        Ok(settle(base)?.map(|update| Change { updates: vec![update] }.into()))
    }
}

impl Target {
    /// Adds `files` to `base`, which may be newer than the table that they were written for.
    pub async fn append_marked(
        &self,
        base: &Table,
        files: Vec<NewFile>,
        advances: Advances,
        activity: &Arc<Activity>,
    ) -> Result<()> {
        let (mut append, branch) = (Append::new(&self.table, files, self.staging.clone()), base.branch()?);
        if advances.is_empty() {
            return base.submit(vec![base.step(append)], activity).await;
        }
        let mark = |(file, (_, modified, place)): (&String, &(_, _, Place))| Bookmark {
            branch: branch.into(),
            file: file.clone(),
            modified: *modified,
            place: Some(*place),
        };
        let marks = serde_json::to_string(&Vec::from_iter(advances.iter().map(mark)));
        append.summarise(KEY, marks.map_err(|cause| Error::Internal(cause.to_string()))?);
        base.submit(vec![base.step(Recheck(advances)), base.step(append), base.step(Settle)], activity).await
    }
}
