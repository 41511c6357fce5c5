//! Row-level changes. The addresses of the rows that go, and the files of those that come, come in;
//! one snapshot goes out, copy-on-write or merge-on-read as the table says.

use std::collections::HashSet;
use std::sync::Arc;

use bergsql_datafile::read::Input;
use bergsql_datafile::{SizeRange, pool};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{FormatVersion, Operation};
use itertools::Itertools;
use roaring::RoaringTreemap;

pub use crate::commit::Reads;
use crate::commit::{Delta, Edit, Producer};
use crate::deletes::{Granularity, Resolver};
use crate::manifest::{DataFile, Entry};
use crate::write::{NewFile, Run, Target};
use crate::{Activity, Error, Inventory, LiveFile, Result, Staging, Table, Unit};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Command {
    Delete,
    Update,
    Merge,
}

/// How a table wants one command carried out.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub merges_on_read: bool,
    pub is_serializable: bool,
}

impl Table {
    pub fn rules(&self, command: Command) -> Result<Rules> {
        let command = format!("{command:?}").to_lowercase();
        let choose = |setting: &str, expected, [no, yes]: [&str; 2]| {
            let read = |text: &str| (text == yes || text == no).then_some(text == yes);
            self.properties().parse(&format!("write.{command}.{setting}"), expected, read)
        };
        let merges_on_read =
            choose("mode", "copy-on-write or merge-on-read", ["copy-on-write", "merge-on-read"])?;
        let is_serializable =
            choose("isolation-level", "serializable or snapshot", ["snapshot", "serializable"])?;
        Ok(Rules {
            // Version 1 has no delete files.
            merges_on_read: merges_on_read == Some(true)
                && self.metadata().format_version() != FormatVersion::V1,
            is_serializable: is_serializable.unwrap_or(true),
        })
    }
}

pub struct RowChanges {
    pub inventory: Arc<Inventory>,
    pub merges_on_read: bool,
    pub reads: Reads,
    /// Files whose every row goes. They are never opened.
    pub whole_files: Vec<LiveFile>,
    pub addresses: RoaringTreemap,
    pub new_files: Vec<NewFile>,
    /// What `new_files` were written through.
    pub staging: Arc<Staging>,
}

impl RowChanges {
    /// Removes every file, or with `dynamic` those in the partitions of `new_files`.
    pub async fn overwrite(
        table: &Table,
        new_files: Vec<NewFile>,
        staging: Arc<Staging>,
        dynamic: bool,
    ) -> Result<Self> {
        let inventory = table.inventory().await?;
        let scopes: HashSet<_> =
            new_files.iter().map(|file| (file.spec_id, file.partition.clone())).collect();
        let reads = if dynamic { Reads::Partitions(scopes) } else { Reads::Matching(None) };
        let whole_files = reads.files(&inventory).into_iter().cloned().collect_vec();
        if dynamic
            && whole_files
                .iter()
                .any(|file| file.file.spec_id != table.metadata().default_partition_spec_id())
        {
            return Err(Error::invalid_with_hint(
                format!(
                    "cannot overwrite partitions of {} dynamically: some files have an old partition spec",
                    table.name()
                ),
                format!(
                    "run OPTIMIZE TABLE {} (REWRITE_OLD_SPECS = true) first, or name the partitions with PARTITION (...)",
                    table.name()
                ),
            ));
        }
        Ok(Self {
            inventory,
            merges_on_read: false,
            reads,
            whole_files,
            addresses: RoaringTreemap::new(),
            new_files,
            staging,
        })
    }

    pub async fn commit(self, activity: &Arc<Activity>) -> Result<()> {
        let (inventory, partial) = (&self.inventory, self.inventory.positions(&self.addresses)?);
        let files = partial.iter().map(|(file, _)| *file).collect_vec();
        let touched: HashSet<_> =
            files.iter().copied().chain(&self.whole_files).map(|file| file.location().clone()).collect();
        let mut edit = Edit {
            removed: self.whole_files.iter().map(|file| file.file.key()).collect(),
            ..Edit::default()
        };
        let mut survivors = Vec::new();
        for ((file, fresh), before) in partial.into_iter().zip(Resolver::all(inventory, &files).await?) {
            let deleted = before | &fresh;
            match deleted.len() < file.rows() {
                true => survivors.push((file, fresh, deleted)),
                false => drop(edit.removed.insert(file.file.key())),
            }
        }
        let mut new_files = self.new_files;
        let mut deletes = Vec::new();
        if self.merges_on_read {
            deletes = write_deletes(
                inventory,
                survivors.into_iter().map(|(file, fresh, _)| (file, fresh)).collect(),
                &mut edit,
                &self.staging,
            )
            .await?;
        } else if !survivors.is_empty() {
            edit.removed.extend(survivors.iter().map(|(file, ..)| file.file.key()));
            let survivors = survivors.into_iter().map(|(file, _, deleted)| (file, deleted)).collect();
            new_files.extend(copy(&inventory.table, survivors, &self.staging, activity).await?);
        }
        edit.operation = match (touched.is_empty(), new_files.is_empty()) {
            (true, true) => return Ok(()),
            (true, false) => Operation::Append,
            (false, true) => Operation::Delete,
            (false, false) => Operation::Overwrite,
        };
        edit.added = new_files
            .into_iter()
            .map(DataFile::from)
            .chain(deletes)
            .map(|file| Entry::added(file, None))
            .collect();
        let delta = Delta {
            planned: inventory.clone(),
            touched,
            reads: self.reads,
            edit,
            files: self.staging,
            producer: Producer::new(),
        };
        inventory.table.submit(vec![inventory.table.step(delta)], activity).await
    }
}

