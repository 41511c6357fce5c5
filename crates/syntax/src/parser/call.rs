//! Procedures: Spark's CALL and Trino's ALTER TABLE ... EXECUTE.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::cursor::{Cursor, given_twice};
use super::query;
use crate::ast::{Argument, Call, Caller, Ident, Name, Statement};
use crate::error::{Result, SyntaxError};

pub(super) fn call(cursor: &mut Cursor) -> Result<Statement> {
    let name = cursor.name("a procedure name")?;
    let is_system = |part: &Ident| part.value.eq_ignore_ascii_case("system");
    let (catalog, procedure) = match name.parts.as_slice() {
        [system, procedure] if is_system(system) => (None, procedure.clone()),
        [catalog, system, procedure] if is_system(system) => (Some(catalog.clone()), procedure.clone()),
        _ => {
            return Err(SyntaxError::syntax(
                format!("{name} is not in the namespace system"),
                name.position(),
            )
            .with_hint("write CALL [catalog.]system.procedure(...)"));
        }
    };
    let arguments = arguments(cursor)?;
    let dry_run = cursor.eat("DRY RUN");
    Ok(Statement::Call(Box::new(Call { caller: Caller::System { catalog }, procedure, arguments, dry_run })))
}

pub(super) fn execute(cursor: &mut Cursor, name: Name) -> Result<Statement> {
    let procedure = cursor.ident("a procedure name")?;
    let arguments = if cursor.peek(0) == &Token::LParen { arguments(cursor)? } else { Vec::new() };
    let dry_run = cursor.eat("DRY RUN");
    let filter = cursor.eat("WHERE").then(|| query::expression(cursor, usize::MAX)).transpose()?;
    let dry_run = dry_run || cursor.eat("DRY RUN");
    Ok(Statement::Call(Box::new(Call {
        caller: Caller::Table { name, filter },
        procedure,
        arguments,
        dry_run,
    })))
}

fn arguments(cursor: &mut Cursor) -> Result<Vec<(Option<Ident>, Argument)>> {
    if (cursor.peek(0), cursor.peek(1)) == (&Token::LParen, &Token::RParen) {
        cursor.index += 2;
        return Ok(Vec::new());
    }
    bracket_arrays(cursor);
    let mut names: Vec<Ident> = Vec::new();
    cursor.parenthesized(|cursor| {
        if cursor.peek(1) != &Token::RArrow {
            if !names.is_empty() {
                return Err(cursor
                    .expected("name => value")
                    .with_hint("arguments without a name come first"));
            }
            return Ok((None, query::expression(cursor, usize::MAX)?));
        }
        let name = cursor.ident("the name of an argument")?;
        if names.iter().any(|earlier| earlier.value.eq_ignore_ascii_case(&name.value)) {
            return Err(given_twice(&format!("argument {name}"), name.position));
        }
        names.push(name.clone());
        cursor.expect_token(&Token::RArrow)?;
        Ok((Some(name), query::expression(cursor, usize::MAX)?))
    })
}

/// Makes Spark's `array(1, 2)` into `ARRAY[1, 2]`, since sqlparser takes only a subquery in those
/// parentheses.
fn bracket_arrays(cursor: &mut Cursor) {
    let mut open = Vec::new();
    let mut after_array = false;
    for ahead in 0.. {
        let bracket = match cursor.peek(ahead) {
            Token::EOF => return,
            Token::LParen => {
                let is_list =
                    after_array && !query::FIRST_WORDS.iter().any(|word| cursor.has(ahead + 1, word));
                open.push(is_list);
                is_list.then_some(Token::LBracket)
            }
            Token::RParen => (open.pop() == Some(true)).then_some(Token::RBracket),
            _ => None,
        };
        after_array = matches!(cursor.peek(ahead), Token::Word(word) if word.keyword == Keyword::ARRAY);
        if let Some(bracket) = bracket {
            cursor.replace(ahead, bracket);
        }
    }
}
