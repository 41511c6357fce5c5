//! Row-group copy: a column chunk goes to the new file byte for byte, under a new description.
//!
//! Our footer vouches for what it describes, so a chunk is copied only when everything said of it
//! can be checked or trusted. Any other chunk is merged, which works its statistics out anew.

use std::collections::BTreeMap;

use bytes::Bytes;
use parquet::basic::{Encoding as Stored, PageType, Type as Physical};
use parquet::bloom_filter::Sbbf;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{OffsetIndexBuilder, PageEncodingStats};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;

use crate::chunk::{Chunk, Content, Pages, Summary, is_sound_index};
use crate::format::{Format, Leaf, MetricsMode};
use crate::merge::{Failure, InputChunk};
use crate::page::{self, Encoding, Fault, Kind, Levels, MaxLevels, Page, codec};
use crate::value::Order;

/// The first versions in which each writer's statistics are right for every Iceberg type.
const TRUSTED_WRITERS: [(&str, (u32, u32)); 4] =
    [("bergsql", (0, 0)), ("parquet-mr", (1, 11)), ("parquet-cpp-arrow", (4, 0)), ("parquet-rs", (54, 0))];

pub fn is_trusted_writer(created_by: &str) -> bool {
    let Some((writer, version)) = created_by.split_once(" version ") else { return false };
    let mut numbers = version.split(['.', ' ', '-']).map(|number| number.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    TRUSTED_WRITERS.iter().any(|&(name, since)| writer == name && version >= since)
}

/// What a file keeps about a chunk outside the chunk and its footer entry.
pub struct Extras<'a> {
    pub column_index: Option<&'a ColumnIndexMetaData>,
    pub bloom_filter: Option<Sbbf>,
    /// Whether the manifest says that the column has no NaN. Footers cannot.
    pub nan_free: bool,
}

/// `None` if the chunk is sound but cannot be taken as it is.
pub fn copy(
    format: &Format,
    leaf: &Leaf,
    input: &InputChunk,
    extras: Extras,
) -> Result<Option<Chunk>, Failure> {
    let fits_table = codec::is_same(input.footer.compression(), format.codec(leaf))
        && (extras.bloom_filter.is_some() || !format.wants_bloom_filter(leaf));
    let Some(summary) = summary(leaf, input).filter(|_| fits_table) else { return Ok(None) };
    let pages = page::split(&input.content, input.footer)?;
    let Some(encodings) = encoding_counts(&pages) else { return Ok(None) };
    if leaf.order() == Order::Float && !extras.nan_free && has_nan(leaf, input, &pages)? {
        return Ok(None);
    }
    let Some(offsets) = offset_index(leaf, input, &pages)? else { return Ok(None) };
    let Some(data_offset) = offsets.page_locations().first().map(|page| page.offset) else { return Ok(None) };

    let describes_these_pages = |index: &&ColumnIndexMetaData| {
        is_sound_index(index, leaf) && index.num_pages() == offsets.page_locations().len() as u64
    };
    let mut metadata = parquet::file::metadata::ColumnChunkMetaData::builder(leaf.descriptor.clone())
        .set_compression(format.codec(leaf))
        .set_encodings_mask(*input.footer.encodings_mask())
        .set_page_encoding_stats(encodings)
        .set_num_values(input.footer.num_values())
        .set_total_compressed_size(input.content.len() as i64)
        .set_total_uncompressed_size(input.footer.uncompressed_size())
        .set_dictionary_page_offset((data_offset > 0).then_some(0))
        .set_data_page_offset(data_offset);
    if let Some(statistics) = input.footer.statistics() {
        metadata = metadata.set_statistics(statistics.clone());
    }
    let description = ColumnCloseResult {
        bytes_written: input.content.len() as u64,
        rows_written: input.rows as u64,
        metadata: metadata.build()?,
        bloom_filter: extras.bloom_filter,
        column_index: extras.column_index.filter(describes_these_pages).cloned(),
        offset_index: Some(offsets),
    };
    let pages = Pages { dictionary: Bytes::new(), data: input.content.clone() };
    Ok(Some(Chunk { summary, content: Content::Pages(pages, description) }))
}

