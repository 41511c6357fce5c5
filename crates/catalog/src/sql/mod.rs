//! A SQLite file or a PostgreSQL database, in the layout of PyIceberg's `SqlCatalog` and Java's `JdbcCatalog`.
//!
//! Those engines use it at the same time and Java does not retry a busy database, so every write is one
//! short transaction, made after all files are in place.

mod database;
mod rows;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use bergsql_storage::{Location, Network, Settings, Storage, Stores, escape_segment, invalid};

use crate::landing::{self, Sent};
use crate::view::ViewMetadata;
use crate::{Action, Atomicity, Catalog, Error, Namespace, Outcome, Result, TableName, TableState, View};
use database::{Database, is_contended};
use rows::{Rows, TABLE, VIEW};

const DEFAULT_NAME: &str = "lake";
const DEFAULT_FILE: &str = "catalog.db";

pub struct SqlCatalog {
    name: String,
    database: Database,
    warehouse: Location,
    storage: Arc<dyn Storage>,
}

impl fmt::Debug for SqlCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl SqlCatalog {
    pub(crate) fn new(name: &str, settings: &Settings) -> io::Result<Self> {
        let warehouse = crate::open::warehouse(settings)?.ok_or_else(|| invalid("it needs a warehouse"))?;
        let database = match (settings.get("uri"), warehouse.local_path()) {
            (Some(uri), _) => Database::at(uri, settings)?,
            (None, Some(folder)) => Database::sqlite(folder.join(DEFAULT_FILE)),
            (None, None) => {
                return Err(invalid("it needs the uri of a database, since its warehouse is not local"));
            }
        };
        let storage = Arc::new(Stores::new(settings, Network::new(settings)?)?);
        Ok(Self { name: name.into(), database, warehouse, storage })
    }

    /// The warehouse in `folder`, whose database appears at the first write. One that holds exactly one
    /// catalog is opened under that catalog's name.
    pub async fn embedded(folder: &Path, warehouse: Location, storage: Arc<dyn Storage>) -> Result<Self> {
        let database = Database::sqlite(folder.join(DEFAULT_FILE));
        let mut catalog = Self { name: DEFAULT_NAME.into(), database, warehouse, storage };
        // Each end of an index is found without reading the rest.
        let ends = ["iceberg_tables", "iceberg_namespace_properties"].map(|table| {
            format!(
                "SELECT min(catalog_name) AS name FROM {table} UNION SELECT max(catalog_name) FROM {table}"
            )
        });
        let rows = match catalog.read().await? {
            Some(mut rows) => rows
                .connection
                .rows(sqlx::AssertSqlSafe(ends.join(" UNION ")), &[])
                .await
                .map_err(|cause| catalog.failed(cause))?,
            None => Vec::new(),
        };
        if let [only] = &Vec::from_iter(rows.iter().filter_map(|row| row.get("name")))[..] {
            catalog.name = only.clone();
        }
        Ok(catalog)
    }

    fn failed(&self, cause: sqlx::Error) -> Error {
        Error::Database {
            catalog: self.name.clone(),
            advice: self.database.advice(&cause),
            cause: cause.into(),
        }
    }

