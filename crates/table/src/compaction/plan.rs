//! Picks the files to rewrite and groups them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use bergsql_datafile::Format;
use bergsql_datafile::read::Input;
use iceberg::spec::{Operation, TableMetadata};
use itertools::Itertools;

use super::policy::{Candidate, Due};
use super::{Files, Group, Member, Method, Plan, Policy, Reason, Retired, Strategy, overlap};
use crate::deletes::{Resolver, Scope};

use crate::write::{Clustering, Run};
use crate::{Inventory, LiveFile, Result};

/// So many small manifests are worth merging while the table is being optimised anyway.
const MIN_MANIFESTS_TO_TIDY: u64 = 5;

impl Plan {
    /// Reads the deletes of `files`, so that it knows just how many rows each has lost.
    pub(super) async fn new(
        inventory: &Arc<Inventory>,
        mut files: Vec<&LiveFile>,
        policy: &Policy,
        format: &Format,
    ) -> Result<Self> {
        let (table, busy) = (&inventory.table, busy_partitions(inventory, policy));
        let waiting =
            files.extract_if(.., |file| !busy.is_empty() && busy.contains(&file.file.scope())).collect_vec();
        let deleted = Resolver::all(inventory, &files).await?;
        let candidates = files
            .into_iter()
            .zip(deleted)
            .map(|(file, deleted)| candidate(inventory, file, deleted))
            .collect_vec();
        let clustering = match &policy.options.strategy {
            Strategy::BinPack => Clustering::of(table.metadata()),
            Strategy::Reorder(clustering) | Strategy::Cluster(clustering) => Some(clustering.clone()),
        };
        let (chosen, postponed) = within_limits(pick(table.metadata(), &candidates, policy), policy);
        let groups: Vec<Group> = chosen
            .iter()
            .map(|due| group(table.metadata(), due, clustering.as_ref(), format))
            .try_collect()?;

        let mut removed: HashSet<_> =
            chosen.iter().flatten().map(|(candidate, _)| candidate.file.file.key()).collect();
        let delete_files = inventory.needless_deletes(&removed, &[]);
        removed.extend(delete_files.iter().map(|delete| delete.file.key()));
        let untouched = inventory.manifests.iter().filter(|(_, entries)| {
            policy.options.tidies_manifests
                && !entries.is_empty()
                && entries.iter().all(|entry| !removed.contains(&entry.file.key()))
        });
        let manifests =
            table.small_manifests(untouched.map(|(manifest, _)| manifest), MIN_MANIFESTS_TO_TIDY)?;
        Ok(Self {
            sizes: policy.sizes,
            clustering,
            groups,
            delete_files: delete_files.into_iter().map(Retired::from).collect(),
            manifests: manifests.into_iter().map(Retired::from).collect(),
            before: inventory.files.iter().map(LiveFile::size).collect(),
            postponed: postponed
                + waiting.into_iter().filter(|file| policy.is_too_small(file)).map(LiveFile::size).collect(),
        })
    }
}

fn candidate<'a>(
    inventory: &Inventory,
    file: &'a LiveFile,
    deleted: roaring::RoaringTreemap,
) -> Candidate<'a> {
    let names_it = |delete: &&LiveFile| {
        inventory
            .table
            .cache
            .positions
            .known(&delete.file)
            .is_some_and(|targets| targets.contains_key(file.location()))
    };
    let positions = inventory.deletes.positions_for(file).into_iter().filter(names_it).count();
    let equalities: usize = inventory.deletes.equalities_for(file).map(|(_, deletes)| deletes.len()).sum();
    let has_old_spec = file.file.spec_id != inventory.table.metadata().default_partition_spec_id();
    Candidate { file, deleted, delete_files: (positions + equalities) as u64, has_old_spec }
}

/// Those whose rows were changed lately. Another engine's next change would fail if it lost to a rewrite.
fn busy_partitions(inventory: &Inventory, policy: &Policy) -> HashSet<Scope> {
    let table = &inventory.table;
    let since = table.environment.clock.now().saturating_sub_unsigned(policy.min_idle_ms);
    let is_recent_change = |file: &&LiveFile| {
        table.metadata().snapshot_by_id(file.snapshot_id).is_some_and(|snapshot| {
            snapshot.timestamp_ms() > since
                && matches!(snapshot.summary().operation, Operation::Overwrite | Operation::Delete)
        })
    };
    let files = inventory.files.iter().chain(inventory.deletes.all()).filter(|_| policy.min_idle_ms > 0);
    files.filter(is_recent_change).map(|file| file.file.scope()).collect()
}

