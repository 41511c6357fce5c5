//! `x IN (subquery)` with its third answer, null.
//!
//! DataFusion gives false for null, except in one shape of `NOT IN` and then only in a hash join. That is
//! the same to a filter as long as nothing negates it. Everywhere else the three answers are spelt out.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlanBuilder, Operator, Subquery, lit, when,
};
use datafusion::scalar::ScalarValue;

use super::nulls::hidden;

/// `only_truth_counts` says that null and false come to the same in the place of `expr`.
pub(super) fn with_nulls(
    expr: Expr,
    schema: &DFSchema,
    only_truth_counts: bool,
) -> Result<Transformed<Expr>> {
    match expr {
        Expr::InSubquery(test) if (test.negated || !only_truth_counts) && may_be_null(&test, schema) => {
            spelt_out(test).map(Transformed::yes)
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => {
            expr.map_children(|side| with_nulls(side, schema, only_truth_counts))
        }
        other => other.map_children(|child| with_nulls(child, schema, false)),
    }
}

fn may_be_null(test: &InSubquery, schema: &DFSchema) -> bool {
    test.expr.nullable(schema).unwrap_or(true)
        || test.subquery.subquery.schema().fields().iter().any(|field| field.is_nullable())
}

fn spelt_out(InSubquery { expr, mut subquery, negated }: InSubquery) -> Result<Expr> {
    if subquery.outer_ref_columns.is_empty() {
        // The optimiser trips over a column with a name such as `min(t.id)`.
        super::subqueries::rename_member(&mut subquery)?;
    }
    let any_row = |condition: Expr| {
        let rows = LogicalPlanBuilder::from(subquery.subquery.clone()).filter(condition)?;
        // One row settles it, and each would be compared with every row outside.
        let rows = if subquery.outer_ref_columns.is_empty() { rows.limit(0, Some(1))? } else { rows };
        Result::<_>::Ok(Expr::Exists(Exists::new(
            Subquery { subquery: Arc::new(rows.build()?), ..subquery.clone() },
            false,
        )))
    };
    let member = Expr::Column(subquery.subquery.schema().qualified_field(0).into());
    let is_unknown = any_row(member.is_null())?.or(expr.clone().is_null().and(any_row(lit(true))?));
    // Hidden from the optimiser, which would make a NOT IN of it again.
    let is_found = hidden(Expr::InSubquery(InSubquery::new(expr, subquery, false)));
    when(is_found, lit(!negated)).when(is_unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(negated))
}
