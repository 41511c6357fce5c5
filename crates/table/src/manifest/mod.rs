//! Manifest lists and manifests: what they hold, and how they are read and written.
//!
//! The numbers in `match` arms and schemas are the field ids of the Iceberg specification.

mod entry;
mod history;
mod list;
mod metrics;
mod read;
mod schema;
mod write;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bergsql_storage::Location;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use iceberg::spec::Snapshot;

pub use entry::{Content, DataFile, Entry, FileKey, Status};
pub(crate) use history::{listed_manifests, live_entries};
pub use list::{Counts, Manifest, ManifestKey, PartitionSummary, encode_list};
pub use metrics::Metrics;
pub use write::{deal, write_manifests};

use crate::deletes::PositionCache;
use crate::partition::Partitioning;
use crate::{Error, Result, Table};

/// Small metadata files are read this many at a time.
pub const PARALLEL_READS: usize = 32;
/// From a store, more manifests than that are read at once if they come to no more than this.
const BYTES_AHEAD: i64 = 32 << 20;

/// Decoding one this small takes less time than handing it to another thread.
const SMALL_MANIFEST_BYTES: usize = 16 << 10;

const CHECK_TOTALS: &str = "read.check-snapshot-totals";

/// What has been read of files, which never change.
#[derive(Debug, Default)]
pub struct Cache {
    live_entries: Mutex<HashMap<ManifestKey, Arc<[Entry]>>>,
    last_list: Mutex<Option<(String, Vec<Manifest>)>>,
    pub positions: PositionCache,
}

fn data_files(manifests: &[Manifest]) -> i64 {
    manifests.iter().map(Manifest::data_files).fold(0, i64::saturating_add)
}

fn stated_data_files(snapshot: &Snapshot) -> i64 {
    snapshot
        .summary()
        .additional_properties
        .get("total-data-files")
        .and_then(|count| count.parse().ok())
        .unwrap_or(0)
}

fn entries_in(content: &[u8], manifest: &Manifest, partitioning: &Partitioning) -> Result<Vec<Entry>> {
    let damaged = |cause| Error::Damaged { what: "manifest", location: manifest.location.clone(), cause };
    read::decode_manifest(content, manifest, partitioning).map_err(damaged)
}

/// Not on the pool, where a query would wait behind every rewrite.
async fn decoded<T: Send + 'static>(
    content: Bytes,
    decode: impl FnOnce(&[u8]) -> T + Send + 'static,
) -> Result<T> {
    if content.len() < SMALL_MANIFEST_BYTES {
        return Ok(decode(&content));
    }
    Ok(tokio::task::spawn_blocking(move || decode(&content)).await?)
}

impl Table {
    pub(crate) async fn manifests_of(&self, snapshot: &Snapshot) -> Result<Vec<Manifest>> {
        if let Some(paths) = bergsql_catalog::inline_manifests(snapshot.manifest_list()) {
            let describe = |path: String| async move {
                let location = Location::new(path);
                let content = self.state.storage.read(&location).await?;
                Manifest::unlisted(location.clone(), &content, snapshot.snapshot_id())
                    .map_err(|cause| Error::Damaged { what: "manifest", location, cause })
            };
            return stream::iter(paths).map(describe).buffered(PARALLEL_READS).boxed().try_collect().await;
        }
        let location = Location::new(snapshot.manifest_list());
        let content = self.state.storage.read(&location).await?;
        let damaged = |cause| Error::Damaged { what: "manifest list", location: location.clone(), cause };
        let mut manifests = decoded(content, list::decode_list).await?.map_err(damaged)?;

        // A list cut between two blocks is still valid Avro. Only the snapshot's own total can tell.
        let stated = stated_data_files(snapshot);
        if data_files(&manifests) < stated && self.properties().flag(CHECK_TOTALS)? != Some(false) {
            for manifest in &mut manifests {
                manifest.counts = Some(Counts::of(&self.read_entries(manifest).await?));
            }
            let listed = data_files(&manifests);
            if listed < stated {
                return Err(damaged(format!(
                    "it has {listed} of the {stated} data files of its snapshot, so it is truncated; \
                     if it is the total that is wrong, set table property '{CHECK_TOTALS}' to 'false'"
                )));
            }
        }
        Ok(manifests)
    }

    pub(crate) async fn current_manifests(&self) -> Result<Vec<Manifest>> {
        let Some(snapshot) = self.snapshot() else { return Ok(Vec::new()) };
        let last = || self.cache.last_list.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, manifests)) = last().as_ref().filter(|(list, _)| list == snapshot.manifest_list()) {
            return Ok(manifests.clone());
        }
        let manifests = self.manifests_of(snapshot).await?;
        *last() = Some((snapshot.manifest_list().into(), manifests.clone()));
        Ok(manifests)
    }

    /// Every entry, tombstones too.
    pub(crate) async fn read_entries(&self, manifest: &Manifest) -> Result<Vec<Entry>> {
        let partitioning = Partitioning::of_spec(self.metadata(), manifest.spec_id)?;
        let content = self.state.storage.read(&manifest.location).await?;
        let manifest = manifest.clone();
        decoded(content, move |content| entries_in(content, &manifest, &partitioning)).await?
    }

    /// The live entries of each of `manifests`, in order.
    pub(crate) fn live_entries(
        &self,
        manifests: Vec<Manifest>,
    ) -> impl Stream<Item = Result<(Manifest, Arc<[Entry]>)>> + Send {
        let cache = || self.cache.live_entries.lock().unwrap_or_else(PoisonError::into_inner);
        let read = move |manifest: Manifest| async move {
            let cached = cache().get(&manifest.key()).cloned();
            if let Some(entries) = cached {
                return Ok((manifest, entries));
            }
            let entries: Arc<[Entry]> =
                self.read_entries(&manifest).await?.into_iter().filter(Entry::is_live).collect();
            cache().insert(manifest.key(), entries.clone());
            Ok((manifest, entries))
        };
        let largest = manifests.iter().map(|manifest| manifest.length).max().unwrap_or(0).max(1);
        let most = 4 * self.state.metadata_folder().reads_at_once();
        stream::iter(manifests)
            .map(read)
            .buffered(((BYTES_AHEAD / largest) as usize).clamp(PARALLEL_READS, most))
            .boxed()
    }
}
