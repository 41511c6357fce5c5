//! Typed reads of table properties. A value that makes no sense is an error, never a default.

use std::collections::HashMap;
use std::str::FromStr;

use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct Properties<'a>(pub &'a HashMap<String, String>);

impl Properties<'_> {
    /// `read` gets the value trimmed and in lower case.
    pub fn parse<T>(
        self,
        key: &str,
        expected: &'static str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.0.get(key) else { return Ok(None) };
        let invalid = || Error::InvalidProperty { key: key.into(), value: value.clone(), expected };
        read(&value.trim().to_ascii_lowercase()).map(Some).ok_or_else(invalid)
    }

    pub fn flag(self, key: &str) -> Result<Option<bool>> {
        self.parse(key, "true or false", |text| text.parse().ok())
    }

    pub fn whole(self, key: &str) -> Result<Option<u64>> {
        self.parse(key, "a whole number, 0 or more", |text| text.parse().ok())
    }

    pub fn positive<T: FromStr + Default + PartialOrd>(self, key: &str) -> Result<Option<T>> {
        self.parse(key, "a whole number above 0", |text| {
            text.parse().ok().filter(|number| *number > T::default())
        })
    }
}
