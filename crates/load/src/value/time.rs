//! Dates and times as people write them.

use arrow::array::timezone::Tz;
use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, Days, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone, Timelike};

use super::Style;
use crate::error::Misfit;

/// Those that can be read in one way only.
const DATE_FORMATS: [&str; 9] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d/%B/%Y",
    "%B %d, %Y",
    "%B %d %Y",
];
const TIME_FORMATS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
const CUT: Misfit = Misfit::Because("digits of its seconds would be lost");
const DAY_OR_MONTH: Misfit = Misfit::Ambiguous {
    why: "the day or the month may come first",
    hint: "give DATE_FORMAT 'DD/MM/YYYY' or DATE_FORMAT 'MM/DD/YYYY'",
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum DayOrder {
    DayFirst,
    MonthFirst,
}

impl DayOrder {
    /// The date that `text` starts with, and the rest.
    fn read(self, text: &str) -> Option<(NaiveDate, &str)> {
        let formats =
            if self == Self::DayFirst { ["%d/%m/%Y", "%d-%m-%Y"] } else { ["%m/%d/%Y", "%m-%d-%Y"] };
        formats.into_iter().find_map(|format| in_format(text, format))
    }

    /// If `text` starts with a date in one order only.
    pub fn shown_by(text: &str) -> Option<Self> {
        let fitting =
            [Self::DayFirst, Self::MonthFirst].into_iter().filter(|order| order.read(text.trim()).is_some());
        itertools::Itertools::exactly_one(fitting).ok()
    }
}

pub(crate) struct Moment {
    pub date: NaiveDate,
    pub time: Option<NaiveTime>,
    /// In seconds east of UTC.
    pub offset: Option<i32>,
}

/// chrono would take `24` for the year 24.
fn in_format<'a>(text: &'a str, format: &str) -> Option<(NaiveDate, &'a str)> {
    NaiveDate::parse_and_remainder(text, format).ok().filter(|(date, _)| date.year() >= 1000)
}

#[inline]
fn number(digits: &[u8]) -> Option<u32> {
    digits
        .iter()
        .try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + u32::from(digit - b'0')))
}

#[inline]
fn iso_date(text: &str) -> Option<(NaiveDate, &str)> {
    let (start, rest) = text.split_at_checked(10)?;
    let [a, b, c, d, b'-', e, f, b'-', g, h] = *start.as_bytes() else { return None };
    Some((NaiveDate::from_ymd_opt(number(&[a, b, c, d])? as i32, number(&[e, f])?, number(&[g, h])?)?, rest))
}

fn leading_date<'a>(text: &'a str, style: Style) -> Result<(NaiveDate, &'a str), Misfit> {
    if let Some(format) = &style.options.date_format {
        return in_format(text, format)
            .or_else(|| iso_date(text))
            .ok_or(Misfit::Because("it does not match DATE_FORMAT"));
    }
    if style.options.timestamp_format.is_some() {
        return iso_date(text).ok_or(Misfit::Because("it does not match TIMESTAMP_FORMAT"));
    }
    if let Some(found) =
        iso_date(text).or_else(|| DATE_FORMATS.into_iter().find_map(|format| in_format(text, format)))
    {
        return Ok(found);
    }
    let readings = (DayOrder::DayFirst.read(text), DayOrder::MonthFirst.read(text));
    let order = || style.column.and_then(|(layout, name)| layout.day_order(name, style.options));
    match readings {
        (None, None) if text.len() == 8 => in_format(text, "%Y%m%d").ok_or(Misfit::Other),
        (None, None) => Err(Misfit::Other),
        _ if let Some(order) = order() => order.read(text).ok_or(DAY_OR_MONTH),
        (Some(one), Some(other)) if one != other => Err(DAY_OR_MONTH),
        (one, other) => one.or(other).ok_or(Misfit::Other),
    }
}

/// The time of day that `text` starts with, and the rest.
fn leading_time<'a>(text: &'a str, style: Style) -> Result<(NaiveTime, &'a str), Misfit> {
    let fraction = text
        .split_once('.')
        .map_or("", |(_, rest)| &rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len())]);
    if fraction.trim_end_matches('0').len() > 9 {
        return Err(CUT);
    }
    let iso = || {
        let [a, b, b':', c, d, b':', e, f] = *text.as_bytes().first_chunk()? else { return None };
        let rest =
            text[8..].strip_prefix('.').map_or(Some(&text[8..]), |rest| rest.strip_prefix(fraction))?;
        let nanos = number(&fraction.as_bytes()[..fraction.len().min(9)])?
            * 10_u32.pow(9 - fraction.len().min(9) as u32);
        let time = NaiveTime::from_hms_nano_opt(number(&[a, b])?, number(&[c, d])?, number(&[e, f])?, nanos)?;
        (!rest.trim_start().starts_with(['a', 'A', 'p', 'P'])
            && (fraction.is_empty() || text[8..].starts_with('.')))
        .then_some((time, rest))
    };
    let in_format = |format: &str| NaiveTime::parse_and_remainder(text, format).ok();
    let found = style
        .options
        .time_format
        .as_deref()
        .and_then(in_format)
        .or_else(iso)
        .or_else(|| TIME_FORMATS.into_iter().find_map(in_format));
    found.filter(|(time, _)| time.nanosecond() < 1_000_000_000).ok_or(Misfit::Other)
}

