//! Encodes Arrow arrays into column chunks, each column on its own thread.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use futures::future::{BoxFuture, FutureExt, try_join_all};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};

use crate::chunk::{Chunk, Content, RowGroup, Summary, is_sound_index};
use crate::format::Format;
use crate::merge::{FlatEncoder, flat_encoder};
use crate::value::Order;
use crate::{Result, pool};

/// Rows are handed to the column encoders in slabs of about this size in memory.
const SLAB_BYTES: u64 = 16 << 20;

/// Encodes one top-level column of one row group.
pub(crate) struct ColumnEncoder {
    format: Arc<Format>,
    column: usize,
    /// Takes the place of the writers, for the commonest kinds of column.
    flat: Option<Box<dyn FlatEncoder>>,
    writers: Vec<ArrowColumnWriter>,
    /// For each leaf of floats. Footers have no NaN counts, and do not tell the two zeros apart.
    floats: Vec<Summary>,
}

impl ColumnEncoder {
    pub fn for_each_column(format: &Arc<Format>) -> Result<Vec<Self>> {
        let mut writers = format.encoders.create_column_writers(0)?.into_iter();
        let encoder = |(column, leaves): (usize, usize)| Self {
            format: format.clone(),
            column,
            flat: flat_encoder(format, column),
            writers: writers.by_ref().take(leaves).collect(),
            floats: vec![Summary::default(); leaves],
        };
        Ok(format.columns.iter().map(|column| column.leaves.len()).enumerate().map(encoder).collect())
    }

    /// `array` has the column's storage type.
    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        if let Some(flat) = &mut self.flat {
            return Ok(flat.write(array)?);
        }
        let leaves = compute_leaves(self.format.arrow.field(self.column), array)?;
        for (writer, leaf) in self.writers.iter_mut().zip(&leaves) {
            writer.write(leaf)?;
        }
        observe_floats(array, None, &mut self.floats.iter_mut());
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<Chunk>> {
        if let Some(flat) = self.flat {
            return Ok(vec![flat.finish()?]);
        }
        let leaves = &self.format.leaves[self.format.columns[self.column].leaves.clone()];
        let mut chunks = Vec::new();
        for ((writer, floats), leaf) in self.writers.into_iter().zip(self.floats).zip(leaves) {
            let mut chunk = writer.close()?;
            let description = chunk.close_mut();
            let (footer, values) =
                (description.metadata.statistics(), description.metadata.num_values() as u64);
            let nulls = footer.and_then(|footer| footer.null_count_opt()).unwrap_or(0);
            let stated = footer.and_then(|footer| Summary::from_footer(footer, values));
            let summary = match leaf.order() {
                Order::Float if !leaf.is_repeated() => Summary { nulls, ..floats },
                Order::Float => Summary { nulls, nans: None, bounds: None },
                _ => stated.unwrap_or(Summary { nulls, ..Summary::default() }),
            };
            description.metadata = description
                .metadata
                .clone()
                .into_builder()
                .set_statistics(summary.to_footer(leaf))
                .build()?;
            description.column_index.take_if(|index| summary.nans != Some(0) || !is_sound_index(index, leaf));
            chunks.push(Chunk { summary, content: Content::Encoded(chunk) });
        }
        Ok(chunks)
    }

    fn bytes(&self) -> u64 {
        let by_leaf = || self.writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
        self.flat.as_ref().map_or_else(by_leaf, |flat| flat.bytes()) as u64
    }
}

