//! Keeps from DataFusion's simplifier the expressions that it would give a value where they are null.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit, when};
use datafusion::scalar::ScalarValue;

use super::Conversion;

/// The same condition, where no rule can see it.
pub(super) fn hidden(condition: Expr) -> Expr {
    Conversion::Cast(DataType::Boolean).function().call(vec![condition])
}

pub(super) fn keep(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_uncertain = |item: &Expr| {
        item.any_column_refs()
            || item.exists(|part| Ok(part.as_literal().is_some_and(ScalarValue::is_null))).unwrap_or(true)
    };
    Ok(Transformed::yes(match expr {
        // Two lists are merged as sets of expressions, and one that ends up empty becomes a constant.
        Expr::InList(ref list) if list.list.iter().any(is_uncertain) => hidden(expr),
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right })
            if narrows(&left, op, &right) =>
        {
            Expr::BinaryExpr(BinaryExpr::new(left, op, hidden(*right).into()))
        }
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::RegexMatch | Operator::RegexIMatch),
            right,
        }) if right.as_literal().and_then(ScalarValue::try_as_str) == Some(Some(".*")) => {
            let pattern = ScalarValue::from("(.*)").cast_to(&right.get_type(schema)?)?;
            Expr::BinaryExpr(BinaryExpr::new(left, op, lit(pattern).into()))
        }
        Expr::ScalarFunction(ref call) if matches!(call.name(), "power" | "log") && !expr.is_volatile() => {
            let all_known =
                call.args.iter().cloned().fold(lit(true), |all, argument| all.and(argument.is_not_null()));
            when(all_known, expr).end()?
        }
        other => return Ok(Transformed::no(other)),
    }))
}

/// Whether both sides list values of one operand, and together they list fewer.
fn narrows(left: &Expr, op: Operator, right: &Expr) -> bool {
    let Some((operand, is_in)) = listed(right) else { return false };
    listed(left).is_some_and(|(other, is_in_too)| {
        other == operand && (is_in != is_in_too || is_in != (op == Operator::Or))
    })
}

/// The operand that `condition` compares with a list of values, and whether it is to be among them.
fn listed(condition: &Expr) -> Option<(&Expr, bool)> {
    match condition {
        Expr::InList(list) => Some((&list.expr, !list.negated)),
        Expr::Not(inner) => listed(inner).map(|(operand, is_in)| (operand, !is_in)),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Eq | Operator::NotEq => {
                let varies = |side: &Expr| side.any_column_refs() || side.contains_outer();
                (varies(left) != varies(right))
                    .then(|| (if varies(left) { &**left } else { right }, *op == Operator::Eq))
            }
            // If its sides narrowed, the right one is hidden by now.
            Operator::And | Operator::Or => listed(right),
            _ => None,
        },
        _ => None,
    }
}