fn offset(text: &str) -> Option<i32> {
    let text = text.trim_start_matches("UTC").trim_start_matches("GMT");
    let (sign, digits) = match text.split_at_checked(1) {
        _ if text.is_empty() || text.eq_ignore_ascii_case("z") => return Some(0),
        Some(("+", digits)) => (1, digits.replace(':', "")),
        Some(("-", digits)) => (-1, digits.replace(':', "")),
        _ => return None,
    };
    let (pairs @ ([_] | [_, _] | [_, _, _]), []) = digits.as_bytes().as_chunks::<2>() else { return None };
    let seconds = pairs
        .iter()
        .zip([(3600, 24), (60, 60), (1, 60)])
        .map(|(pair, (unit, limit))| Some(number(pair).filter(|count| *count < limit)? * unit));
    Some(sign * seconds.sum::<Option<u32>>()? as i32)
}

pub(crate) fn moment(text: &str, style: Style) -> Result<Moment, Misfit> {
    let (text, mut parsed) = (text.trim(), Parsed::new());
    if let Some(format) = &style.options.timestamp_format
        && chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).is_ok()
        && let Ok(wall) = parsed.to_naive_datetime_with_offset(parsed.offset().unwrap_or(0))
        && wall.year() >= 1000
    {
        return Ok(Moment { date: wall.date(), time: Some(wall.time()), offset: parsed.offset() });
    }
    let (date, rest) = leading_date(text, style)?;
    if rest.is_empty() {
        return Ok(Moment { date, time: None, offset: None });
    }
    let rest = rest.strip_prefix(['T', 't', ' ', ',']).ok_or(Misfit::Other)?;
    let (time, zone) = leading_time(rest.trim_start(), style)?;
    let offset = (!zone.is_empty()).then(|| offset(zone.trim_start()).ok_or(Misfit::Other)).transpose()?;
    Ok(Moment { date, time: Some(time), offset })
}

#[inline]
pub(super) fn date(text: &str, style: Style) -> Result<i32, Misfit> {
    match iso_date(text) {
        Some((date, "")) if style.options.date_format.is_none() => Ok(date.to_epoch_days()),
        _ => match moment(text, style)? {
            Moment { date, time: None | Some(NaiveTime::MIN), .. } => Ok(date.to_epoch_days()),
            _ => Err(Misfit::Because("its time of day would be lost")),
        },
    }
}

pub(crate) fn time(text: &str, style: Style) -> Result<i64, Misfit> {
    match leading_time(text.trim(), style)? {
        (time, "") if time.nanosecond() % 1000 == 0 => {
            Ok(i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(time.nanosecond() / 1000))
        }
        (_, "") => Err(CUT),
        _ => Err(Misfit::Other),
    }
}

/// Since 1970, in units of `nanos_each`.
pub(super) fn timestamp(text: &str, style: Style, has_zone: bool, nanos_each: u32) -> Result<i64, Misfit> {
    let Moment { date, time, offset } = moment(text, style)?;
    let wall = date.and_time(time.unwrap_or_default());
    let east = match (offset, style.options.zone) {
        (Some(east), _) if has_zone || east == 0 => Some(east),
        (Some(_), _) => return Err(Misfit::Because("its offset would be lost")),
        (None, Some(zone)) if has_zone => offset_on_the_clock(zone, wall),
        (None, _) => Some(0),
    };
    if wall.nanosecond() % nanos_each != 0 {
        return Err(CUT);
    }
    let ticks = east.and_then(|east| {
        (wall.and_utc().timestamp() - i64::from(east)).checked_mul((1_000_000_000 / nanos_each).into())
    });
    ticks
        .and_then(|ticks| ticks.checked_add((wall.nanosecond() / nanos_each).into()))
        .ok_or(Misfit::Because("it is out of range"))
}

/// In seconds east of UTC. Of a time that the clocks skip or show twice, Postgres takes the later instant.
pub fn offset_on_the_clock(zone: Tz, wall: NaiveDateTime) -> Option<i32> {
    let before_gap = || Some(zone.offset_from_utc_datetime(&wall.checked_sub_days(Days::new(1))?));
    Some(zone.offset_from_local_datetime(&wall).latest().or_else(before_gap)?.fix().local_minus_utc())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    #[test]
    fn spellings_of_one_instant_agree_and_doubtful_ones_are_refused() {
        let options = Options::default();
        let read = |text| timestamp(text, Style::plain(&options), true, 1000);
        for text in [
            "2024-01-31T21:30:00Z",
            "2024-01-31 21:30",
            "2024-01-31 21:30:00.000000000000 UTC",
            "2024-02-01 03:00:00+05:30",
            "2024-01-31 13:30:00 -0800",
            "2024/1/31 21:30:00",
            "31.01.2024, 21:30",
            "31/01/2024 09:30:00 PM",
            "1/31/2024 9:30 pm",
            "2024-01-31 09:30:00 PM UTC",
            "31-Jan-2024 21:30",
            "January 31, 2024 21:30",
        ] {
            assert_eq!(read(text), Ok(1_706_736_600_000_000), "{text}");
        }
        assert_eq!(read("2024-01-31 21:30:00.25"), Ok(1_706_736_600_250_000));
        assert_eq!(read("01/02/2024"), Err(DAY_OR_MONTH));
        assert_eq!(read("2024-01-31 21:30:00.0000001"), Err(CUT));
        for text in [
            "31/01/24",
            "45322",
            "2024-02-30",
            "2024-01-31 24:00:00",
            "2024-01-31 23:59:60",
            "2024-01-31 21:30 EST",
            "2024-01-311",
        ] {
            assert_eq!(read(text), Err(Misfit::Other), "{text}");
        }
    }
}
