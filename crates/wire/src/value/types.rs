//! The engine's types as pgwire has them, and the Arrow types of parameters.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use bergsql_engine::PostgresType;
use pgwire::api::Type;
use postgres_types::Kind;

/// The zone as Iceberg spells it in Arrow types.
pub(super) const UTC: &str = "+00:00";

pub(crate) fn to_postgres(kind: PostgresType) -> Type {
    Type::from_oid(kind.oid).unwrap_or(Type::TEXT)
}

/// The Arrow type of a parameter. A UUID is text to the engine, and so is any type that we do not know.
pub(crate) fn to_arrow(postgres_type: &Type) -> DataType {
    match *postgres_type {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::OID => DataType::UInt32,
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
    if let Kind::Array(element) = array.kind() { Some(element) } else { None }
}
