//! Finds the columns of files, and for each the narrowest type that holds all its values unchanged.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, TimeUnit};
use bergsql_datafile::pool;
use bergsql_table::Activity;
use chrono::Timelike;
use futures::TryStreamExt;

use crate::arrays::cast_both_ways;
use crate::columns::key;
use crate::error::Misfit;
use crate::parts::Content;
use crate::text::{Cell, Layout, json};
use crate::value::Style;
use crate::value::number::{self, Exact};
use crate::value::time::{self, Moment};
use crate::{Error, Options, Part, Parts, Result};

/// Of the file, or of one struct in it.
const MAX_COLUMNS: usize = 10_000;
/// What nests deeper stays JSON text.
const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone, Default)]
enum Guess {
    #[default]
    Nothing,
    Boolean,
    Number(Digits),
    Date,
    Time,
    Timestamp {
        has_zone: bool,
    },
    Text,
    /// Text too, though some of its values are something else.
    Mixed,
    List(Box<Guess>),
    Struct(Members),
    /// A Parquet file says so.
    Stated(DataType),
}

#[derive(Debug, Clone, Copy, Default)]
struct Digits {
    whole: i32,
    fraction: i32,
    is_beyond_long: bool,
    is_beyond_double: bool,
    /// Written with a point or an exponent.
    is_measure: bool,
    is_only_float: bool,
}

#[derive(Debug, Clone, Default)]
struct Members {
    in_order: Vec<(String, Guess)>,
    positions: HashMap<String, usize>,
}

/// Reads all of `parts`, since the last row may be the one that needs a wider type.
pub async fn survey(parts: Parts, options: &Arc<Options>, activity: &Activity) -> Result<Vec<Field>> {
    let look = |part: Part| {
        let options = options.clone();
        pool::run(move || Members::of(&part, &options).map(|members| (members, part.origin)))
    };
    let (mut seen, mut all) = (parts.map_ok(look).try_buffered(2 * pool::threads()), Members::default());
    while let Some((members, origin)) = seen.try_next().await? {
        all.absorb(members);
        if all.in_order.len() > MAX_COLUMNS {
            return Err(Error::file(&origin.name, format!("it has more than {MAX_COLUMNS} columns"), None));
        }
    }
    for (name, _) in all.in_order.iter().filter(|(_, guess)| matches!(guess, Guess::Mixed)) {
        activity.notice(format!("column {name} has values of several kinds, so it is read as text; NULL_IF names those that stand for none"));
    }
    Ok(all.fields())
}

/// pandas writes nanoseconds whether or not there are any.
fn needed_type(column: &ArrayRef) -> DataType {
    let DataType::Timestamp(_, zone) = column.data_type() else { return column.data_type().clone() };
    let micros = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
    cast_both_ways(column, &micros).map_or(column.data_type().clone(), |_| micros)
}

/// One that holds the values of both.
fn wider(one: &DataType, other: &DataType) -> Option<DataType> {
    Some(match (one, other) {
        (DataType::Null, _) => other.clone(),
        _ if one.equals_datatype(other) => one.clone(),
        _ if one.is_integer() && other.is_integer() => DataType::Int64,
        _ if one.is_floating() && other.is_floating() => DataType::Float64,
        (DataType::Decimal128(_, scale), DataType::Decimal128(_, its_scale)) => {
            DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale.max(its_scale))
        }
        (DataType::Timestamp(unit, zone), DataType::Timestamp(its_unit, its_zone))
            if zone.is_some() == its_zone.is_some() =>
        {
            DataType::Timestamp(*unit.max(its_unit), zone.clone())
        }
        _ => return None,
    })
}

/// Whether `text` is hardly the name of a column.
pub(crate) fn is_value(text: &str, options: &Options) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && !matches!(Guess::of_text(text, options), Guess::Text)
}

