//! How a file's Parquet schema relates to the table's.

use std::collections::HashMap;

use arrow::datatypes::{DataType, FieldRef, Schema};
use iceberg::spec::PrimitiveType;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::schema::types::{SchemaDescriptor, Type as Node};

use super::{Input, Source};
use crate::format::{Format, Leaf};
use crate::value::{self, Value};
use crate::{Error, Result};

pub(super) fn id_of(node: &Node) -> Option<i32> {
    let info = node.get_basic_info();
    info.has_id().then(|| info.id())
}

pub(super) fn unidentified(input: &Input, column: &str) -> Error {
    Error::Unsupported(format!(
        "data file {} has no field id for column \"{column}\", and the table has no name mapping",
        input.location
    ))
}

pub(super) fn roots_by_id(input: &Input, schema: &SchemaDescriptor) -> Result<HashMap<i32, usize>> {
    let mut roots = HashMap::new();
    for (position, node) in schema.root_schema().get_fields().iter().enumerate() {
        let id = id_of(node).ok_or_else(|| unidentified(input, node.name()))?;
        if roots.insert(id, position).is_some() {
            return Err(Error::damaged(&input.location, format!("two of its columns have field id {id}")));
        }
    }
    Ok(roots)
}

/// `None` if the file has no INT96 column. Read as nanoseconds, one would wrap round outside the
/// years 1677 to 2262.
pub(super) fn int96_as_microseconds(inferred: &Schema, stored: &SchemaDescriptor) -> Option<Schema> {
    fn adjust(field: &FieldRef, is_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
        let kind = match field.data_type() {
            DataType::Struct(fields) => {
                DataType::Struct(fields.iter().map(|field| adjust(field, is_int96)).collect())
            }
            DataType::List(item) => DataType::List(adjust(item, is_int96)),
            DataType::Map(entry, sorted) => DataType::Map(adjust(entry, is_int96), *sorted),
            _ if is_int96.next() == Some(true) => {
                DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, None)
            }
            leaf => leaf.clone(),
        };
        field.as_ref().clone().with_data_type(kind).into()
    }
    let mut is_int96 = stored.columns().iter().map(|column| column.physical_type() == Physical::INT96);
    let has_any = is_int96.clone().any(|is_int96| is_int96);
    has_any.then(|| {
        Schema::new(Vec::from_iter(inferred.fields().iter().map(|field| adjust(field, &mut is_int96))))
    })
}

/// Whether the stored values of `node` are values of `kind` as they stand.
pub(super) fn has_meaning(node: &Node, kind: &PrimitiveType) -> bool {
    use ConvertedType as Old;
    if !node.is_primitive() {
        return false;
    }
    let info = node.get_basic_info();
    let (physical, old, logical) = (node.get_physical_type(), info.converted_type(), info.logical_type_ref());
    let plain = old == Old::NONE && logical.is_none();
    let signed = plain || matches!(old, Old::INT_8 | Old::INT_16 | Old::INT_32 | Old::INT_64);
    match kind {
        PrimitiveType::Boolean => physical == Physical::BOOLEAN,
        PrimitiveType::Int => physical == Physical::INT32 && signed,
        PrimitiveType::Long => matches!(physical, Physical::INT32 | Physical::INT64) && signed,
        PrimitiveType::Float => physical == Physical::FLOAT,
        PrimitiveType::Double => matches!(physical, Physical::FLOAT | Physical::DOUBLE),
        PrimitiveType::Decimal { precision, scale } => {
            old == Old::DECIMAL
                && node.get_scale() == *scale as i32
                && node.get_precision() <= *precision as i32
        }
        PrimitiveType::Date => old == Old::DATE,
        PrimitiveType::Time => {
            old == Old::TIME_MICROS
                || matches!(logical, Some(LogicalType::Time { unit: TimeUnit::MICROS, .. }))
        }
        PrimitiveType::Timestamp | PrimitiveType::Timestamptz => {
            old == Old::TIMESTAMP_MICROS
                || matches!(logical, Some(LogicalType::Timestamp { unit: TimeUnit::MICROS, .. }))
        }
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => {
            matches!(logical, Some(LogicalType::Timestamp { unit: TimeUnit::NANOS, .. }))
        }
        PrimitiveType::String => old == Old::UTF8,
        PrimitiveType::Binary => physical == Physical::BYTE_ARRAY && plain,
        PrimitiveType::Uuid | PrimitiveType::Fixed(_) => {
            physical == Physical::FIXED_LEN_BYTE_ARRAY && (plain || logical == Some(&LogicalType::Uuid))
        }
    }
}

/// Parquet's plain form of a value differs from Iceberg's only for decimals.
pub(crate) fn to_iceberg(stored: Value, physical: Physical, kind: &PrimitiveType) -> Value {
    let unscaled = match (kind, physical) {
        (PrimitiveType::Decimal { .. }, Physical::INT32 | Physical::INT64) => {
            value::integer(&stored).map(i128::from)
        }
        (PrimitiveType::Decimal { .. }, _) => value::decimal(&stored),
        _ => None,
    };
    unscaled.map_or(stored, value::from_decimal)
}

/// For each leaf of the table, the file's leaf that is stored exactly like it, if there is one:
/// the same field ids and repetitions all the way down, and the same kind of values.
pub(crate) fn matching_leaves(source: &Source, format: &Format) -> Vec<Option<usize>> {
    let mut matches = vec![None; format.leaves.len()];
    let stored = source.footer.file_metadata().schema_descr().root_schema();
    match_children((format.parquet.root_schema(), 0), (stored, 0), &format.leaves, &mut matches);
    matches
}

/// A node, and the number of its first leaf.
type Placed<'a> = (&'a Node, usize);

fn children((node, first_leaf): Placed) -> impl Iterator<Item = Placed> {
    fn leaf_count(node: &Node) -> usize {
        if node.is_primitive() { 1 } else { node.get_fields().iter().map(|child| leaf_count(child)).sum() }
    }
    node.get_fields().iter().scan(first_leaf, |next, child| {
        let first_leaf = *next;
        *next += leaf_count(child);
        Some((&**child, first_leaf))
    })
}

fn match_children(wanted: Placed, stored: Placed, leaves: &[Leaf], matches: &mut [Option<usize>]) {
    // The repeated group inside a list or map has no id on either side, and is the only child.
    let by_id: HashMap<Option<i32>, Placed> = children(stored).map(|child| (id_of(child.0), child)).collect();
    for (node, first_leaf) in children(wanted) {
        let Some(&(twin, twin_leaf)) = by_id.get(&id_of(node)) else { continue };
        let twin_info = twin.get_basic_info();
        if !twin_info.has_repetition() || twin_info.repetition() != node.get_basic_info().repetition() {
            continue;
        }
        match (node, twin) {
            (Node::GroupType { .. }, Node::GroupType { .. }) => {
                match_children((node, first_leaf), (twin, twin_leaf), leaves, matches);
            }
            (
                Node::PrimitiveType { physical_type, type_length, .. },
                Node::PrimitiveType { physical_type: twin_type, type_length: twin_length, .. },
            ) if physical_type == twin_type
                && (*physical_type != Physical::FIXED_LEN_BYTE_ARRAY || type_length == twin_length)
                && has_meaning(twin, &leaves[first_leaf].kind) =>
            {
                matches[first_leaf] = Some(twin_leaf);
            }
            _ => {}
        }
    }
}
