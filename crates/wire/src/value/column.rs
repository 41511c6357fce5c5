//! Writing the values of one Arrow column.
//!
//! The column is first cast to the one Arrow type that goes with its Postgres type, so there is a writer for
//! each Postgres type and not for each of Arrow's many. A value that does not fit is an error, never a null.

use std::fmt::{self, Write};

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, DurationMicrosecondType, Float32Type,
    Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimeUnit,
    TimestampMicrosecondType, UInt32Type,
};
use arrow::error::ArrowError;
use bergsql_load::export::json;
use bytes::{BufMut, BytesMut};
use pgwire::api::Type;

use super::{EPOCH_DAYS, EPOCH_MICROS, Format, numeric, text, types};

type Result<T> = std::result::Result<T, ArrowError>;

/// Writes the value of a row that is not null. It fails for a value that Postgres has no form for.
type Writer = Box<dyn Fn(usize, &mut BytesMut) -> fmt::Result + Send + Sync>;

pub(super) struct Column {
    nulls: Option<NullBuffer>,
    writer: Writer,
    postgres_type: Type,
}

impl Column {
    pub(super) fn new(array: &ArrayRef, postgres_type: &Type, format: Format, zone: Tz) -> Result<Self> {
        let writer = match types::element(postgres_type) {
            Some(element) => list(array, element, format, zone)?,
            None => scalar(array, postgres_type, format, zone)?,
        };
        Ok(Self { nulls: array.logical_nulls(), writer, postgres_type: postgres_type.clone() })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// The value after its length, or -1 for a null.
    pub(super) fn write_field(&self, row: usize, out: &mut BytesMut) -> Result<()> {
        let start = out.len();
        out.extend_from_slice(&(-1_i32).to_be_bytes());
        if !self.is_null(row) {
            let length =
                (self.writer)(row, out).ok().and_then(|()| i32::try_from(out.len() - start - 4).ok());
            let out_of_range = || ArrowError::CastError(format!("a {} is out of range", self.postgres_type));
            out[start..start + 4].copy_from_slice(&length.ok_or_else(out_of_range)?.to_be_bytes());
        }
        Ok(())
    }
}

pub(super) fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// The type of the values behind a dictionary or a run encoding.
fn plain_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        DataType::RunEndEncoded(_, values) => values.data_type(),
        other => other,
    }
}

fn scalar(array: &ArrayRef, postgres_type: &Type, format: Format, zone: Tz) -> Result<Writer> {
    let array = &cast(array, plain_type(array.data_type()))?;
    match *postgres_type {
        Type::BOOL => {
            let values = array.as_boolean().clone();
            let forms = if format == Format::Text { *b"ft" } else { [0, 1] };
            Ok(Box::new(move |row, out| put(out, [forms[usize::from(values.value(row))]])))
        }
        Type::INT2 => primitive::<Int16Type, _>(array, format, text::integer, |n| Some(n.to_be_bytes())),
        Type::INT4 => primitive::<Int32Type, _>(array, format, text::integer, |n| Some(n.to_be_bytes())),
        Type::INT8 => primitive::<Int64Type, _>(array, format, text::integer, |n| Some(n.to_be_bytes())),
        Type::OID => primitive::<UInt32Type, _>(array, format, text::integer, |n| Some(n.to_be_bytes())),
        Type::FLOAT4 => primitive::<Float32Type, _>(array, format, text::float, |x| Some(x.to_be_bytes())),
        Type::FLOAT8 => primitive::<Float64Type, _>(array, format, text::float, |x| Some(x.to_be_bytes())),
        Type::DATE => primitive::<Date32Type, _>(array, format, text::date, |days| {
            days.checked_sub(EPOCH_DAYS).map(i32::to_be_bytes)
        }),
        Type::TIME => {
            primitive::<Time64MicrosecondType, _>(array, format, text::time, |t| Some(t.to_be_bytes()))
        }
        Type::TIMESTAMP => timestamp(array, format, None),
        Type::TIMESTAMPTZ => timestamp(array, format, Some(zone)),
        Type::INTERVAL => interval(array, format),
        Type::BYTEA => bytes(array, format),
        Type::NUMERIC if format == Format::Binary => strings(array, numeric::encode),
        Type::NUMERIC if let DataType::Decimal128(_, scale @ 0..) = *array.data_type() => {
            let values = array.as_primitive::<Decimal128Type>().values().clone();
            Ok(Box::new(move |row, out| text::decimal(values[row], scale as usize, out)))
        }
        Type::UUID if format == Format::Binary => {
            strings(array, |text, out| put(out, uuid::Uuid::try_parse(text).or(Err(fmt::Error))?))
        }
        Type::JSON => strings(&json::to_strings(array)?, |json, out| put(out, json)),
        _ => strings(array, |string, out| put(out, string)),
    }
}

