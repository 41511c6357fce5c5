//! Partition transforms on arrays.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use iceberg::spec::Transform;

use crate::{Error, Result};

pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;

/// `source` has a storage type.
pub fn apply(transform: Transform, source: &ArrayRef) -> Result<ArrayRef> {
    Ok(match (transform, source.data_type()) {
        (Transform::Unknown | Transform::Bucket(0) | Transform::Truncate(0), _) => {
            return Err(Error::Unsupported(format!("partition transform {transform} is not supported")));
        }
        (
            Transform::Year | Transform::Month | Transform::Day | Transform::Hour | Transform::Bucket(_),
            DataType::Timestamp(TimeUnit::Nanosecond, _),
        ) => {
            let nanos = source.as_primitive::<TimestampNanosecondType>();
            let micros: ArrayRef =
                Arc::new(nanos.unary::<_, TimestampMicrosecondType>(|nanos| nanos.div_euclid(1000)));
            return apply(transform, &micros);
        }
        // The library puts the last second of a day before 1970 into the day after.
        (Transform::Day, DataType::Timestamp(TimeUnit::Microsecond, _)) => {
            let day = |micros: i64| micros.div_euclid(MICROS_PER_DAY) as i32;
            Arc::new(source.as_primitive::<TimestampMicrosecondType>().unary::<_, Date32Type>(day))
        }
        // The least integers have no multiple below them. Java wraps round, and engines must agree.
        (Transform::Truncate(width), DataType::Int32) => {
            let truncate =
                |number: i32| number.wrapping_sub(i64::from(number).rem_euclid(width.into()) as i32);
            Arc::new(source.as_primitive::<Int32Type>().unary::<_, Int32Type>(truncate))
        }
        (Transform::Truncate(width), DataType::Int64) => {
            let truncate = |number: i64| number.wrapping_sub(number.rem_euclid(width.into()));
            Arc::new(source.as_primitive::<Int64Type>().unary::<_, Int64Type>(truncate))
        }
        _ => {
            let result =
                iceberg::transform::create_transform_function(&transform)?.transform(source.clone())?;
            if transform != Transform::Void && result.null_count() > source.null_count() {
                return Err(Error::invalid(format!(
                    "a value is out of range for partition transform {transform}"
                )));
            }
            result
        }
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Array, TimestampMicrosecondArray};
    use bergsql_datafile::value;

    use super::*;

    fn applied(transform: Transform, source: ArrayRef) -> Vec<i64> {
        let result = apply(transform, &source).unwrap();
        (0..result.len())
            .map(|row| value::integer(&value::from_array(&result, row).unwrap()).unwrap())
            .collect()
    }

    #[test]
    fn instants_before_1970_round_down() {
        let instants = Arc::new(TimestampMicrosecondArray::from(vec![
            0,
            -1,
            -MICROS_PER_DAY,
            -MICROS_PER_DAY - 500_000,
        ]));
        assert_eq!(applied(Transform::Day, instants.clone()), [0, -1, -1, -2]);
        assert_eq!(applied(Transform::Hour, instants.clone()), [0, -1, -24, -25]);
        assert_eq!(applied(Transform::Month, instants.clone()), [0, -1, -1, -1]);
        assert_eq!(applied(Transform::Year, instants), [0, -1, -1, -1]);
    }

    #[test]
    fn truncating_the_least_integer_wraps_as_in_java() {
        let numbers = Arc::new(Int32Array::from(vec![-1, 19, i32::MIN]));
        assert_eq!(applied(Transform::Truncate(10), numbers), [-10, 10, 2_147_483_646]);
    }
}
