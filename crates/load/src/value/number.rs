//! Numbers as people write them. `mark` is the decimal separator, if the user has named one.

use std::borrow::Cow;
use std::str::FromStr;

use crate::error::Misfit;

const OUT_OF_RANGE: Misfit = Misfit::Because("it is out of range");
const DECIMAL_COMMA: Misfit = Misfit::Ambiguous {
    why: "its comma may be a decimal one",
    hint: "give DECIMAL_SEPARATOR ',' if it is, or DECIMAL_SEPARATOR '.' if not",
};
const THOUSANDS_POINT: Misfit = Misfit::Ambiguous {
    why: "its point may separate thousands",
    hint: "give DECIMAL_SEPARATOR ',' if it does, or DECIMAL_SEPARATOR '.' if not",
};
/// What may stand between groups of three digits, beside the point or the comma.
const GROUP_SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

/// `digits` times ten to the power of minus `scale`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Exact {
    pub digits: i128,
    pub scale: i32,
}

/// The commonest spelling: at most 18 digits, with a minus sign and a point or without.
#[inline(always)]
fn simple(text: &str) -> Option<(i64, u32)> {
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    if !(1..=18).contains(&unsigned.len()) || unsigned == b"." {
        return None;
    }
    let (mut digits, mut decimals) = (0_i64, None);
    for (at, byte) in unsigned.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => digits = digits * 10 + i64::from(digit),
            _ if *byte == b'.' && decimals.is_none() => decimals = Some((unsigned.len() - at - 1) as u32),
            _ => return None,
        }
    }
    Some((if unsigned.len() < text.len() { -digits } else { digits }, decimals.unwrap_or(0)))
}

