//! AWS Glue through its own API. It has one level of namespaces, and keeps names in lower case.

mod client;
mod entry;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use bergsql_storage::{Location, Network, Settings, Storage, Stores, escape_segment, invalid};
use serde_json::{Value, json};

use crate::landing::{self, Sent};
use crate::{Action, Atomicity, Catalog, Change, Error, Namespace, Outcome, Result, TableName, TableState};
use client::Client;
use entry::Entry;

const NOT_FOUND: &str = "EntityNotFoundException";
const EXISTS: &str = "AlreadyExistsException";
const CHANGED: &str = "ConcurrentModificationException";

pub(crate) struct GlueCatalog {
    client: Client,
    storage: Arc<dyn Storage>,
    warehouse: Option<Location>,
    /// Glue otherwise keeps every version of an entry, up to a quota that stops all commits.
    skips_archive: bool,
}

impl fmt::Debug for GlueCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

fn database(namespace: &Namespace) -> Result<String> {
    match &namespace.0[..] {
        [only] => Ok(only.to_lowercase()),
        _ => Err(Error::InvalidName(format!("namespace {namespace} is nested, and Glue has one level"))),
    }
}

fn identifier(name: &TableName) -> Result<Value> {
    Ok(json!({ "DatabaseName": database(&name.namespace)?, "Name": name.name.to_lowercase() }))
}

fn when(code: &'static str, meaning: Error) -> impl FnOnce(Error) -> Error {
    move |error| if error.has_code(code) { meaning } else { error }
}

impl GlueCatalog {
    pub fn new(name: &str, settings: &Settings) -> io::Result<Self> {
        let network = Network::new(settings)?;
        // Buckets are usually in the region of their catalog.
        let region = Settings::from_iter(
            settings.get("glue.region").map(|region| ("client.region".into(), region.into())),
        );
        Ok(Self {
            storage: Arc::new(Stores::new(&region.overridden_by(settings), network.clone())?),
            client: Client::new(name, settings, network)?,
            warehouse: crate::open::warehouse(settings)?,
            skips_archive: settings.flag("glue.skip-archive")?.unwrap_or(true),
        })
    }

    /// With the metadata file that it points at.
    async fn entry(&self, name: &TableName) -> Result<(Entry, Location)> {
        let answer = self.client.call("GetTable", identifier(name)?).await;
        let entry =
            Entry(answer.map_err(when(NOT_FOUND, Error::NoSuchTable(name.clone())))?["Table"].clone());
        let location = entry
            .metadata_location()
            .ok_or_else(|| Error::Unsupported(format!("{name} is not an Iceberg table")))?;
        Ok((entry, location))
    }

    async fn entries(&self, namespace: &Namespace) -> Result<Vec<Entry>> {
        let entries =
            self.client.list("GetTables", json!({ "DatabaseName": database(namespace)? }), "TableList").await;
        Ok(entries
            .map_err(when(NOT_FOUND, Error::NoSuchNamespace(namespace.clone())))?
            .into_iter()
            .map(Entry)
            .collect())
    }

    async fn create(&self, name: &TableName, input: Value) -> Result<Value> {
        let body = json!({ "DatabaseName": database(&name.namespace)?, "TableInput": input });
        self.client
            .call("CreateTable", body)
            .await
            .map_err(when(NOT_FOUND, Error::NoSuchNamespace(name.namespace.clone())))
    }

    /// Fails if the entry is no longer `old`.
    async fn update(&self, name: &TableName, old: &Entry, input: Value) -> Result<Value> {
        let unversioned = || {
            Error::Unsupported(format!("Glue gives no version for {name}, so a commit could undo another"))
        };
        let body = json!({
            "DatabaseName": database(&name.namespace)?,
            "TableInput": input,
            "VersionId": old.version().ok_or_else(unversioned)?,
            "SkipArchive": self.skips_archive,
        });
        self.client.call("UpdateTable", body).await.map_err(when(NOT_FOUND, Error::NoSuchTable(name.clone())))
    }

    async fn delete(&self, name: &TableName) -> Result<Value> {
        self.client
            .call("DeleteTable", identifier(name)?)
            .await
            .map_err(when(NOT_FOUND, Error::NoSuchTable(name.clone())))
    }

    async fn change(&self, base: &TableState, change: &Change, files: &dyn Storage) -> Result<Outcome> {
        let next = base.write_next(change, files).await?;
        let answer = match &base.metadata_location {
            None => self.create(&base.name, Entry::default().input_for(&next)).await,
            Some(expected) => match self.entry(&base.name).await? {
                (entry, location) if location == *expected => {
                    self.update(&base.name, &entry, entry.input_for(&next)).await
                }
                _ => return Ok(Outcome::Rejected),
            },
        };
        let sent = [Sent { base, change, next: &next }];
        match answer {
            Ok(_) => Ok(Outcome::Committed(vec![next])),
            Err(error) if error.is_doubtful() => Ok(landing::look_for(self, &sent, error).await),
            Err(error) if error.has_code(CHANGED) || error.has_code(EXISTS) => {
                landing::after_refusal(self, &sent, error).await
            }
            Err(error) => Err(error),
        }
    }

