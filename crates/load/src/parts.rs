//! Opens sources, and cuts them into parts that can be converted independently.

use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bergsql_datafile::pool;
use bergsql_datafile::read::Source as Parquet;
use bergsql_table::Activity;
use bergsql_table::bookmarks::Place;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::text::{self, Blocks, Chunk, Cutter, Layout};
use crate::{Columns, Error, File, Format, Options, Result};

/// A store takes long to answer, so the next few files are opened early.
const FILES_AT_ONCE: usize = 8;
/// Rows times columns in one part. A short line of JSON can stand for a very wide row.
const MAX_CELLS: usize = 1 << 20;

pub enum Source {
    /// From its start, or from where an earlier read of it ended.
    File(File, Option<Place>),
    /// An error of kind `Interrupted` ends it before any record that is not whole.
    Pipe {
        name: String,
        bytes: BoxStream<'static, io::Result<Bytes>>,
        may_pause: bool,
    },
    Batches {
        name: String,
        batches: BoxStream<'static, io::Result<RecordBatch>>,
    },
}

pub type Parts = BoxStream<'static, Result<Part>>;

#[derive(Clone)]
pub struct Part {
    pub(crate) origin: Arc<Origin>,
    pub(crate) content: Content,
    /// Of its end.
    pub(crate) place: Place,
}

pub(crate) struct Origin {
    /// Among the sources.
    pub index: usize,
    pub name: String,
    pub folders: Vec<(String, Option<String>)>,
}

#[derive(Clone)]
pub(crate) enum Content {
    Text(Arc<Layout>, Chunk),
    Arrays(RecordBatch),
}

#[derive(Clone)]
struct Opener {
    options: Arc<Options>,
    columns: Option<Arc<Columns>>,
    activity: Arc<Activity>,
}

/// `columns` are those that a header is expected to name. The bytes that are read add to the progress.
pub fn parts(
    sources: Vec<Source>,
    options: &Arc<Options>,
    columns: Option<&Arc<Columns>>,
    activity: &Arc<Activity>,
) -> Parts {
    let opener = Opener { options: options.clone(), columns: columns.cloned(), activity: activity.clone() };
    let open = move |(index, source)| opener.clone().open(index, source);
    stream::iter(sources.into_iter().enumerate()).map(open).buffered(FILES_AT_ONCE).try_flatten().boxed()
}

pub(crate) fn has_changed(name: &str) -> Error {
    let problem = "it has changed in the part that was loaded, so the position in it cannot be proved";
    Error::file(name, problem, "--from-start loads all of it, whatever was loaded before")
}

impl Opener {
    async fn open(self, index: usize, source: Source) -> Result<Parts> {
        match source {
            Source::File(file, resumed) => {
                let resumed = resumed.filter(|place| place.offset > 0);
                let name = file
                    .location
                    .local_path()
                    .map_or(file.location.to_string(), |path| path.display().to_string());
                let origin = Origin { index, name, folders: file.folders.clone() };
                let stated = self.options.format.or(Format::of_file(file.location.file_name()));
                let mut blocks = Blocks::of_file(&file, &origin.name, &self.activity);
                match stated == Some(Format::Parquet) || blocks.is_parquet().await? {
                    true => self.parquet(origin, file, resumed).await,
                    false => self.text(origin, blocks, stated, resumed).await,
                }
            }
            Source::Pipe { name, bytes, may_pause } => {
                let mut blocks = Blocks::of_pipe(bytes, &name, may_pause, &self.activity);
                if self.options.format == Some(Format::Parquet) || blocks.is_parquet().await? {
                    return Err(Error::file(
                        name,
                        "Parquet cannot be read from a pipe",
                        "name the file instead",
                    ));
                }
                self.text(Origin { index, name, folders: Vec::new() }, blocks, self.options.format, None)
                    .await
            }
            Source::Batches { name, batches } => {
                let origin = Origin { index, name: name.clone(), folders: Vec::new() };
                Ok(self.counted(
                    origin,
                    batches.map_err(move |cause| Error::file(&name, cause, None)).boxed(),
                    Place::default(),
                    0,
                ))
            }
        }
    }

