//! Conversions that change no value behind the user's back.
//!
//! Arrow's casts go between floats and decimals by arithmetic, which invents digits, drop struct
//! fields that they cannot place, and take any integer for a date.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use bergsql_datafile::{sql_type, value};
use bergsql_table::Spelling;
use datafusion::arrow::array::*;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Fields, Float32Type, Float64Type, TimeUnit};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::DataFusionError;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;
use iceberg::spec::NestedField;
use itertools::Itertools;

use super::zones::{converting, zone_in};
use crate::error::{Error, Kind, Result};
use crate::plan::type_name;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Conversion {
    /// A value on its way into the column of this name.
    Assign(String, DataType),
    /// A cast that the optimiser must not see through.
    Cast(DataType),
    /// Text to the one spelling that a uuid has when it is read.
    Uuid,
    /// Anything to this value.
    Default(ScalarValue),
}

/// What a column gets when a row gives it no value.
pub(crate) fn write_default(field: &NestedField) -> Result<ScalarValue> {
    let stored =
        field.write_default.as_ref().map(|default| value::from_literal(&default.as_primitive_literal()?));
    match (stored, field.field_type.as_primitive_type()) {
        (None, _) => Ok(ScalarValue::try_new_null(&sql_type(&field.field_type))?),
        (Some(Some(stored)), Some(kind)) => {
            Ok(ScalarValue::try_from_array(&value::to_array(kind, [Some(&stored[..])].into_iter()), 0)?)
        }
        _ => Err(Error::new(
            Kind::Unsupported,
            format!("the default of column \"{}\" is nested, which is not supported", field.name),
        )),
    }
}

impl Conversion {
    pub fn assign(field: &NestedField, value: Expr) -> Expr {
        Self::Assign(field.name.clone(), sql_type(&field.field_type)).function().call(vec![value])
    }

    pub fn function(self) -> ScalarUDF {
        let name = match &self {
            Self::Assign(..) => "assign",
            Self::Cast(_) => "exact_cast",
            Self::Uuid => "to_uuid",
            Self::Default(_) => "default",
        };
        Function { name, conversion: self, signature: Signature::any(1, Volatility::Immutable) }.into()
    }

    /// `zone` is the session's, unless that is UTC.
    pub fn apply(&self, array: &ArrayRef, zone: Option<&str>) -> Result<ArrayRef> {
        match self {
            Self::Assign(column, to) => converting(array, to, zone, assign).map_err(|cause| {
                Error::new(cause.kind, format!("cannot write to column \"{column}\": {cause}"))
            }),
            Self::Cast(to) => converting(array, to, zone, cast_exactly),
            Self::Default(value) => Ok(value.to_array_of_size(array.len())?),
            Self::Uuid => {
                let canonical = |text: &str| {
                    uuid::Uuid::try_parse(text)
                        .map(|uuid| uuid.to_string())
                        .map_err(|_| invalid(format!("'{text}' is not a uuid")))
                };
                let texts = cast(array, &DataType::Utf8)?;
                Ok(Arc::new(
                    texts
                        .as_string::<i32>()
                        .iter()
                        .map(|text| text.map(canonical).transpose())
                        .collect::<Result<StringArray>>()?,
                ))
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    name: &'static str,
    conversion: Conversion,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(match &self.conversion {
            Conversion::Assign(_, to) | Conversion::Cast(to) => to.clone(),
            Conversion::Uuid => DataType::Utf8,
            Conversion::Default(value) => value.data_type(),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        let zone = zone_in(&call.config_options);
        Ok(match &call.args[0] {
            ColumnarValue::Array(array) => self.conversion.apply(array, zone)?.into(),
            ColumnarValue::Scalar(value) => {
                ScalarValue::try_from_array(&self.conversion.apply(&value.to_array()?, zone)?, 0)?.into()
            }
        })
    }
}

fn invalid(problem: impl ToString) -> Error {
    Error::new(Kind::InvalidData, problem)
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })?)
}

/// Arrow reads no time of day without seconds.
pub(super) fn with_seconds(text: &str) -> Option<String> {
    let (minute, zone) = text.split_at_checked("2024-01-31 09:30".len())?;
    (minute.rfind(':') == Some("2024-01-31 09".len()) && !zone.starts_with(':'))
        .then(|| format!("{minute}:00{zone}"))
}

/// Between floats and decimals the way is through text: the shortest that reads back as a float is
/// the number it was written as.
fn cast_exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    fn text<T: ArrowPrimitiveType<Native: ToString>>(floats: &PrimitiveArray<T>) -> StringArray {
        floats.iter().map(|float| float.map(|float| float.to_string())).collect()
    }
    match array.data_type() {
        DataType::Float32 if to.is_decimal() => cast(&text(array.as_primitive::<Float32Type>()), to),
        DataType::Float64 if to.is_decimal() => cast(&text(array.as_primitive::<Float64Type>()), to),
        // Straight to nanoseconds, a date after 2262 would wrap round.
        DataType::Date32 => cast(&cast(array, &DataType::Timestamp(TimeUnit::Microsecond, None))?, to),
        from if from.is_decimal() && to.is_floating() => cast(&cast(array, &DataType::Utf8)?, to),
        _ => cast(array, to),
    }
}

