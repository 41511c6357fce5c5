//! A table's metadata as rows: the `table_*` functions, DESCRIBE and SHOW.

mod columns;
mod ddl;
mod files;

use std::collections::{BTreeMap, HashSet};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use iceberg::spec::{SnapshotReference, SnapshotRetention, Type};
use itertools::Itertools;

pub use columns::Columns;
pub(crate) use ddl::{declaration, default_text, literal, term};
pub use ddl::{quoted, type_name};

use crate::alter::FORMAT_VERSION;
use crate::expiry::ancestors;
use crate::{Result, Table};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum View {
    History,
    Snapshots,
    Refs,
    Manifests,
    Files,
    Partitions,
}

impl View {
    /// The table functions, by name.
    pub const FUNCTIONS: [(&str, Self); 7] = [
        ("table_history", Self::History),
        ("table_snapshot", Self::Snapshots),
        ("table_snapshots", Self::Snapshots),
        ("table_refs", Self::Refs),
        ("table_manifests", Self::Manifests),
        ("table_files", Self::Files),
        ("table_partitions", Self::Partitions),
    ];

    /// The same for every table.
    pub fn schema(self) -> SchemaRef {
        match self {
            Self::History => history(None),
            Self::Snapshots => snapshots(None),
            Self::Refs => refs(None),
            Self::Manifests => files::manifests(&[]),
            Self::Files => files::files(&[], &Default::default()),
            Self::Partitions => files::partitions(&[]),
        }
        .schema()
    }

    pub async fn rows(self, table: &Table) -> Result<RecordBatch> {
        Ok(match self {
            Self::History => history(Some(table)),
            Self::Snapshots => snapshots(Some(table)),
            Self::Refs => refs(Some(table)),
            Self::Manifests => files::manifests(&files::current_manifests(table).await?),
            Self::Files => files::files(
                &files::current_files(table).await?,
                table.metadata().current_schema().field_id_to_fields(),
            ),
            Self::Partitions => files::partitions(&files::current_files(table).await?),
        })
    }
}

fn history(table: Option<&Table>) -> RecordBatch {
    let metadata = table.map(Table::metadata);
    let lineage = metadata.and_then(|metadata| Some(ancestors(metadata, metadata.current_snapshot_id()?)));
    let lineage: HashSet<i64> = lineage.iter().flatten().map(|snapshot| snapshot.snapshot_id()).collect();
    Columns::of(metadata.map_or(&[], |metadata| metadata.history()))
        .instant("made_current_at", |entry| entry.timestamp_ms)
        .long("snapshot_id", |entry| entry.snapshot_id)
        .long("parent_id", |entry| metadata?.snapshot_by_id(entry.snapshot_id)?.parent_snapshot_id())
        .boolean("is_current_ancestor", |entry| lineage.contains(&entry.snapshot_id))
        .finish()
}

fn snapshots(table: Option<&Table>) -> RecordBatch {
    let all = table.into_iter().flat_map(|table| table.metadata().snapshots());
    Columns::of(
        &all.sorted_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms())).collect_vec(),
    )
    .instant("committed_at", |snapshot| snapshot.timestamp_ms())
    .long("snapshot_id", |snapshot| snapshot.snapshot_id())
    .long("parent_id", |snapshot| snapshot.parent_snapshot_id())
    .text("operation", |snapshot| snapshot.summary().operation.as_str().to_owned())
    .text("manifest_list", |snapshot| snapshot.manifest_list().to_owned())
    .texts_by_key("summary", |snapshot| {
        snapshot.summary().additional_properties.clone().into_iter().sorted().collect()
    })
    .finish()
}

fn refs(table: Option<&Table>) -> RecordBatch {
    let limits = |reference: &SnapshotReference| match reference.retention {
        SnapshotRetention::Branch { max_ref_age_ms, min_snapshots_to_keep, max_snapshot_age_ms } => {
            (max_ref_age_ms, min_snapshots_to_keep, max_snapshot_age_ms)
        }
        SnapshotRetention::Tag { max_ref_age_ms } => (max_ref_age_ms, None, None),
    };
    Columns::of(&table.into_iter().flat_map(|table| table.state.refs.iter()).collect_vec())
        .text("name", |(name, _)| name.to_string())
        .text("type", |(_, reference)| if reference.is_branch() { "BRANCH" } else { "TAG" }.to_owned())
        .long("snapshot_id", |(_, reference)| reference.snapshot_id)
        .long("max_reference_age_in_ms", |(_, reference)| limits(reference).0)
        .int("min_snapshots_to_keep", |(_, reference)| limits(reference).1)
        .long("max_snapshot_age_in_ms", |(_, reference)| limits(reference).2)
        .finish()
}

fn properties(table: &Table) -> BTreeMap<String, String> {
    let version = (FORMAT_VERSION.into(), (table.metadata().format_version() as u8).to_string());
    table.metadata().properties().clone().into_iter().chain([version]).collect()
}

pub fn show_properties(table: &Table) -> RecordBatch {
    let rows = Vec::from_iter(properties(table));
    Columns::of(&rows).text("key", |(key, _)| key.clone()).text("value", |(_, value)| value.clone()).finish()
}

pub fn show_create_table(table: &Table) -> RecordBatch {
    Columns::of(&[table]).text("create_table", |table| ddl::create_table(table)).finish()
}

pub fn describe(table: &Table) -> RecordBatch {
    let metadata = table.metadata();
    Columns::of(metadata.current_schema().as_struct().fields())
        .text("column_name", |field| field.name.clone())
        .text("data_type", |field| match *field.field_type {
            Type::Variant(_) => {
                table.state.opaque_type(metadata.current_schema_id(), field.id).to_uppercase()
            }
            _ => type_name(&field.field_type),
        })
        .text("is_nullable", |field| if field.required { "NO" } else { "YES" }.to_owned())
        .text("partitioning", |field| {
            let uses = metadata
                .default_partition_spec()
                .fields()
                .iter()
                .filter(|partition| partition.source_id == field.id);
            Some(uses.map(|partition| ddl::term(partition.transform, &field.name)).join(", "))
                .filter(|terms| !terms.is_empty())
        })
        .text("comment", |field| field.doc.clone())
        .finish()
}
