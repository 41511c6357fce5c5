//! A table's definition, written as SQL that would create it.

use iceberg::spec::{NestedField, NullOrder, PrimitiveType, SortDirection, Transform, Type};
use itertools::Itertools;

use crate::Table;
use crate::partition::{path_to, value_text};

/// Always in quotes, since any word may be a keyword.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn type_name(kind: &Type) -> String {
    match kind {
        Type::Primitive(PrimitiveType::Long) => "BIGINT".into(),
        Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            format!("DECIMAL({precision}, {scale})")
        }
        Type::Primitive(PrimitiveType::Fixed(length)) => format!("FIXED({length})"),
        Type::Primitive(_) | Type::Variant(_) => kind.to_string().to_uppercase(),
        Type::List(list) => format!("ARRAY<{}>", type_name(&list.element_field.field_type)),
        Type::Map(map) => format!(
            "MAP<{}, {}>",
            type_name(&map.key_field.field_type),
            type_name(&map.value_field.field_type)
        ),
        Type::Struct(fields) => {
            let is_word = |name: &str| {
                name.starts_with(char::is_alphabetic)
                    && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            };
            let name = |name: &str| if is_word(name) { name.into() } else { quoted(name) };
            format!(
                "STRUCT<{}>",
                fields
                    .fields()
                    .iter()
                    .map(|field| format!("{}: {}", name(&field.name), declaration(field)))
                    .join(", ")
            )
        }
    }
}

pub(crate) fn default_text(field: &NestedField) -> Option<String> {
    let (kind, default) =
        (field.field_type.as_primitive_type()?, field.write_default.as_ref()?.as_primitive_literal()?);
    let text = value_text(kind, &bergsql_datafile::value::from_literal(&default)?);
    Some(if matches!(kind, PrimitiveType::Binary | PrimitiveType::Fixed(_)) {
        format!("X'{text}'")
    } else {
        literal(&text)
    })
}

pub(crate) fn declaration(field: &NestedField) -> String {
    let required = if field.required { " NOT NULL" } else { "" };
    let comment = field.doc.as_deref().map(|doc| format!(" COMMENT {}", literal(doc))).unwrap_or_default();
    let default = default_text(field).map(|text| format!(" DEFAULT {text}")).unwrap_or_default();
    format!("{}{required}{default}{comment}", type_name(&field.field_type))
}

pub(crate) fn term(transform: Transform, column: &str) -> String {
    match transform {
        Transform::Identity => column.into(),
        Transform::Bucket(count) => format!("bucket({count}, {column})"),
        Transform::Truncate(width) => format!("truncate({width}, {column})"),
        other => format!("{other}({column})"),
    }
}

pub(super) fn create_table(table: &Table) -> String {
    let (metadata, name) = (table.metadata(), table.name());
    let schema = metadata.current_schema();
    let column =
        |id| path_to(schema, id).unwrap_or_default().iter().map(|field| quoted(&field.name)).join(".");
    let columns = schema
        .as_struct()
        .fields()
        .iter()
        .map(|field| format!("  {} {}", quoted(&field.name), declaration(field)));
    let partitions =
        metadata.default_partition_spec().fields().iter().filter(|field| field.transform != Transform::Void);
    let partitions = partitions.map(|field| term(field.transform, &column(field.source_id))).join(", ");
    let order = metadata.default_sort_order().fields.iter().map(|field| {
        let direction = if field.direction == SortDirection::Ascending { "ASC" } else { "DESC" };
        let nulls = if field.null_order == NullOrder::First { "FIRST" } else { "LAST" };
        format!("{} {direction} NULLS {nulls}", term(field.transform, &column(field.source_id)))
    });
    let properties = super::properties(table)
        .into_iter()
        .map(|(key, value)| format!("  {} = {}", literal(&key), literal(&value)));
    let clause = |keyword, list: String| (!list.is_empty()).then(|| format!("{keyword} ({list})"));
    let full_name = name.namespace.0.iter().chain([&name.name]).map(|part| quoted(part)).join(".");
    let lines = [
        Some(format!("CREATE TABLE {full_name} (\n{}\n)", { columns }.join(",\n"))),
        clause("PARTITIONED BY", partitions),
        clause("LOCALSORT BY", { order }.join(", ")),
        Some(format!("LOCATION {}", literal(metadata.location()))),
        Some(format!("TBLPROPERTIES (\n{}\n)", { properties }.join(",\n"))),
    ];
    lines.into_iter().flatten().join("\n")
}
