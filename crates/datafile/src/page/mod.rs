//! Parquet below the column chunk: page headers, compression, and the hybrid run-length encoding.
//!
//! The parquet crate keeps these private or behind an unstable feature.

pub mod codec;
mod header;
pub mod hybrid;

use parquet::basic::Compression;
use parquet::file::metadata::ColumnChunkMetaData;

pub use header::{Encoding, Header, Kind};

/// Why pages were not taken.
#[derive(Debug, PartialEq)]
pub enum Fault {
    /// Valid Parquet that only the full decoder handles.
    NeedsDecoding,
    Damaged(&'static str),
}

pub type Result<T> = std::result::Result<T, Fault>;

const CUT_SHORT: Fault = Fault::Damaged("a page ends too early");

/// Removes `count` bytes from the front of `input`.
pub fn take<'a>(input: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    input.split_off(..count).ok_or(CUT_SHORT)
}

/// Removes a 4-byte length and that many bytes from the front of `input`.
pub fn take_prefixed<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let (length, rest) = input.split_first_chunk().ok_or(CUT_SHORT)?;
    *input = rest;
    take(input, u32::from_le_bytes(*length) as usize)
}

fn take_varint(input: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first().ok_or(CUT_SHORT)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(Fault::Damaged("a number in a page is too long"))
}

/// A page as stored, with its checksum verified.
pub struct Page<'a> {
    pub header: Header,
    /// Where the header starts in the chunk.
    pub offset: usize,
    /// The size of header and body.
    pub size: usize,
    pub body: &'a [u8],
}

/// Splits a column chunk into its pages and checks them against the footer.
pub fn split<'a>(chunk: &'a [u8], footer: &ColumnChunkMetaData) -> Result<Vec<Page<'a>>> {
    let (mut rest, mut pages, mut values) = (chunk, Vec::new(), 0);
    while !rest.is_empty() {
        let offset = chunk.len() - rest.len();
        let header = Header::take(&mut rest)?;
        let body = take(&mut rest, header.compressed_size)?;
        if header.checksum.is_some_and(|checksum| checksum != crc32fast::hash(body)) {
            return Err(Fault::Damaged("a page does not match its checksum"));
        }
        match header.kind {
            Kind::Dictionary if offset > 0 => {
                return Err(Fault::Damaged("a dictionary page is out of place"));
            }
            Kind::Dictionary => {}
            Kind::DataV1 { .. } | Kind::DataV2 { .. } => values += header.values as i64,
        }
        pages.push(Page { header, offset, size: chunk.len() - rest.len() - offset, body });
    }
    if values != footer.num_values() {
        return Err(Fault::Damaged("its pages and its footer disagree on the number of values"));
    }
    Ok(pages)
}

/// The repetition and definition levels of a page. Each is empty where its maximum is 0.
#[derive(Default)]
pub struct Levels {
    pub repetition: Vec<u8>,
    pub definition: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct MaxLevels {
    pub repetition: u8,
    pub definition: u8,
}

impl MaxLevels {
    pub fn of(column: &parquet::schema::types::ColumnDescriptor) -> Result<Self> {
        let narrow = |level: i16| u8::try_from(level).map_err(|_| Fault::NeedsDecoding);
        Ok(Self { repetition: narrow(column.max_rep_level())?, definition: narrow(column.max_def_level())? })
    }
}

impl<'a> Page<'a> {
    /// Decodes the page's levels into `levels` and returns its values, still encoded.
    pub fn open<'b>(
        &self,
        codec: Compression,
        max: MaxLevels,
        levels: &mut Levels,
        buffer: &'b mut Vec<u8>,
    ) -> Result<&'b [u8]>
    where
        'a: 'b,
    {
        let (mut body, size) = (self.body, self.header.uncompressed_size);
        let (repetition, definition, values) = match self.header.kind {
            Kind::Dictionary => return codec::decompress(codec, body, size, buffer),
            Kind::DataV1 { repetition, definition } => {
                let mut rest = codec::decompress(codec, body, size, buffer)?;
                let mut section = |max: u8, encoding| match (max, encoding) {
                    (0, _) => Ok(&[][..]),
                    (_, Encoding::Hybrid) => take_prefixed(&mut rest),
                    _ => Err(Fault::NeedsDecoding),
                };
                (section(max.repetition, repetition)?, section(max.definition, definition)?, rest)
            }
            Kind::DataV2 { repetition_bytes, definition_bytes, is_compressed } => {
                let (repetition, definition) =
                    (take(&mut body, repetition_bytes)?, take(&mut body, definition_bytes)?);
                let size = size.checked_sub(repetition_bytes + definition_bytes).ok_or(CUT_SHORT)?;
                let codec = if is_compressed { codec } else { Compression::UNCOMPRESSED };
                (
                    repetition,
                    definition,
                    if size == 0 { &[] } else { codec::decompress(codec, body, size, buffer)? },
                )
            }
        };
        decode_levels(repetition, max.repetition, self.header.values, &mut levels.repetition)?;
        decode_levels(definition, max.definition, self.header.values, &mut levels.definition)?;
        Ok(values)
    }
}

fn decode_levels(encoded: &[u8], max: u8, count: usize, levels: &mut Vec<u8>) -> Result<()> {
    levels.clear();
    if max > 0 {
        hybrid::decode(encoded, hybrid::width(max.into()), count, levels)?;
        if levels.iter().fold(0, |highest, &level| highest.max(level)) > max {
            return Err(Fault::Damaged("a level is deeper than the column's nesting"));
        }
    }
    Ok(())
}

/// How many of `levels` equal `level`.
pub fn count(levels: &[u8], level: u8) -> usize {
    // Sums that fit a byte let the compiler work on a whole vector register at a time.
    let in_block = |block: &[u8]| block.iter().map(|&other| u8::from(other == level)).sum::<u8>() as usize;
    levels.chunks(224).map(in_block).sum()
}
