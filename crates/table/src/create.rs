//! Builds the metadata of a new table, or of one that replaces another. Others see nothing of it until
//! its first commit.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use bergsql_catalog::{Action, Catalog, Change, TableName, TableState};
use bergsql_storage::Location;
use iceberg::TableUpdate;
use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, NestedField, NestedFieldRef, PartitionSpec, Schema, SnapshotReference,
    SnapshotRetention, SortOrder, TableMetadataBuilder, Transform, UnboundPartitionField,
};
use itertools::Itertools;

use crate::alter::{
    FORMAT_VERSION, check_properties, check_version, format_version, layout, name_mapping, stored, tree,
    upgrade, widened,
};
use crate::commit::{Append, Attempt, Operation};
use crate::inspect::type_name;
use crate::write::{NewFile, SortKey};
use crate::{Activity, Error, Result, Spelling, Staging, Table, Transaction};

pub struct Definition {
    schema: Schema,
    partition_fields: Vec<UnboundPartitionField>,
    sort_fields: Vec<iceberg::spec::SortField>,
    pub properties: HashMap<String, String>,
    /// The catalog chooses if this is `None`.
    pub location: Option<Location>,
}

/// A table that rows can be written for, and that is not in the catalog yet.
pub struct Staged {
    pub table: Table,
    replaced: Option<Replace>,
    provisional: Option<Provisional>,
}

/// What follows the staging of a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The plan is only shown.
    Explain,
    CreateEmpty,
    Fill,
}

/// A table that had to be created before its rows could be written. It is dropped again unless they are.
struct Provisional(Option<(Table, Arc<Staging>)>);

impl Drop for Provisional {
    fn drop(&mut self) {
        let Some((table, files)) = self.0.take() else { return };
        table.environment.background.clone().spawn(async move {
            let drop = Action::Drop(table.name().clone(), table.state.metadata_location.clone());
            if let Err(error) = table.catalog.commit(vec![drop], &*files).await {
                tracing::warn!("table {} is left behind: {error}", table.name());
            }
        });
    }
}

impl Definition {
    /// The ids in `columns` are replaced. A column that `replaced` has under the same name, and of a type that fits, keeps
    /// its id, so that the table's other branches still show it.
    pub fn new(columns: &[NestedField], replaced: Option<&Table>) -> Result<Self> {
        let mut last_id = replaced.map_or(0, |table| table.metadata().last_column_id());
        let mut numbered = |column: &NestedField| {
            let old = replaced.and_then(|table| table.schema().as_struct().field_by_name(&column.name));
            let is_same = |old: &NestedField| type_name(&old.field_type) == type_name(&column.field_type);
            let is_wider = |old: &NestedField| {
                old.initial_default.is_none()
                    && widened(&old.name, &old.field_type, &column.field_type).is_ok()
            };
            let kept = match old {
                Some(old) if is_same(old) => NestedField {
                    field_type: old.field_type.clone(),
                    initial_default: old.initial_default.clone(),
                    ..column.clone()
                },
                Some(old) if is_wider(old) => column.clone(),
                _ => return tree::numbered(column, &mut last_id),
            };
            Ok(NestedField { id: old.map_or(0, |old| old.id), ..kept }.into())
        };
        let fields: Vec<NestedFieldRef> = columns.iter().map(&mut numbered).try_collect()?;
        tree::check_names(&fields)?;
        let schema = Schema::builder().with_fields(fields).build()?;
        Ok(Self {
            schema,
            partition_fields: Vec::new(),
            sort_fields: Vec::new(),
            properties: HashMap::new(),
            location: None,
        })
    }

    pub fn partition_by(&mut self, column: &[Spelling], transform: Transform) -> Result<()> {
        self.partition_fields.push(layout::new_field(&self.schema, column, transform)?);
        self.spec().map(drop)
    }

    pub fn sort_by(&mut self, key: &SortKey) -> Result<()> {
        key.bind(&self.schema).map(|field| self.sort_fields.push(field))
    }

