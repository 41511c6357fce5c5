//! The one statement splitter.

use sqlparser::tokenizer::{Location, Token};

use crate::Position;
use crate::tokens::{Offsets, position, tokenize};

/// One statement of a script, without the comments around it and without its semicolon.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Piece<'a> {
    pub text: &'a str,
    /// Where `text` starts in the script, in bytes.
    pub offset: usize,
    /// Where `text` starts in the script, for [`Position::within`].
    pub start: Position,
}

/// Cuts a script at the semicolons outside strings, quoted names and comments. Empty statements are left out.
///
/// This cannot fail. Where the script stops making tokens, all the rest becomes the last piece, and parsing
/// that piece reports the error; so the statements before it can still run.
pub fn split(script: &str) -> Vec<Piece<'_>> {
    let body = script.strip_prefix('\u{feff}').unwrap_or(script);
    let (tokens, error) = tokenize(body);
    let mut offsets = Offsets::new(body);
    let mut piece = |start: Location, end: Option<Location>| {
        let from = offsets.of(start);
        let to = end.map_or(body.len(), |end| offsets.of(end));
        Piece { text: &body[from..to], offset: script.len() - body.len() + from, start: position(start) }
    };

    let mut pieces = Vec::new();
    let mut statements = tokens.split(|token| token.token == Token::SemiColon).peekable();
    while let Some(statement) = statements.next() {
        match (&error, statement.first(), statement.last()) {
            (Some(error), first, _) if statements.peek().is_none() => {
                pieces.push(piece(first.map_or(error.location, |token| token.span.start), None));
            }
            (_, Some(first), Some(last)) => pieces.push(piece(first.span.start, Some(last.span.end))),
            _ => {}
        }
    }
    pieces
}

/// Whether a prompt should run what was typed, or wait for another line.
pub fn is_complete(buffer: &str) -> bool {
    match tokenize(buffer) {
        (tokens, None) => tokens.last().is_none_or(|token| token.token == Token::SemiColon),
        // More text can close a quote or a comment. It cannot mend any other error.
        (_, Some(error)) => !(error.message.starts_with("Unterminated") || error.message.contains("EOF")),
    }
}
