//! A table as one statement sees it.

use std::sync::{Arc, Weak};

use bergsql_catalog::{Catalog, Change, TableName, TableState};
use bergsql_datafile::property::Properties;
use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, NestedFieldRef, SchemaRef, SnapshotRef, TableMetadata, Type,
};

use crate::alter::tree;
use crate::manifest::Cache;
use crate::{Environment, Error, Result, Transaction};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Version {
    /// Read with the current schema, which is the one that writes to it follow.
    Branch(String),
    /// Read with the schema of its time.
    Snapshot(i64),
}

#[derive(Debug, Clone)]
pub struct Table {
    pub state: TableState,
    pub catalog: Arc<dyn Catalog>,
    pub environment: Environment,
    pub(crate) version: Version,
    /// Where changes wait for COMMIT. Weak, because the transaction holds its tables.
    pub(crate) transaction: Option<Weak<Transaction>>,
    /// Shared by reloads, so that a retried commit reads only the files that are new.
    pub(crate) cache: Arc<Cache>,
}

impl Table {
    pub fn new(state: TableState, catalog: Arc<dyn Catalog>, environment: Environment) -> Self {
        let version = Version::Branch(MAIN_BRANCH.into());
        Self { state, catalog, environment, version, transaction: None, cache: Arc::default() }
    }

    pub fn name(&self) -> &TableName {
        &self.state.name
    }

    pub fn metadata(&self) -> &TableMetadata {
        &self.state.metadata
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties(self.metadata().properties())
    }

    pub fn snapshot(&self) -> Option<&SnapshotRef> {
        self.metadata().snapshot_by_id(match &self.version {
            Version::Branch(name) => self.state.refs.get(name)?.snapshot_id,
            Version::Snapshot(id) => *id,
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        let of_its_time = self.snapshot().filter(|_| matches!(self.version, Version::Snapshot(_)));
        let of_its_time =
            of_its_time.and_then(|snapshot| self.metadata().schema_by_id(snapshot.schema_id()?));
        of_its_time.unwrap_or(self.metadata().current_schema())
    }

    /// The branch that changes go to.
    pub fn branch(&self) -> Result<&str> {
        match &self.version {
            Version::Branch(name) => Ok(name),
            Version::Snapshot(_) => {
                Err(Error::invalid(format!("a tag or snapshot of {} cannot be changed", self.name())))
            }
        }
    }

    /// Version 3 brings row lineage, deletion vectors and defaults.
    pub fn is_v3(&self) -> bool {
        self.metadata().format_version() >= FormatVersion::V3
    }

    /// The table as it would be after `change`.
    pub(crate) fn after(&self, change: Change) -> Result<Self> {
        Ok(Self { state: self.state.apply(change)?, ..self.clone() })
    }

    pub async fn reload(&self) -> Result<Self> {
        let state = self.catalog.load_table(self.name()).await?;
        if state.metadata.uuid() != self.metadata().uuid() {
            return Err(Error::Conflict(format!(
                "table {} was replaced by another of the same name",
                self.name()
            )));
        }
        Ok(Self { state, ..self.clone() })
    }

    /// Guards everything that reads rows or changes the table. Its metadata can always be shown.
    pub fn check_supported(&self) -> Result<()> {
        match self.state.property("encryption.key-id") {
            Some(_) => {
                Err(Error::Unsupported(format!("table {} is encrypted, which is not supported", self.name())))
            }
            None => Ok(()),
        }
    }

    /// Refuses columns whose values we cannot read. Those of type `unknown` have none, and are null.
    pub fn check_readable(&self, columns: &[NestedFieldRef]) -> Result<()> {
        self.refuse_opaque(columns, |kind| kind != "unknown")
    }

    pub(crate) fn refuse_opaque(
        &self,
        columns: &[NestedFieldRef],
        matters: impl Fn(&str) -> bool,
    ) -> Result<()> {
        for field in columns.iter().flat_map(tree::descendants) {
            let kind = self.state.opaque_type(self.schema().schema_id(), field.id);
            if matches!(*field.field_type, Type::Variant(_)) && matters(kind) {
                let (column, table) =
                    (self.schema().name_by_field_id(field.id).unwrap_or(&field.name), self.name());
                return Err(Error::Unsupported(format!(
                    "column \"{column}\" of {table} has type {kind}, which is not supported"
                )));
            }
        }
        Ok(())
    }
}
