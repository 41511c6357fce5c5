//! The records and fields of CSV, and of COPY's text format.
//!
//! CSV libraries tell neither NULL from an empty string, nor where a record ends without parsing all of it,
//! and they mend broken quotes in silence.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memchr3};

use super::Cell;
use crate::Options;
use crate::error::{Fault, Fit};

#[derive(Debug, Clone, Default)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub has_backslashes: bool,
    /// A space follows each delimiter, and is no part of the value.
    pub is_spaced: bool,
}

impl Dialect {
    /// `text` starts after the opening quote.
    fn closing_quote(&self, text: &[u8], quote: u8) -> Option<usize> {
        let (escape, mut at) = (self.escape.unwrap_or(quote), 0);
        loop {
            at += memchr2(quote, escape, text.get(at..)?)?;
            let is_escape =
                text[at] == escape && text.get(at + 1).is_some_and(|next| [quote, escape].contains(next));
            if !is_escape && text[at] == quote {
                return Some(at);
            }
            at += 1 + usize::from(is_escape);
        }
    }

    /// The position of the line end after the record that `text` starts with.
    pub fn end_of_record(&self, text: &[u8]) -> Option<usize> {
        let Some(quote) = self.quote else { return memchr2(b'\n', b'\r', text) };
        let mut at = 0;
        loop {
            at += memchr3(b'\n', b'\r', quote, &text[at..])?;
            if text[at] != quote {
                return Some(at);
            }
            // In the middle of a field, as in `5" pipe`, a quote is a character like any other.
            let before = text[..at].iter().rfind(|byte| **byte != b' ' || self.delimiter == b' ');
            at += 1;
            if before.is_none_or(|byte| *byte == self.delimiter) {
                at += self.closing_quote(&text[at..], quote)? + 1;
            }
        }
    }

    pub fn split<'a>(&self, record: &'a str, options: &Options, cells: &mut Vec<Cell<'a>>) -> Fit {
        cells.clear();
        let (bytes, mut start) = (record.as_bytes(), 0);
        let special = if self.has_backslashes { Some(b'\\') } else { self.quote };
        let first_special = special.and_then(|special| memchr(special, bytes));
        // Up to there a field is just what stands between two delimiters.
        if let ([null], false) = (&options.nulls[..], options.trims || self.is_spaced) {
            let mut push = |end: usize| {
                let text = &record[std::mem::replace(&mut start, end + 1)..end];
                cells.push(if text.len() == null.len() && text == null {
                    Cell::Null
                } else {
                    Cell::Bare(text)
                });
            };
            each_position(self.delimiter, &bytes[..first_special.unwrap_or(bytes.len())], &mut push);
            if first_special.is_none() {
                push(bytes.len());
            }
        }
        while start <= bytes.len() {
            let rest = &record[start..];
            let (cell, length) = self.quoted(rest).unwrap_or_else(|| self.bare(rest, start == 0, options))?;
            cells.push(cell);
            start += length + 1;
        }
        Ok(())
    }

    /// The field that `text` starts with, and its length.
    fn bare<'a>(&self, text: &'a str, is_first: bool, options: &Options) -> Fit<(Cell<'a>, usize)> {
        let length = match self.has_backslashes {
            true => self.escaped_length(text.as_bytes()),
            false => memchr(self.delimiter, text.as_bytes()).unwrap_or(text.len()),
        };
        let text = match &text[..length] {
            text if options.trims => text.trim(),
            text => text.strip_prefix(' ').filter(|_| self.is_spaced && !is_first).unwrap_or(text),
        };
        let cell = match text {
            _ if options.nulls.iter().any(|null| null == text) => Cell::Null,
            _ if self.has_backslashes && text.contains('\\') => {
                Cell::Quoted(without_backslashes(text)?.into())
            }
            _ => Cell::Bare(text),
        };
        Ok((cell, length))
    }

    /// The field that `text` starts with and its length, if it is in quotes.
    fn quoted<'a>(&self, text: &'a str) -> Option<Fit<(Cell<'a>, usize)>> {
        let is_padding = |c: char| c == ' ' && self.delimiter != b' ';
        let (quote, escape) = (self.quote?, self.escape.or(self.quote)?);
        let inside = text.trim_start_matches(is_padding).strip_prefix(char::from(quote))?;
        let Some(end) = self.closing_quote(inside.as_bytes(), quote) else {
            // All the lines after it have become part of this record, and must not be rejected as one row.
            let is_fatal = inside.trim_end().contains(['\n', '\r']);
            return Some(Err(Fault { is_fatal, ..*Fault::new("a quote is never closed", None) }.into()));
        };
        let (value, rest) = (&inside[..end], inside[end + 1..].trim_start_matches(is_padding));
        if rest.bytes().next().is_some_and(|next| next != self.delimiter) {
            let hint = "ESCAPE_CHAR names what escapes a quote, and QUOTE_CHAR '' makes quotes plain text";
            return Some(Err(Fault::new("text follows a closing quote", hint)));
        }
        let value = match memchr(escape, value.as_bytes()) {
            Some(_) => without_escapes(value, quote.into(), escape.into()).into(),
            None => Cow::Borrowed(value),
        };
        Some(Ok((Cell::Quoted(value), text.len() - rest.len())))
    }

    fn escaped_length(&self, text: &[u8]) -> usize {
        let mut at = 0;
        while text.get(at).is_some_and(|byte| *byte != self.delimiter) {
            at += 1 + usize::from(text[at] == b'\\');
        }
        at.min(text.len())
    }
}

