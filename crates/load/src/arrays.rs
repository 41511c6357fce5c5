//! Gives a column of a Parquet file the type of the table's. Unless that is plainly safe, its values go by way
//! of their text, and so meet the same checks as those of a CSV file.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::Float64Type;
use arrow::error::ArrowError;
use bergsql_datafile::sql_type;
use iceberg::spec::{NestedField, PrimitiveType, StructType, Type};

use crate::columns::Names;
use crate::error::{Fault, Faults, shown};
use crate::text::Cell;
use crate::value::{Builder, Style};
use crate::{Options, export};

/// `None` if faults were found.
type Converted = Result<Option<ArrayRef>, ArrowError>;

pub(crate) fn convert(
    array: &ArrayRef,
    field: &NestedField,
    options: &Options,
    faults: &mut Faults,
) -> Converted {
    let mut inside = Faults::new();
    let converted = match (array.data_type(), &*field.field_type, sql_type(&field.field_type)) {
        (List(_), Type::List(list), List(item)) => {
            let lists = array.as_list::<i32>();
            let items = items(lists.values(), lists.offsets(), &list.element_field, options, &mut inside)?;
            let rebuild =
                |items| ListArray::try_new(item, rebased(lists.offsets()), items, lists.nulls().cloned());
            items.map(rebuild).transpose()?.map(|lists| Arc::new(lists) as ArrayRef)
        }
        (Map(..), Type::Map(map), Map(entry, _)) if let Struct(pair) = entry.data_type().clone() => {
            let maps = array.as_map();
            let keys = items(maps.keys(), maps.offsets(), &map.key_field, options, &mut inside)?;
            let values = items(maps.values(), maps.offsets(), &map.value_field, options, &mut inside)?;
            let entries =
                keys.zip(values).map(|(keys, values)| StructArray::try_new(pair, vec![keys, values], None));
            let rebuild = |entries| {
                MapArray::try_new(entry, rebased(maps.offsets()), entries, maps.nulls().cloned(), false)
            };
            entries.transpose()?.map(rebuild).transpose()?.map(|maps| Arc::new(maps) as ArrayRef)
        }
        (Struct(_), Type::Struct(wanted), Struct(fields)) => {
            let rebuild = |columns| {
                StructArray::try_new_with_length(fields, columns, array.nulls().cloned(), array.len())
            };
            members(array.as_struct(), wanted, options, &mut inside)?
                .map(rebuild)
                .transpose()?
                .map(|structs| Arc::new(structs) as ArrayRef)
        }
        (.., to) => match lossless(array, field, &to, options) {
            Some(cast) => Some(cast),
            None => return by_text(array, field, options, faults),
        },
    };
    if let Some(nulls) = array.logical_nulls().filter(|_| field.required) {
        inside.extend((0..array.len()).filter(|row| nulls.is_null(*row)).map(|row| (row, Fault::null())));
    }
    let is_whole = inside.is_empty();
    faults.extend(inside.into_iter().map(|(row, fault)| (row, fault.within(&field.name))));
    Ok(converted.filter(|_| is_whole))
}

fn rebased(offsets: &OffsetBuffer<i32>) -> OffsetBuffer<i32> {
    OffsetBuffer::from_lengths(offsets.lengths())
}

/// Converts the `values` that `offsets` span. A fault is put down to the row that holds the value.
fn items(
    values: &ArrayRef,
    offsets: &[i32],
    field: &NestedField,
    options: &Options,
    faults: &mut Faults,
) -> Converted {
    let (first, last, mut found) = (offsets[0], offsets[offsets.len() - 1], Faults::new());
    let converted =
        convert(&values.slice(first as usize, (last - first) as usize), field, options, &mut found)?;
    faults.extend(
        found
            .into_iter()
            .map(|(item, fault)| (offsets.partition_point(|start| *start <= first + item as i32) - 1, fault)),
    );
    Ok(converted)
}

