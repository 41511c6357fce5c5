//! The Avro schemas of manifests and manifest lists, with the record names that Java expects.

use iceberg::spec::{FormatVersion, PrimitiveType, Type};
use serde_json::{Value, json};

use crate::partition::{Field, Partitioning};

/// The fields that must be found even when a writer gives no ids, by all their names.
pub fn id_by_name(name: &str) -> Option<i32> {
    Some(match name {
        "status" => 0,
        "snapshot_id" => 1,
        "data_file" => 2,
        "file_sequence_number" => 4,
        "file_path" => 100,
        "file_format" => 101,
        "partition" => 102,
        "record_count" => 103,
        "file_size_in_bytes" => 104,
        "equality_ids" => 135,
        "referenced_data_file" => 143,
        "content_offset" => 144,
        "content_size_in_bytes" => 145,
        "manifest_path" => 500,
        "manifest_length" => 501,
        "partition_spec_id" => 502,
        "added_snapshot_id" => 503,
        "min_sequence_number" => 516,
        // These two names stand in both kinds of file, so they get ids that both readers know.
        "sequence_number" => 3,
        "content" => 134,
        _ => return None,
    })
}

fn required(id: i32, name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": kind.into(), "field-id": id})
}

fn optional(id: i32, name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": ["null", kind.into()], "default": null, "field-id": id})
}

fn record(name: &str, fields: impl IntoIterator<Item = Value>) -> Value {
    json!({"type": "record", "name": name, "fields": Vec::from_iter(fields)})
}

fn list(id: i32, name: &str, element_id: i32, items: impl Into<Value>) -> Value {
    optional(id, name, json!({"type": "array", "items": items.into(), "element-id": element_id}))
}

fn map(id: i32, name: &str, key_id: i32, values: &str) -> Value {
    let pair = [required(key_id, "key", "int"), required(key_id + 1, "value", values)];
    let items = record(&format!("k{key_id}_v{}", key_id + 1), pair);
    optional(id, name, json!({"type": "array", "logicalType": "map", "items": items}))
}

/// `write::encode_entry` writes the fields in this order.
pub fn manifest(version: FormatVersion, partitioning: &Partitioning) -> Value {
    let (v1, v3) = (version == FormatVersion::V1, version >= FormatVersion::V3);
    let file = [
        (!v1).then(|| required(134, "content", "int")),
        Some(required(100, "file_path", "string")),
        Some(required(101, "file_format", "string")),
        Some(required(102, "partition", record("r102", partitioning.fields.iter().map(partition_field)))),
        Some(required(103, "record_count", "long")),
        Some(required(104, "file_size_in_bytes", "long")),
        v1.then(|| required(105, "block_size_in_bytes", "long")),
        Some(map(108, "column_sizes", 117, "long")),
        Some(map(109, "value_counts", 119, "long")),
        Some(map(110, "null_value_counts", 121, "long")),
        Some(map(137, "nan_value_counts", 138, "long")),
        Some(map(125, "lower_bounds", 126, "bytes")),
        Some(map(128, "upper_bounds", 129, "bytes")),
        Some(optional(131, "key_metadata", "bytes")),
        Some(list(132, "split_offsets", 133, "long")),
        (!v1).then(|| list(135, "equality_ids", 136, "int")),
        Some(optional(140, "sort_order_id", "int")),
        v3.then(|| optional(142, "first_row_id", "long")),
        (!v1).then(|| optional(143, "referenced_data_file", "string")),
        v3.then(|| optional(144, "content_offset", "long")),
        v3.then(|| optional(145, "content_size_in_bytes", "long")),
    ];
    let entry = [
        Some(required(0, "status", "int")),
        Some(if v1 { required(1, "snapshot_id", "long") } else { optional(1, "snapshot_id", "long") }),
        (!v1).then(|| optional(3, "sequence_number", "long")),
        (!v1).then(|| optional(4, "file_sequence_number", "long")),
        Some(required(2, "data_file", record("r2", file.into_iter().flatten()))),
    ];
    record("manifest_entry", entry.into_iter().flatten())
}

fn partition_field(field: &Field) -> Value {
    let logical = |kind, logical| json!({"type": kind, "logicalType": logical});
    let timestamp = |unit, utc| json!({"type": "long", "logicalType": unit, "adjust-to-utc": utc});
    let name = format!("fixed_{}", field.id);
    let kind = match field.kind {
        PrimitiveType::Date => logical("int", "date"),
        PrimitiveType::Time => logical("long", "time-micros"),
        PrimitiveType::Timestamp => timestamp("timestamp-micros", false),
        PrimitiveType::Timestamptz => timestamp("timestamp-micros", true),
        PrimitiveType::TimestampNs => timestamp("timestamp-nanos", false),
        PrimitiveType::TimestamptzNs => timestamp("timestamp-nanos", true),
        PrimitiveType::Uuid => json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}),
        PrimitiveType::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
        PrimitiveType::Decimal { precision, scale } => json!({
            "type": "fixed", "name": name, "size": decimal_bytes(precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        PrimitiveType::Binary => "bytes".into(),
        // Avro's names for the rest are Iceberg's.
        ref plain => plain.to_string().into(),
    };
    optional(field.id, &avro_name(&field.name), kind)
}

pub fn decimal_bytes(precision: u32) -> usize {
    Type::decimal_required_bytes(precision).unwrap_or(16) as usize
}

/// Avro names are letters, digits and underscores, and do not start with a digit.
fn avro_name(name: &str) -> String {
    let piece = |(at, character): (usize, char)| match character {
        '0'..='9' if at == 0 => format!("_{character}"),
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => character.into(),
        other => format!("_x{:X}", u32::from(other)),
    };
    name.char_indices().map(piece).collect()
}

/// `list::encode_list` writes the fields in this order.
pub fn manifest_list(version: FormatVersion) -> Value {
    let summary = [
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
    ];
    if version != FormatVersion::V1 {
        fields.push(required(517, "content", "int"));
        fields.push(required(515, "sequence_number", "long"));
        fields.push(required(516, "min_sequence_number", "long"));
    }
    fields.extend([
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        list(507, "partitions", 508, record("r508", summary)),
        optional(519, "key_metadata", "bytes"),
    ]);
    fields.extend((version >= FormatVersion::V3).then(|| optional(520, "first_row_id", "long")));
    record("manifest_file", fields)
}
