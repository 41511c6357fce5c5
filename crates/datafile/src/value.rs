//! Single values in Iceberg's binary form, as bounds and partition values are held.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::*;
use iceberg::spec::{PrimitiveLiteral, PrimitiveType, Type};

use crate::sql_type;

pub type Value = Vec<u8>;

/// How serialised values compare. Numbers may have either width, since columns get widened.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Order {
    Bytes,
    Integer,
    /// `-0.0` comes before `0.0`.
    Float,
    /// Big-endian two's complement.
    Decimal,
}

impl Order {
    pub fn of(kind: &PrimitiveType) -> Self {
        use PrimitiveType::*;
        match kind {
            Boolean | String | Uuid | Fixed(_) | Binary => Self::Bytes,
            Int | Long | Date | Time | Timestamp | Timestamptz | TimestampNs | TimestamptzNs => Self::Integer,
            Float | Double => Self::Float,
            Decimal { .. } => Self::Decimal,
        }
    }

    pub fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        match self {
            Self::Bytes => a.cmp(b),
            Self::Integer => integer(a).cmp(&integer(b)),
            Self::Float => float(a).unwrap_or(f64::NAN).total_cmp(&float(b).unwrap_or(f64::NAN)),
            Self::Decimal => decimal(a).cmp(&decimal(b)),
        }
    }

    pub fn is_nan(self, value: &[u8]) -> bool {
        self == Self::Float && float(value).is_some_and(f64::is_nan)
    }
}

pub fn integer(value: &[u8]) -> Option<i64> {
    let narrow = value.try_into().map(|bytes| i32::from_le_bytes(bytes).into());
    narrow.or_else(|_| value.try_into().map(i64::from_le_bytes)).ok()
}

pub fn float(value: &[u8]) -> Option<f64> {
    let narrow = value.try_into().map(|bytes| f32::from_le_bytes(bytes).into());
    narrow.or_else(|_| value.try_into().map(f64::from_le_bytes)).ok()
}

pub fn decimal(value: &[u8]) -> Option<i128> {
    let sign = i128::from(*value.first()? as i8 >> 7);
    (value.len() <= 16).then(|| value.iter().fold(sign, |number, &byte| number << 8 | i128::from(byte)))
}

/// Whether every engine takes these for bounds. Java orders uuids as signed numbers, and the others
/// as unsigned ones, so they agree only within each half.
pub fn is_uuid_range(lower: &[u8], upper: &[u8]) -> bool {
    let sign = |uuid: &[u8], at: usize| uuid.get(at).map(|byte| byte >> 7);
    let share_high_word = lower.get(..8) == upper.get(..8);
    sign(lower, 0) == sign(upper, 0) && (!share_high_word || sign(lower, 8) == sign(upper, 8))
}

/// The fewest bytes that hold `unscaled`.
pub fn from_decimal(unscaled: i128) -> Value {
    let sign_bits = (unscaled ^ (unscaled >> 127)).leading_zeros() as usize;
    unscaled.to_be_bytes()[(sign_bits - 1) / 8..].to_vec()
}

/// `None` for the literals that only mark the ends of a range.
pub fn from_literal(literal: &PrimitiveLiteral) -> Option<Value> {
    Some(match literal {
        PrimitiveLiteral::Boolean(truth) => vec![(*truth).into()],
        PrimitiveLiteral::Int(number) => number.to_le_bytes().into(),
        PrimitiveLiteral::Long(number) => number.to_le_bytes().into(),
        PrimitiveLiteral::Float(number) => number.to_le_bytes().into(),
        PrimitiveLiteral::Double(number) => number.to_le_bytes().into(),
        PrimitiveLiteral::String(text) => text.as_bytes().into(),
        PrimitiveLiteral::Binary(bytes) => bytes.clone(),
        PrimitiveLiteral::Int128(unscaled) => from_decimal(*unscaled),
        PrimitiveLiteral::UInt128(uuid) => uuid.to_be_bytes().into(),
        PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => return None,
    })
}

/// The one spelling of `value` as a `kind`, so that equal values have equal bytes. `None` if it
/// is not a `kind`.
pub fn canonical(kind: &PrimitiveType, value: &[u8]) -> Option<Value> {
    let number = || float(value).map(|number| if number.is_nan() { f64::NAN } else { number });
    Some(match (kind, Order::of(kind)) {
        (PrimitiveType::Int | PrimitiveType::Date, _) => {
            i32::try_from(integer(value)?).ok()?.to_le_bytes().into()
        }
        (PrimitiveType::Float, _) => (number()? as f32).to_le_bytes().into(),
        // Some writers store a uuid partition value as text.
        (PrimitiveType::Uuid, _) if value.len() != 16 => uuid::Uuid::try_parse_ascii(value).ok()?.into(),
        (PrimitiveType::Fixed(length), _) if value.len() as u64 != *length => return None,
        (PrimitiveType::Boolean, _) if value.len() != 1 => return None,
        (_, Order::Integer) => integer(value)?.to_le_bytes().into(),
        (_, Order::Float) => number()?.to_le_bytes().into(),
        (_, Order::Decimal) => from_decimal(decimal(value)?),
        (_, Order::Bytes) => value.into(),
    })
}

