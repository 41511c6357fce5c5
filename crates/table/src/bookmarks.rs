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
use serde::{Deserialize, Serialize};

use crate::commit::{Append, Attempt, Operation};
use crate::expiry::ancestors;
use crate::write::{NewFile, Target};
use crate::{Activity, Error, Result, Table};

/// In summaries, and among the table's properties.
const KEY: &str = "bergsql.ingest.positions";
/// Of the property, and of one commit.
pub const MAX_BOOKMARKS: usize = 500;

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
    snapshot: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    entries: Vec<Entry>,
    /// No file that has dropped out of the entries was modified after this.
    forgotten: Option<i64>,
}

/// What one branch has loaded.
pub struct Bookmarks<'a> {
    table: &'a Table,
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
        let damaged =
            |cause| Error::invalid(format!("{KEY} of table {} cannot be read: {cause}", table.name()));
        let history = table
            .state
            .refs
            .get(branch)
            .map_or(Vec::new(), |head| ancestors(table.metadata(), head.snapshot_id));
        let mut summarised = HashMap::<String, Entry>::new();
        for snapshot in &history {
            let stated = snapshot.summary().additional_properties.get(KEY).map_or("[]", String::as_str);
            for bookmark in serde_json::from_str::<Vec<Bookmark>>(stated).map_err(damaged)? {
                let (bookmark, at) = (Bookmark { branch: branch.into(), ..bookmark }, stamp(snapshot));
                let entry = summarised.entry(bookmark.file.clone());
                entry
                    .or_insert(Entry { bookmark, first: at, last: at, snapshot: snapshot.snapshot_id() })
                    .first = at;
            }
        }
        let ledger = table
            .state
            .property(KEY)
            .map(serde_json::from_str)
            .transpose()
            .map_err(damaged)?
            .unwrap_or_default();
        Ok(Self { table, branch, oldest: history.last().copied(), summarised, ledger })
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
        let was_replaced = |entry: &Entry| {
            oldest.parent_snapshot_id().is_none()
                && self.table.metadata().snapshot_by_id(entry.snapshot).is_some()
        };
        let may_be_forgotten = self
            .ledger
            .forgotten
            .is_some_and(|forgotten| modified.is_none_or(|modified| modified <= forgotten));
        match (self.summarised.get(file), earlier.clone().find(|entry| entry.bookmark.branch == self.branch))
        {
            (Some(entry), _) => at(entry),
            (None, Some(entry)) if entry.last < stamp(oldest) && !was_replaced(entry) => at(entry),
            // The branch may have grown from another that had the file.
            _ if earlier.next().is_some() || may_be_forgotten => Standing::Unknown,
            _ => Standing::New,
        }
    }

    /// The branch's entries as they should be now.
    fn settled(&self) -> impl Iterator<Item = Entry> {
        let mut entries = self.summarised.clone();
        for old in self.ledger.entries.iter().filter(|entry| entry.bookmark.branch == self.branch) {
            match (entries.get_mut(&old.bookmark.file), self.standing(&old.bookmark.file, None)) {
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
pub(crate) fn settle(table: &Table) -> Result<Option<TableUpdate>> {
    let Ledger { entries: old, mut forgotten } = Bookmarks::on(table, "")?.ledger;
    let is_branch = |name: &String| table.state.refs.get(name).is_some_and(|reference| reference.is_branch());
    let mut entries = Vec::from_iter(old.into_iter().filter(|entry| !is_branch(&entry.bookmark.branch)));
    for branch in table.state.refs.keys().filter(|name| is_branch(name)) {
        entries.extend(Bookmarks::on(table, branch)?.settled());
    }
    entries
        .sort_by_cached_key(|entry| (entry.last, entry.bookmark.branch.clone(), entry.bookmark.file.clone()));
    for dropped in entries.drain(..entries.len().saturating_sub(MAX_BOOKMARKS)) {
        forgotten = forgotten.max(dropped.bookmark.modified.or(Some(i64::MAX)));
    }
    let ledger = serde_json::to_string(&Ledger { entries, forgotten })
        .map_err(|cause| Error::Internal(cause.to_string()))?;
    let is_new = table.state.property(KEY) != Some(&ledger);
    Ok(is_new.then(|| TableUpdate::SetProperties { updates: [(KEY.into(), ledger)].into() }))
}

/// For a table that may never have been ingested into. Maintenance does not stop for a damaged property,
/// since an ingest will.
pub(crate) fn settle_if_any(table: &Table) -> Option<TableUpdate> {
    table.state.property(KEY).and_then(|_| settle(table).ok()?)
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
