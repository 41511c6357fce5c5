//! Table definitions and changes to them.

use sqlparser::ast::Query;

use super::{Ident, Located, Name};
use crate::Position;

#[derive(Debug, Clone, PartialEq)]
pub struct CreateTable {
    pub name: Name,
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
    pub comment: Option<String>,
}

/// The types of Iceberg format version 2. List elements and map values are optional.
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
