//! Leaves deleted rows out of a merge, by thinning a page's levels and its values or indices.

use super::values::Values;
use super::{InputChunk, Merger};
use crate::page::{self, Fault};

/// In a remapping, an entry that no live row has used yet.
pub const UNUSED: u32 = u32::MAX;

/// Keeps the items whose place in `kept` is true.
pub fn retain<T: Copy>(items: &mut Vec<T>, kept: &[bool]) {
    let mut length = 0;
    // No branch on `keep`, which scattered deletes make impossible to predict.
    for (at, &keep) in kept.iter().enumerate().take(items.len()) {
        items[length] = items[at];
        length += usize::from(keep);
    }
    items.truncate(length);
}

impl<V: Values> Merger<V> {
    /// Takes the deleted rows out of the levels of the page in hand, which has `length` positions, and
    /// returns how many are left. If that is fewer, `kept` says which of its values stay.
    pub(super) fn drop_deleted(
        &mut self,
        input: &InputChunk,
        length: usize,
        kept: &mut Vec<bool>,
    ) -> page::Result<usize> {
        let Some(live) = input.live else { return Ok(length) };
        let starts =
            if self.levels.repetition.is_empty() { length } else { page::count(&self.levels.repetition, 0) };
        if self.rows + starts > live.len() {
            return Err(Fault::Damaged("a column has another number of rows than its row group"));
        }
        let live_starts = live.slice(self.rows, starts);
        kept.clear();
        if self.levels.repetition.is_empty() {
            kept.resize(length, true);
            (!&live_starts).set_indices().for_each(|row| kept[row] = false);
        } else {
            // The page may go on with the last row of the one before.
            let mut started = self.rows;
            kept.extend(self.levels.repetition.iter().map(|&level| {
                started += usize::from(level == 0);
                live.value(started - 1)
            }));
        }
        self.rows += starts - live_starts.count_set_bits();
        let left = kept.iter().filter(|keep| **keep).count();
        if left < length {
            let max = self.pending.max.definition;
            let has_nulls = self.present(0..length) < length;
            let has_value: Vec<bool> = if has_nulls {
                self.levels.definition.iter().map(|&level| level == max).collect()
            } else {
                Vec::new()
            };
            retain(&mut self.levels.repetition, kept);
            retain(&mut self.levels.definition, kept);
            if has_nulls {
                retain(kept, &has_value);
            }
        }
        Ok(left)
    }

    /// Adds to the output's dictionary only the `entries` that `indices` use. A value that was deleted
    /// must not live on in the new file.
    pub(super) fn unite_used(&mut self, entries: &[V::Value<'_>], indices: &[u32], remap: &mut [u32]) {
        if !self.pending.dictionary_is_open() {
            return;
        }
        let mut is_used = vec![false; entries.len()];
        indices.iter().for_each(|&index| is_used[index as usize] = true);
        let fresh =
            Vec::from_iter((0..entries.len()).filter(|&index| is_used[index] && remap[index] == UNUSED));
        let mut places = Vec::with_capacity(fresh.len());
        self.pending.values.intern(&Vec::from_iter(fresh.iter().map(|&index| entries[index])), &mut places);
        fresh.into_iter().zip(places).for_each(|(index, place)| remap[index] = place);
    }
}
