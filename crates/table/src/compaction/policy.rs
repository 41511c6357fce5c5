//! What makes a file due, and a group of files worth rewriting.

use bergsql_datafile::SizeRange;

use super::Reason;
use crate::write::Clustering;
use crate::{LiveFile, Result, Table};

const MIN_INPUT_FILES: u64 = 5;
const MIN_DELETED_RATIO: f64 = 0.1;
const COMMIT_BYTES: u64 = 4 << 30;

#[derive(Debug, Default, Clone)]
pub enum Strategy {
    /// Picks files by size and deletes, and writes the table's sort order.
    #[default]
    BinPack,
    /// Picks files as bin-packing does, and writes this order. Spark's strategies work so.
    Reorder(Clustering),
    /// Also picks the files that spoil this order.
    Cluster(Clustering),
}

/// What a statement says. What it leaves out comes from the table's properties or the defaults.
#[derive(Debug, Default, Clone)]
pub struct Options {
    pub strategy: Strategy,
    pub target_size: Option<u64>,
    pub min_size: Option<u64>,
    pub max_size: Option<u64>,
    pub min_input_files: Option<u64>,
    pub min_deleted_ratio: Option<f64>,
    /// A file with this many delete files is due.
    pub min_delete_files: Option<u64>,
    /// Spark rewrites a small file for its deletes only when it would a large one.
    pub spares_few_deletes: bool,
    pub rewrite_all: bool,
    pub rewrite_old_specs: bool,
    pub min_idle_ms: Option<u64>,
    pub max_bytes: Option<u64>,
    pub max_files: Option<u64>,
    pub max_duration_ms: Option<u64>,
    pub max_group_bytes: Option<u64>,
    pub max_concurrent_groups: Option<u64>,
    pub commit_bytes: Option<u64>,
    pub max_commits: Option<u64>,
    pub tidies_manifests: bool,
}

#[derive(Debug, Clone)]
pub struct Policy {
    /// As stated: the caller checks that they are in order, since it knows where each was written.
    pub sizes: SizeRange,
    pub(super) min_input_files: u64,
    min_deleted_ratio: f64,
    min_delete_files: u64,
    pub(super) min_idle_ms: u64,
    pub(super) commit_bytes: u64,
    /// Whether files of the current spec may be rewritten in one group with those of old ones.
    pub(super) joins_specs: bool,
    pub(super) options: Options,
}

/// A data file, and what its deletes do to it.
pub(super) struct Candidate<'a> {
    pub file: &'a LiveFile,
    pub deleted: roaring::RoaringTreemap,
    /// The delete files that would have to stay for its sake.
    pub delete_files: u64,
    pub has_old_spec: bool,
}

impl Policy {
    pub fn new(table: &Table, options: Options) -> Result<Self> {
        let stated = table.properties();
        let target = options.target_size.map_or_else(|| table.target_file_size(), Ok)?;
        let implied = SizeRange::around(target);
        // The table's minimum goes with the table's target, and gives way to a lower one.
        let table_min = stated.whole("compaction.max-small-file-size-bytes")?;
        let table_min = table_min.filter(|&min| options.target_size.is_none() || min <= target);
        let (min, max) =
            (options.min_size.or(table_min).unwrap_or(implied.min), options.max_size.unwrap_or(implied.max));
        let athena_count = stated.positive("optimize_rewrite_data_file_threshold")?;
        let min_input_files =
            options.min_input_files.or(stated.positive("compaction.min-file-count")?).or(athena_count);
        let ratio = |text: &str| text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
        let table_ratio = stated.parse("compaction.min-deleted-ratio", "a number from 0 to 1", ratio)?;
        let athena_deletes = stated.positive("optimize_rewrite_delete_file_threshold")?;
        Ok(Self {
            sizes: SizeRange { min, target, max },
            min_input_files: min_input_files.unwrap_or(MIN_INPUT_FILES),
            min_deleted_ratio: options.min_deleted_ratio.or(table_ratio).unwrap_or(MIN_DELETED_RATIO),
            min_delete_files: options.min_delete_files.or(athena_deletes).unwrap_or(u64::MAX),
            min_idle_ms: options
                .min_idle_ms
                .or(stated.whole("compaction.min-partition-idle-ms")?)
                .unwrap_or(0),
            commit_bytes: options.commit_bytes.unwrap_or(COMMIT_BYTES),
            joins_specs: options.max_duration_ms.is_none() && options.max_commits.is_none(),
            options,
        })
    }

    pub(super) fn is_too_small(&self, file: &LiveFile) -> bool {
        file.size() < self.sizes.min
    }

    fn is_too_large(&self, file: &LiveFile) -> bool {
        file.size() > self.sizes.max && file.rows() > 1
    }

    /// A small file is so cheap to rewrite that any delete is worth folding in.
    fn has_too_many_deletes(&self, Candidate { file, deleted, delete_files, .. }: &Candidate) -> bool {
        *delete_files > 0
            && ((self.is_too_small(file) && !self.options.spares_few_deletes)
                || deleted.len() as f64 >= self.min_deleted_ratio * file.rows() as f64
                || *delete_files >= self.min_delete_files)
    }

    /// `None` for a file that is well as it is.
    pub(super) fn reason(&self, candidate: &Candidate) -> Option<Reason> {
        let reasons = [
            (self.has_too_many_deletes(candidate), Reason::Deletes),
            (self.options.rewrite_old_specs && candidate.has_old_spec, Reason::OldSpec),
            (self.options.rewrite_all, Reason::Asked),
            (self.is_too_large(candidate.file), Reason::Large),
            (self.is_too_small(candidate.file), Reason::Small),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    /// A lone small file is left alone, since it would come out just as small.
    pub(super) fn can_improve(due: &[Due]) -> bool {
        due.len() > 1 || due.iter().any(|(_, reason)| *reason != Reason::Small)
    }

    pub(super) fn is_worth_rewriting(&self, due: &[Due]) -> bool {
        let fills_a_file =
            due.iter().map(|(candidate, _)| candidate.file.size()).sum::<u64>() >= self.sizes.target;
        let is_about_size = due.iter().all(|(_, reason)| matches!(reason, Reason::Small | Reason::Large));
        Self::can_improve(due) && (!is_about_size || due.len() as u64 >= self.min_input_files || fills_a_file)
    }

    /// Groups are cut so that they can be committed apart, but not so finely that their files are small.
    pub(super) fn max_group_bytes(&self) -> u64 {
        self.options.max_group_bytes.unwrap_or(self.commit_bytes.max(self.sizes.target.saturating_mul(4)))
    }
}

pub(super) type Due<'a> = (&'a Candidate<'a>, Reason);
