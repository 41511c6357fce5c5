//! Iceberg's catalog properties. Any value may be a secret, so errors name keys and never values.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use serde::Deserialize;
use url::Url;

/// The values of keys with one of these words in them are taken out of what servers say.
const SECRET_WORDS: [&str; 8] =
    ["secret", "token", "password", "credential", "-key", ".key", "connection-string", "header."];

#[derive(Clone, Default, Deserialize)]
pub struct Settings(Arc<BTreeMap<String, String>>);

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl FromIterator<(String, String)> for Settings {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(values: I) -> Self {
        Self(Arc::new(values.into_iter().collect()))
    }
}

pub fn invalid(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem.into())
}

impl Settings {
    /// An empty value counts as none.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn first(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.get(key))
    }

    /// The settings whose keys start with `prefix`, without it.
    pub fn below<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.as_str())))
    }

    pub fn flag(&self, key: &str) -> io::Result<Option<bool>> {
        let parsed = self.get(key).map(|value| value.trim().to_lowercase().parse());
        parsed.transpose().map_err(|_| invalid(format!("{key} must be true or false")))
    }

    pub fn number(&self, key: &str) -> io::Result<Option<u32>> {
        let parsed = self.get(key).map(|value| value.trim().parse());
        parsed.transpose().map_err(|_| invalid(format!("{key} must be a whole number up to {}", u32::MAX)))
    }

    pub fn url(&self, key: &str) -> io::Result<Option<Url>> {
        self.get(key).map(|text| http_url(key, text)).transpose()
    }

    /// A value that is sent as it stands in a header.
    pub fn token(&self, key: &str) -> io::Result<Option<&str>> {
        match self.get(key).map(str::trim) {
            Some(value) if !value.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err(invalid(format!("{key} has a character that cannot be sent in a header")))
            }
            value => Ok(value),
        }
    }

    #[must_use]
    pub fn overridden_by(&self, other: &Self) -> Self {
        self.0.iter().chain(&*other.0).map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        let secret = self.0.iter().filter(|(key, _)| SECRET_WORDS.iter().any(|word| key.contains(word)));
        // An OAuth2 credential is an id and a secret, which are sent apart.
        secret
            .flat_map(|(_, value)| [value.trim(), value.split_once(':').map_or("", |(_, rest)| rest.trim())])
    }
}

/// `key` is where `text` came from.
pub(crate) fn http_url(key: &str, text: &str) -> io::Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.as_str().parse::<http::Uri>().is_ok()
    };
    let url = Url::parse(text.trim()).ok().filter(is_plain);
    url.ok_or_else(|| invalid(format!("{key} must be an http:// or https:// address without a user name")))
}
