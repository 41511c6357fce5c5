//! Every kind of storage behind one [`Storage`], which picks by the location.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::sync::Mutex;

use crate::cloud::{Access, Address, Bucket, Lease};
use crate::{
    Aws, Error, Grant, Listed, LocalStorage, Location, Network, Result, Settings, Skip, Storage, Upload,
    Vendor, network,
};

#[derive(Clone)]
pub struct Stores {
    settings: Settings,
    network: Network,
    aws: Arc<Aws>,
    lease: Option<Arc<Lease>>,
    /// By root, and by the prefix that their credentials are for.
    buckets: Arc<Mutex<HashMap<[String; 2], Arc<Bucket>>>>,
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

fn is_local(location: &Location) -> bool {
    location.local_path().is_some()
}

impl Stores {
    /// Reaches nothing until a file is asked for.
    pub fn new(settings: &Settings, network: Network) -> io::Result<Self> {
        let aws = Arc::new(Aws::new(settings, &["s3", "client"])?);
        Ok(Self { settings: settings.clone(), network, aws, lease: None, buckets: Arc::default() })
    }

    /// The storage of one table. It shares connections with this one, and nothing that `grants` hold.
    #[must_use]
    pub fn leased(&self, grants: Vec<Grant>, vendor: Box<dyn Vendor>) -> Self {
        Self { lease: Some(Arc::new(Lease::new(grants, vendor))), buckets: Arc::default(), ..self.clone() }
    }

    async fn bucket(&self, location: &Location) -> io::Result<Arc<Bucket>> {
        let (address, lease) = (Address::of(location)?, self.lease.as_ref());
        let key = [address.root, lease.map_or("", |lease| lease.prefix(location))].map(String::from);
        let mut buckets = self.buckets.lock().await;
        if let Some(open) = buckets.get(&key) {
            return Ok(open.clone());
        }
        let access = Access {
            settings: lease.map_or(self.settings.clone(), |lease| lease.settings(&self.settings, location)),
            network: &self.network,
            aws: &self.aws,
            lease: lease.map(|lease| lease.at(location)),
        };
        let bucket = Arc::new(Box::pin(Bucket::open(&address, access)).await?);
        Ok(buckets.entry(key).or_insert(bucket).clone())
    }

    /// In a task of its own. A caller that reads ahead may leave this unpolled, and were it then in the
    /// queue for a lock or a credential, everyone behind it would wait for good.
    async fn in_bucket<T: Send + 'static, F: Future<Output = io::Result<T>> + Send>(
        &self,
        action: &'static str,
        location: &Location,
        work: impl FnOnce(Arc<Bucket>, Location) -> F + Send + 'static,
    ) -> Result<T> {
        let (this, place) = (self.clone(), location.clone());
        let outcome = network::apart(async move { work(this.bucket(&place).await?, place).await }).await;
        outcome.map_err(|cause| Error::new(action, location, cause))
    }
}

#[async_trait]
impl Storage for Stores {
    async fn read(&self, location: &Location) -> Result<Bytes> {
        if is_local(location) {
            return LocalStorage.read(location).await;
        }
        self.in_bucket("read", location, |bucket, file| async move { bucket.read(&file).await }).await
    }

    async fn read_end(&self, location: &Location, bytes: u64) -> Result<(u64, Bytes)> {
        if is_local(location) {
            return LocalStorage.read_end(location, bytes).await;
        }
        self.in_bucket(
            "read",
            location,
            move |bucket, file| async move { bucket.read_end(&file, bytes).await },
        )
        .await
    }

    async fn read_ranges(&self, location: &Location, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        if is_local(location) {
            return LocalStorage.read_ranges(location, ranges).await;
        }
        self.in_bucket("read", location, move |bucket, file| async move {
            bucket.read_ranges(&file, ranges).await
        })
        .await
    }

    async fn size(&self, location: &Location) -> Result<Option<u64>> {
        if is_local(location) {
            return LocalStorage.size(location).await;
        }
        self.in_bucket("inspect", location, |bucket, file| async move { bucket.size(&file).await }).await
    }

    async fn is_occupied(&self, folder: &Location) -> Result<bool> {
        if is_local(folder) {
            return LocalStorage.is_occupied(folder).await;
        }
        Ok(self.list(folder, None).try_next().await?.is_some())
    }

    async fn resolve(&self, location: &Location) -> Result<Location> {
        if is_local(location) { LocalStorage.resolve(location).await } else { Ok(location.clone()) }
    }

