//! A SQLite file in the layout of PyIceberg's `SqlCatalog` and Java's `JdbcCatalog`.
//!
//! Those engines use the file at the same time and Java does not retry a busy database, so every
//! write is one short statement or transaction, made after all files are in place.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bergsql_storage::{Location, Storage, escape_segment};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteRow, SqliteSynchronous};
use sqlx::{Row, SqliteConnection, SqlitePool};
use tokio::sync::OnceCell;

use crate::{Action, Catalog, Error, Namespace, Outcome, Result, TableName, TableState};

const DEFAULT_NAME: &str = "lake";
const SQLITE_BUSY: &str = "5";
/// The width of the name columns, which other databases with this layout enforce.
const MAX_NAME_CHARS: usize = 255;

const LAYOUT: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL, metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key));";

/// A namespace exists if a table or a property names it, or names one below it.
const MENTIONS: &str = "
    SELECT catalog_name, namespace FROM iceberg_namespace_properties
    UNION SELECT catalog_name, table_namespace FROM iceberg_tables";

const THE_TABLE: &str = "catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3";

#[derive(Debug)]
pub struct SqliteCatalog {
    name: String,
    file: PathBuf,
    warehouse: Location,
    storage: Arc<dyn Storage>,
    pool: OnceCell<SqlitePool>,
}

impl SqliteCatalog {
    /// Creates nothing: the file appears at the first write. Without a `name`, a database that
    /// holds exactly one catalog is opened under that catalog's name.
    pub async fn open(
        name: Option<&str>,
        file: PathBuf,
        warehouse: Location,
        storage: Arc<dyn Storage>,
    ) -> Result<Self> {
        let initial = name.unwrap_or(DEFAULT_NAME).to_owned();
        let mut catalog = Self { name: initial, file, warehouse, storage, pool: OnceCell::new() };
        if let (None, Some(pool)) = (name, catalog.existing().await?) {
            let query = format!("SELECT DISTINCT catalog_name FROM ({MENTIONS})");
            let names: Vec<String> = sqlx::query_scalar(&query).fetch_all(pool).await?;
            if let [only] = names.as_slice() {
                catalog.name = only.clone();
            }
        }
        Ok(catalog)
    }

    async fn existing(&self) -> Result<Option<&SqlitePool>> {
        if self.pool.initialized() || self.file.exists() { self.created().await.map(Some) } else { Ok(None) }
    }

    async fn created(&self) -> Result<&SqlitePool> {
        let connect = async || {
            if let Some(folder) = self.file.parent() {
                std::fs::create_dir_all(folder).map_err(sqlx::Error::Io)?;
            }
            let options = SqliteConnectOptions::new()
                .filename(&self.file)
                .create_if_missing(true)
                .synchronous(SqliteSynchronous::Full)
                .busy_timeout(Duration::from_secs(30));
            let pool = SqlitePoolOptions::new().max_connections(4).connect_with(options).await?;
            // Where both tables exist this takes no write lock, and an older layout stays as it is.
            sqlx::raw_sql(LAYOUT).execute(&pool).await?;
            Ok(pool)
        };
        self.pool.get_or_try_init(connect).await
    }

