//! What is wrong with a file, or with one of its rows.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Of a value in a message.
const SHOWN_CHARS: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] bergsql_storage::Error),
    #[error(transparent)]
    DataFile(#[from] bergsql_datafile::Error),
    #[error("{0}")]
    NoFiles(String),
    /// No row of it can be read.
    #[error("{place}: {problem}")]
    File { place: String, problem: String, hint: Option<String> },
    #[error("{0}")]
    Row(Box<Reject>),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}

impl Error {
    pub(crate) fn file(
        place: impl ToString,
        problem: impl ToString,
        hint: impl Into<Option<&'static str>>,
    ) -> Self {
        Self::File {
            place: place.to_string(),
            problem: problem.to_string(),
            hint: hint.into().map(String::from),
        }
    }
}

/// A row that cannot be loaded.
#[derive(Debug, Clone)]
pub struct Reject {
    pub file: String,
    /// Where the record starts, from 1. Formats without lines count rows.
    pub line: u64,
    pub column: Option<String>,
    pub value: Option<String>,
    pub reason: String,
    pub hint: Option<&'static str>,
    /// As it stands in the file, or as JSON.
    pub record: String,
    pub(crate) counts_rows: bool,
}

impl fmt::Display for Reject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} {}", self.file, if self.counts_rows { "row" } else { "line" }, self.line)?;
        self.column.iter().try_for_each(|column| write!(f, ", column \"{column}\""))?;
        write!(f, ": {}", self.reason)
    }
}

/// Why a value is not of a type.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Misfit {
    Other,
    Because(&'static str),
    /// It has two readings. That is a fault of the whole file, so the load never goes on without the row.
    Ambiguous {
        why: &'static str,
        hint: &'static str,
    },
}

/// A [`Reject`] before its place is known.
#[derive(Debug, Default)]
pub(crate) struct Fault {
    /// Innermost first.
    pub path: Vec<String>,
    pub value: Option<String>,
    pub reason: String,
    pub hint: Option<&'static str>,
    pub is_fatal: bool,
}

pub(crate) type Fit<T = ()> = Result<T, Box<Fault>>;

/// Each with the position of its record or row.
pub(crate) type Faults = Vec<(usize, Box<Fault>)>;

impl Fault {
    pub fn null() -> Box<Self> {
        Self::new("it is NOT NULL, and has no value", None)
    }

    pub fn new(reason: impl ToString, hint: impl Into<Option<&'static str>>) -> Box<Self> {
        Box::new(Self { reason: reason.to_string(), hint: hint.into(), ..Self::default() })
    }

    #[cold]
    pub fn of(value: &str, wanted: &str, misfit: Misfit) -> Box<Self> {
        let (why, hint) = match misfit {
            Misfit::Other => (String::new(), None),
            Misfit::Because(why) => (format!(": {why}"), None),
            Misfit::Ambiguous { why, hint } => (format!(": {why}"), Some(hint)),
        };
        let reason = format!("cannot read {} as {wanted}{why}", shown(value));
        Box::new(Self { path: Vec::new(), value: Some(value.into()), reason, hint, is_fatal: hint.is_some() })
    }

    pub fn within(mut self: Box<Self>, name: &str) -> Box<Self> {
        self.path.push(name.into());
        self
    }
}

/// In quotes, cut short, and unable to drive a terminal.
pub(crate) fn shown(text: &str) -> String {
    let start = text
        .chars()
        .take(SHOWN_CHARS)
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() });
    format!(
        "'{}{}'",
        String::from_iter(start),
        if text.chars().nth(SHOWN_CHARS).is_some() { "..." } else { "" }
    )
}
