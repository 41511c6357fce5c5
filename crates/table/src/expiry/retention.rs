//! Which refs and snapshots expire, by the specification's snapshot retention policy.

use std::collections::HashSet;

use bergsql_catalog::TableState;
use bergsql_datafile::property::Properties;
use iceberg::spec::{MAIN_BRANCH, Snapshot, SnapshotReference, SnapshotRetention, TableMetadata};
use itertools::Itertools;

use crate::{Error, Result};

const MAX_SNAPSHOT_AGE_MS: u64 = 5 * 24 * 60 * 60 * 1000;
const RETIRED_FLINK_JOBS: &str = "history.expire.retired-flink-jobs";

/// What a statement says. What it leaves out comes from the table's properties or the defaults.
#[derive(Debug, Default, Clone)]
pub struct Options {
    pub older_than: Option<i64>,
    pub retain_last: Option<u64>,
    /// Snapshots that expire whatever their age.
    pub also: Vec<i64>,
    /// No snapshot but these expires. It holds a deferred expiry to what it reported.
    pub only: Option<HashSet<i64>>,
}

/// Times are milliseconds since 1970. A ref's own settings win over these.
#[derive(Debug)]
pub struct Policy {
    now: i64,
    older_than: i64,
    retain_last: u64,
    max_ref_age: Option<i64>,
    /// The user gave a count and no age, and so may expect exactly that many snapshots to stay.
    count_only: bool,
}

impl Policy {
    /// Whether the table says how long its history is to be kept.
    pub fn is_stated(stated: Properties) -> bool {
        ["history.expire.max-snapshot-age-ms", "vacuum_max_snapshot_age_seconds"]
            .iter()
            .any(|key| stated.0.contains_key(*key))
    }

    pub fn new(stated: Properties, options: &Options, now: i64) -> Result<Self> {
        let signed = |milliseconds: u64| i64::try_from(milliseconds).unwrap_or(i64::MAX);
        let athena_age =
            stated.whole("vacuum_max_snapshot_age_seconds")?.map(|seconds| seconds.saturating_mul(1000));
        let age =
            stated.whole("history.expire.max-snapshot-age-ms")?.or(athena_age).unwrap_or(MAX_SNAPSHOT_AGE_MS);
        let count = stated
            .positive("history.expire.min-snapshots-to-keep")?
            .or(stated.positive("vacuum_min_snapshots_to_keep")?);
        Ok(Self {
            now,
            older_than: options.older_than.unwrap_or(now.saturating_sub(signed(age))),
            retain_last: options.retain_last.or(count).unwrap_or(1),
            max_ref_age: stated.whole("history.expire.max-ref-age-ms")?.map(signed),
            count_only: options.retain_last.is_some() && options.older_than.is_none(),
        })
    }

    fn ref_has_expired(&self, name: &str, reference: &SnapshotReference, head: &Snapshot) -> bool {
        let (SnapshotRetention::Branch { max_ref_age_ms, .. } | SnapshotRetention::Tag { max_ref_age_ms }) =
            reference.retention;
        let age = self.now.saturating_sub(head.timestamp_ms());
        name != MAIN_BRANCH && max_ref_age_ms.or(self.max_ref_age).is_some_and(|max| age > max)
    }
}

/// What expires, each with its reason.
#[derive(Debug, Default, PartialEq)]
pub struct Retention {
    pub refs: Vec<(String, String)>,
    /// Oldest first.
    pub snapshots: Vec<(i64, String)>,
    pub notices: Vec<String>,
}

