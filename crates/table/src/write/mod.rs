//! Rows come in, in any order; data files go out, cut by partition and in the order that is wanted.

mod curve;
mod keys;
mod merge;
mod order;
mod partitions;
mod rank;
mod sort;

use std::sync::Arc;

use arrow::array::RecordBatch;
use bergsql_datafile::compact::{Compacted, Compactor, Span, Tally};
use bergsql_datafile::read::{Input, to_storage};
use bergsql_datafile::write::{Destination, WrittenFile};
use bergsql_datafile::{Format, SizeRange, pool, reserved};
use futures::{Stream, StreamExt, TryStreamExt};
use iceberg::spec::Schema;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub(crate) use order::Run;
pub use order::{Clustering, SortKey};

use crate::manifest::{Content, DataFile};
use crate::partition::{Partition, Partitioning};
use crate::rows::Batches;
use crate::{Error, Result, Staging, Table};
use curve::Curve;
use keys::Keys;

const TARGET_FILE_BYTES: u64 = 512 << 20;
/// Partitions that are finished at the same time, for each thread. Most of that is waiting for a sync.
pub(crate) const PARTITIONS_PER_THREAD: usize = 4;
/// What a sorted file holds in memory while it is merged, beside its row group.
const DECODER_BYTES: u64 = 4 << 20;

/// A data file that is written and not yet committed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NewFile {
    pub written: WrittenFile,
    pub(crate) spec_id: i32,
    pub(crate) partition: Partition,
    pub(crate) sort_order_id: Option<i64>,
}

impl From<NewFile> for DataFile {
    fn from(NewFile { written, spec_id, partition, sort_order_id }: NewFile) -> Self {
        Self { sort_order_id, ..Self::new(Content::Data, written, spec_id, partition) }
    }
}

/// Where and how new data files are written.
#[derive(Debug, Clone)]
pub struct Target {
    pub table: Table,
    pub format: Arc<Format>,
    pub partitioning: Arc<Partitioning>,
    pub staging: Arc<Staging>,
    /// The table's sort order, unless it is changed.
    pub clustering: Option<Clustering>,
}

impl Table {
    pub fn target_file_size(&self) -> Result<u64> {
        let athena = self.properties().positive("write_target_data_file_size_bytes")?;
        Ok(self
            .properties()
            .positive("write.target-file-size-bytes")?
            .or(athena)
            .unwrap_or(TARGET_FILE_BYTES))
    }

    pub(crate) fn format(&self, sizes: SizeRange, keeps_lineage: bool) -> Result<Format> {
        let (schema, stated) = (self.metadata().current_schema(), self.properties());
        stated.parse("write.format.default", "parquet, the one format supported", |name| {
            (name == "parquet").then_some(())
        })?;
        self.refuse_opaque(schema.as_struct().fields(), |_| true)?;
        let lineage = reserved::lineage().into_iter().filter(|_| keeps_lineage && self.is_v3());
        let schema = Schema::builder()
            .with_fields(schema.as_struct().fields().iter().cloned().chain(lineage))
            .build()?;
        Ok(Format::new(&schema, self.metadata().default_sort_order(), stated, sizes)?)
    }

    /// With `keeps_lineage`, files of a version 3 table have the lineage columns after their own.
    pub fn target(&self, sizes: SizeRange, keeps_lineage: bool) -> Result<Target> {
        self.check_supported()?;
        Ok(Target {
            table: self.clone(),
            format: Arc::new(self.format(sizes, keeps_lineage)?),
            partitioning: Arc::new(Partitioning::current(self.metadata())?),
            staging: self.staging(),
            clustering: Clustering::of(self.metadata()),
        })
    }

    /// Of small ones. On a store each spends most of its time waiting.
    pub(crate) fn partitions_at_once(&self) -> usize {
        (PARTITIONS_PER_THREAD * pool::threads()).max(self.state.data_folder().reads_at_once() / 2)
    }

    pub(crate) fn destination(
        &self,
        partitioning: &Partitioning,
        partition: &Partition,
        staging: &Arc<Staging>,
        prefix: &str,
    ) -> Destination {
        self.destination_in(partitioning.folders(partition), staging, prefix)
    }

    pub(crate) fn destination_in(
        &self,
        partition: impl Iterator<Item = String>,
        staging: &Arc<Staging>,
        prefix: &str,
    ) -> Destination {
        let is = |key, default| self.properties().flag(key).ok().flatten().unwrap_or(default);
        let (root, is_spread) = (self.state.data_folder(), is("write.object-storage.enabled", false));
        // Tables that spread their files over one data path are told apart by the ends of their locations.
        let location = self.state.location();
        let own =
            location.bare_path().trim_end_matches('/').rsplit('/').take(2).filter(|name| !name.is_empty());
        let own = own.filter(|_| is_spread && !root.is_inside(&location)).map(String::from).collect_vec();
        let partition =
            partition.filter(|_| !is_spread || is("write.object-storage.partitioned-paths", true));
        let folders: String = own.into_iter().rev().chain(partition).map(|folder| folder + "/").collect();
        // Without partition folders, the random part ends in the file's name.
        let joint = match is_spread {
            true if folders.is_empty() && !is("write.object-storage.partitioned-paths", true) => "-",
            true => "/",
            false => "",
        };
        let path = [joint, &folders, prefix].concat();
        Destination { storage: staging.clone(), root, is_spread, prefix: path }
    }
}

