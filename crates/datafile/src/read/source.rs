//! An opened data file: its footer, checked against the manifest, and access to its bytes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bergsql_storage::{Location, Storage};
use bytes::{Buf, Bytes};
use iceberg::spec::PrimitiveType;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
};
use parquet::file::reader::{ChunkReader, Length};

use super::{Input, guarded, layout, name_mapping};
use crate::chunk::Summary;
use crate::value::Value;
use crate::{Error, Result, avro, pool};

/// A file up to this size is fetched in one request.
pub(crate) const SMALL_FILE_BYTES: u64 = 2 << 20;
const FOOTER_GUESS_BYTES: u64 = 64 << 10;

/// What a footer says about one top-level column in one row group. Bounds are Iceberg values.
#[derive(Default)]
pub struct ColumnStatistics {
    pub nulls: Option<u64>,
    pub bounds: Option<(Value, Value)>,
}

pub struct Source {
    pub(crate) input: Arc<Input>,
    pub(crate) footer: Arc<ParquetMetaData>,
    storage: Arc<dyn Storage>,
    /// The end of the file, or all of it, and where that starts.
    tail: (u64, Bytes),
    /// The position of each top-level field, by id.
    roots: HashMap<i32, usize>,
    arrow_footer: OnceLock<ArrowReaderMetadata>,
    /// The position of the first row of each row group, and after the last.
    starts: Vec<u64>,
}

impl Source {
    pub async fn open(storage: Arc<dyn Storage>, input: Arc<Input>) -> Result<Self> {
        Self::open_with(storage, input, PageIndexPolicy::Skip).await
    }

    pub(crate) async fn open_with(
        storage: Arc<dyn Storage>,
        input: Arc<Input>,
        indexes: PageIndexPolicy,
    ) -> Result<Self> {
        let location = &input.location;
        let (footer, tail) = read_footer(&*storage, &input, indexes).await?;
        let rows: i128 = footer.row_groups().iter().map(|group| i128::from(group.num_rows())).sum();
        if rows != i128::from(input.rows) || footer.row_groups().iter().any(|group| group.num_rows() < 0) {
            return Err(Error::damaged(
                location,
                format!("it has {rows} rows, but the manifest says {}", input.rows),
            ));
        }
        let roots = layout::roots_by_id(&input, footer.file_metadata().schema_descr())?;
        Ok(Self::new(storage, input, footer, tail, roots))
    }

    /// Opens a file that is no table's. Its columns are read as they are stored, by [`Self::read_stored`].
    pub async fn open_foreign(storage: Arc<dyn Storage>, location: Location, size: u64) -> Result<Self> {
        let input = Input::new(location, size, 0);
        let (footer, tail) = read_footer(&*storage, &input, PageIndexPolicy::Skip).await?;
        if footer.row_groups().iter().any(|group| !(0..=i64::from(u32::MAX)).contains(&group.num_rows())) {
            return Err(Error::damaged(&input.location, "a row group has an impossible number of rows"));
        }
        Ok(Self::new(storage, Arc::new(input), footer, tail, HashMap::new()))
    }

    fn new(
        storage: Arc<dyn Storage>,
        input: Arc<Input>,
        footer: ParquetMetaData,
        tail: (u64, Bytes),
        roots: HashMap<i32, usize>,
    ) -> Self {
        let mut starts = vec![0];
        footer
            .row_groups()
            .iter()
            .for_each(|group| starts.push(starts[starts.len() - 1] + group.num_rows() as u64));
        Self { input, footer: Arc::new(footer), storage, tail, roots, arrow_footer: OnceLock::new(), starts }
    }

    /// At least the footer.
    pub fn last_bytes(&self) -> &[u8] {
        &self.tail.1
    }

    /// Opens a Parquet file that no manifest describes, and fills in its number of rows.
    pub async fn discover(storage: Arc<dyn Storage>, input: Input) -> Result<Self> {
        let (footer, _) = read_footer(&*storage, &input, PageIndexPolicy::Skip).await?;
        Self::open(storage, Arc::new(Input { rows: footer.file_metadata().num_rows() as u64, ..input })).await
    }

    pub fn input(&self) -> &Arc<Input> {
        &self.input
    }

    /// The id and name of every field that has an id, at any depth.
    pub fn stored_fields(&self) -> Vec<(i32, &str)> {
        let (mut pending, mut found) = (vec![self.footer.file_metadata().schema()], Vec::new());
        while let Some(group) = pending.pop() {
            for field in group.get_fields() {
                found.extend(layout::id_of(field).map(|id| (id, field.name())));
                pending.extend(field.is_group().then_some(&**field));
            }
        }
        found
    }

