//! Cells come in; an array of a column's type goes out. A cell is taken exactly, or not at all.

mod nested;
pub(crate) mod number;
pub(crate) mod time;

use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, BooleanBuilder, FixedSizeBinaryBuilder, PrimitiveBuilder,
    StringBuilder,
};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use bergsql_datafile::sql_type;
use bergsql_table::inspect::type_name;
use iceberg::spec::{NestedField, PrimitiveType, Type};

pub(crate) use time::DayOrder;
pub use time::offset_on_the_clock;

use crate::Options;
use crate::error::{Fault, Fit, Misfit};
use crate::text::{Cell, Layout};

/// How the values of one column are spelt.
#[derive(Clone, Copy)]
pub(crate) struct Style<'a> {
    pub options: &'a Options,
    /// Where to look for the order of day and month.
    pub column: Option<(&'a Layout, &'a str)>,
}

impl<'a> Style<'a> {
    pub fn plain(options: &'a Options) -> Self {
        Self { options, column: None }
    }
}

enum Failure {
    Misfit(Misfit),
    Inside(Box<Fault>),
}

/// After a failure it is good only for finding more of them.
trait Values {
    /// `mark` is the decimal separator, if it is known.
    fn push(&mut self, text: &str, mark: Option<char>) -> Result<(), Failure>;
    fn push_null(&mut self);
    fn finish(self: Box<Self>) -> Result<ArrayRef, ArrowError>;
}

pub(crate) struct Builder<'a> {
    field: &'a NestedField,
    options: &'a Options,
    values: Box<dyn Values + 'a>,
}

impl<'a> Builder<'a> {
    pub fn new(field: &'a NestedField, style: Style<'a>, rows: usize) -> Self {
        let values = match &*field.field_type {
            Type::Primitive(kind) => primitive(kind, sql_type(&field.field_type), style, rows),
            other => nested::values(other, Style::plain(style.options)),
        };
        Self { field, options: style.options, values }
    }

    #[inline]
    pub fn push(&mut self, cell: &Cell) -> Fit {
        let mark = if matches!(cell, Cell::Json(_)) { Some('.') } else { self.options.decimal_separator };
        match cell.text().map(|text| (text, self.values.push(text, mark))) {
            Some((_, Ok(()))) => Ok(()),
            other => self.push_rare(other.and_then(|(text, pushed)| Some((text, pushed.err()?)))),
        }
    }

    #[inline(never)]
    fn push_rare(&mut self, failed: Option<(&str, Failure)>) -> Fit {
        let is_null =
            |text: &str| text.trim().is_empty() || self.options.nulls.iter().any(|null| null == text.trim());
        let fault = match failed {
            Some((_, Failure::Inside(fault))) => fault,
            Some((text, Failure::Misfit(misfit))) if !is_null(text) => {
                Fault::of(text, &type_name(&self.field.field_type), misfit)
            }
            _ if self.field.required => Fault::null(),
            _ => return self.leave_open(),
        };
        Err(fault.within(&self.field.name))
    }

    /// A null, even where none may stay.
    pub fn leave_open(&mut self) -> Fit {
        self.values.push_null();
        Ok(())
    }

    pub fn finish(self) -> Result<ArrayRef, ArrowError> {
        self.values.finish()
    }
}

/// An Arrow builder, with how to append a text and a null to it.
struct Leaf<B, F>(B, F, fn(&mut B));

impl<B: ArrayBuilder, F: FnMut(&mut B, &str, Option<char>) -> Result<(), Misfit>> Values for Leaf<B, F> {
    fn push(&mut self, text: &str, mark: Option<char>) -> Result<(), Failure> {
        self.1(&mut self.0, text, mark).map_err(Failure::Misfit)
    }

    fn push_null(&mut self) {
        self.2(&mut self.0);
    }

    fn finish(mut self: Box<Self>) -> Result<ArrayRef, ArrowError> {
        Ok(Arc::new(self.0.finish()))
    }
}

