//! Places in SQL text.

use sqlparser::tokenizer::{Location, Span};

/// A place in the text that was parsed. Both numbers count from 1, and columns count characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    /// `None` for the empty location that sqlparser gives to what it did not track.
    pub fn from_location(location: Location) -> Option<Self> {
        (location.line > 0).then_some(Self { line: location.line as usize, column: location.column as usize })
    }

    pub fn from_span(span: Span) -> Option<Self> {
        Self::from_location(span.start)
    }

    /// The number of this character in `text`, from 1, as the Postgres protocol reports it.
    pub fn char_offset(self, text: &str) -> usize {
        let lines_before = text.split_inclusive('\n').take(self.line.saturating_sub(1));
        lines_before.map(|line| line.chars().count()).sum::<usize>() + self.column
    }

    /// The same place in an enclosing text, in which the parsed text starts at `start`.
    pub fn within(self, start: Self) -> Self {
        match self.line {
            1 => Self { line: start.line, column: start.column + self.column - 1 },
            line => Self { line: start.line + line - 1, column: self.column },
        }
    }

    /// The empty span at this place.
    pub(crate) fn span(self) -> Span {
        let location = Location::new(self.line as u64, self.column as u64);
        Span::new(location, location)
    }

    pub(crate) fn after(self, character: char) -> Self {
        match character {
            '\n' => Self { line: self.line + 1, column: 1 },
            _ => Self { column: self.column + 1, ..self },
        }
    }
}