/// An array of `kind`'s SQL type. Bytes that are not a `kind` become null.
pub fn to_array<'a>(kind: &PrimitiveType, values: impl Iterator<Item = Option<&'a [u8]>>) -> ArrayRef {
    fn numbers<'a, T: ArrowPrimitiveType>(
        values: impl Iterator<Item = Option<&'a [u8]>>,
        data_type: DataType,
        read: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> ArrayRef {
        Arc::new(values.map(|value| read(value?)).collect::<PrimitiveArray<T>>().with_data_type(data_type))
    }
    use PrimitiveType::*;
    let target = sql_type(&Type::Primitive(kind.clone()));
    let int = |value: &[u8]| integer(value)?.try_into().ok();
    match kind {
        Boolean => Arc::new(values.map(|value| Some(*value?.first()? != 0)).collect::<BooleanArray>()),
        Int => numbers::<Int32Type>(values, target, int),
        Date => numbers::<Date32Type>(values, target, int),
        Long => numbers::<Int64Type>(values, target, integer),
        Time => numbers::<Time64MicrosecondType>(values, target, integer),
        Timestamp | Timestamptz => numbers::<TimestampMicrosecondType>(values, target, integer),
        TimestampNs | TimestamptzNs => numbers::<TimestampNanosecondType>(values, target, integer),
        Float => numbers::<Float32Type>(values, target, |value| float(value).map(|number| number as f32)),
        Double => numbers::<Float64Type>(values, target, float),
        Decimal { .. } => numbers::<Decimal128Type>(values, target, decimal),
        String => Arc::new(values.map(|value| str::from_utf8(value?).ok()).collect::<StringArray>()),
        Uuid => {
            let text = |value| Some(uuid::Uuid::from_slice(value).ok()?.to_string());
            Arc::new(values.map(|value| text(value?)).collect::<StringArray>())
        }
        Binary => Arc::new(values.collect::<BinaryArray>()),
        Fixed(length) => {
            let mut builder = FixedSizeBinaryBuilder::new(*length as i32);
            for value in values {
                if value.is_none_or(|value| builder.append_value(value).is_err()) {
                    builder.append_null();
                }
            }
            Arc::new(builder.finish())
        }
    }
}

/// The value at `row` of an array of a primitive storage type.
pub fn from_array(array: &dyn Array, row: usize) -> Option<Value> {
    if array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) {
        return None;
    }
    Some(match array.data_type() {
        DataType::Boolean => vec![array.as_boolean().value(row).into()],
        DataType::Decimal128(..) => from_decimal(array.as_primitive::<Decimal128Type>().value(row)),
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Binary => array.as_binary::<i32>().value(row).into(),
        DataType::FixedSizeBinary(_) => array.as_fixed_size_binary().value(row).into(),
        _ => downcast_primitive_array!(array => array.value(row).to_byte_slice().into(), _ => return None),
    })
}

/// A value of at most `length` characters (or bytes) that is not above `value`.
pub(crate) fn shorten_lower(value: &[u8], length: usize, text: bool) -> Option<Value> {
    if !text {
        return Some(value[..value.len().min(length)].into());
    }
    Some(str::from_utf8(value).ok()?.chars().take(length).collect::<String>().into())
}

/// A value of at most `length` characters (or bytes) that is not below `value`, if there is one.
pub fn shorten_upper(value: &[u8], length: usize, text: bool) -> Option<Value> {
    let mut prefix = shorten_lower(value, length, text)?;
    if prefix.len() == value.len() {
        return Some(prefix);
    }
    if !text {
        let last = prefix.iter().rposition(|&byte| byte != u8::MAX)?;
        prefix.truncate(last + 1);
        prefix[last] += 1;
        return Some(prefix);
    }
    let mut prefix = String::from_utf8(prefix).ok()?;
    loop {
        // A range of characters steps over the surrogates.
        if let Some(next) = (prefix.pop()?..=char::MAX).nth(1) {
            prefix.push(next);
            return Some(prefix.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_take_the_fewest_bytes() {
        let cases: [(i128, &[u8]); 6] =
            [(0, &[0]), (127, &[127]), (128, &[0, 128]), (-1, &[255]), (-128, &[128]), (-129, &[255, 127])];
        for (number, bytes) in cases {
            assert_eq!(from_decimal(number), bytes);
            assert_eq!(decimal(bytes), Some(number));
        }
        assert_eq!(decimal(&from_decimal(i128::MIN)), Some(i128::MIN));
    }

    #[test]
    fn shortened_upper_bounds_stay_above() {
        let upper =
            |text: &str| shorten_upper(text.as_bytes(), 2, true).map(|v| String::from_utf8(v).unwrap());
        assert_eq!(upper("ab").as_deref(), Some("ab"));
        assert_eq!(upper("aéz").as_deref(), Some("aê"));
        assert_eq!(upper("a\u{D7FF}z").as_deref(), Some("a\u{E000}"));
        assert_eq!(upper("a\u{10FFFF}z").as_deref(), Some("b"));
        assert_eq!(upper("\u{10FFFF}\u{10FFFF}z"), None);
        assert_eq!(shorten_upper(&[1, 255, 7], 2, false), Some(vec![2]));
        assert_eq!(shorten_upper(&[255, 255, 7], 2, false), None);
    }

    #[test]
    fn widened_values_equal_their_narrow_spelling() {
        assert_eq!(canonical(&PrimitiveType::Long, &(-5i32).to_le_bytes()).unwrap(), (-5i64).to_le_bytes());
        assert_eq!(canonical(&PrimitiveType::Double, &1.5f32.to_le_bytes()).unwrap(), 1.5f64.to_le_bytes());
    }
}
