//! Turns rows into data files, one partition after another.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bergsql_datafile::read::to_storage;
use bergsql_datafile::write::{Destination, RowEncoder, Series, WrittenFile};
use bergsql_datafile::{Format, SizeRange, pool, value};
use iceberg::spec::SchemaRef;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use crate::manifest::{Content, DataFile, Entry, Metrics, Status};
use crate::partition::{Partition, Partitioning};
use crate::{Result, Staging, Table};

const TARGET_FILE_BYTES: u64 = 512 << 20;
/// Partitions that are finished at the same time, for each thread. Most of that is waiting for a sync.
pub(crate) const PARTITIONS_PER_THREAD: usize = 4;

/// A data file that is written and not yet committed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NewFile {
    pub written: WrittenFile,
    pub(crate) spec_id: i32,
    pub(crate) partition: Partition,
    pub(crate) sort_order_id: Option<i64>,
}

impl NewFile {
    pub(crate) fn into_entry(self, snapshot_id: i64, sequence_number: Option<i64>) -> Entry {
        let file = DataFile {
            content: Content::Data,
            location: self.written.location,
            format: "PARQUET".into(),
            spec_id: self.spec_id,
            partition: self.partition,
            rows: self.written.rows,
            size: self.written.size,
            metrics: Metrics::new(&self.written.columns),
            key_metadata: None,
            split_offsets: Some(self.written.split_offsets),
            equality_ids: None,
            sort_order_id: self.sort_order_id,
        };
        Entry {
            status: Status::Added,
            snapshot_id,
            sequence_number,
            file_sequence_number: None,
            file: Arc::new(file),
        }
    }
}

/// Where and how a statement's new files are written.
#[derive(Debug)]
pub struct Target {
    pub format: Arc<Format>,
    pub partitioning: Partitioning,
    pub staging: Arc<Staging>,
    schema: SchemaRef,
    sort_order_id: i64,
    folder: bergsql_storage::Location,
}

impl Table {
    pub fn target_file_size(&self) -> Result<u64> {
        Ok(self.properties().positive("write.target-file-size-bytes")?.unwrap_or(TARGET_FILE_BYTES))
    }

    pub fn target(&self, sizes: SizeRange) -> Result<Arc<Target>> {
        self.check_supported()?;
        Ok(Arc::new(Target {
            format: Arc::new(Format::new(self.metadata(), sizes)?),
            partitioning: Partitioning::current(self.metadata())?,
            staging: Staging::new(&self.environment),
            schema: self.metadata().current_schema().clone(),
            sort_order_id: self.metadata().default_sort_order_id(),
            folder: self.state.data_folder(),
        }))
    }
}

impl Target {
    pub(crate) fn destination(&self, partition: &Partition) -> Destination {
        let folder =
            self.partitioning.folders(partition).fold(self.folder.clone(), |folder, name| folder.join(&name));
        Destination { storage: self.staging.clone(), folder }
    }

    pub(crate) fn describe(
        &self,
        files: Vec<WrittenFile>,
        partition: &Partition,
        sorted: bool,
    ) -> Vec<NewFile> {
        let (spec_id, sort_order_id) = (self.partitioning.spec_id, sorted.then_some(self.sort_order_id));
        files
            .into_iter()
            .map(|written| NewFile { written, spec_id, partition: partition.clone(), sort_order_id })
            .collect()
    }
}

/// Takes rows that are sorted by partition and then by the table's sort order. Only one partition
/// is open at a time, so memory does not grow with their number.
pub struct RowWriter {
    target: Arc<Target>,
    open: Option<OpenPartition>,
    finishing: VecDeque<AbortOnDropHandle<Result<Vec<NewFile>>>>,
    files: Vec<NewFile>,
}

struct OpenPartition {
    partition: Partition,
    encoder: RowEncoder,
    series: Series,
}

impl RowWriter {
    pub fn new(target: Arc<Target>) -> Self {
        Self { target, open: None, finishing: VecDeque::new(), files: Vec::new() }
    }

    /// `batch` has the SQL types of the table's columns.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let fields = self.target.schema.as_struct().fields().iter().zip(batch.columns());
        let columns: Vec<_> = fields
            .map(|(field, array)| to_storage(array, field).map(|array| (&field.name, array)))
            .try_collect()?;
        let batch = RecordBatch::try_from_iter(columns)?;
        let values = self.target.partitioning.values(&batch)?;
        let runs = match values.is_empty() {
            true => std::iter::once(0..batch.num_rows()).collect(),
            false => arrow::compute::partition(&values)?.ranges(),
        };
        for run in runs {
            let fields = self.target.partitioning.fields.iter().zip(&values);
            let value = |(field, array): (&crate::partition::Field, _)| {
                value::canonical(&field.kind, &value::from_array(array, run.start)?)
            };
            let partition: Partition = fields.map(|(field, array)| value((field, &**array))).collect();
            if let Some(finished) = self.open.take_if(|open| open.partition != partition) {
                self.finish_in_background(finished).await?;
            }
            let format = &self.target.format;
            let open = self.open.get_or_insert_with(|| OpenPartition {
                encoder: RowEncoder::new(format.clone()),
                series: Series::new(format.clone(), self.target.destination(&partition)),
                partition,
            });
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
        for finishing in self.finishing {
            self.files.extend(finishing.await??);
        }
        Ok(self.files)
    }

    async fn finish_in_background(&mut self, mut open: OpenPartition) -> Result<()> {
        if self.finishing.len() >= PARTITIONS_PER_THREAD * pool::threads()
            && let Some(oldest) = self.finishing.pop_front()
        {
            self.files.extend(oldest.await??);
        }
        let target = self.target.clone();
        self.finishing.push_back(pool::spawn(async move {
            for row_group in open.encoder.finish().await? {
                open.series.append(row_group, Some(0)).await?;
            }
            Ok(target.describe(open.series.finish().await?, &open.partition, true))
        }));
        Ok(())
    }
}