    /// The positions, in the file, of the rows of a row group.
    pub(crate) fn positions(&self, row_group: usize) -> Range<u64> {
        self.starts[row_group]..self.starts[row_group + 1]
    }

    pub fn live_rows_in(&self, row_group: usize) -> u64 {
        self.input.live_rows_among(self.positions(row_group))
    }

    pub fn row_groups(&self) -> usize {
        self.footer.num_row_groups()
    }

    pub fn rows_in(&self, row_group: usize) -> u64 {
        self.footer.row_group(row_group).num_rows() as u64
    }

    pub fn bytes_in(&self, row_group: usize) -> u64 {
        let chunks = self.footer.row_group(row_group).columns().iter();
        chunks.fold(0, |total, chunk| total.saturating_add(chunk.compressed_size() as u64))
    }

    /// The stored size of a primitive field.
    pub(crate) fn bytes_of(&self, field_id: i32) -> u64 {
        let chunks = self.footer.row_groups().iter().flat_map(|group| group.columns());
        chunks
            .filter(|chunk| layout::id_of(chunk.column_descr().self_type()) == Some(field_id))
            .map(|chunk| chunk.compressed_size() as u64)
            .sum()
    }

    pub(crate) fn split_offsets(&self) -> Vec<i64> {
        let with_columns =
            (0..self.row_groups()).filter(|&index| self.footer.row_group(index).num_columns() > 0);
        with_columns.filter_map(|index| Some(self.chunk_range(index, 0).ok()?.start as i64)).collect()
    }

    pub(crate) fn root_of(&self, field_id: i32) -> Option<usize> {
        self.roots.get(&field_id).copied()
    }

    pub(crate) fn is_from_trusted_writer(&self) -> bool {
        self.footer.file_metadata().created_by().is_some_and(crate::copy::is_trusted_writer)
    }

    /// One item for each row group. What cannot be relied on is left out.
    pub fn statistics(&self, field_id: i32, kind: &PrimitiveType) -> Vec<ColumnStatistics> {
        let schema = self.footer.file_metadata().schema_descr();
        let root = self.root_of(field_id).filter(|_| self.is_from_trusted_writer());
        let leaf = root.and_then(|root| {
            (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == root)
        });
        let leaf = leaf.filter(|&leaf| layout::has_meaning(schema.column(leaf).self_type(), kind));
        let of_group = |group: &parquet::file::metadata::RowGroupMetaData| {
            let chunk = group.column(leaf?);
            let statistics = chunk.statistics().filter(|statistics| !statistics.is_min_max_deprecated())?;
            let summary = Summary::from_footer(statistics, group.num_rows() as u64)?;
            let convert = |bound| layout::to_iceberg(bound, chunk.column_type(), kind);
            let bounds = summary.bounds.map(|(min, max)| (convert(min), convert(max)));
            Some(ColumnStatistics { nulls: Some(summary.nulls), bounds })
        };
        self.footer.row_groups().iter().map(|group| of_group(group).unwrap_or_default()).collect()
    }

    pub(crate) fn chunk_range(&self, row_group: usize, leaf: usize) -> Result<Range<u64>> {
        let chunk = self.footer.row_group(row_group).column(leaf);
        // Some writers say 0 where they mean that there is no dictionary.
        let start =
            chunk.dictionary_page_offset().filter(|&offset| offset > 0).unwrap_or(chunk.data_page_offset());
        self.range(start, chunk.compressed_size())
    }

    pub(crate) fn range(&self, start: i64, length: i64) -> Result<Range<u64>> {
        let size = self.tail.0 + self.tail.1.len() as u64;
        match (u64::try_from(start), u64::try_from(length)) {
            (Ok(start), Ok(length)) if start + length <= size => Ok(start..start + length),
            _ => Err(Error::damaged(&self.input.location, "its footer points outside the file")),
        }
    }

    pub(crate) async fn fetch(&self, mut ranges: Vec<Range<u64>>) -> Result<Fetched> {
        if self.tail.0 == 0 {
            return Ok(Fetched(Arc::new([self.tail.clone()])));
        }
        ranges.sort_by_key(|range| range.start);
        let starts: Vec<u64> = ranges.iter().map(|range| range.start).collect();
        let pieces = self.storage.read_ranges(&self.input.location, ranges).await?;
        Ok(Fetched(starts.into_iter().zip(pieces).collect()))
    }

