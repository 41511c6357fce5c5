//! One catalog's rows in the two tables of the layout.

use std::collections::BTreeSet;

use bergsql_storage::Location;

use super::SqlCatalog;
use super::database::{Connection, Row};
use crate::{Error, Namespace, Result, TableName, TableState};

/// The width of the name columns, which PostgreSQL enforces.
const MAX_NAME_CHARS: usize = 255;
const THE_TABLE: &str = "catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
pub(super) const TABLE: &str = "TABLE";
pub(super) const VIEW: &str = "VIEW";

pub(super) struct Rows<'a> {
    pub catalog: &'a SqlCatalog,
    pub connection: Connection,
}

/// The older layout has no type column, and rows from before a migration have NULL in it.
fn is_a(kind: &str, row: &Row) -> bool {
    row.get("iceberg_type").as_deref().unwrap_or(TABLE) == kind
}

fn check_name(kind: &str, name: &str) -> Result<()> {
    if (1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
        return Ok(());
    }
    Err(Error::InvalidName(format!("a {kind} name must have 1 to {MAX_NAME_CHARS} characters")))
}

impl Rows<'_> {
    /// The catalog's name is `$1`, and `values` follow.
    async fn select(&mut self, query: &str, values: &[&str]) -> Result<Vec<Row>> {
        let values = [&[&*self.catalog.name], values].concat();
        let mut rows = self.connection.rows(sqlx::AssertSqlSafe(query), &values).await;
        if rows.as_ref().is_err_and(|error| self.connection.was_cut_off(error))
            && let Some(fresh) = self.catalog.read().await?
        {
            self.connection = fresh.connection;
            rows = self.connection.rows(sqlx::AssertSqlSafe(query), &values).await;
        }
        rows.map_err(|cause| self.catalog.failed(cause))
    }

    async fn change(&mut self, statement: &str, values: &[&str]) -> Result<bool> {
        Ok(!self.select(&format!("{statement} RETURNING catalog_name"), values).await?.is_empty())
    }

    async fn change_table(&mut self, statement: &str, name: &TableName, more: &[&str]) -> Result<bool> {
        self.change(statement, &[&[&*name.namespace.to_string(), &name.name], more].concat()).await
    }

    async fn row(&mut self, name: &TableName) -> Result<Option<Row>> {
        let query = format!("SELECT * FROM iceberg_tables WHERE {THE_TABLE}");
        Ok(self.select(&query, &[&name.namespace.to_string(), &name.name]).await?.pop())
    }

    pub async fn metadata_location(&mut self, kind: &str, name: &TableName) -> Result<Option<Location>> {
        let row = self.row(name).await?.filter(|row| is_a(kind, row));
        Ok(row.map(|row| Location::new(row.get("metadata_location").unwrap_or_default())))
    }

    pub async fn names(&mut self, kind: &str, namespace: &Namespace) -> Result<Vec<String>> {
        let query = "SELECT * FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2";
        let rows = self.select(query, &[&namespace.to_string()]).await?;
        let names = BTreeSet::from_iter(
            rows.iter().filter(|row| is_a(kind, row)).filter_map(|row| row.get("table_name")),
        );
        Ok(names.into_iter().collect())
    }

    /// A namespace exists if a table or a property names it, or names one below it.
    pub async fn namespaces(&mut self) -> Result<BTreeSet<Namespace>> {
        let query = "SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1
                     UNION SELECT DISTINCT table_namespace FROM iceberg_tables WHERE catalog_name = $1";
        let mut namespaces = BTreeSet::new();
        for dotted in self.select(query, &[]).await?.iter().filter_map(|row| row.get("namespace")) {
            let levels: Vec<String> = dotted.split('.').map(String::from).collect();
            namespaces.extend((1..=levels.len()).map(|depth| Namespace(levels[..depth].to_vec())));
        }
        Ok(namespaces)
    }

    pub async fn location_of(&mut self, namespace: &Namespace) -> Result<Option<Location>> {
        let query = "SELECT property_value FROM iceberg_namespace_properties
                     WHERE catalog_name = $1 AND namespace = $2 AND property_key = 'location'";
        let row = self.select(query, &[&namespace.to_string()]).await?.pop();
        Ok(row.and_then(|row| row.get("property_value")).map(Location::new))
    }

    /// Checks that a table can be given `name`.
    async fn check_free(&mut self, name: &TableName) -> Result<()> {
        check_name("table", &name.name)?;
        if !self.namespaces().await?.contains(&name.namespace) {
            return Err(Error::NoSuchNamespace(name.namespace.clone()));
        }
        self.row(name).await?.map_or(Ok(()), |_| Err(Error::TableExists(name.clone())))
    }

    /// Points the catalog at `new`, provided that it still points at `base`.
    pub async fn swap(&mut self, base: &TableState, new: &Location) -> Result<bool> {
        if let Some(old) = &base.metadata_location {
            let update = format!(
                "UPDATE iceberg_tables SET previous_metadata_location = $4, metadata_location = $5
                 WHERE {THE_TABLE} AND metadata_location = $4"
            );
            return self.change_table(&update, &base.name, &[old.as_str(), new.as_str()]).await;
        }
        self.check_free(&base.name).await?;
        let is_typed = self.connection.has_types().await.map_err(|cause| self.catalog.failed(cause))?;
        let (column, value) = if is_typed { (", iceberg_type", ", 'TABLE'") } else { ("", "") };
        let insert = format!(
            "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location{column})
             VALUES ($1, $2, $3, $4{value})"
        );
        self.change_table(&insert, &base.name, &[new.as_str()]).await
    }

    pub async fn create_namespace(&mut self, namespace: &Namespace) -> Result<()> {
        check_name("namespace", &namespace.to_string())?;
        if let Some(level) = namespace.0.iter().find(|level| level.is_empty() || level.contains('.')) {
            return Err(Error::InvalidName(format!(
                "namespace level \"{level}\" is empty or has a dot, which this catalog uses between levels"
            )));
        }
        if self.namespaces().await?.contains(namespace) {
            return Err(Error::NamespaceExists(namespace.clone()));
        }
        let insert =
            "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
                      VALUES ($1, $2, 'exists', 'true')";
        self.change(insert, &[&namespace.to_string()]).await.map(drop)
    }

    pub async fn drop_namespace(&mut self, namespace: &Namespace) -> Result<()> {
        let all = self.namespaces().await?;
        if !all.contains(namespace) {
            return Err(Error::NoSuchNamespace(namespace.clone()));
        }
        let any_table =
            "SELECT 1 FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 LIMIT 1";
        if all.iter().any(|other| other.is_child_of(namespace))
            || !self.select(any_table, &[&namespace.to_string()]).await?.is_empty()
        {
            return Err(Error::NamespaceNotEmpty(namespace.clone()));
        }
        let delete = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2";
        self.change(delete, &[&namespace.to_string()]).await.map(drop)
    }

    pub async fn rename(&mut self, from: &TableName, to: &TableName) -> Result<()> {
        self.check_free(to).await?;
        let update =
            format!("UPDATE iceberg_tables SET table_namespace = $4, table_name = $5 WHERE {THE_TABLE}");
        let was_there = self.change_table(&update, from, &[&to.namespace.to_string(), &to.name]).await?;
        if was_there { Ok(()) } else { Err(Error::NoSuchTable(from.clone())) }
    }

    pub async fn drop_table(&mut self, name: &TableName, expected: Option<&Location>) -> Result<()> {
        let delete =
            format!("DELETE FROM iceberg_tables WHERE {THE_TABLE} AND $4 IN ('', metadata_location)");
        if self.change_table(&delete, name, &[expected.map_or("", Location::as_str)]).await? {
            return Ok(());
        }
        Err(self
            .row(name)
            .await?
            .map_or(Error::NoSuchTable(name.clone()), |_| Error::TableChanged(name.clone())))
    }
}