fn put(out: &mut BytesMut, bytes: impl AsRef<[u8]>) -> fmt::Result {
    out.extend_from_slice(bytes.as_ref());
    Ok(())
}

fn primitive<T: ArrowPrimitiveType, const BYTES: usize>(
    array: &dyn Array,
    format: Format,
    text: impl Fn(T::Native, &mut BytesMut) -> fmt::Result + Send + Sync + 'static,
    binary: fn(T::Native) -> Option<[u8; BYTES]>,
) -> Result<Writer> {
    let values = cast(array, &T::DATA_TYPE)?.as_primitive::<T>().values().clone();
    Ok(match format {
        Format::Text => Box::new(move |row, out| text(values[row], out)),
        Format::Binary => Box::new(move |row, out| put(out, binary(values[row]).ok_or(fmt::Error)?)),
    })
}

fn strings(
    array: &dyn Array,
    write: impl Fn(&str, &mut BytesMut) -> fmt::Result + Send + Sync + 'static,
) -> Result<Writer> {
    let values = cast(array, &DataType::Utf8)?.as_string::<i32>().clone();
    Ok(Box::new(move |row, out| write(values.value(row), out)))
}

fn bytes(array: &dyn Array, format: Format) -> Result<Writer> {
    let write: fn(&[u8], &mut BytesMut) -> fmt::Result = match format {
        Format::Text => text::bytea,
        Format::Binary => |value, out| put(out, value),
    };
    let values = cast(array, &DataType::LargeBinary)?.as_binary::<i64>().clone();
    Ok(Box::new(move |row, out| write(values.value(row), out)))
}

/// Arrow holds a timestamp with a zone as UTC, so casting the zone away changes nothing.
fn timestamp(array: &dyn Array, format: Format, zone: Option<Tz>) -> Result<Writer> {
    let text = move |micros, out: &mut BytesMut| text::timestamp(micros, zone, out);
    primitive::<TimestampMicrosecondType, _>(array, format, text, |micros| {
        micros.checked_sub(EPOCH_MICROS).map(i64::to_be_bytes)
    })
}

fn interval(array: &dyn Array, format: Format) -> Result<Writer> {
    const DAY: i64 = 86_400_000_000;
    let write = move |months: i32, days: i32, micros: i64, out: &mut BytesMut| match format {
        Format::Text => text::interval(months, days, micros, out),
        Format::Binary => {
            put(out, [&micros.to_be_bytes()[..], &days.to_be_bytes(), &months.to_be_bytes()].concat())
        }
    };
    // A duration does not go through an interval, whose nanoseconds end at 292 years.
    if let DataType::Duration(_) = array.data_type() {
        let durations = cast(array, &DataType::Duration(TimeUnit::Microsecond))?;
        let micros = durations.as_primitive::<DurationMicrosecondType>().values().clone();
        return Ok(Box::new(move |row, out| write(0, (micros[row] / DAY) as i32, micros[row] % DAY, out)));
    }
    let intervals = cast(array, &IntervalMonthDayNanoType::DATA_TYPE)?;
    let values = intervals.as_primitive::<IntervalMonthDayNanoType>().values().clone();
    Ok(Box::new(move |row, out| {
        write(values[row].months, values[row].days, values[row].nanoseconds / 1000, out)
    }))
}

fn list(array: &dyn Array, element: &Type, format: Format, zone: Tz) -> Result<Writer> {
    let list_type = match plain_type(array.data_type()) {
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => DataType::List(item.clone()),
        other => other.clone(),
    };
    let lists: ListArray = cast(array, &list_type)?.as_list().clone();
    let items = Column::new(lists.values(), element, format, zone)?;
    Ok(Box::new(move |row, out| {
        let rows = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
        match format {
            Format::Text => text_list(&items, rows, out),
            Format::Binary => binary_list(&items, rows, out),
        }
    }))
}

fn text_list(items: &Column, rows: std::ops::Range<usize>, out: &mut BytesMut) -> fmt::Result {
    let mut item = BytesMut::new();
    out.write_char('{')?;
    for row in rows.clone() {
        if row > rows.start {
            out.write_char(',')?;
        }
        if items.is_null(row) {
            out.write_str("NULL")?;
        } else {
            item.clear();
            (items.writer)(row, &mut item)?;
            text::array_item(&item, out);
        }
    }
    out.write_char('}')
}

fn binary_list(items: &Column, mut rows: std::ops::Range<usize>, out: &mut BytesMut) -> fmt::Result {
    let dimensions = i32::from(!rows.is_empty());
    out.put_i32(dimensions);
    out.put_i32(i32::from(rows.clone().any(|row| items.is_null(row))));
    out.put_u32(items.postgres_type.oid());
    if dimensions == 1 {
        let first_index = 1;
        out.put_i32(rows.len() as i32);
        out.put_i32(first_index);
    }
    rows.try_for_each(|row| items.write_field(row, out)).or(Err(fmt::Error))
}
