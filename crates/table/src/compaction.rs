//! Bin-packing: which files to rewrite, in which groups, and by which method.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use bergsql_datafile::compact::{Budget, Compactor, Tally};
use bergsql_datafile::read::Input;
use bergsql_datafile::{Format, SizeRange, pool};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::TableMetadata;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::partition::Partition;
use crate::scan::LiveFile;
use crate::write::{NewFile, PARTITIONS_PER_THREAD, Target};
use crate::{Result, Table};

const MIN_INPUT_FILES: u64 = 5;

/// What a statement says. What it leaves out comes from the table's properties or the defaults.
#[derive(Debug, Default, Clone)]
pub struct Options {
    pub target_size: Option<u64>,
    pub min_size: Option<u64>,
    pub max_size: Option<u64>,
    pub min_input_files: Option<u64>,
    pub max_bytes: Option<u64>,
    pub max_files: Option<u64>,
}

#[derive(Debug, Clone)]
pub struct Policy {
    /// As stated: the caller checks that they are in order, since it knows where each was written.
    pub sizes: SizeRange,
    min_input_files: u64,
    max_bytes: u64,
    max_files: u64,
}

impl Policy {
    pub fn new(table: &Table, options: &Options) -> Result<Self> {
        let stated = table.properties();
        let target = options.target_size.map_or_else(|| table.target_file_size(), Ok)?;
        let implied = SizeRange::around(target);
        // The table's minimum goes with the table's target, and gives way to a lower one.
        let table_min = stated.whole("compaction.max-small-file-size-bytes")?;
        let table_min = table_min.filter(|&min| options.target_size.is_none() || min <= target);
        let (min, max) =
            (options.min_size.or(table_min).unwrap_or(implied.min), options.max_size.unwrap_or(implied.max));
        let min_input_files = options.min_input_files.or(stated.positive("compaction.min-file-count")?);
        Ok(Self {
            sizes: SizeRange { min, target, max },
            min_input_files: min_input_files.unwrap_or(MIN_INPUT_FILES),
            max_bytes: options.max_bytes.unwrap_or(u64::MAX),
            max_files: options.max_files.unwrap_or(u64::MAX),
        })
    }

    fn is_too_small(&self, file: &LiveFile) -> bool {
        file.file.size < self.sizes.min
    }

    fn is_too_large(&self, file: &LiveFile) -> bool {
        file.file.size > self.sizes.max && file.file.rows > 1
    }

    /// A lone small file is left alone, since it would come out just as small.
    fn can_improve(&self, files: &[&LiveFile]) -> bool {
        files.len() > 1 || files.iter().any(|file| self.is_too_large(file))
    }

