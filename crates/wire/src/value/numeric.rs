//! The binary format of `numeric`, to and from decimal text, which holds any number of digits.
//!
//! Four 16-bit numbers come first: how many groups follow, the power of 10,000 of the first group, the sign,
//! and how many digits to show after the point. Each group is four decimal digits.

use std::fmt;

use bytes::{Buf, BufMut, BytesMut};

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;

/// `text` is as Arrow prints a decimal: digits, with an optional minus and an optional point.
pub(super) fn encode(text: &str, out: &mut BytesMut) -> fmt::Result {
    let magnitude = text.trim_start_matches('-');
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let (left, right) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let digits = format!("{whole:0>left$}{fraction:0<right$}");
    let group = |start: usize| digits[start..start + 4].parse::<u16>().or(Err(fmt::Error));
    let groups = (0..digits.len()).step_by(4).map(group).collect::<Result<Vec<_>, _>>()?;

    let first = groups.iter().position(|&group| group != 0).unwrap_or(0);
    let end = groups.iter().rposition(|&group| group != 0).map_or(0, |last| last + 1);
    out.put_u16((end - first) as u16);
    out.put_i16(if end == 0 { 0 } else { (left / 4) as i16 - 1 - first as i16 });
    out.put_u16(if text.starts_with('-') { NEGATIVE } else { POSITIVE });
    out.put_u16(fraction.len() as u16);
    groups[first..end].iter().for_each(|&group| out.put_u16(group));
    Ok(())
}

/// `None` for malformed bytes, and for NaN and the infinities, which a decimal cannot hold.
pub(super) fn decode(mut bytes: &[u8]) -> Option<String> {
    let count = usize::from(bytes.try_get_u16().ok()?);
    let weight = i32::from(bytes.try_get_i16().ok()?);
    let sign = match bytes.try_get_u16().ok()? {
        POSITIVE => "",
        NEGATIVE => "-",
        _ => return None,
    };
    let scale = bytes.try_get_u16().ok()?;
    let groups: Vec<u16> = (0..count)
        .map(|_| bytes.try_get_u16().ok().filter(|&group| group < 10_000))
        .collect::<Option<_>>()?;

    let at_power = |power: i32| {
        let group = usize::try_from(weight - power).ok().and_then(|index| groups.get(index));
        format!("{:04}", group.unwrap_or(&0))
    };
    let whole: String = (0..=weight.max(0)).rev().map(at_power).collect();
    let fraction: String = (1..=i32::from(scale.div_ceil(4))).map(|place| at_power(-place)).collect();
    bytes.is_empty().then(|| format!("{sign}{whole}.{}", &fraction[..usize::from(scale)]))
}
