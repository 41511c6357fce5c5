//! OPTIMIZE and VACUUM. An option that is `None` falls to the table's property, then to the default.

use sqlparser::ast::Expr;

use super::{Argument, Located, Name};

#[derive(Debug, Clone, PartialEq)]
pub struct Optimize {
    pub table: Name,
    pub filter: Option<FileFilter>,
    pub options: OptimizeOptions,
    /// Whether `USING BIN_PACK` was written, which wins over a strategy stored on the table.
    pub bin_pack: bool,
    pub dry_run: bool,
}

/// Picks the files to rewrite. It never drops rows.
#[derive(Debug, Clone, PartialEq)]
pub struct FileFilter {
    pub kind: FilterKind,
    pub predicate: Located<Expr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FilterKind {
    ForPartitions,
    Where,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct OptimizeOptions {
    pub target_file_size_mb: Option<Argument>,
    pub min_file_size_mb: Option<Argument>,
    pub max_file_size_mb: Option<Argument>,
    pub min_input_files: Option<Argument>,
    pub max_bytes: Option<Argument>,
    pub max_files: Option<Argument>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Vacuum {
    pub table: Name,
    /// Whether `EXPIRE SNAPSHOTS` was written. A bare VACUUM does the same, but means more in other engines.
    pub expire_snapshots: bool,
    pub older_than: Option<Argument>,
    pub retain_last: Option<Argument>,
    pub dry_run: bool,
}
