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
use rayon::slice::ParallelSliceMut;

use super::keys::{HEAD_BYTES, Head, Keyed, Keys, bytes_of, head};
use super::merge::{batch_rows, merge};
use crate::rows::Batches;
use crate::{Error, Memory, Result};

/// A sort holds this much even when others have the whole budget, or its runs would be single batches.
const MIN_RUN_BYTES: u64 = 8 << 20;
/// Rows are first sorted in pieces whose columns fit the CPU's cache. Gathering them in their final order
/// then reads each piece from front to back, instead of missing the cache for every value.
const PIECE_BYTES: usize = 8 << 20;
/// The most runs that are open in one merge.
const FAN_IN: usize = 64;

/// The head of a key, and the batch and row that it is of.
type Pointer = (Head, u32, u32);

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
        let bytes = (batch.bytes() + batch.batch.num_rows() * size_of::<Pointer>()) as u64;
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
    let rows =
        UInt32Array::from_iter_values(order(std::slice::from_ref(&piece)).into_iter().map(|(_, _, row)| row));
    Ok(Keyed {
        batch: take_record_batch(&piece.batch, &rows)?,
        keys: take(&piece.keys, &rows, None)?.as_binary().clone(),
    })
}

/// Rows with equal keys stay in the order in which they came.
fn order(batches: &[Keyed]) -> Vec<Pointer> {
    let (mut pointers, mut longest) =
        (Vec::with_capacity(batches.iter().map(|held| held.batch.num_rows()).sum()), 0);
    for (held, batch) in batches.iter().zip(0..) {
        pointers.extend(held.all_keys().zip(0..).map(|(key, row)| {
            longest = key.len().max(longest);
            (head(key), batch, row)
        }));
    }
    let key = |&(_, batch, row): &Pointer| batches[batch as usize].key(row as usize);
    let place = |&([high, low], batch, row): &Pointer| {
        (u128::from(high) << 64 | u128::from(low), u64::from(batch) << 32 | u64::from(row))
    };
    match longest <= HEAD_BYTES {
        true => pointers.par_sort_unstable_by_key(place),
        false => pointers.par_sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| key(a).cmp(key(b))).then_with(|| place(a).cmp(&place(b)))
        }),
    }
    pointers
}

impl Held {
    async fn into_sorted(self) -> Batches {
        let (order, Self { batches, bytes, memory }) = pool::run(move || (order(&self.batches), self)).await;
        let (rows, step) = (order.len(), batch_rows(bytes as usize, order.len()));
        let shared = Arc::new((order, Vec::from_iter(batches.into_iter().map(|held| held.batch)), memory));
        let gather = move |start: usize| {
            let shared = shared.clone();
            pool::run(move || {
                let (order, batches, _) = &*shared;
                let picks = Vec::from_iter(
                    order[start..].iter().take(step).map(|&(_, batch, row)| (batch as usize, row as usize)),
                );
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
