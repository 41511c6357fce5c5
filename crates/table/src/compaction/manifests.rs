//! REWRITE MANIFESTS: the same entries, in the order of their partitions, in manifests of the target size.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use iceberg::spec;

use super::Retired;
use crate::commit::{Attempt, Edit, Operation, Producer};
use crate::manifest::{Entry, deal};
use crate::{Activity, Result, Table};

pub struct ManifestPlan {
    pub retired: Vec<Retired>,
}

#[derive(Default)]
pub struct ManifestReport {
    pub rewritten: u64,
    pub added: u64,
}

impl ManifestPlan {
    /// Leaves alone the manifests of a spec that are just what a rewrite would give.
    pub async fn new(table: &Table, only_spec: Option<i32>) -> Result<Self> {
        table.check_supported()?;
        let mut listed = table.current_manifests().await?;
        listed.retain(|manifest| only_spec.is_none_or(|id| id == manifest.spec_id));
        let manifests: Vec<_> = table.live_entries(listed).try_collect().await?;
        let entries = manifests.iter().flat_map(|(_, entries)| entries.iter().cloned()).collect();
        // The entries are the same ones, so their addresses tell them apart.
        let identity = |entries: &[Entry]| {
            let mut files = Vec::from_iter(entries.iter().map(|entry| Arc::as_ptr(&entry.file) as usize));
            files.sort_unstable();
            files
        };
        let wanted: HashSet<_> = deal(table, entries)?.iter().map(|batch| identity(batch)).collect();
        let class = |manifest: &crate::manifest::Manifest| (manifest.spec_id, manifest.holds_deletes);
        let untidy = manifests.iter().filter(|(manifest, entries)| {
            let is_miscounted =
                manifest.counts.is_some_and(|counts| counts.live_files() != entries.len() as i64);
            !entries.is_empty() && (is_miscounted || !wanted.contains(&identity(entries)))
        });
        let untidy: HashSet<_> = untidy.map(|(manifest, _)| class(manifest)).collect();
        let due = manifests
            .iter()
            .filter(|(manifest, entries)| entries.is_empty() || untidy.contains(&class(manifest)));
        Ok(Self { retired: due.map(|(manifest, _)| manifest.into()).collect() })
    }

    pub async fn commit(self, table: &Table, activity: &Arc<Activity>) -> Result<ManifestReport> {
        let merged = self.retired.into_iter().map(|manifest| manifest.location).collect();
        let edit = Edit { operation: spec::Operation::Replace, merged, ..Edit::default() };
        let mut operation =
            RewriteManifests { edit, producer: Producer::new(), report: ManifestReport::default() };
        table.commit(&mut operation, activity).await?;
        Ok(operation.report)
    }
}

struct RewriteManifests {
    edit: Edit,
    producer: Producer,
    report: ManifestReport,
}

#[async_trait]
impl Operation for RewriteManifests {
    /// Conflicts with nothing: a manifest that a rival has replaced is just left out.
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        self.report = ManifestReport::default();
        if !base
            .current_manifests()
            .await?
            .iter()
            .any(|manifest| self.edit.merged.contains(&manifest.location))
        {
            return Ok(None);
        }
        let attempt = self.producer.attempt(base, &self.edit, Vec::new()).await?;
        (self.report.rewritten, self.report.added) = self.producer.manifest_counts();
        Ok(Some(attempt))
    }
}
