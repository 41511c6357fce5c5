//! Sort keys: the partition and then the clustering, as bytes that compare as the rows should.

use std::sync::Arc;

use arrow::array::{Array, LargeBinaryArray, LargeBinaryBuilder, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use bergsql_datafile::storage_type;
use iceberg::spec::{NestedFieldRef, NullOrder, SortDirection, Transform};

use super::{Clustering, Curve, Target};
use crate::Result;
use crate::partition::{apply, column_at, path_to};

/// The first bytes of a key, which settle most comparisons without a look at the rest.
pub(super) type Head = [u64; 2];
pub(super) const HEAD_BYTES: usize = size_of::<Head>();

pub(super) fn head(key: &[u8]) -> Head {
    let whole = match key.first_chunk() {
        Some(first) => u128::from_be_bytes(*first),
        None => key.iter().rfold(0, |rest, &byte| rest >> 8 | u128::from(byte) << 120),
    };
    [(whole >> 64) as u64, whole as u64]
}

pub(super) fn number([high, low]: Head) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}

pub(super) struct Keys {
    terms: Vec<(Vec<NestedFieldRef>, Transform)>,
    curve: Option<Curve>,
    converter: RowConverter,
}

/// A batch and the keys of its rows.
pub(super) struct Keyed {
    pub batch: RecordBatch,
    pub keys: LargeBinaryArray,
}

impl Keys {
    /// `None` if rows can be written as they come.
    pub fn new(target: &Target, curve: Option<Curve>) -> Result<Option<Self>> {
        let partitions = target
            .partitioning
            .fields
            .iter()
            .map(|field| (field.source_id, field.transform, SortOptions::default()));
        let sorted = match &target.clustering {
            Some(Clustering::Sort(fields)) => &fields[..],
            _ => &[],
        };
        let sorted = sorted.iter().map(|field| {
            let options = SortOptions::new(
                field.direction == SortDirection::Descending,
                field.null_order == NullOrder::First,
            );
            (field.source_id, field.transform, options)
        });
        let (mut terms, mut kinds) = (Vec::new(), Vec::new());
        for (id, transform, options) in
            partitions.chain(sorted).filter(|(_, transform, _)| *transform != Transform::Void)
        {
            let path = path_to(target.table.schema(), id)?;
            let no_values = arrow::array::new_empty_array(&storage_type(&path[path.len() - 1].field_type));
            kinds.push(SortField::new_with_options(
                apply(transform, &no_values)?.data_type().clone(),
                options,
            ));
            terms.push((path, transform));
        }
        kinds.extend(
            curve.as_ref().map(|curve| SortField::new(DataType::FixedSizeBinary(curve.bytes() as i32))),
        );
        Ok(if kinds.is_empty() {
            None
        } else {
            Some(Self { terms, curve, converter: RowConverter::new(kinds)? })
        })
    }

    pub fn attach(&self, batch: RecordBatch) -> Result<Keyed> {
        let terms = self.terms.iter().map(|(path, transform)| apply(*transform, &column_at(&batch, path)?));
        let curve = self.curve.iter().map(|curve| Ok(Arc::new(curve.values(&batch)?) as _));
        let keys = self.converter.convert_columns(&terms.chain(curve).collect::<Result<Vec<_>>>()?)?;
        let mut bytes = LargeBinaryBuilder::with_capacity(keys.num_rows(), keys.lengths().sum());
        keys.iter().for_each(|key| bytes.append_value(key));
        Ok(Keyed { batch, keys: bytes.finish() })
    }
}

impl Keyed {
    pub fn key(&self, row: usize) -> &[u8] {
        self.keys.value(row)
    }

    pub fn all_keys(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.keys.len()).map(|row| self.key(row))
    }

    pub fn bytes(&self) -> usize {
        bytes_of(&self.batch) + self.keys.get_buffer_memory_size()
    }
}

pub(super) fn bytes_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}
