//! Compressed bytes that go to the output as they are. Compressing is most of the cost of a merge.

use bytes::Bytes;

use super::output::{PageFacts, Version};
use super::values::Values;
use super::{Failure, InputChunk, Merger};
use crate::page::{Encoding, Kind, Page, hybrid};

/// A plain page of this size compresses and scans about as well as a full one.
const LARGE_PAGE_BYTES: usize = 128 << 10;

/// The plain values of the input page in hand.
pub struct Verbatim<'a> {
    compressed: &'a [u8],
    size: usize,
    /// False where the column has levels and they are stored apart, which takes a V2 page.
    is_whole_page: bool,
}

impl<V: Values> Merger<V> {
    pub(super) fn verbatim_page<'p>(&self, page: &Page<'p>) -> Option<Verbatim<'p>> {
        let (levels, is_whole_page) = match page.header.kind {
            _ if page.header.encoding != Encoding::Plain => return None,
            Kind::DataV1 { .. } => (0, true),
            Kind::DataV2 { repetition_bytes, definition_bytes, is_compressed: true } => {
                (repetition_bytes + definition_bytes, self.pending.max.definition == 0)
            }
            _ => return None,
        };
        let size = page.header.uncompressed_size - levels;
        self.if_suitable(Verbatim { compressed: &page.body[levels..], size, is_whole_page }, page)
    }

    /// A small file of ids or messages has each value once, so its dictionary is a page of plain
    /// values already. `page` is the one data page of its chunk.
    pub(super) fn verbatim_dictionary<'p>(
        &self,
        dictionary: &Page<'p>,
        page: &Page,
        indices: &[u32],
    ) -> Option<Verbatim<'p>> {
        let is_whole_page = self.pending.max.definition == 0;
        // Some old readers know no V2 pages, so they are not brought into a table that has none.
        let has_page_version = is_whole_page || matches!(page.header.kind, Kind::DataV2 { .. });
        let each_once =
            indices.len() == dictionary.header.values && indices.iter().copied().eq(0..indices.len() as u32);
        let verbatim = Verbatim {
            compressed: dictionary.body,
            size: dictionary.header.uncompressed_size,
            is_whole_page,
        };
        self.if_suitable(verbatim, page).filter(|_| has_page_version && each_once)
    }

    fn if_suitable<'p>(&self, verbatim: Verbatim<'p>, page: &Page) -> Option<Verbatim<'p>> {
        let (rows, limits) = (page.header.values, &self.pending.limits);
        let large = verbatim.size >= LARGE_PAGE_BYTES || (rows >= limits.page_rows && verbatim.size > 0);
        // Writers notice a limit only after the batch that crosses it.
        let within_limits =
            rows <= limits.page_rows + limits.page_rows / 8 && verbatim.size / 2 <= limits.page_bytes;
        let whole_rows = self.pending.max.repetition == 0;
        (large && within_limits && whole_rows && !self.pending.dictionary_is_open()).then_some(verbatim)
    }

    /// `values` are what `verbatim` holds, and are needed for the statistics.
    pub(super) fn pass_through(
        &mut self,
        input: &InputChunk,
        rows: usize,
        values: &[V::Value<'_>],
        verbatim: Verbatim,
    ) -> Result<(), Failure> {
        self.pending.flush()?;
        let mut facts = PageFacts { rows, values: rows, ..Default::default() };
        facts.summary.nulls = (rows - values.len()) as u64;
        self.pending.values.observe(values, &mut facts.summary);
        self.rows += rows;
        let (body, levels, version) = if verbatim.is_whole_page {
            (input.content.slice_ref(verbatim.compressed), 0, Version::V1)
        } else {
            let mut body = Vec::new();
            hybrid::encode(
                &self.levels.definition,
                hybrid::width(self.pending.max.definition.into()),
                &mut body,
            );
            let definition_bytes = body.len();
            body.extend_from_slice(verbatim.compressed);
            (Bytes::from(body), definition_bytes, Version::V2 { definition_bytes })
        };
        let plain = parquet::basic::Encoding::PLAIN;
        Ok(self.pending.output.add_compressed(body, levels + verbatim.size, (version, plain), facts)?)
    }
}
