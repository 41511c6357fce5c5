//! Files that are written and not yet committed.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use async_trait::async_trait;
use bergsql_storage::{Listed, Location, Skip, Storage, Upload};
use bytes::Bytes;
use futures::stream::BoxStream;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::deletion::delete_all;
use crate::{Environment, Table};

/// Storage for files that are not committed yet. When it is dropped they are deleted, unless a
/// commit that names them has been sent and not refused.
#[derive(Debug)]
pub struct Staging {
    this: Weak<Self>,
    storage: Arc<dyn Storage>,
    background: TaskTracker,
    created: Mutex<Vec<Location>>,
    may_be_published: AtomicBool,
    pub(crate) started_at: i64,
    /// The last owner may be a thread that only computes.
    runtime: Handle,
    /// Makes a shutdown wait for writers that are still winding down, and so for the clean-up.
    _busy: TaskTrackerToken,
}

impl Staging {
    pub fn new(environment: &Environment, storage: Arc<dyn Storage>) -> Arc<Self> {
        let (started_at, _busy) = (environment.clock.now(), environment.background.token());
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            storage,
            background: environment.background.clone(),
            created: Mutex::default(),
            may_be_published: AtomicBool::new(false),
            started_at,
            runtime: Handle::current(),
            _busy,
        })
    }

    pub fn set_may_be_published(&self, may: bool) {
        self.may_be_published.store(may, Ordering::SeqCst);
    }

    pub(crate) fn created(&self) -> Vec<Location> {
        self.created.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let (files, storage) = (self.created(), self.storage.clone());
        if files.is_empty() || self.may_be_published.load(Ordering::SeqCst) {
            return;
        }
        let clean_up = async move {
            for error in delete_all(&*storage, files, |_| {}).await.into_iter().filter_map(Result::err) {
                tracing::warn!("a file that was never committed is left behind: {error}");
            }
        };
        self.background.spawn_on(clean_up, &self.runtime);
    }
}

#[async_trait]
impl Storage for Staging {
    async fn read(&self, location: &Location) -> bergsql_storage::Result<Bytes> {
        self.storage.read(location).await
    }

    async fn read_ranges(
        &self,
        location: &Location,
        ranges: Vec<Range<u64>>,
    ) -> bergsql_storage::Result<Vec<Bytes>> {
        self.storage.read_ranges(location, ranges).await
    }

    async fn size(&self, location: &Location) -> bergsql_storage::Result<Option<u64>> {
        self.storage.size(location).await
    }

    async fn resolve(&self, location: &Location) -> bergsql_storage::Result<Location> {
        self.storage.resolve(location).await
    }

    fn list(
        &self,
        folder: &Location,
        skip: Option<Skip>,
    ) -> BoxStream<'static, bergsql_storage::Result<Vec<Listed>>> {
        self.storage.list(folder, skip)
    }

    /// A table's file has a fresh uuid in its name, so it can be nobody else's. An export's may be taken.
    async fn create(&self, location: &Location) -> bergsql_storage::Result<Box<dyn Upload>> {
        let created = || self.created.lock().unwrap_or_else(PoisonError::into_inner);
        created().push(location.clone());
        let upload = self.storage.create(location).await.inspect_err(|error| {
            if error.source.kind() == io::ErrorKind::AlreadyExists {
                created().retain(|other| other != location);
            }
        })?;
        Ok(Box::new(StagedUpload { upload, _staging: self.this.upgrade() }))
    }

    async fn delete_each(&self, files: Vec<Location>) -> Vec<bergsql_storage::Result<bool>> {
        let refuse =
            |file| Err(bergsql_storage::Error::new("delete", file, io::ErrorKind::Unsupported.into()));
        files.iter().map(refuse).collect()
    }
}

/// An object appears only when its upload ends, so the clean-up must wait for that.
struct StagedUpload {
    upload: Box<dyn Upload>,
    _staging: Option<Arc<Staging>>,
}

impl io::Write for StagedUpload {
    fn write(&mut self, content: &[u8]) -> io::Result<usize> {
        self.upload.write(content)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.upload.flush()
    }
}

impl Upload for StagedUpload {
    fn finish(&mut self) -> io::Result<()> {
        self.upload.finish()
    }
}

impl Table {
    pub fn staging(&self) -> Arc<Staging> {
        Staging::new(&self.environment, self.state.storage.clone())
    }
}

#[cfg(test)]
mod tests {
    use bergsql_storage::LocalStorage;

    use super::*;
    use crate::SystemClock;

    #[tokio::test]
    async fn abandoned_files_go_even_when_a_plain_thread_lets_go_last() {
        let folder = tempfile::tempdir().unwrap();
        let environment = Environment {
            clock: Arc::new(SystemClock),
            memory: crate::Memory::new(1 << 20, folder.path().into()),
            background: Default::default(),
        };
        let staging = Staging::new(&environment, Arc::new(LocalStorage));
        staging.write(&Location::of_path(&folder.path().join("f")).unwrap(), "x".into()).await.unwrap();
        std::thread::spawn(|| drop(staging)).join().unwrap();
        environment.background.close();
        environment.background.wait().await;
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