impl Members {
    fn of(part: &Part, options: &Options) -> Result<Self> {
        let mut found = Self::default();
        match &part.content {
            Content::Arrays(batch) => {
                for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                    *found.named(field.name()) = Guess::Stated(needed_type(column));
                }
            }
            Content::Text(layout, chunk) => {
                let (text, mut cells, mut members) = (chunk.text(&part.origin.name)?, Vec::new(), Vec::new());
                layout
                    .names
                    .iter()
                    .flatten()
                    .filter(|name| !name.is_empty())
                    .for_each(|name| _ = found.named(name));
                // A broken record is reported when it is read.
                for record in chunk.records.iter().map(|record| &text[record.clone()]) {
                    if layout.names.is_none() && matches!(Layout::members(record, &mut members), Ok(true)) {
                        found.note(&members, options, 0);
                    } else if layout.names.is_some()
                        && matches!(layout.cells(record, options, &mut cells), Ok(true))
                    {
                        found
                            .in_order
                            .iter_mut()
                            .zip(&cells)
                            .for_each(|((_, guess), cell)| guess.note_text(cell.text(), options));
                    }
                }
            }
        }
        for (name, value) in &part.origin.folders {
            if let guess @ Guess::Nothing = found.named(name) {
                guess.note_text(value.as_deref(), options);
            }
        }
        Ok(found)
    }

    fn named(&mut self, name: &str) -> &mut Guess {
        let position = self.positions.get(name).copied().unwrap_or_else(|| {
            let position = *self.positions.entry(key(name)).or_insert(self.in_order.len());
            self.positions.insert(name.into(), position);
            self.in_order
                .extend((position == self.in_order.len()).then(|| (name.trim().into(), Guess::Nothing)));
            position
        });
        &mut self.in_order[position].1
    }

    fn note(&mut self, members: &json::Members, options: &Options, depth: usize) {
        members.iter().for_each(|(name, cell)| self.named(name).note_json(cell, options, depth));
    }

    fn absorb(&mut self, other: Self) {
        other.in_order.into_iter().for_each(|(name, guess)| self.named(&name).absorb(guess));
    }

    fn fields(self) -> Vec<Field> {
        self.in_order.into_iter().map(|(name, guess)| Field::new(name, guess.data_type(), true)).collect()
    }
}

