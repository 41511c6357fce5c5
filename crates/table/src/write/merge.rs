//! Merges sorted runs.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bergsql_datafile::pool;
use futures::{StreamExt, TryStreamExt, stream};

use super::keys::{Head, Keyed, Keys, head};
use crate::rows::Batches;
use crate::{Error, Result};

const BATCH_ROWS: usize = 16_384;
/// One batch of every spilled run is in memory during a merge.
const BATCH_BYTES: usize = 2 << 20;
const OPENED_AT_ONCE: usize = 16;

/// How many rows go in a sorted batch, if so many `rows` take so many `bytes`.
pub(super) fn batch_rows(bytes: usize, rows: usize) -> usize {
    (BATCH_BYTES * rows / bytes.max(1)).clamp(1, BATCH_ROWS)
}

struct Cursor {
    rest: Batches,
    current: Keyed,
    row: usize,
    /// Where `current` is among the sources of the batch being picked.
    source: Option<usize>,
    rows_per_batch: usize,
}

struct Merge {
    keys: Arc<Keys>,
    cursors: Vec<Cursor>,
    /// The head of each cursor's key, and its position. The least is first.
    heap: Vec<(Head, usize)>,
}

/// Fails with [`Error::Unsorted`] if a run is not in order.
pub(super) fn merge(runs: Vec<Batches>, keys: Arc<Keys>) -> Batches {
    let picked = async move {
        let open = |mut rest: Batches| {
            let keys = keys.clone();
            async move {
                Result::<_>::Ok(
                    next_of(&mut rest, keys, Vec::new()).await?.map(|current| Cursor::new(rest, current)),
                )
            }
        };
        let cursors: Vec<Option<Cursor>> =
            stream::iter(runs).map(open).buffered(OPENED_AT_ONCE).boxed().try_collect().await?;
        let mut merge = Merge { keys, cursors: cursors.into_iter().flatten().collect(), heap: Vec::new() };
        merge.heap =
            merge.cursors.iter().enumerate().map(|(index, cursor)| (head(cursor.key()), index)).collect();
        (0..merge.heap.len()).rev().for_each(|at| merge.sink(at));
        Ok(stream::try_unfold(merge, |mut merge| async move {
            Result::<_>::Ok(merge.pick().await?.map(|picked| (picked, merge)))
        }))
    };
    let gather = |(sources, picks): (Vec<RecordBatch>, Vec<(usize, usize)>)| {
        pool::run(move || Ok(arrow::compute::interleave_record_batch(&Vec::from_iter(&sources), &picks)?))
    };
    futures::TryFutureExt::try_flatten_stream(Box::pin(picked) as futures::future::BoxFuture<_>)
        .map_ok(gather)
        .try_buffered(pool::threads())
        .boxed()
}

/// The run's next batch, whose keys must go on from `last`.
async fn next_of(run: &mut Batches, keys: Arc<Keys>, last: Vec<u8>) -> Result<Option<Keyed>> {
    let Some(batch) = run.try_next().await? else { return Ok(None) };
    let keyed = keys.attach(batch)?;
    let in_order = std::iter::once(&last[..]).chain(keyed.all_keys()).is_sorted();
    if in_order { Ok(Some(keyed)) } else { Err(Error::Unsorted) }
}

impl Cursor {
    fn new(rest: Batches, current: Keyed) -> Self {
        Self {
            rows_per_batch: batch_rows(current.bytes(), current.batch.num_rows()),
            rest,
            current,
            row: 0,
            source: None,
        }
    }

    fn key(&self) -> &[u8] {
        self.current.key(self.row)
    }
}

impl Merge {
    fn sink(&mut self, mut at: usize) {
        let Self { cursors, heap, .. } = self;
        let is_less = |a: &(Head, usize), b: &(Head, usize)| {
            a.0.cmp(&b.0).then_with(|| cursors[a.1].key().cmp(cursors[b.1].key())).is_lt()
        };
        while 2 * at + 1 < heap.len() {
            let left = 2 * at + 1;
            let child =
                left + usize::from(heap.get(left + 1).is_some_and(|right| is_less(right, &heap[left])));
            if !is_less(&heap[child], &heap[at]) {
                break;
            }
            heap.swap(at, child);
            at = child;
        }
    }

    /// The batches that the next rows come from, and the batch and row of each.
    async fn pick(&mut self) -> Result<Option<(Vec<RecordBatch>, Vec<(usize, usize)>)>> {
        let (mut sources, mut picks, mut limit) = (Vec::new(), Vec::new(), BATCH_ROWS);
        self.cursors.iter_mut().for_each(|cursor| cursor.source = None);
        while let Some(&(_, least)) = self.heap.first().filter(|_| picks.len() < limit) {
            let cursor = &mut self.cursors[least];
            let source = *cursor.source.get_or_insert_with(|| {
                limit = limit.min(cursor.rows_per_batch);
                sources.push(cursor.current.batch.clone());
                sources.len() - 1
            });
            picks.push((source, cursor.row));
            if cursor.row + 1 < cursor.current.batch.num_rows() {
                cursor.row += 1;
                self.heap[0].0 = head(cursor.key());
            } else {
                let last = cursor.key().to_vec();
                let mut rest = std::mem::replace(&mut cursor.rest, stream::empty().boxed());
                match next_of(&mut rest, self.keys.clone(), last).await? {
                    Some(next) => {
                        *cursor = Cursor::new(rest, next);
                        self.heap[0].0 = head(cursor.key());
                    }
                    None => drop(self.heap.swap_remove(0)),
                }
            }
            self.sink(0);
        }
        Ok((!picks.is_empty()).then_some((sources, picks)))
    }
}
