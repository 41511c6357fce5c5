//! Reads Parquet files by field id, whatever their columns were called when they were written.

mod conform;
mod layout;
mod name_mapping;
mod source;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use iceberg::spec::NestedFieldRef;
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

pub use conform::to_storage;
pub(crate) use layout::{matching_leaves, to_iceberg};
pub use source::{ColumnStatistics, Input, Source};
pub(crate) use source::{Fetched, SMALL_FILE_BYTES};

use crate::schema::{Form, arrow_type};
use crate::{Error, Result};
use conform::Origin;

const BATCH_ROWS: usize = 8192;
/// Batches of very wide rows are made shorter to stay near this size.
const BATCH_BYTES: usize = 16 << 20;

impl Source {
    /// The rows of one row group, as batches of the SQL types of `fields`.
    pub async fn read(
        &self,
        row_group: usize,
        fields: &[NestedFieldRef],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let roots: Vec<usize> = fields.iter().filter_map(|field| self.root_of(field.id)).collect();
        let schema = self.footer.file_metadata().schema_descr();
        let leaves =
            (0..schema.num_columns()).filter(|&leaf| roots.contains(&schema.get_column_root_idx(leaf)));
        let fetched = self.fetch(leaves.map(|leaf| self.chunk_range(row_group, leaf)).try_collect()?).await?;
        self.decode(fetched, row_group, fields, Form::Sql)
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
        let (group, schema) = (self.footer.row_group(row_group), self.footer.file_metadata().schema_descr());
        let row_bytes = (group.total_byte_size() / group.num_rows().max(1)).max(1) as usize;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, self.arrow_footer()?)
            .with_row_groups(vec![row_group])
            .with_projection(ProjectionMask::roots(schema, selected.iter().copied()))
            .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, BATCH_ROWS));
        let (input, fields) = (self.input.clone(), fields.to_vec());
        let mut reader = guarded(&input, || builder.build())?;

        let schema = fields
            .iter()
            .map(|field| Field::new(&field.name, arrow_type(&field.field_type, form), !field.required));
        let schema = std::sync::Arc::new(Schema::new(schema.collect::<Vec<_>>()));
        let mut remaining = group.num_rows();
        let mut next = move || {
            let Some(stored) = guarded(&input, || reader.next().transpose())? else {
                let cause = "a row group has another number of rows than its footer says";
                return if remaining == 0 { Ok(None) } else { Err(Error::damaged(&input.location, cause)) };
            };
            remaining -= stored.num_rows() as i64;
            let column = |(field, root): (&NestedFieldRef, &Option<usize>)| {
                let array =
                    root.and_then(|root| selected.binary_search(&root).ok()).map(|at| stored.column(at));
                conform::field(array, stored.num_rows(), field, form, Origin::File(&input))
            };
            let columns: Vec<ArrayRef> = fields.iter().zip(&roots).map(column).try_collect()?;
            let options = RecordBatchOptions::new().with_row_count(Some(stored.num_rows()));
            let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options);
            batch.map(Some).map_err(|error| Error::damaged(&input.location, error))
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
