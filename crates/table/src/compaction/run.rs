//! Rewrites the groups of a plan, commits them in batches, and does again those that a rival spoilt.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bergsql_datafile::compact::{Compactor, Span, Tally};
use bergsql_datafile::pool;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Semaphore;

use super::{Files, Group, Member, Plan, Policy, Reason};
use crate::commit::Rewrite;
use crate::scan::FileFilter;
use crate::write::{NewFile, PARTITIONS_PER_THREAD, Target};
use crate::{Activity, Error, Inventory, LiveFile, Result, Staging, Table};

/// How often a group is done again before it is left for another run.
const REDOS: usize = 3;
/// A group this large keeps one slot's share of the threads busy. Sorts count for more, since those
/// that run together share their memory.
const MERGE_BYTES_PER_SLOT: u64 = 128 << 20;
const SORT_BYTES_PER_SLOT: u64 = 2 << 20;

#[derive(Clone)]
pub struct Job {
    pub plan: Arc<Plan>,
    policy: Policy,
    target: Target,
    /// No group starts after this.
    deadline: Option<i64>,
}

/// A group whose new files are written and not yet committed.
pub struct Rewritten {
    pub(crate) group: Group,
    pub files: Vec<NewFile>,
    /// Where the rows of the new files came from, unless they were sorted.
    pub(crate) spans: Option<Vec<Span>>,
    pub(crate) staging: Arc<Staging>,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Report {
    pub rewritten: Files,
    pub new: Files,
    pub dropped_delete_files: u64,
    /// Due, and left for another run.
    pub remaining: Files,
    /// Those of them that other writers kept changing.
    pub spoilt_files: u64,
}

impl Job {
    pub async fn plan(table: &Table, filter: Option<&dyn FileFilter>, policy: Policy) -> Result<Self> {
        let deadline = policy
            .options
            .max_duration_ms
            .map(|limit| table.environment.clock.now().saturating_add_unsigned(limit));
        let inventory = table.inventory().await?;
        Self::of(&inventory, inventory.matching(filter), policy, deadline).await
    }

    async fn of(
        inventory: &Arc<Inventory>,
        files: Vec<&LiveFile>,
        policy: Policy,
        deadline: Option<i64>,
    ) -> Result<Self> {
        inventory.table.branch()?;
        let target = inventory.table.target(policy.sizes, true)?;
        let plan = Plan::new(inventory, files, &policy, &target.format).await?;
        Ok(Self {
            target: Target { clustering: plan.clustering.clone(), ..target },
            plan: Arc::new(plan),
            policy,
            deadline,
        })
    }

    /// Small groups are rewritten side by side, and a large one has the machine to itself.
    pub fn rewrite(&self, tally: Arc<Tally>) -> BoxStream<'static, Result<Rewritten>> {
        let (usual, slots) =
            (PARTITIONS_PER_THREAD * pool::threads(), self.target.table.partitions_at_once());
        let compactor = self.target.compactor(self.plan.inputs().map(|input| input.live_rows()).sum(), tally);
        let (free, deadline, clock) =
            (Arc::new(Semaphore::new(slots)), self.deadline, self.target.table.environment.clock.clone());
        let admitted = stream::iter(self.plan.groups.clone()).then(move |group| {
            let per_slot = if group.method.moves_rows() { SORT_BYTES_PER_SLOT } else { MERGE_BYTES_PER_SLOT };
            let needed = (group.files().bytes / (per_slot * usual as u64 / slots as u64))
                .clamp(1, slots as u64) as u32;
            let admission = free.clone().acquire_many_owned(needed);
            async move { (group, admission.await) }
        });
        let in_time = admitted
            .take_while(move |_| std::future::ready(deadline.is_none_or(|deadline| clock.now() < deadline)));
        let target = self.target.clone();
        let start = move |(group, slots)| {
            let (target, compactor) = (target.clone(), compactor.clone());
            let task = pool::spawn(async move {
                let _held = slots;
                rewrite(target, compactor, group).await
            });
            async { task.await? }
        };
        let most = self.policy.options.max_concurrent_groups.map_or(slots, |most| slots.min(most as usize));
        in_time.map(start).buffer_unordered(most).boxed()
    }

    /// Commits what [`Self::rewrite`] gives.
    pub async fn commit(
        &self,
        rewritten: BoxStream<'_, Result<Rewritten>>,
        activity: &Arc<Activity>,
    ) -> Result<Report> {
        let mut report = Report { remaining: self.plan.postponed, ..Report::default() };
        match self.commit_and_redo(rewritten, &mut report, activity).await {
            Err(cause) if report.rewritten.count > 0 => {
                Err(Error::Partial { committed_files: report.rewritten.count, cause: cause.into() })
            }
            outcome => outcome.map(|()| report),
        }
    }

