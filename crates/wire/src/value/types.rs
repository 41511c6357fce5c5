//! Which Postgres type stands for which Arrow type.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use pgwire::api::Type;

/// The zone as Iceberg spells it in Arrow types.
pub(super) const UTC: &str = "+00:00";

/// Each array type with the type of its elements.
const ARRAYS: &[(Type, Type)] = &[
    (Type::BOOL_ARRAY, Type::BOOL),
    (Type::INT2_ARRAY, Type::INT2),
    (Type::INT4_ARRAY, Type::INT4),
    (Type::INT8_ARRAY, Type::INT8),
    (Type::FLOAT4_ARRAY, Type::FLOAT4),
    (Type::FLOAT8_ARRAY, Type::FLOAT8),
    (Type::NUMERIC_ARRAY, Type::NUMERIC),
    (Type::TEXT_ARRAY, Type::TEXT),
    (Type::VARCHAR_ARRAY, Type::VARCHAR),
    (Type::BYTEA_ARRAY, Type::BYTEA),
    (Type::UUID_ARRAY, Type::UUID),
    (Type::DATE_ARRAY, Type::DATE),
    (Type::TIME_ARRAY, Type::TIME),
    (Type::TIMESTAMP_ARRAY, Type::TIMESTAMP),
    (Type::TIMESTAMPTZ_ARRAY, Type::TIMESTAMPTZ),
    (Type::INTERVAL_ARRAY, Type::INTERVAL),
];

pub(crate) fn to_postgres(data_type: &DataType) -> Type {
    use DataType::*;
    match data_type {
        Boolean => Type::BOOL,
        Int8 | UInt8 | Int16 => Type::INT2,
        UInt16 | Int32 => Type::INT4,
        // UInt64 is what row_number() and its kin return, and clients expect bigint of them.
        UInt32 | Int64 | UInt64 => Type::INT8,
        Float16 | Float32 => Type::FLOAT4,
        Float64 => Type::FLOAT8,
        Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Type::NUMERIC,
        Null | Utf8 | LargeUtf8 | Utf8View => Type::TEXT,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::BYTEA,
        Date32 | Date64 => Type::DATE,
        Time32(_) | Time64(_) => Type::TIME,
        Timestamp(_, None) => Type::TIMESTAMP,
        Timestamp(_, Some(_)) => Type::TIMESTAMPTZ,
        Interval(_) | Duration(_) => Type::INTERVAL,
        Dictionary(_, values) => to_postgres(values),
        RunEndEncoded(_, values) => to_postgres(values.data_type()),
        // A Postgres array of arrays must be rectangular, so a list of lists is JSON.
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            let item = to_postgres(item.data_type());
            ARRAYS.iter().find(|(_, element)| *element == item).map_or(Type::JSON, |(array, _)| array.clone())
        }
        ListView(_) | LargeListView(_) | Struct(_) | Map(..) | Union(..) => Type::JSON,
    }
}

/// The Arrow type of a parameter. A UUID is text to the engine, and so is any type that we do not know.
pub(crate) fn to_arrow(postgres_type: &Type) -> DataType {
    match *postgres_type {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        // Only for describing: each value brings its own scale.
        Type::NUMERIC => DataType::Decimal128(38, 10),
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIME => DataType::Time64(TimeUnit::Microsecond),
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        Type::INTERVAL => DataType::Interval(IntervalUnit::MonthDayNano),
        _ => element(postgres_type).map_or(DataType::Utf8, |item| DataType::new_list(to_arrow(item), true)),
    }
}

pub(super) fn element(array: &Type) -> Option<&Type> {
    ARRAYS.iter().find(|(known, _)| known == array).map(|(_, element)| element)
}

/// In bytes, or -1 where it varies.
pub(super) fn size(postgres_type: &Type) -> i16 {
    match *postgres_type {
        Type::BOOL => 1,
        Type::INT2 => 2,
        Type::INT4 | Type::FLOAT4 | Type::DATE => 4,
        Type::INT8 | Type::FLOAT8 | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => 8,
        Type::INTERVAL => 16,
        _ => -1,
    }
}
