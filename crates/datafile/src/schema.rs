//! The three forms of an Iceberg type: what SQL sees, what encoders take, and what Parquet stores.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use iceberg::spec::{NestedField, PrimitiveType, Schema, Type};
use parquet::basic::{self, LogicalType, Repetition, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{Type as Node, TypePtr};

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    /// A uuid is text, and anything nested may be null, as in the values that queries make.
    Sql,
    /// A uuid is 16 bytes, and required means required.
    Storage,
}

pub fn sql_type(kind: &Type) -> DataType {
    arrow_type(kind, Form::Sql)
}

pub fn storage_type(kind: &Type) -> DataType {
    arrow_type(kind, Form::Storage)
}

pub fn sql_field(field: &NestedField) -> Field {
    Field::new(&field.name, sql_type(&field.field_type), !field.required)
}

pub(crate) fn arrow_field(name: &str, field: &NestedField, form: Form) -> Field {
    Field::new(name, arrow_type(&field.field_type, form), form == Form::Sql || !field.required)
}

pub(crate) fn arrow_type(kind: &Type, form: Form) -> DataType {
    match kind {
        Type::Primitive(primitive) => arrow_primitive(primitive, form),
        Type::Struct(fields) => DataType::Struct(
            fields.fields().iter().map(|field| arrow_field(&field.name, field, form)).collect(),
        ),
        Type::List(list) => DataType::List(arrow_field("item", &list.element_field, form).into()),
        Type::Map(map) => {
            let key = arrow_field("key", &map.key_field, form).with_nullable(false);
            let entry = DataType::Struct(vec![key, arrow_field("value", &map.value_field, form)].into());
            DataType::Map(Field::new("entries", entry, false).into(), false)
        }
        // A scan refuses such a column before it reads anything.
        Type::Variant(_) => DataType::Null,
    }
}

fn arrow_primitive(kind: &PrimitiveType, form: Form) -> DataType {
    let utc = || Some("+00:00".into());
    match kind {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => DataType::Decimal128(*precision as u8, *scale as i8),
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(TimeUnit::Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, utc()),
        PrimitiveType::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        PrimitiveType::TimestamptzNs => DataType::Timestamp(TimeUnit::Nanosecond, utc()),
        PrimitiveType::Uuid if form == Form::Storage => DataType::FixedSizeBinary(16),
        PrimitiveType::String | PrimitiveType::Uuid => DataType::Utf8,
        PrimitiveType::Fixed(length) => DataType::FixedSizeBinary(*length as i32),
        PrimitiveType::Binary => DataType::Binary,
    }
}

/// The Parquet schema that Appendix A of the Iceberg specification prescribes.
pub(crate) fn parquet_schema(schema: &Schema) -> Result<TypePtr> {
    let fields = schema.as_struct().fields().iter().map(|field| parquet_node(&field.name, field));
    Ok(Arc::new(Node::group_type_builder("table").with_fields(fields.collect::<Result<_>>()?).build()?))
}

fn parquet_node(name: &str, field: &NestedField) -> Result<TypePtr> {
    let repetition = if field.required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    let repeated = |name, fields| {
        let group = Node::group_type_builder(name).with_repetition(Repetition::REPEATED).with_fields(fields);
        group.build().map(|group| vec![Arc::new(group)])
    };
    let (logical, children) = match &*field.field_type {
        Type::Primitive(kind) => return Ok(Arc::new(parquet_leaf(name, field.id, repetition, kind)?)),
        Type::Struct(fields) if !fields.fields().is_empty() => (
            None,
            fields.fields().iter().map(|field| parquet_node(&field.name, field)).collect::<Result<_>>()?,
        ),
        Type::List(list) => {
            (Some(LogicalType::List), repeated("list", vec![parquet_node("element", &list.element_field)?])?)
        }
        Type::Map(map) => {
            let entry = vec![parquet_node("key", &map.key_field)?, parquet_node("value", &map.value_field)?];
            (Some(LogicalType::Map), repeated("key_value", entry)?)
        }
        other => {
            return Err(Error::Unsupported(format!("column \"{name}\" of type {other} cannot be written")));
        }
    };
    let group = Node::group_type_builder(name).with_id(Some(field.id)).with_repetition(repetition);
    Ok(Arc::new(group.with_logical_type(logical).with_fields(children).build()?))
}

fn parquet_leaf(
    name: &str,
    id: i32,
    repetition: Repetition,
    kind: &PrimitiveType,
) -> Result<Node, ParquetError> {
    use basic::TimeUnit::{MICROS, NANOS};
    let leaf = |physical, logical| {
        let leaf = Node::primitive_type_builder(name, physical);
        leaf.with_id(Some(id)).with_repetition(repetition).with_logical_type(logical)
    };
    let timestamp =
        |utc, unit| leaf(Physical::INT64, Some(LogicalType::Timestamp { is_adjusted_to_u_t_c: utc, unit }));
    match kind {
        PrimitiveType::Boolean => leaf(Physical::BOOLEAN, None),
        PrimitiveType::Int => leaf(Physical::INT32, None),
        PrimitiveType::Long => leaf(Physical::INT64, None),
        PrimitiveType::Float => leaf(Physical::FLOAT, None),
        PrimitiveType::Double => leaf(Physical::DOUBLE, None),
        PrimitiveType::Date => leaf(Physical::INT32, Some(LogicalType::Date)),
        PrimitiveType::Time => {
            leaf(Physical::INT64, Some(LogicalType::Time { is_adjusted_to_u_t_c: false, unit: MICROS }))
        }
        PrimitiveType::Timestamp => timestamp(false, MICROS),
        PrimitiveType::Timestamptz => timestamp(true, MICROS),
        PrimitiveType::TimestampNs => timestamp(false, NANOS),
        PrimitiveType::TimestamptzNs => timestamp(true, NANOS),
        PrimitiveType::String => leaf(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        PrimitiveType::Binary => leaf(Physical::BYTE_ARRAY, None),
        PrimitiveType::Uuid => leaf(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)).with_length(16),
        PrimitiveType::Fixed(length) => {
            leaf(Physical::FIXED_LEN_BYTE_ARRAY, None).with_length(*length as i32)
        }
        PrimitiveType::Decimal { precision: digits, scale } => {
            let (precision, scale) = (*digits as i32, *scale as i32);
            let logical = Some(LogicalType::Decimal { scale, precision });
            let sized = match digits {
                ..=9 => leaf(Physical::INT32, logical),
                10..=18 => leaf(Physical::INT64, logical),
                _ => {
                    let bytes = Type::decimal_required_bytes(*digits)
                        .map_err(|e| ParquetError::External(e.into()))?;
                    leaf(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(bytes as i32)
                }
            };
            sized.with_precision(precision).with_scale(scale)
        }
    }
    .build()
}
