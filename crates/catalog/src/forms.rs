//! Valid table metadata that the iceberg library cannot read: forms from before its time, and types
//! from after. The JSON is brought into a form that it knows, and what that hides is put back on
//! writing.

use std::collections::BTreeMap;

use iceberg::spec::TableMetadata;
use serde_json::{Value, json};

/// Stands, before a JSON array of manifests, for the manifest list that an early snapshot lacks.
const INLINE: &str = "manifests:";
/// A type that the library knows, and whose values we neither read nor write.
const OPAQUE: &str = "variant";
const FIRST_PARTITION_FIELD: usize = 1000;

/// The manifests of a snapshot that names them itself, if `manifest_list` stands for those.
pub fn inline_manifests(manifest_list: &str) -> Option<Vec<String>> {
    serde_json::from_str(manifest_list.strip_prefix(INLINE)?).ok()
}

/// The real types of the fields that the library takes for variants.
#[derive(Debug, Default)]
pub(crate) struct HiddenTypes {
    /// By schema id and then by field id.
    by_schema: BTreeMap<i64, BTreeMap<i64, String>>,
    current_schema: i64,
}

impl HiddenTypes {
    /// A schema that is newer than the file descends from the one that was current in it.
    pub fn get(&self, schema: i64, field: i64) -> Option<&str> {
        let types = self.by_schema.get(&schema).or(self.by_schema.get(&self.current_schema))?;
        types.get(&field).map(String::as_str)
    }
}

fn items<'a>(parent: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    parent.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().filter(|item| item.is_object())
}

/// Calls `visit` with the id and the type of every field, element, key and value below `kind`.
fn each_type(kind: &mut Value, visit: &mut impl FnMut(i64, &mut Value)) {
    items(kind, "fields").for_each(|field| each_type(field, visit));
    for (id, key) in [("id", "type"), ("element-id", "element"), ("key-id", "key"), ("value-id", "value")] {
        if let (Some(id), Some(inner)) = (kind.get(id).and_then(Value::as_i64), kind.get_mut(key)) {
            visit(id, inner);
            each_type(inner, visit);
        }
    }
}

fn fill(object: &mut Value, key: &str, value: Value) {
    if object.is_object() && object[key].is_null() {
        object[key] = value;
    }
}

pub(crate) fn to_known(document: &mut Value) -> HiddenTypes {
    let number = |(position, field)| fill(field, "field-id", json!(FIRST_PARTITION_FIELD + position));
    items(document, "partition-spec").enumerate().for_each(number);
    for spec in items(document, "partition-specs") {
        for (position, field) in items(spec, "fields").enumerate() {
            fill(field, "field-id", json!(FIRST_PARTITION_FIELD + position));
        }
    }
    for snapshot in items(document, "snapshots") {
        fill(snapshot, "sequence-number", json!(0));
        fill(snapshot, "summary", json!({}));
        // The operation that lets readers assume the least.
        fill(&mut snapshot["summary"], "operation", json!("overwrite"));
        if let Some(manifests) = snapshot.as_object_mut().and_then(|snapshot| snapshot.remove("manifests")) {
            fill(snapshot, "manifest-list", json!(format!("{INLINE}{manifests}")));
        }
    }
    let current_schema = document["current-schema-id"].as_i64().unwrap_or_default();
    let mut hidden = HiddenTypes { current_schema, ..HiddenTypes::default() };
    for schema in items(document, "schemas") {
        let types = hidden.by_schema.entry(schema["schema-id"].as_i64().unwrap_or_default()).or_default();
        each_type(schema, &mut |id, kind| {
            let is_new =
                |name: &&str| ["geometry", "geography", "unknown"].iter().any(|new| name.starts_with(new));
            if let Some(name) = kind.as_str().filter(is_new) {
                types.insert(id, name.into());
                *kind = json!(OPAQUE);
            }
        });
    }
    hidden
}

pub(crate) fn restore(document: &mut Value, hidden: &HiddenTypes) {
    for snapshot in items(document, "snapshots").filter_map(Value::as_object_mut) {
        if let Some(manifests) =
            snapshot.get("manifest-list").and_then(|list| inline_manifests(list.as_str()?))
        {
            snapshot.remove("manifest-list");
            snapshot.insert("manifests".into(), json!(manifests));
        }
    }
    for schema in items(document, "schemas") {
        let schema_id = schema["schema-id"].as_i64().unwrap_or_default();
        each_type(schema, &mut |id, kind| {
            if let Some(real) = hidden.get(schema_id, id).filter(|_| kind == OPAQUE) {
                *kind = json!(real);
            }
        });
    }
}

/// The library refuses to change a table whose spec has, say, both `day(ts)` and `hour(ts)`, which Spark
/// allows. So `change` is made to the table without its specs.
pub(crate) fn without_specs(
    metadata: &TableMetadata,
    change: impl FnOnce(TableMetadata) -> iceberg::Result<TableMetadata>,
) -> iceberg::Result<TableMetadata> {
    let mut document = serde_json::to_value(metadata)?;
    let blanks = [
        ("partition-specs", json!([{"spec-id": 0, "fields": []}])),
        ("default-spec-id", json!(0)),
        ("partition-spec", json!([])),
    ];
    let hidden = blanks.map(|(key, blank)| (key, std::mem::replace(&mut document[key], blank)));
    let mut document = serde_json::to_value(change(serde_json::from_value(document)?)?)?;
    hidden.into_iter().for_each(|(key, real)| document[key] = real);
    Ok(serde_json::from_value(document)?)
}
