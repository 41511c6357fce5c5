//! Maintenance statements. An option that is `None` falls to the table's property, then to the default.

use sqlparser::ast::Expr;

use super::{Argument, Ident, Located, Name, SortColumn};

#[derive(Debug, Clone, PartialEq)]
pub struct Optimize {
    pub table: Name,
    pub branch: Option<Located<String>>,
    /// `None` in a bare OPTIMIZE. Manifests take no strategy, filter or options, and deletes only a filter.
    pub rewrite: Option<Rewrite>,
    /// Wins over a strategy stored on the table.
    pub strategy: Option<Located<Strategy>>,
    pub filter: Option<FileFilter>,
    pub options: OptimizeOptions,
    pub dry_run: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rewrite {
    Data,
    Manifests,
    Deletes,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Strategy {
    BinPack,
    /// Empty for the table's own sort order.
    Sort(Vec<SortColumn>),
    ZOrder(Vec<Name>),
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
    pub min_deleted_ratio: Option<Argument>,
    pub min_partition_idle: Option<Argument>,
    pub rewrite_all: Option<Argument>,
    pub rewrite_old_specs: Option<Argument>,
    pub max_bytes: Option<Argument>,
    pub max_files: Option<Argument>,
    pub max_duration: Option<Argument>,
    pub commit_size_mb: Option<Argument>,
}

/// `VACUUM TABLE` when it expires snapshots. `RETAIN n HOURS` has become `older_than`.
#[derive(Debug, Clone, PartialEq)]
pub struct Vacuum {
    pub table: Name,
    /// Whether `EXPIRE SNAPSHOTS` was written. A bare VACUUM does the same, but means more in other engines.
    pub expire_snapshots: bool,
    pub older_than: Option<Argument>,
    pub retain_last: Option<Argument>,
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RemoveOrphans {
    pub table: Name,
    pub older_than: Option<Argument>,
    pub location: Option<Argument>,
    pub allow_recent: Option<Argument>,
    pub allow_foreign_metadata: Option<Argument>,
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct VacuumCatalog {
    /// `None` for the default catalog.
    pub catalog: Option<Ident>,
    pub exclude: Vec<Name>,
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RollbackTable {
    pub table: Name,
    pub to: RollbackPoint,
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RollbackPoint {
    Snapshot(Argument),
    Timestamp(Argument),
}

/// `CALL [catalog.]system.procedure(...)`, or Trino's `ALTER TABLE t EXECUTE procedure(...) [WHERE ...]`.
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    pub caller: Caller,
    pub procedure: Ident,
    /// Each with its name, if it has one. Those without come first, and no name comes twice.
    pub arguments: Vec<(Option<Ident>, Argument)>,
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "there is one in a statement, and `Call` is boxed")]
pub enum Caller {
    System { catalog: Option<Ident> },
    Table { name: Name, filter: Option<Located<Expr>> },
}