    fn is_worth_rewriting(&self, files: &[&LiveFile]) -> bool {
        let fills_a_file = files.iter().map(|file| file.file.size).sum::<u64>() >= self.sizes.target;
        self.can_improve(files) && (files.len() as u64 >= self.min_input_files || fills_a_file)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Method {
    /// Large row groups are copied, and any small ones merged.
    Copy,
    Merge,
    /// The row groups are too large to keep.
    Split,
    Sort,
    Repartition,
}

impl Method {
    /// Whether the rows must pass through the query engine.
    pub fn moves_rows(self) -> bool {
        matches!(self, Self::Sort | Self::Repartition)
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Copy => "row groups are already large enough to scan well",
            Self::Merge => "row groups are too small to keep",
            Self::Split => "row groups are too large to keep",
            Self::Sort => "the table has a sort order",
            Self::Repartition => "files have an old partition spec",
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Copy => "row-group copy",
            Self::Merge => "page merge",
            Self::Split | Self::Sort | Self::Repartition => "re-encode",
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Group {
    /// In the current spec. Empty for a group that is repartitioned.
    partition: Partition,
    /// The partition as people read it.
    pub label: String,
    pub method: Method,
    pub inputs: Vec<Arc<Input>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// That of the snapshot that was planned on.
    pub(crate) sequence_number: i64,
    pub sizes: SizeRange,
    pub groups: Vec<Group>,
    /// Files that are due, and that the limits on bytes and files leave for another run.
    pub postponed: usize,
}

impl Plan {
    pub fn inputs(&self) -> impl Iterator<Item = &Arc<Input>> {
        self.groups.iter().flat_map(|group| &group.inputs)
    }

    /// Whether `files` are oversized files all over again, as when single rows exceed the maximum.
    /// Committing them would only make the next run do the same.
    pub fn gains_nothing_from(&self, files: &[NewFile]) -> bool {
        let oversized = |size| size > self.sizes.max;
        let before = self.inputs().filter(|input| oversized(input.size)).count();
        files.len() == self.inputs().count()
            && before > 0
            && files.iter().filter(|f| oversized(f.written.size)).count() >= before
    }
}

/// Groups the badly sized among `files`, one group for each partition.
pub fn plan(table: &TableMetadata, files: &[LiveFile], policy: &Policy, format: &Format) -> Result<Plan> {
    let is_current = |file: &LiveFile| file.partitioning.spec_id == table.default_partition_spec_id();
    let candidates =
        files.iter().filter(|file| policy.is_too_small(file) || policy.is_too_large(file)).collect_vec();
    let (current, old): (Vec<_>, Vec<_>) = candidates.iter().copied().partition(|file| is_current(file));
    // Rows of an old spec can land in any partition, so all small files are rewritten with them.
    // Otherwise what they leave in each partition would call for a second run.
    let groups = if policy.is_worth_rewriting(&old) {
        vec![[old, current].concat()]
    } else {
        let partitions = current.into_iter().into_group_map_by(|file| file.partition()).into_values();
        partitions.filter(|files| policy.is_worth_rewriting(files)).collect()
    };

    let (mut bytes_left, mut files_left) = (policy.max_bytes, policy.max_files);
    let (due, mut planned) = (groups.iter().map(Vec::len).sum::<usize>(), Vec::<Group>::new());
    // Under a limit, the partitions with the most files gain the most.
    for files in groups.into_iter().sorted_by_key(|files| (Reverse(files.len()), files[0].partition())) {
        let (mut bytes, mut count) = (bytes_left, files_left);
        let affordable = |file: &&LiveFile| {
            let left = bytes.checked_sub(file.file.size).zip(count.checked_sub(1));
            left.inspect(|left| (bytes, count) = *left).is_some()
        };
        let files = files.into_iter().filter(affordable).collect_vec();
        if !policy.can_improve(&files) {
            continue;
        }
        (bytes_left, files_left) = (bytes, count);
        let inputs = files.iter().map(|file| file.input()).try_collect()?;
        planned.push(if files.iter().all(|file| is_current(file)) {
            let (partition, partitioning) = (files[0].partition().clone(), &files[0].partitioning);
            Group {
                label: partitioning.describe(&partition),
                partition,
                method: method(table, &files, format),
                inputs,
            }
        } else {
            Group { partition: Vec::new(), label: "several".into(), method: Method::Repartition, inputs }
        });
    }
    let sequence_number = table.current_snapshot().map_or(0, |snapshot| snapshot.sequence_number());
    let postponed = due - planned.iter().map(|group| group.inputs.len()).sum::<usize>();
    Ok(Plan { sequence_number, sizes: policy.sizes, groups: planned, postponed })
}

/// Chosen from the manifests. The footers have the last word, row group by row group and column
/// by column, by the same rules.
fn method(table: &TableMetadata, files: &[&LiveFile], format: &Format) -> Method {
    let of_file = |LiveFile { file, .. }: &&LiveFile| {
        let row_groups = file.split_offsets.as_ref().map_or(1, |offsets| offsets.len().max(1)) as u64;
        match (file.rows / row_groups, file.size / row_groups) {
            (rows, bytes) if format.is_worth_copying(rows, bytes) => Method::Copy,
            (rows, bytes) if format.is_oversized(rows, bytes) => Method::Split,
            _ => Method::Merge,
        }
    };
    if table.default_sort_order().is_unsorted() {
        files.iter().map(of_file).min().unwrap_or(Method::Merge)
    } else {
        Method::Sort
    }
}

/// Rewrites groups whose rows keep their partition and order.
pub async fn merge(
    groups: Vec<Group>,
    target: Arc<Target>,
    budget: Budget,
    tally: Arc<Tally>,
) -> Result<Vec<NewFile>> {
    let total_rows = groups.iter().flat_map(|group| &group.inputs).map(|input| input.rows).sum();
    let compactor = Compactor {
        format: target.format.clone(),
        storage: target.staging.clone(),
        budget,
        tally,
        total_rows,
    };
    let rewrite = move |group: Group| {
        let (compactor, target) = (compactor.clone(), target.clone());
        let task = pool::spawn(async move {
            let files = compactor.rewrite(group.inputs, target.destination(&group.partition)).await?;
            // Sorted files put end to end are not sorted.
            Result::<_>::Ok(target.describe(files, &group.partition, false))
        });
        async { task.await? }
    };
    stream::iter(groups)
        .map(rewrite)
        .buffer_unordered(PARTITIONS_PER_THREAD * pool::threads())
        .boxed()
        .try_concat()
        .await
}
