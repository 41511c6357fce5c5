//! The local file system, with the syncs that make a commit survive a power cut.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;

use futures::stream::{self, BoxStream, StreamExt};
use walkdir::WalkDir;

use crate::{Error, Listed, Location, Result, Skip, Storage, Upload, blocking, unless_missing};

/// Writes reach the kernel in pieces that still fit the CPU's cache.
const WRITE_BUFFER_BYTES: usize = 256 << 10;
/// The disk is set going after this much, so that the final sync has little left to wait for.
const WRITEBACK_BYTES: u64 = 4 << 20;

const LISTING_PAGE: usize = 4096;

#[derive(Debug, Default)]
pub struct LocalStorage;

async fn on_path<T: Send + 'static>(
    action: &'static str,
    location: &Location,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let place = location.clone();
    blocking(action, location, move || work(path_of(&place)?)).await
}

/// On one thread, for waking one takes longer than most of these calls.
async fn on_each<T: Send + 'static>(
    action: &'static str,
    files: Vec<Location>,
    work: fn(&Path) -> io::Result<T>,
) -> Vec<Result<T>> {
    let places = files.clone();
    let outcomes =
        tokio::task::spawn_blocking(move || Vec::from_iter(places.iter().map(|place| work(path_of(place)?))));
    let mut outcomes = outcomes.await.unwrap_or_default().into_iter();
    let next = |file| {
        outcomes
            .next()
            .unwrap_or(Err(io::ErrorKind::Interrupted.into()))
            .map_err(|cause| Error::new(action, file, cause))
    };
    files.iter().map(next).collect()
}

fn path_of(location: &Location) -> io::Result<&Path> {
    location
        .local_path()
        .ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, "only local files are supported"))
}

fn read(path: &Path) -> io::Result<Bytes> {
    fs::read(path).map(Bytes::from)
}

fn size(path: &Path) -> io::Result<Option<u64>> {
    unless_missing(fs::metadata(path).map(|found| found.len()))
}

fn delete(path: &Path) -> io::Result<bool> {
    Ok(unless_missing(fs::remove_file(path))?.is_some())
}

#[async_trait]
impl Storage for LocalStorage {
    async fn read(&self, location: &Location) -> Result<Bytes> {
        on_path("read", location, read).await
    }

    async fn read_ranges(&self, location: &Location, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        on_path("read", location, move |path| {
            let mut file = File::open(path)?;
            let size = file.metadata()?.len();
            let read = |range: Range<u64>| {
                let length = range.end.saturating_sub(range.start);
                if range.end <= size {
                    let mut content = Vec::with_capacity(length as usize);
                    file.seek(io::SeekFrom::Start(range.start))?;
                    if (&file).take(length).read_to_end(&mut content)? as u64 == length {
                        return Ok(Bytes::from(content));
                    }
                }
                let cause = format!("the file is truncated: it has {size} bytes, not {}", range.end);
                Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause))
            };
            ranges.into_iter().map(read).collect()
        })
        .await
    }

    async fn size(&self, location: &Location) -> Result<Option<u64>> {
        on_path("inspect", location, size).await
    }

    async fn resolve(&self, location: &Location) -> Result<Location> {
        on_path("resolve", location, |path| {
            // A file that is not there yet can still lie behind a link.
            let absolute = std::path::absolute(path)?;
            for known in absolute.ancestors() {
                if let Some(real) = unless_missing(known.canonicalize())? {
                    return Location::of_path(
                        &real.join(absolute.strip_prefix(known).map_err(io::Error::other)?),
                    );
                }
            }
            Location::of_path(path)
        })
        .await
    }

    fn list(&self, folder: &Location, skip: Option<Skip>) -> BoxStream<'static, Result<Vec<Listed>>> {
        let folder = folder.clone();
        let next_page = move |walk: Option<walkdir::IntoIter>| {
            let (folder, skip) = (folder.clone(), skip.clone());
            let page = move |path: &Path| {
                let mut walk = walk.unwrap_or_else(|| WalkDir::new(path).into_iter());
                let entries = Vec::from_iter(walk.by_ref().take(LISTING_PAGE));
                let rest = (!entries.is_empty()).then_some(Some(walk));
                let files = entries.into_iter().filter_map(|entry| {
                    unless_missing(listed(entry, skip.as_ref())).map(Option::flatten).transpose()
                });
                Ok(Some(files.collect::<io::Result<Vec<_>>>()?).zip(rest))
            };
            async move { on_path("list", &folder, page).await }
        };
        stream::try_unfold(None, next_page).boxed()
    }

    async fn remove_empty_folders(&self, folder: &Location) -> Result<()> {
        on_path("tidy", folder, |path| {
            let entries = WalkDir::new(path).contents_first(true).into_iter().flatten();
            // The system refuses to remove a folder that holds anything.
            entries
                .filter(|entry| entry.file_type().is_dir())
                .for_each(|entry| drop(fs::remove_dir(entry.path())));
            Ok(())
        })
        .await
    }

    async fn create(&self, location: &Location) -> Result<Box<dyn Upload>> {
        on_path("create", location, |path| {
            let changed_folders = create_folders(path.parent().unwrap_or(path))?;
            let file = EagerFile { file: File::create_new(path)?, written: 0, on_its_way: 0 };
            let file = io::BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
            Ok(Box::new(LocalUpload { file, changed_folders }) as Box<dyn Upload>)
        })
        .await
    }

    async fn read_each(&self, files: Vec<Location>) -> Vec<Result<Bytes>> {
        on_each("read", files, read).await
    }

    async fn size_each(&self, files: Vec<Location>) -> Vec<Result<Option<u64>>> {
        on_each("inspect", files, size).await
    }

    async fn delete_each(&self, files: Vec<Location>) -> Vec<Result<bool>> {
        on_each("delete", files, delete).await
    }
}

