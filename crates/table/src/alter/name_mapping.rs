//! Keeps a table's name mapping in step with its schema, as Java does. Files without field ids are
//! read through it, so a stale one would put a new column's values under a renamed column.

use iceberg::spec::{MappedField, NameMapping, NestedFieldRef, Schema};

use super::tree::children;
use crate::{Error, Result};

pub const PROPERTY: &str = "schema.name-mapping.default";

pub fn parse(json: &str) -> Result<NameMapping> {
    serde_json::from_str(json).map_err(|error| {
        Error::invalid(format!("table property '{PROPERTY}' is not a name mapping: {error}"))
    })
}

/// `json` is `None` for a table that has no mapping yet.
pub(crate) fn updated(json: Option<&str>, schema: &Schema) -> Result<String> {
    let mapping = NameMapping::new(follow(
        parse(json.unwrap_or("[]"))?.fields().iter().collect(),
        schema.as_struct().fields(),
    ));
    serde_json::to_string(&mapping).map_err(|error| Error::Internal(error.to_string()))
}

/// A field keeps its old names, except those that a sibling has now. Dropped fields stay mapped.
fn follow(mapped: Vec<&MappedField>, fields: &[NestedFieldRef]) -> Vec<MappedField> {
    let is_free = |name: &&String| fields.iter().all(|field| field.name != **name);
    let entry = |old: Option<&MappedField>, field: Option<&NestedFieldRef>| {
        let old_names = old.iter().flat_map(|old| old.names()).filter(is_free);
        let names = old_names.chain(field.map(|field| &field.name)).cloned().collect();
        let inner = old.iter().flat_map(|old| old.fields()).map(|inner| &**inner).collect();
        let inner = follow(inner, &field.map(|field| children(&field.field_type)).unwrap_or_default());
        MappedField::new(field.map(|field| field.id).or_else(|| old?.field_id()), names, inner)
    };
    let known = mapped
        .iter()
        .map(|old| entry(Some(old), fields.iter().find(|field| Some(field.id) == old.field_id())));
    let new = fields.iter().filter(|field| mapped.iter().all(|old| old.field_id() != Some(field.id)));
    known.chain(new.map(|field| entry(None, Some(field)))).collect()
}
