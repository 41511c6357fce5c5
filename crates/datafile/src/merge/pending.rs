//! The output page being filled, and the choice between dictionary and plain encoding.

use parquet::basic::Encoding;
use parquet::errors::Result;

use super::output::{ChunkBuilder, PageFacts};
use super::values::Values;
use crate::chunk::Chunk;
use crate::format::{Format, Leaf};
use crate::page::{Levels, MaxLevels, hybrid};

pub struct Limits {
    pub page_rows: usize,
    pub page_bytes: usize,
    pub dictionary_bytes: usize,
}

pub struct PendingPage<V> {
    pub values: V,
    pub limits: Limits,
    pub max: MaxLevels,
    pub facts: PageFacts,
    pub levels: Levels,
    /// The page's values while the dictionary is open.
    pub indices: Vec<u32>,
    /// The page's values once it has closed.
    plain: Vec<u8>,
    /// The number of entries that pages can refer to, once no more are taken.
    closed_at: Option<usize>,
    body: Vec<u8>,
    pub output: ChunkBuilder,
}

impl<V: Values> PendingPage<V> {
    pub fn new(values: V, format: &Format, leaf: &Leaf, max: MaxLevels, expected_bytes: usize) -> Self {
        let limits = Limits {
            page_rows: format.properties.data_page_row_count_limit(),
            page_bytes: format.properties.data_page_size_limit(),
            dictionary_bytes: format.properties.dictionary_page_size_limit(),
        };
        Self {
            values,
            limits,
            max,
            facts: PageFacts::default(),
            levels: Levels::default(),
            indices: Vec::new(),
            plain: Vec::new(),
            closed_at: (leaf.descriptor.physical_type() == parquet::basic::Type::BOOLEAN).then_some(0),
            body: Vec::new(),
            output: ChunkBuilder::new(leaf, format.codec(leaf), expected_bytes),
        }
    }

    pub fn dictionary_is_open(&self) -> bool {
        self.closed_at.is_none()
    }

    pub fn dictionary_is_full(&self) -> bool {
        self.dictionary_is_open() && self.values.dictionary_bytes() > self.limits.dictionary_bytes
    }

    /// Switches to plain pages and keeps the first `entries` of the dictionary. Only between rows.
    pub fn close_dictionary(&mut self, entries: usize) -> Result<()> {
        self.flush()?;
        // A page of nulls may just have been written against it, so it must not end up empty.
        self.closed_at = Some(entries.max(1));
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.plain.len() + self.indices.len() * hybrid::width(self.values.entries() as u32) / 8
    }

    pub fn is_full(&self) -> bool {
        self.facts.rows >= self.limits.page_rows || self.bytes() >= self.limits.page_bytes
    }

    pub fn push(&mut self, values: &[V::Value<'_>]) {
        if self.dictionary_is_open() {
            self.values.intern(values, &mut self.indices);
        } else {
            self.values.observe(values, &mut self.facts.summary);
            self.values.append(values, &mut self.plain);
        }
    }

    /// Ends the page. Only between rows.
    pub fn flush(&mut self) -> Result<()> {
        if self.facts.values == 0 {
            return Ok(());
        }
        self.body.clear();
        put_levels(&mut self.levels.repetition, self.max.repetition, &mut self.body);
        put_levels(&mut self.levels.definition, self.max.definition, &mut self.body);
        // An empty dictionary would make some readers stumble, and a page of nulls needs none.
        let encoding = if self.dictionary_is_open() && self.values.entries() > 0 {
            self.observe_indices();
            let width = hybrid::width(self.values.entries() as u32 - 1);
            self.body.push(width as u8);
            hybrid::encode(&self.indices, width, &mut self.body);
            self.indices.clear();
            Encoding::RLE_DICTIONARY
        } else {
            self.values.seal(&self.plain, &mut self.body);
            self.plain.clear();
            Encoding::PLAIN
        };
        self.output.add(&self.body, encoding, std::mem::take(&mut self.facts))
    }

    /// Finds the page's bounds, looking at each entry of a small dictionary only once.
    fn observe_indices(&mut self) {
        let entries = self.values.entries();
        let used: Vec<_> = if entries > self.indices.len() / 4 {
            self.indices.iter().map(|&index| self.values.entry(index)).collect()
        } else {
            let mut seen = vec![false; entries];
            self.indices.iter().for_each(|&index| seen[index as usize] = true);
            (0..entries).filter(|&index| seen[index]).map(|index| self.values.entry(index as u32)).collect()
        };
        self.values.observe(&used, &mut self.facts.summary);
        // That counted each kind of NaN once, and the metrics want every row.
        if used.len() < self.indices.len() && self.facts.summary.nans != Some(0) {
            let all: Vec<_> = self.indices.iter().map(|&index| self.values.entry(index)).collect();
            self.facts.summary.nans = Some(0);
            self.values.observe(&all, &mut self.facts.summary);
        }
    }

    pub fn finish(mut self) -> Result<Chunk> {
        self.flush()?;
        let entries = self.closed_at.unwrap_or(self.values.entries());
        let entries: Vec<_> = (0..entries).map(|index| self.values.entry(index as u32)).collect();
        self.values.append(&entries, &mut self.plain);
        self.output.finish(&self.plain, entries.len())
    }
}

fn put_levels(levels: &mut Vec<u8>, max: u8, body: &mut Vec<u8>) {
    if max > 0 {
        let start = body.len();
        body.extend_from_slice(&[0; 4]);
        hybrid::encode(levels, hybrid::width(max.into()), body);
        let length = (body.len() - start - 4) as u32;
        body[start..start + 4].copy_from_slice(&length.to_le_bytes());
        levels.clear();
    }
}
