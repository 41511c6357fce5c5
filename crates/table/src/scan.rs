//! What metadata knows about the columns of a manifest or a file, so that a filter can rule it out.

use std::ops::RangeInclusive;

use bergsql_datafile::read::ColumnStatistics;
use bergsql_datafile::reserved;
use bergsql_datafile::value::{self, Order, Value};
use iceberg::spec::{PrimitiveType, Transform};

use crate::LiveFile;
use crate::manifest::{Manifest, PartitionSummary};
use crate::partition::{Field, Partitioning, source_range};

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
        if order == Order::Integer
            && !matches!(kind, PrimitiveType::Int | PrimitiveType::Long | PrimitiveType::Date)
        {
            // Four bytes are days, from before the column became a timestamp.
            (lower, upper) = (lower.filter(|bound| bound.len() == 8), upper.filter(|bound| bound.len() == 8));
        }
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

pub(crate) fn manifest_facts(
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

impl LiveFile {
    pub fn facts(&self, id: i32, kind: &PrimitiveType) -> ColumnFacts {
        if id == reserved::FILE {
            let path = Some(Value::from(self.file.location.as_str()));
            return ColumnFacts {
                lower: path.clone(),
                upper: path.clone(),
                no_nulls: true,
                constant: Some(path),
                ..Default::default()
            };
        }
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
}

/// Those of `items` that may match `filter`.
pub(crate) fn keep<T>(
    items: Vec<T>,
    filter: Option<&dyn FileFilter>,
    facts: impl Fn(&T, i32, &PrimitiveType) -> ColumnFacts,
) -> Vec<T> {
    let Some(filter) = filter else { return items };
    let matches = filter.may_match(items.len(), &|index, id, kind| facts(&items[index], id, kind));
    items.into_iter().zip(matches).filter_map(|(item, matches)| matches.then_some(item)).collect()
}
