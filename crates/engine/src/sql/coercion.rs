//! Mends expressions after DataFusion's type coercion, where they would give wrong answers.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::datetime::to_local_time;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::scalar::ScalarValue;

use super::convert::with_seconds;
use super::{Conversion, arithmetic, membership, nulls, sizes, subqueries, zones};

#[derive(Debug)]
pub(crate) struct ExactCasts;

impl AnalyzerRule for ExactCasts {
    fn name(&self) -> &str {
        "exact_casts"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let (names, schema) = (NamePreserver::new(&plan), merge_schema(&plan.inputs()));
            let is_filter = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
            let mended = plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(mend(expr, &schema, zones::zone_in(options))?
                    .transform_data(|expr| expr.transform_up(subqueries::make_sound))?
                    .transform_data(|expr| membership::with_nulls(expr, &schema, is_filter))?
                    .update_data(|expr| name.restore(expr)))
            })?;
            // A function may give null where a cast of the same value could not.
            mended.map_data(LogicalPlan::recompute_schema)
        });
        Ok(rewritten?.data)
    }
}

pub(super) fn mend(expr: Expr, schema: &DFSchema, zone: Option<&str>) -> Result<Transformed<Expr>> {
    expr.transform_down(|mut expr| {
        let changed = match &mut expr {
            Expr::Cast(cast) if needs_care(cast, schema) => {
                let exact = Conversion::Cast(cast.field.data_type().clone()).function();
                return Ok(Transformed::yes(exact.call(vec![*cast.expr.clone()])));
            }
            Expr::Cast(cast) if drops_zone(cast, schema) => {
                *cast.expr = to_local_time().call(vec![*cast.expr.clone()]);
                true
            }
            Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Timestamp(..)) => {
                add_seconds(&mut cast.expr)
            }
            Expr::ScalarFunction(call) if call.name() == "get_field" => as_map_key(&mut call.args, schema),
            Expr::BinaryExpr(binary) if binary.op.negate().is_some() => {
                compare(vec![&mut binary.left, &mut binary.right], schema)
            }
            Expr::BinaryExpr(binary)
                if [&binary.left, &binary.right]
                    .iter()
                    .all(|side| side.get_type(schema).is_ok_and(|kind| kind.is_integer())) =>
            {
                return Ok(arithmetic::checked(binary).map_or(Transformed::no(expr), Transformed::yes));
            }
            Expr::Between(range) => compare(vec![&mut range.expr, &mut range.low, &mut range.high], schema),
            Expr::InList(list) => compare(list.list.iter_mut().chain([&mut *list.expr]).collect(), schema),
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    })?
    .transform_data(|expr| expr.transform_up(|expr| nulls::keep(expr, schema)))?
    .transform_data(|expr| expr.transform_up(|expr| sizes::bound(expr, schema)))?
    .transform_data(|expr| zones::localise(expr, schema, zone))
}

/// Arrow would give the time in UTC. That is right only where AT TIME ZONE has placed a time that had no zone.
fn drops_zone(Cast { expr, field }: &Cast, schema: &DFSchema) -> bool {
    let was_local = matches!(&**expr, Expr::Cast(placed) if matches!(placed.expr.get_type(schema), Ok(DataType::Timestamp(_, None))));
    !was_local
        && matches!(field.data_type(), DataType::Timestamp(_, None))
        && matches!(expr.get_type(schema), Ok(DataType::Timestamp(_, Some(zone))) if &*zone != "+00:00")
}

fn needs_care(Cast { expr, field }: &Cast, schema: &DFSchema) -> bool {
    match (expr.get_type(schema), field.data_type()) {
        (Ok(from), to) if from.is_floating() => to.is_decimal(),
        (Ok(DataType::Date32), DataType::Timestamp(TimeUnit::Nanosecond, _)) => true,
        // Left alone, `CAST(price AS INT) = 2` would be simplified to `price = 2.00`.
        (Ok(DataType::Decimal128(_, scale)), DataType::Decimal128(_, fewer)) => *fewer < scale,
        (Ok(DataType::Decimal128(_, scale)), to) if to.is_integer() => scale > 0,
        (Ok(from), to) => from.is_decimal() && to.is_floating() && !expr.any_column_refs(),
        _ => false,
    }
}

fn add_seconds(operand: &mut Expr) -> bool {
    let full = operand.as_literal().and_then(|value| with_seconds(value.try_as_str()??));
    full.map(|full| *operand = lit(full)).is_some()
}

/// `m[7]` has a BIGINT for its key, which DataFusion will not look up in a map with INT keys.
fn as_map_key(arguments: &mut [Expr], schema: &DFSchema) -> bool {
    let [map, Expr::Literal(key, _)] = arguments else { return false };
    let Ok(DataType::Map(entry, _)) = map.get_type(schema) else { return false };
    let DataType::Struct(pair) = entry.data_type() else { return false };
    let same_value = |cast: &ScalarValue| cast.cast_to(&key.data_type()).is_ok_and(|back| back == *key);
    key.cast_to(pair[0].data_type()).ok().filter(same_value).map(|cast| *key = cast).is_some()
}

/// Gives the operands of a comparison a better common type, if they were cast to a poor one.
fn compare(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let uncast = |operand: &Expr| {
        let source = if let Expr::Cast(cast) = operand { &*cast.expr } else { operand };
        Some((source.clone(), source.get_type(schema).ok()?, operand.get_type(schema).ok()?))
    };
    let is_suspect =
        |kind| matches!(kind, DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Decimal128(..));
    if !operands[0].get_type(schema).is_ok_and(is_suspect) {
        return false;
    }
    let Some(sources) = operands.iter().map(|operand| uncast(operand)).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let has_date = sources.iter().any(|(_, from, _)| *from == DataType::Date32);
    let has_fine_column = sources.iter().any(|(expr, from, _)| {
        matches!(from, DataType::Timestamp(TimeUnit::Nanosecond, _)) && expr.any_column_refs()
    });
    let all_cast = sources.iter().all(|(_, from, to)| from != to);
    let is_coarse = |kind: &DataType| match kind {
        DataType::Timestamp(unit, _) => *unit != TimeUnit::Nanosecond,
        other => other.is_string(),
    };
    let better = match &sources[0].2 {
        // Nanoseconds cannot hold 9999-12-31.
        DataType::Timestamp(TimeUnit::Nanosecond, zone)
            if (has_date && !has_fine_column) || sources.iter().all(|(_, from, _)| is_coarse(from)) =>
        {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        // No decimal holds every float. A scale this high is coercion's choice, not the user's.
        DataType::Decimal128(_, 7..)
            if all_cast
                && sources.iter().any(|(expr, from, _)| from.is_floating() && expr.any_column_refs()) =>
        {
            DataType::Float64
        }
        _ => return false,
    };
    for (operand, (source, ..)) in operands.into_iter().zip(sources) {
        *operand = Expr::Cast(Cast::new(source.into(), better.clone()));
    }
    true
}