impl Target {
    /// The batches have the SQL types of the format's fields.
    pub async fn write(
        &self,
        rows: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<Vec<NewFile>> {
        let fields = self.format.fields();
        let stored = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).map(move |batch| {
            let batch = batch?;
            let columns = fields.iter().zip(batch.columns());
            let columns: Vec<_> = columns
                .map(|(field, array)| to_storage(array, field).map(|array| (&field.name, array, true)))
                .try_collect()?;
            Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
        });
        self.sort_and_write(stored.boxed(), Vec::new(), None).await
    }

    /// `total_rows` are those of all the partitions that it will be used for.
    pub(crate) fn compactor(&self, total_rows: u64, tally: Arc<Tally>) -> Compactor {
        let environment = &self.table.environment;
        Compactor {
            format: self.format.clone(),
            storage: self.table.state.storage.clone(),
            budget: environment.memory.row_groups.clone(),
            tally,
            total_rows,
        }
    }

    /// Puts the live rows of `inputs`, which are of one partition, end to end without decoding them.
    pub(crate) async fn merge(
        &self,
        compactor: Compactor,
        inputs: Vec<Arc<Input>>,
        partition: &Partition,
        run: Option<Run>,
    ) -> Result<(Vec<NewFile>, Vec<Span>)> {
        let live_rows = inputs.iter().map(|input| input.live_rows()).sum();
        let destination = self.table.destination(
            &self.partitioning,
            partition,
            &self.staging,
            &run.map(Run::prefix).unwrap_or_default(),
        );
        let Compacted { files, spans } = compactor.rewrite(inputs, destination).await?;
        let describe = |written| NewFile {
            written,
            spec_id: self.partitioning.spec_id,
            partition: partition.clone(),
            sort_order_id: None,
        };
        Ok((counted(files.into_iter().map(describe).collect(), live_rows)?, spans))
    }

    /// Writes the live rows of `inputs` again. Each comes with the size of its row groups if it claims to
    /// be in order already, and is then merged with the rest instead of being sorted.
    pub(crate) async fn rewrite(&self, inputs: Vec<(Arc<Input>, Option<u64>)>) -> Result<Vec<NewFile>> {
        let (environment, fields) = (&self.table.environment, self.format.fields());
        let live_rows = inputs.iter().map(|(input, _)| input.live_rows()).sum();
        let curve = match &self.clustering {
            Some(Clustering::ZOrder(ids)) => Some(
                Curve::fit(&self.table, ids, inputs.iter().map(|(input, _)| input.clone()).collect()).await?,
            ),
            _ => None,
        };
        let (mut unsorted, mut sorted, mut reserved) = (Vec::new(), Vec::new(), Vec::new());
        let mut room = environment.memory.spillable.bytes() / 2;
        for (input, row_group_bytes) in inputs {
            let bytes = row_group_bytes
                .map(|bytes| bytes + (8 * bytes).min(DECODER_BYTES))
                .filter(|bytes| *bytes <= room);
            match bytes.zip(bytes.and_then(|bytes| environment.memory.spillable.try_reserve(bytes))) {
                Some((bytes, reservation)) => {
                    room -= bytes;
                    reserved.push(reservation);
                    sorted.push(self.table.rows(input, &fields));
                }
                None => unsorted.push(input),
            }
        }
        counted(
            self.sort_and_write(self.table.mixed_rows(unsorted, &fields), sorted, curve).await?,
            live_rows,
        )
    }

    async fn sort_and_write(
        &self,
        unsorted: Batches,
        sorted: Vec<Batches>,
        curve: Option<Curve>,
    ) -> Result<Vec<NewFile>> {
        let rows = match Keys::new(self, curve)? {
            Some(keys) => {
                sort::sort(unsorted, sorted, Arc::new(keys), &self.table.environment.memory).await?
            }
            None => unsorted,
        };
        // In a task of its own, so that the next rows are made while the writer waits for its encoders.
        let (sender, mut receiver) = tokio::sync::mpsc::channel(2 * pool::threads());
        let feeding = pool::spawn(async move {
            let mut rows = rows;
            while let Some(batch) = rows.try_next().await? {
                if sender.send(batch).await.is_err() {
                    break;
                }
            }
            Ok::<_, Error>(())
        });
        let mut writer = partitions::Writer::new(self);
        while let Some(batch) = receiver.recv().await {
            writer.write(&batch).await?;
        }
        feeding.await??;
        writer.finish().await
    }
}

/// No rewrite reaches a commit without passing this.
fn counted(files: Vec<NewFile>, live_rows: u64) -> Result<Vec<NewFile>> {
    match files.iter().map(|file| file.written.rows).sum::<u64>() {
        written if written == live_rows => Ok(files),
        written => Err(Error::Internal(format!("the rewrite read {live_rows} rows and wrote {written}"))),
    }
}
