//! What page merge needs of each physical type: split plain values, put them back, intern them,
//! and find their bounds.

use std::hash::{BuildHasher, Hash};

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

/// A fixed-width value, held as its bits so that NaNs and both zeros stay what they are.
pub trait Number: Copy + Eq + Hash {
    type Bytes: AsRef<[u8]>;
    const ORDER: Order;

    fn split(plain: &[u8]) -> impl Iterator<Item = Self>;
    fn bytes(self) -> Self::Bytes;
    fn is_nan(self) -> bool;
    /// An integer that sorts as the value does.
    fn key(self) -> i64;
    fn from_key(key: i64) -> Self;
}

macro_rules! number {
    ($name:ident($bits:ty), $order:expr, $is_nan:expr, $flip:expr) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub struct $name($bits);

        impl Number for $name {
            type Bytes = [u8; size_of::<$bits>()];
            const ORDER: Order = $order;

            fn split(plain: &[u8]) -> impl Iterator<Item = Self> {
                plain.as_chunks().0.iter().map(|bytes| Self(<$bits>::from_le_bytes(*bytes)))
            }

            fn bytes(self) -> Self::Bytes {
                self.0.to_le_bytes()
            }

            fn is_nan(self) -> bool {
                $is_nan(self.0)
            }

            fn key(self) -> i64 {
                $flip(self.0).into()
            }

            fn from_key(key: i64) -> Self {
                Self($flip(key as $bits))
            }
        }
    };
}

number!(Int32(i32), Order::Integer, |_| false, |bits: i32| bits);
number!(Int64(i64), Order::Integer, |_| false, |bits: i64| bits);
// Flipping all but the sign of a negative float makes its bits sort as integers, and undoes itself.
number!(Float(i32), Order::Float, |bits| f32::from_bits(bits as u32).is_nan(), |bits: i32| bits
    ^ (bits >> 31 & i32::MAX));
number!(Double(i64), Order::Float, |bits| f64::from_bits(bits as u64).is_nan(), |bits: i64| bits
    ^ (bits >> 63 & i64::MAX));

pub struct Numbers<N> {
    entries: Vec<N>,
    table: HashTable<(N, u32)>,
    hasher: RandomState,
}

impl<N> Default for Numbers<N> {
    fn default() -> Self {
        Self { entries: Vec::new(), table: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<N: Number> Values for Numbers<N> {
    type Value<'a> = N;

    fn split(&self, mut plain: &[u8], count: usize) -> page::Result<Vec<N>> {
        Ok(N::split(page::take(&mut plain, count * size_of::<N>())?).collect())
    }

    fn append(&self, values: &[N], plain: &mut Vec<u8>) {
        let start = plain.len();
        plain.resize(start + size_of_val(values), 0);
        for (bytes, value) in plain[start..].chunks_exact_mut(size_of::<N>()).zip(values) {
            bytes.copy_from_slice(value.bytes().as_ref());
        }
    }

    fn observe(&self, values: &[N], summary: &mut Summary) {
        let (mut min, mut max, mut nans) = (i64::MAX, i64::MIN, 0);
        for value in values {
            if value.is_nan() {
                nans += 1;
            } else {
                (min, max) = (min.min(value.key()), max.max(value.key()));
            }
        }
        summary.add_nans(nans);
        if min <= max {
            summary.include(N::ORDER, N::from_key(min).bytes().as_ref(), N::from_key(max).bytes().as_ref());
        }
    }

    fn intern(&mut self, values: &[N], indices: &mut Vec<u32>) {
        let Self { entries, table, hasher } = self;
        indices.extend(values.iter().map(|&value| {
            let hash = hasher.hash_one(value);
            if let Some((_, index)) = table.find(hash, |(known, _)| *known == value) {
                return *index;
            }
            let index = entries.len() as u32;
            entries.push(value);
            table.insert_unique(hash, (value, index), |(known, _)| hasher.hash_one(known));
            index
        }));
    }

    fn entry(&self, index: u32) -> N {
        self.entries[index as usize]
    }

    fn entries(&self) -> usize {
        self.entries.len()
    }

    fn dictionary_bytes(&self) -> usize {
        size_of_val(&self.entries[..])
    }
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
