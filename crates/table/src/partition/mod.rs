//! Partition specs bound to types, and the partitions of rows.

mod range;
mod transform;

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, make_array};
use arrow::buffer::NullBuffer;
use arrow::util::display::array_value_to_string;
use bergsql_datafile::value::{self, Order, Value};
use bergsql_storage::escape_segment;
use iceberg::spec::{NestedFieldRef, PrimitiveType, Schema, SchemaRef, TableMetadata, Transform, Type};
use itertools::Itertools;

pub(crate) use range::source_range;
pub use transform::apply;

use crate::{Error, Result, Table};

/// File systems refuse names over 255 bytes. Folder names only help people, so they can be cut.
const MAX_FOLDER_NAME_BYTES: usize = 200;

/// One value for each field of a spec, each in its canonical form.
pub type Partition = Vec<Option<Value>>;

#[derive(Debug, Clone)]
pub struct Field {
    pub id: i32,
    pub name: String,
    pub source_id: i32,
    pub transform: Transform,
    /// The type of the transform's results.
    pub kind: PrimitiveType,
}

#[derive(Debug, Clone)]
pub struct Partitioning {
    pub spec_id: i32,
    pub fields: Vec<Field>,
    /// The newest schema that has all the source columns.
    pub(crate) schema: SchemaRef,
}

impl Partitioning {
    pub fn current(table: &TableMetadata) -> Result<Self> {
        Self::of_spec(table, table.default_partition_spec_id())
    }

    pub fn of_spec(table: &TableMetadata, spec_id: i32) -> Result<Self> {
        let unknown = || {
            Error::invalid(format!(
                "a manifest names partition spec {spec_id}, which the table does not have"
            ))
        };
        let spec = table.partition_spec_by_id(spec_id).ok_or_else(unknown)?;
        let has_sources =
            |schema: &&SchemaRef| spec.fields().iter().all(|f| schema.field_by_id(f.source_id).is_some());
        let older = || table.schemas_iter().filter(has_sources).max_by_key(|schema| schema.schema_id());
        let schema =
            Some(table.current_schema()).filter(has_sources).or_else(older).unwrap_or(table.current_schema());
        let field = |field: &iceberg::spec::PartitionField| {
            let source =
                table.current_schema().field_by_id(field.source_id).or(schema.field_by_id(field.source_id));
            let kind = match (source, field.transform) {
                (Some(source), transform) => transform.result_type(&source.field_type).ok(),
                (None, Transform::Void) => Some(Type::Primitive(PrimitiveType::Int)),
                (None, _) => None,
            };
            let Some(Type::Primitive(kind)) = kind else {
                return Err(Error::Unsupported(format!(
                    "partition field {} has no source column that fits it",
                    field.name
                )));
            };
            Ok(Field {
                id: field.field_id,
                name: field.name.clone(),
                source_id: field.source_id,
                transform: field.transform,
                kind,
            })
        };
        Ok(Self { spec_id, fields: spec.fields().iter().map(field).try_collect()?, schema: schema.clone() })
    }