fn members(
    given: &StructArray,
    wanted: &StructType,
    options: &Options,
    faults: &mut Faults,
) -> Result<Option<Vec<ArrayRef>>, ArrowError> {
    let (names, mut columns) = (Names::of(wanted.fields()), vec![None; wanted.fields().len()]);
    for (name, column) in given.column_names().into_iter().zip(given.columns()) {
        let position = names.find(name).filter(|position| columns[*position].is_none());
        let unknown = || ArrowError::SchemaError(format!("the struct has no field {}", shown(name)));
        columns[position.ok_or_else(unknown)?] = Some(column.clone());
    }
    // A required field is null wherever its struct is. The writer checks the rest.
    let member = |(field, column): (&Arc<NestedField>, Option<ArrayRef>)| match column {
        Some(column) => {
            convert(&column, &NestedField { required: false, ..NestedField::clone(field) }, options, faults)
        }
        None => Ok(Some(new_null_array(&sql_type(&field.field_type), given.len()))),
    };
    let converted: Vec<_> = wanted.fields().iter().zip(columns).map(member).collect::<Result<_, _>>()?;
    Ok(converted.into_iter().collect())
}

fn by_text(array: &ArrayRef, field: &NestedField, options: &Options, faults: &mut Faults) -> Converted {
    let texts = match array.data_type() {
        // Bytes are text to a string column, and hexadecimal digits to the others.
        Binary if *field.field_type == PrimitiveType::String.into() => export::to_text(&cast(array, &Utf8)?)?,
        // The shortest text that reads back as a large float is another whole number.
        kind if kind.is_floating() && *field.field_type != PrimitiveType::String.into() => {
            let (doubles, shortest) = (cast(array, &Float64)?, export::to_text(array)?);
            let exact = |(double, text): (Option<f64>, Option<&str>)| match double? {
                whole
                    if whole.fract() == 0.0 && whole.abs() < 1e38 && !field.field_type.is_floating_type() =>
                {
                    Some(format!("{whole:.0}"))
                }
                _ => text.map(String::from),
            };
            StringArray::from_iter(doubles.as_primitive::<Float64Type>().iter().zip(&shortest).map(exact))
        }
        _ => export::to_text(array)?,
    };
    // What the user says of decimal commas and the like is not about text of our own making.
    let ours = Options { zone: options.zone, decimal_separator: Some('.'), ..Options::default() };
    let mut builder = Builder::new(
        field,
        Style::plain(if array.data_type().is_string() { options } else { &ours }),
        texts.len(),
    );
    let known = faults.len();
    for (row, text) in texts.iter().enumerate() {
        faults.extend(builder.push(&text.map_or(Cell::Null, Cell::Bare)).err().map(|fault| (row, fault)));
    }
    (faults.len() == known).then(|| builder.finish()).transpose()
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
}

/// `None` unless every value comes through a cast and back as it was.
pub(crate) fn cast_both_ways(array: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    cast(array, to)
        .ok()
        .filter(|converted| cast(converted, array.data_type()).is_ok_and(|back| &back == array))
}

fn lossless(array: &ArrayRef, field: &NestedField, to: &DataType, options: &Options) -> Option<ArrayRef> {
    match (array.data_type(), to) {
        _ if *field.field_type == PrimitiveType::Uuid.into() => None,
        (from, _) if from == to || (from.is_integer() && to.is_integer()) => cast(array, to).ok(),
        (Null, _) | (Float32, Float64) | (Utf8 | FixedSizeBinary(_), Binary) => cast(array, to).ok(),
        (Timestamp(_, Some(_)), Timestamp(_, Some(_))) | (Timestamp(_, None), Timestamp(_, None)) => {
            cast_both_ways(array, to)
        }
        (Timestamp(_, None), Timestamp(..)) if options.zone.is_none() => cast_both_ways(array, to),
        (from, _) if from.is_decimal() && to.is_decimal() => cast_both_ways(array, to),
        _ => None,
    }
}