fn assign(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let from = array.data_type();
    let is_bytes = |kind: &DataType| matches!(kind, Binary | LargeBinary | BinaryView | FixedSizeBinary(_));
    Ok(match (from, to) {
        _ if from == to => array.clone(),
        (Null, _) => new_null_array(to, array.len()),
        (Dictionary(_, values), _) => assign(&cast(array, values)?, to)?,
        (LargeList(item) | FixedSizeList(item, _), List(_)) => {
            assign(&cast(array, &List(item.clone()))?, to)?
        }
        (List(_), List(item)) => {
            let (_, offsets, items, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(item.clone(), offsets, assign(&items, item.data_type())?, nulls)?)
        }
        (Struct(_), Struct(fields)) => Arc::new(assign_fields(array.as_struct(), fields)?),
        (Map(..), Map(entry, _)) => Arc::new(assign_entries(array.as_map(), entry)?),
        // Rounds to the nearest, as Postgres does.
        _ if to.is_integer() && (from.is_floating() || from.is_decimal()) => {
            cast(&cast_exactly(array, &Decimal128(38, 0))?, to)?
        }
        (Float64, Float32) => {
            let doubles = array.as_primitive::<Float64Type>();
            match doubles.iter().flatten().find(|double| double.is_finite() && (*double as f32).is_infinite())
            {
                Some(double) => return Err(invalid(format!("{double:e} is too large for a FLOAT"))),
                None => cast(array, to)?,
            }
        }
        _ if from.is_numeric() && to.is_numeric() => cast_exactly(array, to)?,
        (Date32, Timestamp(..)) => cast_exactly(array, to)?,
        (Date32 | Date64 | Timestamp(..), Date32 | Timestamp(..)) | (Time32(_) | Time64(_), Time64(_)) => {
            cast(array, to)?
        }
        (_, Timestamp(..)) if from.is_string() => {
            let texts = cast(array, &Utf8)?;
            let full = texts
                .as_string::<i32>()
                .iter()
                .map(|text| text.map(|text| with_seconds(text).map_or(Cow::from(text), Cow::from)));
            cast(&full.collect::<StringArray>(), to)?
        }
        (_, FixedSizeBinary(_)) if from.is_string() => cast(&cast(array, &Binary)?, to)?,
        _ if is_bytes(from) && is_bytes(to) => cast(array, to)?,
        _ if (from.is_string() && !to.is_nested()) || (to.is_string() && !from.is_nested()) => {
            cast(array, to)?
        }
        _ => {
            return Err(Error::new(
                Kind::InvalidQuery,
                format!("it is of type {}, and the value is of type {}", type_name(to), type_name(from)),
            ));
        }
    })
}

/// By name. A struct without names, as `(1, 2)` makes, goes by position.
fn assign_fields(given: &StructArray, fields: &Fields) -> Result<StructArray> {
    let names = || fields.iter().map(|field| field.name().as_str());
    let is_unnamed = given
        .column_names()
        .iter()
        .enumerate()
        .all(|(at, name)| *name == format!("c{at}") && !names().contains(name));
    let mut columns = vec![None; fields.len()];
    for (at, (name, column)) in given.column_names().into_iter().zip(given.columns()).enumerate() {
        let by_name = Spelling { text: name.into(), exact: false }.find(names())?;
        let position = if is_unnamed && given.num_columns() == fields.len() { Some(at) } else { by_name };
        let Some(position) = position.filter(|&position| columns[position].is_none()) else {
            return Err(Error::new(
                Kind::InvalidQuery,
                format!("it has no place for a field named \"{name}\""),
            ));
        };
        columns[position] = Some(assign(column, fields[position].data_type())?);
    }
    let filled = columns
        .into_iter()
        .zip(fields)
        .map(|(column, field)| column.unwrap_or_else(|| new_null_array(field.data_type(), given.len())));
    Ok(StructArray::try_new(fields.clone(), filled.collect(), given.nulls().cloned())?)
}

fn assign_entries(given: &MapArray, entry: &datafusion::arrow::datatypes::FieldRef) -> Result<MapArray> {
    let DataType::Struct(pair) = entry.data_type() else { return Err(invalid("its entries are not pairs")) };
    let (keys, values) =
        (assign(given.keys(), pair[0].data_type())?, assign(given.values(), pair[1].data_type())?);
    if keys.data_type() != given.key_type() {
        let rows = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?
            .convert_columns(std::slice::from_ref(&keys))?;
        let repeats = |ends: &[i32]| {
            (ends[0]..ends[1]).map(|at| rows.row(at as usize)).collect::<HashSet<_>>().len() as i32
                != ends[1] - ends[0]
        };
        if given.value_offsets().windows(2).any(repeats) {
            return Err(invalid(format!("two keys of a map are the same as {}", keys.data_type())));
        }
    }
    let entries = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
    Ok(MapArray::try_new(entry.clone(), given.offsets().clone(), entries, given.nulls().cloned(), false)?)
}
