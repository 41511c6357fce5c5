//! sqlparser's tokenizer, as the splitter, the variable substitution and the parser all use it.

use std::any::TypeId;
use std::ops::Range;

use sqlparser::dialect::{Dialect, GenericDialect, PostgreSqlDialect};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, TokenizerError};

use crate::Position;

/// The tokens of `GenericDialect` with the comments of Postgres: `/*! ... */` is not MySQL's hidden code, and a
/// carriage return ends a `--` comment.
#[derive(Debug)]
struct Lexicon;

impl Dialect for Lexicon {
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        GenericDialect.is_identifier_part(character)
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    fn supports_pipe_operator(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }
}

/// The tokens of `text` without whitespace and comments, up to the first error. The error's location is the
/// start of the token that failed: an unclosed comment is best shown where it opens.
pub(crate) fn tokenize(text: &str) -> (Vec<TokenWithSpan>, Option<TokenizerError>) {
    let mut tokens = Vec::new();
    let error = Tokenizer::new(&Lexicon, text).tokenize_with_location_into_buf(&mut tokens).err();
    let location = tokens.last().map_or(Location::new(1, 1), |token| token.span.end);
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    (tokens, error.map(|error| TokenizerError { location, ..error }))
}

/// Postgres clients write `OPERATOR(pg_catalog.=)` where `=` could be someone else's.
pub(crate) fn without_qualified_operators(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is = |token: &TokenWithSpan, word: &str| matches!(&token.token, Token::Word(own) if own.value.eq_ignore_ascii_case(word));
    let mut plain = Vec::with_capacity(tokens.len());
    for token in tokens {
        match &plain[..] {
            [.., keyword, _, schema, _, _]
                if token.token == Token::RParen && is(keyword, "operator") && is(schema, "pg_catalog") =>
            {
                plain.drain(plain.len() - 5..plain.len() - 1);
            }
            _ => plain.push(token),
        }
    }
    plain
}

pub(crate) fn position(location: Location) -> Position {
    Position::from_location(location).unwrap_or(Position::START)
}

/// Turns the tokenizer's lines and columns into byte offsets. It only moves forward, so a text costs one
/// pass.
pub(crate) struct Offsets<'a> {
    text: &'a str,
    offset: usize,
    position: Position,
}

impl<'a> Offsets<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, offset: 0, position: Position::START }
    }

    pub(crate) fn range(&mut self, start: Location, end: Location) -> Range<usize> {
        self.of(start)..self.of(end)
    }

    pub(crate) fn of(&mut self, location: Location) -> usize {
        let target = position(location);
        for character in self.text[self.offset..].chars() {
            if self.position >= target {
                break;
            }
            self.position = self.position.after(character);
            self.offset += character.len_utf8();
        }
        self.offset
    }
}
