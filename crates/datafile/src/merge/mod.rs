//! Page merge: many column chunks come in, one goes out, and no value is decoded into a row.
//!
//! The inputs' dictionaries are united, at one hash for each entry, and their indices are remapped
//! and gathered into full-size pages. When the dictionary is full the output turns to plain pages,
//! and from then on large pages of plain values pass through still compressed.

mod arrays;
mod deleted;
mod numbers;
mod output;
mod pending;
mod values;
mod verbatim;

use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use parquet::basic::Type as Physical;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;

use crate::chunk::Chunk;
use crate::format::{Format, Leaf};
use crate::page::{self, Encoding, Fault, Kind, Levels, MaxLevels, codec, hybrid};
pub(crate) use arrays::{FlatEncoder, flat_encoder};
use numbers::{Double, Float, Int32, Int64, Numbers};
use pending::PendingPage;
use values::{Booleans, Strings, Values};

/// Limits are checked after this many rows at the latest.
const STEP_ROWS: usize = 4096;

/// A column chunk of an input file, stored as the output's leaf is.
pub struct InputChunk<'a> {
    pub content: Bytes,
    pub footer: &'a ColumnChunkMetaData,
    pub rows: usize,
    /// Which rows to keep, unless all.
    pub live: Option<&'a BooleanBuffer>,
}

#[derive(Debug)]
pub enum Failure {
    /// The fault, and the position of the input that has it.
    Input(Fault, usize),
    Output(ParquetError),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Input(fault, 0)
    }
}

impl From<ParquetError> for Failure {
    fn from(error: ParquetError) -> Self {
        Self::Output(error)
    }
}

pub fn merge(format: &Format, leaf: &Leaf, inputs: &[InputChunk]) -> Result<Chunk, Failure> {
    let width = leaf.descriptor.type_length() as usize;
    match leaf.descriptor.physical_type() {
        Physical::BOOLEAN => merge_as(Booleans, format, leaf, inputs),
        Physical::INT32 => merge_as(Numbers::<Int32>::default(), format, leaf, inputs),
        Physical::INT64 => merge_as(Numbers::<Int64>::default(), format, leaf, inputs),
        Physical::FLOAT => merge_as(Numbers::<Float>::default(), format, leaf, inputs),
        Physical::DOUBLE => merge_as(Numbers::<Double>::default(), format, leaf, inputs),
        Physical::BYTE_ARRAY => merge_as(Strings::new(leaf.order(), None), format, leaf, inputs),
        Physical::FIXED_LEN_BYTE_ARRAY => {
            merge_as(Strings::new(leaf.order(), Some(width)), format, leaf, inputs)
        }
        Physical::INT96 => Err(Fault::NeedsDecoding.into()),
    }
}

fn merge_as<V: Values>(
    values: V,
    format: &Format,
    leaf: &Leaf,
    inputs: &[InputChunk],
) -> Result<Chunk, Failure> {
    let expected_bytes = inputs.iter().map(|input| input.content.len()).sum();
    let mut merger = Merger::new(values, format, leaf, MaxLevels::of(&leaf.descriptor)?, expected_bytes);
    let mut buffers = Buffers::default();
    for (position, input) in inputs.iter().enumerate() {
        let same_codec = codec::is_same(input.footer.compression(), format.codec(leaf));
        merger.add_chunk(input, same_codec, &mut buffers).map_err(|failure| match failure {
            Failure::Input(fault, _) => Failure::Input(fault, position),
            output => output,
        })?;
    }
    Ok(merger.pending.finish()?)
}

#[derive(Default)]
struct Buffers {
    dictionary: Vec<u8>,
    page: Vec<u8>,
    indices: Vec<u32>,
    /// Which values of the page in hand are in live rows.
    kept: Vec<bool>,
}

struct Merger<V> {
    pending: PendingPage<V>,
    /// Those of the input page in hand.
    levels: Levels,
    /// Passed so far in the input chunk in hand, deleted ones too.
    rows: usize,
}