    fn on_table<'q>(
        &'q self,
        statement: &'q str,
        name: &'q TableName,
    ) -> sqlx::query::Query<'q, sqlx::Sqlite, sqlx::sqlite::SqliteArguments<'q>> {
        sqlx::query(statement).bind(&self.name).bind(name.namespace.to_string()).bind(&name.name)
    }

    async fn namespaces_in(&self, database: &mut SqliteConnection) -> Result<BTreeSet<Namespace>> {
        let query = format!("SELECT namespace FROM ({MENTIONS}) WHERE catalog_name = ?1");
        let mentioned: Vec<String> = sqlx::query_scalar(&query).bind(&self.name).fetch_all(database).await?;
        let mut namespaces = BTreeSet::new();
        for dotted in mentioned {
            let levels: Vec<String> = dotted.split('.').map(String::from).collect();
            namespaces.extend((1..=levels.len()).map(|depth| Namespace(levels[..depth].to_vec())));
        }
        Ok(namespaces)
    }

    async fn metadata_location(&self, name: &TableName) -> Result<Location> {
        let missing = || Error::NoSuchTable(name.clone());
        let pool = self.existing().await?.ok_or_else(missing)?;
        let query = format!("SELECT * FROM iceberg_tables WHERE {THE_TABLE}");
        let row =
            self.on_table(&query, name).fetch_optional(pool).await?.filter(is_table).ok_or_else(missing)?;
        Ok(Location::new(row.try_get::<&str, _>("metadata_location")?))
    }

    /// Checks that a table can be given `name`.
    async fn check_free(&self, database: &mut SqliteConnection, name: &TableName) -> Result<()> {
        check_name("table", &name.name)?;
        if !self.namespaces_in(database).await?.contains(&name.namespace) {
            return Err(Error::NoSuchNamespace(name.namespace.clone()));
        }
        let query = format!("SELECT 1 FROM iceberg_tables WHERE {THE_TABLE}");
        match self.on_table(&query, name).fetch_optional(database).await? {
            Some(_) => Err(Error::TableExists(name.clone())),
            None => Ok(()),
        }
    }

    /// Points the catalog at `new`. Swapping on the metadata location asserts that nothing at all has
    /// changed since `base`, which covers every requirement that a change can state.
    async fn swap(&self, database: &mut SqliteConnection, base: &TableState, new: &Location) -> Result<bool> {
        if let Some(old) = &base.metadata_location {
            let update = format!(
                "UPDATE iceberg_tables SET previous_metadata_location = ?4, metadata_location = ?5
                 WHERE {THE_TABLE} AND metadata_location = ?4"
            );
            let update = self.on_table(&update, &base.name).bind(old.as_str()).bind(new.as_str());
            return Ok(update.execute(database).await?.rows_affected() == 1);
        }
        self.check_free(database, &base.name).await?;
        let typed = "SELECT 1 FROM pragma_table_info('iceberg_tables') WHERE name = 'iceberg_type'";
        let (column, value) = match sqlx::query(typed).fetch_optional(&mut *database).await? {
            Some(_) => (", iceberg_type", ", 'TABLE'"),
            None => ("", ""),
        };
        let insert = format!(
            "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location{column})
             VALUES (?1, ?2, ?3, ?4{value})"
        );
        self.on_table(&insert, &base.name).bind(new.as_str()).execute(database).await?;
        Ok(true)
    }

    async fn create_namespace(&self, database: &mut SqliteConnection, namespace: &Namespace) -> Result<()> {
        check_name("namespace", &namespace.to_string())?;
        if let Some(level) = namespace.0.iter().find(|level| level.is_empty() || level.contains('.')) {
            return Err(Error::InvalidName(format!(
                "namespace level \"{level}\" is empty or has a dot, which this catalog uses between levels"
            )));
        }
        if self.namespaces_in(database).await?.contains(namespace) {
            return Err(Error::NamespaceExists(namespace.clone()));
        }
        let insert =
            "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
                      VALUES (?1, ?2, 'exists', 'true')";
        sqlx::query(insert).bind(&self.name).bind(namespace.to_string()).execute(database).await?;
        Ok(())
    }

    async fn drop_namespace(&self, database: &mut SqliteConnection, namespace: &Namespace) -> Result<()> {
        let all = self.namespaces_in(database).await?;
        let table =
            sqlx::query("SELECT 1 FROM iceberg_tables WHERE catalog_name = ?1 AND table_namespace = ?2");
        let table = table.bind(&self.name).bind(namespace.to_string()).fetch_optional(&mut *database).await?;
        if !all.contains(namespace) {
            return Err(Error::NoSuchNamespace(namespace.clone()));
        }
        if table.is_some() || all.iter().any(|other| other != namespace && other.0.starts_with(&namespace.0))
        {
            return Err(Error::NamespaceNotEmpty(namespace.clone()));
        }
        let delete = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = ?1 AND namespace = ?2";
        sqlx::query(delete).bind(&self.name).bind(namespace.to_string()).execute(database).await?;
        Ok(())
    }

    /// Renames the table, or drops it if there is nowhere `to`.
    async fn release(
        &self,
        database: &mut SqliteConnection,
        from: &TableName,
        to: Option<&TableName>,
    ) -> Result<()> {
        let update =
            format!("UPDATE iceberg_tables SET table_namespace = ?4, table_name = ?5 WHERE {THE_TABLE}");
        let delete = format!("DELETE FROM iceberg_tables WHERE {THE_TABLE}");
        let query = match to {
            Some(to) => {
                self.check_free(database, to).await?;
                self.on_table(&update, from).bind(to.namespace.to_string()).bind(&to.name)
            }
            None => self.on_table(&delete, from),
        };
        match query.execute(database).await?.rows_affected() {
            0 => Err(Error::NoSuchTable(from.clone())),
            _ => Ok(()),
        }
    }

    /// `written` has the metadata file of each change.
    async fn carry_out(&self, actions: &[Action], written: Vec<TableState>) -> Result<Outcome> {
        let mut transaction = self.created().await?.begin_with("BEGIN IMMEDIATE").await?;
        let mut locations =
            written.iter().flat_map(|state| state.metadata_location.clone()).collect::<Vec<_>>().into_iter();
        for action in actions {
            let database = &mut *transaction;
            match action {
                Action::CreateNamespace(namespace) => self.create_namespace(database, namespace).await?,
                Action::DropNamespace(namespace) => self.drop_namespace(database, namespace).await?,
                Action::Rename { from, to } => self.release(database, from, Some(to)).await?,
                Action::Drop(name, expected) => {
                    let query = format!("SELECT metadata_location FROM iceberg_tables WHERE {THE_TABLE}");
                    let row = self.on_table(&query, name).fetch_optional(&mut *database).await?;
                    if let (Some(row), Some(expected)) = (row, expected)
                        && row.try_get::<&str, _>(0)? != expected.as_str()
                    {
                        return Err(Error::TableChanged(name.clone()));
                    }
                    self.release(database, name, None).await?
                }
                Action::Change(base, _) => {
                    if let Some(new) = locations.next()
                        && !self.swap(database, base, &new).await?
                    {
                        return Ok(Outcome::Rejected);
                    }
                }
            }
        }
        match transaction.commit().await {
            Ok(()) => Ok(Outcome::Committed(written)),
            Err(error) if is_busy(&error) => Ok(Outcome::Rejected),
            Err(error) => Ok(Outcome::Unknown(error.into())),
        }
    }
}

