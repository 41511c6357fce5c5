//! Rewrites the files of one partition into fewer, without a query engine.
//!
//! Input row groups that are large enough are copied, and the others are packed together and
//! merged. Several output row groups are built at once, each column on its own thread, so even a
//! single output file keeps every core busy.

mod build;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bergsql_storage::Storage;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parquet::file::metadata::PageIndexPolicy;

use crate::format::Format;
use crate::read::{Input, SMALL_FILE_BYTES, Source};
use crate::write::{Destination, Series, WrittenFile};
use crate::{Budget, Result, pool};

/// The footers of the inputs are in memory while their row group is built.
const FOOTER_BYTES_PER_LEAF: u64 = 512;

/// A small table still gets this many row groups, so that engines can scan it on several cores,
/// as long as each has enough rows to compress well.
const MIN_ROW_GROUPS: u64 = 4;
const MIN_ROW_GROUP_ROWS: u64 = 1 << 17;

/// Running totals, for progress and EXPLAIN ANALYZE.
#[derive(Debug, Default)]
pub struct Tally {
    pub input_bytes: Arc<AtomicU64>,
    pub copied_chunks: AtomicU64,
    pub merged_chunks: AtomicU64,
    pub reencoded_chunks: AtomicU64,
}

/// The new files, and the rows that they hold when they are put end to end: the live ones of each span.
pub struct Compacted {
    pub files: Vec<WrittenFile>,
    pub spans: Vec<Span>,
}

/// Positions in one input.
#[derive(Debug, Clone)]
pub struct Span {
    pub input: Arc<Input>,
    pub positions: Range<u64>,
}

#[derive(Clone)]
pub struct Compactor {
    pub format: Arc<Format>,
    pub storage: Arc<dyn Storage>,
    /// For the row groups under construction.
    pub budget: Budget,
    pub tally: Arc<Tally>,
    /// The rows of all the partitions that are being rewritten.
    pub total_rows: u64,
}

/// Some rows of an input file.
enum Part {
    /// A small file, not opened until its turn so that it is read in one request.
    File(Arc<Input>),
    RowGroup(Arc<Source>, usize),
}

impl Part {
    fn span(&self) -> Span {
        match self {
            Self::File(input) => Span { input: input.clone(), positions: 0..input.rows },
            Self::RowGroup(source, index) => {
                Span { input: source.input.clone(), positions: source.positions(*index) }
            }
        }
    }
}

/// The inputs of one output row group. Only live rows count, and their share of the bytes.
#[derive(Default)]
struct Pack {
    parts: Vec<Part>,
    rows: u64,
    bytes: u64,
    /// What is read, deleted rows included.
    stored_bytes: u64,
}

impl Compactor {
    /// Writes the live rows of `inputs` to new files at `destination`.
    pub async fn rewrite(self, inputs: Vec<Arc<Input>>, destination: Destination) -> Result<Compacted> {
        let total: u64 = inputs.iter().map(|input| share(input.size, input.live_rows(), input.rows)).sum();
        let mut spans = Vec::new();
        // Columns are built side by side, so a pack keeps at least two threads busy.
        let (sender, mut building) = tokio::sync::mpsc::channel(pool::threads().div_ceil(2));
        let mut series = Series::new(self.format.clone(), destination);
        let start = async {
            // Moved in, so that the writer sees the channel close when the last pack has started.
            let sender = sender;
            let mut packs = std::pin::pin!(self.packs(inputs));
            while let Some(pack) = packs.try_next().await? {
                let Ok(slot) = sender.reserve().await else { break };
                let footers = (pack.parts.len() * self.format.leaves.len()) as u64 * FOOTER_BYTES_PER_LEAF;
                let memory = self.budget.reserve(pack.stored_bytes + pack.bytes + footers).await;
                spans.extend(pack.parts.iter().map(Part::span));
                slot.send((pack.bytes, memory, pool::spawn(build::row_groups(self.clone(), pack))));
            }
            Ok(())
        };
        let write = async {
            let (mut taken, mut written) = (0, 0);
            while let Some((input_bytes, _memory, built)) = building.recv().await {
                let row_groups = built.await??;
                let mut in_hand: u64 = row_groups.iter().map(|row_group| row_group.bytes()).sum();
                (taken, written) = (taken + input_bytes, written + in_hand);
                // What is still to be read is expected to shrink as much as the rest has.
                let unread = total.saturating_sub(taken) as f64 * written as f64 / taken.max(1) as f64;
                for row_group in row_groups {
                    in_hand -= row_group.bytes();
                    series.append(row_group, Some(in_hand + unread as u64)).await?;
                }
                self.tally.input_bytes.fetch_add(input_bytes, Ordering::Relaxed);
            }
            Result::<()>::Ok(())
        };
        futures::try_join!(start, write)?;
        Ok(Compacted { files: series.finish().await?, spans })
    }