impl<V: Values> Merger<V> {
    fn new(values: V, format: &Format, leaf: &Leaf, max: MaxLevels, expected_bytes: usize) -> Self {
        Self {
            pending: PendingPage::new(values, format, leaf, max, expected_bytes),
            levels: Levels::default(),
            rows: 0,
        }
    }

    fn add_chunk(
        &mut self,
        input: &InputChunk,
        same_codec: bool,
        buffers: &mut Buffers,
    ) -> Result<(), Failure> {
        let (codec, max) = (input.footer.compression(), self.pending.max);
        let pages = page::split(&input.content, input.footer)?;
        let (mut entries, mut entry_bytes, mut remap) = (Vec::new(), 0, None);
        let dictionary = pages.first().filter(|page| page.header.kind == Kind::Dictionary);
        if let Some(page) = dictionary {
            let plain = page.open(codec, max, &mut self.levels, &mut buffers.dictionary)?;
            entries = self.pending.values.split(plain, page.header.values)?;
            entry_bytes = plain.len() / entries.len().max(1);
            remap = match input.live {
                None => self.unite(&entries)?,
                Some(_) => Some(vec![deleted::UNUSED; entries.len()]),
            };
        }
        self.rows = 0;
        for page in pages.iter().filter(|page| page.header.kind != Kind::Dictionary && page.header.values > 0)
        {
            let encoded = page.open(codec, max, &mut self.levels, &mut buffers.page)?;
            if self.rows == 0 && self.levels.repetition.first().is_some_and(|&level| level != 0) {
                return Err(Fault::Damaged("a column chunk starts in the middle of a row").into());
            }
            let present = self.present(0..page.header.values);
            let length = self.drop_deleted(input, page.header.values, &mut buffers.kept)?;
            let is_whole = length == page.header.values;
            let mut values = match page.header.encoding {
                Encoding::Other => return Err(Fault::NeedsDecoding.into()),
                _ if present == 0 => Vec::new(),
                Encoding::Plain => self.pending.values.split(encoded, present)?,
                Encoding::Hybrid => self.pending.values.split_hybrid(encoded, present)?,
                Encoding::Dictionary => {
                    decode_indices(encoded, present, entries.len(), &mut buffers.indices)?;
                    if !is_whole {
                        deleted::retain(&mut buffers.indices, &buffers.kept);
                    }
                    if let (Some(_), Some(remap)) = (input.live, &mut remap) {
                        self.unite_used(&entries, &buffers.indices, remap);
                    }
                    let unique = dictionary.filter(|_| same_codec && is_whole && pages.len() == 2);
                    match unique.and_then(|unique| self.verbatim_dictionary(unique, page, &buffers.indices)) {
                        Some(verbatim) => self.pass_through(input, length, &entries, verbatim)?,
                        None => self.add_indices(
                            length,
                            &buffers.indices,
                            &entries,
                            remap.as_deref(),
                            entry_bytes,
                        )?,
                    }
                    continue;
                }
            };
            if !is_whole {
                deleted::retain(&mut values, &buffers.kept);
            }
            let value_bytes = encoded.len() / page.header.values;
            match self.verbatim_page(page).filter(|_| same_codec && is_whole) {
                Some(verbatim) => self.pass_through(input, length, &values, verbatim)?,
                None => self.gather(length, value_bytes, |pending, range| pending.push(&values[range]))?,
            }
        }
        if self.rows != input.rows {
            return Err(Fault::Damaged("a column has another number of rows than its row group").into());
        }
        Ok(())
    }

