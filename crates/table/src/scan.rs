//! Finds the data files of a snapshot that a filter cannot rule out.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bergsql_datafile::read::{ColumnStatistics, Input};
use bergsql_datafile::value::{self, Order, Value};
use futures::TryStreamExt;
use iceberg::spec::{NameMapping, PrimitiveType, Transform};
use itertools::Itertools;

use crate::alter::name_mapping;
use crate::manifest::{Content, DataFile, Entry, Manifest, PartitionSummary};
use crate::partition::{Field, Partition, Partitioning, source_range};
use crate::{Error, Result, Table};

/// What is certain about one column in a manifest, a file or a row group.
#[derive(Debug, Default, Clone)]
pub struct ColumnFacts {
    /// Bounds on the values that are not null. Floats have them only when there is no NaN.
    pub lower: Option<Value>,
    pub upper: Option<Value>,
    pub no_nulls: bool,
    pub only_nulls: bool,
    /// For each bucket transform on the column: the number of buckets, and those that occur.
    pub buckets: Vec<(u32, RangeInclusive<i64>)>,
    /// The value of every row, where an identity partition says so.
    pub constant: Option<Option<Value>>,
}

/// Gives the facts for a candidate's position, and a column's field id and type.
pub type Describe<'a> = &'a dyn Fn(usize, i32, &PrimitiveType) -> ColumnFacts;

pub trait FileFilter: Send + Sync {
    /// False for each of `count` candidates that certainly has no matching row.
    fn may_match(&self, count: usize, describe: Describe) -> Vec<bool>;
}

impl ColumnFacts {
    pub fn of_row_group(
        statistics: &ColumnStatistics,
        kind: &PrimitiveType,
        rows: u64,
        nan_free: bool,
    ) -> Self {
        let mut facts = Self {
            no_nulls: statistics.nulls == Some(0),
            only_nulls: statistics.nulls == Some(rows),
            ..Self::default()
        };
        let (lower, upper) = statistics.bounds.clone().unzip();
        facts.narrow(kind, lower, upper, nan_free);
        facts
    }

    fn narrow(
        &mut self,
        kind: &PrimitiveType,
        mut lower: Option<Value>,
        mut upper: Option<Value>,
        nan_free: bool,
    ) {
        let order = Order::of(kind);
        if order == Order::Float {
            // Writers disagree on which zero bounds which, so make room for both.
            let widen = |bound: Option<Value>, zero: f64| {
                let number = value::float(&bound?).filter(|number| nan_free && !number.is_nan())?;
                Some((if number == 0.0 { zero } else { number }).to_le_bytes().to_vec())
            };
            (lower, upper) = (widen(lower, -0.0), widen(upper, 0.0));
        }
        self.lower = self.lower.take().into_iter().chain(lower).max_by(|a, b| order.compare(a, b));
        self.upper = self.upper.take().into_iter().chain(upper).min_by(|a, b| order.compare(a, b));
    }

    fn add_partition(&mut self, field: &Field, kind: &PrimitiveType, summary: &PartitionSummary) {
        if matches!(field.transform, Transform::Void | Transform::Unknown) {
            return;
        }
        self.no_nulls |= !summary.contains_null;
        let (Some(low), Some(high)) = (&summary.lower, &summary.upper) else { return };
        if let (Transform::Bucket(count), Some(low), Some(high)) =
            (field.transform, value::integer(low), value::integer(high))
        {
            self.buckets.push((count, low..=high));
        }
        let (lower, upper) = source_range(field.transform, kind, low, high).unzip();
        self.narrow(kind, lower, upper, summary.contains_nan == Some(false));
    }
}

fn manifest_facts(
    manifest: &Manifest,
    partitioning: &Partitioning,
    id: i32,
    kind: &PrimitiveType,
) -> ColumnFacts {
    let mut facts = ColumnFacts::default();
    for (field, summary) in partitioning.fields.iter().zip(manifest.partitions.iter().flatten()) {
        // Java orders uuids as signed numbers here, and other writers do not.
        if field.source_id == id && field.kind != PrimitiveType::Uuid {
            facts.add_partition(field, kind, summary);
        }
    }
    facts
}

/// A live data file.
#[derive(Debug, Clone)]
pub struct LiveFile {
    pub(crate) file: Arc<DataFile>,
    pub(crate) sequence_number: i64,
    pub partitioning: Arc<Partitioning>,
    name_mapping: Option<Arc<NameMapping>>,
}

impl LiveFile {
    pub fn size(&self) -> u64 {
        self.file.size
    }

    pub fn partition(&self) -> &Partition {
        &self.file.partition
    }

