//! Statements that change rows, and the versions of a table that a query can read.

use sqlparser::ast::{Expr, Query, TableFactor, TableWithJoins, With};

use super::{Argument, Ident, Located, Name};

/// The table that a statement writes to.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub name: Name,
    /// From `AT BRANCH b`.
    pub branch: Option<Located<String>>,
    pub alias: Option<Ident>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Insert {
    pub target: Target,
    pub overwrite: bool,
    /// `PARTITION (a = 1, b)`. The query does not give the columns that have a value here.
    pub partition: Vec<(Ident, Option<Argument>)>,
    /// Empty when the statement lists none.
    pub columns: Vec<Ident>,
    /// A `WITH` before the statement has moved in here.
    pub source: Box<Query>,
}

/// DELETE, UPDATE or MERGE.
#[derive(Debug, Clone, PartialEq)]
pub struct RowChange {
    pub with: Option<With>,
    pub target: Target,
    pub kind: RowChangeKind,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RowChangeKind {
    Delete {
        using: Vec<TableWithJoins>,
        filter: Option<Expr>,
    },
    Update {
        assignments: Vec<Assignment>,
        from: Vec<TableWithJoins>,
        filter: Option<Expr>,
    },
    /// There is at least one clause, and none follows an unguarded one of its own [`When`].
    Merge {
        source: Box<TableFactor>,
        on: Expr,
        clauses: Vec<MergeClause>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Assignment {
    /// A column or the path to a field, perhaps after the target's name or alias.
    pub column: Name,
    /// `DEFAULT` is an unquoted identifier.
    pub value: Expr,
}

#[derive(Debug, Clone, PartialEq)]
pub struct MergeClause {
    pub when: When,
    pub guard: Option<Expr>,
    /// Only `NotMatched` inserts, and it does not update or delete. `NotMatchedBySource` has no `*`.
    pub action: Located<MergeAction>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

#[derive(Debug, Clone, PartialEq)]
pub enum MergeAction {
    Nothing,
    Delete,
    Update(Vec<Assignment>),
    UpdateAll,
    /// `columns` is empty when the clause lists none.
    Insert {
        columns: Vec<Name>,
        values: Vec<Expr>,
    },
    InsertAll,
}

/// What follows a table's name to travel in time.
#[derive(Debug, Clone, PartialEq)]
pub enum Version {
    /// A number, a string or a parameter.
    Snapshot(Argument),
    Timestamp(Argument),
    Branch(Located<String>),
    Tag(Located<String>),
    /// `VERSION AS OF` and `AT REF`: a snapshot id or the name of a ref. A bare name has become a string.
    Any(Argument),
}
