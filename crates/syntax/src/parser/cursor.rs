//! Reading tokens one at a time.
//!
//! Keywords are matched as text, because many of ours are unknown to sqlparser. None is reserved.

use sqlparser::ast::VisitMut;
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::travel::{self, Clause};
use crate::Position;
use crate::ast::{Ident, Located, Name};
use crate::error::{Result, SyntaxError};
use crate::limits::{MAX_NESTING, check_depth};
use crate::tokens::{position, tokenize};

pub(super) struct Cursor {
    tokens: Vec<TokenWithSpan>,
    /// The next token. Put an earlier value back to try another reading.
    pub(super) index: usize,
    /// In the order of their tokens.
    time_travel: Vec<Clause>,
}

impl Cursor {
    pub(super) fn new(text: &str) -> Result<Self> {
        let (mut tokens, error) = tokenize(text);
        if let Some(error) = error {
            return Err(error.into());
        }
        while tokens.pop_if(|token| token.token == Token::SemiColon).is_some() {}
        if let Some(semicolon) = tokens.iter().find(|token| token.token == Token::SemiColon) {
            return Err(SyntaxError::syntax(
                "only one statement is allowed here",
                position(semicolon.span.start),
            ));
        }
        let mut cursor = Self {
            tokens: check_depth(crate::tokens::without_qualified_operators(tokens))?,
            index: 0,
            time_travel: Vec::new(),
        };
        cursor.time_travel = travel::find(&mut cursor);
        Ok(cursor)
    }

    pub(super) fn peek(&self, ahead: usize) -> &Token {
        self.tokens.get(self.index + ahead).map_or(&Token::EOF, |token| &token.token)
    }

    /// Puts another token in the place of the one that far ahead.
    pub(super) fn replace(&mut self, ahead: usize, token: Token) {
        if let Some(old) = self.tokens.get_mut(self.index + ahead) {
            old.token = token;
        }
    }

    /// How far ahead the first wanted token outside brackets is, or else the end of what encloses the cursor.
    pub(super) fn distance_to(&self, is_wanted: impl Fn(usize) -> bool) -> usize {
        let (mut ahead, mut depth) = (0, 0);
        loop {
            match self.peek(ahead) {
                Token::EOF => return ahead,
                _ if depth == 0 && is_wanted(ahead) => return ahead,
                Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
                Token::RParen | Token::RBracket | Token::RBrace if depth == 0 => return ahead,
                Token::RParen | Token::RBracket | Token::RBrace => depth -= 1,
                _ => {}
            }
            ahead += 1;
        }
    }

    pub(super) fn at_end(&self) -> bool {
        self.index >= self.tokens.len()
    }

    /// Of the next token, or just after the last one.
    pub(super) fn position(&self) -> Position {
        match self.tokens.get(self.index) {
            Some(token) => position(token.span.start),
            None => self.tokens.last().map_or(Position::START, |token| position(token.span.end)),
        }
    }

    /// Of the token that was read last.
    pub(super) fn previous_position(&self) -> Position {
        self.tokens
            .get(self.index.saturating_sub(1))
            .map_or(Position::START, |token| position(token.span.start))
    }

    /// The word that far ahead, if it could be a keyword: unquoted, and not the start of a dotted name.
    pub(super) fn word(&self, ahead: usize) -> Option<&str> {
        match (self.peek(ahead), self.peek(ahead + 1)) {
            (_, Token::Period) => None,
            (Token::Word(Word { value, quote_style: None, .. }), _) => Some(value),
            _ => None,
        }
    }

    /// Whether a phrase, one or more keywords with spaces between them, starts that far ahead.
    pub(super) fn has(&self, ahead: usize, phrase: &str) -> bool {
        let is_at =
            |(i, keyword)| self.word(ahead + i).is_some_and(|word| word.eq_ignore_ascii_case(keyword));
        phrase.split(' ').enumerate().all(is_at)
    }

    pub(super) fn at(&self, phrase: &str) -> bool {
        self.has(0, phrase)
    }

