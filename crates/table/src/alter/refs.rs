//! Creating, replacing and dropping branches and tags.

use bergsql_catalog::Change;
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotReference, SnapshotRetention};

use crate::{Error, Result, Table, bookmarks};

#[derive(Debug, Clone)]
pub struct RefEdit {
    pub name: String,
    pub is_branch: bool,
    pub action: RefAction,
    /// What to do if the ref is there, and if it is not.
    pub if_present: Expectation,
    pub if_absent: Expectation,
}

#[derive(Debug, Clone)]
pub enum RefAction {
    /// What is `None` stays as the ref has it, and the snapshot is then that of `main`.
    Set {
        snapshot_id: Option<i64>,
        max_ref_age: Option<i64>,
        min_snapshots: Option<i32>,
        max_snapshot_age: Option<i64>,
    },
    Drop,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Expectation {
    Proceed,
    Skip,
    Fail,
}

impl RefEdit {
    /// Whether this makes a branch on a table that has no snapshot for it to start from.
    pub(super) fn needs_empty_snapshot(&self, table: &Table) -> bool {
        let from_main = matches!(self.action, RefAction::Set { snapshot_id: None, .. })
            && self.if_absent == Expectation::Proceed;
        self.is_branch
            && from_main
            && table.metadata().current_snapshot().is_none()
            && !table.state.refs.contains_key(&self.name)
    }

    pub(super) fn plan(&self, table: &Table) -> Result<Change> {
        let (name, before, kind) =
            (&self.name, table.state.refs.get(&self.name), if self.is_branch { "branch" } else { "tag" });
        match before.map_or(self.if_absent, |_| self.if_present) {
            Expectation::Skip => return Ok(Change::default()),
            Expectation::Fail if before.is_some() => {
                return Err(Error::invalid(format!("table {} has a ref named {name} already", table.name())));
            }
            Expectation::Proceed if before.is_none() => {}
            _ => drop(table.on_ref(name, Some(self.is_branch))?),
        }
        if name == MAIN_BRANCH && (!self.is_branch || matches!(self.action, RefAction::Drop)) {
            return Err(Error::invalid("main is the table itself: it cannot be dropped or be a tag"));
        }
        let update = match self.action {
            RefAction::Drop => TableUpdate::RemoveSnapshotRef { ref_name: name.clone() },
            RefAction::Set { snapshot_id, max_ref_age, min_snapshots, max_snapshot_age } => {
                let own = before
                    .map(|before| before.snapshot_id)
                    .filter(|_| table.metadata().current_snapshot().is_none());
                let snapshot_id = snapshot_id.or(table.metadata().current_snapshot_id()).or(own);
                let snapshot_id = snapshot_id.ok_or_else(|| {
                    Error::invalid(format!(
                        "table {} has no snapshot for {kind} {name} to point at",
                        table.name()
                    ))
                })?;
                let retention = match before.map(|before| &before.retention) {
                    Some(SnapshotRetention::Tag { max_ref_age_ms }) => {
                        SnapshotRetention::Tag { max_ref_age_ms: max_ref_age.or(*max_ref_age_ms) }
                    }
                    Some(SnapshotRetention::Branch {
                        min_snapshots_to_keep,
                        max_snapshot_age_ms,
                        max_ref_age_ms,
                    }) => SnapshotRetention::branch(
                        min_snapshots.or(*min_snapshots_to_keep),
                        max_snapshot_age.or(*max_snapshot_age_ms),
                        max_ref_age.or(*max_ref_age_ms),
                    ),
                    None if self.is_branch => {
                        SnapshotRetention::branch(min_snapshots, max_snapshot_age, max_ref_age)
                    }
                    None => SnapshotRetention::Tag { max_ref_age_ms: max_ref_age },
                };
                let reference =
                    SnapshotReference::new(table.find_snapshot(snapshot_id)?.snapshot_id(), retention);
                TableUpdate::SetSnapshotRef { ref_name: name.clone(), reference }
            }
        };
        bookmarks::follow(table, name, Change { updates: vec![update] })
    }
}