    /// Glue cannot rename, and a commit between a copy and a delete would be lost. So the old entry is first
    /// made one that no engine takes for an Iceberg table, which fails if anyone has committed since the copy.
    async fn rename(&self, from: &TableName, to: &TableName) -> Result<Outcome> {
        let (entry, _) = self.entry(from).await?;
        let copied = self.create(to, entry.input(&to.name.to_lowercase())).await;
        if copied.is_err() {
            return settled(copied.map_err(when(EXISTS, Error::TableExists(to.clone()))));
        }
        let mut closed = entry.input(entry.name());
        closed["Parameters"]["table_type"] = "RENAMED".into();
        Ok(match self.update(from, &entry, closed).await {
            Ok(_) => {
                self.delete(from).await.map_or_else(Outcome::Unknown, |_| Outcome::Committed(Vec::new()))
            }
            Err(error) if error.is_doubtful() => Outcome::Unknown(error),
            Err(error) => match self.delete(to).await {
                Ok(_) if error.has_code(CHANGED) => Outcome::Rejected,
                Ok(_) => return Err(error),
                Err(error) => Outcome::Unknown(error),
            },
        })
    }
}

fn settled(answer: Result<Value>) -> Result<Outcome> {
    match answer {
        Err(error) if error.is_doubtful() => Ok(Outcome::Unknown(error)),
        answer => answer.map(|_| Outcome::Committed(Vec::new())),
    }
}

#[async_trait]
impl Catalog for GlueCatalog {
    fn name(&self) -> &str {
        &self.client.catalog
    }

    async fn storage(&self) -> Result<Arc<dyn Storage>> {
        Ok(self.storage.clone())
    }

    async fn namespaces(&self) -> Result<Vec<Namespace>> {
        let databases = self.client.list("GetDatabases", json!({}), "DatabaseList").await?;
        let names = BTreeSet::from_iter(databases.iter().filter_map(|database| database["Name"].as_str()));
        Ok(names.into_iter().map(|name| Namespace(vec![name.into()])).collect())
    }

    async fn tables(&self, namespace: &Namespace) -> Result<Vec<String>> {
        let entries = self.entries(namespace).await?;
        let tables = entries.iter().filter(|entry| entry.metadata_location().is_some());
        Ok(BTreeSet::from_iter(tables.map(|entry| entry.name().to_owned())).into_iter().collect())
    }

    async fn has_table(&self, name: &TableName) -> Result<bool> {
        if name.namespace.0.len() != 1 || name.to_string() != name.to_string().to_lowercase() {
            return Ok(false);
        }
        match self.entry(name).await {
            Err(Error::NoSuchTable(_)) => Ok(false),
            found => found.map(|_| true),
        }
    }

    async fn load_table(&self, name: &TableName) -> Result<TableState> {
        TableState::follow(name, || async { Ok(self.entry(name).await?.1) }, &self.storage).await
    }

    async fn default_location(&self, name: &TableName) -> Result<Location> {
        let database = database(&name.namespace)?;
        let found = self.client.call("GetDatabase", json!({ "Name": database })).await?;
        let stated =
            found["Database"]["LocationUri"].as_str().filter(|uri| !uri.is_empty()).map(Location::new);
        let usual = self
            .warehouse
            .as_ref()
            .map(|warehouse| warehouse.join(&format!("{}.db", escape_segment(&database))));
        let nowhere = || {
            self.client.misconfigured(invalid(format!(
                "database {database} has no location: set warehouse, or give the table a LOCATION"
            )))
        };
        Ok(stated.or(usual).ok_or_else(nowhere)?.join(&escape_segment(&name.name.to_lowercase())))
    }

    async fn atomicity(&self) -> Result<Atomicity> {
        Ok(Atomicity::OneAction)
    }

    async fn commit(&self, actions: Vec<Action>, files: &dyn Storage) -> Result<Outcome> {
        match &actions[..] {
            [Action::Change(base, change)] => self.change(base, change, files).await,
            [Action::Rename { from, to }] => self.rename(from, to).await,
            [Action::Drop(name, expected)] => match self.entry(name).await? {
                (_, location) if expected.as_ref().is_some_and(|expected| *expected != location) => {
                    Err(Error::TableChanged(name.clone()))
                }
                _ => settled(self.delete(name).await),
            },
            [Action::CreateNamespace(namespace)] => {
                let answer = self
                    .client
                    .call("CreateDatabase", json!({ "DatabaseInput": { "Name": database(namespace)? } }))
                    .await;
                settled(answer.map_err(when(EXISTS, Error::NamespaceExists(namespace.clone()))))
            }
            // Glue would drop its tables with it, those of other formats too.
            [Action::DropNamespace(namespace)] if !self.entries(namespace).await?.is_empty() => {
                Err(Error::NamespaceNotEmpty(namespace.clone()))
            }
            [Action::DropNamespace(namespace)] => {
                settled(self.client.call("DeleteDatabase", json!({ "Name": database(namespace)? })).await)
            }
            _ => Err(Error::Unsupported(format!(
                "catalog {} cannot commit these statements as one",
                self.name()
            ))),
        }
    }
}