/// The number as a program writes it. The result is not yet known to be one.
fn respelt(text: &str, mark: Option<char>) -> Result<Cow<'_, str>, Misfit> {
    let text = text.trim();
    if mark != Some(',')
        && !text.ends_with('-')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    {
        return Ok(text.into());
    }
    let in_brackets = text.strip_prefix('(').and_then(|text| text.strip_suffix(')'));
    let negated = text.strip_prefix(['-', '\u{2212}']).or(text.strip_suffix('-')).or(in_brackets);
    let (sign, unsigned) = negated.map_or(("", text), |unsigned| ("-", unsigned));
    let (point, other) = if mark == Some(',') { (',', '.') } else { ('.', ',') };
    let (whole, fraction) =
        unsigned.split_once(point).map_or((unsigned, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups = Vec::from_iter(whole.split(|c| c == other || GROUP_SEPARATORS.contains(&c)));
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let is_grouped = groups.len() == 1
        || (groups.iter().all(|group| is_digits(group))
            && (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3));
    // `1,234` is either, and `12,5` or `1.234,5` is right only if the rest of the file is so too.
    let has_last_comma = unsigned.matches(',').count() == 1
        && unsigned.rsplit(',').next().is_some_and(|last| !last.is_empty() && is_digits(last));
    match (mark, is_grouped) {
        (None, _)
            if has_last_comma && respelt(text, Some(',')).is_ok_and(|text| text.parse::<f64>().is_ok()) =>
        {
            Err(DECIMAL_COMMA)
        }
        (_, true) => Ok(format!(
            "{sign}{}{}",
            groups.concat(),
            fraction.map(|fraction| format!(".{fraction}")).unwrap_or_default()
        )
        .into()),
        (_, false) => Err(Misfit::Other),
    }
}

pub(crate) fn exact(text: &str, mark: Option<char>) -> Result<Exact, Misfit> {
    if let Some((digits, scale)) = simple(text).filter(|_| mark != Some(',')) {
        return Ok(Exact { digits: digits.into(), scale: scale as i32 });
    }
    let text = respelt(text, mark)?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if text.parse::<f64>().is_err() || !mantissa.ends_with(|last: char| last.is_ascii_digit() || last == '.')
    {
        return Err(Misfit::Other);
    }
    let fraction = fraction.trim_end_matches('0');
    let digits = format!("{whole}{fraction}");
    let digits = if digits.ends_with(|last: char| last.is_ascii_digit()) {
        digits.parse().map_err(|_| OUT_OF_RANGE)?
    } else {
        0
    };
    Ok(Exact {
        digits,
        scale: fraction.len() as i32 - i32::from(exponent.parse::<i16>().map_err(|_| OUT_OF_RANGE)?),
    })
}

impl Exact {
    fn at_scale(self, scale: u32) -> Result<i128, Misfit> {
        let shift = scale as i32 - self.scale;
        match 10_i128.checked_pow(shift.unsigned_abs()) {
            _ if self.digits == 0 => Ok(0),
            power if shift >= 0 => power.and_then(|power| self.digits.checked_mul(power)).ok_or(OUT_OF_RANGE),
            Some(power) if self.digits % power == 0 => Ok(self.digits / power),
            _ => Err(Misfit::Because("it would be rounded")),
        }
    }
}

#[inline(always)]
pub(super) fn whole<T: TryFrom<i128>>(text: &str, mark: Option<char>) -> Result<T, Misfit> {
    T::try_from(decimal(text, mark, 0, u128::MAX)?).map_err(|_| OUT_OF_RANGE)
}

/// Unscaled, and below `limit`.
#[inline(always)]
pub(super) fn decimal(text: &str, mark: Option<char>, scale: u32, limit: u128) -> Result<i128, Misfit> {
    let unscaled = match simple(text) {
        Some((digits, own)) if own == scale && mark != Some(',') => digits.into(),
        _ => rescaled(text, mark, scale)?,
    };
    if unscaled.unsigned_abs() < limit { Ok(unscaled) } else { Err(OUT_OF_RANGE) }
}

#[inline(never)]
fn rescaled(text: &str, mark: Option<char>, scale: u32) -> Result<i128, Misfit> {
    match simple(text) {
        Some((digits, own)) if own < scale && scale <= 18 && mark != Some(',') => {
            Ok(i128::from(digits) * i128::from(10_i64.pow(scale - own)))
        }
        Some((1000..1_000_000 | -999_999..=-1000, 3))
            if scale < 3 && mark.is_none() && text.ends_with(".000") =>
        {
            Err(THOUSANDS_POINT)
        }
        _ => exact(text, mark)?.at_scale(scale),
    }
}

/// The nearest float, as is their nature. But a whole number must come through, for it may be an id.
pub(crate) fn float<F: FromStr + Copy + Into<f64> + ToString>(
    text: &str,
    mark: Option<char>,
) -> Result<F, Misfit> {
    let text = respelt(text, mark)?;
    let value: F = text.parse().map_err(|_| Misfit::Other)?;
    let (size, unsigned) = (value.into().abs(), text.trim_start_matches(['+', '-']));
    let has_digits = || {
        unsigned
            .split(['e', 'E'])
            .next()
            .is_some_and(|mantissa| mantissa.contains(|c: char| ('1'..='9').contains(&c)))
    };
    if (size.is_infinite() || size == 0.0) && has_digits() {
        return Err(OUT_OF_RANGE);
    }
    let unsigned = unsigned
        .split_once('.')
        .filter(|(_, zeros)| zeros.bytes().all(|byte| byte == b'0'))
        .map_or(unsigned, |(whole, _)| whole);
    let is_whole =
        size >= f64::from(1 << f32::MANTISSA_DIGITS) && unsigned.bytes().all(|byte| byte.is_ascii_digit());
    let is_kept = || {
        [format!("{size:.0}"), value.to_string().replace('-', "")]
            .iter()
            .any(|kept| kept == unsigned.trim_start_matches('0'))
    };
    if is_whole && !is_kept() { Err(Misfit::Because("it would be rounded")) } else { Ok(value) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_are_read_exactly_or_refused() {
        let rounded = Err(Misfit::Because("it would be rounded"));
        let cases = [
            ("1234.5", None, Ok(123_450)),
            (" +1234.500 ", None, Ok(123_450)),
            ("1.2345E3", None, Ok(123_450)),
            ("1,234.5", None, Ok(123_450)),
            ("1\u{a0}234.5", None, Ok(123_450)),
            ("1,234,567", None, Ok(123_456_700)),
            ("1,234", Some('.'), Ok(123_400)),
            ("1.234,5", Some(','), Ok(123_450)),
            ("1.234", Some(','), Ok(123_400)),
            ("(.75)", None, Ok(-75)),
            ("0.75-", None, Ok(-75)),
            ("\u{2212}0.75", None, Ok(-75)),
            ("-.000", None, Ok(0)),
            ("1,234", None, Err(DECIMAL_COMMA)),
            ("25.000", None, Err(THOUSANDS_POINT)),
            ("25.000", Some('.'), Ok(2500)),
            ("12,5", None, Err(DECIMAL_COMMA)),
            ("1.234,5", None, Err(DECIMAL_COMMA)),
            ("12,5", Some('.'), Err(Misfit::Other)),
            ("12.5", Some(','), Err(Misfit::Other)),
            ("0.125", Some(','), Err(Misfit::Other)),
            ("0.125", None, rounded),
            ("1e-400", None, rounded),
            ("10000000", None, Err(OUT_OF_RANGE)),
            ("1e400", None, Err(OUT_OF_RANGE)),
        ];
        for (text, mark, expected) in cases {
            assert_eq!(decimal(text, mark, 2, 1_000_000_000), expected, "{text}");
        }
        for text in
            ["", "-", ".", "--1", "(-1)", "1.2.3", "1e", "NaN", "inf", "12 kg", "1 2", "0x10", "1_000"]
        {
            assert_eq!(decimal(text, None, 2, u128::MAX), Err(Misfit::Other), "{text}");
        }
    }

    #[test]
    fn a_float_keeps_whole_numbers_and_its_range() {
        assert_eq!(float("9007199254740992", None), Ok(9_007_199_254_740_992_f64));
        assert_eq!(float("-Infinity", None), Ok(f32::NEG_INFINITY));
        assert_eq!(float("0e5", None), Ok(0_f64));
        assert!(float::<f64>("9007199254740993.0", None).is_err());
        assert!(["16777217", "1e39", "1e-60"].iter().all(|text| float::<f32>(text, None).is_err()));
    }
}
