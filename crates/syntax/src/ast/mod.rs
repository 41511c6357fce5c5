//! What a statement says, before any name is looked up or any expression is evaluated.

mod load;
mod maintenance;
mod name;
mod rows;
mod session;
mod table;

use sqlparser::ast::{Expr, Query};

pub use self::load::*;
pub use self::maintenance::*;
pub use self::name::{Ident, Name};
pub use self::rows::*;
pub use self::session::*;
pub use self::table::*;
use crate::Position;

#[derive(Debug, Clone, PartialEq)]
pub enum Statement {
    /// SELECT, VALUES or WITH. `TABLE(f(..))` has become `f(..)`, and nothing in it writes.
    /// [`take_version`](crate::take_version) gives the time travel of each table in it.
    Query(Box<Query>),
    Explain {
        analyze: bool,
        verbose: bool,
        inner: Box<Statement>,
    },
    Insert(Box<Insert>),
    RowChange(Box<RowChange>),
    Truncate(Target),
    CreateNamespace {
        name: Name,
        if_not_exists: bool,
    },
    DropNamespace {
        name: Name,
        if_exists: bool,
    },
    CreateTable(Box<CreateTable>),
    /// One that is not unique, on this table. Iceberg has none, and clients ask for them unbidden.
    CreateIndex(Name),
    DropTable {
        name: Name,
        if_exists: bool,
        purge: bool,
        dry_run: bool,
    },
    AlterTable(AlterTable),
    Optimize(Box<Optimize>),
    Vacuum(Box<Vacuum>),
    RemoveOrphans(Box<RemoveOrphans>),
    VacuumCatalog(VacuumCatalog),
    RollbackTable(Box<RollbackTable>),
    CheckTable {
        name: Name,
        full: bool,
    },
    SyncSchema(SyncSchema),
    Call(Box<Call>),
    Show(Show),
    Describe(Name),
    /// A catalog, a namespace, or both.
    Use(Name),
    /// The name is in lower case, and `TIME ZONE` is `timezone`. The value has lost its quotes, and a list is
    /// joined with `, `.
    Set {
        name: Located<String>,
        value: String,
        /// It lasts until the transaction ends.
        is_local: bool,
    },
    SetDefault {
        name: Located<String>,
        is_local: bool,
    },
    /// `None` is `RESET ALL`.
    Reset(Option<Located<String>>),
    Begin {
        read_only: bool,
    },
    Commit,
    Rollback,
    Savepoint(SavepointAction, Ident),
    DeclareCursor {
        name: Ident,
        /// It outlives the transaction.
        is_held: bool,
        query: Box<Query>,
    },
    /// FETCH, or MOVE if it `skips`. Without a count it takes all that is left.
    Fetch {
        cursor: Ident,
        count: Option<u64>,
        skips: bool,
    },
    /// `None` is `CLOSE ALL`.
    CloseCursor(Option<Ident>),
    CopyOut(Box<Query>, CopyLayout),
    CopyIn(Box<CopyIn>),
    CopyTo(Box<CopyTo>),
    Assert(Box<Assert>),
    /// `None` is `DEALLOCATE ALL`.
    Deallocate(Option<Ident>),
    /// `all` is false for `DISCARD PLANS`, `SEQUENCES` and `TEMP`.
    Discard {
        all: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Show {
    Catalogs,
    Namespaces {
        parent: Option<Name>,
    },
    Tables {
        namespace: Option<Name>,
    },
    Views {
        namespace: Option<Name>,
    },
    CreateTable(Name),
    TblProperties(Name),
    /// A session setting, named as in [`Statement::Set`]. `SHOW ALL` is the name `all`.
    Variable(Located<String>),
}

/// A value and where it starts in the statement, so that a later error can point at it.
#[derive(Debug, Clone, PartialEq)]
pub struct Located<T> {
    pub value: T,
    pub position: Position,
}

/// A literal, a constant expression or a `$n` parameter, which the engine evaluates and range-checks.
pub type Argument = Located<Expr>;
