//! Script variables, in psql's three forms.

use std::collections::BTreeMap;

use sqlparser::tokenizer::{Token, Word};

use crate::tokens::{Offsets, tokenize};

/// Replaces `:name` by the value as it is, `:'name'` by a string literal and `:"name"` by a quoted name.
///
/// Strings, comments and `::` casts are left alone. So is a name without a value, because `list[1:n]` and
/// `STRUCT<a:INT>` look the same. Values are not searched for further variables.
pub fn substitute(statement: &str, variables: &BTreeMap<String, String>) -> String {
    let (tokens, _) = tokenize(statement);
    let mut offsets = Offsets::new(statement);
    let mut result = String::with_capacity(statement.len());
    let mut copied = 0;
    for [colon, name] in tokens.array_windows() {
        if colon.token != Token::Colon || colon.span.end != name.span.start {
            continue;
        }
        let Some(value) = replacement(&name.token, variables) else { continue };
        let range = offsets.range(colon.span.start, name.span.end);
        result.push_str(&statement[copied..range.start]);
        // `1-:n` with a negative value must not turn the rest of the line into a comment.
        if result.ends_with('-') && value.starts_with('-') {
            result.push(' ');
        }
        result.push_str(&value);
        copied = range.end;
    }
    result + &statement[copied..]
}

fn replacement(name: &Token, variables: &BTreeMap<String, String>) -> Option<String> {
    let (name, quote) = match name {
        Token::Word(Word { value, quote_style: None, .. }) => return variables.get(value).cloned(),
        Token::Word(Word { value, quote_style: Some('"'), .. }) => (value, "\""),
        Token::SingleQuotedString(value) => (value, "'"),
        _ => return None,
    };
    Some(format!("{quote}{}{quote}", variables.get(name)?.replace(quote, &quote.repeat(2))))
}
