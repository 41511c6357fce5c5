//! REWRITE DELETES: fewer position delete files, without the deletes of data files that are gone.
//!
//! Equality deletes are only dropped, never merged or turned into positions. Merging would change which
//! files they apply to, and another engine's compaction that is under way relies on their staying.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::Operation;
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::{Files, Retired};
use crate::commit::{Delta, Edit, Producer, Reads};
use crate::deletes::Granularity;
use crate::manifest::{DataFile, Entry, FileKey, PARALLEL_READS};
use crate::scan::FileFilter;
use crate::{Activity, Inventory, LiveFile, Result, Table};

pub struct DeletePlan {
    inventory: Arc<Inventory>,
    /// Those that go, each with whether it is rewritten and not just dropped.
    pub retired: Vec<(Retired, bool)>,
    removed: HashSet<FileKey>,
    /// Data files, and all their deleted positions.
    kept: Vec<(Arc<DataFile>, RoaringTreemap)>,
    /// The highest among those rewritten.
    sequence_number: i64,
}

impl DeletePlan {
    /// `filter` picks partitions, and those with fewer than `min_files` position delete files are left. With
    /// `rewrite_all` each such file is written again, however few there are.
    pub async fn new(
        table: &Table,
        filter: Option<&dyn FileFilter>,
        rewrite_all: bool,
        min_files: u64,
    ) -> Result<Self> {
        let (inventory, granularity) = (table.inventory().await?, table.granularity()?);
        let scopes: HashSet<_> = inventory.matching(filter).iter().map(|file| file.file.scope()).collect();
        let files = inventory.files.iter().filter(|file| scopes.contains(&file.file.scope())).collect_vec();
        let read = stream::iter(0..files.len()).map(|at| inventory.deleted_positions(files[at]));
        let positions: Vec<_> = read.buffered(PARALLEL_READS).boxed().try_collect().await?;
        let needless = inventory.needless_deletes(&HashSet::new(), &[]);
        let (mut rewritten, mut kept) = (Vec::new(), Vec::new());
        for partition in
            files.into_iter().zip(positions).into_group_map_by(|(file, _)| file.file.scope()).into_values()
        {
            let live: HashSet<_> = partition.iter().map(|(file, _)| file.location()).collect();
            let targets = |delete: &LiveFile| table.cache.positions.known(&delete.file).unwrap_or_default();
            let is_stale = |delete: &&LiveFile| {
                rewrite_all
                    || (table.is_v3() && delete.file.blob.is_none())
                    || targets(delete).keys().any(|target| !live.contains(target))
            };
            let with_deletes = partition.into_iter().filter(|(_, positions)| !positions.is_empty()).map(
                |(file, positions)| {
                    let deletes = inventory.deletes.positions_for(file).into_iter();
                    (
                        file,
                        positions,
                        deletes.filter(|delete| targets(delete).contains_key(file.location())).collect_vec(),
                    )
                },
            );
            let mut with_deletes = with_deletes.collect_vec();
            let all = with_deletes
                .iter()
                .flat_map(|(.., deletes)| deletes)
                .copied()
                .unique_by(|delete| delete.file.key())
                .collect_vec();
            if !rewrite_all && (all.len() as u64) < min_files {
                continue;
            }
            let is_due = |deletes: &[&LiveFile]| deletes.len() > 1 || deletes.iter().any(is_stale);
            let is_shared = |delete: &&LiveFile| delete.file.only_target().is_none();
            // A shared delete file goes only when all that it is for get new ones.
            let shares_are_due =
                with_deletes.iter().any(|(.., deletes)| deletes.iter().any(is_shared) && is_due(deletes));
            with_deletes.retain(|(.., deletes)| match granularity {
                Granularity::Partition => is_due(&all),
                Granularity::File => is_due(deletes) || (shares_are_due && deletes.iter().any(is_shared)),
            });
            for (file, positions, deletes) in with_deletes {
                rewritten.extend(deletes);
                kept.push((file.file.clone(), positions));
            }
        }
        let retired = rewritten
            .iter()
            .map(|delete| (*delete, true))
            .chain(needless.into_iter().map(|delete| (delete, false)));
        let retired = retired.unique_by(|(delete, _)| delete.file.key()).collect_vec();
        Ok(Self {
            sequence_number: rewritten.iter().map(|delete| delete.sequence_number).max().unwrap_or(0),
            removed: retired.iter().map(|(delete, _)| delete.file.key()).collect(),
            retired: retired
                .into_iter()
                .map(|(delete, is_rewritten)| (delete.into(), is_rewritten))
                .collect(),
            kept,
            inventory: inventory.clone(),
        })
    }

    /// Returns the new delete files.
    pub async fn commit(self, activity: &Arc<Activity>) -> Result<Files> {
        let Self { inventory, removed, kept, sequence_number, .. } = self;
        if removed.is_empty() {
            return Ok(Files::default());
        }
        let (table, touched) =
            (&inventory.table, kept.iter().map(|(file, _)| file.location.clone()).collect());
        let files = table.staging();
        let written = table.write_deletes(kept, table.granularity()?, &files).await?;
        let new = written.iter().map(DataFile::content_size).collect();
        let added = written.into_iter().map(|file| Entry::added(file, Some(sequence_number))).collect();
        let edit = Edit { operation: Operation::Replace, added, removed, ..Edit::default() };
        let delta = Delta {
            planned: inventory.clone(),
            touched,
            reads: Reads::Nothing,
            edit,
            files,
            producer: Producer::new(),
        };
        table.commit(delta, activity).await.map(|_| new)
    }
}
