//! Names come in; table metadata goes out. Changes go in; one of three outcomes comes back.

mod forms;
mod metadata;
mod name;
mod sqlite;

use std::fmt::Debug;

use async_trait::async_trait;
use bergsql_storage::{Location, Storage};
use iceberg::{TableRequirement, TableUpdate};

pub use forms::inline_manifests;
pub use metadata::TableState;
pub use name::{Namespace, TableName};
pub use sqlite::SqliteCatalog;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("namespace {0} does not exist")]
    NoSuchNamespace(Namespace),
    #[error("table {0} does not exist")]
    NoSuchTable(TableName),
    #[error("namespace {0} already exists")]
    NamespaceExists(Namespace),
    #[error("table {0} already exists")]
    TableExists(TableName),
    #[error("another writer changed table {0} meanwhile")]
    TableChanged(TableName),
    #[error("namespace {0} is not empty")]
    NamespaceNotEmpty(Namespace),
    #[error("{0}")]
    InvalidName(String),
    /// Iceberg's rules forbid the change.
    #[error("{}", .0.message())]
    InvalidChange(#[from] iceberg::Error),
    #[error("table metadata {location} is damaged: {cause}")]
    Damaged { location: Location, cause: String },
    #[error(transparent)]
    Storage(#[from] bergsql_storage::Error),
    #[error("the catalog database failed: {0}")]
    Database(#[from] sqlx::Error),
}

/// What to do to a table, and what must still be true of it.
#[derive(Debug, Clone, Default)]
pub struct Change {
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
}

#[derive(Debug, Clone)]
pub enum Action {
    CreateNamespace(Namespace),
    /// Fails unless the namespace is empty.
    DropNamespace(Namespace),
    /// Creates the table if its state is staged.
    Change(TableState, Change),
    Rename {
        from: TableName,
        to: TableName,
    },
    /// Forgets the table, provided that it has the metadata file if one is given. Its files stay.
    Drop(TableName, Option<Location>),
}

#[derive(Debug)]
pub enum Outcome {
    /// The new state for each [`Action::Change`], in order.
    Committed(Vec<TableState>),
    /// Another writer came first. The change certainly did not land and may be tried again.
    Rejected,
    /// The change may have landed, or may land later.
    Unknown(Error),
}

#[async_trait]
pub trait Catalog: Debug + Send + Sync {
    fn name(&self) -> &str;

    /// Every namespace, nested ones included, in order.
    async fn namespaces(&self) -> Result<Vec<Namespace>>;

    /// The names of the tables directly in `namespace`, in order.
    async fn tables(&self, namespace: &Namespace) -> Result<Vec<String>>;

    async fn load_table(&self, name: &TableName) -> Result<TableState>;

    /// Where a new table goes unless its creator says otherwise.
    async fn default_location(&self, name: &TableName) -> Result<Location>;

    /// Carries out all of `actions`, in order, or none. Metadata files are written through `files`.
    /// An `Err` means that nothing changed.
    async fn commit(&self, actions: Vec<Action>, files: &dyn Storage) -> Result<Outcome>;

    /// The file that holds the catalog itself, if it lies where tables may.
    fn database(&self) -> Option<Location>;
}
