//! An external sort. Rows are held for as long as the shared budget lasts, then sorted and spilled
//! as a run, and at the end the runs are merged.

use std::fs::File;
use std::io::{BufWriter, Seek};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take, take_record_batch};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bergsql_datafile::{Reservation, pool};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::keys::{Keyed, Keys, bytes_of};
use super::merge::{batch_rows, merge};
use super::rank::{BYTES_PER_ROW, Ranking};
use crate::rows::Batches;
use crate::{Error, Memory, Result};

/// A sort holds this much even when others have the whole budget, or its runs would be single batches.
const MIN_RUN_BYTES: u64 = 8 << 20;
/// Rows are first sorted in pieces whose columns fit the CPU's cache. Gathering them in their final order
/// then reads each piece from front to back, instead of missing the cache for every value.
const PIECE_BYTES: usize = 8 << 20;
/// The most runs that are open in one merge.
const FAN_IN: usize = 64;

#[derive(Default)]
struct Held {
    batches: Vec<Keyed>,
    bytes: u64,
    memory: Vec<Reservation>,
}

/// The rows of `unsorted` and of each of `sorted`, in order.
pub(super) async fn sort(
    unsorted: Batches,
    mut sorted: Vec<Batches>,
    keys: Arc<Keys>,
    memory: &Memory,
) -> Result<Batches> {
    let piece_bytes = PIECE_BYTES.min(memory.spillable.bytes() as usize / 16 / pool::threads());
    let presort = {
        let keys = keys.clone();
        move |batches| {
            let keys = keys.clone();
            pool::run(move || sorted_piece(batches, &keys))
        }
    };
    let mut keyed = pieces(unsorted, piece_bytes).map_ok(presort).try_buffered(pool::threads()).boxed();
    let (mut held, mut spilled) = (Held::default(), Vec::<(u32, File)>::new());
    while let Some(batch) = keyed.try_next().await? {
        let bytes = (batch.bytes() + batch.batch.num_rows() * BYTES_PER_ROW) as u64;
        let mut reservation = memory.spillable.try_reserve(bytes);
        if reservation.is_none() && held.bytes >= MIN_RUN_BYTES.min(memory.spillable.bytes()) {
            spilled.push((0, spill(std::mem::take(&mut held).into_sorted().await, memory).await?));
            // Runs of one size are merged as soon as there are enough, so each row moves few times.
            while let Some(first) = spilled
                .len()
                .checked_sub(FAN_IN)
                .filter(|&first| spilled[first].0 == spilled[spilled.len() - 1].0)
            {
                let (level, runs) = (
                    spilled[first].0,
                    spilled.drain(first..).map(|(_, file)| read_back(file)).collect::<Result<_>>()?,
                );
                spilled.push((level + 1, spill(merge(runs, keys.clone()), memory).await?));
            }
            reservation = memory.spillable.try_reserve(bytes);
        }
        held.memory.extend(reservation);
        held.batches.push(batch);
        held.bytes += bytes;
    }
    let last = held.into_sorted().await;
    if sorted.is_empty() && spilled.is_empty() {
        return Ok(last);
    }
    for (_, file) in spilled {
        sorted.push(read_back(file)?);
    }
    sorted.push(last);
    Ok(merge(sorted, keys))
}

fn pieces(rows: Batches, bytes: usize) -> BoxStream<'static, Result<Vec<RecordBatch>>> {
    let next = move |mut rows: stream::Fuse<Batches>| async move {
        let (mut piece, mut size) = (Vec::new(), 0);
        while size <= bytes
            && let Some(batch) = rows.try_next().await?
        {
            size += bytes_of(&batch);
            piece.push(batch);
        }
        Ok((!piece.is_empty()).then_some((piece, rows)))
    };
    stream::try_unfold(rows.fuse(), next).boxed()
}

fn sorted_piece(batches: Vec<RecordBatch>, keys: &Keys) -> Result<Keyed> {
    let piece = keys.attach(concat_batches(&batches[0].schema(), &batches)?)?;
    drop(batches);
    let rows = UInt32Array::from_iter_values(
        Ranking::of(std::slice::from_ref(&piece)).from(0).map(|(_, row)| row as u32),
    );
    Ok(Keyed {
        batch: take_record_batch(&piece.batch, &rows)?,
        keys: take(&piece.keys, &rows, None)?.as_binary().clone(),
    })
}

impl Held {
    async fn into_sorted(self) -> Batches {
        let (order, Self { batches, bytes, memory }) =
            pool::run(move || (Ranking::of(&self.batches), self)).await;
        let (rows, step) = (order.rows(), batch_rows(bytes as usize, order.rows()));
        let shared = Arc::new((order, Vec::from_iter(batches.into_iter().map(|held| held.batch)), memory));
        let gather = move |start: usize| {
            let shared = shared.clone();
            pool::run(move || {
                let (order, batches, _) = &*shared;
                let picks = Vec::from_iter(order.from(start).take(step));
                Ok(arrow::compute::interleave_record_batch(&Vec::from_iter(batches), &picks)?)
            })
        };
        stream::iter((0..rows).step_by(step)).map(gather).buffered(2 * pool::threads()).boxed()
    }
}

async fn spill(mut rows: Batches, memory: &Memory) -> Result<File> {
    let first = rows.try_next().await?.ok_or_else(|| Error::Internal("a run to spill is empty".into()))?;
    let mut writer =
        StreamWriter::try_new(BufWriter::new(memory.spill_file()?), &first.schema()).map_err(spill_error)?;
    let mut next = Some(first);
    while let Some(batch) = next {
        let writing = tokio::task::spawn_blocking(move || writer.write(&batch).map(|()| writer));
        next = rows.try_next().await?;
        writer = writing.await?.map_err(spill_error)?;
    }
    let mut file =
        writer.into_inner().map_err(spill_error)?.into_inner().map_err(|error| error.into_error())?;
    file.rewind()?;
    Ok(file)
}

fn read_back(file: File) -> Result<Batches> {
    let batches = StreamReader::try_new_buffered(file, None).map_err(spill_error)?;
    Ok(pool::stream(batches)
        .map(|batch: std::result::Result<RecordBatch, _>| batch.map_err(spill_error))
        .boxed())
}

fn spill_error(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, cause) => Error::Spill(cause),
        other => other.into(),
    }
}
