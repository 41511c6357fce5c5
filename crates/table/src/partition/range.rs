//! Runs a transform backwards: from partition values to the source values that can be behind them.

use bergsql_datafile::value::{self, Value};
use chrono::NaiveDate;
use iceberg::spec::{PrimitiveType, Transform};

use super::transform::MICROS_PER_DAY;

/// Bounds on a source column of type `kind` whose partition values lie in `low..=high`.
pub fn source_range(
    transform: Transform,
    kind: &PrimitiveType,
    low: &[u8],
    high: &[u8],
) -> Option<(Value, Value)> {
    let integers = |first: i64, last: i64| Some((first.to_le_bytes().into(), last.to_le_bytes().into()));
    match (transform, kind) {
        (Transform::Identity, _) => Some((low.into(), high.into())),
        (Transform::Truncate(width), PrimitiveType::Int | PrimitiveType::Long) => {
            let (low, high, width) = (value::integer(low)?, value::integer(high)?, i64::from(width));
            // The least integers wrap round to partitions at the top of their type's range.
            let may_have_wrapped = |top: i64| high > top - width && low <= top;
            if may_have_wrapped(i32::MAX.into()) || may_have_wrapped(i64::MAX) {
                return None;
            }
            integers(low, high + width - 1)
        }
        (Transform::Truncate(width), PrimitiveType::Decimal { .. }) => {
            Some((low.into(), value::from_decimal(value::decimal(high)?.checked_add(i128::from(width) - 1)?)))
        }
        (Transform::Truncate(width), PrimitiveType::String | PrimitiveType::Binary) => {
            let longer = [high, b"\0"].concat();
            Some((low.into(), value::shorten_upper(&longer, width as usize, *kind == PrimitiveType::String)?))
        }
        (Transform::Year | Transform::Month | Transform::Day | Transform::Hour, _) => {
            let (low, high) = (value::integer(low)?, value::integer(high)?);
            // Java before Iceberg 0.11 put instants before 1970 one partition too late.
            let first = start_in_micros(transform, if low <= 0 { low.checked_sub(1)? } else { low })?;
            let last = start_in_micros(transform, high.checked_add(1)?)?.checked_sub(1)?;
            match kind {
                PrimitiveType::Date => {
                    integers(first.div_euclid(MICROS_PER_DAY), last.div_euclid(MICROS_PER_DAY))
                }
                PrimitiveType::Timestamp | PrimitiveType::Timestamptz => integers(first, last),
                PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => {
                    integers(first.saturating_mul(1000), last.saturating_mul(1000).saturating_add(999))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

fn start_in_micros(transform: Transform, ordinal: i64) -> Option<i64> {
    let months = match transform {
        Transform::Hour => return ordinal.checked_mul(MICROS_PER_DAY / 24),
        Transform::Day => return ordinal.checked_mul(MICROS_PER_DAY),
        Transform::Year => ordinal.checked_mul(12)?,
        _ => ordinal,
    };
    let year = (1970 + months.div_euclid(12)).try_into().ok()?;
    let first_day = NaiveDate::from_ymd_opt(year, months.rem_euclid(12) as u32 + 1, 1)?;
    Some(first_day.and_hms_opt(0, 0, 0)?.and_utc().timestamp_micros())
}
