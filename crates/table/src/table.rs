//! A table as one statement sees it.

use std::fmt::Debug;
use std::sync::Arc;

use bergsql_catalog::{Catalog, TableName, TableState};
use bergsql_datafile::property::Properties;
use bergsql_storage::Storage;
use iceberg::spec::{FormatVersion, TableMetadata};
use tokio_util::task::TaskTracker;

use crate::manifest::Cache;
use crate::{Error, Result};

pub trait Clock: Debug + Send + Sync {
    /// Milliseconds since 1970.
    fn now(&self) -> i64;
}

#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> i64 {
        chrono::Utc::now().timestamp_millis()
    }
}

/// Everything outside the process but the catalog. Tests put their own in.
#[derive(Debug, Clone)]
pub struct Environment {
    pub storage: Arc<dyn Storage>,
    pub clock: Arc<dyn Clock>,
    /// Commits and clean-ups, which must end even if their statement is cancelled.
    pub background: TaskTracker,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub state: TableState,
    pub catalog: Arc<dyn Catalog>,
    pub environment: Environment,
    /// Shared by reloads, so that a retried commit reads only the manifests that are new.
    pub(crate) manifests: Arc<Cache>,
}

impl Table {
    pub fn new(state: TableState, catalog: Arc<dyn Catalog>, environment: Environment) -> Self {
        Self { state, catalog, environment, manifests: Arc::default() }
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

    pub(crate) async fn reload(&self) -> Result<Self> {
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
        let feature = match self.metadata().format_version() {
            FormatVersion::V3 => "uses format version 3",
            _ if self.state.property("encryption.key-id").is_some() => "is encrypted",
            _ => return Ok(()),
        };
        Err(Error::Unsupported(format!("table {} {feature}, which is not supported", self.name())))
    }
}