impl Digits {
    /// `None` for what is no number, or would not look the same as one: `007`, `+4930`, `555 123 456`.
    fn of(text: &str, mark: Option<char>) -> Option<Self> {
        let is_code = matches!(text.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        // `12E3` may be an article's number, where `1.2E3` and `1E-3` are not.
        let is_code =
            is_code || (text.contains(['e', 'E']) && text.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        if is_code || text.contains([' ', '\'', '(']) || text.ends_with('-') {
            return None;
        }
        Self::of_number(text, mark)
    }

    fn of_number(text: &str, mark: Option<char>) -> Option<Self> {
        let Exact { digits, scale } = match number::exact(text, mark) {
            Ok(exact) => exact,
            // Reading it will ask for the option.
            Err(Misfit::Ambiguous { .. }) => return Some(Self { is_measure: true, ..Self::default() }),
            Err(_) => {
                let is_named = ["NaN", "Infinity", "-Infinity", "inf", "-inf"]
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(text));
                return is_named.then_some(Self { is_measure: true, is_only_float: true, ..Self::default() });
            }
        };
        let count = digits.unsigned_abs().checked_ilog10().map_or(0, |log| log as i32 + 1);
        let significant = |number: String| {
            number.split('e').next().unwrap_or_default().replace(['.', '-'], "").trim_matches('0').to_owned()
        };
        let survives = || {
            number::float::<f64>(text, mark)
                .is_ok_and(|double| significant(format!("{double:e}")) == significant(digits.to_string()))
        };
        let is_measure = scale != 0 || text.contains(['e', 'E', mark.unwrap_or('.')]);
        Some(Self {
            whole: count - scale,
            fraction: scale.max(0),
            is_beyond_long: i64::try_from(digits).is_err(),
            is_beyond_double: (count > f64::DIGITS as i32 || scale.abs() > 290) && !survives(),
            is_measure,
            is_only_float: false,
        })
    }

    fn data_type(self) -> DataType {
        match self {
            Self { is_measure: false, is_beyond_long: false, .. } => DataType::Int64,
            Self { is_measure: true, is_beyond_double: false, .. } => DataType::Float64,
            Self { is_measure: true, is_only_float: false, whole, fraction, .. }
                if whole.max(0) + fraction <= DECIMAL128_MAX_PRECISION.into() =>
            {
                DataType::Decimal128(DECIMAL128_MAX_PRECISION, fraction as i8)
            }
            _ => DataType::Utf8,
        }
    }
}

impl Guess {
    fn of_text(text: &str, options: &Options) -> Self {
        match text.trim() {
            "" => Self::Nothing,
            _ if options.is_all_text => Self::Text,
            text if options.nulls.iter().any(|null| null == text) => Self::Nothing,
            text if ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text)) => Self::Boolean,
            text if options.date_format.is_some()
                && let dated @ Self::Date = Self::of_time(text, options) =>
            {
                dated
            }
            text => Digits::of(text, options.decimal_separator)
                .map_or_else(|| Self::of_time(text, options), Self::Number),
        }
    }

    fn of_time(text: &str, options: &Options) -> Self {
        let is_code = options.date_format.is_none()
            && options.timestamp_format.is_none()
            && text.bytes().all(|byte| byte.is_ascii_digit());
        match time::moment(text, Style::plain(options)) {
            _ if is_code => Self::Text,
            Ok(Moment { time: None, .. }) => Self::Date,
            Ok(Moment { time: Some(time), offset, .. }) if time.nanosecond() % 1000 == 0 => {
                Self::Timestamp { has_zone: offset.is_some() }
            }
            // The rest of its column may settle it, and else reading it will ask for the option.
            Err(Misfit::Ambiguous { .. }) if text.contains(':') => {
                Self::Timestamp { has_zone: text.ends_with('Z') || text.contains('+') }
            }
            Err(Misfit::Ambiguous { .. }) => Self::Date,
            _ if text.matches(':').count() == 2 && time::time(text, Style::plain(options)).is_ok() => {
                Self::Time
            }
            _ => Self::Text,
        }
    }

    fn note_text(&mut self, text: Option<&str>, options: &Options) {
        match (text, &self) {
            (None, _) | (_, Self::Mixed) => {}
            // Trying each spelling of a date on all of a column of text would be slow.
            (Some(text), Self::Text)
                if options.is_all_text
                    || !text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte)) => {}
            (Some(text), Self::Text) => {
                self.absorb(Digits::of(text, options.decimal_separator).map_or(Self::Text, Self::Number))
            }
            (Some(text), _) => self.absorb(Self::of_text(text, options)),
        }
    }

    fn note_json(&mut self, cell: &Cell, options: &Options, depth: usize) {
        let may_nest = depth < MAX_DEPTH && !options.is_all_text;
        let mut members = Vec::new();
        match (cell, &mut *self) {
            (Cell::Null, _) | (_, Self::Mixed) | (Cell::Quoted(_), Self::Text) => {}
            (Cell::Json(text), Self::Nothing) if may_nest && text.starts_with(['[', '{']) => {
                *self = if text.starts_with('[') {
                    Self::List(Box::default())
                } else {
                    Self::Struct(Members::default())
                };
                self.note_json(cell, options, depth);
            }
            (Cell::Json(text), Self::List(item)) if let Ok(items) = json::items(text) => {
                items.iter().for_each(|cell| item.note_json(cell, options, depth + 1))
            }
            (Cell::Json(text), Self::Struct(known)) if json::members(text, &mut members).is_ok() => {
                known.note(&members, options, depth + 1)
            }
            (Cell::Json(text), _)
                if !options.is_all_text && text.ends_with(|last: char| last.is_ascii_digit()) =>
            {
                self.absorb(Digits::of_number(text, Some('.')).map_or(Self::Text, Self::Number))
            }
            (Cell::Json(text) | Cell::Bare(text), _) => self.note_text(Some(text), options),
            (Cell::Quoted(text), _) => {
                self.absorb(if options.is_all_text { Self::Text } else { Self::of_time(text, options) })
            }
        }
    }

    fn absorb(&mut self, other: Self) {
        use Guess::*;
        match (&mut *self, other) {
            (_, Nothing | Stated(DataType::Null))
            | (Boolean, Boolean)
            | (Date, Date)
            | (Time, Time)
            | (Timestamp { has_zone: false }, Date) => {}
            (Nothing, other) | (Date, other @ Timestamp { has_zone: false }) => *self = other,
            (Timestamp { has_zone }, Timestamp { has_zone: other }) if *has_zone == other => {}
            (Number(known), Number(other)) => {
                *known = Digits {
                    whole: known.whole.max(other.whole),
                    fraction: known.fraction.max(other.fraction),
                    is_beyond_long: known.is_beyond_long || other.is_beyond_long,
                    is_beyond_double: known.is_beyond_double || other.is_beyond_double,
                    is_measure: known.is_measure || other.is_measure,
                    is_only_float: known.is_only_float || other.is_only_float,
                }
            }
            (List(item), List(other)) => item.absorb(*other),
            (Struct(known), Struct(other)) if known.in_order.len() <= MAX_COLUMNS => known.absorb(other),
            (Stated(known), Stated(other)) if let Some(wider) = wider(known, &other) => *known = wider,
            (Text, Text | Date | Time | Timestamp { .. }) => {}
            _ => *self = Mixed,
        }
    }

    fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Number(digits) => digits.data_type(),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp { has_zone } => {
                DataType::Timestamp(TimeUnit::Microsecond, has_zone.then(|| "+00:00".into()))
            }
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Struct(members) if (1..=MAX_COLUMNS).contains(&members.in_order.len()) => {
                DataType::Struct(members.fields().into())
            }
            Self::Stated(kind) if !kind.is_null() => kind,
            _ => DataType::Utf8,
        }
    }
}
