//! Reading a bound parameter. It becomes a value for the engine, and never SQL text.

use arrow::array::StringArray;
use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, IntervalMonthDayNano};
use bergsql_engine::ScalarValue;
use bytes::Buf;
use pgwire::api::Type;
use uuid::Uuid;

use super::column::cast;
use super::{EPOCH_DAYS, EPOCH_MICROS, Format, numeric, types};
use crate::failure::{Failure, Result, sqlstate};

const JSONB_VERSION: u8 = 1;

pub(crate) fn decode(
    number: usize,
    postgres_type: &Type,
    format: Format,
    bytes: Option<&[u8]>,
    zone: &str,
) -> Result<ScalarValue> {
    value(postgres_type, format, bytes, zone).ok_or_else(|| {
        let (code, shown) = match format {
            Format::Text => (
                sqlstate::INVALID_TEXT,
                format!("\"{:.80}\"", String::from_utf8_lossy(bytes.unwrap_or_default())),
            ),
            Format::Binary => (sqlstate::INVALID_BINARY, "its binary value".to_owned()),
        };
        Failure::new(code, format!("parameter ${number}: cannot read {shown} as {postgres_type}"))
    })
}

fn value(postgres_type: &Type, format: Format, bytes: Option<&[u8]>, zone: &str) -> Option<ScalarValue> {
    let Some(bytes) = bytes else { return ScalarValue::try_from(types::to_arrow(postgres_type)).ok() };
    match (types::element(postgres_type), format) {
        (None, Format::Text) => from_text(postgres_type, str::from_utf8(bytes).ok()?, zone),
        (None, Format::Binary) => from_binary(postgres_type, bytes),
        (Some(element), Format::Text) => {
            let items = bergsql_load::array_items(str::from_utf8(bytes).ok()?)?;
            list(
                element,
                items.iter().map(|item| value(element, format, item.as_deref().map(str::as_bytes), zone)),
            )
        }
        (Some(element), Format::Binary) => {
            list(element, binary_items(bytes)?.into_iter().map(|item| value(element, format, item, zone)))
        }
    }
}

fn from_text(postgres_type: &Type, text: &str, zone: &str) -> Option<ScalarValue> {
    match (postgres_type, types::to_arrow(postgres_type)) {
        (&Type::UUID, _) => Some(Uuid::try_parse(text.trim()).ok()?.to_string().into()),
        (_, DataType::Utf8) => Some(text.into()),
        (&Type::NUMERIC, _) => decimal(text.trim()),
        (&Type::BYTEA, _) => Some(ScalarValue::Binary(Some(bytea(text)?))),
        (&Type::INTERVAL, _) => {
            let interval = parse_interval_month_day_nano(&spell_out_clock(text.trim())).ok()?;
            Some(ScalarValue::IntervalMonthDayNano(Some(interval)))
        }
        (&Type::TIMESTAMPTZ, DataType::Timestamp(unit, utc)) => {
            let local =
                cast(&StringArray::from(vec![text.trim()]), &DataType::Timestamp(unit, Some(zone.into())))
                    .ok()?;
            ScalarValue::try_from_array(&cast(&local, &DataType::Timestamp(unit, utc)).ok()?, 0).ok()
        }
        (_, data_type) => {
            let parsed = cast(&StringArray::from(vec![text.trim()]), &data_type).ok()?;
            ScalarValue::try_from_array(&parsed, 0).ok()
        }
    }
}

/// Drivers end an interval with a clock, as in `2 days -03:04:05`, and Arrow reads only numbers with units.
fn spell_out_clock(interval: &str) -> String {
    let (rest, last) = interval.rsplit_once(' ').unwrap_or(("", interval));
    let sign = if last.starts_with('-') { "-" } else { "" };
    match last.trim_start_matches(['-', '+']).split(':').collect::<Vec<_>>()[..] {
        [hours, minutes, seconds] => {
            format!("{rest} {sign}{hours} hours {sign}{minutes} minutes {sign}{seconds} seconds")
        }
        _ => interval.to_owned(),
    }
}

