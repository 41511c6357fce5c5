//! One level of a JSON value at a time. Numbers stay text, so that none loses a digit on the way.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer as _, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Cell;

pub(crate) type Members<'a> = Vec<(Cow<'a, str>, Cell<'a>)>;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn cell(raw: &RawValue) -> serde_json::Result<Cell<'_>> {
    Ok(match raw.get() {
        "null" => Cell::Null,
        other if !other.starts_with('"') => Cell::Json(other),
        escaped if memchr::memchr(b'\\', escaped.as_bytes()).is_some() => {
            Cell::Quoted(serde_json::from_str::<String>(escaped)?.into())
        }
        plain => Cell::Quoted(plain[1..plain.len() - 1].into()),
    })
}

struct Object<'a, 'm>(&'m mut Members<'a>);

impl<'a> Visitor<'a> for Object<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some((Text(key), value)) = map.next_entry()? {
            self.0.push((key, cell(value).map_err(serde::de::Error::custom)?));
        }
        Ok(())
    }
}

pub(crate) fn members<'a>(object: &'a str, members: &mut Members<'a>) -> serde_json::Result<()> {
    members.clear();
    let mut reader = serde_json::Deserializer::from_str(object);
    reader.deserialize_map(Object(members))?;
    reader.end()
}

pub(crate) fn items(array: &str) -> serde_json::Result<Vec<Cell<'_>>> {
    serde_json::from_str::<Vec<&RawValue>>(array)?.into_iter().map(cell).collect()
}