impl Retention {
    pub fn plan(table: &TableState, policy: &Policy) -> Self {
        let mut plan = Self::default();
        let (mut kept, mut referenced) = (HashSet::new(), HashSet::new());
        for (name, reference) in table.refs.iter() {
            let history = ancestors(&table.metadata, reference.snapshot_id);
            if history.first().is_some_and(|head| policy.ref_has_expired(name, reference, head)) {
                plan.refs.push((name.clone(), "its snapshot is older than the ref's maximum age".into()));
                continue;
            }
            let (reach, keep) = match reference.retention {
                SnapshotRetention::Tag { .. } => (1, 1),
                SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } => {
                    let count = min_snapshots_to_keep.map_or(policy.retain_last, |count| count.max(1) as u64)
                        as usize;
                    let older_than =
                        max_snapshot_age_ms.map_or(policy.older_than, |age| policy.now.saturating_sub(age));
                    let keep = count.saturating_add(
                        history.iter().skip(count).take_while(|s| s.timestamp_ms() >= older_than).count(),
                    );
                    if name == MAIN_BRANCH && policy.count_only && keep > count {
                        plan.notices.push(format!(
                            "RETAIN_LAST is a floor: {keep} snapshots stay because they are newer than {}; add OLDER_THAN now() to keep only {count}",
                            instant(older_than)
                        ));
                    }
                    (history.len(), plan.keep_flink_markers(table, &history, keep))
                }
            };
            referenced.extend(history.iter().take(reach).map(|snapshot| snapshot.snapshot_id()));
            kept.extend(history.iter().take(keep).map(|snapshot| snapshot.snapshot_id()));
        }
        let all = table
            .metadata
            .snapshots()
            .sorted_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms()));
        for snapshot in all.filter(|snapshot| !kept.contains(&snapshot.snapshot_id())) {
            let reason = match referenced.contains(&snapshot.snapshot_id()) {
                true => "past the retention of its branches",
                // A staged or rolled-back snapshot is on no branch, and stays for the same time.
                false if snapshot.timestamp_ms() >= policy.older_than => continue,
                false => "on no branch or tag",
            };
            plan.snapshots.push((
                snapshot.snapshot_id(),
                format!("committed at {}, {reason}", instant(snapshot.timestamp_ms())),
            ));
        }
        plan
    }

    pub(super) fn adjusted(mut self, table: &TableState, options: &Options) -> Result<Self> {
        for &id in &options.also {
            let stays = |name: &String| self.refs.iter().all(|(removed, _)| removed != name);
            if let Some((name, _)) =
                table.refs.iter().find(|(name, reference)| reference.snapshot_id == id && stays(name))
            {
                return Err(Error::invalid(format!("cannot expire snapshot {id}: ref {name} points at it")));
            }
            if table.metadata.snapshot_by_id(id).is_some()
                && self.snapshots.iter().all(|(known, _)| *known != id)
            {
                self.snapshots.push((id, "named by the statement".into()));
            }
        }
        self.snapshots.retain(|(id, _)| options.only.as_ref().is_none_or(|only| only.contains(id)));
        Ok(self)
    }

    /// A restarted Flink job walks back from the head to find the last checkpoint it committed. If
    /// that snapshot is gone it commits the same files again. Returns how many snapshots to keep.
    fn keep_flink_markers(&mut self, table: &TableState, history: &[&Snapshot], by_policy: usize) -> usize {
        let retired =
            table.property(RETIRED_FLINK_JOBS).unwrap_or_default().split(',').map(str::trim).collect_vec();
        let markers = history.iter().enumerate().filter_map(|(depth, snapshot)| {
            let summary = |key: &str| snapshot.summary().additional_properties.get(key).map(String::as_str);
            summary("flink.max-committed-checkpoint-id")?;
            Some((depth, summary("flink.job-id").unwrap_or("unknown"), summary("flink.operator-id")))
        });
        let mut keep = by_policy;
        for (depth, job, _) in markers.unique_by(|&(_, job, operator)| (job, operator)) {
            if depth >= keep && !retired.contains(&job) {
                self.notices.push(format!(
                    "{} snapshots past their retention stay because Flink job {job} needs snapshot {} to restart; \
                     once it is retired, add its id to table property '{RETIRED_FLINK_JOBS}'",
                    depth + 1 - keep,
                    history[depth].snapshot_id()
                ));
                keep = depth + 1;
            }
        }
        keep
    }
}

/// `head` and its ancestors that still exist, newest first.
pub(crate) fn ancestors(table: &TableMetadata, head: i64) -> Vec<&Snapshot> {
    let find = |id| table.snapshot_by_id(id).map(|snapshot| &**snapshot);
    // The limit ends a cycle in damaged metadata.
    std::iter::successors(find(head), |snapshot| find(snapshot.parent_snapshot_id()?))
        .take(table.snapshots().len())
        .collect()
}

pub(crate) fn instant(milliseconds: i64) -> String {
    chrono::DateTime::from_timestamp_millis(milliseconds)
        .map_or(milliseconds.to_string(), |time| time.to_string())
}
