//! Iceberg types from those that a statement declares, and from those that a query returns.
//! All field ids are 0 here: the table gives them out.

use bergsql_syntax::{Column, ColumnType};
use datafusion::arrow::datatypes::{DataType, Field};
use iceberg::spec::{ListType, MapType, NestedField, PrimitiveType, StructType, Type};

use crate::error::{Error, Kind, Result};

fn list(element: Type) -> Type {
    Type::List(ListType::new(NestedField::list_element(0, element, false).into()))
}

fn map(key: Type, value: Type) -> Type {
    Type::Map(MapType::optional(0, key, 0, value))
}

pub(super) fn declared_field(column: &Column) -> NestedField {
    let field = NestedField::new(0, &column.name.value, declared_type(&column.data_type), column.required);
    NestedField { doc: column.comment.clone(), ..field }
}

pub(super) fn declared_type(declared: &ColumnType) -> Type {
    Type::Primitive(match *declared {
        ColumnType::Boolean => PrimitiveType::Boolean,
        ColumnType::Int => PrimitiveType::Int,
        ColumnType::Long => PrimitiveType::Long,
        ColumnType::Float => PrimitiveType::Float,
        ColumnType::Double => PrimitiveType::Double,
        ColumnType::Decimal { precision, scale } => PrimitiveType::Decimal { precision, scale },
        ColumnType::Date => PrimitiveType::Date,
        ColumnType::Time => PrimitiveType::Time,
        ColumnType::Timestamp => PrimitiveType::Timestamp,
        ColumnType::Timestamptz => PrimitiveType::Timestamptz,
        ColumnType::String => PrimitiveType::String,
        ColumnType::Uuid => PrimitiveType::Uuid,
        ColumnType::Fixed(length) => PrimitiveType::Fixed(length.into()),
        ColumnType::Binary => PrimitiveType::Binary,
        ColumnType::List(ref element) => return list(declared_type(element)),
        ColumnType::Map { ref key, ref value } => return map(declared_type(key), declared_type(value)),
        ColumnType::Struct(ref fields) => {
            return Type::Struct(StructType::new(
                fields.iter().map(|field| declared_field(field).into()).collect(),
            ));
        }
    })
}

/// Always optional: that a query gives no nulls says nothing about later rows.
pub(super) fn returned_field(field: &Field) -> Result<NestedField> {
    let kind = returned_type(field.data_type()).ok_or_else(|| {
        let problem =
            format!("column \"{}\" has type {}, which Iceberg cannot store", field.name(), field.data_type());
        Error::new(Kind::InvalidQuery, problem).with_hint("CAST it to another type".to_owned())
    })?;
    Ok(NestedField::optional(0, field.name(), kind))
}

/// As CREATE TABLE spells it, if it can.
pub(crate) fn type_name(returned: &DataType) -> String {
    returned_type(returned)
        .map_or_else(|| returned.to_string(), |kind| bergsql_table::inspect::type_name(&kind))
}

fn returned_type(returned: &DataType) -> Option<Type> {
    use DataType::*;
    Some(Type::Primitive(match returned {
        Boolean => PrimitiveType::Boolean,
        Int8 | Int16 | Int32 | UInt8 | UInt16 => PrimitiveType::Int,
        Int64 | UInt32 | UInt64 => PrimitiveType::Long,
        Float16 | Float32 => PrimitiveType::Float,
        Float64 => PrimitiveType::Double,
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) => {
            PrimitiveType::Decimal { precision: (*precision).into(), scale: (*scale).try_into().ok()? }
        }
        Date32 | Date64 => PrimitiveType::Date,
        Time32(_) | Time64(_) => PrimitiveType::Time,
        Timestamp(_, None) => PrimitiveType::Timestamp,
        Timestamp(_, Some(_)) => PrimitiveType::Timestamptz,
        Utf8 | LargeUtf8 | Utf8View => PrimitiveType::String,
        Binary | LargeBinary | BinaryView => PrimitiveType::Binary,
        FixedSizeBinary(length) => PrimitiveType::Fixed(*length as u64),
        Dictionary(_, values) => return returned_type(values),
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            return returned_type(element.data_type()).map(list);
        }
        Struct(fields) if !fields.is_empty() => {
            let fields = fields.iter().map(|field| returned_field(field).ok().map(Into::into));
            return fields.collect::<Option<_>>().map(StructType::new).map(Type::Struct);
        }
        Map(entry, _) => {
            let Struct(pair) = entry.data_type() else { return None };
            return Some(map(
                returned_type(pair.first()?.data_type())?,
                returned_type(pair.last()?.data_type())?,
            ));
        }
        _ => return None,
    }))
}
