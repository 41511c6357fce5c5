//! Finds the files in which every row meets a condition, from metadata alone.
//!
//! That no row fails it is not enough, since a row for which it is null does not meet it either.

use bergsql_table::scan::FileFilter;
use bergsql_table::{Inventory, LiveFile};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator};
use iceberg::spec::NestedFieldRef;

use super::{Pruner, arrow_schema};
use crate::Result;
use crate::sql::simplify;

pub(super) fn whole_files(
    state: &SessionState,
    condition: Expr,
    fields: &[NestedFieldRef],
    inventory: &Inventory,
) -> Result<Vec<LiveFile>> {
    let schema = DFSchema::try_from(arrow_schema(fields))?;
    // A condition that cannot be judged here is left to the scan, which reports its errors too.
    let Ok(condition) = simplify(state, condition, &schema) else { return Ok(Vec::new()) };
    let pruner = Pruner::new(state, std::slice::from_ref(&condition), fields)?;
    let files = inventory.matching(pruner.as_ref().map(|pruner| pruner as &dyn FileFilter));
    let certain = Judge { state, fields, schema, files: &files }.all_meet(&condition)?;
    Ok(files.into_iter().zip(certain).filter(|(_, certain)| *certain).map(|(file, _)| file.clone()).collect())
}

struct Judge<'a> {
    state: &'a SessionState,
    fields: &'a [NestedFieldRef],
    schema: DFSchema,
    files: &'a [&'a LiveFile],
}

fn combine(a: Vec<bool>, b: Vec<bool>, both: bool) -> Vec<bool> {
    a.into_iter().zip(b).map(|(a, b)| if both { a && b } else { a || b }).collect()
}

impl Judge<'_> {
    fn all_meet(&self, condition: &Expr) -> Result<Vec<bool>> {
        if let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) =
            condition
        {
            return Ok(combine(self.all_meet(left)?, self.all_meet(right)?, *op == Operator::And));
        }
        // This decides wherever the partition fixes the columns.
        let by_value = self.none_meets(condition.clone().is_not_true())?;
        let none_fails = || self.none_meets(simplify(self.state, !condition.clone(), &self.schema)?);
        let by_bounds = match (condition, compared_column(condition)) {
            (Expr::IsNull(_) | Expr::IsNotNull(_), _) => none_fails()?,
            (_, Some(column)) => combine(none_fails()?, self.none_meets(column.clone().is_null())?, true),
            _ => return Ok(by_value),
        };
        Ok(combine(by_value, by_bounds, false))
    }

    fn none_meets(&self, condition: Expr) -> Result<Vec<bool>> {
        let Some(pruner) = Pruner::new(self.state, &[condition], self.fields)? else {
            return Ok(vec![false; self.files.len()]);
        };
        Ok(pruner
            .may_match(self.files.len(), &|index, id, kind| self.files[index].facts(id, kind))
            .into_iter()
            .map(|may| !may)
            .collect())
    }
}

/// The column of a condition that is null only where that column is.
fn compared_column(condition: &Expr) -> Option<&Expr> {
    let is_value = |expr: &Expr| expr.as_literal().is_some_and(|value| !value.is_null());
    let operand = match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.negate().is_some() && is_value(right) => left,
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.negate().is_some() && is_value(left) => right,
        Expr::InList(list) if list.list.iter().all(is_value) => &list.expr,
        _ => return None,
    };
    let column = if let Expr::Cast(Cast { expr, .. }) = &**operand { expr } else { operand };
    matches!(**column, Expr::Column(_)).then_some(column)
}
