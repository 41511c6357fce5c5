//! Table definitions and changes to them.

use sqlparser::ast::Query;

use super::{Argument, Ident, Located, Name};
use crate::Position;

#[derive(Debug, Clone, PartialEq)]
pub struct CreateTable {
    pub name: Name,
    /// Never together with `if_not_exists`.
    pub or_replace: bool,
    pub if_not_exists: bool,
    /// Empty only when there is a `query`. Both may be given.
    pub columns: Vec<Column>,
    pub partition_by: Vec<PartitionField>,
    pub sort_by: Vec<SortColumn>,
    pub location: Option<Located<String>>,
    /// No key comes twice.
    pub properties: Vec<Property>,
    pub comment: Option<String>,
    pub query: Option<Box<Query>>,
}

/// A column of a table or a field of a struct.
#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub name: Ident,
    pub data_type: ColumnType,
    /// NOT NULL.
    pub required: bool,
    pub default: Option<Argument>,
    pub comment: Option<String>,
}

/// List elements and map values are optional.
#[derive(Debug, Clone, PartialEq)]
pub enum ColumnType {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    /// The precision is 1 to 38, and the scale is not above it.
    Decimal {
        precision: u32,
        scale: u32,
    },
    Date,
    Time,
    Timestamp,
    Timestamptz,
    /// `TIMESTAMP_NS`, or a precision from 7 to 9.
    TimestampNs,
    TimestamptzNs,
    String,
    Uuid,
    /// 1 to `i32::MAX` bytes.
    Fixed(u32),
    Binary,
    List(Box<ColumnType>),
    Map {
        key: Box<ColumnType>,
        value: Box<ColumnType>,
    },
    Struct(Vec<Column>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct PartitionField {
    pub transform: Transform,
    pub column: Name,
    /// Of the transform's name, or of the column when it stands alone.
    pub position: Position,
}

/// Bucket counts and widths are 1 to `i32::MAX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(u32),
    Truncate(u32),
}

#[derive(Debug, Clone, PartialEq)]
pub struct SortColumn {
    pub transform: Transform,
    pub column: Name,
    pub descending: bool,
    /// Unless written, nulls come first when ascending and last when descending, as in Iceberg.
    pub nulls_first: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Property {
    pub key: Located<String>,
    pub value: Located<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AlterTable {
    pub name: Name,
    /// In the order to apply them, all in one commit. A `RenameTo` is always alone.
    pub changes: Vec<TableChange>,
}

/// `CHANGE old new type` becomes a `SetType` of `old` and then, if the names differ, a `RenameColumn`; so a
/// `SetType` may name the type that the column already has.
#[derive(Debug, Clone, PartialEq)]
pub enum TableChange {
    /// `parent` is the path of the struct to add to, and empty at the top level.
    AddColumn {
        parent: Vec<Ident>,
        column: Column,
        if_not_exists: bool,
        placement: Option<Placement>,
    },
    DropColumn {
        column: Name,
        if_exists: bool,
    },
    RenameColumn {
        column: Name,
        to: Ident,
    },
    SetType {
        column: Name,
        data_type: Located<ColumnType>,
    },
    DropNotNull {
        column: Name,
    },
    SetComment {
        column: Name,
        comment: String,
    },
    MoveColumn {
        column: Name,
        placement: Placement,
    },
    SetNotNull {
        column: Name,
    },
    /// `None` is `DROP DEFAULT`.
    SetDefault {
        column: Name,
        value: Option<Argument>,
    },
    /// `name` is from `AS name`. `REPLACE PARTITION FIELD a WITH b` is a drop and an add.
    AddPartitionField {
        field: PartitionField,
        name: Option<Ident>,
    },
    /// A bare name is a column, or else the name of a partition field.
    DropPartitionField(PartitionField),
    /// `LOCALSORT BY` and Spark's `WRITE [LOCALLY] ORDERED BY`. Empty for `DROP LOCALSORT` and `WRITE UNORDERED`.
    SetSortOrder(Located<Vec<SortColumn>>),
    SetRef(Box<SetRef>),
    DropRef {
        kind: RefKind,
        name: Located<String>,
        if_exists: bool,
    },
    /// Holds the position of the word.
    Adopt(Position),
    RenameTo(Name),
    /// No key comes twice.
    SetProperties(Vec<Property>),
    UnsetProperties {
        keys: Vec<Located<String>>,
        if_exists: bool,
    },
}

/// A place among a column's siblings.
#[derive(Debug, Clone, PartialEq)]
pub enum Placement {
    First,
    After(Ident),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefKind {
    Branch,
    Tag,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefMode {
    Create,
    CreateIfNotExists,
    CreateOrReplace,
    Replace,
}

/// Durations are in milliseconds, and above 0.
#[derive(Debug, Clone, PartialEq)]
pub struct SetRef {
    pub kind: RefKind,
    pub mode: RefMode,
    pub name: Located<String>,
    /// `None` for the current snapshot.
    pub version: Option<super::Version>,
    /// `RETAIN n DAYS`.
    pub max_ref_age: Option<i64>,
    /// `WITH SNAPSHOT RETENTION n SNAPSHOTS n DAYS`, on branches only.
    pub min_snapshots: Option<i32>,
    pub max_snapshot_age: Option<i64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SyncSchema {
    pub name: Name,
    pub columns: Vec<Column>,
    pub apply: bool,
    /// Only with `apply`.
    pub allow_drop: bool,
}
