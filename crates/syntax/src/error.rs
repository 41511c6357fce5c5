//! Why a statement was not accepted.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Location, TokenizerError};

use crate::Position;
use crate::limits::MAX_NESTING;

pub(crate) type Result<T> = std::result::Result<T, SyntaxError>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SyntaxError {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
    pub position: Option<Position>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// Not a statement of the dialect.
    Syntax,
    /// Well formed, but an option or a value in it is wrong.
    InvalidValue,
    DuplicateColumn,
    /// Nested or chained past the limits.
    TooComplex,
    /// A feature that we know by name and do not have.
    Unsupported,
}

impl SyntaxError {
    pub(crate) fn syntax(message: impl Into<String>, position: Position) -> Self {
        Self { kind: ErrorKind::Syntax, message: message.into(), hint: None, position: Some(position) }
    }

    pub(crate) fn invalid(message: impl Into<String>, position: Position) -> Self {
        Self { kind: ErrorKind::InvalidValue, ..Self::syntax(message, position) }
    }

    pub(crate) fn unsupported(feature: &str, position: Position) -> Self {
        Self { kind: ErrorKind::Unsupported, ..Self::syntax(format!("{feature} is not supported"), position) }
    }

    pub(crate) fn too_complex(feature: &str, position: Position) -> Self {
        Self { kind: ErrorKind::TooComplex, ..Self::unsupported(feature, position) }
    }

    pub(crate) fn too_deep(position: Position) -> Self {
        Self::too_complex(&format!("nesting deeper than {MAX_NESTING} levels"), position)
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Adds the candidate nearest to a misspelt word, or else all of them.
    pub(crate) fn suggesting(self, word: &str, candidates: &[&str]) -> Self {
        let word = word.to_uppercase();
        let nearest = candidates
            .iter()
            .map(|candidate| (strsim::normalized_damerau_levenshtein(&word, candidate), candidate))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        match nearest {
            Some((likeness, candidate)) if likeness >= 0.5 => {
                self.with_hint(format!("did you mean {candidate}?"))
            }
            _ => self.with_hint(format!("expected one of {}", candidates.join(", "))),
        }
    }

    /// `reached` is where the parser stopped, for the errors that name no place of their own.
    pub(crate) fn from_parser(error: ParserError, reached: Position) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return Self::too_deep(reached);
        };
        let (message, position) = split_location(&text).unwrap_or((&text, reached));
        let message = match message.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: ")) {
            Some((expected, "EOF")) => format!("expected {expected}, found the end of the statement"),
            Some((expected, found)) => format!("expected {expected}, found {found}"),
            None => message.to_owned(),
        };
        Self::syntax(message, position)
    }
}

/// sqlparser gives a location only as the tail of its message.
fn split_location(text: &str) -> Option<(&str, Position)> {
    let (message, location) = text.rsplit_once(" at Line: ")?;
    let (line, column) = location.split_once(", Column: ")?;
    Some((message, Position::from_location(Location::new(line.parse().ok()?, column.parse().ok()?))?))
}

impl From<TokenizerError> for SyntaxError {
    fn from(error: TokenizerError) -> Self {
        let position = Position::from_location(error.location);
        Self { kind: ErrorKind::Syntax, message: error.message, hint: None, position }
    }
}
