//! Branches, tags and time travel: finding a version of a table, and moving a ref to one.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use iceberg::spec::{self, MAIN_BRANCH, Snapshot, SnapshotRef};

use crate::bookmarks;
use crate::commit::{Attempt, Edit, Operation, Producer};
use crate::expiry::{ancestors, instant};
use crate::manifest::{Entry, Status};
use crate::table::Version;
use crate::{Activity, Error, Result, Table};

const WAP_ID: &str = "wap.id";
const PUBLISHED_WAP_ID: &str = "published-wap-id";
const SOURCE_SNAPSHOT: &str = "source-snapshot-id";

impl Table {
    /// `is_branch` is `None` if either kind of ref will do.
    pub fn on_ref(&self, name: &str, is_branch: Option<bool>) -> Result<Self> {
        let kind = |is_branch| if is_branch { "branch" } else { "tag" };
        let version = match self.state.refs.get(name) {
            Some(found) if is_branch == Some(!found.is_branch()) => {
                return Err(Error::invalid(format!(
                    "{name} is a {} of {}, not a {}",
                    kind(found.is_branch()),
                    self.name(),
                    kind(!found.is_branch())
                )));
            }
            Some(found) if !found.is_branch() => Version::Snapshot(found.snapshot_id),
            None if name != MAIN_BRANCH || is_branch == Some(false) => {
                let problem = format!(
                    "table {} has no {} {name}",
                    self.name(),
                    is_branch.map_or("branch or tag", kind)
                );
                return Err(Error::invalid_with_hint(
                    problem,
                    format!("table_refs('{}') lists them", self.name()),
                ));
            }
            _ => Version::Branch(name.into()),
        };
        Ok(Self { version, ..self.clone() })
    }

    pub fn at_snapshot(&self, id: i64) -> Result<Self> {
        self.find_snapshot(id).map(|_| Self { version: Version::Snapshot(id), ..self.clone() })
    }

    /// As `main` was at `time`, in milliseconds since 1970.
    pub fn as_of(&self, time: i64) -> Result<Self> {
        let entry = self.metadata().history().iter().rfind(|entry| entry.timestamp_ms <= time);
        self.at_snapshot(entry.ok_or_else(|| self.nothing_before(time))?.snapshot_id)
    }

    /// The newest ancestor of the current snapshot that was committed by `time`.
    pub fn ancestor_at(&self, time: i64) -> Result<i64> {
        let found = self.history().into_iter().find(|snapshot| snapshot.timestamp_ms() <= time);
        found.map(Snapshot::snapshot_id).ok_or_else(|| self.nothing_before(time))
    }

    pub(crate) fn find_snapshot(&self, id: i64) -> Result<&SnapshotRef> {
        self.metadata().snapshot_by_id(id).ok_or_else(|| {
            let hint = format!("table_snapshots('{}') lists those that have not expired", self.name());
            Error::invalid_with_hint(format!("table {} has no snapshot {id}", self.name()), hint)
        })
    }

    fn nothing_before(&self, time: i64) -> Error {
        let hint = format!("table_history('{}') shows how far back it goes", self.name());
        Error::invalid_with_hint(
            format!("table {} has no snapshot as old as {}", self.name(), instant(time)),
            hint,
        )
    }

    pub(crate) fn history(&self) -> Vec<&Snapshot> {
        self.snapshot().map_or(Vec::new(), |head| ancestors(self.metadata(), head.snapshot_id()))
    }

    /// The head alone does not tell: a replayed transaction makes its snapshots again under the same ids,
    /// on top of whatever came meanwhile.
    pub(crate) fn has_history_of(&self, other: &Self) -> bool {
        let link = |snapshot: &Snapshot| (snapshot.snapshot_id(), snapshot.parent_snapshot_id());
        let (ours, theirs) = (self.history(), other.history());
        ours.is_empty() == theirs.is_empty() && ours.into_iter().zip(theirs).all(|(a, b)| link(a) == link(b))
    }

    /// For a branch that is about to be made.
    pub fn on_new_branch(&self, name: &str) -> Self {
        Self { version: Version::Branch(name.into()), ..self.clone() }
    }
}

/// A way to bring a branch to a snapshot.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Move {
    /// To an ancestor.
    Rollback,
    /// To a descendant.
    FastForward,
    Anywhere,
    /// To a child, or else to a new snapshot that appends the same files.
    CherryPick,
}

pub struct MoveBranch {
    how: Move,
    to: i64,
    /// Where the branch was when the user chose.
    from: Option<i64>,
    planned: Table,
    producer: Producer,
}