    pub fn facts(&self, id: i32, kind: &PrimitiveType) -> ColumnFacts {
        let metrics = &self.file.metrics;
        let nulls = metrics.null_counts.get(id);
        let mut facts = ColumnFacts {
            no_nulls: nulls == Some(0),
            only_nulls: nulls == Some(self.file.rows),
            ..Default::default()
        };
        let nan_free = Order::of(kind) == Order::Float && metrics.nan_counts.get(id) == Some(0);
        // Java orders uuids as signed numbers, and a manifest does not say who wrote it.
        if *kind != PrimitiveType::Uuid {
            let (lower, upper) = (metrics.lower_bounds.get(id), metrics.upper_bounds.get(id));
            facts.narrow(kind, lower.map(Vec::from), upper.map(Vec::from), nan_free);
        }
        for (field, stored) in
            self.partitioning.fields.iter().zip(self.partition()).filter(|(f, _)| f.source_id == id)
        {
            let (lower, upper) = (stored.clone(), stored.clone());
            facts.add_partition(
                field,
                kind,
                &PartitionSummary {
                    contains_null: stored.is_none(),
                    contains_nan: Some(false),
                    lower,
                    upper,
                },
            );
            facts.only_nulls |=
                stored.is_none() && !matches!(field.transform, Transform::Void | Transform::Unknown);
            // A partition does not keep the sign of a NaN, and comparisons see it.
            if field.transform == Transform::Identity && Order::of(kind) != Order::Float {
                facts.constant = Some(stored.clone());
            }
        }
        facts
    }

    /// What the Parquet reader needs. Fails for a file that it cannot read.
    pub fn input(&self) -> Result<Arc<Input>> {
        let file = &self.file;
        if !file.format.eq_ignore_ascii_case("parquet") || file.key_metadata.is_some() {
            let what = if file.key_metadata.is_some() { "encrypted" } else { &file.format };
            return Err(Error::Unsupported(format!(
                "data file {} is {what}, which is not supported",
                file.location
            )));
        }
        let identities = self
            .partitioning
            .fields
            .iter()
            .zip(&file.partition)
            .filter(|(f, _)| f.transform == Transform::Identity);
        let nan_counts = file.metrics.nan_counts.select(|_| true).into_iter();
        Ok(Arc::new(Input {
            location: file.location.clone(),
            size: file.size,
            name_mapping: self.name_mapping.clone(),
            rows: file.rows,
            constants: identities
                .filter_map(|(field, value)| Some((field.source_id, value.clone()?)))
                .collect(),
            nan_free: nan_counts.filter_map(|(id, nans)| (nans == 0).then_some(id)).collect(),
        }))
    }
}

fn keep<T>(
    items: Vec<T>,
    filter: Option<&dyn FileFilter>,
    facts: impl Fn(&T, i32, &PrimitiveType) -> ColumnFacts,
) -> Vec<T> {
    let Some(filter) = filter else { return items };
    let matches = filter.may_match(items.len(), &|index, id, kind| facts(&items[index], id, kind));
    items.into_iter().zip(matches).filter_map(|(item, matches)| matches.then_some(item)).collect()
}

impl Table {
    /// The data files of the current snapshot that may have rows matching `filter`, oldest first.
    pub async fn live_files(&self, filter: Option<&dyn FileFilter>) -> Result<Vec<LiveFile>> {
        self.check_supported()?;
        let manifests = self.current_manifests().await?;
        let specs = self.partitionings(&manifests)?;
        let (deletes, data): (Vec<_>, Vec<_>) =
            manifests.into_iter().partition(|manifest| manifest.holds_deletes);
        let mut manifests = keep(data, filter, |manifest, id, kind| {
            manifest_facts(manifest, &specs[&manifest.spec_id], id, kind)
        });
        // Lists put the newest manifest first.
        manifests.reverse();
        manifests.extend(deletes);

        let name_mapping =
            self.state.property(name_mapping::PROPERTY).map(name_mapping::parse).transpose()?.map(Arc::new);
        let mut files = Vec::new();
        let mut read = self.live_entries(manifests);
        while let Some((manifest, entries)) = read.try_next().await? {
            if let Some(entry) = entries.iter().find(|entry| entry.file.content != Content::Data) {
                let (name, file) = (self.name(), &entry.file.location);
                return Err(Error::Unsupported(format!(
                    "table {name} has delete files, which are not supported: {file}"
                )));
            }
            files.extend(entries.iter().map(|Entry { file, sequence_number, .. }| LiveFile {
                file: file.clone(),
                sequence_number: sequence_number.unwrap_or(0),
                partitioning: specs[&manifest.spec_id].clone(),
                name_mapping: name_mapping.clone(),
            }));
        }
        files.sort_by_key(|file| file.sequence_number);
        Ok(keep(files, filter, LiveFile::facts))
    }

    pub(crate) fn partitionings(&self, manifests: &[Manifest]) -> Result<HashMap<i32, Arc<Partitioning>>> {
        let ids = manifests.iter().map(|manifest| manifest.spec_id).unique();
        ids.map(|id| Ok((id, Arc::new(Partitioning::of_spec(self.metadata(), id)?)))).collect()
    }
}