    fn packs(&self, inputs: Vec<Arc<Input>>) -> impl Stream<Item = Result<Pack>> + Send + use<> {
        let (this, format) = (self.clone(), self.format.clone());
        let most =
            self.total_rows.div_ceil(MIN_ROW_GROUPS).max(MIN_ROW_GROUP_ROWS).min(format.row_group_rows);
        let rows: u64 = inputs.iter().map(|input| input.live_rows()).sum();
        let even_share = rows.div_ceil(rows.div_ceil(most).max(1));
        let at_once = inputs.first().map_or(1, |input| input.location.reads_at_once());
        let parts = stream::iter(inputs).map(move |input| this.clone().parts(input)).buffered(at_once);
        let mut open = Pack::default();
        let ended = parts.map_ok(Some).chain(stream::iter([Ok(None)]));
        let packed = ended.map_ok(move |parts: Option<Vec<Pack>>| {
            let full = match parts {
                Some(parts) => {
                    parts.into_iter().filter_map(|part| open.add(part, even_share, &format)).collect()
                }
                None => Vec::from_iter((!open.parts.is_empty()).then(|| std::mem::take(&mut open))),
            };
            stream::iter(full.into_iter().map(Ok))
        });
        packed.try_flatten()
    }

    /// One pack for each part of a file.
    async fn parts(self, input: Arc<Input>) -> Result<Vec<Pack>> {
        let pack = |part, rows, all_rows, stored_bytes| Pack {
            parts: vec![part],
            rows,
            bytes: share(stored_bytes, rows, all_rows),
            stored_bytes,
        };
        let (rows, all_rows, bytes) = (input.live_rows(), input.rows, input.size);
        if rows == 0 && all_rows > 0 {
            return Ok(Vec::new());
        }
        if bytes <= SMALL_FILE_BYTES && !stands_alone(&self.format, rows, bytes) {
            return Ok(vec![pack(Part::File(input), rows, all_rows, bytes)]);
        }
        let source = Arc::new(Source::open_with(self.storage, input, PageIndexPolicy::Optional).await?);
        let part = |index| {
            let (rows, stored_bytes) = (source.live_rows_in(index), source.bytes_in(index).min(bytes));
            pack(Part::RowGroup(source.clone(), index), rows, source.rows_in(index), stored_bytes)
        };
        Ok((0..source.row_groups()).map(part).filter(|pack| pack.rows > 0).collect())
    }
}

fn share(bytes: u64, rows: u64, all_rows: u64) -> u64 {
    (u128::from(bytes) * u128::from(rows) / u128::from(all_rows.max(1))) as u64
}

fn stands_alone(format: &Format, rows: u64, bytes: u64) -> bool {
    format.is_worth_copying(rows, bytes) || format.is_oversized(rows, bytes)
}

impl Pack {
    /// Takes in `part`, and returns a pack if one is complete. `aim` is a number of rows.
    fn add(&mut self, mut part: Pack, aim: u64, format: &Format) -> Option<Pack> {
        if stands_alone(format, part.rows, part.bytes) {
            return Some(part);
        }
        let fits = self.rows + part.rows <= format.row_group_rows
            && self.stored_bytes + part.stored_bytes <= format.row_group_bytes;
        if (!fits || self.rows >= aim.max(1)) && !self.parts.is_empty() {
            return Some(std::mem::replace(self, part));
        }
        self.parts.append(&mut part.parts);
        self.stored_bytes += part.stored_bytes;
        (self.rows, self.bytes) = (self.rows + part.rows, self.bytes + part.bytes);
        None
    }
}