    pub(super) fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            self.index += phrase.split(' ').count();
        }
        found
    }

    pub(super) fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    /// The meaning of the first phrase of the table that comes next.
    pub(super) fn eat_from<T: Clone>(&mut self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|(phrase, _)| self.eat(phrase)).map(|(_, meaning)| meaning.clone())
    }

    pub(super) fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.expected(phrase)) }
    }

    pub(super) fn eat_token(&mut self, token: &Token) -> bool {
        let found = self.peek(0) == token;
        self.index += usize::from(found);
        found
    }

    pub(super) fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.eat_token(token) { Ok(()) } else { Err(self.expected(&format!("\"{token}\""))) }
    }

    pub(super) fn expect_end(&self) -> Result<()> {
        if self.at_end() { Ok(()) } else { Err(self.expected("the end of the statement")) }
    }

    /// Makes a `>>` that comes next two tokens, for where it closes two types.
    pub(super) fn split_shift(&mut self) {
        if let Some(first) = self.tokens.get_mut(self.index).filter(|token| token.token == Token::ShiftRight)
        {
            first.token = Token::Gt;
            let mut second = first.clone();
            second.span.start.column += 1;
            self.tokens.insert(self.index + 1, second);
            for clause in self.time_travel.iter_mut().filter(|clause| clause.tokens.start > self.index) {
                clause.tokens = clause.tokens.start + 1..clause.tokens.end + 1;
            }
        }
    }

    pub(super) fn expected(&self, what: &str) -> SyntaxError {
        let message = match self.peek(0) {
            Token::EOF => format!("expected {what}, found the end of the statement"),
            found => format!("expected {what}, found {found}"),
        };
        SyntaxError::syntax(message, self.position())
    }

    /// Fails if one of the phrases comes next, and names it after `context`.
    pub(super) fn refuse(&self, context: &str, phrases: &[&str]) -> Result<()> {
        match phrases.iter().find(|phrase| self.at(phrase)) {
            Some(phrase) => Err(self.unsupported(format!("{context} {phrase}").trim_start())),
            None => Ok(()),
        }
    }

    pub(super) fn unsupported(&self, feature: &str) -> SyntaxError {
        SyntaxError::unsupported(feature, self.position())
    }

    pub(super) fn located<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Located<T>> {
        let position = self.position();
        Ok(Located { value: read(self)?, position })
    }

    pub(super) fn ident(&mut self, what: &str) -> Result<Ident> {
        let Token::Word(word) = self.peek(0) else { return Err(self.expected(what)) };
        if word.value.is_empty() {
            return Err(SyntaxError::syntax("a quoted name cannot be empty", self.position()));
        }
        let ident = Ident {
            value: word.value.clone(),
            quoted: word.quote_style.is_some(),
            position: self.position(),
        };
        self.index += 1;
        Ok(ident)
    }

    pub(super) fn name(&mut self, what: &str) -> Result<Name> {
        let mut parts = vec![self.ident(what)?];
        while self.eat_token(&Token::Period) {
            parts.push(self.ident("a name")?);
        }
        Ok(Name { parts })
    }

    pub(super) fn string_at(&self, ahead: usize) -> Option<&str> {
        match self.peek(ahead) {
            Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text)
            | Token::UnicodeStringLiteral(text) => Some(text),
            Token::DollarQuotedString(text) => Some(&text.value),
            _ => None,
        }
    }

    pub(super) fn string(&mut self, what: &str) -> Result<String> {
        let text = self.string_at(0).ok_or_else(|| self.expected(&format!("{what} in single quotes")))?;
        let text = text.to_owned();
        self.index += 1;
        Ok(text)
    }

    /// A string, a number or a dotted name, as text without quotes.
    pub(super) fn text(&mut self, what: &str) -> Result<String> {
        if self.string_at(0).is_some() {
            return self.string(what);
        }
        if let Some(number) = self.eat_number() {
            return Ok(number);
        }
        let parts: Vec<String> = self.name(what)?.parts.into_iter().map(|part| part.value).collect();
        Ok(parts.join("."))
    }

    pub(super) fn eat_number(&mut self) -> Option<String> {
        let (number, length) = match (self.peek(0), self.peek(1)) {
            (Token::Number(digits, _), _) => (digits.clone(), 1),
            (Token::Minus, Token::Number(digits, _)) => (format!("-{digits}"), 2),
            _ => return None,
        };
        self.index += length;
        Some(number)
    }

    pub(super) fn integer(&mut self, what: &str, min: u32, max: u32) -> Result<u32> {
        let position = self.position();
        let number = self.eat_number().ok_or_else(|| self.expected(what))?;
        number.parse().ok().filter(|value| (min..=max).contains(value)).ok_or_else(|| {
            let message = format!("{what} must be a whole number from {min} to {max}, not {number}");
            SyntaxError::invalid(message, position)
        })
    }

    /// One or more items with commas between them.
    pub(super) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.list(item)?;
        if self.eat_token(&Token::RParen) { Ok(items) } else { Err(self.expected("\",\" or \")\"")) }
    }

    /// Lets sqlparser read from here. It sees no more than `limit` tokens, and no time travel, which joins
    /// the tree afterwards.
    pub(super) fn delegate<T: VisitMut>(
        &mut self,
        limit: usize,
        read: impl FnOnce(&mut Parser) -> std::result::Result<T, ParserError>,
    ) -> Result<T> {
        let (start, end) = (self.index, self.index.saturating_add(limit).min(self.tokens.len()));
        let clauses =
            &self.time_travel[self.time_travel.partition_point(|clause| clause.tokens.start <= start)..];
        let is_hidden = |index: &usize| {
            let next = clauses.partition_point(|clause| clause.tokens.end <= *index);
            clauses.get(next).is_some_and(|clause| clause.tokens.contains(index))
        };
        let shown: Vec<usize> = (start..end).filter(|index| !is_hidden(index)).collect();
        // sqlparser counts up to three levels for one subquery.
        let mut parser = Parser::new(&GenericDialect)
            .with_recursion_limit(3 * MAX_NESTING + 8)
            .with_tokens_with_locations(shown.iter().map(|&index| self.tokens[index].clone()).collect());
        let result = read(&mut parser);
        self.index = shown.get(parser.index()).copied().unwrap_or(end);
        let mut tree = result.map_err(|error| {
            // What is left of a broken clause trips sqlparser, which cannot say why.
            let broken = clauses.iter().find_map(|clause| clause.version.clone().err());
            broken.unwrap_or_else(|| SyntaxError::from_parser(error, self.position()))
        })?;
        travel::attach(
            &mut tree,
            &clauses[..clauses.partition_point(|clause| clause.tokens.start < self.index)],
        )?;
        Ok(tree)
    }
}

/// Fills a slot that a statement may fill only once.
pub(super) fn set_once<T>(slot: &mut Option<T>, value: T, what: &str, position: Position) -> Result<()> {
    match slot.replace(value) {
        Some(_) => Err(given_twice(what, position)),
        None => Ok(()),
    }
}

pub(super) fn given_twice(what: &str, position: Position) -> SyntaxError {
    SyntaxError::invalid(format!("{what} is given more than once"), position)
}