    pub fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.transform == Transform::Void)
    }

    /// One array for each field. `batch` has the storage types of the source columns, by their names.
    pub(crate) fn values(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let values = |field: &Field| {
            apply(field.transform, &column_at(batch, &path_to(&self.schema, field.source_id)?)?)
        };
        self.fields.iter().map(values).collect()
    }

    /// The runs of rows in `batch` that share a partition.
    pub(crate) fn runs(&self, batch: &RecordBatch) -> Result<Vec<(Partition, std::ops::Range<usize>)>> {
        let values = self.values(batch)?;
        let runs = match values.is_empty() {
            true => std::iter::once(0..batch.num_rows()).collect(),
            false => arrow::compute::partition(&values)?.ranges(),
        };
        let partition_at = |row| {
            let fields = self.fields.iter().zip(&values);
            fields
                .map(|(field, array)| value::canonical(&field.kind, &value::from_array(array, row)?))
                .collect()
        };
        Ok(runs.into_iter().filter(|run| !run.is_empty()).map(|run| (partition_at(run.start), run)).collect())
    }

    /// By value, field after field, with nulls first.
    pub(crate) fn compare(&self, a: &Partition, b: &Partition) -> Ordering {
        let of_field = |(field, pair): (&Field, (&Option<Value>, &Option<Value>))| match pair {
            (Some(a), Some(b)) => Order::of(&field.kind).compare(a, b),
            (a, b) => a.is_some().cmp(&b.is_some()),
        };
        self.fields
            .iter()
            .zip(a.iter().zip(b))
            .map(of_field)
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    }

    /// Such as `{region=eu, ts_day=2024-03-01}`.
    pub fn describe(&self, partition: &Partition) -> String {
        format!("{{{}}}", self.labels(partition).map(|(name, value)| format!("{name}={value}")).join(", "))
    }

    /// The folders, below the data folder, for the files of `partition`.
    pub(crate) fn folders(&self, partition: &Partition) -> impl Iterator<Item = String> {
        self.labels(partition).map(|(name, value)| {
            let mut folder = format!("{}={}", escape_segment(name), escape_segment(&value));
            if folder.len() > MAX_FOLDER_NAME_BYTES {
                // Half an escape would make the path an invalid URI.
                let half = folder[MAX_FOLDER_NAME_BYTES - 2..MAX_FOLDER_NAME_BYTES].find('%');
                folder.truncate(MAX_FOLDER_NAME_BYTES - 2 + half.unwrap_or(2));
            }
            folder
        })
    }

    fn labels(&self, partition: &Partition) -> impl Iterator<Item = (&str, String)> {
        let label = |field: &Field, value: &Option<Value>| {
            value.as_ref().map_or("null".into(), |value| field.text(value))
        };
        self.fields
            .iter()
            .zip(partition)
            .map(move |(field, value)| (field.name.as_str(), label(field, value)))
    }
}

impl Table {
    pub(crate) fn partitionings(
        &self,
        spec_ids: impl Iterator<Item = i32>,
    ) -> Result<HashMap<i32, Arc<Partitioning>>> {
        spec_ids
            .dedup()
            .unique()
            .map(|id| Ok((id, Arc::new(Partitioning::of_spec(self.metadata(), id)?))))
            .collect()
    }
}

impl Field {
    pub(crate) fn text(&self, stored: &[u8]) -> String {
        let number = value::integer(stored).unwrap_or_default();
        let hour = || chrono::DateTime::from_timestamp(number.checked_mul(3600)?, 0);
        match self.transform {
            Transform::Year => format!("{:04}", 1970 + number),
            Transform::Month => {
                format!("{:04}-{:02}", 1970 + number.div_euclid(12), number.rem_euclid(12) + 1)
            }
            Transform::Hour => {
                hour().map_or(number.to_string(), |hour| hour.format("%Y-%m-%d-%H").to_string())
            }
            _ => value_text(&self.kind, stored),
        }
    }
}

pub(crate) fn value_text(kind: &PrimitiveType, stored: &[u8]) -> String {
    array_value_to_string(&value::to_array(kind, std::iter::once(Some(stored))), 0).unwrap_or_default()
}

/// The values of the field at the end of `path`.
pub(crate) fn column_at(batch: &RecordBatch, path: &[NestedFieldRef]) -> Result<ArrayRef> {
    let missing = |field: &NestedFieldRef| Error::Internal(format!("column {} was not read", field.name));
    let mut values = batch.column_by_name(&path[0].name).ok_or_else(|| missing(&path[0]))?.clone();
    for field in &path[1..] {
        // A field of a null struct is null, whatever its own array holds there.
        let child = values.as_struct().column_by_name(&field.name).ok_or_else(|| missing(field))?;
        let nulls = NullBuffer::union(values.nulls(), child.nulls());
        values = make_array(child.to_data().into_builder().nulls(nulls).build()?);
    }
    Ok(values)
}

/// The fields from the top level down to `field_id`.
pub fn path_to(schema: &Schema, field_id: i32) -> Result<Vec<NestedFieldRef>> {
    fn search(fields: &[NestedFieldRef], field_id: i32) -> Option<Vec<NestedFieldRef>> {
        fields.iter().find_map(|field| {
            let mut path = match &*field.field_type {
                _ if field.id == field_id => Vec::new(),
                Type::Struct(inner) => search(inner.fields(), field_id)?,
                _ => return None,
            };
            path.insert(0, field.clone());
            Some(path)
        })
    }
    search(schema.as_struct().fields(), field_id).ok_or_else(|| {
        let name = schema.name_by_field_id(field_id).map_or(field_id.to_string(), String::from);
        Error::invalid(format!(
            "cannot partition or sort by field {name}: it is in a list or map, or was dropped"
        ))
    })
}
