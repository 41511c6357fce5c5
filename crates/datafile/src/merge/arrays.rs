//! Flat columns of integers and strings take page merge's way into pages, which is faster than the
//! library's: close numbers are not hashed, and bounds are found once for each dictionary entry.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{ArrowNativeType, DataType};
use parquet::basic::Type as Physical;
use parquet::errors::{ParquetError, Result};

use super::Merger;
use super::numbers::{Int32, Int64, Number, Numbers};
use super::values::{Strings, Values};
use crate::chunk::Chunk;
use crate::format::Format;
use crate::page::MaxLevels;

/// Encodes a top-level column that has no children.
pub(crate) trait FlatEncoder: Send {
    fn write(&mut self, array: &ArrayRef) -> Result<()>;

    fn bytes(&self) -> usize;

    fn finish(self: Box<Self>) -> Result<Chunk>;
}

/// All the values of an array, whatever stands in the place of a null too.
type Extract<V> = for<'a> fn(&'a ArrayRef) -> Vec<<V as Values>::Value<'a>>;

struct Flat<V: Values> {
    merger: Merger<V>,
    kind: DataType,
    extract: Extract<V>,
}

fn numbers<T: ArrowNativeType, N: Number>(array: &ArrayRef, convert: impl Fn(T) -> N) -> Vec<N> {
    let data = array.to_data();
    ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len())
        .iter()
        .copied()
        .map(convert)
        .collect()
}

/// `None` for a column that is left to the library.
pub(crate) fn flat_encoder(format: &Format, column: usize) -> Option<Box<dyn FlatEncoder>> {
    fn flat<V: Values + Send + 'static>(
        format: &Format,
        column: usize,
        values: V,
        extract: Extract<V>,
    ) -> Option<Box<dyn FlatEncoder>> {
        let leaf = &format.leaves[format.columns[column].leaves.start];
        let merger = Merger::new(values, format, leaf, MaxLevels::of(&leaf.descriptor).ok()?, 0);
        Some(Box::new(Flat { merger, kind: format.arrow.field(column).data_type().clone(), extract }))
    }
    let leaf = format
        .leaves
        .get(format.columns[column].leaves.start)
        .filter(|leaf| !format.wants_bloom_filter(leaf))?;
    match (format.arrow.field(column).data_type(), leaf.descriptor.physical_type()) {
        (DataType::Int32 | DataType::Date32, _) => {
            flat(format, column, Numbers::default(), |array| numbers(array, Int32))
        }
        (DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..), _) => {
            flat(format, column, Numbers::default(), |array| numbers(array, Int64))
        }
        (DataType::Decimal128(..), Physical::INT32) => flat(format, column, Numbers::default(), |array| {
            numbers(array, |unscaled: i128| Int32(unscaled as i32))
        }),
        (DataType::Decimal128(..), Physical::INT64) => flat(format, column, Numbers::default(), |array| {
            numbers(array, |unscaled: i128| Int64(unscaled as i64))
        }),
        (DataType::Utf8, _) => flat(format, column, Strings::new(leaf.order(), None), |array| {
            let texts = array.as_string::<i32>();
            (0..texts.len()).map(|row| texts.value(row).as_bytes()).collect()
        }),
        _ => None,
    }
}

impl<V: Values + Send> FlatEncoder for Flat<V> {
    fn write(&mut self, array: &ArrayRef) -> Result<()> {
        let is_optional = self.merger.pending.max.definition > 0;
        if *array.data_type() != self.kind || (array.null_count() > 0 && !is_optional) {
            return Err(ParquetError::General(format!("these values do not fit a column of {}", self.kind)));
        }
        let (mut values, definition) = ((self.extract)(array), &mut self.merger.levels.definition);
        definition.clear();
        match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => {
                definition.extend(nulls.iter().map(u8::from));
                values = nulls.valid_indices().map(|row| values[row]).collect();
            }
            None if is_optional => definition.resize(array.len(), 1),
            None => {}
        }
        let value_bytes = array.to_data().get_slice_memory_size()? / array.len().max(1);
        self.merger.gather(array.len(), value_bytes, |pending, range| pending.push(&values[range]))
    }

    fn bytes(&self) -> usize {
        let pending = &self.merger.pending;
        pending.output.bytes() + pending.bytes() + pending.values.dictionary_bytes()
    }

    fn finish(self: Box<Self>) -> Result<Chunk> {
        self.merger.pending.finish()
    }
}
