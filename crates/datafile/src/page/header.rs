//! Page headers, which are Thrift structs in the compact protocol. Field numbers are those of
//! `parquet.thrift`.

use super::{Fault, Result, take, take_varint};

const INVALID: Fault = Fault::Damaged("a page header is not valid");
const MAX_NESTING: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Encoding {
    Plain,
    Dictionary,
    /// Run lengths mixed with bit-packing.
    Hybrid,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Dictionary,
    DataV1 { repetition: Encoding, definition: Encoding },
    DataV2 { repetition_bytes: usize, definition_bytes: usize, is_compressed: bool },
}

#[derive(Debug)]
pub struct Header {
    pub kind: Kind,
    pub encoding: Encoding,
    /// Counting nulls and empty lists.
    pub values: usize,
    pub uncompressed_size: usize,
    pub compressed_size: usize,
    pub checksum: Option<u32>,
}

/// The integer and boolean fields of a struct, by field number.
#[derive(Default)]
struct Scalars([Option<i64>; 9]);

impl Scalars {
    fn size(&self, field: usize) -> Result<usize> {
        self.0[field].and_then(|number| i32::try_from(number).ok()?.try_into().ok()).ok_or(INVALID)
    }

    fn encoding(&self, field: usize) -> Result<Encoding> {
        Ok(match self.size(field)? {
            0 => Encoding::Plain,
            2 | 8 => Encoding::Dictionary,
            3 => Encoding::Hybrid,
            _ => Encoding::Other,
        })
    }
}

impl Header {
    /// Removes a header from the front of `input`.
    pub fn take(input: &mut &[u8]) -> Result<Self> {
        // A header has one struct inside it, which describes its kind of page.
        let mut inner = Scalars::default();
        let outer = take_struct(input, 0, &mut inner)?;
        let (kind, encoding) = match outer.size(1)? {
            0 => (
                Kind::DataV1 { definition: inner.encoding(3)?, repetition: inner.encoding(4)? },
                inner.encoding(2)?,
            ),
            2 => (Kind::Dictionary, inner.encoding(2)?),
            3 => {
                let (definition_bytes, repetition_bytes) = (inner.size(5)?, inner.size(6)?);
                let is_compressed = inner.0[7] != Some(0);
                (Kind::DataV2 { repetition_bytes, definition_bytes, is_compressed }, inner.encoding(4)?)
            }
            _ => return Err(Fault::NeedsDecoding),
        };
        Ok(Self {
            kind,
            encoding,
            values: inner.size(1)?,
            uncompressed_size: outer.size(2)?,
            compressed_size: outer.size(3)?,
            checksum: outer.0[4].map(|checksum| checksum as u32),
        })
    }
}

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const STRUCT: u8 = 12;

fn take_struct(input: &mut &[u8], depth: usize, inner: &mut Scalars) -> Result<Scalars> {
    let (mut scalars, mut field) = (Scalars::default(), 0i64);
    loop {
        let tag = take(input, 1)?[0];
        field = match tag >> 4 {
            _ if tag == 0 => return Ok(scalars),
            0 => take_signed(input)?,
            step => field.saturating_add(step.into()),
        };
        let number = match tag & 0x0f {
            TRUE => Some(1),
            FALSE => Some(0),
            STRUCT if depth == 0 && matches!(field, 5 | 7 | 8) => {
                *inner = take_struct(input, 1, &mut Scalars::default())?;
                None
            }
            kind => take_value(input, kind, depth + 1)?,
        };
        if let Some(slot) = usize::try_from(field).ok().and_then(|field| scalars.0.get_mut(field)) {
            *slot = number;
        }
    }
}

/// Returns an integer, and steps over a value of any other kind.
fn take_value(input: &mut &[u8], kind: u8, depth: usize) -> Result<Option<i64>> {
    let skipped = match kind {
        _ if depth > MAX_NESTING => return Err(INVALID),
        4..=6 => return take_signed(input).map(Some),
        TRUE | FALSE | 3 => 1,
        7 => 8,
        8 => take_varint(input)? as usize,
        9 | 10 => {
            let tag = take(input, 1)?[0];
            let length = if tag >> 4 == 15 { take_varint(input)? } else { (tag >> 4).into() };
            (0..length).try_for_each(|_| take_value(input, tag & 0x0f, depth + 1).map(drop))?;
            0
        }
        STRUCT => take_struct(input, depth, &mut Scalars::default()).map(|_| 0)?,
        _ => return Err(INVALID),
    };
    take(input, skipped).map(|_| None)
}

fn take_signed(input: &mut &[u8]) -> Result<i64> {
    take_varint(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}
