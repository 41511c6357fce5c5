//! A catalog that takes every change and passes none on, for dry runs.
//!
//! Commits stay in memory and new files go to a temporary folder, so later statements see both.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bergsql_storage::{Detour, Guide, Location, Storage};
use tempfile::TempDir;

use crate::{Action, Atomicity, Catalog, Error, Namespace, Outcome, Result, TableName, TableState, View};

#[derive(Debug)]
pub struct Rehearsal {
    real: Arc<dyn Catalog>,
    files: Arc<Scratch>,
    changes: Mutex<Changes>,
}

#[derive(Debug, Default, Clone)]
struct Changes {
    /// Whether each exists.
    namespaces: HashMap<Namespace, bool>,
    /// `None` for one that was dropped.
    tables: HashMap<TableName, Option<TableState>>,
}

#[derive(Debug)]
struct Scratch {
    folder: TempDir,
    stand_ins: Mutex<HashMap<Location, Location>>,
}

#[async_trait]
impl Guide for Scratch {
    async fn direct(&self, location: &Location, is_new: bool) -> io::Result<Location> {
        let mut stand_ins = self.stand_ins.lock().unwrap_or_else(PoisonError::into_inner);
        if is_new {
            stand_ins.insert(
                location.clone(),
                Location::of_path(&self.folder.path().join(uuid::Uuid::new_v4().to_string()))?,
            );
        }
        Ok(stand_ins.get(location).unwrap_or(location).clone())
    }
}

impl Rehearsal {
    pub fn new(real: Arc<dyn Catalog>, folder: TempDir) -> Self {
        Self {
            real,
            files: Arc::new(Scratch { folder, stand_ins: Mutex::default() }),
            changes: Mutex::default(),
        }
    }

    fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn detour(&self, storage: Arc<dyn Storage>) -> Arc<dyn Storage> {
        Arc::new(Detour { storage, guide: self.files.clone() })
    }

    async fn add(&self, state: TableState) -> Result<()> {
        if self.has_table(&state.name).await? {
            return Err(Error::TableExists(state.name));
        }
        self.changes().tables.insert(state.name.clone(), Some(state));
        Ok(())
    }

    async fn carry_out(&self, action: Action) -> Result<()> {
        match action {
            Action::CreateNamespace(namespace) if self.namespaces().await?.contains(&namespace) => {
                return Err(Error::NamespaceExists(namespace));
            }
            Action::CreateNamespace(Namespace(levels)) => self
                .changes()
                .namespaces
                .extend((1..=levels.len()).map(|depth| (Namespace(levels[..depth].into()), true))),
            Action::DropNamespace(namespace) => {
                if !self.tables(&namespace).await?.is_empty() || !self.children(&namespace).await?.is_empty()
                {
                    return Err(Error::NamespaceNotEmpty(namespace));
                }
                self.changes().namespaces.insert(namespace, false);
            }
            Action::Change(base, change) => {
                let mut next = base.apply(change)?;
                next.metadata_location =
                    Some(next.metadata_folder().join(&format!("{}.metadata.json", uuid::Uuid::new_v4())));
                match base.metadata_location {
                    None => self.add(next).await?,
                    Some(_) => drop(self.changes().tables.insert(base.name, Some(next))),
                }
            }
            Action::Rename { from, to } => {
                self.add(TableState { name: to, ..self.load_table(&from).await? }).await?;
                self.changes().tables.insert(from, None);
            }
            Action::Drop(name, _) => drop(self.changes().tables.insert(name, None)),
        }
        Ok(())
    }
}

#[async_trait]
impl Catalog for Rehearsal {
    fn name(&self) -> &str {
        self.real.name()
    }

    async fn storage(&self) -> Result<Arc<dyn Storage>> {
        Ok(self.detour(self.real.storage().await?))
    }

    async fn namespaces(&self) -> Result<Vec<Namespace>> {
        let (stored, changes) = (self.real.namespaces().await?, self.changes());
        let all = BTreeSet::from_iter(stored.into_iter().chain(changes.namespaces.keys().cloned()));
        Ok(all.into_iter().filter(|namespace| changes.namespaces.get(namespace) != Some(&false)).collect())
    }

    async fn tables(&self, namespace: &Namespace) -> Result<Vec<String>> {
        let mut all = match self.real.tables(namespace).await {
            Err(Error::NoSuchNamespace(_)) => BTreeSet::new(),
            stored => BTreeSet::from_iter(stored?),
        };
        for (name, state) in self.changes().tables.iter().filter(|(name, _)| name.namespace == *namespace) {
            _ = if state.is_some() { all.insert(name.name.clone()) } else { all.remove(&name.name) };
        }
        Ok(all.into_iter().collect())
    }

    async fn has_table(&self, name: &TableName) -> Result<bool> {
        let known = self.changes().tables.get(name).map(Option::is_some);
        Ok(known == Some(true) || known.is_none() && self.real.has_table(name).await?)
    }

    async fn load_table(&self, name: &TableName) -> Result<TableState> {
        if let Some(known) = self.changes().tables.get(name) {
            return known.clone().ok_or_else(|| Error::NoSuchTable(name.clone()));
        }
        let state = self.real.load_table(name).await?;
        Ok(TableState { storage: self.detour(state.storage.clone()), ..state })
    }

    async fn views(&self, namespace: &Namespace) -> Result<Vec<String>> {
        self.real.views(namespace).await
    }

    async fn load_view(&self, name: &TableName) -> Result<Option<View>> {
        self.real.load_view(name).await
    }

    async fn default_location(&self, _: &TableName) -> Result<Location> {
        let folder = self.files.folder.path().join(uuid::Uuid::new_v4().to_string());
        Location::of_path(&folder).map_err(|problem| Error::Settings { catalog: self.name().into(), problem })
    }

    async fn atomicity(&self) -> Result<Atomicity> {
        self.real.atomicity().await
    }

    async fn commit(&self, actions: Vec<Action>, _: &dyn Storage) -> Result<Outcome> {
        let before = self.changes().clone();
        for action in actions {
            self.carry_out(action).await.inspect_err(|_| *self.changes() = before.clone())?;
        }
        Ok(Outcome::Committed(Vec::new()))
    }

    fn database(&self) -> Option<Location> {
        self.real.database()
    }
}
