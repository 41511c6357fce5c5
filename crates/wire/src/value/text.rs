//! The text format of results, with `DateStyle` ISO and `IntervalStyle` postgres.

use std::fmt::{self, Display, LowerExp, Write};

use arrow::array::timezone::Tz;
use bergsql_load::export::json::non_finite;
use bytes::{BufMut, BytesMut};
use chrono::{DateTime, Datelike, NaiveDate, Offset, TimeZone, Timelike};

pub(super) fn integer(value: impl itoa::Integer, out: &mut BytesMut) -> fmt::Result {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    Ok(())
}

pub(super) fn decimal(unscaled: i128, scale: usize, out: &mut BytesMut) -> fmt::Result {
    let mut buffer = itoa::Buffer::new();
    // Dividing 128 bits is slow, and few values need it.
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    if unscaled < 0 {
        out.extend_from_slice(b"-");
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.extend_from_slice(b".");
        (fraction.len()..scale).for_each(|_| out.extend_from_slice(b"0"));
        out.extend_from_slice(fraction);
    }
    Ok(())
}

fn two_digits(value: u32) -> [u8; 2] {
    [b'0' + (value / 10 % 10) as u8, b'0' + (value % 10) as u8]
}

/// The shortest digits that read back as the same value.
pub(super) fn float<F: Copy + Into<f64> + Display + LowerExp>(value: F, out: &mut BytesMut) -> fmt::Result {
    let wide: f64 = value.into();
    if let Some(name) = non_finite(wide) {
        return out.write_str(name);
    }
    let plain_digits = if size_of::<F>() == size_of::<f32>() { f32::DIGITS } else { f64::DIGITS } as i32;
    if wide == 0.0 || (1e-3..10_f64.powi(plain_digits)).contains(&wide.abs()) {
        return write!(out, "{value}");
    }
    let scientific = format!("{value:e}");
    let (digits, exponent) = scientific.split_once('e').ok_or(fmt::Error)?;
    match exponent.parse::<i32>().map_err(|_| fmt::Error)? {
        -4..0 => write!(out, "{value}"),
        exponent => write!(out, "{digits}e{exponent:+03}"),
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
    if year > 9999 {
        integer(year / 10_000, out)?;
    }
    let [[a, b], [c, d], [e, f], [g, h]] = [year / 100, year, date.month(), date.day()].map(two_digits);
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
    rest(out)?;
    if is_common_era { Ok(()) } else { out.write_str(" BC") }
}

/// Also the clock part of an interval, where hours go beyond 24. The sign is the caller's to write.
pub(super) fn time(micros: i64, out: &mut BytesMut) -> fmt::Result {
    let (seconds, mut fraction) = (micros.unsigned_abs() / 1_000_000, micros.unsigned_abs() % 1_000_000);
    if seconds >= 100 * 3600 {
        integer(seconds / 3600 / 100, out)?;
    }
    let [[a, b], [c, d], [e, f]] =
        [seconds / 3600 % 100, seconds / 60 % 60, seconds % 60].map(|part| two_digits(part as u32));
    out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
    if fraction == 0 {
        return Ok(());
    }
    let mut digits = 6;
    while fraction % 10 == 0 {
        (fraction, digits) = (fraction / 10, digits - 1);
    }
    write!(out, ".{fraction:0digits$}")
}

/// With a zone, the time there and its offset.
pub(super) fn timestamp(micros: i64, zone: Option<Tz>, out: &mut BytesMut) -> fmt::Result {
    let instant = DateTime::from_timestamp_micros(micros).ok_or(fmt::Error)?.naive_utc();
    let offset = zone.map(|zone| zone.offset_from_utc_datetime(&instant).fix());
    let local =
        offset.map_or(Some(instant), |offset| instant.checked_add_offset(offset)).ok_or(fmt::Error)?;
    with_date(local.date(), out, |out| {
        out.write_char(' ')?;
        time(i64::from(local.num_seconds_from_midnight()) * 1_000_000 + micros.rem_euclid(1_000_000), out)?;
        let Some(east) = offset.map(|offset| offset.local_minus_utc()) else { return Ok(()) };
        out.write_char(if east < 0 { '-' } else { '+' })?;
        time(i64::from(east) * 1_000_000, out)?;
        // Minutes and seconds are shown only where an offset has them.
        out.truncate(out.len() - 3 * (usize::from(east % 60 == 0) + usize::from(east % 3600 == 0)));
        Ok(())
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
