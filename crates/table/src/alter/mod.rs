//! ALTER TABLE: edits come in as data, and a pure function turns them into a catalog change.

mod columns;
pub(crate) mod layout;
pub(crate) mod name_mapping;
mod refs;
pub(crate) mod stored;
pub mod sync;
pub(crate) mod tree;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use bergsql_catalog::Change;
use bergsql_datafile::SizeRange;
use bergsql_datafile::value::Value;
use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, NestedField, Schema, Type};
use itertools::Itertools;

pub use columns::default_of;
pub(crate) use columns::{check_version, widened};
pub use layout::PartitionEdit;
pub use refs::{Expectation, RefAction, RefEdit};

use crate::change::Command;
use crate::commit::{Append, Attempt, Operation};
use crate::write::SortKey;
use crate::{Activity, Error, Result, Spelling, Table, compaction, expiry, import, orphans};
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
    Partition(PartitionEdit),
    /// Empty for no order.
    SortBy(Vec<SortKey>),
    Ref(RefEdit),
    Adopt,
}

#[derive(Debug, Clone)]
pub enum ColumnEdit {
    Drop,
    Rename(String),
    SetType(Type),
    DropNotNull,
    SetNotNull,
    /// For rows that are written from now on.
    SetDefault(Option<Value>),
    SetComment(String),
    Move(Placement),
}

#[derive(Debug, Clone)]
pub enum Placement {
    First,
    After(Spelling),
}

/// The change has no updates if the table is already as `edits` want it.
pub fn plan(table: &Table, edits: &[Edit]) -> Result<(Change, Table)> {
    table.check_supported()?;
    let (mut sum, mut table) = (Change::default(), table.clone());
    // Edits that follow one another make one new schema, or one new spec.
    let go_together = |a: &Edit, b: &Edit| match (a, b) {
        (Edit::Partition(_), Edit::Partition(_)) => true,
        _ => a.is_of_schema_or_properties() && b.is_of_schema_or_properties(),
    };
    for edits in edits.chunk_by(go_together) {
        let change = match &edits[0] {
            Edit::Partition(_) => layout::edit_spec(
                &table,
                &edits
                    .iter()
                    .filter_map(|edit| if let Edit::Partition(edit) = edit { Some(edit) } else { None })
                    .collect_vec(),
            )?,
            Edit::SortBy(keys) => {
                layout::set_sort_order(&table, keys.iter().map(|key| key.bind(table.schema())).try_collect()?)
            }
            Edit::Ref(edit) => edit.plan(&table)?,
            Edit::Adopt => import::adopt(&table),
            Edit::SetProperty { key, value } if key == FORMAT_VERSION => {
                upgrade(&table, format_version(value)?)
            }
            _ => edit_schema_and_properties(&table, edits)?,
        };
        let after = table.after(change.clone())?;
        layout::check_field_names(&table, &after)?;
        table = after;
        sum.updates.extend(change.updates);
    }
    Ok((sum, table))
}

impl Edit {
    fn is_of_schema_or_properties(&self) -> bool {
        match self {
            Self::SetProperty { key, .. } => key != FORMAT_VERSION,
            other => {
                matches!(other, Self::AddColumn { .. } | Self::Column { .. } | Self::UnsetProperty { .. })
            }
        }
    }
}

pub(crate) fn upgrade(table: &Table, format_version: FormatVersion) -> Change {
    let is_other = format_version != table.metadata().format_version();
    Change {
        updates: Vec::from_iter(is_other.then_some(TableUpdate::UpgradeFormatVersion { format_version })),
    }
}

