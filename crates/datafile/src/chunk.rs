//! An encoded column chunk, ready to be placed in any file, and what is known of its values.

use std::io::Write;

use bytes::buf::{Chain, Reader};
use bytes::{Buf, Bytes};
use iceberg::spec::PrimitiveType;
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::basic::Type as Physical;
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::errors::ParquetError;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::SerializedRowGroupWriter;

use crate::format::Leaf;
use crate::value::{self, Order, Value};

/// Footers and page indexes keep this much of a string or binary bound.
const STATISTIC_LENGTH: usize = 64;

/// Counts and bounds of some values, the bounds in Parquet's plain form.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Summary {
    pub nulls: u64,
    /// `None` when nobody counted.
    pub nans: Option<u64>,
    /// The least and greatest of the values that are neither null nor NaN, if there are any.
    pub bounds: Option<(Value, Value)>,
}

impl Default for Summary {
    fn default() -> Self {
        Self { nulls: 0, nans: Some(0), bounds: None }
    }
}

impl Summary {
    /// `None` unless the footer accounts for all of the chunk's `values`.
    pub fn from_footer(statistics: &Statistics, values: u64) -> Option<Self> {
        let nulls = statistics.null_count_opt()?;
        let bounds = statistics.min_bytes_opt().zip(statistics.max_bytes_opt());
        let bounds = bounds.filter(|_| nulls < values).map(|(min, max)| (min.into(), max.into()));
        (bounds.is_some() || nulls == values).then_some(Self { nulls, nans: Some(0), bounds })
    }

    pub fn include(&mut self, order: Order, low: &[u8], high: &[u8]) {
        let Some((min, max)) = &mut self.bounds else {
            self.bounds = Some((low.into(), high.into()));
            return;
        };
        if order.compare(low, min).is_lt() {
            low.clone_into(min);
        }
        if order.compare(high, max).is_gt() {
            high.clone_into(max);
        }
    }

    pub fn add_nans(&mut self, count: u64) {
        self.nans = self.nans.map(|nans| nans + count);
    }

    pub fn absorb(&mut self, order: Order, other: &Self) {
        self.nulls += other.nulls;
        self.nans = self.nans.zip(other.nans).map(|(a, b)| a + b);
        if let Some((min, max)) = &other.bounds {
            self.include(order, min, max);
        }
    }

    /// Bounds as Parquet wants them stored: short, with both zeros inside, and absent where a NaN
    /// would let readers skip rows that match.
    pub fn stored_bounds(&self, leaf: &Leaf) -> Option<(Value, Value)> {
        let (min, max) = self.bounds.as_ref().filter(|_| self.nans.is_none_or(|nans| nans == 0))?;
        match leaf.kind {
            PrimitiveType::String | PrimitiveType::Binary => {
                let text = leaf.kind == PrimitiveType::String;
                let upper = value::shorten_upper(max, STATISTIC_LENGTH, text).unwrap_or_else(|| max.clone());
                Some((value::shorten_lower(min, STATISTIC_LENGTH, text)?, upper))
            }
            // Spark would skip the row group, and so miss rows that match.
            PrimitiveType::Uuid if !value::is_uuid_range(min, max) => None,
            PrimitiveType::Float | PrimitiveType::Double => {
                let signed = |bound: &Value, sign| match bound.split_last() {
                    Some((_, rest)) if value::float(bound) == Some(0.0) => [rest, &[sign]].concat(),
                    _ => bound.clone(),
                };
                Some((signed(min, 0x80), signed(max, 0)))
            }
            _ => Some((min.clone(), max.clone())),
        }
    }

