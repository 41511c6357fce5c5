//! Locations come in; bytes go out, or become durable.
//!
//! Everything above this crate reaches files through [`Storage`], so tests can stage faults by
//! wrapping it. Catalog services are reached through the same [`Network`] as object stores.

mod aws;
mod cloud;
mod detour;
mod failure;
mod local;
mod location;
mod network;
mod renewing;
mod settings;
mod stores;

use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::join_all;
use futures::stream::BoxStream;

pub use aws::Aws;
pub use cloud::{Grant, Vendor, drain};
pub use detour::{Detour, Guide};
pub use failure::Failure;
pub use local::LocalStorage;
pub use location::{Location, escape_segment};
pub use network::{Network, Patience, Repeat};
pub use object_store::client::HttpRequest as Request;
pub use renewing::{Expiring, Renewing};
pub use settings::{Settings, invalid};
pub use stores::Stores;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {location}: {source}")]
pub struct Error {
    pub action: &'static str,
    pub location: Location,
    pub source: io::Error,
}

impl Error {
    pub fn new(action: &'static str, location: &Location, source: io::Error) -> Self {
        Self { action, location: location.clone(), source }
    }

    pub fn is_not_found(&self) -> bool {
        self.source.kind() == io::ErrorKind::NotFound
    }
}

/// A file that a listing found.
#[derive(Debug, Clone)]
pub struct Listed {
    pub location: Location,
    pub size: u64,
    /// In milliseconds since 1970, if the storage can tell.
    pub modified: Option<i64>,
    /// A symbolic link, to a file or a folder.
    pub is_link: bool,
}

/// Tells the files that a listing leaves out, and so need not look at. Links are never left out.
pub type Skip = Arc<dyn Fn(&Location) -> bool + Send + Sync>;

/// How many files the calls that take several are meant for.
pub const BULK_FILES: usize = 128;

/// Files are written once and never changed.
#[async_trait]
pub trait Storage: Debug + Send + Sync {
    async fn read(&self, location: &Location) -> Result<Bytes>;

    /// Fails if the file ends inside a range.
    async fn read_ranges(&self, location: &Location, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>>;

    /// The last `bytes` of a file, or all of a shorter one, and the offset at which they start.
    async fn read_end(&self, location: &Location, bytes: u64) -> Result<(u64, Bytes)> {
        let size = self.size(location).await?.unwrap_or(0);
        let range = size.saturating_sub(bytes)..size;
        Ok((range.start, self.read_ranges(location, vec![range]).await?.remove(0)))
    }

    /// The size of whatever is at `location`, or `None` if nothing is.
    async fn size(&self, location: &Location) -> Result<Option<u64>>;

    /// Whether a new table in `folder` would meet anything there.
    async fn is_occupied(&self, folder: &Location) -> Result<bool> {
        Ok(self.size(folder).await?.is_some())
    }

    /// One spelling for all the names of a file, links included.
    async fn resolve(&self, location: &Location) -> Result<Location>;

    /// Every file at or below `folder`, a page at a time. Links are listed and not followed.
    fn list(&self, folder: &Location, skip: Option<Skip>) -> BoxStream<'static, Result<Vec<Listed>>>;

    /// Removes the folders at or below `folder` that hold no file, where storage has folders.
    async fn remove_empty_folders(&self, _folder: &Location) -> Result<()> {
        Ok(())
    }

    /// Starts a new file, under a name that has never been used.
    async fn create(&self, location: &Location) -> Result<Box<dyn Upload>>;

    /// For each file, false if it is known not to have been there.
    async fn delete_each(&self, files: Vec<Location>) -> Vec<Result<bool>>;

    async fn read_each(&self, files: Vec<Location>) -> Vec<Result<Bytes>> {
        join_all(files.iter().map(|file| self.read(file))).await
    }

    async fn size_each(&self, files: Vec<Location>) -> Vec<Result<Option<u64>>> {
        join_all(files.iter().map(|file| self.size(file))).await
    }

    /// Writes a whole new file, durably.
    async fn write(&self, location: &Location, content: Bytes) -> Result<()> {
        let mut upload = self.create(location).await?;
        blocking("write", location, move || {
            upload.write_all(&content)?;
            upload.finish()
        })
        .await
    }
}

/// A file being written. Its calls block.
pub trait Upload: io::Write + Send {
    /// Returns once the file would survive a power cut.
    fn finish(&mut self) -> io::Result<()>;
}

/// Runs blocking I/O on `location` off the async threads.
pub async fn blocking<T: Send + 'static>(
    action: &'static str,
    location: &Location,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await.unwrap_or_else(|lost| Err(lost.into()));
    outcome.map_err(|source| Error::new(action, location, source))
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
