//! Text formats: bytes become `blocks` of UTF-8, those become `chunks` of whole records, and a record becomes
//! cells.

mod blocks;
mod chunks;
mod delimited;
mod header;
pub(crate) mod json;
mod layout;

use std::borrow::Cow;

pub(crate) use blocks::Blocks;
pub(crate) use chunks::{Chunk, Cutter};
pub(crate) use delimited::Dialect;
pub use delimited::array_items;
pub(crate) use layout::{Layout, layout};

/// One value as it is written.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Cell<'a> {
    Null,
    Bare(&'a str),
    /// JSON that is not a string. Its numbers have one spelling.
    Json(&'a str),
    Quoted(Cow<'a, str>),
}

impl Cell<'_> {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Bare(text) | Self::Json(text) => Some(text),
            Self::Quoted(text) => Some(text),
        }
    }

    pub fn is_blank(&self) -> bool {
        self.text().is_none_or(|text| text.chars().all(char::is_whitespace))
    }
}