    fn list(&self, folder: &Location, skip: Option<Skip>) -> BoxStream<'static, Result<Vec<Listed>>> {
        if is_local(folder) {
            return LocalStorage.list(folder, skip);
        }
        let (this, place, folder) = (self.clone(), folder.clone(), folder.clone());
        let pages = async move { this.bucket(&place).await?.list(&place) }.try_flatten_stream();
        let without_skipped = move |mut page: Vec<Listed>| {
            page.retain(|file| skip.as_ref().is_none_or(|skip| !skip(&file.location)));
            page
        };
        pages.map_ok(without_skipped).map_err(move |cause| Error::new("list", &folder, cause)).boxed()
    }

    async fn remove_empty_folders(&self, folder: &Location) -> Result<()> {
        if is_local(folder) { LocalStorage.remove_empty_folders(folder).await } else { Ok(()) }
    }

    async fn create(&self, location: &Location) -> Result<Box<dyn Upload>> {
        if is_local(location) {
            return LocalStorage.create(location).await;
        }
        self.in_bucket("create", location, |bucket, file| async move { bucket.create(&file) }).await
    }

    async fn read_each(&self, files: Vec<Location>) -> Vec<Result<Bytes>> {
        if files.iter().all(is_local) {
            return LocalStorage.read_each(files).await;
        }
        join_all(files.iter().map(|file| self.read(file))).await
    }

    async fn size_each(&self, files: Vec<Location>) -> Vec<Result<Option<u64>>> {
        if files.iter().all(is_local) {
            return LocalStorage.size_each(files).await;
        }
        join_all(files.iter().map(|file| self.size(file))).await
    }

    async fn delete_each(&self, files: Vec<Location>) -> Vec<Result<bool>> {
        // Files that follow each other nearly always share a bucket.
        let place = |file: &Location| {
            let prefix = self.lease.as_ref().map(|lease| lease.prefix(file).to_owned());
            Address::of(file).ok().map(|address| (address.root.to_owned(), prefix))
        };
        let delete = |run: Vec<Location>| async move {
            if is_local(&run[0]) {
                return LocalStorage.delete_each(run).await;
            }
            let files = run.clone();
            let outcomes = match self
                .in_bucket("delete", &run[0], |bucket, _| async move { Ok(bucket.delete(&files).await) })
                .await
            {
                Ok(outcomes) => outcomes,
                Err(Error { source, .. }) => {
                    run.iter().map(|_| Err(io::Error::new(source.kind(), source.to_string()))).collect()
                }
            };
            let name = |(outcome, file): (io::Result<bool>, _)| {
                outcome.map_err(|cause| Error::new("delete", file, cause))
            };
            outcomes.into_iter().zip(&run).map(name).collect()
        };
        let runs = Vec::from_iter(
            files.chunk_by(|a, b| is_local(a) == is_local(b) && place(a) == place(b)).map(<[_]>::to_vec),
        );
        stream::iter(runs).map(delete).buffered(crate::BULK_FILES).concat().await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    struct SlowVendor;

    #[async_trait]
    impl Vendor for SlowVendor {
        async fn renew(&self) -> io::Result<Vec<Grant>> {
            tokio::time::sleep(Duration::from_millis(10)).await;
            Err(io::Error::other("no keys today"))
        }
    }

    #[tokio::test]
    async fn a_read_that_is_left_unpolled_holds_up_no_other() {
        let keys = [
            ("s3.endpoint", "http://127.0.0.1:1"),
            ("s3.region", "r"),
            ("s3.access-key-id", "id"),
            ("s3.secret-access-key", "secret"),
            ("s3.session-token-expires-at-ms", "0"),
        ];
        let config = Settings::from_iter(keys.map(|(key, value)| (key.into(), value.into())));
        let stores = Stores::new(&config, Network::new(&config).unwrap()).unwrap();
        let stores = stores.leased(vec![Grant { prefix: String::new(), config }], Box::new(SlowVendor));
        // Even expired keys are used for a moment.
        tokio::time::sleep(Duration::from_millis(200)).await;
        let file = Location::new("s3://bucket/file");
        let mut ahead = stores.read(&file);
        let _ = (&mut ahead).now_or_never();
        let outcome = tokio::time::timeout(Duration::from_secs(60), stores.read(&file)).await;
        assert!(outcome.expect("it hangs").unwrap_err().to_string().contains("no keys today"));
    }
}
