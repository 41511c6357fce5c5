//! DataFusion turns a subquery into a join by lifting its conditions on the outer row to the top. That
//! changes the answer if they pass certain operators, so those subqueries are refused.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Subquery};

use crate::error::{Error, Kind};

const MEMBER: &str = "member#";

pub(super) fn make_sound(mut expr: Expr) -> Result<Transformed<Expr>> {
    let (subquery, is_scalar) = match &expr {
        Expr::Exists(test) => (&test.subquery, false),
        Expr::InSubquery(test) => (&test.subquery, false),
        Expr::SetComparison(test) => (&test.subquery, false),
        Expr::ScalarSubquery(subquery) => (subquery, true),
        _ => return Ok(Transformed::no(expr)),
    };
    if let Some(place) = barrier(&subquery.subquery, is_scalar) {
        let problem = format!("a subquery that uses the outer row {place} is not supported");
        let error = Error::new(Kind::Unsupported, problem)
            .with_hint("write it as a join, or compare with a scalar subquery".to_owned());
        return Err(DataFusionError::External(error.into()));
    }
    let Expr::SetComparison(test) = &mut expr else { return Ok(Transformed::no(expr)) };
    // In `t.a > ALL (SELECT a FROM t)` both sides would be taken for the inner column.
    if !test.expr.column_refs().iter().any(|column| test.subquery.subquery.schema().has_column(column)) {
        return Ok(Transformed::no(expr));
    }
    rename_member(&mut test.subquery)?;
    Ok(Transformed::yes(expr))
}

/// Gives the subquery's one column a name that nothing else has.
pub(super) fn rename_member(Subquery { subquery, .. }: &mut Subquery) -> Result<()> {
    let member = Expr::Column(subquery.schema().qualified_field(0).into()).alias(MEMBER);
    *subquery =
        Arc::new(LogicalPlanBuilder::from(subquery.clone()).project([member])?.alias(MEMBER)?.build()?);
    Ok(())
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(node.contains_outer_reference())).unwrap_or(true)
}

fn barrier(plan: &LogicalPlan, is_scalar: bool) -> Option<&'static str> {
    let place = match plan {
        _ if !is_correlated(plan) => return None,
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() && !is_scalar => {
            "under an aggregate without GROUP BY"
        }
        LogicalPlan::Limit(limit) if limit.skip.is_some() => "under OFFSET",
        LogicalPlan::Window(_) => "under a window function",
        LogicalPlan::Join(join)
            if join.join_type != JoinType::Inner
                && (plan.contains_outer_reference()
                    || (join.join_type != JoinType::Left && is_correlated(&join.left))
                    || (join.join_type != JoinType::Right && is_correlated(&join.right))) =>
        {
            "in an outer join or a set operation"
        }
        _ => return plan.inputs().into_iter().find_map(|input| barrier(input, is_scalar)),
    };
    Some(place)
}