    async fn read(&self) -> Result<Option<Rows<'_>>> {
        let connection = self.database.read().await.map_err(|cause| self.failed(cause))?;
        Ok(connection.map(|connection| Rows { catalog: self, connection }))
    }

    async fn metadata_location(&self, kind: &str, name: &TableName) -> Result<Option<Location>> {
        let Some(mut rows) = self.read().await? else { return Ok(None) };
        rows.metadata_location(kind, name).await
    }

    async fn names(&self, kind: &str, namespace: &Namespace) -> Result<Vec<String>> {
        let Some(mut rows) = self.read().await? else { return Ok(Vec::new()) };
        rows.names(kind, namespace).await
    }

    /// `written` has the new state for each change.
    async fn carry_out(&self, actions: &[Action], written: Vec<TableState>) -> Result<Outcome> {
        let connection = self.database.begin().await.map_err(|cause| self.failed(cause))?;
        let (mut rows, mut sent) = (Rows { catalog: self, connection }, Vec::new());
        for action in actions {
            match action {
                Action::CreateNamespace(namespace) => rows.create_namespace(namespace).await?,
                Action::DropNamespace(namespace) => rows.drop_namespace(namespace).await?,
                Action::Rename { from, to } => rows.rename(from, to).await?,
                Action::Drop(name, expected) => rows.drop_table(name, expected.as_ref()).await?,
                Action::Change(base, change) => {
                    let next = &written[sent.len()];
                    sent.push(Sent { base, change, next });
                    if let Some(new) = &next.metadata_location
                        && !rows.swap(base, new).await?
                    {
                        return Ok(Outcome::Rejected);
                    }
                }
            }
        }
        match rows.connection.commit().await {
            Ok(()) => Ok(Outcome::Committed(written)),
            Err(error) if is_contended(&error) => Ok(Outcome::Rejected),
            Err(error) => Ok(landing::look_for(self, &sent, self.failed(error)).await),
        }
    }
}

#[async_trait]
impl Catalog for SqlCatalog {
    fn name(&self) -> &str {
        &self.name
    }

    async fn storage(&self) -> Result<Arc<dyn Storage>> {
        Ok(self.storage.clone())
    }

    async fn namespaces(&self) -> Result<Vec<Namespace>> {
        let Some(mut rows) = self.read().await? else { return Ok(Vec::new()) };
        Ok(rows.namespaces().await?.into_iter().collect())
    }

    async fn tables(&self, namespace: &Namespace) -> Result<Vec<String>> {
        self.names(TABLE, namespace).await
    }

    async fn has_table(&self, name: &TableName) -> Result<bool> {
        // The rows join levels with a dot, so such a level would find another namespace's table.
        let is_storable = !name.namespace.0.iter().any(|level| level.contains('.'));
        Ok(is_storable && self.metadata_location(TABLE, name).await?.is_some())
    }

    async fn load_table(&self, name: &TableName) -> Result<TableState> {
        let locate = || async {
            self.metadata_location(TABLE, name).await?.ok_or_else(|| Error::NoSuchTable(name.clone()))
        };
        TableState::follow(name, locate, &self.storage).await
    }

    async fn views(&self, namespace: &Namespace) -> Result<Vec<String>> {
        self.names(VIEW, namespace).await
    }

    async fn load_view(&self, name: &TableName) -> Result<Option<View>> {
        let Some(location) = self.metadata_location(VIEW, name).await? else { return Ok(None) };
        let json = crate::metadata::read_json(&location, &*self.storage).await?;
        let metadata = serde_json::from_slice::<ViewMetadata>(&json).map_err(|error| error.to_string());
        metadata
            .and_then(|metadata| Ok(Some(metadata.current()?)))
            .map_err(|cause| Error::Damaged { location, cause })
    }

    async fn default_location(&self, name: &TableName) -> Result<Location> {
        let stated = match self.read().await? {
            Some(mut rows) => rows.location_of(&name.namespace).await?,
            None => None,
        };
        let levels = name.namespace.0.iter();
        let nested =
            || levels.fold(self.warehouse.clone(), |folder, level| folder.join(&escape_segment(level)));
        Ok(stated.unwrap_or_else(nested).join(&escape_segment(&name.name)))
    }

    async fn atomicity(&self) -> Result<Atomicity> {
        Ok(Atomicity::Anything)
    }

    async fn commit(&self, actions: Vec<Action>, files: &dyn Storage) -> Result<Outcome> {
        let mut written = Vec::new();
        for action in &actions {
            if let Action::Change(base, change) = action {
                written.push(base.write_next(change, files).await?);
            }
        }
        match self.carry_out(&actions, written).await {
            Err(Error::Database { cause, .. }) if is_contended(&cause) => Ok(Outcome::Rejected),
            outcome => outcome,
        }
    }

    fn database(&self) -> Option<Location> {
        if let Database::Sqlite(file, _) = &self.database { Location::of_path(file).ok() } else { None }
    }
}
