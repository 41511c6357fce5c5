//! Turns a VALUES list into a table in memory. Left in the plan, every optimiser rule would walk
//! each of its cells, and a script that inserts 50,000 rows has very many.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Values};
use datafusion::physical_expr::create_physical_expr;
use datafusion::scalar::ScalarValue;

use super::context::simplify;

/// Each cell of `values` is the assignment of something to its column. `None` if one is not a constant.
pub(super) fn to_table(
    state: &SessionState,
    Values { schema, values }: &Values,
) -> Result<Option<LogicalPlan>> {
    let no_rows = RecordBatch::new_empty(schema.inner().clone());
    let mut columns = vec![Vec::with_capacity(values.len()); schema.fields().len()];
    for (column, cell) in values.iter().flat_map(|row| row.iter().enumerate()) {
        let is_plain =
            matches!(cell, Expr::ScalarFunction(assign) if matches!(assign.args[..], [Expr::Literal(..)]));
        let value = match is_plain {
            true => create_physical_expr(cell, schema, state.execution_props())?.evaluate(&no_rows)?,
            false => match simplify(state, cell.clone(), schema)? {
                Expr::Literal(value, _) => value.into(),
                _ => return Ok(None),
            },
        };
        let ColumnarValue::Scalar(value) = value else { return Ok(None) };
        columns[column].push(value);
    }
    let columns = columns.into_iter().map(ScalarValue::iter_to_array).collect::<Result<_>>()?;
    let rows = RecordBatch::try_new(schema.inner().clone(), columns)?;
    let table = provider_as_source(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?));
    LogicalPlanBuilder::scan("values", table, None)?.build().map(Some)
}
