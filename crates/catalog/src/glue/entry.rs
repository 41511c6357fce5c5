//! What Glue stores for a table: a pointer to its metadata, and a copy of its columns for Amazon's own tools.

use bergsql_storage::Location;
use iceberg::spec::{NestedFieldRef, PrimitiveType, Type};
use serde_json::{Map, Value, json};

use crate::TableState;

/// The parts of an entry that can be written. An update replaces them all, so each must be sent back.
const WRITABLE: [&str; 9] = [
    "Description",
    "Owner",
    "Retention",
    "StorageDescriptor",
    "PartitionKeys",
    "TableType",
    "Parameters",
    "TargetTable",
    "LastAccessTime",
];
const MAX_COMMENT_CHARS: usize = 255;

#[derive(Default)]
pub(super) struct Entry(pub Value);

impl Entry {
    pub fn name(&self) -> &str {
        self.0["Name"].as_str().unwrap_or_default()
    }

    pub fn version(&self) -> Option<&str> {
        self.0["VersionId"].as_str()
    }

    /// `None` for a Hive table or a view.
    pub fn metadata_location(&self) -> Option<Location> {
        let parameter = |key| self.0["Parameters"][key].as_str();
        let is_iceberg = parameter("table_type").is_some_and(|kind| kind.eq_ignore_ascii_case("iceberg"));
        parameter("metadata_location").filter(|_| is_iceberg).map(Location::new)
    }

    /// The entry as it is, under `name`.
    pub fn input(&self, name: &str) -> Value {
        let kept = WRITABLE.iter().filter_map(|key| {
            Some((key.to_string(), self.0.get(key).filter(|value| !value.is_null())?.clone()))
        });
        Map::from_iter(kept.chain([("Name".into(), name.into())])).into()
    }

    /// The entry once it points at `next`.
    pub fn input_for(&self, next: &TableState) -> Value {
        let mut input = self.input(&next.name.name.to_lowercase());
        input["TableType"] = "EXTERNAL_TABLE".into();
        for part in ["Parameters", "StorageDescriptor"] {
            input[part] = input[part].as_object().cloned().unwrap_or_default().into();
        }
        input["Parameters"]["table_type"] = "ICEBERG".into();
        input["Parameters"]["metadata_location"] = json!(next.metadata_location);
        if let Some(previous) = self.metadata_location() {
            input["Parameters"]["previous_metadata_location"] = json!(previous);
        }
        let columns =
            next.metadata.current_schema().as_struct().fields().iter().map(|field| self.column(field));
        input["StorageDescriptor"]["Columns"] = columns.collect();
        input["StorageDescriptor"]["Location"] = next.metadata.location().into();
        input
    }

    fn column(&self, field: &NestedFieldRef) -> Value {
        let mut column = json!({
            "Name": field.name,
            "Type": hive_type(&field.field_type),
            "Parameters": {
                "iceberg.field.id": field.id.to_string(),
                "iceberg.field.optional": (!field.required).to_string(),
                "iceberg.field.current": "true",
            },
        });
        // People describe columns in Glue's console too.
        let mut old = self.0["StorageDescriptor"]["Columns"].as_array().into_iter().flatten();
        let described = old.find(|old| old["Name"] == *field.name).and_then(|old| old["Comment"].as_str());
        if let Some(comment) = field.doc.as_deref().or(described) {
            let line = comment.chars().map(|c| if c.is_control() { ' ' } else { c });
            column["Comment"] = String::from_iter(line.take(MAX_COMMENT_CHARS)).into();
        }
        column
    }
}

fn hive_type(kind: &Type) -> String {
    use PrimitiveType::*;
    match kind {
        Type::Primitive(Long) => "bigint".into(),
        Type::Primitive(Time | Uuid) => "string".into(),
        Type::Primitive(Timestamptz | TimestampNs | TimestamptzNs) => "timestamp".into(),
        Type::Primitive(Fixed(_)) => "binary".into(),
        Type::Primitive(Decimal { precision, scale }) => format!("decimal({precision},{scale})"),
        Type::Struct(fields) => {
            let fields = fields
                .fields()
                .iter()
                .map(|field| format!("{}:{}", field.name, hive_type(&field.field_type)));
            format!("struct<{}>", Vec::from_iter(fields).join(","))
        }
        Type::List(list) => format!("array<{}>", hive_type(&list.element_field.field_type)),
        Type::Map(map) => format!(
            "map<{},{}>",
            hive_type(&map.key_field.field_type),
            hive_type(&map.value_field.field_type)
        ),
        same => same.to_string(),
    }
}