    pub fn to_footer(&self, leaf: &Leaf) -> Statistics {
        fn typed<T>(summary: &Summary, leaf: &Leaf, read: impl Fn(&[u8]) -> Option<T>) -> ValueStatistics<T> {
            let (min, max) = summary.stored_bounds(leaf).unzip();
            let (whole_min, whole_max) = summary.bounds.clone().unzip();
            let never_shortened = leaf.descriptor.physical_type() != Physical::BYTE_ARRAY;
            let (low, high) = (min.as_deref().and_then(&read), max.as_deref().and_then(&read));
            ValueStatistics::new(low, high, None, Some(summary.nulls), false)
                .with_min_is_exact(min.is_some() && (never_shortened || min == whole_min))
                .with_max_is_exact(max.is_some() && (never_shortened || max == whole_max))
        }
        let array = |bytes: &[u8]| ByteArray::from(bytes.to_vec());
        match leaf.descriptor.physical_type() {
            Physical::BOOLEAN => typed(self, leaf, |bytes| Some(bytes != [0])).into(),
            Physical::INT32 => {
                typed(self, leaf, |bytes| bytes.try_into().ok().map(i32::from_le_bytes)).into()
            }
            Physical::INT64 => typed(self, leaf, value::integer).into(),
            Physical::FLOAT => {
                typed(self, leaf, |bytes| bytes.try_into().ok().map(f32::from_le_bytes)).into()
            }
            Physical::DOUBLE => typed(self, leaf, value::float).into(),
            Physical::BYTE_ARRAY => typed(self, leaf, |bytes| Some(array(bytes))).into(),
            _ => typed(self, leaf, |bytes| Some(FixedLenByteArray::from(array(bytes)))).into(),
        }
    }
}

/// Whether a column index from another encoder can be passed on. parquet-rs takes a page of a
/// repeated column for all null whenever it has as many nulls as rows.
pub(crate) fn is_sound_index(index: &ColumnIndexMetaData, leaf: &Leaf) -> bool {
    let has_null_page = || (0..index.num_pages() as usize).any(|page| index.is_null_page(page));
    *index != ColumnIndexMetaData::NONE && !(leaf.is_repeated() && has_null_page())
}

pub(crate) struct Chunk {
    pub summary: Summary,
    pub content: Content,
}

pub(crate) enum Content {
    /// Offsets in the metadata count from the start of the pages.
    Pages(Pages, ColumnCloseResult),
    Encoded(ArrowColumnChunk),
}

impl Chunk {
    pub fn description(&self) -> &ColumnCloseResult {
        match &self.content {
            Content::Pages(_, description) => description,
            Content::Encoded(chunk) => chunk.close(),
        }
    }

    pub fn drop_statistics(&mut self) -> Result<(), ParquetError> {
        let description = match &mut self.content {
            Content::Pages(_, description) => description,
            Content::Encoded(chunk) => chunk.close_mut(),
        };
        description.metadata = description.metadata.clone().into_builder().clear_statistics().build()?;
        description.column_index = None;
        Ok(())
    }

    pub fn append_to<W: Write + Send>(
        self,
        row_group: &mut SerializedRowGroupWriter<W>,
    ) -> Result<(), ParquetError> {
        match self.content {
            Content::Pages(pages, description) => row_group.append_column(&pages, description),
            Content::Encoded(chunk) => chunk.append_to_row_group(row_group),
        }
    }
}

/// The dictionary page is stored first but made last, so it is held apart.
pub(crate) struct Pages {
    pub dictionary: Bytes,
    pub data: Bytes,
}

impl Length for Pages {
    fn len(&self) -> u64 {
        (self.dictionary.len() + self.data.len()) as u64
    }
}

impl ChunkReader for Pages {
    type T = Reader<Chain<Bytes, Bytes>>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let mut pages = self.dictionary.clone().chain(self.data.clone());
        pages.advance(start as usize);
        Ok(pages.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.get_read(start)?.into_inner().copy_to_bytes(length))
    }
}

/// One chunk for each leaf.
pub struct RowGroup {
    pub(crate) rows: u64,
    pub(crate) chunks: Vec<Chunk>,
}

impl RowGroup {
    pub(crate) fn bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.description().metadata.compressed_size() as u64).sum()
    }

    /// On the high side of what the row group adds to the footer and the page indexes.
    pub(crate) fn footer_bytes(&self) -> u64 {
        let overhead = |chunk: &Chunk| {
            let pages =
                chunk.description().offset_index.as_ref().map_or(0, |index| index.page_locations().len());
            let bounds = chunk.summary.bounds.as_ref().map_or(0, |(min, max)| min.len() + max.len());
            (128 + (pages + 1) * (32 + bounds.min(2 * STATISTIC_LENGTH))) as u64
        };
        self.chunks.iter().map(overhead).sum()
    }
}
