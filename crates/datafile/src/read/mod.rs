//! Reads Parquet files by field id, whatever their columns were called when they were written.

mod conform;
mod input;
mod layout;
mod name_mapping;
mod source;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::FilterBuilder;
use arrow::datatypes::{Field, Schema, SchemaRef};
use iceberg::spec::NestedFieldRef;
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

pub use conform::to_storage;
pub use input::{Input, Lineage};
pub(crate) use layout::{matching_leaves, to_iceberg};
pub use source::{ColumnStatistics, Source};
pub(crate) use source::{Fetched, SMALL_FILE_BYTES};

use crate::schema::{Form, arrow_type};
use crate::{Error, Result};
use conform::Origin;

const BATCH_ROWS: usize = 8192;
/// Batches of very wide rows are made shorter to stay near this size.
const BATCH_BYTES: usize = 16 << 20;

impl Source {
    /// The live rows of one row group. `fields` may be [reserved](crate::reserved) ones.
    pub async fn read(
        &self,
        row_group: usize,
        fields: &[NestedFieldRef],
        form: Form,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let roots: Vec<usize> = fields.iter().filter_map(|field| self.root_of(field.id)).collect();
        let schema = self.footer.file_metadata().schema_descr();
        let leaves =
            (0..schema.num_columns()).filter(|&leaf| roots.contains(&schema.get_column_root_idx(leaf)));
        let fetched = self.fetch(leaves.map(|leaf| self.chunk_range(row_group, leaf)).try_collect()?).await?;
        self.decode(fetched, row_group, fields, form)
    }

    pub fn stored_schema(&self) -> Result<SchemaRef> {
        Ok(self.arrow_footer()?.schema().clone())
    }

    /// All rows and columns of one row group.
    pub async fn read_stored(
        &self,
        row_group: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let leaves = 0..self.footer.file_metadata().schema_descr().num_columns();
        let fetched = self.fetch(leaves.map(|leaf| self.chunk_range(row_group, leaf)).try_collect()?).await?;
        let (mut reader, input) =
            (self.reader(fetched, row_group, ProjectionMask::all())?, self.input.clone());
        Ok(std::iter::from_fn(move || guarded(&input, || reader.next().transpose()).transpose()))
    }

    fn reader(
        &self,
        fetched: Fetched,
        row_group: usize,
        columns: ProjectionMask,
    ) -> Result<ParquetRecordBatchReader> {
        let group = self.footer.row_group(row_group);
        let row_bytes = (group.total_byte_size() / group.num_rows().max(1)).max(1) as usize;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, self.arrow_footer()?)
            .with_row_groups(vec![row_group])
            .with_projection(columns)
            .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS));
        guarded(&self.input, || builder.build())
    }

    pub(crate) fn decode(
        &self,
        fetched: Fetched,
        row_group: usize,
        fields: &[NestedFieldRef],
        form: Form,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let roots: Vec<Option<usize>> = fields.iter().map(|field| self.root_of(field.id)).collect();
        let selected: Vec<usize> = roots.iter().flatten().copied().sorted().dedup().collect();
        let columns =
            ProjectionMask::roots(self.footer.file_metadata().schema_descr(), selected.iter().copied());
        let (mut reader, input, fields) =
            (self.reader(fetched, row_group, columns)?, self.input.clone(), fields.to_vec());

        let schema = fields
            .iter()
            .map(|field| Field::new(&field.name, arrow_type(&field.field_type, form), !field.required));
        let schema = std::sync::Arc::new(Schema::new(schema.collect::<Vec<_>>()));
        let mut unread = self.positions(row_group);
        let mut next = move || loop {
            let stored = guarded(&input, || reader.next().transpose())?;
            let positions =
                unread.start..unread.start + stored.as_ref().map_or(0, |stored| stored.num_rows() as u64);
            let stored = match stored {
                Some(stored) if positions.end <= unread.end => stored,
                None if unread.is_empty() => return Ok(None),
                _ => {
                    return Err(Error::damaged(
                        &input.location,
                        "a row group has another number of rows than its footer says",
                    ));
                }
            };
            unread.start = positions.end;
            // Deleted rows go first: the schema may have become too strict for them.
            let mask = input.live_mask(positions.clone());
            let live = mask.map(|mask| FilterBuilder::new(&BooleanArray::new(mask, None)).optimize().build());
            let rows = live.as_ref().map_or(stored.num_rows(), |live| live.count());
            if rows == 0 {
                continue;
            }
            let column = |(field, root): (&NestedFieldRef, &Option<usize>)| {
                let array =
                    root.and_then(|root| selected.binary_search(&root).ok()).map(|at| stored.column(at));
                let array = input.reserved_column(field.id, array, positions.clone()).or(array.cloned());
                let array =
                    array.map(|array| live.as_ref().map_or(Ok(array.clone()), |live| live.filter(&array)));
                conform::field(array.transpose()?.as_ref(), rows, field, form, Origin::File(&input))
            };
            let columns: Vec<ArrayRef> = fields.iter().zip(&roots).map(column).try_collect()?;
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options);
            return batch.map(Some).map_err(|error| Error::damaged(&input.location, error));
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}

/// Runs the Parquet library on a file's bytes. It panics on some kinds of damage.
fn guarded<T, E: ToString>(input: &Input, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)) {
        Ok(outcome) => outcome.map_err(|error| Error::damaged(&input.location, error)),
        Err(_) => Err(Error::damaged(&input.location, "it is not valid Parquet")),
    }
}
