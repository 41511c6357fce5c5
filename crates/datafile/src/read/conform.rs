//! Gives an array the exact shape of a table's field, without ever changing a value.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Field, TimeUnit};
use arrow::error::ArrowError;
use iceberg::spec::{Literal, NestedField, NestedFieldRef, PrimitiveType, StructType, Type};
use itertools::Itertools;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::{Input, layout};
use crate::schema::{Form, arrow_type};
use crate::{Error, Result, value};

#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    /// Struct fields carry their ids.
    File(&'a Input),
    /// The array has the field's SQL type.
    Query,
}

impl Origin<'_> {
    fn invalid(self, field: &NestedField, cause: impl ToString) -> Error {
        let (column, cause) = (field.name.clone(), cause.to_string());
        match self {
            Self::File(input) => Error::damaged(&input.location, format!("column \"{column}\": {cause}")),
            Self::Query => Error::InvalidValue { column, cause },
        }
    }
}

/// Turns an array of `field`'s SQL type into its storage type, and checks NOT NULL at every depth.
pub fn to_storage(array: &ArrayRef, column: &NestedField) -> Result<ArrayRef> {
    if column.required && array.logical_null_count() > 0 {
        return Err(Error::NullInRequired(column.name.clone()));
    }
    field(Some(array), array.len(), column, Form::Storage, Origin::Query)
}

/// `stored` is `None` where the file does not have the field.
pub(super) fn field(
    stored: Option<&ArrayRef>,
    rows: usize,
    wanted: &NestedField,
    form: Form,
    origin: Origin,
) -> Result<ArrayRef> {
    let target = arrow_type(&wanted.field_type, form);
    let Some(stored) = stored else { return absent(rows, wanted, form, origin) };
    let child = |array: &ArrayRef, child: &NestedField| field(Some(array), array.len(), child, form, origin);
    let shaped: Result<ArrayRef, ArrowError> = match (&*wanted.field_type, stored.data_type(), target) {
        // Sums and products keep their type when they outgrow it.
        (_, DataType::Decimal128(digits, _), _) if matches!(origin, Origin::Query) => stored
            .as_primitive::<Decimal128Type>()
            .validate_decimal_precision(*digits)
            .map(|()| stored.clone()),
        (Type::Primitive(kind), _, target) => primitive(stored, kind, &target),
        (Type::Struct(fields), DataType::Struct(_), DataType::Struct(target)) => {
            let columns = struct_fields(stored.as_struct(), fields, form, origin)?;
            StructArray::try_new_with_length(target, columns, stored.nulls().cloned(), rows)
                .map(|array| Arc::new(array) as _)
        }
        (Type::List(list), DataType::List(_), DataType::List(item)) => {
            let (_, offsets, elements, nulls) = stored.as_list::<i32>().clone().into_parts();
            let elements = child(&elements, &list.element_field)?;
            ListArray::try_new(item, offsets, elements, nulls).map(|array| Arc::new(array) as _)
        }
        (Type::Map(map), DataType::Map(..), DataType::Map(entry, _)) => {
            let stored = stored.as_map();
            let columns =
                vec![child(stored.keys(), &map.key_field)?, child(stored.values(), &map.value_field)?];
            let DataType::Struct(pair) = entry.data_type().clone() else {
                unreachable!("map entries are structs")
            };
            StructArray::try_new(pair, columns, None)
                .and_then(|entries| {
                    MapArray::try_new(
                        entry,
                        stored.offsets().clone(),
                        entries,
                        stored.nulls().cloned(),
                        false,
                    )
                })
                .map(|array| Arc::new(array) as _)
        }
        (_, found, target) => Err(mismatch(found, &target)),
    };
    shaped.map_err(|error| match error {
        ArrowError::CastError(cause) => origin.invalid(wanted, cause),
        ArrowError::InvalidArgumentError(cause) if cause.contains("null") => {
            origin.invalid(wanted, "a part of it that is NOT NULL is null")
        }
        other => origin.invalid(wanted, other),
    })
}

fn struct_fields(
    stored: &StructArray,
    wanted: &StructType,
    form: Form,
    origin: Origin,
) -> Result<Vec<ArrayRef>> {
    let id_of = |field: &Field| field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse::<i32>().ok();
    let ids: Vec<i32> = match origin {
        Origin::Query => wanted.fields().iter().map(|field| field.id).collect(),
        Origin::File(input) => {
            let fields = stored.fields().iter();
            fields
                .map(|field| id_of(field).ok_or_else(|| layout::unidentified(input, field.name())))
                .try_collect()?
        }
    };
    let find = |id| stored.columns().get(ids.iter().position(|&other| other == id)?);
    let shaped = |child: &NestedFieldRef| {
        let values = field(find(child.id), stored.len(), child, form, origin)?;
        Ok(stored.nulls().map_or(Ok(values.clone()), |nulls| under_nulls(&values, nulls))?)
    };
    wanted.fields().iter().map(shaped).collect()
}