    pub(super) fn arrow_footer(&self) -> Result<ArrowReaderMetadata> {
        if let Some(known) = self.arrow_footer.get() {
            return Ok(known.clone());
        }
        // The Arrow schema that some writers embed says how they held the data, not what it is.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let footer = guarded(&self.input, || {
            let inferred = ArrowReaderMetadata::try_new(self.footer.clone(), options.clone())?;
            match layout::int96_as_microseconds(inferred.schema(), inferred.parquet_schema()) {
                Some(schema) => {
                    ArrowReaderMetadata::try_new(self.footer.clone(), options.with_schema(schema.into()))
                }
                None => Ok(inferred),
            }
        })?;
        Ok(self.arrow_footer.get_or_init(|| footer).clone())
    }
}

async fn read_footer(
    storage: &dyn Storage,
    input: &Input,
    indexes: PageIndexPolicy,
) -> Result<(ParquetMetaData, (u64, Bytes))> {
    let location = &input.location;
    let mut wanted = FOOTER_GUESS_BYTES;
    loop {
        let tail = match input.size {
            size if size > SMALL_FILE_BYTES && !input.is_avro => storage.read_end(location, wanted).await?,
            _ if input.is_avro => {
                let content = storage.read(location).await?;
                (
                    0,
                    pool::run(move || avro::to_parquet(&content))
                        .await
                        .map_err(|cause| Error::damaged(location, cause))?,
                )
            }
            _ => (0, storage.read(location).await?),
        };
        match parse_footer(input, &tail, indexes)? {
            Ok(footer) => return Ok((footer, tail)),
            Err(needed) => wanted = needed,
        }
    }
}

/// The inner error is the number of bytes from the end of the file that would be enough.
fn parse_footer(
    input: &Input,
    tail: &(u64, Bytes),
    indexes: PageIndexPolicy,
) -> Result<Result<ParquetMetaData, u64>> {
    let (start, content) = tail;
    let size = start + content.len() as u64;
    if content.ends_with(b"PARE") {
        return Err(Error::Unsupported(format!(
            "data file {} is encrypted, which is not supported",
            input.location
        )));
    }
    if !content.ends_with(b"PAR1") && size < input.size {
        let cause = format!("it is truncated: it has {size} bytes, but the manifest says {}", input.size);
        return Err(Error::damaged(&input.location, cause));
    }
    let parse = |options| {
        let mut reader =
            ParquetMetaDataReader::new().with_column_index_policy(indexes).with_metadata_options(options);
        match reader.try_parse_sized(content, size) {
            Err(ParquetError::NeedMoreData(needed)) if *start > 0 && needed > content.len() => {
                Ok(Err(needed as u64))
            }
            parsed => parsed.and_then(|()| reader.finish()).map(Ok),
        }
    };
    let parsed = guarded(input, || match (parse(None)?, &input.name_mapping) {
        (Ok(footer), Some(mapping)) if name_mapping::lacks_ids(footer.file_metadata().schema_descr()) => {
            let schema = name_mapping::with_ids(footer.file_metadata().schema_descr(), mapping)?;
            parse(Some(ParquetMetaDataOptions::new().with_schema(schema.into())))
        }
        (parsed, _) => Ok(parsed),
    })?;
    let mut chunks = parsed.iter().flat_map(|footer| footer.row_groups()).flat_map(|group| group.columns());
    if chunks.any(|chunk| {
        chunk.crypto_metadata().is_some() || chunk.file_path().is_some_and(|path| !path.is_empty())
    }) {
        let what = "has columns that are encrypted or stored in other files, which is not supported";
        return Err(Error::Unsupported(format!("data file {} {what}", input.location)));
    }
    Ok(parsed)
}

/// Pieces of a file in memory, in order, each with its offset.
#[derive(Clone)]
pub(crate) struct Fetched(Arc<[(u64, Bytes)]>);

impl Fetched {
    fn from(&self, offset: u64) -> Result<Bytes, ParquetError> {
        let piece = self.0[..self.0.partition_point(|(start, _)| *start <= offset)].last();
        let rest = piece.filter(|(start, content)| offset - start <= content.len() as u64);
        rest.map(|(start, content)| content.slice((offset - start) as usize..)).ok_or_else(outside)
    }
}

fn outside() -> ParquetError {
    ParquetError::EOF("a page reaches outside its column chunk".into())
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(start, content)| start + content.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.from(start).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let rest = self.from(start)?;
        if length <= rest.len() { Ok(rest.slice(..length)) } else { Err(outside()) }
    }
}