fn pick<'a>(table: &TableMetadata, candidates: &'a [Candidate<'a>], policy: &Policy) -> Vec<Vec<Due<'a>>> {
    let clusters = matches!(policy.options.strategy, Strategy::Cluster(_));
    // When clustering, a file is due for its place even where it is not for its size.
    let due = |files: &[&'a Candidate<'a>], otherwise: Reason| {
        let reason = |file| {
            policy
                .reason(file)
                .filter(|reason| !clusters || *reason != Reason::Small)
                .or(clusters.then_some(otherwise))
        };
        files.iter().filter_map(|&file| Some((file, reason(file)?))).collect_vec()
    };
    let (old, current): (Vec<_>, Vec<_>) = candidates.iter().partition(|candidate| candidate.has_old_spec);
    let mut groups = Vec::new();
    let mut old = due(&old, Reason::Unclustered);
    if policy.is_worth_rewriting(&old) {
        // Rows of an old spec can land in any partition, and what they leave there calls for a second run.
        // So a small job takes all that is due along. A large one must be able to land in parts.
        let all = [&old[..], &due(&current, Reason::Overlap)].concat();
        if policy.joins_specs
            && all.iter().map(|(candidate, _)| candidate.file.size()).sum::<u64>() <= policy.commit_bytes
        {
            return vec![all];
        }
        old.sort_by_cached_key(|(candidate, _)| candidate.file.file.scope());
        groups = cut(old, policy.max_group_bytes());
    }
    for files in current.into_iter().into_group_map_by(|candidate| candidate.file.partition()).into_values() {
        match (&policy.options.strategy, due(&files, Reason::Overlap)) {
            (Strategy::Cluster(clustering), _) => {
                groups.extend(overlap::pick(table, files, clustering, policy))
            }
            (_, due) if policy.is_worth_rewriting(&due) => groups.extend(cut(due, policy.max_group_bytes())),
            _ => {}
        }
    }
    groups.retain(|due| Policy::can_improve(due));
    groups
}

/// Into even shares of about `max_bytes` at most.
fn cut(due: Vec<Due>, max_bytes: u64) -> Vec<Vec<Due>> {
    let total: u64 = due.iter().map(|(candidate, _)| candidate.file.size()).sum();
    let (share, mut before) = (total.div_ceil(total.div_ceil(max_bytes).max(1)).max(1), 0);
    let shares = due.into_iter().chunk_by(|(candidate, _)| {
        before += candidate.file.size();
        (before - candidate.file.size().div_ceil(2)) / share
    });
    shares.into_iter().map(|(_, share)| share.collect()).collect()
}

/// The groups in the order of their gain, cut down to the limits, and what that leaves out.
fn within_limits<'a>(groups: Vec<Vec<Due<'a>>>, policy: &Policy) -> (Vec<Vec<Due<'a>>>, Files) {
    let gain = |due: &[Due]| due.iter().map(|(candidate, _)| 1 + candidate.delete_files).sum::<u64>();
    let mut left =
        (policy.options.max_bytes.unwrap_or(u64::MAX), policy.options.max_files.unwrap_or(u64::MAX));
    let (mut chosen, mut postponed) = (Vec::new(), Vec::new());
    for due in
        groups.into_iter().sorted_by_cached_key(|due| (Reverse(gain(due)), due[0].0.file.first_address))
    {
        let mut then = left;
        let (affordable, rest): (Vec<_>, Vec<_>) = due.into_iter().partition(|(candidate, _)| {
            then.0
                .checked_sub(candidate.file.size())
                .zip(then.1.checked_sub(1))
                .inspect(|after| then = *after)
                .is_some()
        });
        // One of several files that overlap gains nothing by being sorted alone.
        let is_futile = !rest.is_empty() && matches!(affordable[..], [(_, Reason::Overlap)]);
        postponed.extend(rest);
        if Policy::can_improve(&affordable) && !is_futile {
            left = then;
            chosen.push(affordable);
        } else {
            postponed.extend(affordable);
        }
    }
    (chosen, postponed.into_iter().map(|(candidate, _)| candidate.file.size()).collect())
}

fn group(
    table: &TableMetadata,
    due: &[Due],
    clustering: Option<&Clustering>,
    format: &Format,
) -> Result<Group> {
    let member = |&(Candidate { file, deleted, has_old_spec, .. }, reason): &Due| {
        let is_sorted = !has_old_spec
            && clustering.is_some_and(|order| {
                matches!(order, Clustering::Sort(_)) && Run::of(file, order, table).is_some()
            });
        Result::<_>::Ok(Member {
            input: Arc::new(Input { deleted: deleted.clone(), ..file.input()? }),
            reason,
            sequence_number: file.sequence_number,
            sorted_row_group_bytes: is_sorted.then(|| row_group_size(file).1),
        })
    };
    // In the table's order, in which a file that is listed twice is checked at the commit.
    let members =
        due.iter().sorted_by_key(|(candidate, _)| candidate.file.first_address).map(member).try_collect()?;
    if due.iter().any(|(candidate, _)| candidate.has_old_spec) {
        return Ok(Group {
            partition: Vec::new(),
            label: "several".into(),
            method: Method::Repartition,
            members,
        });
    }
    // Chosen from the manifests. The footers have the last word, row group by row group and column
    // by column, by the same rules.
    let of_file = |(Candidate { file, deleted, .. }, _): &Due| match row_group_size(file) {
        _ if clustering.is_some() => Method::Sort,
        (rows, bytes) if format.is_oversized(rows, bytes) => Method::Split,
        (rows, bytes) if format.is_worth_copying(rows, bytes) && deleted.is_empty() => Method::Copy,
        _ => Method::Merge,
    };
    let (first, method) = (due[0].0.file, due.iter().map(of_file).min().unwrap_or(Method::Merge));
    Ok(Group { partition: first.partition().clone(), label: first.label(), method, members })
}

/// The rows and bytes of a file's average row group.
fn row_group_size(file: &LiveFile) -> (u64, u64) {
    let row_groups = file.file.split_offsets.as_ref().map_or(1, |offsets| offsets.len().max(1)) as u64;
    (file.rows() / row_groups, file.size() / row_groups)
}