/// Makes a field null wherever its struct is. A query that takes the field does not look at the struct.
fn under_nulls(values: &ArrayRef, above: &NullBuffer) -> Result<ArrayRef, ArrowError> {
    let nulls = NullBuffer::union(Some(above), values.nulls());
    if values.data_type().is_null() || nulls.as_ref().map_or(0, NullBuffer::null_count) == values.null_count()
    {
        return Ok(values.clone());
    }
    match values.as_struct_opt() {
        Some(inner) => {
            let columns = inner.columns().iter().map(|column| under_nulls(column, above)).try_collect()?;
            Ok(Arc::new(StructArray::try_new_with_length(
                inner.fields().clone(),
                columns,
                nulls,
                values.len(),
            )?))
        }
        None => Ok(make_array(values.to_data().into_builder().nulls(nulls).build()?)),
    }
}

/// A field that a file lacks has the file's identity partition value, or its initial default, or else is null.
fn absent(rows: usize, wanted: &NestedField, form: Form, origin: Origin) -> Result<ArrayRef> {
    let constant = match origin {
        Origin::File(input) => {
            input.constants.iter().find(|(id, _)| *id == wanted.id).map(|(_, value)| value.clone())
        }
        Origin::Query => None,
    };
    let default = || value::from_literal(&wanted.initial_default.as_ref()?.as_primitive_literal()?);
    match (&*wanted.field_type, constant.or_else(default), &wanted.initial_default) {
        (Type::Primitive(kind), Some(constant), _) => {
            let repeated = value::to_array(kind, std::iter::repeat_n(Some(&constant[..]), rows));
            return field(Some(&repeated), rows, wanted, form, origin);
        }
        // The fields of a struct state their own defaults.
        (_, _, Some(Literal::Struct(_))) => {
            let empty: ArrayRef = Arc::new(StructArray::new_empty_fields(rows, None));
            return field(Some(&empty), rows, wanted, form, origin);
        }
        (_, _, Some(_)) => {
            let name = &wanted.name;
            return Err(Error::Unsupported(format!(
                "column \"{name}\" has a list or map as its default, which is not supported"
            )));
        }
        _ => {}
    }
    if wanted.required {
        return Err(origin.invalid(wanted, "it is NOT NULL, but the file does not have it"));
    }
    Ok(new_null_array(&arrow_type(&wanted.field_type, form), rows))
}

fn primitive(stored: &ArrayRef, kind: &PrimitiveType, target: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    use TimeUnit::{Microsecond, Millisecond, Nanosecond};
    let cast = |array: &ArrayRef, target| {
        cast_with_options(array, target, &CastOptions { safe: false, ..Default::default() })
    };
    match (stored.data_type(), target) {
        (found, _) if found == target => Ok(stored.clone()),
        (Null, _) => Ok(new_null_array(target, stored.len())),
        (FixedSizeBinary(16), Utf8) if *kind == PrimitiveType::Uuid => {
            Ok(value::to_array(kind, stored.as_fixed_size_binary().iter()))
        }
        (Utf8, FixedSizeBinary(16)) if *kind == PrimitiveType::Uuid => {
            let parse = |text| {
                uuid::Uuid::try_parse(text)
                    .map_err(|_| ArrowError::CastError(format!("'{text}' is not a uuid")))
            };
            let uuids: Vec<_> =
                stored.as_string::<i32>().iter().map(|text| text.map(parse).transpose()).try_collect()?;
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), 16)?))
        }
        // Going through integers relabels the zone, where a cast would shift the values.
        (Timestamp(unit @ (Millisecond | Microsecond), _), Timestamp(Microsecond, zone))
        | (Timestamp(unit, _), Timestamp(Nanosecond, zone)) => {
            cast(&cast(&cast(stored, &Int64)?, &Timestamp(*unit, zone.clone()))?, target)
        }
        (Date32, Timestamp(_, None)) => cast(&cast(stored, &Timestamp(TimeUnit::Second, None))?, target),
        (Decimal128(_, stored_scale) | Decimal256(_, stored_scale), Decimal128(_, scale))
            if stored_scale == scale =>
        {
            cast(stored, target)
        }
        (Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32, Int32 | Int64)
        | (Float32, Float64)
        | (Time32(Millisecond), Time64(Microsecond))
        | (Binary | Utf8 | FixedSizeBinary(_), Binary)
        | (Binary, Utf8) => cast(stored, target),
        (found, _) => Err(mismatch(found, target)),
    }
}

fn mismatch(found: &DataType, target: &DataType) -> ArrowError {
    ArrowError::CastError(format!("it holds {found}, which cannot be read as {target}"))
}
