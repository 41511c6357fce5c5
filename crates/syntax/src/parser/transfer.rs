//! Statements that move rows in another way than a query does: cursors, Postgres's COPY, and ASSERT.

use sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{load, query, rows};
use crate::ast::{
    Assert, CopyFormat, CopyIn, CopyLayout, CopySource, CopyTo, FileOption, Located, Statement,
};
use crate::error::{Result, SyntaxError};

pub(super) fn declare(cursor: &mut Cursor) -> Result<Statement> {
    let name = cursor.ident("a cursor name")?;
    // One that could scroll is refused only when it does.
    while cursor.eat_any(&["ASENSITIVE", "INSENSITIVE", "NO SCROLL", "SCROLL"]) {}
    cursor.refuse("a cursor that is", &["BINARY"])?;
    cursor.expect("CURSOR")?;
    let is_held = cursor.eat_from(&[("WITH HOLD", true), ("WITHOUT HOLD", false)]).unwrap_or(false);
    cursor.expect("FOR")?;
    Ok(Statement::DeclareCursor { name, is_held, query: query::query(cursor)? })
}

pub(super) fn fetch(cursor: &mut Cursor, skips: bool) -> Result<Statement> {
    let mut count = Some(1);
    // Alone, any word is the name of the cursor.
    if cursor.peek(1) != &Token::EOF {
        cursor
            .refuse("moving a cursor by", &["PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "BACKWARD"])?;
        cursor.eat_any(&["NEXT", "FORWARD"]);
        let backward = cursor.unsupported("moving a cursor back, or by 0 rows,");
        count = match cursor.eat_number() {
            Some(number) => Some(number.parse().ok().filter(|&rows| rows > 0).ok_or(backward)?),
            None => (!cursor.eat("ALL")).then_some(1),
        };
        cursor.eat_any(&["FROM", "IN"]);
    }
    Ok(Statement::Fetch { cursor: cursor.ident("a cursor name")?, count, skips })
}

pub(super) fn close(cursor: &mut Cursor) -> Result<Statement> {
    Ok(Statement::CloseCursor(if cursor.eat("ALL") {
        None
    } else {
        Some(cursor.ident("a cursor name or ALL")?)
    }))
}

pub(super) fn assert(cursor: &mut Cursor) -> Result<Statement> {
    let condition = query::expression(cursor, usize::MAX)?;
    let text = if cursor.eat("AS") { cursor.string("a message")? } else { condition.value.to_string() };
    let mut query = query::query(&mut Cursor::new("SELECT 1")?)?;
    if let sqlparser::ast::SetExpr::Select(select) = &mut *query.body {
        select.projection = vec![sqlparser::ast::SelectItem::UnnamedExpr(condition.value)];
    }
    Ok(Statement::Assert(
        Assert { query, message: Located { value: text, position: condition.position } }.into(),
    ))
}

pub(super) fn copy(cursor: &mut Cursor) -> Result<Statement> {
    let query = if cursor.eat_token(&Token::LParen) {
        query::query(cursor).and_then(|query| cursor.expect_token(&Token::RParen).map(|()| query))?
    } else {
        let (target, columns) = (rows::target(cursor)?, load::columns(cursor)?);
        if cursor.eat("FROM") {
            let elsewhere = cursor
                .unsupported("COPY FROM anything but STDIN")
                .with_hint("COPY INTO t FROM 'path' loads files");
            cursor.eat("STDIN").then_some(()).ok_or(elsewhere)?;
            let (layout, options) = layout(cursor, true)?;
            return Ok(Statement::CopyIn(
                CopyIn { target, columns, source: CopySource::Client(layout), options }.into(),
            ));
        }
        if let Some(branch) = target.branch {
            return Err(SyntaxError::unsupported("COPY TO of a branch", branch.position)
                .with_hint("put a query in parentheses"));
        }
        // Names print with the quotes that they need.
        let columns = if columns.is_empty() {
            "*".into()
        } else {
            Vec::from_iter(columns.iter().map(ToString::to_string)).join(", ")
        };
        query::query(&mut Cursor::new(&format!("SELECT {columns} FROM {}", target.name))?)?
    };
    cursor.expect("TO")?;
    cursor.refuse("COPY TO", &["PROGRAM"])?;
    Ok(match cursor.eat("STDOUT") {
        true => Statement::CopyOut(query, layout(cursor, false)?.0),
        false => Statement::CopyTo(
            CopyTo { query, file: load::path(cursor)?, options: load::options(cursor)? }.into(),
        ),
    })
}

/// A statement that `loads` also takes the options of COPY INTO.
fn layout(cursor: &mut Cursor, loads: bool) -> Result<(CopyLayout, Vec<FileOption>)> {
    cursor.eat("WITH");
    let mut options = Options { others: loads.then(Vec::new), ..Options::default() };
    if cursor.peek(0) == &Token::LParen {
        cursor.parenthesized(|cursor| options.read(cursor))?;
    }
    while !cursor.at_end() {
        options.read(cursor)?;
    }
    let (others, layout) = (options.others.take().unwrap_or_default(), options.layout());
    let is_special = |byte: u8| byte == layout.delimiter || b"\r\n".contains(&byte);
    let clashes = match layout.format {
        CopyFormat::Csv => is_special(layout.quote),
        _ => layout.delimiter.is_ascii_alphanumeric() || b"\\.".contains(&layout.delimiter),
    };
    if clashes || layout.null.bytes().any(is_special) || b"\r\n".contains(&layout.delimiter) {
        return Err(SyntaxError::syntax(
            "with this DELIMITER, QUOTE and NULL the rows could not be read back",
            cursor.position(),
        ));
    }
    Ok((layout, others))
}

#[derive(Default)]
struct Options {
    format: Option<CopyFormat>,
    has_header: bool,
    delimiter: Option<u8>,
    null: Option<String>,
    quote: Option<u8>,
    escape: Option<u8>,
    quotes_all: bool,
    others: Option<Vec<FileOption>>,
}

impl Options {
    fn read(&mut self, cursor: &mut Cursor) -> Result<()> {
        let formats = [("csv", CopyFormat::Csv), ("text", CopyFormat::Text), ("binary", CopyFormat::Binary)];
        let string = |cursor: &mut Cursor| {
            cursor.eat("AS");
            cursor.string("a string")
        };
        let character = |cursor: &mut Cursor| {
            let wrong = cursor.expected("one ASCII character");
            <[u8; 1]>::try_from(string(cursor)?.as_bytes()).map(|[byte]| Some(byte)).map_err(|_| wrong)
        };
        if cursor.eat("FORMAT") || formats.iter().any(|(word, _)| cursor.at(word)) {
            let (wrong, name) = (cursor.expected("text, csv or binary"), cursor.text("a format")?);
            self.format =
                Some(formats.iter().find(|(word, _)| name.eq_ignore_ascii_case(word)).ok_or(wrong)?.1);
        } else if let Some(others) = self.others.as_mut().filter(|_| cursor.eat("HEADER MATCH")) {
            load::file_option(others, "EXTRACT_HEADER", Vec::new(), cursor.previous_position())?;
        } else if cursor.eat("HEADER") {
            self.has_header = cursor
                .eat_from(&[("TRUE", true), ("ON", true), ("FALSE", false), ("OFF", false)])
                .unwrap_or(true);
        } else if cursor.eat("DELIMITER") {
            self.delimiter = character(cursor)?;
        } else if cursor.eat("QUOTE") {
            self.quote = character(cursor)?;
        } else if cursor.eat("ESCAPE") {
            self.escape = character(cursor)?;
        } else if cursor.eat("NULL") {
            self.null = Some(string(cursor)?);
        } else if cursor.eat_any(&["FORCE_QUOTE", "FORCE QUOTE"]) {
            self.quotes_all = cursor.expect_token(&Token::Mul).map(|()| true)?;
        } else if let Some(others) = &mut self.others {
            load::option(cursor, others)?;
        } else if cursor.eat("ENCODING") {
            let wrong = cursor.unsupported("an encoding other than UTF-8");
            string(cursor)?.replace('-', "").eq_ignore_ascii_case("utf8").then_some(()).ok_or(wrong)?;
        } else {
            return Err(cursor.expected("FORMAT, HEADER, DELIMITER, NULL, QUOTE, ESCAPE or FORCE_QUOTE"));
        }
        Ok(())
    }

    fn layout(self) -> CopyLayout {
        let (format, quote) = (self.format.unwrap_or(CopyFormat::Text), self.quote.unwrap_or(b'"'));
        let (delimiter, null) = if format == CopyFormat::Csv { (b',', "") } else { (b'\t', "\\N") };
        CopyLayout {
            format,
            has_header: self.has_header,
            delimiter: self.delimiter.unwrap_or(delimiter),
            null: self.null.unwrap_or(null.into()),
            quote,
            escape: self.escape.unwrap_or(quote),
            quotes_all: self.quotes_all,
        }
    }
}
