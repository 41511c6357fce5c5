//! Arrow values as JSON: how nested values reach a Postgres client, and how the command line prints them.
//!
//! This is Arrow's own encoding but for two things: NaN and the infinities are strings and not null, and a
//! map may have keys of any type.

use std::sync::Arc;

use arrow::array::{Array, AsArray, MapArray, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

/// As Postgres spells it.
pub fn non_finite(value: f64) -> Option<&'static str> {
    match value {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => value.is_nan().then_some("NaN"),
    }
}

/// The JSON text of each value. A null stays a null.
pub fn to_strings(array: &dyn Array) -> Result<StringArray, ArrowError> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options =
        EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Amendments));
    let mut encoder = make_encoder(&field, array, &options)?;
    let nulls = array.logical_nulls();
    let (mut strings, mut json) = (StringBuilder::new(), Vec::new());
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            strings.append_null();
        } else {
            json.clear();
            encoder.encode(row, &mut json);
            strings.append_value(String::from_utf8_lossy(&json));
        }
    }
    Ok(strings.finish())
}

#[derive(Debug)]
struct Amendments;

impl EncoderFactory for Amendments {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder = match array.data_type() {
            DataType::Float32 => floats(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => floats(array.as_primitive::<Float64Type>().values()),
            DataType::Map(..) => maps(field, array.as_map(), options)?,
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

fn with<'a>(encode: impl FnMut(usize, &mut Vec<u8>) + 'a) -> Box<dyn Encoder + 'a> {
    struct Closure<F>(F);
    impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for Closure<F> {
        fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
            self.0(row, out);
        }
    }
    Box::new(Closure(encode))
}

fn floats<F: Copy + Into<f64> + std::fmt::Debug>(values: &[F]) -> Box<dyn Encoder + '_> {
    with(|row, out| match non_finite(values[row].into()) {
        Some(name) => out.extend(format!("\"{name}\"").bytes()),
        None => out.extend(format!("{:?}", values[row]).bytes()),
    })
}

fn maps<'a>(
    field: &'a FieldRef,
    map: &'a MapArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let mut keys = make_encoder(field, map.keys(), options)?;
    let mut values = make_encoder(field, map.values(), options)?;
    Ok(with(move |row, out| {
        let entries = map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize;
        out.push(b'{');
        for entry in entries.clone() {
            if entry > entries.start {
                out.push(b',');
            }
            let key_start = out.len();
            keys.encode(entry, out);
            if out.get(key_start) != Some(&b'"') {
                let key = serde_json::Value::from(String::from_utf8_lossy(&out.split_off(key_start)));
                out.extend(key.to_string().bytes());
            }
            out.push(b':');
            if values.is_null(entry) { out.extend(b"null") } else { values.encode(entry, out) }
        }
        out.push(b'}');
    }))
}
