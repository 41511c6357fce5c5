//! Gives a column of a Parquet file the type of the table's. Unless that is plainly safe, its values go by way
//! of their text, and so meet the same checks as those of a CSV file.

use arrow::array::{Array, ArrayRef};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType::{self, *};
use arrow::error::ArrowError;
use bergsql_datafile::sql_type;
use iceberg::spec::NestedField;

use crate::error::Fault;
use crate::text::Cell;
use crate::value::{Builder, Style};
use crate::{Options, export};

/// `None` if it has added to `faults`.
pub(crate) fn convert(
    array: &ArrayRef,
    field: &NestedField,
    options: &Options,
    faults: &mut Vec<(usize, Box<Fault>)>,
) -> Result<Option<ArrayRef>, ArrowError> {
    if let Some(cast) =
        lossless(array, field, options).filter(|cast| !field.required || cast.logical_null_count() == 0)
    {
        return Ok(Some(cast));
    }
    // Bytes are text to a string column, and hexadecimal digits to the others.
    let is_text = is_bytes(array.data_type())
        && field.field_type.as_primitive_type() == Some(&iceberg::spec::PrimitiveType::String);
    let texts = export::to_text(&if is_text { cast(array, &Utf8)? } else { array.clone() })?;
    // What the user says of decimal commas and the like is not about text of our own making.
    let ours = Options { zone: options.zone, ..Options::default() };
    let mut builder = Builder::new(
        field,
        Style::plain(if array.data_type().is_string() { options } else { &ours }),
        texts.len(),
    );
    let known = faults.len();
    for (row, text) in texts.iter().enumerate() {
        faults.extend(
            builder
                .push(&text.map_or(Cell::Null, |text| Cell::Quoted(text.into())))
                .err()
                .map(|fault| (row, fault)),
        );
    }
    (faults.len() == known).then(|| builder.finish()).transpose()
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
}

fn is_bytes(kind: &DataType) -> bool {
    matches!(kind, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
}

fn lossless(array: &ArrayRef, field: &NestedField, options: &Options) -> Option<ArrayRef> {
    let (from, to) = (array.data_type(), &sql_type(&field.field_type));
    let is_uuid = field.field_type.as_primitive_type() == Some(&iceberg::spec::PrimitiveType::Uuid);
    let is_kin = match (from, to) {
        _ if is_uuid => false,
        _ if is_same_shape(from, to) || (from.is_integer() && to.is_integer()) => {
            return cast(array, to).ok();
        }
        (Null, _) | (Float32, Float64) => return cast(array, to).ok(),
        (_, Binary) if from.is_string() || is_bytes(from) => return cast(array, to).ok(),
        (Timestamp(_, zone), Timestamp(_, wanted)) => {
            zone.is_some() == wanted.is_some() || (zone.is_none() && options.zone.is_none())
        }
        _ => from.is_decimal() && to.is_decimal(),
    };
    cast(array, to).ok().filter(|converted| is_kin && cast(converted, from).is_ok_and(|back| &back == array))
}

/// Whether the two differ only in what they call the parts of lists and maps, and in what may be null.
fn is_same_shape(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (List(from), List(to)) => is_same_shape(from.data_type(), to.data_type()),
        (Map(from, _), Map(to, _)) if let (Struct(from), Struct(to)) = (from.data_type(), to.data_type()) => {
            from.iter().zip(to).all(|(from, to)| is_same_shape(from.data_type(), to.data_type()))
        }
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(from, to)| {
                    from.name() == to.name() && is_same_shape(from.data_type(), to.data_type())
                })
        }
        (Timestamp(from, Some(_)), Timestamp(to, Some(_))) => from == to,
        _ => from == to,
    }
}
