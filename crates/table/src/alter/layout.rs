//! Changes to how a table is partitioned and sorted. Files that are there stay as they are.

use iceberg::TableUpdate;
use iceberg::spec::{
    FormatVersion, PartitionField, Schema, SortField, SortOrder, Transform, UnboundPartitionField,
    UnboundPartitionSpec,
};

use bergsql_catalog::Change;
use itertools::Itertools;

use super::tree;
use crate::inspect::term;
use crate::{Error, Result, Spelling, Table};

#[derive(Debug, Clone)]
pub enum PartitionEdit {
    Add {
        column: Vec<Spelling>,
        transform: Transform,
        name: Option<String>,
    },
    /// With the identity, `column` may also be the name of a partition field.
    Drop {
        column: Vec<Spelling>,
        transform: Transform,
    },
}

/// A partition field with the name that other engines give it, and without an id.
pub(crate) fn new_field(
    schema: &Schema,
    column: &[Spelling],
    transform: Transform,
) -> Result<UnboundPartitionField> {
    let (source, path) = tree::source(schema, column, transform)?;
    let name = match transform {
        Transform::Identity => path,
        Transform::Bucket(_) => format!("{path}_bucket"),
        Transform::Truncate(_) => format!("{path}_trunc"),
        time => format!("{path}_{time}"),
    };
    Ok(UnboundPartitionField { source_id: source.id, field_id: None, name, transform })
}

pub(super) fn edit_spec(table: &Table, edits: &[&PartitionEdit]) -> Result<Change> {
    let (metadata, schema) = (table.metadata(), table.metadata().current_schema());
    let mut fields = metadata
        .default_partition_spec()
        .fields()
        .iter()
        .map(|field| field.clone().into_unbound())
        .collect_vec();
    for edit in edits {
        match edit {
            PartitionEdit::Add { column, transform, name } => {
                let mut field = new_field(schema, column, *transform)?;
                if fields
                    .iter()
                    .any(|other| (other.source_id, other.transform) == (field.source_id, *transform))
                {
                    return Err(Error::invalid(format!(
                        "table {} is partitioned by {} already",
                        table.name(),
                        term(*transform, &column.iter().join("."))
                    )));
                }
                if let Transform::Bucket(size) | Transform::Truncate(size) = transform {
                    field.name = format!("{}_{size}", field.name);
                }
                fields.push(UnboundPartitionField { name: name.clone().unwrap_or(field.name), ..field });
            }
            PartitionEdit::Drop { column, transform } => {
                let source = tree::source(schema, column, *transform).map(|(source, _)| source.id).ok();
                let by_source = fields
                    .iter()
                    .position(|field| Some(field.source_id) == source && field.transform == *transform);
                let by_name = match (&column[..], transform) {
                    ([name], Transform::Identity) => {
                        name.find(fields.iter().map(|field| field.name.as_str()))?
                    }
                    _ => None,
                };
                let missing = || {
                    Error::invalid(format!(
                        "table {} has no partition field {}",
                        table.name(),
                        term(*transform, &column.iter().join("."))
                    ))
                };
                fields.remove(by_source.or(by_name).ok_or_else(missing)?);
            }
        }
    }
    set_spec(table, fields)
}

/// Makes `fields` the default spec.
pub(crate) fn set_spec(table: &Table, mut fields: Vec<UnboundPartitionField>) -> Result<Change> {
    let metadata = table.metadata();
    let known = || metadata.partition_specs_iter().flat_map(|spec| spec.fields());
    if metadata.format_version() == FormatVersion::V1 {
        // Version 1 knows partition fields by position, so a dropped one keeps its place, and is always null.
        let mut kept = Vec::new();
        for old in metadata.default_partition_spec().fields() {
            let same = fields
                .iter()
                .position(|field| (field.source_id, field.transform) == (old.source_id, old.transform));
            let is_live = same.map(|at| fields.remove(at)).is_some() && old.transform != Transform::Void;
            let is_taken = fields.iter().any(|field| field.name == old.name)
                || metadata.current_schema().field_by_name(&old.name).is_some();
            let name = if is_taken { format!("{}_{}", old.name, old.field_id) } else { old.name.clone() };
            let old = old.clone().into_unbound();
            kept.push(if is_live {
                old
            } else {
                UnboundPartitionField { name, transform: Transform::Void, ..old }
            });
        }
        let numbered = fields
            .into_iter()
            .zip(metadata.last_partition_id() + 1..)
            .map(|(field, id)| UnboundPartitionField { field_id: Some(id), ..field });
        fields = kept.into_iter().chain(numbered).collect();
    } else {
        // A field that comes back is the same field.
        for field in &mut fields {
            if let Some(old) = known().find(|old| {
                field.field_id.is_none()
                    && (old.source_id, old.transform) == (field.source_id, field.transform)
            }) {
                field.field_id = Some(old.field_id);
            }
        }
    }
    let redundant = |error: iceberg::Error| {
        Error::invalid_with_hint(error.message(), "REPLACE PARTITION FIELD changes one for another")
    };
    let spec = UnboundPartitionSpec::builder().add_partition_fields(fields).map_err(redundant)?.build();
    Ok(Change { updates: vec![TableUpdate::AddSpec { spec }, TableUpdate::SetDefaultSpec { spec_id: -1 }] })
}

/// Java binds every spec to the current schema, and cannot load a table in which a partition field, however
/// old, has the name of a column that is not its source.
pub(crate) fn check_field_names(before: &Table, after: &Table) -> Result<()> {
    let clashes = |table: &Table, field: &PartitionField| {
        table.schema().field_by_name(&field.name).is_some_and(|column| column.id != field.source_id)
    };
    let mut fields = after.metadata().partition_specs_iter().flat_map(|spec| spec.fields());
    match fields.find(|field| clashes(after, field) && !clashes(before, field)) {
        Some(field) => Err(Error::invalid_with_hint(
            format!(
                "table {} cannot get a new column named \"{}\": it has been partitioned by another of that name",
                after.name(),
                field.name
            ),
            "choose another name, or DROP the table and CREATE it anew",
        )),
        None => Ok(()),
    }
}

pub(crate) fn set_sort_order(table: &Table, fields: Vec<SortField>) -> Change {
    let order = table.metadata().default_sort_order();
    if order.fields == fields {
        return Change::default();
    }
    let sort_order = SortOrder { order_id: (!fields.is_empty()).into(), fields };
    Change {
        updates: vec![
            TableUpdate::AddSortOrder { sort_order },
            TableUpdate::SetDefaultSortOrder { sort_order_id: -1 },
        ],
    }
}