fn edit_schema_and_properties(table: &Table, edits: &[Edit]) -> Result<Change> {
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
            Edit::Partition(_) | Edit::SortBy(_) | Edit::Ref(_) | Edit::Adopt => {}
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
            *mapping = name_mapping::updated(Some(mapping), &schema)?;
        }
        let is_orphaned = |spec: &&iceberg::spec::PartitionSpecRef| {
            spec.fields().iter().any(|field| {
                before.field_by_id(field.source_id).is_some() && schema.field_by_id(field.source_id).is_none()
            })
        };
        let spec_ids =
            metadata.partition_specs_iter().filter(is_orphaned).map(|spec| spec.spec_id()).collect_vec();
        change
            .updates
            .extend((!spec_ids.is_empty()).then_some(TableUpdate::RemovePartitionSpecs { spec_ids }));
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
    check_properties(&table.after(change.clone())?, &properties)?;
    Ok(change)
}

pub(crate) fn format_version(text: &str) -> Result<FormatVersion> {
    match text.trim() {
        "1" => Ok(FormatVersion::V1),
        "2" => Ok(FormatVersion::V2),
        "3" => Ok(FormatVersion::V3),
        other => Err(Error::Unsupported(format!("format version {other} is not supported"))),
    }
}

/// The column that a property is for, if it is for one.
pub(crate) fn column_of(key: &str) -> Option<&str> {
    COLUMN_PROPERTIES.iter().find_map(|prefix| key.strip_prefix(prefix))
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
    if let Some(name) = set
        .keys()
        .filter_map(|key| column_of(key))
        .find(|name| table.metadata().current_schema().field_by_name(name).is_none())
    {
        return Err(Error::NoSuchColumn(name.into()));
    }
    let readers = [
        table.format(SizeRange::around(1), false).map(drop),
        compaction::Policy::new(table, compaction::Options::default()).map(drop),
        expiry::Policy::new(table.properties(), &expiry::Options::default(), 0).map(drop),
        table.rules(Command::Delete).map(drop),
        table.rules(Command::Update).map(drop),
        table.rules(Command::Merge).map(drop),
        table.granularity().map(drop),
        table.merged_manifest_count().map(drop),
        table.manifest_target_bytes().map(drop),
        table.properties().whole(orphans::ORPHAN_AGE).map(drop).map_err(Error::from),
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

pub(crate) struct Alter(pub Vec<Edit>);

#[async_trait]
impl Operation for Alter {
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        let (change, after) = plan(base, &self.0)?;
        if change.updates.is_empty() {
            return Ok(None);
        }
        stored::check(base, &after).await.map(|()| Some(change.into()))
    }
}

impl Table {
    /// A column as it is once `edits` are made.
    pub fn column_after(&self, edits: &[Edit], path: &[Spelling]) -> Result<NestedField> {
        let root = Type::Struct(plan(self, edits)?.1.schema().as_struct().clone());
        let field = tree::resolve(&root, path)?.and_then(|mut fields| fields.pop());
        field.map(Arc::unwrap_or_clone).ok_or_else(|| Error::NoSuchColumn(path.iter().join(".")))
    }

    /// Returns the index of the first edit that is at fault, with its error.
    pub fn fault_in(&self, edits: &[Edit]) -> Option<(usize, Error)> {
        let mut edits = edits.to_vec();
        edits.iter_mut().for_each(|edit| match edit {
            Edit::Ref(edit) if edit.needs_empty_snapshot(self) => edit.if_absent = Expectation::Skip,
            _ => {}
        });
        let error = plan(self, &edits).err()?;
        let fails_alike = |last: &usize| {
            plan(self, &edits[..=*last]).is_err_and(|other| other.to_string() == error.to_string())
        };
        Some(((0..edits.len()).find(fails_alike).unwrap_or(0), error))
    }

    pub async fn alter(&self, mut edits: Vec<Edit>, activity: &Arc<Activity>) -> Result<()> {
        let mut operations = Vec::new();
        for edit in &mut edits {
            if let Edit::Ref(edit) = edit
                && edit.needs_empty_snapshot(self)
            {
                let branch = self.on_new_branch(&edit.name);
                operations.push(branch.step(Append::new(&branch, Vec::new(), self.staging())));
                edit.if_present = Expectation::Proceed;
            }
        }
        operations.push(self.step(Alter(edits)));
        self.submit(operations, activity).await
    }
}
