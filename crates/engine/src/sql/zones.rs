//! The session's time zone. Instants are held in UTC whatever it is, and it comes in where one meets a
//! clock or a calendar: in conversions, in date functions, and in adding days.

use std::sync::Arc;

use bergsql_load::offset_on_the_clock;
use chrono::DateTime;
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::{cast, try_binary};
use datafusion::arrow::datatypes::{
    DataType, Field, FieldRef, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::temporal_conversions::as_datetime_with_timezone;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, TryCast};

use super::Conversion;

pub(crate) const UTC: &str = "+00:00";
const CALENDAR_FUNCTIONS: [&str; 5] = ["date_trunc", "date_part", "to_char", "to_date", "to_local_time"];

/// `None` for UTC.
pub(crate) fn zone_in(options: &ConfigOptions) -> Option<&str> {
    options.execution.time_zone.as_deref().filter(|zone| *zone != UTC)
}

/// `kind` with `zone` in the place of UTC, at any depth.
pub(crate) fn in_zone(kind: &DataType, zone: &str) -> DataType {
    let field =
        |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(in_zone(field.data_type(), zone)));
    match kind {
        DataType::Timestamp(unit, Some(old)) if &**old == UTC => {
            DataType::Timestamp(*unit, Some(zone.into()))
        }
        DataType::List(item) => DataType::List(field(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        DataType::Map(entry, is_sorted) => DataType::Map(field(entry), *is_sorted),
        other => other.clone(),
    }
}

/// Runs `convert` as if the instants on both sides were held in `zone`.
pub(super) fn converting(
    array: &ArrayRef,
    to: &DataType,
    zone: Option<&str>,
    convert: impl Fn(&ArrayRef, &DataType) -> crate::Result<ArrayRef>,
) -> crate::Result<ArrayRef> {
    let Some(zone) = zone else { return convert(array, to) };
    let has_no_zone = !matches!(array.data_type(), DataType::Timestamp(_, Some(_)));
    if let DataType::Timestamp(unit, Some(own)) = to
        && has_no_zone
        && &**own == UTC
    {
        let read =
            |zone| Ok::<_, crate::Error>(cast(&convert(array, &in_zone(to, zone))?, &DataType::Int64)?);
        return Ok(cast(&placed(&read(UTC)?, &read("+01:00")?, *unit, zone.parse()?)?, to)?);
    }
    let mut local = cast(array, &in_zone(array.data_type(), zone))?;
    // Arrow would give the clock in UTC.
    if let (DataType::Timestamp(_, Some(own)), DataType::Timestamp(_, None)) = (local.data_type().clone(), to)
    {
        let (micros, own) = (
            cast(&local, &DataType::Timestamp(TimeUnit::Microsecond, Some(own.clone())))?,
            own.parse::<Tz>()?,
        );
        let on_the_clock = |instant| {
            Some(
                as_datetime_with_timezone::<TimestampMicrosecondType>(instant, own)?
                    .naive_local()
                    .and_utc()
                    .timestamp_micros(),
            )
        };
        local = Arc::new(
            micros
                .as_primitive::<TimestampMicrosecondType>()
                .unary_opt::<_, TimestampMicrosecondType>(on_the_clock),
        );
    }
    Ok(cast(&convert(&local, &in_zone(to, zone))?, to)?)
}

/// Arrow refuses a time that the clocks skip or show twice.
///
/// The same values come read in UTC and in another zone. Where they agree, the text had its own offset.
fn placed(
    in_utc: &ArrayRef,
    elsewhere: &ArrayRef,
    unit: TimeUnit,
    zone: Tz,
) -> Result<Int64Array, ArrowError> {
    let per_second = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    let place = |ticks: i64| {
        let wall = DateTime::from_timestamp(ticks.div_euclid(per_second), 0)?.naive_utc();
        ticks.checked_sub(i64::from(offset_on_the_clock(zone, wall)?) * per_second)
    };
    try_binary(in_utc.as_primitive::<Int64Type>(), elsewhere.as_primitive::<Int64Type>(), |ticks, other| {
        let instant = if ticks == other { Some(ticks) } else { place(ticks) };
        instant.ok_or_else(|| ArrowError::CastError("the timestamp is out of range".into()))
    })
}

pub(super) fn localise(expr: Expr, schema: &DFSchema, zone: Option<&str>) -> Result<Transformed<Expr>> {
    let Some(zone) = zone else { return Ok(Transformed::no(expr)) };
    let is_instant =
        |kind: &DataType| matches!(kind, DataType::Timestamp(_, Some(own)) if [UTC, zone].contains(&&**own));
    let is_local = |kind: &DataType| {
        kind.is_string() || kind.is_temporal() && !matches!(kind, DataType::Timestamp(_, Some(_)))
    };
    // The optimiser would move a plain cast to the other side of a comparison, and forget the zone.
    let opaque = |operand: Expr, to: DataType| Conversion::Cast(to).function().call(vec![operand]);
    let shift = |operand: &mut Expr| match operand.get_type(schema) {
        Ok(kind) if is_instant(&kind) => {
            *operand = opaque(operand.clone(), in_zone(&kind, zone));
            true
        }
        _ => false,
    };
    expr.transform_up(|mut expr| {
        let Ok(kind) = expr.get_type(schema) else { return Ok(Transformed::no(expr)) };
        let is_shifted = match &mut expr {
            Expr::Cast(Cast { expr: operand, .. }) | Expr::TryCast(TryCast { expr: operand, .. }) => {
                let from = operand.get_type(schema)?;
                match (
                    expr.clone(),
                    is_instant(&from) && is_local(&kind) || is_local(&from) && is_instant(&kind),
                ) {
                    (Expr::TryCast(TryCast { expr, .. }), true) if from.is_string() => {
                        let read = Expr::TryCast(TryCast::new(expr, in_zone(&kind, zone)));
                        return Ok(Transformed::yes(opaque(read, kind)));
                    }
                    (Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }), true) => {
                        return Ok(Transformed::yes(opaque(*expr, kind)));
                    }
                    _ => false,
                }
            }
            Expr::ScalarFunction(call) if CALENDAR_FUNCTIONS.contains(&call.name()) => {
                call.args.iter_mut().any(shift)
            }
            Expr::BinaryExpr(sum) if is_instant(&kind) => shift(&mut sum.left) || shift(&mut sum.right),
            _ => false,
        };
        Ok(match is_shifted && is_instant(&kind) {
            true => Transformed::yes(opaque(expr, kind)),
            false => Transformed::new_transformed(expr, is_shifted),
        })
    })
}
