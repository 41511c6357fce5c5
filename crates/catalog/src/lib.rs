//! Names come in; table metadata goes out. Changes go in; one of three outcomes comes back.

mod forms;
mod glue;
mod landing;
mod metadata;
mod name;
mod open;
mod rehearsal;
mod rest;
mod sql;
mod view;

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bergsql_storage::{Failure, Location, Storage};
use iceberg::TableUpdate;

pub use forms::inline_manifests;
pub use metadata::TableState;
pub use name::{Namespace, TableName};
pub use open::{KEYS, open};
pub use rehearsal::Rehearsal;
pub use sql::SqlCatalog;
pub use view::View;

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
    #[error("{0}")]
    Unsupported(String),
    /// The catalog's settings cannot work.
    #[error("catalog {catalog}: {problem}")]
    Settings { catalog: String, problem: io::Error },
    #[error("catalog {catalog}: {key} is not a known key")]
    UnknownKey { catalog: String, key: String },
    /// `advice` is empty, or names the setting to look at.
    #[error("catalog {catalog}: {failure}{}{advice}", if advice.is_empty() { "" } else { "; " })]
    Service { catalog: String, failure: Box<Failure>, advice: &'static str },
    #[error("catalog {catalog}: its answer is not what the protocol says: {cause}")]
    Protocol { catalog: String, cause: String },
    #[error("the database of catalog {catalog} failed: {cause}{}{advice}", if advice.is_empty() { "" } else { "; " })]
    Database { catalog: String, cause: Box<sqlx::Error>, advice: String },
}

impl Error {
    fn failure(&self) -> Option<&Failure> {
        if let Self::Service { failure, .. } = self { Some(failure) } else { None }
    }

    fn has_status(&self, statuses: &[u16]) -> bool {
        self.failure().is_some_and(|failure| failure.has_status(statuses))
    }

    fn has_code(&self, code: &str) -> bool {
        self.failure().is_some_and(|failure| failure.code == code)
    }

    /// Whether the catalog is there, and keeps this from us.
    pub fn is_forbidden(&self) -> bool {
        self.has_status(&[403]) || self.has_code("AccessDeniedException")
    }

    /// Whether a change that ended in this may have been made.
    fn is_doubtful(&self) -> bool {
        matches!(self, Self::Protocol { .. }) || self.failure().is_some_and(Failure::may_have_happened)
    }
}

/// What to do to a table, provided that nobody else has changed it.
#[derive(Debug, Clone, Default)]
pub struct Change {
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
    /// The new state for each [`Action::Change`] in order, or for none if the catalog does not tell.
    Committed(Vec<TableState>),
    /// The answer was lost or misleading, and the table shows the change.
    Found,
    /// Another writer came first. The change certainly did not land and may be tried again.
    Rejected,
    /// The change may have landed, or may land later.
    Unknown(Error),
}

/// The most that a catalog can carry out as one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Atomicity {
    OneAction,
    TableChanges,
    Anything,
}

/// Opening one reaches nothing, and no call reads more than it is asked for.
#[async_trait]
pub trait Catalog: Debug + Send + Sync {
    fn name(&self) -> &str;

    /// For files that belong to none of its tables. A table's own storage is in its state.
    async fn storage(&self) -> Result<Arc<dyn Storage>>;

    /// Every namespace, nested ones included, in order.
    async fn namespaces(&self) -> Result<Vec<Namespace>>;

    /// The namespaces one level below `parent`, which has no levels for the top.
    async fn children(&self, parent: &Namespace) -> Result<Vec<Namespace>> {
        Ok(self.namespaces().await?.into_iter().filter(|namespace| namespace.is_child_of(parent)).collect())
    }

    /// The names of the tables directly in `namespace`, in order.
    async fn tables(&self, namespace: &Namespace) -> Result<Vec<String>>;

    async fn has_table(&self, name: &TableName) -> Result<bool>;

    async fn load_table(&self, name: &TableName) -> Result<TableState>;

    async fn views(&self, _namespace: &Namespace) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn load_view(&self, _name: &TableName) -> Result<Option<View>> {
        Ok(None)
    }

    /// Where we put a new table unless its creator says otherwise.
    async fn default_location(&self, name: &TableName) -> Result<Location>;

    /// Whether the catalog itself chooses the location and the field ids of a new table.
    fn places_tables(&self) -> bool {
        false
    }

    /// The table that `draft` will become, so that files can be written for it. `None` if the catalog
    /// cannot say before the table exists. It has a metadata location if the catalog has created it instead.
    async fn stage(&self, draft: &TableState) -> Result<Option<TableState>> {
        Ok(Some(draft.clone()))
    }

    async fn atomicity(&self) -> Result<Atomicity>;

    /// Carries out all of `actions`, in order, or none. Metadata files are written through `files`.
    /// An `Err` means that nothing changed.
    async fn commit(&self, actions: Vec<Action>, files: &dyn Storage) -> Result<Outcome>;

    /// The file that holds the catalog itself, if it lies where tables may.
    fn database(&self) -> Option<Location> {
        None
    }
}
