//! Reads, listings and deletes in one bucket, in as few requests as they can take.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::upload::PartWriter;
use super::{Access, Address, Kind, is_missing_file};
use crate::failure::{Secrets, causes};
use crate::{Failure, Listed, Location, Upload, invalid};

/// Reading this much for nothing takes less time than another request.
const GAP_BYTES: u64 = 1 << 20;
/// Beyond this, requests side by side are faster than one.
const REQUEST_BYTES: u64 = 8 << 20;
const LISTING_PAGE: usize = 1000;

pub(crate) struct Bucket {
    pub(super) store: Box<dyn ObjectStore>,
    kind: Kind,
    secrets: Secrets,
}

/// Never another key than the one that was named: object_store would drop a slash at either end.
fn path_of(key: &str) -> io::Result<Path> {
    let path = Path::parse(key).ok().filter(|path| path.as_ref() == key);
    path.ok_or_else(|| invalid(UNADDRESSABLE))
}

const UNADDRESSABLE: &str =
    "a key with a doubled slash, a dot for a segment or a control character is not supported";

fn file_path(location: &Location) -> io::Result<Path> {
    path_of(Address::of(location)?.key)
}

impl Bucket {
    pub async fn open(address: &Address<'_>, access: Access<'_>) -> io::Result<Self> {
        let secrets = Secrets::in_settings(&access.settings);
        Ok(Self { store: address.kind.open(address.authority, access).await?, kind: address.kind, secrets })
    }

    /// The library's own words quote the URL, which can hold a signature.
    pub(super) fn explain(&self, error: object_store::Error) -> io::Error {
        let failure = causes(&error).find_map(|cause| cause.downcast_ref::<Failure>());
        let kind = match failure {
            Some(failure) if is_missing_file(failure) => io::ErrorKind::NotFound,
            Some(failure) if failure.has_status(&[416]) => return truncated(),
            None if matches!(error, object_store::Error::NotFound { .. }) => io::ErrorKind::NotFound,
            None if matches!(error, object_store::Error::InvalidPath { .. }) => {
                return invalid(format!(
                    "{UNADDRESSABLE}: {}",
                    self.secrets.taken_out_of(&error.to_string())
                ));
            }
            _ => io::ErrorKind::Other,
        };
        let message = match (failure, failure.and_then(|failure| self.kind.advice(failure))) {
            (Some(failure), Some(advice)) => format!("{failure}; {advice}"),
            _ => {
                self.secrets.taken_out_of(&causes(&error).last().map(ToString::to_string).unwrap_or_default())
            }
        };
        io::Error::new(kind, message)
    }

    /// With the offset at which the bytes start.
    async fn get(&self, location: &Location, range: Option<GetRange>) -> io::Result<(u64, Bytes)> {
        let path = file_path(location)?;
        let get = async {
            let found = self.store.get_opts(&path, GetOptions { range, ..GetOptions::default() }).await?;
            Ok((found.range.start, found.bytes().await?))
        };
        get.await.map_err(|error| self.explain(error))
    }

    pub async fn read(&self, location: &Location) -> io::Result<Bytes> {
        Ok(self.get(location, None).await?.1)
    }

    pub async fn read_end(&self, location: &Location, bytes: u64) -> io::Result<(u64, Bytes)> {
        let range = match self.kind {
            // It cannot count from the end.
            Kind::Azure => GetRange::Offset(self.size(location).await?.unwrap_or(0).saturating_sub(bytes)),
            _ => GetRange::Suffix(bytes),
        };
        self.get(location, Some(range)).await
    }

    pub async fn read_ranges(&self, location: &Location, ranges: Vec<Range<u64>>) -> io::Result<Vec<Bytes>> {
        let get = |range| self.get(location, Some(GetRange::Bounded(range)));
        let pieces = try_join_all(coalesced(&ranges).into_iter().map(get)).await?;
        let cut = |range: &Range<u64>| {
            if range.is_empty() {
                return Ok(Bytes::new());
            }
            let (start, content) = pieces[..pieces.partition_point(|(start, _)| *start <= range.start)]
                .last()
                .ok_or_else(truncated)?;
            let within = (range.start - start) as usize..(range.end - start) as usize;
            if within.end <= content.len() { Ok(content.slice(within)) } else { Err(truncated()) }
        };
        ranges.iter().map(cut).collect()
    }

    async fn head(&self, path: &Path) -> io::Result<Option<ObjectMeta>> {
        crate::unless_missing(self.store.head(path).await.map_err(|error| self.explain(error)))
    }

    pub async fn size(&self, location: &Location) -> io::Result<Option<u64>> {
        Ok(self.head(&file_path(location)?).await?.map(|found| found.size))
    }

