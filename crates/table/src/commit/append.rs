//! Commits new data files.

use std::sync::Arc;

use iceberg::spec;
use itertools::Itertools;

use super::snapshot::{NewSnapshot, new_snapshot_id};
use super::{Attempt, Operation, commit};
use crate::manifest::{Manifest, write_manifests};
use crate::write::NewFile;
use crate::{Activity, Error, Result, Staging, Table};

struct Append {
    /// `None` if there are no files.
    snapshot: Option<NewSnapshot>,
    manifests: Vec<Manifest>,
    /// The one that the rows were checked against.
    schema: spec::SchemaRef,
}

impl Operation for Append {
    /// An append conflicts with no other writer's rows.
    async fn prepare(&mut self, base: &Table, files: &Staging) -> Result<Option<Attempt>> {
        let now = base.metadata().current_schema();
        let was_required = |id| self.schema.field_by_id(id).is_some_and(|field| field.required);
        let is_new_rule = |field: &&spec::NestedFieldRef| field.required && !was_required(field.id);
        // What is required inside a column that was added since does not bind rows that lack the column.
        let known = self.schema.field_id_to_fields().keys().filter_map(|id| now.field_by_id(*id));
        if let Some(field) = known.chain(now.as_struct().fields()).find(is_new_rule) {
            return Err(Error::Conflict(format!(
                "another writer made column \"{}\" NOT NULL meanwhile",
                field.name
            )));
        }
        match &self.snapshot {
            Some(snapshot) => Ok(Some(
                snapshot.attempt(base, files, &self.manifests, base.current_manifests().await?).await?,
            )),
            None => Ok(base.state.metadata_location.is_none().then(Attempt::default)),
        }
    }
}

impl Table {
    /// Adds `files`, which were written through `staged`. A staged table comes into being in the
    /// same commit, even if there are none.
    pub async fn append(
        &self,
        files: Vec<NewFile>,
        staged: &Arc<Staging>,
        activity: &Arc<Activity>,
    ) -> Result<()> {
        let id = new_snapshot_id();
        let entries = files.into_iter().map(|file| file.into_entry(id, None)).collect_vec();
        let added = entries.iter().map(|entry| &*entry.file).collect_vec();
        let snapshot =
            (!added.is_empty()).then(|| NewSnapshot::new(id, spec::Operation::Append, &added, &[]));
        let manifests = write_manifests(self, &**staged, id, entries).await?;
        commit(
            self,
            &mut Append { snapshot, manifests, schema: self.metadata().current_schema().clone() },
            staged,
            activity,
        )
        .await
        .map(drop)
    }
}
