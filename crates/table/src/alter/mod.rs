//! ALTER TABLE: edits come in as data, and a pure function turns them into a catalog change.

mod columns;
pub(crate) mod name_mapping;
pub(crate) mod tree;

use std::collections::HashMap;
use std::sync::Arc;

use bergsql_catalog::Change;
use bergsql_datafile::{Format, SizeRange};
use iceberg::spec::{FormatVersion, NestedField, Schema, Type};
use iceberg::{TableRequirement, TableUpdate};

use crate::commit::{Attempt, Operation, commit};
use crate::{Activity, Error, Result, Spelling, Staging, Table, compaction, expiry};
use columns::Draft;

pub(crate) const FORMAT_VERSION: &str = "format-version";

/// Properties whose keys end in a column's name. Java refuses to commit while one names no column.
const COLUMN_PROPERTIES: [&str; 5] = [
    "write.metadata.metrics.column.",
    "write.parquet.bloom-filter-enabled.column.",
    "write.parquet.bloom-filter-fpp.column.",
    "write.parquet.bloom-filter-ndv.column.",
    "write.parquet.stats-enabled.column.",
];

#[derive(Debug, Clone)]
pub enum Edit {
    /// The ids in `field` are replaced with fresh ones.
    AddColumn {
        parent: Vec<Spelling>,
        field: NestedField,
        placement: Option<Placement>,
        if_not_exists: bool,
    },
    Column {
        path: Vec<Spelling>,
        edit: ColumnEdit,
        if_exists: bool,
    },
    SetProperty {
        key: String,
        value: String,
    },
    UnsetProperty {
        key: String,
        if_exists: bool,
    },
}

#[derive(Debug, Clone)]
pub enum ColumnEdit {
    Drop,
    Rename(String),
    SetType(Type),
    DropNotNull,
    SetComment(String),
    Move(Placement),
}

#[derive(Debug, Clone)]
pub enum Placement {
    First,
    After(Spelling),
}

/// The change has no updates if the table is already as `edits` want it.
pub fn plan(table: &Table, edits: &[Edit]) -> Result<Change> {
    table.check_supported()?;
    let metadata = table.metadata();
    let (mut draft, mut properties, mut change) =
        (Draft::new(table), metadata.properties().clone(), Change::default());
    for edit in edits {
        match edit {
            Edit::AddColumn { parent, field, placement, if_not_exists } => {
                let path =
                    [parent.as_slice(), &[Spelling { text: field.name.clone(), exact: false }]].concat();
                if !(*if_not_exists && draft.has(&path)?) {
                    draft.add(parent, field, placement.as_ref())?;
                }
            }
            Edit::Column { path, if_exists: true, .. } if !draft.has(path)? => {}
            Edit::Column { path, edit, .. } => draft.edit(path, edit)?,
            Edit::SetProperty { key, value } if key == FORMAT_VERSION => {
                let format_version = format_version(value)?;
                if format_version != metadata.format_version() {
                    change.updates.push(TableUpdate::UpgradeFormatVersion { format_version });
                }
            }
            Edit::SetProperty { key, value } => drop(properties.insert(key.clone(), value.clone())),
            Edit::UnsetProperty { key, if_exists } => {
                if properties.remove(key).is_none() && !if_exists {
                    let missing = format!("table {} has no property '{key}'", table.name());
                    return Err(Error::invalid_with_hint(
                        missing,
                        "UNSET TBLPROPERTIES IF EXISTS ignores that",
                    ));
                }
            }
        }
    }
    let (before, schema) = (metadata.current_schema(), draft.finish()?);
    if schema.as_struct() != before.as_struct() {
        properties = properties
            .into_iter()
            .filter_map(|(key, value)| Some((follow_column(key, before, &schema)?, value)))
            .collect();
        if let Some(mapping) = properties.get_mut(name_mapping::PROPERTY) {
            *mapping = name_mapping::updated(mapping, &schema)?;
        }
        change
            .requirements
            .push(TableRequirement::CurrentSchemaIdMatch { current_schema_id: before.schema_id() });
        change.requirements.push(TableRequirement::LastAssignedFieldIdMatch {
            last_assigned_field_id: metadata.last_column_id(),
        });
        change
            .updates
            .extend([TableUpdate::AddSchema { schema }, TableUpdate::SetCurrentSchema { schema_id: -1 }]);
    }
    let removals: Vec<String> =
        metadata.properties().keys().filter(|key| !properties.contains_key(*key)).cloned().collect();
    properties.retain(|key, value| metadata.properties().get(key) != Some(value));
    change.updates.extend((!removals.is_empty()).then_some(TableUpdate::RemoveProperties { removals }));
    change
        .updates
        .extend((!properties.is_empty()).then(|| TableUpdate::SetProperties { updates: properties.clone() }));
    check_properties(&Table { state: table.state.apply(change.clone())?, ..table.clone() }, &properties)?;
    Ok(change)
}

pub(crate) fn format_version(text: &str) -> Result<FormatVersion> {
    match text.trim() {
        "1" => Ok(FormatVersion::V1),
        "2" => Ok(FormatVersion::V2),
        other => Err(Error::Unsupported(format!("format version {other} is not supported"))),
    }
}

/// The key after its column is renamed, or `None` if the column is dropped.
fn follow_column(key: String, before: &Schema, after: &Schema) -> Option<String> {
    let named = COLUMN_PROPERTIES
        .iter()
        .find_map(|prefix| Some((prefix, before.field_id_by_name(key.strip_prefix(prefix)?)?)));
    match named {
        Some((prefix, id)) => Some(format!("{prefix}{}", after.name_by_field_id(id)?)),
        None => Some(key),
    }
}

/// Refuses a value among `set` that would stop a later statement. Bad values that were there
/// before are let through, or they could not be mended one by one.
pub(crate) fn check_properties(table: &Table, set: &HashMap<String, String>) -> Result<()> {
    let column_of =
        |key: &String| COLUMN_PROPERTIES.iter().find_map(|prefix| key.strip_prefix(prefix).map(String::from));
    if let Some(name) = set
        .keys()
        .filter_map(column_of)
        .find(|name| table.metadata().current_schema().field_by_name(name).is_none())
    {
        return Err(Error::NoSuchColumn(name));
    }
    let readers = [
        Format::new(table.metadata(), SizeRange::around(1)).map(drop).map_err(Error::from),
        compaction::Policy::new(table, &compaction::Options::default()).map(drop),
        expiry::Policy::new(table.properties(), expiry::Options::default(), 0).map(drop),
        table.properties().flag("gc.enabled").map(drop).map_err(Error::from),
    ];
    let is_new = |error: &Error| match error {
        // A level is judged by the codec, so a new codec can make an old level wrong.
        Error::DataFile(bergsql_datafile::Error::InvalidProperty { key, .. }) => {
            set.contains_key(key)
                || (key.ends_with("-level") && set.contains_key("write.parquet.compression-codec"))
        }
        _ => false,
    };
    readers.into_iter().filter_map(Result::err).find(is_new).map_or(Ok(()), Err)
}

struct Alter<'a>(&'a [Edit]);

impl Operation for Alter<'_> {
    async fn prepare(&mut self, base: &Table, _: &Staging) -> Result<Option<Attempt>> {
        let change = plan(base, self.0)?;
        Ok((!change.updates.is_empty()).then(|| Attempt { change, ..Attempt::default() }))
    }
}

impl Table {
    pub async fn alter(&self, edits: &[Edit], activity: &Arc<Activity>) -> Result<()> {
        commit(self, &mut Alter(edits), &Staging::new(&self.environment), activity).await.map(drop)
    }
}
