//! Statements that move rows between tables and files.

use sqlparser::ast::Query;

use super::{Argument, CopyLayout, Ident, Target};
use crate::Position;

/// COPY INTO, or COPY FROM STDIN.
#[derive(Debug, Clone, PartialEq)]
pub struct CopyIn {
    pub target: Target,
    /// Empty when the statement lists none.
    pub columns: Vec<Ident>,
    pub source: CopySource,
    pub options: Vec<FileOption>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum CopySource {
    /// A file, a folder or a glob.
    Files(Box<Argument>),
    Client(CopyLayout),
}

#[derive(Debug, Clone, PartialEq)]
pub struct CopyTo {
    pub query: Box<Query>,
    pub file: Argument,
    pub options: Vec<FileOption>,
}

/// Made by [`file_option`](crate::file_option).
#[derive(Debug, Clone, PartialEq)]
pub struct FileOption {
    /// In upper case, and in its first spelling.
    pub name: &'static str,
    /// Without quotes. A switch that stands alone has none.
    pub values: Vec<String>,
    pub position: Position,
}
