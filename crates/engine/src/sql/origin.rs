//! Traces a column of a plan back to the table that it comes from unchanged.

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

/// Unless `passes_any`, only through steps where a row's fate does not depend on the table's other rows.
pub(crate) fn origin(plan: &LogicalPlan, index: usize, passes_any: bool) -> Option<(&TableScan, String)> {
    let column = match plan {
        LogicalPlan::TableScan(scan) => {
            return Some((scan, plan.schema().fields().get(index)?.name().clone()));
        }
        LogicalPlan::SubqueryAlias(alias) => return origin(&alias.input, index, passes_any),
        LogicalPlan::Projection(projection) => {
            match projection.expr.get(index)?.clone().unalias_nested().data {
                Expr::Column(column) => column,
                _ => return None,
            }
        }
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => Column::from(plan.schema().iter().nth(index)?),
        LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Aggregate(_)
            if passes_any =>
        {
            Column::from(plan.schema().iter().nth(index)?)
        }
        _ => return None,
    };
    let source = plan
        .inputs()
        .into_iter()
        .find_map(|input| Some((input, input.schema().maybe_index_of_column(&column)?)));
    source.and_then(|(input, index)| origin(input, index, passes_any))
}
