//! The functions of Postgres that only turn values into values.

use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::{ScalarValue, plan_err};

use super::functions::Call;
use crate::error::{Error, Kind, Result};

/// Postgres's patterns for times, and strftime's. One stands before any that it starts with.
#[rustfmt::skip]
const TIME_PATTERNS: &[(&str, &str)] = &[
    ("YYYY", "%Y"), ("IYYY", "%G"), ("YY", "%y"), ("FMMonth", "%B"), ("FMMM", "%-m"), ("FMDD", "%-d"), ("FMDay", "%A"),
    ("MM", "%m"), ("DDD", "%j"), ("DD", "%d"), ("IW", "%V"), ("ID", "%u"), ("HH24", "%H"), ("HH12", "%I"), ("HH", "%I"),
    ("MI", "%M"), ("SS", "%S"), ("MS", "%3f"), ("US", "%6f"), ("AM", "%p"), ("PM", "%p"), ("am", "%P"), ("pm", "%P"),
    ("Mon", "%b"), ("Dy", "%a"), ("TZH:TZM", "%:z"),
];

pub(super) fn quoted(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(super) fn format(call: &Call) -> Result<ScalarValue> {
    let Some(pattern) = call.text(0) else { return Ok(ScalarValue::Null) };
    let (mut text, mut characters, mut arguments) =
        (String::new(), pattern.chars(), (1..).map(|position| call.text(position)));
    while let Some(character) = characters.next() {
        match (character == '%').then(|| characters.next()) {
            None | Some(Some('%')) => text.push(character),
            Some(Some('s')) => text.extend(arguments.next().flatten()),
            Some(Some('I')) => text.extend(arguments.next().flatten().map(|name| quoted(&name))),
            Some(Some('L')) => {
                text += &arguments.next().flatten().map_or("NULL".into(), |value| literal(&value))
            }
            Some(_) => return plan_err!("format takes %s, %I and %L").map_err(Error::from),
        }
    }
    Ok(text.into())
}

/// A pattern with another escape character, as one with the backslash.
pub(super) fn like_escape(call: &Call) -> Result<ScalarValue> {
    let (Some(pattern), escape) = (call.text(0), call.text(1).and_then(|text| text.chars().next())) else {
        return Ok(ScalarValue::Null);
    };
    let (mut text, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        let literal = if Some(character) == escape {
            characters.next()
        } else {
            Some(character).filter(|c| *c == '\\')
        };
        text.extend(literal.filter(|c| "%_\\".contains(*c)).map(|_| '\\'));
        text.push(literal.unwrap_or(character));
    }
    Ok(text.into())
}

pub(super) fn time_format(call: &Call) -> Result<ScalarValue> {
    strftime(&call.text(0).unwrap_or_default()).map(Into::into)
}

/// A template for times, as chrono takes it. A pattern that we lack is refused, or it would be printed.
pub(crate) fn strftime(template: &str) -> Result<String> {
    let (mut rest, mut text) = (template, String::new());
    while let Some(first) = rest.chars().next() {
        // Where the case of a pattern is that of its result, only the case above is known.
        let fits = |(pattern, ours): &&(&str, &str)| {
            let is_word = ["%B", "%A", "%b", "%a", "%p", "%P"].contains(ours);
            rest.starts_with(pattern) || !is_word && rest.starts_with(&pattern.to_lowercase())
        };
        let (taken, ours) = match (TIME_PATTERNS.iter().find(fits), rest[first.len_utf8()..].split_once('"'))
        {
            (_, Some((words, _))) if first == '"' => (words.len() + 2, words),
            (Some((pattern, ours)), _) => (pattern.len(), *ours),
            _ if first.is_ascii_alphabetic() && first != 'T' => {
                let problem = format!("the pattern at {rest} in '{template}' is not supported");
                return Err(Error::new(Kind::Unsupported, problem)
                    .with_hint("strftime's, such as '%Y-%m-%d', work too".to_owned()));
            }
            _ => (first.len_utf8(), &rest[..first.len_utf8()]),
        };
        text += ours;
        rest = &rest[taken..];
    }
    Ok(text)
}

/// As in Postgres, a part of a month is that of 30 days, and a part of a day that of 24 hours.
pub(super) fn scale_interval(call: &Call) -> Result<ScalarValue> {
    let factor = call
        .arguments
        .get(1)
        .map(|factor| factor.cast_to(&datafusion::arrow::datatypes::DataType::Float64))
        .transpose()?;
    let (Some(ScalarValue::IntervalMonthDayNano(Some(span))), Some(ScalarValue::Float64(Some(factor)))) =
        (call.arguments.first(), factor)
    else {
        return Ok(ScalarValue::Null);
    };
    let months = f64::from(span.months) * factor;
    let days = f64::from(span.days) * factor + months.fract() * 30.0;
    let micros = (span.nanoseconds as f64 / 1e3 * factor + days.fract() * 86_400e6).round();
    let parts = || {
        let whole = |count: f64| i32::try_from(count as i64).ok();
        let nanos = (micros as i64).checked_mul(1000).filter(|_| factor.is_finite())?;
        Some(IntervalMonthDayNano::new(whole(months)?, whole(days)?, nanos))
    };
    parts()
        .map(|span| ScalarValue::IntervalMonthDayNano(Some(span)))
        .ok_or_else(|| Error::new(Kind::InvalidData, "the interval is out of range"))
}
