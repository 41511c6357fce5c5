//! The part that every plan which writes rows shares: sort by partition and sort order, then write.
//!
//! New files travel up a plan as rows of JSON, so the step that commits them needs nothing from
//! the process that wrote them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bergsql_datafile::read::to_storage;
use bergsql_datafile::sql_type;
use bergsql_table::inspect::Columns;
use bergsql_table::write::{NewFile, RowWriter, Target};
use bergsql_table::{Table, Unit, partition};
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use futures::TryStreamExt;
use iceberg::spec::{NestedField, NullOrder, SortDirection, Transform};

use super::step::{Running, Step};
use super::{Physical, Planner};
use crate::error::{Error, Kind, Result};

/// Describes `files` as the result of a step.
pub(super) fn files_batch(files: &[NewFile]) -> RecordBatch {
    Columns::of(files).text("file", |file| serde_json::to_string(file).ok()).finish()
}

pub(super) fn report_files(step: &Running, files: &[NewFile]) {
    step.report("new_files", files.len() as u64);
    step.report("new_bytes", files.iter().map(|file| file.written.size).sum());
}

/// Runs the steps that write, and collects their files.
pub(super) async fn new_files(inputs: Vec<SendableRecordBatchStream>) -> Result<Vec<NewFile>> {
    let mut files = Vec::new();
    for mut input in inputs {
        while let Some(batch) = input.try_next().await? {
            for json in batch.column(0).as_string::<i32>() {
                files.push(
                    serde_json::from_str(json.unwrap_or_default())
                        .map_err(|error| Error::new(Kind::Internal, error))?,
                );
            }
        }
    }
    Ok(files)
}

impl Planner {
    /// `rows` has the table's columns, in order and with their SQL types. `why` is for EXPLAIN.
    pub(super) async fn write_rows(
        &self,
        table: &Table,
        target: Arc<Target>,
        rows: LogicalPlan,
        why: String,
    ) -> Result<Physical> {
        let mut keys = Vec::new();
        for field in target.partitioning.fields.iter().filter(|field| field.transform != Transform::Void) {
            keys.push(transformed(table, field.source_id, field.transform)?.sort(true, true));
        }
        for field in &table.metadata().default_sort_order().fields {
            let key = transformed(table, field.source_id, field.transform)?;
            keys.push(
                key.sort(field.direction == SortDirection::Ascending, field.null_order == NullOrder::First),
            );
        }
        let rows = if keys.is_empty() { rows } else { LogicalPlanBuilder::from(rows).sort(keys)?.build()? };
        let input = self.datafusion.create_physical_plan(&rows).await?;
        let expected_rows = input.partition_statistics(None)?.num_rows.get_value().copied();
        let activity = self.activity.clone();
        let label = ("WriteFilesExec", format!("table={}{why}", table.name()));
        Ok(Step::plan(label, vec![input], files_batch(&[]).schema(), move |mut step| async move {
            activity.begin("writing", expected_rows.unwrap_or(0) as u64, Unit::Rows);
            let (mut rows, mut writer) = (step.inputs.remove(0), RowWriter::new(target));
            while let Some(batch) = rows.try_next().await? {
                writer.write(&batch).await?;
                activity.advance(batch.num_rows() as u64);
            }
            let files = writer.finish().await?;
            report_files(&step, &files);
            Ok(files_batch(&files))
        }))
    }
}

fn transformed(table: &Table, source_id: i32, transform: Transform) -> Result<Expr> {
    let path = partition::path_to(table.metadata().current_schema(), source_id)?;
    let column = Expr::Column(Column::new_unqualified(&path[0].1.name));
    let source = path[1..].iter().fold(column, |parent, (_, field)| parent.field(field.name.as_str()));
    if transform == Transform::Identity {
        return Ok(source);
    }
    let field = NestedField { required: false, ..NestedField::clone(&path[path.len() - 1].1) };
    let result = transform.result_type(&field.field_type).map_err(bergsql_table::Error::from)?;
    let signature = Signature::any(1, Volatility::Immutable);
    let function = TransformFunction {
        name: transform.to_string(),
        transform,
        field,
        result: sql_type(&result),
        signature,
    };
    Ok(ScalarUDF::from(function).call(vec![source]))
}

#[derive(Debug, PartialEq, Eq)]
struct TransformFunction {
    name: String,
    transform: Transform,
    field: NestedField,
    result: DataType,
    signature: Signature,
}

impl Hash for TransformFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, self.field.id).hash(state);
    }
}

impl ScalarUDFImpl for TransformFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let source =
            to_storage(&call.args[0].to_array(call.number_rows)?, &self.field).map_err(Error::from)?;
        Ok(partition::apply(self.transform, &source).map_err(Error::from)?.into())
    }
}
