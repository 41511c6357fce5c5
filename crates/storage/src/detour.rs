//! Storage that asks before each file where, or whether, to go.

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt};

use crate::{Error, Listed, Location, Result, Skip, Storage, Upload};

#[async_trait]
pub trait Guide: fmt::Debug + Send + Sync + 'static {
    /// The file to use in place of `location`. With `is_new` it is about to be created.
    async fn direct(&self, location: &Location, is_new: bool) -> io::Result<Location>;
}

/// It deletes nothing.
#[derive(Debug, Clone)]
pub struct Detour {
    pub storage: Arc<dyn Storage>,
    pub guide: Arc<dyn Guide>,
}

impl Detour {
    async fn to(&self, location: &Location, is_new: bool) -> Result<Location> {
        self.guide.direct(location, is_new).await.map_err(|cause| Error::new("reach", location, cause))
    }
}

#[async_trait]
impl Storage for Detour {
    async fn read(&self, location: &Location) -> Result<Bytes> {
        self.storage.read(&self.to(location, false).await?).await
    }

    async fn read_ranges(&self, location: &Location, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        self.storage.read_ranges(&self.to(location, false).await?, ranges).await
    }

    async fn size(&self, location: &Location) -> Result<Option<u64>> {
        self.storage.size(&self.to(location, false).await?).await
    }

    async fn is_occupied(&self, folder: &Location) -> Result<bool> {
        self.storage.is_occupied(&self.to(folder, false).await?).await
    }

    async fn resolve(&self, location: &Location) -> Result<Location> {
        self.storage.resolve(location).await
    }

    fn list(&self, folder: &Location, skip: Option<Skip>) -> BoxStream<'static, Result<Vec<Listed>>> {
        let (this, folder) = (self.clone(), folder.clone());
        async move { Ok(this.storage.list(&this.to(&folder, false).await?, skip)) }
            .try_flatten_stream()
            .boxed()
    }

    async fn create(&self, location: &Location) -> Result<Box<dyn Upload>> {
        self.storage.create(&self.to(location, true).await?).await
    }

    async fn delete_each(&self, files: Vec<Location>) -> Vec<Result<bool>> {
        files.iter().map(|_| Ok(false)).collect()
    }
}
