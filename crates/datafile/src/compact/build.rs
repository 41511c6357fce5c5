//! Builds the output row group of a pack, choosing the cheapest sound method for each column.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::buffer::BooleanBuffer;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parquet::bloom_filter::Sbbf;
use parquet::file::reader::ChunkReader;

use super::{Compactor, Pack, Part};
use crate::chunk::{Chunk, RowGroup};
use crate::format::{Column, Format};
use crate::merge::{Failure, InputChunk, merge};
use crate::page::Fault;
use crate::read::{Fetched, Source, matching_leaves};
use crate::schema::Form;
use crate::write::{ColumnEncoder, RowEncoder};
use crate::{Error, Result, copy, pool, reserved};

/// An input row group in memory.
struct Loaded {
    source: Arc<Source>,
    index: usize,
    content: Fetched,
    /// See [`matching_leaves`].
    leaves: Arc<[Option<usize>]>,
    /// Which rows are live, unless all are.
    live: Option<BooleanBuffer>,
}

/// Encoders can only be made for all columns at once, and most row groups need none.
#[derive(Default)]
struct Encoders(Mutex<HashMap<usize, ColumnEncoder>>);

impl Encoders {
    fn take(&self, format: &Arc<Format>, column: usize) -> Result<ColumnEncoder> {
        let mut unused = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            match unused.remove(&column) {
                Some(encoder) => return Ok(encoder),
                None => unused.extend(ColumnEncoder::for_each_column(format)?.into_iter().enumerate()),
            }
        }
    }
}

/// Usually one row group; several if the rows do not fit one.
pub(super) async fn row_groups(compactor: Compactor, pack: Pack) -> Result<Vec<RowGroup>> {
    let format = &compactor.format;
    let at_once = pack.parts.first().map_or(1, |part| part.span().input.location.reads_at_once());
    let loading = stream::iter(pack.parts).map(|part| load(&compactor, part)).buffered(at_once).boxed();
    let inputs: Arc<[Loaded]> = loading.try_concat().await?.into();
    if inputs.is_empty() {
        return Ok(Vec::new());
    }
    if !format.is_oversized(pack.rows, pack.bytes) {
        let try_copy = matches!(&inputs[..], [only] if only.live.is_none())
            && format.is_worth_copying(pack.rows, pack.bytes);
        let row_group = RowGroup { rows: pack.rows, chunks: chunks(&compactor, &inputs, try_copy).await? };
        // It can outgrow its inputs, as when the table has changed to a weaker codec.
        if !format.is_oversized(pack.rows, row_group.bytes()) {
            return Ok(vec![row_group]);
        }
    }
    split(&compactor, &inputs).await
}

async fn load(compactor: &Compactor, part: Part) -> Result<Vec<Loaded>> {
    let (source, indexes) = match part {
        Part::RowGroup(source, index) => (source, index..index + 1),
        Part::File(input) => {
            let source = Source::open(compactor.storage.clone(), input).await?;
            let all = 0..source.row_groups();
            (Arc::new(source), all)
        }
    };
    let format = &compactor.format;
    let leaves: Arc<[Option<usize>]> = matching_leaves(&source, format).into();
    let mut loaded = Vec::new();
    for index in indexes.filter(|&index| source.live_rows_in(index) > 0) {
        let group = source.footer.row_group(index);
        let mut ranges: Vec<_> =
            (0..group.num_columns()).map(|leaf| source.chunk_range(index, leaf)).try_collect()?;
        for (leaf, stored) in format.leaves.iter().zip(&*leaves) {
            if let Some(chunk) = stored.map(|stored| group.column(stored))
                && let (Some(offset), Some(length)) =
                    (chunk.bloom_filter_offset(), chunk.bloom_filter_length())
                && format.wants_bloom_filter(leaf)
            {
                ranges.push(source.range(offset, length.into())?);
            }
        }
        let content = source.fetch(ranges).await?;
        let live = source.input.live_mask(source.positions(index));
        loaded.push(Loaded { source: source.clone(), index, content, live, leaves: leaves.clone() });
    }
    Ok(loaded)
}

async fn chunks(compactor: &Compactor, inputs: &Arc<[Loaded]>, try_copy: bool) -> Result<Vec<Chunk>> {
    let format = &compactor.format;
    let weight = |column: &Column| -> i64 {
        let stored = inputs[0].leaves[column.leaves.clone()].iter().flatten();
        let group = inputs[0].source.footer.row_group(inputs[0].index);
        stored.fold(0, |total, &leaf| total.saturating_add(group.column(leaf).uncompressed_size()))
    };
    let encoders = Arc::new(Encoders::default());
    // The largest columns start first, so that the threads finish together.
    let by_size =
        (0..format.columns.len()).sorted_by_cached_key(|&index| Reverse(weight(&format.columns[index])));
    let jobs = by_size.map(|index| {
        let (compactor, inputs, encoders) = (compactor.clone(), inputs.clone(), encoders.clone());
        pool::run(move || {
            let column = &compactor.format.columns[index];
            let chunks = match without_decoding(&compactor, column, &inputs, try_copy)? {
                Some(chunks) => chunks,
                None => reencode(&compactor, column, &inputs, encoders.take(&compactor.format, index)?)?,
            };
            Result::<_>::Ok((index, chunks))
        })
    });
    let columns = try_join_all(jobs.collect::<Vec<_>>()).await?;
    Ok(columns.into_iter().sorted_by_key(|(index, _)| *index).flat_map(|(_, chunks)| chunks).collect())
}

