//! What page merge needs of each physical type: split plain values, put them back, intern them,
//! and find their bounds.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::chunk::Summary;
use crate::page::{self, Fault, hybrid};
use crate::value::Order;

/// The values of one output column chunk, and its dictionary.
pub trait Values {
    type Value<'a>: Copy;

    fn split<'a>(&self, plain: &'a [u8], count: usize) -> page::Result<Vec<Self::Value<'a>>>;

    /// Only booleans are ever stored in the hybrid encoding.
    fn split_hybrid<'a>(&self, _encoded: &'a [u8], _count: usize) -> page::Result<Vec<Self::Value<'a>>> {
        Err(Fault::NeedsDecoding)
    }

    fn append(&self, values: &[Self::Value<'_>], plain: &mut Vec<u8>);

    /// Turns what `append` gathered into the body of a page.
    fn seal(&self, plain: &[u8], body: &mut Vec<u8>) {
        body.extend_from_slice(plain);
    }

    fn observe(&self, values: &[Self::Value<'_>], summary: &mut Summary);

    /// Appends the dictionary index of each value to `indices`.
    fn intern(&mut self, values: &[Self::Value<'_>], indices: &mut Vec<u32>);

    fn entry(&self, index: u32) -> Self::Value<'_>;

    fn entries(&self) -> usize;

    fn dictionary_bytes(&self) -> usize;
}

/// Strings, binaries, and fixed-length values such as uuids and wide decimals.
pub struct Strings {
    order: Order,
    /// `None` where each value comes after its length.
    width: Option<usize>,
    content: Vec<u8>,
    /// Where each entry starts in `content`, and where the last one ends.
    offsets: Vec<usize>,
    table: HashTable<(u64, u32)>,
    hasher: RandomState,
}

impl Strings {
    pub fn new(order: Order, width: Option<usize>) -> Self {
        let (table, hasher) = (HashTable::new(), RandomState::default());
        Self { order, width, content: Vec::new(), offsets: vec![0], table, hasher }
    }
}

impl Values for Strings {
    type Value<'a> = &'a [u8];

    fn split<'a>(&self, mut plain: &'a [u8], count: usize) -> page::Result<Vec<&'a [u8]>> {
        let mut values = Vec::with_capacity(count.min(plain.len()));
        for _ in 0..count {
            values.push(match self.width {
                Some(width) => page::take(&mut plain, width)?,
                None => page::take_prefixed(&mut plain)?,
            });
        }
        Ok(values)
    }

    fn append(&self, values: &[&[u8]], plain: &mut Vec<u8>) {
        for value in values {
            if self.width.is_none() {
                plain.extend_from_slice(&(value.len() as u32).to_le_bytes());
            }
            plain.extend_from_slice(value);
        }
    }

    fn observe(&self, values: &[&[u8]], summary: &mut Summary) {
        let Some(&first) = values.first() else { return };
        // Most values lose on their first eight bytes, which compare as one number.
        let flip = if self.order == Order::Decimal { 1 << 63 } else { 0 };
        let prefix = |value: &[u8]| match value.first_chunk() {
            Some(head) => u64::from_be_bytes(*head) ^ flip,
            None => value.iter().rfold(0, |rest, &byte| rest >> 8 | u64::from(byte) << 56) ^ flip,
        };
        let (mut min, mut max) = ((prefix(first), first), (prefix(first), first));
        for &value in values {
            let ranked = (prefix(value), value);
            if ranked.0 <= min.0 && ranked < min {
                min = ranked;
            } else if ranked.0 >= max.0 && ranked > max {
                max = ranked;
            }
        }
        summary.include(self.order, min.1, max.1);
    }

    fn intern(&mut self, values: &[&[u8]], indices: &mut Vec<u32>) {
        for &value in values {
            let hash = self.hasher.hash_one(value);
            let found = self.table.find(hash, |&(known, index)| known == hash && self.entry(index) == value);
            indices.push(found.map(|(_, index)| *index).unwrap_or_else(|| {
                let index = self.entries() as u32;
                self.content.extend_from_slice(value);
                self.offsets.push(self.content.len());
                self.table.insert_unique(hash, (hash, index), |(known, _)| *known);
                index
            }));
        }
    }

    fn entry(&self, index: u32) -> &[u8] {
        &self.content[self.offsets[index as usize]..self.offsets[index as usize + 1]]
    }

    fn entries(&self) -> usize {
        self.offsets.len() - 1
    }

    fn dictionary_bytes(&self) -> usize {
        self.content.len() + if self.width.is_none() { 4 * self.entries() } else { 0 }
    }
}

/// Gathered a byte each and packed at the end. They are their own dictionary, but readers expect
/// none, so it is never used.
pub struct Booleans;

impl Values for Booleans {
    type Value<'a> = u8;

    fn split(&self, mut plain: &[u8], count: usize) -> page::Result<Vec<u8>> {
        let mut values = Vec::new();
        hybrid::unpack(page::take(&mut plain, count.div_ceil(8))?, 1, count, &mut values);
        Ok(values)
    }

    fn split_hybrid(&self, mut encoded: &[u8], count: usize) -> page::Result<Vec<u8>> {
        let mut values = Vec::new();
        hybrid::decode(page::take_prefixed(&mut encoded)?, 1, count, &mut values)?;
        if values.iter().all(|&value| value <= 1) {
            Ok(values)
        } else {
            Err(Fault::Damaged("a boolean is not 0 or 1"))
        }
    }

    fn append(&self, values: &[u8], plain: &mut Vec<u8>) {
        plain.extend_from_slice(values);
    }

    fn seal(&self, plain: &[u8], body: &mut Vec<u8>) {
        hybrid::pack(plain, 1, body);
    }

    fn observe(&self, values: &[u8], summary: &mut Summary) {
        if !values.is_empty() {
            summary.include(Order::Bytes, &[(!values.contains(&0)).into()], &[values.contains(&1).into()]);
        }
    }

    fn intern(&mut self, values: &[u8], indices: &mut Vec<u32>) {
        indices.extend(values.iter().map(|&value| u32::from(value)));
    }

    fn entry(&self, index: u32) -> u8 {
        index as u8
    }

    fn entries(&self) -> usize {
        2
    }

    fn dictionary_bytes(&self) -> usize {
        1
    }
}
