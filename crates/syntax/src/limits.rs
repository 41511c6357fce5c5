//! Bounds on the depth of a statement's tree, checked on tokens before any tree exists.
//!
//! Cloning, printing and dropping a tree all recurse. sqlparser limits its own recursion, but builds
//! `1 + 1 + ...` and `... UNION ...` in a loop, to any depth.

use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::{Result, SyntaxError};
use crate::tokens::position;

/// How deep brackets, subqueries, CASE expressions and column types may nest.
pub const MAX_NESTING: usize = 64;

/// How many operators, joins and set operations may be chained. The items of a list count apart.
pub const MAX_CHAIN: usize = 1000;

/// The stack, in bytes, that a thread needs to parse and plan any statement within these limits. Only the
/// part that is used takes memory.
pub const STACK_SIZE: usize = 64 << 20;

#[derive(Clone, Copy, Default, PartialEq)]
enum Bracket {
    #[default]
    Paired,
    /// CASE ... END. Either word may be a name instead, so this one may never close.
    Case,
    /// The angle brackets of a type, which likewise may be comparisons.
    Angle,
}

/// What stands inside one pair of brackets.
#[derive(Default)]
struct Group {
    bracket: Bracket,
    /// Joins and set operations, whose chains run on across commas.
    relations: usize,
    /// The operators of the current list item.
    operators: usize,
    /// The deepest group inside the current list item.
    inner: usize,
    deepest_item: usize,
}

impl Group {
    fn end_item(&mut self) {
        self.deepest_item = self.deepest_item.max(self.operators + self.inner);
        (self.operators, self.inner) = (0, 0);
    }

    fn depth(&self) -> usize {
        self.relations + self.deepest_item.max(self.operators + self.inner)
    }
}

#[derive(Default)]
struct Groups {
    current: Group,
    enclosing: Vec<Group>,
}

impl Groups {
    fn open(&mut self, bracket: Bracket) {
        self.enclosing.push(std::mem::replace(&mut self.current, Group { bracket, ..Group::default() }));
    }

    /// Closes the current group if that bracket opened it.
    fn close(&mut self, bracket: Bracket) -> bool {
        let is_open = self.current.bracket == bracket;
        let Some(outer) = self.enclosing.pop_if(|_| is_open) else { return false };
        let closed = std::mem::replace(&mut self.current, outer);
        self.current.inner = self.current.inner.max(closed.depth());
        true
    }

    fn count(&mut self, previous: &Token, token: &Token, is_operator: bool) {
        match (token, keyword(token)) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                self.current.operators += usize::from(is_operator);
                self.open(Bracket::Paired);
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                while self.close(Bracket::Case) || self.close(Bracket::Angle) {}
                self.close(Bracket::Paired);
            }
            (Token::Lt, _) if matches!(keyword(previous), Keyword::ARRAY | Keyword::STRUCT) => {
                self.open(Bracket::Angle);
            }
            (Token::Gt, _) if self.close(Bracket::Angle) => {}
            (Token::ShiftRight, _) if self.close(Bracket::Angle) => _ = self.close(Bracket::Angle),
            (_, Keyword::CASE) if *previous != Token::Period => self.open(Bracket::Case),
            (_, Keyword::END) => _ = self.close(Bracket::Case),
            (Token::Comma, _) => self.current.end_item(),
            (_, Keyword::WHEN) if self.current.bracket == Bracket::Case => self.current.end_item(),
            (_, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS) => {
                self.current.end_item();
                self.current.relations += 1;
            }
            (_, Keyword::JOIN | Keyword::PIVOT | Keyword::UNPIVOT) => self.current.relations += 1,
            (_, Keyword::NOT) => self.current.operators += 1,
            (Token::Period, _) => {}
            _ => self.current.operators += usize::from(is_operator),
        }
    }
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// Hands the tokens back if the tree that they make stays within both limits.
pub(crate) fn check_depth(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let count = tokens.len();
    // The parser is only asked which tokens are operators, so that no second list of them is kept here.
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
    let mut groups = Groups::default();
    for index in 0..count {
        let is_operator = parser.get_next_precedence().is_ok_and(|precedence| precedence > 0);
        let token = parser.token_at(index);
        groups.count(&parser.token_at(index.saturating_sub(1)).token, &token.token, is_operator);
        if groups.enclosing.len() > MAX_NESTING {
            return Err(SyntaxError::too_deep(position(token.span.start)));
        }
        if groups.current.depth() > MAX_CHAIN {
            let feature = format!("a chain of more than {MAX_CHAIN} operators, joins or set operations");
            return Err(SyntaxError::too_complex(&feature, position(token.span.start))
                .with_hint("use an IN list or VALUES, which may be of any length"));
        }
        parser.advance_token();
    }
    Ok(parser.into_tokens())
}
