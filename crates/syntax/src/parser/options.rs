//! The options of OPTIMIZE and VACUUM, which come in any order, with or without parentheses.

use sqlparser::ast::{Expr, Value};
use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, given_twice, set_once};
use super::query;
use crate::Position;
use crate::ast::{Argument, Located};
use crate::error::{Result, SyntaxError};

/// The options that are true when they stand without a value.
const SWITCHES: &[&str] = &["REWRITE_ALL", "REWRITE_OLD_SPECS", "ALLOW_RECENT", "ALLOW_FOREIGN_METADATA"];

pub(super) struct Options {
    statement: &'static str,
    names: &'static [&'static str],
    /// What else a misspelt word may have meant.
    clauses: &'static [&'static str],
    /// Each with the position of its name.
    given: Vec<(&'static str, Position, Argument)>,
}

impl Options {
    pub(super) fn new(
        statement: &'static str,
        names: &'static [&'static str],
        clauses: &'static [&'static str],
    ) -> Self {
        Self { statement, names, clauses, given: Vec::new() }
    }

    /// Reads one option, or a list of them.
    pub(super) fn read(&mut self, cursor: &mut Cursor) -> Result<()> {
        let option = |cursor: &mut Cursor| self.read_one(cursor);
        if cursor.peek(0) == &Token::LParen { cursor.parenthesized(option) } else { cursor.list(option) }
            .map(drop)
    }

    pub(super) fn set(&mut self, name: &'static str, position: Position, value: Argument) -> Result<()> {
        if self.given.iter().any(|(given, ..)| *given == name) {
            return Err(given_twice(name, position));
        }
        self.given.push((name, position, value));
        Ok(())
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Argument> {
        let index = self.given.iter().position(|(given, ..)| *given == name)?;
        Some(self.given.remove(index).2)
    }

    /// Fails if an option was given that this form of the statement has not taken.
    pub(super) fn finish(self, form: &str) -> Result<()> {
        match self.given.first() {
            Some((name, position, _)) => {
                Err(SyntaxError::invalid(format!("{form} has no option {name}"), *position))
            }
            None => Ok(()),
        }
    }

    /// An expression, which ends before any list of options: `WHERE day < current_date (MAX_FILES = 9)` holds
    /// no function call.
    pub(super) fn expression(&self, cursor: &mut Cursor) -> Result<Argument> {
        let limit = (1..).find(|&ahead| match cursor.peek(ahead) {
            Token::EOF => true,
            Token::LParen => self.names.iter().any(|name| has_spelling(cursor, ahead + 1, name)),
            _ => false,
        });
        query::expression(cursor, limit.unwrap_or(usize::MAX))
    }

    fn read_one(&mut self, cursor: &mut Cursor) -> Result<()> {
        let position = cursor.position();
        let Some(name) = self.names.iter().find(|name| eat_spelling(cursor, name)) else {
            return Err(self.unknown(cursor));
        };
        let has_sign = cursor.eat_token(&Token::Eq) || cursor.eat_token(&Token::RArrow);
        let at_next = self.names.iter().chain(self.clauses).any(|phrase| has_spelling(cursor, 0, phrase));
        let at_end = matches!(cursor.peek(0), Token::EOF | Token::Comma | Token::LParen | Token::RParen);
        let value = if SWITCHES.contains(name) && !has_sign && (at_next || at_end) {
            Located { value: Expr::value(Value::Boolean(true)), position }
        } else if at_next {
            return Err(cursor.expected(&format!("a value for {name}")));
        } else {
            self.expression(cursor)?
        };
        self.set(name, position, value)
    }

    fn unknown(&self, cursor: &Cursor) -> SyntaxError {
        let Some(word) = cursor.word(0) else { return cursor.expected("an option") };
        let known = [self.names, self.clauses].concat();
        // A second word is part of the mistake only where it is not the start of the next clause.
        let written = match cursor.word(1) {
            Some(next) if !word.contains('_') && !known.iter().any(|phrase| cursor.has(1, phrase)) => {
                format!("{word} {next}")
            }
            _ => word.to_owned(),
        };
        SyntaxError::invalid(format!("{} has no option {written}", self.statement), cursor.position())
            .suggesting(&written, &known)
    }
}

/// Reads a clause that has no value, if it comes next.
pub(super) fn flag(cursor: &mut Cursor, phrase: &str, seen: &mut bool) -> Result<bool> {
    let position = cursor.position();
    let found = eat_spelling(cursor, phrase);
    if found && std::mem::replace(seen, true) { Err(given_twice(phrase, position)) } else { Ok(found) }
}

/// Reads one of the clauses that exclude each other, if one comes next.
pub(super) fn choice<T: Copy>(
    cursor: &mut Cursor,
    table: &[(&str, T)],
    chosen: &mut Option<T>,
    what: &str,
) -> Result<bool> {
    let position = cursor.position();
    let Some((_, meaning)) = table.iter().find(|(phrase, _)| eat_spelling(cursor, phrase)) else {
        return Ok(false);
    };
    set_once(chosen, *meaning, what, position).map(|()| true)
}

/// `RETAIN_LAST` stands for `RETAIN LAST`, and the other way round.
fn spellings(phrase: &str) -> [String; 3] {
    [phrase.to_owned(), phrase.replace('_', " "), phrase.replace(' ', "_")]
}

fn has_spelling(cursor: &Cursor, ahead: usize, phrase: &str) -> bool {
    spellings(phrase).iter().any(|spelling| cursor.has(ahead, spelling))
}

pub(super) fn eat_spelling(cursor: &mut Cursor, phrase: &str) -> bool {
    spellings(phrase).iter().any(|spelling| cursor.eat(spelling))
}
