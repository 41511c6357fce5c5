//! Manifest lists and manifests: what they hold, and how they are read and written.
//!
//! The numbers in `match` arms and schemas are the field ids of the Iceberg specification.

mod entry;
mod list;
mod metrics;
mod read;
mod schema;
mod write;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bergsql_datafile::pool;
use bergsql_storage::Location;
use futures::{Stream, StreamExt, stream};
use iceberg::spec::Snapshot;

pub use entry::{Content, DataFile, Entry, Status};
pub use list::{Counts, Manifest, PartitionSummary, encode_list};
pub use metrics::Metrics;
pub use write::write_manifests;

use crate::partition::Partitioning;
use crate::{Error, Result, Table};

/// Small metadata files are read this many at a time.
pub const PARALLEL_READS: usize = 32;

/// The live entries of manifests that have been read. Manifests never change.
#[derive(Debug, Default)]
pub struct Cache(Mutex<HashMap<Location, Arc<[Entry]>>>);

impl Table {
    pub(crate) async fn manifests_of(&self, snapshot: &Snapshot) -> Result<Vec<Manifest>> {
        let location = Location::new(snapshot.manifest_list());
        let content = self.environment.storage.read(&location).await?;
        let damaged = |cause| Error::Damaged { what: "manifest list", location, cause };
        let stated_files = snapshot.summary().additional_properties.get("total-data-files");
        let has_files =
            stated_files.and_then(|count| count.parse::<i64>().ok()).is_some_and(|count| count > 0);
        match pool::run(move || list::decode_list(&content)).await {
            // A list cut off right after its header is still valid Avro.
            Ok(manifests) if manifests.is_empty() && has_files => Err(damaged("it is truncated".into())),
            decoded => decoded.map_err(damaged),
        }
    }

    pub(crate) async fn current_manifests(&self) -> Result<Vec<Manifest>> {
        match self.metadata().current_snapshot() {
            Some(snapshot) => self.manifests_of(snapshot).await,
            None => Ok(Vec::new()),
        }
    }

    /// Every entry, tombstones too.
    pub(crate) async fn read_entries(&self, manifest: &Manifest) -> Result<Vec<Entry>> {
        let partitioning = Partitioning::of_spec(self.metadata(), manifest.spec_id)?;
        let content = self.environment.storage.read(&manifest.location).await?;
        let manifest = manifest.clone();
        pool::run(move || {
            let entries = read::decode_manifest(&content, &manifest, &partitioning);
            entries.map_err(|cause| Error::Damaged { what: "manifest", location: manifest.location, cause })
        })
        .await
    }

    /// The live entries of each of `manifests`, in order.
    pub(crate) fn live_entries(
        &self,
        manifests: Vec<Manifest>,
    ) -> impl Stream<Item = Result<(Manifest, Arc<[Entry]>)>> + Send {
        let cache = || self.manifests.0.lock().unwrap_or_else(PoisonError::into_inner);
        let read = move |manifest: Manifest| async move {
            let cached = cache().get(&manifest.location).cloned();
            if let Some(entries) = cached {
                return Ok((manifest, entries));
            }
            let entries: Arc<[Entry]> =
                self.read_entries(&manifest).await?.into_iter().filter(Entry::is_live).collect();
            cache().insert(manifest.location.clone(), entries.clone());
            Ok((manifest, entries))
        };
        stream::iter(manifests).map(read).buffered(PARALLEL_READS).boxed()
    }
}