    pub fn list(
        self: Arc<Self>,
        folder: &Location,
    ) -> io::Result<impl Stream<Item = io::Result<Vec<Listed>>> + use<>> {
        let address = Address::of(folder)?;
        let (root, path) = (Location::new(address.root), path_of(address.key.trim_end_matches('/'))?);
        let (this, is_file) = (self.clone(), Arc::new(AtomicBool::new(!path.as_ref().is_empty())));
        let (below, seen) =
            (self.store.list(Some(&path)).map_err(move |error| this.explain(error)), is_file.clone());
        let below = below.inspect(move |_| seen.store(false, Relaxed));
        let itself =
            stream::once(
                async move { if is_file.load(Relaxed) { self.head(&path).await } else { Ok(None) } },
            );
        let describe = move |found: ObjectMeta| Listed {
            location: root.join(found.location.as_ref()),
            size: found.size,
            modified: Some(found.last_modified.timestamp_millis()),
            is_link: false,
        };
        // Tools mark a folder with an empty object, whose closing slash object_store does not tell us of.
        let is_marker = |found: &ObjectMeta| {
            found.size == 0
                && !matches!(found.location.extension(), Some("parquet" | "avro" | "json" | "puffin"))
        };
        let files = below.chain(itself.filter_map(|found| async { found.transpose() }));
        Ok(files
            .try_filter(move |found| std::future::ready(!is_marker(found)))
            .map_ok(describe)
            .try_chunks(LISTING_PAGE)
            .map_err(|error| error.1))
    }

    pub fn create(self: Arc<Self>, location: &Location) -> io::Result<Box<dyn Upload>> {
        Ok(Box::new(PartWriter::new(self, file_path(location)?)))
    }

    /// One outcome for each file. S3 does not say whether there was one.
    pub async fn delete(&self, files: &[Location]) -> Vec<io::Result<bool>> {
        let paths = Vec::from_iter(files.iter().filter_map(|file| file_path(file).ok()));
        let bulks = paths.chunks(self.kind.bulk_deletes()).map(|paths| self.delete_bulk(paths.into()));
        let mut outcomes = join_all(bulks).await.into_iter().flatten();
        files
            .iter()
            .filter_map(|file| file_path(file).map_or_else(|error| Some(Err(error)), |_| outcomes.next()))
            .collect()
    }

    async fn delete_bulk(&self, paths: Vec<Path>) -> Vec<io::Result<bool>> {
        let count = paths.len();
        let outcomes =
            self.store.delete_stream(stream::iter(paths).map(Ok).boxed()).map(|outcome| match outcome {
                Ok(_) => Ok(true),
                Err(object_store::Error::NotFound { .. }) => Ok(false),
                Err(error) => Err(self.explain(error)),
            });
        let outcomes: Vec<_> = outcomes.collect().await;
        if outcomes.len() == count {
            return outcomes;
        }
        // The request failed as a whole.
        let cause = outcomes
            .into_iter()
            .find_map(Result::err)
            .map_or("the answer is incomplete".into(), |error| error.to_string());
        (0..count).map(|_| Err(io::Error::other(cause.clone()))).collect()
    }
}

fn truncated() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the file is truncated")
}

/// In order and apart, and every range lies within one of them.
fn coalesced(ranges: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut wanted = Vec::from_iter(ranges.iter().filter(|range| !range.is_empty()).cloned());
    wanted.sort_by_key(|range| range.start);
    wanted.dedup_by(|next, open| {
        let is_near =
            next.start <= open.end.saturating_add(GAP_BYTES) && next.end - open.start <= REQUEST_BYTES;
        let joins = is_near || next.start < open.end;
        open.end = if joins { open.end.max(next.end) } else { open.end };
        joins
    });
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_ranges_share_a_request_of_bounded_size() {
        const MB: u64 = 1 << 20;
        assert_eq!(coalesced(&[50..60, 0..10, 5..8, 70..70, 2 * MB..3 * MB]), [0..60, 2 * MB..3 * MB]);
        assert_eq!(coalesced(&[0..5 * MB, 5 * MB..9 * MB, 8 * MB..20 * MB]), [0..5 * MB, 5 * MB..20 * MB]);
    }

    #[test]
    fn a_key_is_taken_as_it_stands_or_not_at_all() {
        assert_eq!(path_of("t/k=a%2Fb c/f").unwrap().as_ref(), "t/k=a%2Fb c/f");
        assert!(["/t/f", "t//f", "t/f/", "t/../f"].iter().all(|key| path_of(key).is_err()));
    }
}