impl MoveBranch {
    pub fn new(table: &Table, how: Move, to: i64) -> Result<Self> {
        let (from, wanted, branch) =
            (table.snapshot().map(|head| head.snapshot_id()), table.find_snapshot(to)?, table.branch()?);
        let is_ancestor = table.history().iter().any(|snapshot| snapshot.snapshot_id() == to);
        let summary =
            |snapshot: &Snapshot, key: &str| snapshot.summary().additional_properties.get(key).cloned();
        // A job that was run twice stages two snapshots under one id, and only one may be published.
        let is_of_same_job = |snapshot: &Snapshot, key| {
            summary(wanted, WAP_ID).is_some_and(|id| summary(snapshot, key) == Some(id))
        };
        let is_picked = |snapshot: &&Snapshot| {
            summary(snapshot, SOURCE_SNAPSHOT) == Some(to.to_string())
                || is_of_same_job(snapshot, WAP_ID)
                || is_of_same_job(snapshot, PUBLISHED_WAP_ID)
        };
        let problem = match how {
            Move::Rollback if !is_ancestor => {
                let hint = format!(
                    "CALL system.set_current_snapshot('{}', {to}) goes to any snapshot",
                    table.name()
                );
                return Err(Error::invalid_with_hint(
                    format!("cannot roll back to snapshot {to}: it is not an ancestor of the current one"),
                    hint,
                ));
            }
            Move::FastForward
                if from.is_some_and(|from| {
                    ancestors(table.metadata(), to).iter().all(|older| older.snapshot_id() != from)
                }) =>
            {
                format!("cannot fast-forward {branch}: it has snapshots that are not ancestors of {to}")
            }
            Move::CherryPick if is_ancestor || table.history().iter().any(is_picked) => {
                format!("snapshot {to} is in {branch} already")
            }
            Move::CherryPick
                if wanted.parent_snapshot_id() != from
                    && wanted.summary().operation != spec::Operation::Append =>
            {
                format!(
                    "cannot cherry-pick snapshot {to}: it is not an append, and {branch} has moved on since it was made"
                )
            }
            _ => return Ok(Self { how, to, from, planned: table.clone(), producer: Producer::new() }),
        };
        Err(Error::invalid(problem))
    }

    /// Returns the snapshot that the branch is at afterwards.
    pub async fn commit(self, table: &Table, activity: &Arc<Activity>) -> Result<i64> {
        let after = if self.is_copied(table)? { self.producer.snapshot_id } else { self.to };
        table.submit(vec![table.step(self)], activity).await.map(|()| after)
    }

    fn is_copied(&self, table: &Table) -> Result<bool> {
        Ok(self.how == Move::CherryPick && table.find_snapshot(self.to)?.parent_snapshot_id() != self.from)
    }

    async fn append_again(&mut self, base: &Table) -> Result<Attempt> {
        let source = base.find_snapshot(self.to)?;
        let mut manifests = base.manifests_of(source).await?;
        manifests.retain(|manifest| manifest.snapshot_id == self.to);
        let (mut read, mut added) = (base.live_entries(manifests), Vec::new());
        while let Some((_, entries)) = read.try_next().await? {
            let own =
                entries.iter().filter(|entry| entry.status == Status::Added && entry.snapshot_id == self.to);
            added.extend(own.map(|entry| Entry::added(entry.file.clone(), None)));
        }
        let mut properties = HashMap::from([(SOURCE_SNAPSHOT.to_owned(), self.to.to_string())]);
        properties.extend(
            source
                .summary()
                .additional_properties
                .get(WAP_ID)
                .map(|id| (PUBLISHED_WAP_ID.into(), id.clone())),
        );
        properties.extend(
            source
                .summary()
                .additional_properties
                .get(bookmarks::KEY)
                .map(|places| (bookmarks::KEY.into(), places.clone())),
        );
        let attempt =
            self.producer.attempt(base, &Edit { added, properties, ..Edit::default() }, Vec::new()).await?;
        Ok(Attempt { change: bookmarks::follow(base, base.branch()?, attempt.change)?, ..attempt })
    }
}

#[async_trait]
impl Operation for MoveBranch {
    /// A commit that came in between is not undone unseen.
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        if !base.has_history_of(&self.planned) {
            return Err(Error::Conflict(format!(
                "another writer committed to branch {} meanwhile",
                base.branch()?
            )));
        }
        base.at_snapshot(self.to)?.check_has_required_values(base.schema()).await?;
        match self.is_copied(base)? {
            true => self.append_again(base).await.map(Some),
            false if self.from == Some(self.to) => Ok(None),
            false => Ok(Some(bookmarks::follow(base, base.branch()?, base.move_branch(self.to)?)?.into())),
        }
    }
}