    /// Adds an input's dictionary to the output's and says where each entry went, if they fit.
    fn unite(&mut self, entries: &[V::Value<'_>]) -> Result<Option<Vec<u32>>, Failure> {
        if !self.pending.dictionary_is_open() {
            return Ok(None);
        }
        let (before, mut remap) = (self.pending.values.entries(), Vec::with_capacity(entries.len()));
        self.pending.values.intern(entries, &mut remap);
        if self.pending.dictionary_is_full() {
            self.pending.close_dictionary(before)?;
            return Ok(None);
        }
        Ok(Some(remap))
    }

    fn add_indices(
        &mut self,
        length: usize,
        indices: &[u32],
        entries: &[V::Value<'_>],
        remap: Option<&[u32]>,
        entry_bytes: usize,
    ) -> Result<(), Failure> {
        let mut values = Vec::new();
        self.gather(length, entry_bytes, |pending, range| match remap {
            Some(remap) if pending.dictionary_is_open() => {
                pending.indices.extend(indices[range].iter().map(|&index| remap[index as usize]));
            }
            _ => {
                values.clear();
                values.extend(indices[range].iter().map(|&index| entries[index as usize]));
                pending.push(&values);
            }
        })?;
        Ok(())
    }

    /// How many of the input page's positions in `range` hold a value.
    fn present(&self, range: std::ops::Range<usize>) -> usize {
        match self.pending.max.definition {
            0 => range.len(),
            max => page::count(&self.levels.definition[range], max),
        }
    }

    /// Moves the input page's `length` positions to output pages. `push` moves the values with
    /// the given numbers.
    fn gather(
        &mut self,
        length: usize,
        bytes_per_value: usize,
        mut push: impl FnMut(&mut PendingPage<V>, std::ops::Range<usize>),
    ) -> Result<(), ParquetError> {
        let (mut at, mut value) = (0, 0);
        while at < length {
            // An input page may start in the middle of a row. An output page must not.
            if self.levels.repetition.get(at).is_none_or(|&level| level == 0) {
                if self.pending.dictionary_is_full() {
                    self.pending.close_dictionary(self.pending.values.entries())?;
                } else if self.pending.is_full() {
                    self.pending.flush()?;
                }
            }
            let limits = &self.pending.limits;
            let room_by_size =
                limits.page_bytes.saturating_sub(self.pending.bytes()) / bytes_per_value.max(1) + 1;
            let room =
                limits.page_rows.saturating_sub(self.pending.facts.rows).min(room_by_size).min(STEP_ROWS);
            let (end, rows) = self.span(at, length, room);
            let present = self.present(at..end);
            let pending = &mut self.pending;
            pending
                .levels
                .repetition
                .extend_from_slice(self.levels.repetition.get(at..end).unwrap_or_default());
            pending
                .levels
                .definition
                .extend_from_slice(self.levels.definition.get(at..end).unwrap_or_default());
            pending.facts.rows += rows;
            pending.facts.values += end - at;
            pending.facts.summary.nulls += (end - at - present) as u64;
            push(pending, value..value + present);
            (at, value, self.rows) = (end, value + present, self.rows + rows);
        }
        Ok(())
    }

    /// Where the positions from `at` that start at most `room` rows end, and how many they start.
    fn span(&self, at: usize, length: usize, room: usize) -> (usize, usize) {
        if self.levels.repetition.is_empty() {
            let rows = room.min(length - at);
            return (at + rows, rows);
        }
        let (mut end, mut rows) = (at, 0);
        for &level in &self.levels.repetition[at..] {
            let started = rows + usize::from(level == 0);
            if started > room {
                break;
            }
            (end, rows) = (end + 1, started);
        }
        (end, rows)
    }
}

fn decode_indices(
    mut encoded: &[u8],
    count: usize,
    entries: usize,
    indices: &mut Vec<u32>,
) -> page::Result<()> {
    let width = page::take(&mut encoded, 1)?[0];
    indices.clear();
    hybrid::decode(encoded, width.into(), count, indices)?;
    let limit = entries as u32;
    if indices.iter().fold(false, |outside, &index| outside | (index >= limit)) {
        return Err(Fault::Damaged("a page refers to an entry that its dictionary lacks"));
    }
    Ok(())
}
