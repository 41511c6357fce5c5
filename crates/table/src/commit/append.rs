//! Commits new data files.

use std::sync::Arc;

use async_trait::async_trait;
use iceberg::spec::{MAIN_BRANCH, NestedFieldRef};

use super::{Attempt, Edit, Operation, Producer};
use crate::alter::{self, Alter};
use crate::manifest::{DataFile, Entry};
use crate::write::{NewFile, Target};
use crate::{Activity, Error, Result, Staging, Table};

pub(crate) struct Append {
    /// As it was when the files were written.
    planned: Table,
    edit: Edit,
    files: Arc<Staging>,
    producer: Producer,
}

impl Append {
    pub fn new(planned: &Table, added: Vec<NewFile>, files: Arc<Staging>) -> Self {
        let added = added.into_iter().map(|file| Entry::added(DataFile::from(file), None)).collect();
        Self {
            planned: planned.clone(),
            edit: Edit { added, ..Edit::default() },
            files,
            producer: Producer::new(),
        }
    }

    pub fn summarise(&mut self, key: &str, value: String) {
        self.edit.properties.insert(key.into(), value);
    }
}

#[async_trait]
impl Operation for Append {
    /// An append conflicts with no other writer's rows.
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        base.check_takes_files_of(&self.planned)?;
        self.producer.attempt(base, &self.edit, vec![self.files.clone()]).await.map(Some)
    }
}

impl Table {
    /// Checks that rows written for the table as it was `planned` on still fit it.
    pub(super) fn check_takes_files_of(&self, planned: &Table) -> Result<()> {
        let (before, now, branch) = (planned.metadata(), self.metadata(), self.branch()?);
        let is_branch = |table: &Table| table.state.refs.get(branch).map(|reference| reference.is_branch());
        if branch != MAIN_BRANCH && is_branch(planned) != is_branch(self) {
            return Err(Error::Conflict(format!("another writer dropped or made branch {branch} meanwhile")));
        }
        // Ids that an ALTER gave out in a transaction may have gone to another writer's.
        let has_same_ids = now.schema_by_id(before.current_schema_id()) == Some(before.current_schema())
            && now.partition_spec_by_id(before.default_partition_spec_id())
                == Some(before.default_partition_spec())
            && now.sort_order_by_id(before.default_sort_order_id()) == Some(before.default_sort_order());
        if !has_same_ids {
            return Err(Error::Conflict(format!("another writer altered table {} meanwhile", self.name())));
        }
        let (before, now) = (before.current_schema(), now.current_schema());
        let is_new_rule = |field: &&NestedFieldRef| match before.field_by_id(field.id) {
            Some(old) => field.required && !old.required,
            None => field.required && field.initial_default.is_none(),
        };
        // What is required inside a column that was added since does not bind rows that lack the column.
        let known = before.field_id_to_fields().keys().filter_map(|id| now.field_by_id(*id));
        match known.chain(now.as_struct().fields()).find(is_new_rule) {
            Some(field) => Err(Error::Conflict(format!(
                "another writer made column \"{}\" NOT NULL meanwhile",
                field.name
            ))),
            None => Ok(()),
        }
    }
}

impl Target {
    /// Adds `files`. A staged table comes into being in the same commit, even if there are none.
    pub async fn append(&self, files: Vec<NewFile>, activity: &Arc<Activity>) -> Result<()> {
        self.append_altered(&self.table, Vec::new(), files, activity).await
    }

    /// `files` were written for what `edits` make of `base`. Both land in one commit.
    pub async fn append_altered(
        &self,
        base: &Table,
        edits: Vec<alter::Edit>,
        files: Vec<NewFile>,
        activity: &Arc<Activity>,
    ) -> Result<()> {
        let alter = (!edits.is_empty()).then(|| base.step(Alter(edits)));
        let append =
            (!files.is_empty()).then(|| base.step(Append::new(&self.table, files, self.staging.clone())));
        base.submit(alter.into_iter().chain(append).collect(), activity).await
    }
}
