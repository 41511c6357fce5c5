//! Keeps literals exactly as they were written.
//!
//! DataFusion reads `12345.67` as a double, and turns that into a decimal by multiplying, which
//! changes digits. It compares a timestamp with text in nanoseconds, which cannot hold `9999-12-31`.

use std::ops::ControlFlow;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, FieldRef, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Query, SelectItem, SetExpr, VisitMut};

/// Makes decimals of the numbers that a double cannot hold, and of those bound for the decimal
/// columns among `target`.
pub(super) fn keep_exact(query: &mut Query, target: &[FieldRef]) {
    let cells: Vec<(&mut ast::Expr, &FieldRef)> = match &mut *query.body {
        SetExpr::Values(values) => {
            values.rows.iter_mut().flat_map(|row| row.content.iter_mut().zip(target)).collect()
        }
        SetExpr::Select(select) => {
            Vec::from_iter(select.projection.iter_mut().zip(target).filter_map(|(item, column)| match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }
                    if is_constant(expr) =>
                {
                    Some((expr, column))
                }
                _ => None,
            }))
        }
        _ => Vec::new(),
    };
    for (cell, column) in cells {
        if holds(column.data_type(), DataType::is_decimal)
            && !holds(column.data_type(), DataType::is_floating)
        {
            to_decimals(cell, |_| true);
        }
    }
    let significant = |number: &str| number.replace('.', "").trim_matches('0').to_owned();
    to_decimals(query, |number| {
        number.parse::<f64>().is_ok_and(|double| significant(&double.to_string()) != significant(number))
    });
}

fn is_constant(expr: &ast::Expr) -> bool {
    let is_column =
        |expr: &ast::Expr| matches!(expr, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_));
    ast::visit_expressions(expr, |expr| {
        if is_column(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .is_continue()
}

fn holds(kind: &DataType, is_wanted: fn(&DataType) -> bool) -> bool {
    match kind {
        DataType::Struct(fields) => fields.iter().any(|field| holds(field.data_type(), is_wanted)),
        DataType::List(inner) | DataType::Map(inner, _) => holds(inner.data_type(), is_wanted),
        leaf => is_wanted(leaf),
    }
}

fn to_decimals(node: &mut impl VisitMut, wanted: impl Fn(&str) -> bool) {
    let _ = ast::visit_expressions_mut(node, |expr| {
        if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(number, _), .. }) = expr
            && number.parse::<u64>().is_err()
            && number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
            && wanted(number)
        {
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let precision = (whole.trim_start_matches('0').len() + fraction.len()).max(1);
            if precision <= DECIMAL128_MAX_PRECISION.into() {
                let digits = ast::ExactNumberInfo::PrecisionAndScale(precision as u64, fraction.len() as i64);
                let value = ast::Value::SingleQuotedString(number.clone()).into();
                *expr = ast::Expr::TypedString(ast::TypedString {
                    data_type: ast::DataType::Decimal(digits),
                    value,
                    uses_odbc_syntax: false,
                });
            }
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Mends the casts that type coercion has just put in.
#[derive(Debug)]
pub(crate) struct ExactLiterals;

impl AnalyzerRule for ExactLiterals {
    fn name(&self) -> &str {
        "exact_literals"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let (names, schema) = (NamePreserver::new(&plan), merge_schema(&plan.inputs()));
            plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(rewrite(expr, &schema)?.update_data(|expr| name.restore(expr)))
            })
        });
        Ok(rewritten?.data)
    }
}

pub(super) fn rewrite(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut expr| {
        let changed = match &mut expr {
            Expr::Cast(cast) => through_text(cast),
            Expr::ScalarFunction(call) if call.name() == "get_field" => as_map_key(&mut call.args, schema),
            Expr::BinaryExpr(binary) if binary.op.negate().is_some() => {
                in_microseconds([&mut binary.left, &mut binary.right], schema)
            }
            Expr::Between(between) => {
                in_microseconds([&mut between.expr, &mut between.low, &mut between.high], schema)
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    })
}

/// The shortest text that reads back as a double is the literal that it came from.
fn through_text(cast: &mut Cast) -> bool {
    match &*cast.expr {
        Expr::Literal(ScalarValue::Float64(Some(number)), _)
            if cast.field.data_type().is_decimal() && number.is_finite() =>
        {
            *cast.expr = lit(number.to_string());
            true
        }
        _ => false,
    }
}

/// `m[7]` has a BIGINT for its key, which DataFusion will not look up in a map with INT keys.
fn as_map_key(arguments: &mut [Expr], schema: &DFSchema) -> bool {
    let [map, Expr::Literal(key, _)] = arguments else { return false };
    let Ok(DataType::Map(entry, _)) = map.get_type(schema) else { return false };
    let DataType::Struct(pair) = entry.data_type() else { return false };
    let same_value = |cast: &ScalarValue| cast.cast_to(&key.data_type()).is_ok_and(|back| back == *key);
    key.cast_to(pair[0].data_type()).ok().filter(same_value).map(|cast| *key = cast).is_some()
}

/// Compares in microseconds when every operand is merely cast to nanoseconds.
fn in_microseconds<const N: usize>(operands: [&mut Expr; N], schema: &DFSchema) -> bool {
    let coarse = |operand: &Expr| {
        let Expr::Cast(Cast { expr, field }) = operand else { return None };
        let DataType::Timestamp(TimeUnit::Nanosecond, zone) = field.data_type() else { return None };
        let fits = match expr.get_type(schema).ok()? {
            DataType::Timestamp(unit, _) => unit != TimeUnit::Nanosecond,
            other => other == DataType::Date32 || other.is_string(),
        };
        fits.then(|| {
            Expr::Cast(Cast::new(expr.clone(), DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
        })
    };
    let Some(replacements) = operands.iter().map(|operand| coarse(operand)).collect::<Option<Vec<_>>>()
    else {
        return false;
    };
    operands.into_iter().zip(replacements).for_each(|(operand, replacement)| *operand = replacement);
    true
}
