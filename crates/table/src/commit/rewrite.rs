//! Commits new data files in place of others that hold the same rows.
//!
//! The new files take the sequence number that was planned at, so equality deletes that landed since
//! apply to them by themselves. Position deletes that landed since are carried over.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use bergsql_datafile::read::Input;
use bergsql_storage::Location;
use iceberg::spec;
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::{Attempt, Edit, Operation, Producer};
use crate::compaction::{Method, Rewritten};
use crate::deletes::Granularity;

use crate::manifest::{DataFile, Entry};
use crate::{Inventory, LiveFile, Result, Table};

pub(crate) struct Rewrite<'a> {
    planned: &'a Table,
    groups: &'a [Rewritten],
    merged_manifests: HashSet<Location>,
    producer: Producer,
    /// After a commit: for each group, whether it was in it.
    pub landed: Vec<bool>,
    pub dropped_delete_files: u64,
}

impl<'a> Rewrite<'a> {
    pub fn new(planned: &'a Table, groups: &'a [Rewritten], merged_manifests: HashSet<Location>) -> Self {
        Self {
            planned,
            groups,
            merged_manifests,
            producer: Producer::new(),
            landed: Vec::new(),
            dropped_delete_files: 0,
        }
    }

    /// After a rollback, deletes that were folded in may be gone from the table.
    fn descends_from_plan(&self, base: &Table) -> bool {
        let Some(id) = self.planned.snapshot().map(|planned| planned.snapshot_id()) else { return false };
        base.history()
            .iter()
            .any(|snapshot| snapshot.snapshot_id() == id || snapshot.parent_snapshot_id() == Some(id))
            && base.metadata().format_version() == self.planned.metadata().format_version()
            && base.check_takes_files_of(self.planned).is_ok()
    }
}

/// A row that changes partition would escape a delete in the old one, or fall to one in the new.
fn is_crossed(
    rewritten: &Rewritten,
    head: &Inventory,
    live: &HashMap<&Location, Vec<&LiveFile>>,
    since: i64,
) -> bool {
    let inputs = rewritten.group.inputs().filter_map(|input| live.get(&input.location)).flatten();
    let mut scopes = inputs
        .map(|file| file.file.scope())
        .chain(rewritten.files.iter().map(|file| (file.spec_id, file.partition.clone())));
    rewritten.group.method == Method::Repartition
        && scopes.any(|scope| head.deletes.has_equality_after(scope, since))
}

#[async_trait]
impl Operation for Rewrite<'_> {
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        let (head, is_sound) = (base.inventory().await?, self.descends_from_plan(base));
        let live = head.files.iter().into_group_map_by(|file| file.location());
        let sequence_number = self.planned.snapshot().map_or(0, |snapshot| snapshot.sequence_number());
        let merged = head
            .manifests
            .iter()
            .map(|(manifest, _)| &manifest.location)
            .filter(|location| self.merged_manifests.contains(location));
        let mut edit = Edit {
            operation: spec::Operation::Replace,
            merged: merged.cloned().collect(),
            ..Edit::default()
        };
        let (mut files, mut carried) = (Vec::new(), Vec::new());
        self.landed.clear();
        for rewritten in self.groups {
            let may_land = is_sound && !is_crossed(rewritten, &head, &live, sequence_number);
            let late = if may_land { late_deletes(rewritten, &head, &live).await? } else { None };
            let moved = late.and_then(|late| carry_over(rewritten, &late));
            self.landed.push(moved.is_some());
            let Some(moved) = moved else { continue };
            for (file, positions) in rewritten.files.iter().zip(moved) {
                let file = Arc::new(DataFile::from(file.clone()));
                carried.extend((!positions.is_empty()).then(|| (file.clone(), positions)));
                edit.added.push(Entry::added(file, Some(sequence_number)));
            }
            edit.removed.extend(rewritten.group.inputs().map(|input| (input.location.clone(), None)));
            files.push(rewritten.staging.clone());
        }
        let arrived = edit.added.iter().map(|entry| (entry.file.scope(), sequence_number)).collect_vec();
        let needless = head.needless_deletes(&edit.removed, &arrived);
        self.dropped_delete_files = needless.len() as u64;
        edit.removed.extend(needless.into_iter().map(|delete| delete.file.key()));
        if edit.removed.is_empty() && edit.merged.is_empty() {
            return Ok(None);
        }
        let deletes = base.staging();
        edit.added.extend(
            base.write_deletes(carried, Granularity::File, &deletes)
                .await?
                .into_iter()
                .map(|file| Entry::added(file, None)),
        );
        files.push(deletes);
        self.producer.attempt(base, &edit, files).await.map(Some)
    }
}

/// The positions that were deleted in each input since it was read. `None` if an input is not what it was.
async fn late_deletes(
    rewritten: &Rewritten,
    head: &Inventory,
    live: &HashMap<&Location, Vec<&LiveFile>>,
) -> Result<Option<HashMap<Location, RoaringTreemap>>> {
    let mut late = HashMap::new();
    // Other tools can add one file twice.
    for (location, members) in
        rewritten.group.members.iter().into_group_map_by(|member| &member.input.location)
    {
        let now = live.get(location).map_or(&[][..], Vec::as_slice);
        let was = members.iter().map(|member| (member.sequence_number, member.input.lineage));
        if !was.eq(now.iter().map(|file| (file.sequence_number, file.lineage()))) {
            return Ok(None);
        }
        for (member, file) in members.iter().zip(now) {
            let fresh = head.deleted_positions(file).await? - &member.input.deleted;
            if !fresh.is_empty() && (members.len() > 1 || late.insert(location.clone(), fresh).is_some()) {
                return Ok(None);
            }
        }
    }
    Ok(Some(late))
}

/// The places of `late` deletes in each new file. `None` if it is not known where the rows went.
fn carry_over(
    rewritten: &Rewritten,
    late: &HashMap<Location, RoaringTreemap>,
) -> Option<Vec<RoaringTreemap>> {
    let mut moved = vec![RoaringTreemap::new(); rewritten.files.len()];
    if late.is_empty() {
        return Some(moved);
    }
    let ends = rewritten.files.iter().scan(0, |end, file| {
        *end += file.written.rows;
        Some(*end)
    });
    let (ends, mut rows_before) = (ends.collect_vec(), 0);
    for span in rewritten.spans.as_ref()? {
        let input: &Input = &span.input;
        for position in late
            .get(&input.location)
            .into_iter()
            .flatten()
            .filter(|position| span.positions.contains(position))
        {
            let row = rows_before + input.live_rows_among(span.positions.start..position);
            let file = ends.partition_point(|&end| end <= row);
            moved.get_mut(file)?.insert(row - (ends[file] - rewritten.files[file].written.rows));
        }
        rows_before += input.live_rows_among(span.positions.clone());
    }
    let count =
        |bitmaps: &mut dyn Iterator<Item = &RoaringTreemap>| bitmaps.map(RoaringTreemap::len).sum::<u64>();
    (count(&mut moved.iter()) == count(&mut late.values())).then_some(moved)
}
