//! Identifiers and dotted names, as written.

use std::fmt;

use sqlparser::ast as sql;

use crate::Position;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ident {
    /// In its written case, without quotes.
    pub value: String,
    /// A quoted name matches exactly; an unquoted one may also match a name that differs only in case.
    pub quoted: bool,
    pub position: Position,
}

impl From<&sql::Ident> for Ident {
    fn from(ident: &sql::Ident) -> Self {
        Self {
            value: ident.value.clone(),
            quoted: ident.quote_style.is_some(),
            position: Position::from_span(ident.span).unwrap_or(Position::START),
        }
    }
}

impl fmt::Display for Ident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.quoted {
            write!(f, "\"{}\"", self.value.replace('"', "\"\""))
        } else {
            f.write_str(&self.value)
        }
    }
}

/// A catalog, a namespace, a table, or the path to a nested column.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    /// The parser never leaves this empty.
    pub parts: Vec<Ident>,
}

impl Name {
    pub fn position(&self) -> Position {
        self.parts.first().map_or(Position::START, |part| part.position)
    }
}

/// For the names inside a query. The dialect has no name parts other than identifiers.
impl From<&sql::ObjectName> for Name {
    fn from(name: &sql::ObjectName) -> Self {
        Self { parts: name.0.iter().filter_map(sql::ObjectNamePart::as_ident).map(Ident::from).collect() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<String> = self.parts.iter().map(Ident::to_string).collect();
        f.write_str(&parts.join("."))
    }
}