/// Visits the leaves of `array` in order. Those in lists and maps have no metrics, and are skipped.
fn observe_floats(
    array: &ArrayRef,
    above: Option<&NullBuffer>,
    summaries: &mut std::slice::IterMut<Summary>,
) {
    fn observe<T: Copy + Into<f64> + arrow::datatypes::ToByteSlice>(
        values: &[T],
        nulls: Option<NullBuffer>,
        summary: &mut Summary,
    ) {
        let present = values
            .iter()
            .enumerate()
            .filter(|(row, _)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
        let mut nans = 0;
        let numbers = present.map(|(_, value)| *value).filter(|&value| {
            nans += u64::from(value.into().is_nan());
            !value.into().is_nan()
        });
        let bounds = itertools::Itertools::minmax_by(numbers, |&a, &b| a.into().total_cmp(&b.into()));
        if let Some((min, max)) = bounds.into_option() {
            summary.include(Order::Float, min.to_byte_slice(), max.to_byte_slice());
        }
        summary.add_nans(nans);
    }
    let nulls = || NullBuffer::union(above, array.nulls());
    let children = match array.data_type() {
        DataType::Struct(_) => {
            let nulls = nulls();
            return array
                .as_struct()
                .columns()
                .iter()
                .for_each(|child| observe_floats(child, nulls.as_ref(), summaries));
        }
        DataType::List(_) => vec![array.as_list::<i32>().values()],
        DataType::Map(..) => vec![array.as_map().keys(), array.as_map().values()],
        leaf => {
            return match (leaf, summaries.next()) {
                (DataType::Float32, Some(summary)) => {
                    observe(array.as_primitive::<Float32Type>().values(), nulls(), summary)
                }
                (DataType::Float64, Some(summary)) => {
                    observe(array.as_primitive::<Float64Type>().values(), nulls(), summary)
                }
                _ => {}
            };
        }
    };
    children.into_iter().for_each(|child| observe_floats(&child.slice(0, 0), None, summaries));
}

/// Turns a sequence of batches into row groups of the table's size. One slab is encoded while
/// the caller makes the next.
pub struct RowEncoder {
    format: Arc<Format>,
    slab: Vec<Vec<ArrayRef>>,
    slab_rows: u64,
    slab_bytes: u64,
    /// The encoders of the open row group, at work on the slab before.
    open: Option<BoxFuture<'static, Result<Vec<ColumnEncoder>>>>,
    open_rows: u64,
}

impl RowEncoder {
    pub fn new(format: Arc<Format>) -> Self {
        Self { format, slab: Vec::new(), slab_rows: 0, slab_bytes: 0, open: None, open_rows: 0 }
    }

    /// `batch` has the table's storage types. Returns the row groups that it completes.
    pub async fn push(&mut self, batch: &RecordBatch) -> Result<Vec<RowGroup>> {
        let size = |array: &ArrayRef| array.to_data().get_slice_memory_size().unwrap_or(0) as u64;
        let row_bytes = batch.columns().iter().map(size).sum::<u64>() / batch.num_rows().max(1) as u64 + 1;
        let slab_bytes = SLAB_BYTES.min(self.format.row_group_bytes / 2);
        let (mut done, mut at) = (Vec::new(), 0);
        while at < batch.num_rows() {
            let room_by_rows = self.format.row_group_rows - self.open_rows - self.slab_rows;
            let room = room_by_rows.min((slab_bytes - self.slab_bytes) / row_bytes + 1);
            let rows = room.min((batch.num_rows() - at) as u64);
            self.slab.push(batch.slice(at, rows as usize).columns().to_vec());
            (self.slab_rows, self.slab_bytes) = (self.slab_rows + rows, self.slab_bytes + rows * row_bytes);
            at += rows as usize;
            if rows == room {
                done.extend(self.encode_slab().await?);
            }
        }
        Ok(done)
    }

    pub async fn finish(mut self) -> Result<Vec<RowGroup>> {
        let mut done = if self.slab_rows > 0 { self.encode_slab().await? } else { Vec::new() };
        if let Some(open) = self.open.take() {
            done.push(self.close(open.await?).await?);
        }
        Ok(done)
    }

    async fn encode_slab(&mut self) -> Result<Vec<RowGroup>> {
        let mut done = Vec::new();
        let mut encoders = match self.open.take() {
            Some(open) => open.await?,
            None => ColumnEncoder::for_each_column(&self.format)?,
        };
        if encoders.iter().map(ColumnEncoder::bytes).sum::<u64>() >= self.format.row_group_bytes
            && self.open_rows > 0
        {
            let fresh = ColumnEncoder::for_each_column(&self.format)?;
            done.push(self.close(std::mem::replace(&mut encoders, fresh)).await?);
        }
        let slab = Arc::new(std::mem::take(&mut self.slab));
        self.open_rows += self.slab_rows;
        (self.slab_rows, self.slab_bytes) = (0, 0);
        let encode = |mut encoder: ColumnEncoder| {
            let slab = slab.clone();
            pool::run(move || {
                slab.iter().try_for_each(|columns| encoder.write(&columns[encoder.column])).map(|()| encoder)
            })
        };
        let open = try_join_all(encoders.into_iter().map(encode).collect::<Vec<_>>());
        if self.open_rows == self.format.row_group_rows {
            done.push(self.close(open.await?).await?);
        } else {
            self.open = Some(open.boxed());
        }
        Ok(done)
    }

    async fn close(&mut self, encoders: Vec<ColumnEncoder>) -> Result<RowGroup> {
        let columns =
            try_join_all(encoders.into_iter().map(|encoder| pool::run(|| encoder.finish()))).await?;
        Ok(RowGroup {
            rows: std::mem::take(&mut self.open_rows),
            chunks: columns.into_iter().flatten().collect(),
        })
    }
}
