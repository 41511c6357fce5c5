//! Locations come in; bytes go out, or become durable.
//!
//! Everything above this crate reaches files through [`Storage`], so tests can stage faults by
//! wrapping it.

mod local;
mod location;

use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::join_all;
use futures::stream::BoxStream;

pub use local::LocalStorage;
pub use location::{Location, escape_segment};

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

    /// The size of whatever is at `location`, or `None` if nothing is.
    async fn size(&self, location: &Location) -> Result<Option<u64>>;

    /// One spelling for all the names of a file, links included.
    async fn resolve(&self, location: &Location) -> Result<Location>;

    /// Every file at or below `folder`, a page at a time. Links are listed and not followed.
    fn list(&self, folder: &Location, skip: Option<Skip>) -> BoxStream<'static, Result<Vec<Listed>>>;

    /// Removes the folders at or below `folder` that hold no file, where storage has folders.
    async fn remove_empty_folders(&self, _folder: &Location) -> Result<()> {
        Ok(())
    }

    /// Starts a new file. Fails if it exists.
    async fn create(&self, location: &Location) -> Result<Box<dyn Upload>>;

    /// Returns whether there was a file to delete.
    async fn delete(&self, location: &Location) -> Result<bool>;

    async fn read_each(&self, files: Vec<Location>) -> Vec<Result<Bytes>> {
        join_all(files.iter().map(|file| self.read(file))).await
    }

    async fn size_each(&self, files: Vec<Location>) -> Vec<Result<Option<u64>>> {
        join_all(files.iter().map(|file| self.size(file))).await
    }

    async fn delete_each(&self, files: Vec<Location>) -> Vec<Result<bool>> {
        join_all(files.iter().map(|file| self.delete(file))).await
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