    fn spec(&self) -> Result<PartitionSpec> {
        Ok(PartitionSpec::builder(self.schema.clone())
            .add_unbound_fields(self.partition_fields.clone())?
            .build()?)
    }

    fn take_version(&mut self, otherwise: FormatVersion) -> Result<FormatVersion> {
        let version =
            self.properties.remove(FORMAT_VERSION).map_or(Ok(otherwise), |text| format_version(&text))?;
        check_version(self.schema.as_struct().fields(), version).map(|()| version)
    }

    pub async fn stage(
        mut self,
        name: TableName,
        catalog: Arc<dyn Catalog>,
        transaction: &Arc<Transaction>,
        purpose: Purpose,
    ) -> Result<Staged> {
        let stated = self.location.take();
        let location = match &stated {
            Some(location) => location.to_string(),
            None if catalog.places_tables() => String::new(),
            None => transaction.unused_location(&name, &*catalog).await?.to_string(),
        };
        // Other engines write the codec into new tables, because Java takes its absence for gzip.
        self.properties.entry("write.parquet.compression-codec".into()).or_insert("zstd".into());
        let (version, spec) = (self.take_version(FormatVersion::V2)?, self.spec()?);
        let order = SortOrder { order_id: (!self.sort_fields.is_empty()).into(), fields: self.sort_fields };
        let builder =
            TableMetadataBuilder::new(self.schema, spec, order, location, version, self.properties)?;
        let draft = TableState::staged(name, builder.build()?.metadata, catalog.storage().await?);
        let mut table = Table::new(draft, catalog.clone(), transaction.environment.clone());
        check_properties(&table, table.metadata().properties())?;
        let may_get_rows = purpose == Purpose::Fill || transaction.is_explicit;
        let mut provisional = None;
        if purpose != Purpose::Explain && (may_get_rows || stated.is_some()) {
            match catalog.stage(&table.state).await? {
                Some(state) => table.state = state,
                None if transaction.is_explicit => return Err(cannot_stage(&*catalog)),
                None if may_get_rows => {
                    table.submit(Vec::new(), &Arc::default()).await?;
                    table.state = catalog.load_table(table.name()).await?;
                }
                None => return Ok(Staged { table, replaced: None, provisional }),
            }
            if table.state.metadata_location.is_none() {
                check_vacant(stated, &table.state).await?;
            } else {
                provisional = Some(Provisional(Some((table.clone(), table.staging()))));
                if transaction.is_explicit {
                    return Err(cannot_stage(&*catalog));
                }
            }
        }
        Ok(Staged { table: transaction.enlist(table), replaced: None, provisional })
    }

    /// The table keeps its location, its history, its other refs, and the properties that are not stated.
    pub fn replace(mut self, old: &Table) -> Result<Staged> {
        old.check_supported()?;
        if let Some(location) = self.location.as_ref().filter(|location| **location != old.state.location()) {
            return Err(Error::invalid(format!(
                "table {} cannot move to {location} by being replaced",
                old.name()
            )));
        }
        let mut change = upgrade(old, self.take_version(old.metadata().format_version())?);
        if let Some(mapping) = old.state.property(name_mapping::PROPERTY) {
            self.properties
                .insert(name_mapping::PROPERTY.into(), name_mapping::updated(Some(mapping), &self.schema)?);
        }
        let is_stale = |key: &&String| {
            crate::alter::column_of(key).is_some_and(|column| self.schema.field_by_name(column).is_none())
        };
        let removals = old.metadata().properties().keys().filter(is_stale).cloned().collect();
        let is_gone =
            |field: &&iceberg::spec::PartitionField| self.schema.field_by_id(field.source_id).is_none();
        let old_fields = old.metadata().default_partition_spec().fields();
        if let Some(field) =
            old_fields.iter().find(is_gone).filter(|_| old.metadata().format_version() == FormatVersion::V1)
        {
            let problem = format!(
                "format version 1 keeps partition field {} of {}, so its column must stay",
                field.name,
                old.name()
            );
            return Err(Error::invalid_with_hint(
                problem,
                "set table property 'format-version' to '2' first",
            ));
        }
        change.updates.extend([
            TableUpdate::RemoveSnapshotRef { ref_name: MAIN_BRANCH.into() },
            TableUpdate::AddSchema { schema: self.schema },
            TableUpdate::SetCurrentSchema { schema_id: -1 },
            TableUpdate::RemoveProperties { removals },
            TableUpdate::SetProperties { updates: self.properties.clone() },
        ]);
        change.updates.extend(layout::set_spec(old, self.partition_fields)?.updates);
        change.updates.extend(layout::set_sort_order(old, self.sort_fields).updates);
        let change = crate::bookmarks::follow(old, MAIN_BRANCH, change)?;
        let table = old.after(change.clone())?;
        layout::check_field_names(old, &table)?;
        check_properties(&table, &self.properties)?;
        Ok(Staged { table, replaced: Some(Replace { old: old.clone(), change }), provisional: None })
    }
}

