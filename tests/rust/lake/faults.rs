//! A catalog, a storage and a clock that do what a test tells them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use async_trait::async_trait;
use bergsql_catalog::{Action, Atomicity, Catalog, Error, Namespace, Outcome, Result, TableName, TableState};
use bergsql_storage::{Listed, LocalStorage, Location, Storage, Upload};
use bergsql_table::{Clock, SystemClock};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, StreamExt};

/// What happens to one commit.
pub enum Mishap {
    /// This runs just before it.
    Rival(BoxFuture<'static, ()>),
    /// It lands or not, and the answer is lost.
    LostReply { lands: bool },
}

pub struct UnluckyCatalog {
    pub real: Arc<dyn Catalog>,
    pub storage: Arc<MortalStorage>,
    pub mishaps: Mutex<VecDeque<Mishap>>,
}

impl fmt::Debug for UnluckyCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.real.fmt(f)
    }
}

#[async_trait]
impl Catalog for UnluckyCatalog {
    async fn commit(&self, actions: Vec<Action>, files: &dyn Storage) -> Result<Outcome> {
        let mishap = self.mishaps.lock().unwrap().pop_front();
        match mishap {
            None => {}
            Some(Mishap::Rival(rival)) => rival.await,
            Some(Mishap::LostReply { lands }) => {
                if lands {
                    self.real.commit(actions, files).await?;
                }
                return Ok(Outcome::Unknown(Error::Storage(injected(&Location::new("the catalog")))));
            }
        }
        self.real.commit(actions, files).await
    }

    fn name(&self) -> &str {
        self.real.name()
    }

    async fn namespaces(&self) -> Result<Vec<Namespace>> {
        self.real.namespaces().await
    }

    async fn tables(&self, namespace: &Namespace) -> Result<Vec<String>> {
        self.real.tables(namespace).await
    }

    async fn storage(&self) -> Result<Arc<dyn Storage>> {
        Ok(self.storage.clone())
    }

    async fn has_table(&self, name: &TableName) -> Result<bool> {
        self.real.has_table(name).await
    }

    async fn load_table(&self, name: &TableName) -> Result<TableState> {
        let mut state = self.real.load_table(name).await?;
        state.storage = self.storage.clone();
        Ok(state)
    }

    async fn atomicity(&self) -> Result<Atomicity> {
        self.real.atomicity().await
    }

    async fn default_location(&self, name: &TableName) -> Result<Location> {
        self.real.default_location(name).await
    }

    fn database(&self) -> Option<Location> {
        self.real.database()
    }
}

fn injected(location: &Location) -> bergsql_storage::Error {
    bergsql_storage::Error::new("reach", location, io::Error::other("injected fault"))
}

/// Local storage that stops for good after a number of calls, as the process would if it were killed.
#[derive(Debug)]
pub struct MortalStorage {
    pub calls_left: AtomicI64,
}

impl MortalStorage {
    fn alive(&self, location: &Location) -> bergsql_storage::Result<LocalStorage> {
        if self.calls_left.fetch_sub(1, Ordering::SeqCst) > 0 {
            Ok(LocalStorage)
        } else {
            Err(injected(location))
        }
    }
}

#[async_trait]
impl Storage for MortalStorage {
    async fn read(&self, location: &Location) -> bergsql_storage::Result<Bytes> {
        self.alive(location)?.read(location).await
    }

    async fn read_ranges(
        &self,
        location: &Location,
        ranges: Vec<Range<u64>>,
    ) -> bergsql_storage::Result<Vec<Bytes>> {
        self.alive(location)?.read_ranges(location, ranges).await
    }

    async fn size(&self, location: &Location) -> bergsql_storage::Result<Option<u64>> {
        self.alive(location)?.size(location).await
    }

    async fn resolve(&self, location: &Location) -> bergsql_storage::Result<Location> {
        self.alive(location)?.resolve(location).await
    }

    fn list(
        &self,
        folder: &Location,
        skip: Option<bergsql_storage::Skip>,
    ) -> BoxStream<'static, bergsql_storage::Result<Vec<Listed>>> {
        self.alive(folder)
            .map_or_else(|error| stream::iter([Err(error)]).boxed(), |storage| storage.list(folder, skip))
    }

    async fn create(&self, location: &Location) -> bergsql_storage::Result<Box<dyn Upload>> {
        self.alive(location)?.create(location).await
    }

    async fn delete_each(&self, files: Vec<Location>) -> Vec<bergsql_storage::Result<bool>> {
        let delete = async |file: Location| self.alive(&file)?.delete_each(vec![file]).await.remove(0);
        futures::future::join_all(files.into_iter().map(delete)).await
    }
}

#[derive(Debug, Default)]
pub struct FastClock {
    pub ahead_ms: AtomicI64,
}

impl Clock for FastClock {
    fn now(&self) -> i64 {
        SystemClock.now() + self.ahead_ms.load(Ordering::SeqCst)
    }
}