/// `None` if some leaf of `column` can be neither copied nor merged.
fn without_decoding(
    compactor: &Compactor,
    column: &Column,
    inputs: &[Loaded],
    try_copy: bool,
) -> Result<Option<Vec<Chunk>>> {
    let format = &*compactor.format;
    // A null in a lineage column is inherited from the old file, and would not be from the new one.
    let is_lineage = matches!(column.field.id, reserved::ROW_ID | reserved::LAST_UPDATED);
    if is_lineage || inputs.iter().any(|input| input.leaves[column.leaves.clone()].contains(&None)) {
        return Ok(None);
    }
    let (mut chunks, mut copied) = (Vec::new(), 0);
    for index in column.leaves.clone() {
        let leaf = &format.leaves[index];
        let stored: Vec<InputChunk> = inputs.iter().filter_map(|input| input.chunk(index)).try_collect()?;
        let copy = if try_copy { inputs[0].copy(format, index, &stored[0]) } else { Ok(None) };
        let built = copy.and_then(|copy| match copy {
            Some(chunk) => {
                copied += 1;
                Ok(chunk)
            }
            None if format.wants_bloom_filter(leaf) => Err(Fault::NeedsDecoding.into()),
            None => merge(format, leaf, &stored),
        });
        match built {
            Ok(chunk) => chunks.push(chunk),
            Err(Failure::Input(Fault::NeedsDecoding, _)) => return Ok(None),
            Err(Failure::Input(Fault::Damaged(cause), input)) => {
                let cause = format!("column {}: {cause}", leaf.descriptor.path());
                return Err(Error::damaged(&inputs[input].source.input.location, cause));
            }
            Err(Failure::Output(error)) => return Err(error.into()),
        }
    }
    count(&compactor.tally.copied_chunks, copied);
    count(&compactor.tally.merged_chunks, chunks.len() - copied);
    Ok(Some(chunks))
}

impl Loaded {
    /// The stored chunk that matches the table's leaf.
    fn chunk(&self, leaf: usize) -> Option<Result<InputChunk<'_>>> {
        let stored = self.leaves[leaf]?;
        let (footer, rows) =
            (self.source.footer.row_group(self.index).column(stored), self.source.rows_in(self.index));
        Some(self.source.chunk_range(self.index, stored).and_then(|range| {
            let content = self.content.get_bytes(range.start, (range.end - range.start) as usize);
            let content = content.map_err(|error| Error::damaged(&self.source.input.location, error))?;
            Ok(InputChunk { content, footer, rows: rows as usize, live: self.live.as_ref() })
        }))
    }

    fn copy(&self, format: &Format, index: usize, chunk: &InputChunk) -> Result<Option<Chunk>, Failure> {
        let Some(stored) = self.leaves[index].filter(|_| self.source.is_from_trusted_writer()) else {
            return Ok(None);
        };
        let leaf = &format.leaves[index];
        let bloom_filter = || Sbbf::read_from_column_chunk(chunk.footer, &self.content).ok().flatten();
        let extras = copy::Extras {
            column_index: self
                .source
                .footer
                .column_index()
                .and_then(|groups| groups.get(self.index)?.get(stored)),
            bloom_filter: format.wants_bloom_filter(leaf).then(bloom_filter).flatten(),
            nan_free: self.source.input.nan_free.contains(&leaf.id),
        };
        copy::copy(format, leaf, chunk, extras)
    }
}

fn reencode(
    compactor: &Compactor,
    column: &Column,
    inputs: &[Loaded],
    mut encoder: ColumnEncoder,
) -> Result<Vec<Chunk>> {
    let field = std::slice::from_ref(&column.field);
    for input in inputs {
        for batch in input.source.decode(input.content.clone(), input.index, field, Form::Storage)? {
            encoder.write(batch?.column(0))?;
        }
    }
    count(&compactor.tally.reencoded_chunks, column.leaves.len());
    encoder.finish()
}

/// Decodes whole rows, which is the only way to cut a row group in two.
async fn split(compactor: &Compactor, inputs: &[Loaded]) -> Result<Vec<RowGroup>> {
    let format = &compactor.format;
    let fields = format.fields();
    let (mut encoder, mut row_groups) = (RowEncoder::new(format.clone()), Vec::new());
    for input in inputs {
        let mut batches =
            pool::stream(input.source.decode(input.content.clone(), input.index, &fields, Form::Storage)?)
                .boxed();
        while let Some(batch) = batches.try_next().await? {
            row_groups.extend(encoder.push(&batch).await?);
        }
    }
    row_groups.extend(encoder.finish().await?);
    count(&compactor.tally.reencoded_chunks, row_groups.len() * format.leaves.len());
    Ok(row_groups)
}

fn count(counter: &AtomicU64, chunks: usize) {
    counter.fetch_add(chunks as u64, Ordering::Relaxed);
}
