//! An external sort. Rows are held for as long as the shared budget lasts, then sorted and spilled
//! as a run, and at the end the runs are merged.

use std::fs::File;
use std::io::{BufWriter, Seek};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bergsql_datafile::{Reservation, pool};
use futures::{StreamExt, TryStreamExt, stream};
use rayon::slice::ParallelSliceMut;

use super::keys::{HEAD_BYTES, Head, Keyed, Keys, head};
use super::merge::{batch_rows, merge};
use crate::rows::Batches;
use crate::{Error, Memory, Result};

/// A sort holds this much even when others have the whole budget, or its runs would be single batches.
const MIN_RUN_BYTES: u64 = 8 << 20;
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
    let attach = {
        let keys = keys.clone();
        move |batch| {
            let keys = keys.clone();
            pool::run(move || keys.attach(batch))
        }
    };
    let mut keyed = unsorted.map_ok(attach).try_buffered(pool::threads()).boxed();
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

impl Held {
    /// Rows with equal keys stay in the order in which they came.
    fn order(&self) -> Vec<Pointer> {
        let (mut pointers, mut longest) =
            (Vec::with_capacity(self.batches.iter().map(|held| held.batch.num_rows()).sum()), 0);
        for (held, batch) in self.batches.iter().zip(0..) {
            pointers.extend(held.keys.iter().zip(0..).map(|(key, row)| {
                longest = key.data().len().max(longest);
                (head(key.data()), batch, row)
            }));
        }
        let key = |&(_, batch, row): &Pointer| self.batches[batch as usize].key(row as usize);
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

    async fn into_sorted(self) -> Batches {
        let (order, Self { batches, bytes, memory }) = pool::run(move || (self.order(), self)).await;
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