impl Inventory {
    /// The files that `addresses` lie in, each with the positions in it.
    fn positions(&self, addresses: &RoaringTreemap) -> Result<Vec<(&LiveFile, RoaringTreemap)>> {
        let (mut addresses, mut found) = (addresses.iter().peekable(), Vec::new());
        for file in &self.files {
            let inside = addresses.peeking_take_while(|address| address - file.first_address < file.rows());
            let positions =
                RoaringTreemap::from_sorted_iter(inside.map(|address| address - file.first_address))
                    .unwrap_or_default();
            found.extend((!positions.is_empty()).then_some((file, positions)));
        }
        // A delete or a removal names a file, and so would hit both of its listings.
        let twice: HashSet<_> = self.files.iter().map(LiveFile::location).duplicates().collect();
        match found.iter().find(|(file, _)| twice.contains(file.location())) {
            Some((file, _)) => Err(Error::invalid_with_hint(
                format!(
                    "data file {} is in the table twice, so single rows of it cannot be changed",
                    file.location()
                ),
                format!("CHECK TABLE {} gives the remedy", self.table.name()),
            )),
            None => Ok(found),
        }
    }
}

/// A delete file for one data file takes in the earlier ones, which go in `edit`'s removals.
async fn write_deletes(
    inventory: &Inventory,
    deleted: Vec<(&LiveFile, RoaringTreemap)>,
    edit: &mut Edit,
    staging: &Arc<Staging>,
) -> Result<Vec<DataFile>> {
    let (granularity, mut complete) = (inventory.table.granularity()?, Vec::new());
    for (file, mut positions) in deleted {
        if granularity == Granularity::File {
            positions |= inventory.deleted_positions(file).await?;
            edit.removed.extend(inventory.deletes.own(file).iter().map(|delete| delete.file.key()));
        }
        complete.push((file.file.clone(), positions));
    }
    inventory.table.write_deletes(complete, granularity, staging).await
}

/// Writes each file again without its deleted rows, by page merge. It keeps its spec and partition.
async fn copy(
    table: &Table,
    files: Vec<(&LiveFile, RoaringTreemap)>,
    staging: &Arc<Staging>,
    activity: &Activity,
) -> Result<Vec<NewFile>> {
    let sizes = SizeRange::around(table.target_file_size()?);
    let target = Target { staging: staging.clone(), ..table.target(sizes, true)? };
    activity.begin("rewriting", files.iter().map(|(file, _)| file.size()).sum(), Unit::Bytes);
    let compactor =
        target.compactor(files.iter().map(|(file, _)| file.rows()).sum(), Arc::new(activity.tally()));
    // A file that is in some order stays in it only if it is not joined with others.
    let has_order =
        |file: &LiveFile| file.file.sort_order_id.is_some_and(|id| id != 0) || Run::in_name(file).is_some();
    let groups = files
        .into_iter()
        .into_group_map_by(|(file, _)| (file.file.scope(), has_order(file).then_some(file.first_address)));
    let mut jobs = Vec::new();
    for group in groups.into_values() {
        let first = group[0].0;
        let target = Target { partitioning: first.partitioning.clone(), ..target.clone() };
        let (partition, sort_order_id, run) =
            (first.partition().clone(), first.file.sort_order_id, Run::in_name(first));
        let input =
            |(file, deleted): (&LiveFile, _)| file.input().map(|input| Arc::new(Input { deleted, ..input }));
        let (inputs, compactor): (Vec<_>, _) =
            (group.into_iter().map(input).try_collect()?, compactor.clone());
        jobs.push(async move {
            let (files, _) = target.merge(compactor, inputs, &partition, run).await?;
            Result::<Vec<_>>::Ok(files.into_iter().map(|file| NewFile { sort_order_id, ..file }).collect())
        });
    }
    let run = |job| async { pool::spawn(job).await? };
    stream::iter(jobs).map(run).buffer_unordered(table.partitions_at_once()).boxed().try_concat().await
}
