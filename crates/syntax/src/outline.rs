//! Statement text by its tokens, for logs and for a prompt's colours.

use std::ops::Range;

use sqlparser::tokenizer::Token;

use crate::tokens::{Offsets, tokenize};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Class {
    /// Without quotes.
    Word,
    Literal,
    Other,
}

/// The tokens of `text` without its comments. What cannot be read, such as an open string, is a literal.
pub fn outline(text: &str) -> Vec<(Class, Range<usize>)> {
    let ((tokens, error), mut offsets) = (tokenize(text), Offsets::new(text));
    let mut pieces = Vec::from_iter(tokens.iter().map(|token| {
        let range = offsets.range(token.span.start, token.span.end);
        let class = match &token.token {
            Token::Word(word) if word.quote_style.is_none() => Class::Word,
            Token::Word(_) | Token::Placeholder(_) => Class::Other,
            _ if text[range.clone()].contains(|c: char| c.is_alphanumeric() || "'$".contains(c)) => {
                Class::Literal
            }
            _ => Class::Other,
        };
        (class, range)
    }));
    pieces.extend(error.map(|error| (Class::Literal, offsets.of(error.location)..text.len())));
    pieces
}

/// On one line, without comments, and with a question mark for each string and number.
pub fn redact(text: &str) -> String {
    let (mut redacted, mut end) = (String::new(), None);
    // A property can be written as a bare word, and an argument as a name in quotes.
    let (mut in_properties, mut in_call, mut in_arguments) = (false, false, false);
    for (class, range) in outline(text) {
        let token = &text[range.clone()];
        let is_quoted = token.starts_with(['"', '`']);
        let is_value = class == Class::Literal
            || (in_properties && (is_quoted || class == Class::Word))
            || (in_arguments && is_quoted);
        in_properties = token.eq_ignore_ascii_case("TBLPROPERTIES") || (in_properties && token != ")");
        in_call |= token.eq_ignore_ascii_case("CALL");
        in_arguments |= in_call && token == "(";
        if end.replace(range.end).is_some_and(|end| end < range.start) {
            redacted.push(' ');
        }
        redacted.push_str(if is_value { "?" } else { token });
    }
    redacted
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_literal_or_comment_is_left() {
        let text =
            "INSERT INTO \"a b\".t /* pin */\nVALUES (12.5, 'it''s', E'x', $$y$$, X'ff', '', $1) -- pin";
        assert_eq!(super::redact(text), "INSERT INTO \"a b\".t VALUES (?, ?, ?, ?, ?, ?, $1)");
        assert_eq!(super::redact("DELETE FROM t WHERE a = 'open"), "DELETE FROM t WHERE a = ?");
        assert_eq!(
            super::redact("SET TBLPROPERTIES (\"a\" = \"b\", c d) x"),
            "SET TBLPROPERTIES (? = ?, ? ?) x"
        );
        assert_eq!(super::redact("CALL \"s\".p(a => \"b\")"), "CALL \"s\".p(a => ?)");
    }
}
