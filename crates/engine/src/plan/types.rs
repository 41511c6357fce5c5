//! Iceberg types from those that a statement declares, and from those that a query returns.
//! All field ids are 0 here: the table gives them out.

use bergsql_datafile::read::to_storage;
use bergsql_datafile::sql_type;
use bergsql_datafile::value::{self, Value};
use bergsql_syntax::{self as syntax, Argument, Column, ColumnType, SortColumn};
use bergsql_table::alter::default_of;
use bergsql_table::write::SortKey;
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast;
use iceberg::spec::{ListType, MapType, NestedField, PrimitiveType, StructType, Transform, Type};

use super::Planner;
use crate::error::{At, Error, Kind, Result};
use crate::names::spellings;
use crate::sql::Conversion;

fn list(element: Type) -> Type {
    Type::List(ListType::new(NestedField::list_element(0, element, false).into()))
}

fn map(key: Type, value: Type) -> Type {
    Type::Map(MapType::optional(0, key, 0, value))
}

impl Planner {
    /// A default is for rows that are written from now on, and with `is_added` also for those that are there.
    pub(super) fn declared_field(&mut self, column: &Column, is_added: bool) -> Result<NestedField> {
        let field =
            NestedField::new(0, &column.name.value, self.declared_type(&column.data_type)?, column.required);
        let stored =
            column.default.as_ref().map(|default| self.default_value(&field, default)).transpose()?.flatten();
        let write_default = stored
            .map(|stored| default_of(&field.field_type, &stored))
            .transpose()
            .at(column.name.position)?;
        Ok(NestedField {
            doc: column.comment.clone(),
            initial_default: write_default.clone().filter(|_| is_added),
            write_default,
            ..field
        })
    }

    /// A constant as `field` would hold it.
    pub(super) fn assigned(&mut self, field: &NestedField, written: &Argument) -> Result<ScalarValue> {
        let assign = Conversion::Assign(field.name.clone(), sql_type(&field.field_type));
        Ok(ScalarValue::try_from_array(
            &assign.apply(&self.constant(written)?.to_array()?, None).at(written.position)?,
            0,
        )?)
    }

    pub(super) fn default_value(&mut self, field: &NestedField, written: &Argument) -> Result<Option<Value>> {
        if !is_literal(&written.value) {
            let problem = format!(
                "the default of column \"{}\" must be a literal: Iceberg stores one value for all rows",
                field.name
            );
            return Err(Error::new(Kind::InvalidOption, problem).at(written.position));
        }
        let typed = self.assigned(field, written)?.to_array()?;
        let stored =
            to_storage(&typed, &NestedField { required: false, ..field.clone() }).at(written.position)?;
        Ok(value::from_array(&stored, 0))
    }

    pub(super) fn declared_type(&mut self, declared: &ColumnType) -> Result<Type> {
        Ok(Type::Primitive(match *declared {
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
            ColumnType::TimestampNs => PrimitiveType::TimestampNs,
            ColumnType::TimestamptzNs => PrimitiveType::TimestamptzNs,
            ColumnType::List(ref element) => return self.declared_type(element).map(list),
            ColumnType::Map { ref key, ref value } => {
                return Ok(map(self.declared_type(key)?, self.declared_type(value)?));
            }
            ColumnType::Struct(ref fields) => {
                let fields = fields.iter().map(|field| self.declared_field(field, false).map(Into::into));
                return fields.collect::<Result<_>>().map(StructType::new).map(Type::Struct);
            }
        }))
    }
}

/// `now()` would be evaluated once, and not for each row as its user expects.
fn is_literal(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::Value(value) => !matches!(value.value, ast::Value::Placeholder(_)),
        ast::Expr::UnaryOp { expr, .. } | ast::Expr::Cast { expr, .. } | ast::Expr::Nested(expr) => {
            is_literal(expr)
        }
        other => matches!(other, ast::Expr::TypedString(_)),
    }
}

pub(super) fn transform(written: syntax::Transform) -> Transform {
    match written {
        syntax::Transform::Identity => Transform::Identity,
        syntax::Transform::Year => Transform::Year,
        syntax::Transform::Month => Transform::Month,
        syntax::Transform::Day => Transform::Day,
        syntax::Transform::Hour => Transform::Hour,
        syntax::Transform::Bucket(count) => Transform::Bucket(count),
        syntax::Transform::Truncate(width) => Transform::Truncate(width),
    }
}

pub(super) fn sort_key(written: &SortColumn) -> SortKey {
    let SortColumn { descending, nulls_first, .. } = *written;
    SortKey {
        column: spellings(&written.column.parts),
        transform: transform(written.transform),
        descending,
        nulls_first,
    }
}

/// Always optional: that a query gives no nulls says nothing about later rows.
pub(super) fn returned_field(field: &Field, keeps_nanos: bool) -> Result<NestedField> {
    let kind = returned_type(field.data_type(), keeps_nanos).ok_or_else(|| {
        let problem =
            format!("column \"{}\" has type {}, which Iceberg cannot store", field.name(), field.data_type());
        Error::new(Kind::InvalidQuery, problem).with_hint("CAST it to another type".to_owned())
    })?;
    Ok(NestedField::optional(0, field.name(), kind))
}

/// As CREATE TABLE spells it, if it can.
pub(crate) fn type_name(returned: &DataType) -> String {
    returned_type(returned, true)
        .map_or_else(|| returned.to_string(), |kind| bergsql_table::inspect::type_name(&kind))
}

fn returned_type(returned: &DataType, keeps_nanos: bool) -> Option<Type> {
    use DataType::*;
    let inner = |kind| returned_type(kind, keeps_nanos);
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
        Timestamp(TimeUnit::Nanosecond, None) if keeps_nanos => PrimitiveType::TimestampNs,
        Timestamp(TimeUnit::Nanosecond, _) if keeps_nanos => PrimitiveType::TimestamptzNs,
        Timestamp(_, None) => PrimitiveType::Timestamp,
        Timestamp(_, Some(_)) => PrimitiveType::Timestamptz,
        Utf8 | LargeUtf8 | Utf8View => PrimitiveType::String,
        Binary | LargeBinary | BinaryView => PrimitiveType::Binary,
        FixedSizeBinary(length) => PrimitiveType::Fixed(*length as u64),
        Dictionary(_, values) => return inner(values),
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            return inner(element.data_type()).map(list);
        }
        Struct(fields) if !fields.is_empty() => {
            let fields = fields.iter().map(|field| returned_field(field, keeps_nanos).ok().map(Into::into));
            return fields.collect::<Option<_>>().map(StructType::new).map(Type::Struct);
        }
        Map(entry, _) => {
            let Struct(pair) = entry.data_type() else { return None };
            return Some(map(inner(pair.first()?.data_type())?, inner(pair.last()?.data_type())?));
        }
        _ => return None,
    }))
}
