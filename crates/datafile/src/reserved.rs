//! The columns whose field ids the Iceberg specification reserves.

use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType};

pub const FILE: i32 = i32::MAX - 1;
pub const POSITION: i32 = i32::MAX - 2;
pub const DELETED_FILE: i32 = i32::MAX - 101;
pub const DELETED_POSITION: i32 = i32::MAX - 102;
pub const ROW_ID: i32 = i32::MAX - 107;
pub const LAST_UPDATED: i32 = i32::MAX - 108;

fn field(id: i32, name: &str, kind: PrimitiveType, required: bool) -> NestedFieldRef {
    NestedField::new(id, name, kind.into(), required).into()
}

/// Where a row is stored. No file holds these.
pub fn place() -> [NestedFieldRef; 2] {
    [field(FILE, "_file", PrimitiveType::String, true), field(POSITION, "_pos", PrimitiveType::Long, true)]
}

/// A file holds these for rows that have moved. For the others they are inherited.
pub fn lineage() -> [NestedFieldRef; 2] {
    [
        field(ROW_ID, "_row_id", PrimitiveType::Long, false),
        field(LAST_UPDATED, "_last_updated_sequence_number", PrimitiveType::Long, false),
    ]
}

/// The columns of a position delete file.
pub fn position_delete() -> [NestedFieldRef; 2] {
    [
        field(DELETED_FILE, "file_path", PrimitiveType::String, true),
        field(DELETED_POSITION, "pos", PrimitiveType::Long, true),
    ]
}