fn leaf<'a, B: ArrayBuilder>(
    builder: B,
    append_null: fn(&mut B),
    append: impl FnMut(&mut B, &str, Option<char>) -> Result<(), Misfit> + 'a,
) -> Box<dyn Values + 'a> {
    Box::new(Leaf(builder, append, append_null))
}

fn fixed_width<'a, T: ArrowPrimitiveType>(
    kind: DataType,
    rows: usize,
    read: impl Fn(&str, Option<char>) -> Result<T::Native, Misfit> + 'a,
) -> Box<dyn Values + 'a> {
    let builder = PrimitiveBuilder::<T>::with_capacity(rows).with_data_type(kind);
    leaf(builder, PrimitiveBuilder::append_null, move |builder, text, mark| {
        read(text, mark).map(|value| builder.append_value(value))
    })
}

fn primitive<'a>(
    kind: &'a PrimitiveType,
    arrow: DataType,
    style: Style<'a>,
    rows: usize,
) -> Box<dyn Values + 'a> {
    use PrimitiveType::*;
    let (is_from_client, has_zone) =
        (style.options.is_from_client, matches!(kind, Timestamptz | TimestamptzNs));
    let texts = || StringBuilder::with_capacity(rows, 8 * rows);
    match *kind {
        Int => fixed_width::<Int32Type>(arrow, rows, number::whole),
        Long => fixed_width::<Int64Type>(arrow, rows, number::whole),
        Float => fixed_width::<Float32Type>(arrow, rows, number::float),
        Double => fixed_width::<Float64Type>(arrow, rows, number::float),
        Decimal { precision, scale } => {
            let limit = 10_u128.pow(precision);
            fixed_width::<Decimal128Type>(arrow, rows, move |text, mark| {
                number::decimal(text, mark, scale, limit)
            })
        }
        Date => fixed_width::<Date32Type>(arrow, rows, move |text, _| time::date(text, style)),
        Time => fixed_width::<Time64MicrosecondType>(arrow, rows, move |text, _| time::time(text, style)),
        Timestamp | Timestamptz => fixed_width::<TimestampMicrosecondType>(arrow, rows, move |text, _| {
            time::timestamp(text, style, has_zone, 1000)
        }),
        TimestampNs | TimestamptzNs => fixed_width::<TimestampNanosecondType>(arrow, rows, move |text, _| {
            time::timestamp(text, style, has_zone, 1)
        }),
        Boolean => {
            leaf(BooleanBuilder::with_capacity(rows), BooleanBuilder::append_null, |builder, text, _| {
                boolean(text).map(|value| builder.append_value(value))
            })
        }
        String => leaf(texts(), StringBuilder::append_null, |builder, text, _| {
            builder.append_value(text);
            Ok(())
        }),
        Uuid => leaf(texts(), StringBuilder::append_null, |builder, text, _| {
            uuid::Uuid::try_parse(text.trim())
                .map(|uuid| builder.append_value(uuid.to_string()))
                .map_err(|_| Misfit::Other)
        }),
        Binary => leaf(BinaryBuilder::new(), BinaryBuilder::append_null, move |builder, text, _| {
            bytes(text, is_from_client).map(|value| builder.append_value(value))
        }),
        Fixed(length) => leaf(
            FixedSizeBinaryBuilder::new(length as i32),
            FixedSizeBinaryBuilder::append_null,
            move |builder, text, _| {
                builder
                    .append_value(bytes(text, is_from_client)?)
                    .map_err(|_| Misfit::Because("it has another length"))
            },
        ),
    }
}

fn boolean(text: &str) -> Result<bool, Misfit> {
    let is_one_of = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    match is_one_of(["true", "t", "yes", "y", "on", "1"]) {
        false if !is_one_of(["false", "f", "no", "n", "off", "0"]) => Err(Misfit::Other),
        value => Ok(value),
    }
}

fn bytes(text: &str, is_from_client: bool) -> Result<Vec<u8>, Misfit> {
    // To Postgres, plain characters stand for themselves.
    if is_from_client && !text.contains('\\') {
        return Ok(text.into());
    }
    let digits = ["\\x", "0x"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
    hex::decode(digits).map_err(|_| Misfit::Because("bytes are written in hexadecimal"))
}