/// `None` for a folder, and for a name that no table could hold.
fn listed(
    entry: std::result::Result<walkdir::DirEntry, walkdir::Error>,
    skip: Option<&Skip>,
) -> io::Result<Option<Listed>> {
    let entry = entry?;
    let kind = entry.file_type();
    let Some(path) = entry.path().to_str().filter(|_| kind.is_file() || kind.is_symlink()) else {
        return Ok(None);
    };
    let location = Location::new(["file://", path].concat());
    if kind.is_file() && skip.is_some_and(|skip| skip(&location)) {
        return Ok(None);
    }
    let metadata = entry.metadata()?;
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    Ok(Some(Listed {
        location,
        size: metadata.len(),
        modified: modified.map(|since| since.as_millis() as i64),
        is_link: kind.is_symlink(),
    }))
}

/// Returns the folders that gain an entry when a file is put into `folder`.
fn create_folders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let missing = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(folder)?;
    Ok(folder.ancestors().take(missing + 1).map(Path::to_owned).collect())
}

struct LocalUpload {
    file: io::BufWriter<EagerFile>,
    changed_folders: Vec<PathBuf>,
}

impl Write for LocalUpload {
    fn write(&mut self, content: &[u8]) -> io::Result<usize> {
        self.file.write(content)
    }

    /// Nothing reads a file before it is finished, so only `finish` empties the buffer.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for LocalUpload {
    fn finish(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.file.get_ref().file.sync_all()?;
        self.changed_folders.iter().try_for_each(|folder| File::open(folder)?.sync_all())
    }
}

/// A file whose pages start towards the disk while later ones are still being made.
struct EagerFile {
    file: File,
    written: u64,
    on_its_way: u64,
}

impl Write for EagerFile {
    fn write(&mut self, content: &[u8]) -> io::Result<usize> {
        let count = self.file.write(content)?;
        self.written += count as u64;
        if self.written - self.on_its_way >= WRITEBACK_BYTES {
            // Linux answers this advice by starting to write dirty pages, and by dropping those that
            // are written, so that a large rewrite does not push other files out of the cache.
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
            self.on_its_way = self.written;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_file_is_written_once_under_its_literal_name() {
        let folder = tempfile::tempdir().unwrap();
        let file = Location::of_path(folder.path()).unwrap().join("k=a%2Fb/f");
        LocalStorage.write(&file, "content".into()).await.unwrap();
        assert!(LocalStorage.write(&file, "other".into()).await.is_err());
        assert_eq!(fs::read(folder.path().join("k=a%2Fb/f")).unwrap(), b"content");
        assert_eq!(LocalStorage.read_ranges(&file, vec![1..3, 5..7]).await.unwrap(), ["on", "nt"]);

        let error = LocalStorage.read_ranges(&file, vec![0..1, 5..u64::MAX]).await.unwrap_err();
        assert!(error.to_string().contains("f: the file is truncated"), "{error}");

        let outcomes = LocalStorage.delete_each(vec![file.clone(), file.clone()]).await;
        assert!(matches!(outcomes[..], [Ok(true), Ok(false)]), "{outcomes:?}");
        assert_eq!(LocalStorage.size(&file).await.unwrap(), None);
    }
}
