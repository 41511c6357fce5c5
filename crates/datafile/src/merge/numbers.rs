//! Integers and floats, for page merge.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::values::Values;
use crate::chunk::Summary;
use crate::page;
use crate::value::Order;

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
        pub struct $name(pub $bits);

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

/// The widest range of keys that is looked up by position. At four bytes each it stays in cache.
const MAX_WINDOW: u64 = 1 << 21;
/// A wider range than this for each value would be mostly empty, and cost more to clear than it saves.
const WINDOW_PER_VALUE: u64 = 64;

/// Finds the dictionary index of a value.
enum Lookup<N> {
    /// Keys, dates and counts lie close together, and need no hashing. The slot of a key is its
    /// distance from `first`, and holds its index plus one.
    Window {
        first: i64,
        slots: Vec<u32>,
    },
    Hashed(HashTable<(N, u32)>),
}

pub struct Numbers<N> {
    entries: Vec<N>,
    lookup: Lookup<N>,
    hasher: RandomState,
}

impl<N> Default for Numbers<N> {
    fn default() -> Self {
        let lookup = Lookup::Window { first: 0, slots: Vec::new() };
        Self { entries: Vec::new(), lookup, hasher: RandomState::default() }
    }
}

impl<N: Number> Numbers<N> {
    /// Widens the window so that it covers `values`, or gives it up for a hash table.
    fn make_room(&mut self, values: &[N]) {
        let Lookup::Window { first, slots } = &self.lookup else { return };
        let is_outside = |value: &N| value.key().wrapping_sub(*first) as u64 >= slots.len() as u64;
        if !values.iter().fold(false, |any, value| any | is_outside(value)) {
            return;
        }
        let keys = self.entries.iter().chain(values).map(|value| value.key());
        let (min, max) = keys.fold((i64::MAX, i64::MIN), |(min, max), key| (min.min(key), max.max(key)));
        let (span, count) = (max.abs_diff(min), self.entries.len() + values.len());
        let numbered = self.entries.iter().copied().zip(0..);
        self.lookup = if span < MAX_WINDOW.min(WINDOW_PER_VALUE * count as u64) {
            // Room to grow on both sides, more of it above, where rising keys go.
            let first = min.wrapping_sub(span as i64 / 4);
            let mut slots = vec![0; 2 * span as usize + 1];
            numbered.for_each(|(entry, index)| slots[entry.key().wrapping_sub(first) as usize] = index + 1);
            Lookup::Window { first, slots }
        } else {
            let (mut table, hash) =
                (HashTable::with_capacity(count), |(known, _): &(N, u32)| self.hasher.hash_one(known));
            for entry in numbered {
                table.insert_unique(hash(&entry), entry, hash);
            }
            Lookup::Hashed(table)
        };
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
        self.make_room(values);
        let Self { entries, lookup, hasher } = self;
        match lookup {
            Lookup::Window { first, slots } => indices.extend(values.iter().map(|&value| {
                let slot = &mut slots[value.key().wrapping_sub(*first) as usize];
                if *slot == 0 {
                    entries.push(value);
                    *slot = entries.len() as u32;
                }
                *slot - 1
            })),
            Lookup::Hashed(table) => indices.extend(values.iter().map(|&value| {
                let hash = hasher.hash_one(value);
                if let Some((_, index)) = table.find(hash, |(known, _)| *known == value) {
                    return *index;
                }
                let index = entries.len() as u32;
                entries.push(value);
                table.insert_unique(hash, (value, index), |(known, _)| hasher.hash_one(known));
                index
            })),
        }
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

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn equal_values_get_one_index_as_the_window_grows_and_is_given_up() {
        let mut random = StdRng::seed_from_u64(0);
        for centre in [0, i64::MIN + 40, i64::MAX - 40] {
            let (mut numbers, mut distinct) = (Numbers::default(), std::collections::HashSet::new());
            for reach in [1, 40, 5, 3000, 1 << 40, 40] {
                let values = Vec::from_iter(
                    (0..200).map(|_| Int64(centre.saturating_add(random.random_range(-reach..=reach)))),
                );
                let mut indices = Vec::new();
                numbers.intern(&values, &mut indices);
                distinct.extend(values.iter().copied());
                assert!(indices.iter().map(|&index| numbers.entry(index)).eq(values));
                assert_eq!(numbers.entries(), distinct.len());
            }
            assert!(matches!(numbers.lookup, Lookup::Hashed(_)));
        }
    }
}