fn from_binary(postgres_type: &Type, bytes: &[u8]) -> Option<ScalarValue> {
    let int4 = || bytes.try_into().ok().map(i32::from_be_bytes);
    let int8 = || bytes.try_into().ok().map(i64::from_be_bytes);
    // The largest and the smallest value stand for infinity, which Iceberg has no way to hold.
    let days = || int4().filter(|&days| days != i32::MIN)?.checked_add(EPOCH_DAYS);
    let micros = || int8().filter(|&micros| micros != i64::MIN)?.checked_add(EPOCH_MICROS);
    Some(match *postgres_type {
        Type::BOOL => (u8::from_be_bytes(bytes.try_into().ok()?) != 0).into(),
        Type::INT2 => i16::from_be_bytes(bytes.try_into().ok()?).into(),
        Type::INT4 => int4()?.into(),
        Type::OID => u32::from_be_bytes(bytes.try_into().ok()?).into(),
        Type::INT8 => int8()?.into(),
        Type::FLOAT4 => f32::from_be_bytes(bytes.try_into().ok()?).into(),
        Type::FLOAT8 => f64::from_be_bytes(bytes.try_into().ok()?).into(),
        Type::NUMERIC => decimal(&numeric::decode(bytes)?)?,
        Type::BYTEA => ScalarValue::Binary(Some(bytes.to_vec())),
        Type::UUID => Uuid::from_slice(bytes).ok()?.to_string().into(),
        Type::DATE => ScalarValue::Date32(Some(days()?)),
        Type::TIME => ScalarValue::Time64Microsecond(Some(int8()?)),
        Type::TIMESTAMP => ScalarValue::TimestampMicrosecond(Some(micros()?), None),
        Type::TIMESTAMPTZ => ScalarValue::TimestampMicrosecond(Some(micros()?), Some(types::UTC.into())),
        Type::INTERVAL if bytes.len() == 16 => {
            let mut rest = bytes;
            let (nanoseconds, days, months) =
                (rest.get_i64().checked_mul(1000)?, rest.get_i32(), rest.get_i32());
            ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano { months, days, nanoseconds }))
        }
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR | Type::JSON => {
            str::from_utf8(bytes).ok()?.into()
        }
        _ => return None,
    })
}

/// With the scale and the precision that the digits need, so that none is lost.
fn decimal(text: &str) -> Option<ScalarValue> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let scale = i64::try_from(fraction.len()).ok()? - i64::from(exponent.parse::<i32>().ok()?);
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let unscaled = digits.checked_mul(10_i128.checked_pow(u32::try_from((-scale).max(0)).ok()?)?)?;
    let scale = u8::try_from(scale.max(0)).ok()?;
    let precision = scale.max(unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1);
    (precision <= DECIMAL128_MAX_PRECISION).then_some(ScalarValue::Decimal128(
        Some(unscaled),
        precision,
        scale as i8,
    ))
}

/// The hex form, or plain characters. The old escape form is refused.
fn bytea(text: &str) -> Option<Vec<u8>> {
    let Some(hex) = text.strip_prefix("\\x") else { return (!text.contains('\\')).then(|| text.into()) };
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    hex.as_bytes().chunks(2).map(|pair| Some(digit(pair[0])? << 4 | digit(*pair.get(1)?)?)).collect()
}

fn list(element: &Type, items: impl Iterator<Item = Option<ScalarValue>>) -> Option<ScalarValue> {
    let items: Vec<ScalarValue> = items.collect::<Option<_>>()?;
    // Decimals each come with their own scale, and a list has one.
    let scale = |item: &ScalarValue| {
        if let ScalarValue::Decimal128(Some(_), _, scale) = item { Some(*scale) } else { None }
    };
    let item_type = match items.iter().filter_map(scale).max() {
        Some(scale) => DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale),
        None => types::to_arrow(element),
    };
    let items: Vec<ScalarValue> =
        items.iter().map(|item| item.cast_to(&item_type).ok()).collect::<Option<_>>()?;
    Some(ScalarValue::List(ScalarValue::new_list_nullable(&items, &item_type)))
}

fn binary_items(mut bytes: &[u8]) -> Option<Vec<Option<&[u8]>>> {
    let [dimensions, _has_nulls, _element_oid] = [(); 3].map(|()| bytes.try_get_i32().ok());
    let count = match dimensions? {
        0 => 0,
        1 => {
            let [count, _first_index] = [(); 2].map(|()| bytes.try_get_i32().ok());
            count?
        }
        _ => return None,
    };
    (0..count).map(|_| counted(&mut bytes)).collect()
}

/// Takes a value that follows its length, which is negative for a null.
pub(crate) fn counted<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// A field of a binary COPY. All values of a column get one type, and the engine checks that they fit it.
pub(crate) fn copied(postgres_type: &Type, bytes: Option<&[u8]>) -> Option<ScalarValue> {
    let items = |element| {
        binary_items(bytes?)?.into_iter().map(|item| copied(element, item)).collect::<Option<Vec<_>>>()
    };
    Some(match (postgres_type, bytes) {
        (&Type::NUMERIC, _) => {
            ScalarValue::Utf8(bytes.map_or(Some(None), |bytes| numeric::decode(bytes).map(Some))?)
        }
        // Iceberg has no SMALLINT, so a client that asked for one sends it to an INT.
        (&Type::INT4, Some(&[high, low])) => i32::from(i16::from_be_bytes([high, low])).into(),
        (&Type::JSON, Some([JSONB_VERSION, json @ ..])) => from_binary(postgres_type, json)?,
        (_, None) if let Some(element) = types::element(postgres_type) => {
            ScalarValue::new_null_list(copied(element, None)?.data_type(), true, 1)
        }
        (_, Some(_)) if let Some(element) = types::element(postgres_type) => ScalarValue::List(
            ScalarValue::new_list_nullable(&items(element)?, &copied(element, None)?.data_type()),
        ),
        _ => value(postgres_type, Format::Binary, bytes, types::UTC)?,
    })
}
