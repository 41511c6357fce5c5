//! Puts the rows that are in memory in order. Those with equal keys stay in the order in which they came.

use rayon::prelude::*;

use super::keys::{HEAD_BYTES, Head, Keyed, head, number};

/// The most memory that ranking takes for a row.
pub(super) const BYTES_PER_ROW: usize = size_of::<(Head, u64)>();

pub(super) struct Ranking {
    /// The batch of each row, and in the lowest bits the row in it. Higher bits mean nothing.
    places: Vec<u64>,
    row_bits: u32,
    place_bits: u32,
}

fn bits_for(count: usize) -> u32 {
    count.next_power_of_two().trailing_zeros()
}

fn low_bits(value: u64, count: u32) -> u64 {
    value & ((1 << count) - 1)
}

/// The shift and width of each stretch of bits in which keys differ, if all keys are short.
fn varying_bits(batches: &[Keyed]) -> Option<Vec<(u32, u32)>> {
    let first = number(head(batches.iter().flat_map(Keyed::all_keys).next()?));
    let add = |differing: u128, key: &[u8]| {
        (key.len() <= HEAD_BYTES).then(|| differing | number(head(key)) ^ first)
    };
    let differing = batches
        .par_iter()
        .map(|batch| batch.all_keys().try_fold(0, add))
        .try_reduce(|| 0, |a, b| Some(a | b))?;
    let words = [96, 64, 32, 0]
        .map(|shift| (shift, (differing >> shift) as u32))
        .into_iter()
        .filter(|(_, word)| *word != 0);
    Some(
        words
            .map(|(shift, word)| (shift + word.trailing_zeros(), word.ilog2() + 1 - word.trailing_zeros()))
            .collect(),
    )
}

impl Ranking {
    pub fn of(batches: &[Keyed]) -> Self {
        let row_bits = bits_for(batches.iter().map(|held| held.batch.num_rows()).max().unwrap_or(0));
        let mut this = Self { places: Vec::new(), row_bits, place_bits: row_bits + bits_for(batches.len()) };
        let fits = |stretches: &Vec<(u32, u32)>| {
            stretches.iter().map(|(_, width)| width).sum::<u32>() + this.place_bits <= u64::BITS
        };
        this.places = match varying_bits(batches).filter(fits) {
            // Dates, ids and Z-values mostly fit one word together with the place, and words sort fastest.
            Some(stretches) => {
                let mut words = this.for_each_row(batches, |key, place| {
                    let append = |word: u64, &(shift, width): &(u32, u32)| {
                        word << width | low_bits((number(key) >> shift) as u64, width)
                    };
                    stretches.iter().fold(0, append) << this.place_bits | place
                });
                words.par_sort_unstable();
                words
            }
            None => {
                let mut heads = this.for_each_row(batches, |key, place| (key, place));
                let has_long_keys =
                    batches.iter().flat_map(Keyed::all_keys).any(|key| key.len() > HEAD_BYTES);
                let key = |place| {
                    let (batch, row) = this.locate(place);
                    batches[batch].key(row)
                };
                match has_long_keys {
                    true => heads.par_sort_unstable_by(|a, b| {
                        a.0.cmp(&b.0).then_with(|| (key(a.1), a.1).cmp(&(key(b.1), b.1)))
                    }),
                    false => heads.par_sort_unstable_by_key(|&(key, place)| (number(key), place)),
                }
                heads.into_iter().map(|(_, place)| place).collect()
            }
        };
        this
    }

    fn for_each_row<T: Default + Clone + Send>(
        &self,
        batches: &[Keyed],
        make: impl Fn(Head, u64) -> T + Sync,
    ) -> Vec<T> {
        let mut all = vec![T::default(); batches.iter().map(|held| held.batch.num_rows()).sum()];
        let mut rest = &mut all[..];
        let shares = Vec::from_iter(
            batches.iter().filter_map(|held| Some((held, rest.split_off_mut(..held.batch.num_rows())?))),
        );
        shares.into_par_iter().enumerate().for_each(|(batch, (held, share))| {
            let places = (batch as u64) << self.row_bits..;
            share
                .iter_mut()
                .zip(held.all_keys().zip(places))
                .for_each(|(slot, (key, place))| *slot = make(head(key), place));
        });
        all
    }

    fn locate(&self, place: u64) -> (usize, usize) {
        (
            (low_bits(place, self.place_bits) >> self.row_bits) as usize,
            low_bits(place, self.row_bits) as usize,
        )
    }

    pub fn rows(&self) -> usize {
        self.places.len()
    }

    /// The batch and row of each, from the one of rank `start` on.
    pub fn from(&self, start: usize) -> impl Iterator<Item = (usize, usize)> {
        self.places[start..].iter().map(|place| self.locate(*place))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{LargeBinaryArray, RecordBatch};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn ranks_are_those_of_a_stable_sort_however_many_bits_vary() {
        let mut random = StdRng::seed_from_u64(0);
        for _ in 0..300 {
            let (length, density) = (random.random_range(1..20), random.random::<f64>());
            let masks = Vec::from_iter(
                (0..length).map(|_| random.random::<u8>() * u8::from(random.random_bool(density))),
            );
            let batches = Vec::from_iter((0..random.random_range(0..5)).map(|_| {
                let rows = 0..random.random_range(0..40);
                let keys = rows
                    .map(|_| Vec::from_iter(masks.iter().map(|mask| 0x5a ^ random.random::<u8>() & mask)));
                let keys = LargeBinaryArray::from_iter_values(keys);
                Keyed {
                    batch: RecordBatch::try_from_iter([("key", Arc::new(keys.clone()) as _)]).unwrap(),
                    keys,
                }
            }));
            let places = batches
                .iter()
                .enumerate()
                .flat_map(|(at, held)| (0..held.batch.num_rows()).map(move |row| (at, row)));
            let mut expected = Vec::from_iter(places);
            expected.sort_by_key(|&(batch, row)| batches[batch].key(row));
            assert_eq!(Vec::from_iter(Ranking::of(&batches).from(0)), expected);
        }
    }
}
