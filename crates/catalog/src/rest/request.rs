//! A change as a REST catalog takes it.
//!
//! The server applies updates to the table as it is by then, where we checked them against `base`. So we
//! assert all that the protocol can, and not only what the change touches.

use std::collections::BTreeSet;

use iceberg::spec::{MAIN_BRANCH, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use serde_json::{Value, json};

use crate::landing::Sent;
use crate::{Change, Error, Result, TableState};

const LAST_ADDED: i32 = -1;

pub(super) fn create(draft: &TableState, location: Option<&str>, is_staged: bool) -> Value {
    let metadata = &draft.metadata;
    let mut properties = metadata.properties().clone();
    properties.insert("format-version".into(), (metadata.format_version() as u8).to_string());
    let mut request = json!({
        "name": draft.name.name,
        "schema": metadata.current_schema(),
        "partition-spec": metadata.default_partition_spec(),
        "write-order": metadata.default_sort_order(),
        "stage-create": is_staged,
        "properties": properties,
    });
    if let Some(location) = location {
        request["location"] = location.into();
    }
    request
}

pub(super) fn commit(sent: &Sent) -> Result<Value> {
    let Sent { base, change, next } = *sent;
    // Nessie would accept the commit, ignore the ref, and put the rows on main.
    if base.is_in_nessie() && next.refs.keys().any(|name| name != MAIN_BRANCH) {
        return Err(Error::Unsupported(format!(
            "{} is in Nessie, where a table has no branches or tags: name one of Nessie's in the catalog's uri",
            base.name
        )));
    }
    let (requirements, updates) = match base.metadata_location {
        Some(_) => (requirements(base, next), updates(sent)?),
        None => {
            let (metadata, rest) =
                (&next.metadata, change.updates.iter().filter(|update| !is_layout(update)));
            let mut updates = vec![
                TableUpdate::AssignUuid { uuid: metadata.uuid() },
                TableUpdate::UpgradeFormatVersion { format_version: metadata.format_version() },
            ];
            updates.extend(layout(None, metadata));
            updates.push(TableUpdate::SetLocation { location: metadata.location().into() });
            updates.push(TableUpdate::SetProperties { updates: base.metadata.properties().clone() });
            (vec![TableRequirement::NotExist], updates.into_iter().chain(rest.cloned()).collect())
        }
    };
    let mut updates = Vec::from_iter(updates.iter().map(|update| json!(update)));
    for update in updates.iter_mut().filter(|update| update["action"] == "add-schema") {
        // Servers on Iceberg before 1.8 insist on it.
        update["last-column-id"] = next.metadata.last_column_id().into();
    }
    Ok(json!({ "identifier": base.name, "requirements": requirements, "updates": updates }))
}

fn requirements(base: &TableState, next: &TableState) -> Vec<TableRequirement> {
    let (old, new) = (&base.metadata, &next.metadata);
    let mut all = vec![
        TableRequirement::UuidMatch { uuid: old.uuid() },
        TableRequirement::CurrentSchemaIdMatch { current_schema_id: old.current_schema_id() },
        TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: old.last_column_id() },
        TableRequirement::DefaultSpecIdMatch { default_spec_id: old.default_partition_spec_id() },
        TableRequirement::DefaultSortOrderIdMatch { default_sort_order_id: old.default_sort_order_id() },
    ];
    if new.default_partition_spec() != old.default_partition_spec() {
        all.push(TableRequirement::LastAssignedPartitionIdMatch {
            last_assigned_partition_id: old.last_partition_id(),
        });
    }
    let names = BTreeSet::from_iter(
        base.refs.keys().chain(next.refs.keys()).map(String::as_str).chain([MAIN_BRANCH]),
    );
    all.extend(names.into_iter().map(|name| TableRequirement::RefSnapshotIdMatch {
        r#ref: name.into(),
        snapshot_id: base.refs.get(name).map(|reference| reference.snapshot_id),
    }));
    all
}

fn is_layout(update: &TableUpdate) -> bool {
    use TableUpdate::*;
    matches!(
        update,
        UpgradeFormatVersion { .. }
            | AddSchema { .. }
            | SetCurrentSchema { .. }
            | AddSpec { .. }
            | SetDefaultSpec { .. }
            | RemovePartitionSpecs { .. }
            | AddSortOrder { .. }
            | SetDefaultSortOrder { .. }
    )
}