fn is_busy(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Database(error) if error.code().as_deref() == Some(SQLITE_BUSY))
}

/// The older layout has no type column, and rows from before a migration have NULL in it.
fn is_table(row: &SqliteRow) -> bool {
    !matches!(row.try_get::<Option<&str>, _>("iceberg_type"), Ok(Some(kind)) if kind != "TABLE")
}

fn check_name(kind: &str, name: &str) -> Result<()> {
    if (1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
        return Ok(());
    }
    Err(Error::InvalidName(format!("a {kind} name must have 1 to {MAX_NAME_CHARS} characters")))
}

#[async_trait]
impl Catalog for SqliteCatalog {
    fn name(&self) -> &str {
        &self.name
    }

    async fn namespaces(&self) -> Result<Vec<Namespace>> {
        let Some(pool) = self.existing().await? else { return Ok(Vec::new()) };
        Ok(self.namespaces_in(&mut *pool.acquire().await?).await?.into_iter().collect())
    }

    async fn tables(&self, namespace: &Namespace) -> Result<Vec<String>> {
        let Some(pool) = self.existing().await? else { return Ok(Vec::new()) };
        let query = "SELECT * FROM iceberg_tables WHERE catalog_name = ?1 AND table_namespace = ?2 ORDER BY table_name";
        let rows = sqlx::query(query).bind(&self.name).bind(namespace.to_string()).fetch_all(pool).await?;
        rows.into_iter().filter(is_table).map(|row| Ok(row.try_get("table_name")?)).collect()
    }

    async fn load_table(&self, name: &TableName) -> Result<TableState> {
        let mut location = self.metadata_location(name).await?;
        loop {
            match TableState::read(name, location.clone(), &*self.storage).await {
                // A writer that prunes old metadata files may have moved on since we asked.
                Err(Error::Storage(error)) if error.is_not_found() => {
                    let newer = self.metadata_location(name).await?;
                    if std::mem::replace(&mut location, newer) == location {
                        return Err(error.into());
                    }
                }
                loaded => return loaded,
            }
        }
    }

    async fn default_location(&self, name: &TableName) -> Result<Location> {
        let query = "SELECT property_value FROM iceberg_namespace_properties
                     WHERE catalog_name = ?1 AND namespace = ?2 AND property_key = 'location'";
        let query = sqlx::query_scalar(query).bind(&self.name).bind(name.namespace.to_string());
        let stated: Option<String> = match self.existing().await? {
            Some(pool) => query.fetch_optional(pool).await?.flatten(),
            None => None,
        };
        let levels = name.namespace.0.iter();
        let nested =
            || levels.fold(self.warehouse.clone(), |folder, level| folder.join(&escape_segment(level)));
        Ok(stated.map_or_else(nested, Location::new).join(&escape_segment(&name.name)))
    }

    async fn commit(&self, actions: Vec<Action>, files: &dyn Storage) -> Result<Outcome> {
        let mut written = Vec::new();
        for action in &actions {
            if let Action::Change(base, change) = action {
                let mut next = base.apply(change.clone())?;
                next.metadata_location = Some(next.write(base.metadata_location.as_ref(), files).await?);
                written.push(next);
            }
        }
        match self.carry_out(&actions, written).await {
            Err(Error::Database(error)) if is_busy(&error) => Ok(Outcome::Rejected),
            outcome => outcome,
        }
    }

    fn database(&self) -> Option<Location> {
        Location::of_path(&self.file).ok()
    }
}
