//! Collects finished pages into a column chunk, with its statistics and page indexes.

use std::collections::BTreeMap;

use bytes::Bytes;
use parquet::basic::{BoundaryOrder, Compression, Encoding, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats,
};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

use crate::chunk::{Chunk, Content, Pages, Summary};
use crate::format::Leaf;
use crate::page::codec;

/// What the indexes say about one data page.
#[derive(Default)]
pub struct PageFacts {
    pub rows: usize,
    /// Counting nulls and empty lists.
    pub values: usize,
    pub summary: Summary,
}

pub enum Version {
    V1,
    /// Only for columns that are not repeated.
    V2 {
        definition_bytes: usize,
    },
}

pub struct ChunkBuilder {
    leaf: Leaf,
    codec: Compression,
    data: TrackedWrite<Vec<u8>>,
    uncompressed_size: usize,
    /// Each page's facts, and its size with the header.
    pages: Vec<(PageFacts, usize)>,
    encodings: BTreeMap<(PageType, Encoding), i32>,
}

impl ChunkBuilder {
    pub fn new(leaf: &Leaf, codec: Compression, expected_bytes: usize) -> Self {
        let data = TrackedWrite::new(Vec::with_capacity(expected_bytes));
        Self {
            leaf: leaf.clone(),
            codec,
            data,
            uncompressed_size: 0,
            pages: Vec::new(),
            encodings: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, body: &[u8], encoding: Encoding, facts: PageFacts) -> Result<()> {
        self.add_compressed(
            codec::compress(self.codec, body)?.into(),
            body.len(),
            (Version::V1, encoding),
            facts,
        )
    }

    pub fn add_compressed(
        &mut self,
        buf: Bytes,
        size: usize,
        (version, encoding): (Version, Encoding),
        facts: PageFacts,
    ) -> Result<()> {
        let (num_values, statistics) = (facts.values as u32, None);
        let page = match version {
            Version::V1 => {
                let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
                Page::DataPage {
                    buf,
                    num_values,
                    encoding,
                    def_level_encoding,
                    rep_level_encoding,
                    statistics,
                }
            }
            Version::V2 { definition_bytes } => Page::DataPageV2 {
                buf,
                num_values,
                encoding,
                num_nulls: facts.summary.nulls as u32,
                num_rows: facts.rows as u32,
                def_levels_byte_len: definition_bytes as u32,
                rep_levels_byte_len: 0,
                is_compressed: true,
                statistics,
            },
        };
        let written =
            SerializedPageWriter::new(&mut self.data).write_page(CompressedPage::new(page, size))?;
        self.uncompressed_size += written.uncompressed_size;
        self.pages.push((facts, written.compressed_size));
        *self.encodings.entry((written.page_type, encoding)).or_default() += 1;
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.data.bytes_written()
    }

    pub fn uses_dictionary(&self) -> bool {
        self.encodings.contains_key(&(PageType::DATA_PAGE, Encoding::RLE_DICTIONARY))
    }

    /// `dictionary` holds its `entries` in the plain encoding.
    pub fn finish(mut self, dictionary: &[u8], entries: usize) -> Result<Chunk> {
        let mut head = TrackedWrite::new(Vec::new());
        let mut encodings = Vec::new();
        if self.uses_dictionary() {
            let buf = codec::compress(self.codec, dictionary)?.into();
            let page = Page::DictionaryPage {
                buf,
                num_values: entries as u32,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            let written = SerializedPageWriter::new(&mut head)
                .write_page(CompressedPage::new(page, dictionary.len()))?;
            self.uncompressed_size += written.uncompressed_size;
            encodings.push(PageEncodingStats {
                page_type: PageType::DICTIONARY_PAGE,
                encoding: Encoding::PLAIN,
                count: 1,
            });
        }
        encodings.extend(self.encodings.iter().map(|(&(page_type, encoding), &count)| PageEncodingStats {
            page_type,
            encoding,
            count,
        }));

        let (mut summary, mut offsets, mut offset) =
            (Summary::default(), OffsetIndexBuilder::new(), head.bytes_written());
        for (facts, size) in &self.pages {
            summary.absorb(self.leaf.order(), &facts.summary);
            offsets.append_offset_and_size(offset as i64, *size as i32);
            offsets.append_row_count(facts.rows as i64);
            offset += size;
        }
        let metadata = ColumnChunkMetaData::builder(self.leaf.descriptor.clone())
            .set_compression(self.codec)
            .set_encodings(encodings.iter().map(|pages| pages.encoding).chain([Encoding::RLE]).collect())
            // Iceberg's Java reader prunes by dictionary when these show no plain page.
            .set_page_encoding_stats(encodings)
            .set_num_values(self.pages.iter().map(|(facts, _)| facts.values as i64).sum())
            .set_total_compressed_size(offset as i64)
            .set_total_uncompressed_size(self.uncompressed_size as i64)
            .set_dictionary_page_offset(self.uses_dictionary().then_some(0))
            .set_data_page_offset(head.bytes_written() as i64)
            .set_statistics(summary.to_footer(&self.leaf))
            .build()?;
        let description = ColumnCloseResult {
            bytes_written: offset as u64,
            rows_written: self.pages.iter().map(|(facts, _)| facts.rows as u64).sum(),
            metadata,
            bloom_filter: None,
            column_index: self.column_index()?,
            offset_index: Some(offsets.build()),
        };
        let pages = Pages { dictionary: head.into_inner()?.into(), data: self.data.into_inner()?.into() };
        Ok(Chunk { summary, content: Content::Pages(pages, description) })
    }

    /// `None` when some page has values that no bounds can describe.
    fn column_index(&self) -> Result<Option<ColumnIndexMetaData>> {
        let order = self.leaf.order();
        let mut index = ColumnIndexBuilder::new(self.leaf.descriptor.physical_type());
        let (mut ascending, mut descending, mut previous) = (true, true, None);
        for (PageFacts { values, summary, .. }, _) in &self.pages {
            if summary.nulls == *values as u64 {
                index.append(true, Vec::new(), Vec::new(), summary.nulls as i64);
                continue;
            }
            let Some((min, max)) = summary.stored_bounds(&self.leaf) else { return Ok(None) };
            if let Some((last_min, last_max)) = previous.replace((min.clone(), max.clone())) {
                let steps = [order.compare(&last_min, &min), order.compare(&last_max, &max)];
                ascending &= steps.iter().all(|step| step.is_le());
                descending &= steps.iter().all(|step| step.is_ge());
            }
            index.append(false, min, max, summary.nulls as i64);
        }
        index.set_boundary_order(match (ascending, descending) {
            (true, _) => BoundaryOrder::ASCENDING,
            (_, true) => BoundaryOrder::DESCENDING,
            _ => BoundaryOrder::UNORDERED,
        });
        index.build().map(Some)
    }
}