    async fn commit_and_redo(
        &self,
        rewritten: BoxStream<'_, Result<Rewritten>>,
        report: &mut Report,
        activity: &Arc<Activity>,
    ) -> Result<()> {
        let mut spoilt = self.commit_batches(rewritten, report, activity).await?;
        let mut policy = self.policy.clone();
        (policy.min_input_files, policy.min_idle_ms) = (1, 0);
        (policy.joins_specs, policy.options.tidies_manifests) = (false, false);
        for _ in 0..REDOS {
            if spoilt.is_empty() {
                break;
            }
            let inventory = self.target.table.reload().await?.inventory().await?;
            let inputs: HashSet<_> = spoilt.iter().map(|member| &member.input.location).collect();
            let files = inventory.files.iter().filter(|file| inputs.contains(file.location())).collect();
            let again = Self::of(&inventory, files, policy.clone(), self.deadline).await?;
            activity.notice(format!(
                "another writer changed files under the rewrite, so {} were planned again",
                spoilt.len()
            ));
            spoilt =
                again.commit_batches(again.rewrite(Arc::new(activity.tally())), report, activity).await?;
        }
        report.spoilt_files = spoilt.len() as u64;
        report.remaining = report.remaining + spoilt.iter().map(|member| member.input.size).collect();
        Ok(())
    }

    /// Returns the members of the groups that could not land.
    async fn commit_batches(
        &self,
        mut rewritten: BoxStream<'_, Result<Rewritten>>,
        report: &mut Report,
        activity: &Arc<Activity>,
    ) -> Result<Vec<Member>> {
        let (planned, mut unstarted) =
            (&self.target.table, self.plan.inputs().map(|input| input.size).collect::<Files>());
        let batch_bytes = self
            .policy
            .options
            .max_commits
            .map_or(self.policy.commit_bytes, |most| unstarted.bytes.div_ceil(most));
        let (mut base, mut spoilt, mut is_last) = (planned.clone(), Vec::new(), false);
        while !is_last {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while !is_last && bytes < batch_bytes.max(1) {
                let Some(next) = rewritten.try_next().await? else {
                    is_last = true;
                    break;
                };
                let files = next.group.files();
                unstarted =
                    Files { count: unstarted.count - files.count, bytes: unstarted.bytes - files.bytes };
                if self.gains_nothing_from(&next) {
                    activity.notice(
                        "some files were left as they are: they cannot be made smaller than the maximum size",
                    );
                } else {
                    bytes += files.bytes;
                    batch.push(next);
                }
            }
            let manifests = self
                .plan
                .manifests
                .iter()
                .filter(|_| is_last || unstarted.count == 0)
                .map(|manifest| manifest.location.clone());
            let mut operation = Rewrite::new(planned, &batch, manifests.collect());
            base.commit(&mut operation, activity).await?;
            report.dropped_delete_files += operation.dropped_delete_files;
            for (done, landed) in batch.iter().zip(operation.landed) {
                if landed {
                    report.rewritten = report.rewritten + done.group.files();
                    report.new = report.new + done.files.iter().map(|file| file.written.size).collect();
                } else {
                    spoilt.extend(done.group.members.iter().cloned());
                }
            }
            if !is_last {
                base = base.reload().await?;
            }
        }
        report.remaining = report.remaining + unstarted;
        Ok(spoilt)
    }

    /// Whether the new files are oversized files all over again, as when single rows exceed the maximum.
    /// Committing them would only make the next run do the same.
    fn gains_nothing_from(&self, Rewritten { group, files, .. }: &Rewritten) -> bool {
        let before = group.members.iter().filter(|member| member.reason == Reason::Large).count();
        let is_about_size =
            group.members.iter().all(|member| matches!(member.reason, Reason::Small | Reason::Large));
        let after = files.iter().filter(|file| file.written.size > self.plan.sizes.max).count();
        is_about_size && files.len() == group.members.len() && before > 0 && after >= before
    }
}

async fn rewrite(target: Target, compactor: Compactor, group: Group) -> Result<Rewritten> {
    let fresh = || Target { staging: target.table.staging(), ..target.clone() };
    let mut target = fresh();
    if !group.method.moves_rows() {
        let (files, spans) =
            target.merge(compactor, group.inputs().cloned().collect(), &group.partition, None).await?;
        return Ok(Rewritten { group, files, spans: Some(spans), staging: target.staging });
    }
    let inputs = |trusted: bool| {
        group
            .members
            .iter()
            .map(|member| (member.input.clone(), member.sorted_row_group_bytes.filter(|_| trusted)))
            .collect()
    };
    let files = match target.rewrite(inputs(true)).await {
        // Engines differ on the order of NaNs and uuids, and some claim an order that they did not write.
        Err(Error::Unsorted) => {
            target = fresh();
            target.rewrite(inputs(false)).await?
        }
        files => files?,
    };
    compactor.tally.input_bytes.fetch_add(group.files().bytes, Ordering::Relaxed);
    Ok(Rewritten { group, files, spans: None, staging: target.staging })
}
