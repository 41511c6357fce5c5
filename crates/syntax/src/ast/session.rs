//! The parts of statements that clients and scripts use around their queries.

use sqlparser::ast::Query;

use super::Located;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SavepointAction {
    Set,
    Release,
    RollBack,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CopyFormat {
    Text,
    Csv,
    Binary,
}

/// How COPY lays rows out.
#[derive(Debug, Clone, PartialEq)]
pub struct CopyLayout {
    pub format: CopyFormat,
    pub has_header: bool,
    pub delimiter: u8,
    pub null: String,
    pub quote: u8,
    pub escape: u8,
    pub quotes_all: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Assert {
    /// Selects the condition.
    pub query: Box<Query>,
    pub message: Located<String>,
}