fn cannot_stage(catalog: &dyn Catalog) -> Error {
    Error::Unsupported(format!(
        "the server of catalog {} cannot stage a table, so CREATE TABLE cannot be in a transaction",
        catalog.name()
    ))
}

async fn check_vacant(stated: Option<Location>, table: &TableState) -> Result<()> {
    match stated {
        Some(location) if table.storage.is_occupied(&location.join("metadata")).await? => {
            Err(Error::invalid_with_hint(
                format!("{location} already holds a table, and cleaning up either would destroy the other"),
                "leave out LOCATION, or name another folder",
            ))
        }
        _ => Ok(()),
    }
}

impl Staged {
    /// `files` were written through `staging`.
    pub async fn commit(
        self,
        files: Vec<NewFile>,
        staging: Arc<Staging>,
        activity: &Arc<Activity>,
    ) -> Result<()> {
        // A replaced table gets a snapshot even without rows, so that its history shows when they went.
        let append = (self.replaced.is_some() || !files.is_empty())
            .then(|| self.table.step(Append::new(&self.table, files, staging)));
        let base = self.replaced.as_ref().map_or(&self.table, |replace| &replace.old).clone();
        let retention = self.replaced.as_ref().and_then(|replace| replace.old.state.refs.get(MAIN_BRANCH));
        let restore = retention.map(|main| base.step(RestoreRetention(main.retention.clone())));
        let operations =
            self.replaced.map(|replace| base.step(replace)).into_iter().chain(append).chain(restore);
        let outcome = base.submit(operations.collect(), activity).await;
        if let (Some(mut provisional), Ok(()) | Err(Error::OutcomeUnknown(_))) = (self.provisional, &outcome)
        {
            provisional.0 = None;
        }
        outcome
    }
}

/// A replaced table starts `main` anew, which would lose the retention that was set on it.
struct RestoreRetention(SnapshotRetention);

#[async_trait]
impl Operation for RestoreRetention {
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        let restore = |main: &SnapshotReference| TableUpdate::SetSnapshotRef {
            ref_name: MAIN_BRANCH.into(),
            reference: SnapshotReference::new(main.snapshot_id, self.0.clone()),
        };
        let main = base.state.refs.get(MAIN_BRANCH).filter(|main| main.retention != self.0);
        Ok(main.map(|main| Change { updates: vec![restore(main)] }.into()))
    }
}

struct Replace {
    old: Table,
    change: Change,
}

#[async_trait]
impl Operation for Replace {
    /// The new rows may have been selected from the old, and the new ids follow the old ones.
    async fn prepare(&mut self, base: &Table) -> Result<Option<Attempt>> {
        let last_ids =
            |table: &Table| (table.metadata().last_column_id(), table.metadata().last_partition_id());
        if !base.has_history_of(&self.old) || last_ids(base) != last_ids(&self.old) {
            return Err(Error::Stale(format!("another writer changed table {} meanwhile", base.name())));
        }
        // The other branches keep their rows, and get the new schema.
        stored::check(base, &base.after(self.change.clone())?)
            .await
            .map(|()| Some(self.change.clone().into()))
    }
}