/// Eight bytes at a time. Most fields are too short to repay a call to `memchr` for each.
#[inline]
fn each_position(byte: u8, text: &[u8], mut visit: impl FnMut(usize)) {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    for (block, start) in text.chunks(64).zip((0..).step_by(64)) {
        let (words, rest) = block.as_chunks::<8>();
        let mut found = 0_u64;
        for (index, word) in words.iter().enumerate() {
            let differences = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([byte; 8]);
            let zeros = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
            // The product gathers the top bit of each byte in the highest byte.
            found |= ((zeros >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) << (8 * index);
        }
        for (index, other) in rest.iter().enumerate() {
            found |= u64::from(*other == byte) << (8 * words.len() + index);
        }
        while found != 0 {
            visit(start + found.trailing_zeros() as usize);
            found &= found - 1;
        }
    }
}

fn without_escapes(text: &str, quote: char, escape: char) -> String {
    let (mut characters, mut plain) = (text.chars().peekable(), String::with_capacity(text.len()));
    while let Some(character) = characters.next() {
        plain.push(
            characters
                .next_if(|next| character == escape && [quote, escape].contains(next))
                .unwrap_or(character),
        );
    }
    plain
}

fn without_backslashes(text: &str) -> Fit<String> {
    let (mut bytes, mut plain) = (text.bytes().peekable(), Vec::with_capacity(text.len()));
    while let Some(byte) = bytes.next() {
        if byte != b'\\' {
            plain.push(byte);
            continue;
        }
        let escaped = bytes.next().ok_or_else(|| Fault::new("the line ends in a backslash", None))?;
        let has_hex = bytes.peek().is_some_and(u8::is_ascii_hexdigit);
        let mut number = |first: u32, radix: u32| {
            let digits = std::iter::from_fn(|| {
                char::from(bytes.next_if(|digit| char::from(*digit).is_digit(radix))?).to_digit(radix)
            });
            digits.take(2).fold(first, |number, digit| number * radix + digit) as u8
        };
        plain.push(match escaped {
            b'0'..=b'7' => number(u32::from(escaped - b'0'), 8),
            b'x' if has_hex => number(0, 16),
            _ => b"btnvfr"
                .iter()
                .position(|letter| *letter == escaped)
                .map_or(escaped, |index| 0x08 + index as u8),
        });
    }
    String::from_utf8(plain).map_err(|_| Fault::new("its escapes are not UTF-8", None))
}

/// The items of a Postgres array of one dimension, such as `{1,"a b",NULL}`.
pub fn array_items(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let mut items = Vec::new();
    while !rest.is_empty() {
        if !items.is_empty() {
            rest = rest.strip_prefix(',')?.trim_start();
        }
        let (item, after) = match rest.strip_prefix('"') {
            Some(quoted) => unquote(quoted).map(|(item, after)| (Some(item), after))?,
            None => {
                let (item, after) =
                    rest.split_at(rest.find([',', '{', '}', '"', '\\']).unwrap_or(rest.len()));
                let item = Some(item.trim_end()).filter(|item| !item.is_empty())?;
                ((!item.eq_ignore_ascii_case("null")).then(|| item.to_owned()), after)
            }
        };
        items.push(item);
        rest = after.trim_start();
    }
    Some(items)
}

/// What stands before the closing quote, and what follows it.
fn unquote(text: &str) -> Option<(String, &str)> {
    let mut item = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '"' => return Some((item, characters.as_str())),
            '\\' => item.push(characters.next()?),
            character => item.push(character),
        }
    }
}