/// The footer's statistics, if manifests can be written from them.
fn summary(leaf: &Leaf, input: &InputChunk) -> Option<Summary> {
    let statistics = input.footer.statistics()?;
    let summary = Summary::from_footer(statistics, input.footer.num_values() as u64)?;
    let Some((min, max)) = &summary.bounds else { return Some(summary) };
    let usable = match leaf.descriptor.physical_type() {
        Physical::BYTE_ARRAY => {
            leaf.metrics != MetricsMode::FULL || (statistics.min_is_exact() && statistics.max_is_exact())
        }
        Physical::FIXED_LEN_BYTE_ARRAY => {
            [min.len(), max.len()] == [leaf.descriptor.type_length() as usize; 2]
        }
        _ => !leaf.order().is_nan(min) && !leaf.order().is_nan(max),
    };
    // Bounds that we would not write must not come in with a copy.
    (usable && summary.stored_bounds(leaf).is_some() && !statistics.is_min_max_deprecated())
        .then_some(summary)
}

/// Footers leave NaNs out of their bounds and do not count them, so the values must be looked at.
/// Pages of dictionary indices need not be.
fn has_nan(leaf: &Leaf, input: &InputChunk, pages: &[Page]) -> page::Result<bool> {
    let (mut levels, mut buffer, max) = (Levels::default(), Vec::new(), MaxLevels::of(&leaf.descriptor)?);
    for page in pages
        .iter()
        .filter(|page| page.header.kind == Kind::Dictionary || page.header.encoding == Encoding::Plain)
    {
        let values = page.open(input.footer.compression(), max, &mut levels, &mut buffer)?;
        let found = match leaf.descriptor.physical_type() {
            Physical::FLOAT => {
                values.as_chunks().0.iter().fold(false, |any, bits| any | f32::from_le_bytes(*bits).is_nan())
            }
            _ => {
                values.as_chunks().0.iter().fold(false, |any, bits| any | f64::from_le_bytes(*bits).is_nan())
            }
        };
        if found {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Counted from the pages themselves. `None` for encodings that some Iceberg readers refuse.
fn encoding_counts(pages: &[Page]) -> Option<Vec<PageEncodingStats>> {
    let mut counts = BTreeMap::new();
    for Page { header, .. } in pages {
        let page_type = match header.kind {
            Kind::Dictionary => PageType::DICTIONARY_PAGE,
            Kind::DataV1 { .. } => PageType::DATA_PAGE,
            Kind::DataV2 { .. } => PageType::DATA_PAGE_V2,
        };
        let encoding = match header.encoding {
            Encoding::Dictionary if header.kind != Kind::Dictionary => Stored::RLE_DICTIONARY,
            Encoding::Dictionary | Encoding::Plain => Stored::PLAIN,
            Encoding::Hybrid | Encoding::Other => return None,
        };
        *counts.entry((page_type, encoding)).or_default() += 1;
    }
    let counted = |((page_type, encoding), count)| PageEncodingStats { page_type, encoding, count };
    Some(counts.into_iter().map(counted).collect())
}

/// `None` if a page is empty or starts in the middle of a row, which an index cannot say.
fn offset_index(
    leaf: &Leaf,
    input: &InputChunk,
    pages: &[Page],
) -> page::Result<Option<OffsetIndexMetaData>> {
    let (mut index, mut total) = (OffsetIndexBuilder::new(), 0);
    let (mut levels, mut buffer) = (Levels::default(), Vec::new());
    for page in pages {
        let rows = match page.header.kind {
            Kind::Dictionary => continue,
            _ if page.header.values == 0 => return Ok(None),
            _ if !leaf.is_repeated() => page.header.values,
            // Only the levels tell where the rows of a repeated column start.
            _ => {
                page.open(
                    input.footer.compression(),
                    MaxLevels::of(&leaf.descriptor)?,
                    &mut levels,
                    &mut buffer,
                )?;
                if levels.repetition[0] != 0 {
                    return Ok(None);
                }
                page::count(&levels.repetition, 0)
            }
        };
        index.append_offset_and_size(page.offset as i64, page.size as i32);
        index.append_row_count(rows as i64);
        total += rows;
    }
    if total != input.rows {
        return Err(Fault::Damaged("a column has another number of rows than its row group"));
    }
    Ok(Some(index.build()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_writers_are_trusted() {
        assert!(is_trusted_writer("parquet-mr version 1.15.2 (build 859eac1)"));
        assert!(is_trusted_writer("parquet-cpp-arrow version 21.0.0"));
        assert!(!is_trusted_writer("parquet-mr version 1.8.1 (build 4aba4da)"));
        assert!(!is_trusted_writer("parquet-cpp version 1.5.1-SNAPSHOT"));
        assert!(!is_trusted_writer("fastparquet-python version 2024.5.0 (build 0)"));
    }
}
