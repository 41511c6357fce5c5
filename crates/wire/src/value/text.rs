//! The text format of results, with `DateStyle` ISO, `IntervalStyle` postgres and `TimeZone` UTC.

use std::fmt::{self, Display, LowerExp, Write};

use bytes::{BufMut, BytesMut};
use chrono::{DateTime, Datelike, NaiveDate, Timelike};

pub(super) fn plain(value: impl Display, out: &mut BytesMut) -> fmt::Result {
    write!(out, "{value}")
}

pub(crate) fn non_finite(value: f64) -> Option<&'static str> {
    match value {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => value.is_nan().then_some("NaN"),
    }
}

/// The shortest digits that read back as the same value.
pub(super) fn float<F: Copy + Into<f64> + Display + LowerExp>(value: F, out: &mut BytesMut) -> fmt::Result {
    let wide: f64 = value.into();
    match non_finite(wide) {
        Some(name) => out.write_str(name),
        None if wide == 0.0 || (1e-4..1e15).contains(&wide.abs()) => write!(out, "{value}"),
        None => write!(out, "{value:e}"),
    }
}

pub(super) fn bytea(value: &[u8], out: &mut BytesMut) -> fmt::Result {
    out.write_str("\\x")?;
    value.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
}

pub(super) fn date(days: i32, out: &mut BytesMut) -> fmt::Result {
    with_date(NaiveDate::from_epoch_days(days).ok_or(fmt::Error)?, out, |_| Ok(()))
}

/// The era comes last, after any time of day.
fn with_date(
    date: NaiveDate,
    out: &mut BytesMut,
    rest: impl Fn(&mut BytesMut) -> fmt::Result,
) -> fmt::Result {
    let (is_common_era, year) = date.year_ce();
    write!(out, "{year:04}-{:02}-{:02}", date.month(), date.day())?;
    rest(out)?;
    out.write_str(if is_common_era { "" } else { " BC" })
}

/// Also the clock part of an interval, where hours go beyond 24. The sign is the caller's to write.
pub(super) fn time(micros: i64, out: &mut BytesMut) -> fmt::Result {
    let (seconds, mut fraction) = (micros.unsigned_abs() / 1_000_000, micros.unsigned_abs() % 1_000_000);
    write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    if fraction == 0 {
        return Ok(());
    }
    let mut digits = 6;
    while fraction % 10 == 0 {
        (fraction, digits) = (fraction / 10, digits - 1);
    }
    write!(out, ".{fraction:0digits$}")
}

pub(super) fn timestamp(micros: i64, out: &mut BytesMut) -> fmt::Result {
    instant(micros, "", out)
}

pub(super) fn timestamptz(micros: i64, out: &mut BytesMut) -> fmt::Result {
    instant(micros, "+00", out)
}

fn instant(micros: i64, zone: &str, out: &mut BytesMut) -> fmt::Result {
    let instant = DateTime::from_timestamp_micros(micros).ok_or(fmt::Error)?;
    let of_day = i64::from(instant.num_seconds_from_midnight()) * 1_000_000 + micros.rem_euclid(1_000_000);
    with_date(instant.date_naive(), out, |out| {
        out.write_char(' ')?;
        time(of_day, out)?;
        out.write_str(zone)
    })
}

pub(super) fn interval(months: i32, days: i32, micros: i64, out: &mut BytesMut) -> fmt::Result {
    // After a negative part, a positive one carries its sign.
    let (mut space, mut plus) = ("", "");
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            let sign = if count > 0 { plus } else { "" };
            write!(out, "{space}{sign}{count} {unit}{}", if count == 1 { "" } else { "s" })?;
            (space, plus) = (" ", if count < 0 { "+" } else { "" });
        }
    }
    if micros == 0 && !space.is_empty() {
        return Ok(());
    }
    write!(out, "{space}{}", if micros < 0 { "-" } else { plus })?;
    time(micros, out)
}

/// An item of an array, in quotes where it would otherwise be read as something else.
pub(super) fn array_item(item: &[u8], out: &mut BytesMut) {
    let is_special = |byte: &u8| b"{},\"\\ \t\n\r\x0b\x0c".contains(byte);
    if !item.is_empty() && !item.eq_ignore_ascii_case(b"null") && !item.iter().any(is_special) {
        return out.put_slice(item);
    }
    out.put_u8(b'"');
    for &byte in item {
        if matches!(byte, b'"' | b'\\') {
            out.put_u8(b'\\');
        }
        out.put_u8(byte);
    }
    out.put_u8(b'"');
}
