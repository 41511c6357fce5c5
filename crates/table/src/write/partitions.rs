//! Takes rows that are sorted by partition. Only one partition is open at a time, so memory does not
//! grow with their number.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use bergsql_datafile::pool;
use bergsql_datafile::write::{RowEncoder, Series};
use tokio_util::task::AbortOnDropHandle;

use super::{NewFile, PARTITIONS_PER_THREAD, Run, Target};
use crate::Result;
use crate::partition::Partition;

const SMALL_PARTITIONS_BYTES: usize = 64 << 20;

pub(super) struct Writer<'a> {
    target: &'a Target,
    prefix: String,
    open: Option<OpenPartition>,
    /// Each with the bytes of its rows.
    finishing: VecDeque<(usize, AbortOnDropHandle<Result<Vec<NewFile>>>)>,
    files: Vec<NewFile>,
}

struct OpenPartition {
    partition: Partition,
    encoder: RowEncoder,
    series: Series,
    bytes: usize,
}

impl<'a> Writer<'a> {
    pub fn new(target: &'a Target) -> Self {
        let prefix =
            target.clustering.as_ref().map(|clustering| Run::new(clustering).prefix()).unwrap_or_default();
        Self { target, prefix, open: None, finishing: VecDeque::new(), files: Vec::new() }
    }

    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let Target { table, format, partitioning, staging, .. } = self.target;
        let row_bytes = batch.get_array_memory_size() / batch.num_rows().max(1);
        for (partition, run) in partitioning.runs(batch)? {
            if let Some(finished) = self.open.take_if(|open| open.partition != partition) {
                self.finish_in_background(finished).await?;
            }
            let open = self.open.get_or_insert_with(|| OpenPartition {
                encoder: RowEncoder::new(format.clone()),
                series: Series::new(
                    format.clone(),
                    table.destination(partitioning, &partition, staging, &self.prefix),
                ),
                partition,
                bytes: 0,
            });
            open.bytes += row_bytes * run.len();
            for row_group in open.encoder.push(&batch.slice(run.start, run.len())).await? {
                open.series.append(row_group, None).await?;
            }
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<NewFile>> {
        if let Some(open) = self.open.take() {
            self.finish_in_background(open).await?;
        }
        for (_, finishing) in self.finishing {
            self.files.extend(finishing.await??);
        }
        Ok(self.files)
    }

    async fn finish_in_background(
        &mut self,
        OpenPartition { partition, encoder, mut series, bytes }: OpenPartition,
    ) -> Result<()> {
        let is_full = |finishing: &VecDeque<(usize, _)>| match finishing.iter().map(|(bytes, _)| bytes).sum()
        {
            0..SMALL_PARTITIONS_BYTES => finishing.len() >= self.target.table.partitions_at_once(),
            _ => finishing.len() >= PARTITIONS_PER_THREAD * pool::threads(),
        };
        while is_full(&self.finishing)
            && let Some((_, oldest)) = self.finishing.pop_front()
        {
            self.files.extend(oldest.await??);
        }
        let Target { table, partitioning, clustering, .. } = self.target;
        let spec_id = partitioning.spec_id;
        let sort_order_id = clustering.as_ref().and_then(|clustering| clustering.id_in(table.metadata()));
        self.finishing.push_back((
            bytes,
            pool::spawn(async move {
                for row_group in encoder.finish().await? {
                    series.append(row_group, Some(0)).await?;
                }
                let describe =
                    |written| NewFile { written, spec_id, partition: partition.clone(), sort_order_id };
                Ok(series.finish().await?.into_iter().map(describe).collect())
            }),
        ));
        Ok(())
    }
}