    async fn text(
        &self,
        origin: Origin,
        blocks: Blocks,
        format: Option<Format>,
        resumed: Option<Place>,
    ) -> Result<Parts> {
        let mut cutter = Cutter::new(
            blocks.decoded(self.options.encoding).await?,
            self.options.batch_records,
            &self.activity,
        );
        let named = self.columns.as_deref().filter(|columns| !columns.is_inferred);
        let most = (MAX_CELLS / self.columns.as_ref().map_or(1, |columns| columns.fields.len().max(1))).max(1)
            as u64;
        let Some(layout) = text::layout(&mut cutter, format, &self.options, named, &self.activity).await?
        else {
            return Ok(stream::empty().boxed());
        };
        if let Some(place) = resumed {
            cutter.skip_to(place).await?;
        }
        let (origin, layout) = (Arc::new(origin), Arc::new(layout));
        // Even a file without rows gives a part, so that its columns are seen.
        let empty =
            Part { origin, content: Content::Text(layout.clone(), Chunk::default()), place: cutter.place };
        let next = move |(mut cutter, is_first): (Cutter, bool)| {
            let (empty, layout) = (empty.clone(), layout.clone());
            async move {
                let chunk = cutter.next(&layout.dialect, most).await?.or(is_first.then(Chunk::default));
                Ok(chunk.map(|chunk| {
                    (
                        Part { content: Content::Text(layout, chunk), place: cutter.place, ..empty },
                        (cutter, false),
                    )
                }))
            }
        };
        Ok(stream::try_unfold((cutter, true), next).boxed())
    }

    async fn parquet(&self, origin: Origin, file: File, resumed: Option<Place>) -> Result<Parts> {
        let source = Arc::new(Parquet::open_foreign(file.storage, file.location, file.size).await?);
        let digest = crc32fast::hash(source.last_bytes());
        if resumed.is_some_and(|place| place.digest != digest) {
            return Err(has_changed(&origin.name));
        }
        let (loaded, mut start, mut groups) =
            (resumed.map_or(0, |place| place.offset), 0, 0..source.row_groups());
        while !groups.is_empty() && start + source.rows_in(groups.start) <= loaded {
            (start, groups.start) = (start + source.rows_in(groups.start), groups.start + 1);
        }
        let empty = groups.is_empty().then_some(RecordBatch::new_empty(source.stored_schema()?));
        let activity = self.activity.clone();
        let read = move |group| {
            let (source, activity) = (source.clone(), activity.clone());
            async move {
                activity.advance(source.bytes_in(group));
                source.read_stored(group).await.map(pool::stream)
            }
        };
        let batches =
            stream::iter(groups).then(read).try_flatten().err_into().chain(stream::iter(empty.map(Ok)));
        Ok(self.counted(origin, batches.boxed(), Place { offset: start, digest }, loaded))
    }

    /// The batches begin at `place`, which counts rows. Those before row `loaded` are left out.
    fn counted(
        &self,
        origin: Origin,
        batches: BoxStream<'static, Result<RecordBatch>>,
        mut place: Place,
        loaded: u64,
    ) -> Parts {
        let (origin, most) = (Arc::new(origin), self.options.batch_records);
        let cut = move |batch: RecordBatch| {
            let (start, end, mut parts) = (place.offset, place.offset + batch.num_rows() as u64, Vec::new());
            place.offset = loaded.clamp(start, end);
            while place.offset < end || (start == end && parts.is_empty()) {
                let rows = (most - (place.offset - loaded.min(place.offset)) % most).min(end - place.offset);
                let content = Content::Arrays(batch.slice((place.offset - start) as usize, rows as usize));
                place.offset += rows;
                parts.push(Ok(Part { origin: origin.clone(), content, place }));
            }
            stream::iter(parts)
        };
        batches.map_ok(cut).try_flatten().boxed()
    }
}