/// Servers differ in how they number a new schema, spec or order, and in what adding a known one does.
/// So they get only those that are new, with the ids that we have given them.
fn updates(&Sent { base, change, next }: &Sent) -> Result<Vec<TableUpdate>> {
    let (old, new) = (&base.metadata, &next.metadata);
    let mut updates = Vec::new();
    if new.format_version() != old.format_version() {
        updates.push(TableUpdate::UpgradeFormatVersion { format_version: new.format_version() });
    }
    updates.extend(layout(Some(old), new));
    let ids = old.partition_specs_iter().map(|spec| spec.spec_id());
    let spec_ids = Vec::from_iter(ids.filter(|id| new.partition_spec_by_id(*id).is_none()));
    updates.extend((!spec_ids.is_empty()).then_some(TableUpdate::RemovePartitionSpecs { spec_ids }));
    if !updates.is_empty() && !is_same_layout(&base.apply(Change { updates: updates.clone() }), new) {
        return Err(Error::Unsupported(format!(
            "a REST catalog cannot take these changes to the columns and partitioning of {} in one commit",
            base.name
        )));
    }
    Ok(updates
        .into_iter()
        .chain(change.updates.iter().filter(|update| !is_layout(update)).cloned())
        .collect())
}

/// New manifests name their schema and spec by id, so every id must mean the same to the server.
fn is_same_layout(replayed: &Result<TableState>, wanted: &TableMetadata) -> bool {
    replayed.as_ref().is_ok_and(|TableState { metadata, .. }| {
        wanted.schemas_iter().all(|schema| metadata.schema_by_id(schema.schema_id()) == Some(schema))
            && wanted
                .partition_specs_iter()
                .all(|spec| metadata.partition_spec_by_id(spec.spec_id()) == Some(spec))
    })
}

fn layout(old: Option<&TableMetadata>, new: &TableMetadata) -> Vec<TableUpdate> {
    let schemas = new
        .schemas_iter()
        .filter(|schema| old.is_none_or(|old| old.schema_by_id(schema.schema_id()).is_none()));
    let specs = new
        .partition_specs_iter()
        .filter(|spec| old.is_none_or(|old| old.partition_spec_by_id(spec.spec_id()).is_none()));
    let orders = new
        .sort_orders_iter()
        .filter(|order| old.is_none_or(|old| old.sort_order_by_id(order.order_id).is_none()));
    let schemas =
        schemas.map(|schema| (schema.schema_id(), TableUpdate::AddSchema { schema: (**schema).clone() }));
    let specs =
        specs.map(|spec| (spec.spec_id(), TableUpdate::AddSpec { spec: (**spec).clone().into_unbound() }));
    let orders =
        orders.map(|order| (order.order_id, TableUpdate::AddSortOrder { sort_order: (**order).clone() }));
    [
        add_and_choose(schemas, old, new, TableMetadata::current_schema_id, |schema_id| {
            TableUpdate::SetCurrentSchema { schema_id }
        }),
        add_and_choose(specs, old, new, TableMetadata::default_partition_spec_id, |spec_id| {
            TableUpdate::SetDefaultSpec { spec_id }
        }),
        add_and_choose(orders, old, new, TableMetadata::default_sort_order_id, |sort_order_id| {
            TableUpdate::SetDefaultSortOrder { sort_order_id }
        }),
    ]
    .concat()
}

fn add_and_choose<Id: Ord + Copy + From<i32>>(
    added: impl Iterator<Item = (Id, TableUpdate)>,
    old: Option<&TableMetadata>,
    new: &TableMetadata,
    chosen: fn(&TableMetadata) -> Id,
    choose: fn(Id) -> TableUpdate,
) -> Vec<TableUpdate> {
    let (mut added, id) = (Vec::from_iter(added), chosen(new));
    added.sort_by_key(|(id, _)| *id);
    let is_last = added.last().is_some_and(|(last, _)| *last == id);
    let choice = (old.map(chosen) != Some(id)).then(|| choose(if is_last { LAST_ADDED.into() } else { id }));
    added.into_iter().map(|(_, update)| update).chain(choice).collect()
}
