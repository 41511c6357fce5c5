//! Z-order by ranks. Each value is replaced by its quantile in a sample of its column, and the bits
//! of the quantiles are interleaved. So skew and long common prefixes cost a column none of its share.

use std::sync::Arc;

use arrow::array::{FixedSizeBinaryArray, RecordBatch, UInt32Array};
use arrow::row::{RowConverter, SortField};
use bergsql_datafile::read::Input;
use bergsql_datafile::storage_type;
use futures::TryStreamExt;
use iceberg::spec::NestedFieldRef;
use itertools::Itertools;
use rand::prelude::*;

use super::keys::{HEAD_BYTES, Head, head, number};
use crate::partition::{column_at, path_to};
use crate::{Result, Table};

const SAMPLE_ROWS: u64 = 1 << 16;
/// Two columns make 16 million cells of this, and the cuts of one stay in the CPU's cache.
const MAX_RANK_BITS: usize = 12;
const LANES: usize = 8;
/// Longer values are ranked by their start.
const MAX_CUT_BYTES: usize = 1024;

pub(super) struct Curve {
    axes: Vec<Axis>,
    bits: usize,
}

struct Axis {
    path: Vec<NestedFieldRef>,
    converter: RowConverter,
    /// The values at which the rank steps up, in order and each once.
    cuts: Vec<Vec<u8>>,
    heads: Vec<Head>,
    /// For each number of cuts at or below a value, its rank with the bits spread to their places.
    spread: Vec<u128>,
}

impl Curve {
    pub async fn fit(table: &Table, ids: &[i32], inputs: Vec<Arc<Input>>) -> Result<Self> {
        let axis = |&id: &i32| {
            let path = path_to(table.schema(), id)?;
            let converter =
                RowConverter::new(vec![SortField::new(storage_type(&path[path.len() - 1].field_type))])?;
            Result::<_>::Ok(Axis { path, converter, cuts: Vec::new(), heads: Vec::new(), spread: vec![0] })
        };
        let mut axes: Vec<Axis> = ids.iter().map(axis).try_collect()?;
        let columns = axes.iter().map(|axis| axis.path[0].clone()).unique_by(|field| field.id).collect_vec();
        let share = SAMPLE_ROWS as f64
            / inputs.iter().map(|input| input.live_rows()).sum::<u64>().max(SAMPLE_ROWS) as f64;
        let (mut batches, mut random) = (table.mixed_rows(inputs, &columns), StdRng::seed_from_u64(0));
        while let Some(batch) = batches.try_next().await? {
            let count = (batch.num_rows() as f64 * share + random.random::<f64>()) as usize;
            let picks = rand::seq::index::sample(&mut random, batch.num_rows(), count.min(batch.num_rows()));
            let sample = arrow::compute::take_record_batch(
                &batch,
                &picks.iter().map(|row| row as u32).collect::<UInt32Array>(),
            )?;
            for axis in &mut axes {
                let keys = axis.converter.convert_columns(&[column_at(&sample, &axis.path)?])?;
                axis.cuts.extend(
                    keys.iter().map(|key| key.data()[..key.data().len().min(MAX_CUT_BYTES)].to_vec()),
                );
            }
        }
        let (count, bits) = (axes.len(), MAX_RANK_BITS.min(128 / axes.len()));
        for (place, axis) in axes.iter_mut().enumerate() {
            let sample = std::mem::take(&mut axis.cuts).into_iter().sorted_unstable().collect_vec();
            for rank in (1..1 << bits).filter(|_| !sample.is_empty()) {
                let cut = &sample[(rank * sample.len()) >> bits];
                if axis.cuts.last().unwrap_or(&sample[0]) != cut {
                    axis.heads.push(head(cut));
                    axis.cuts.push(cut.clone());
                    let moved =
                        |bit: usize| (rank as u128 >> (bits - 1 - bit) & 1) << (127 - bit * count - place);
                    axis.spread.push((0..bits).map(moved).sum());
                }
            }
        }
        Ok(Self { axes, bits })
    }

    pub fn bytes(&self) -> usize {
        (self.bits * self.axes.len()).div_ceil(8)
    }

    pub fn values(&self, batch: &RecordBatch) -> Result<FixedSizeBinaryArray> {
        let mut values = vec![0u128; batch.num_rows()];
        for axis in &self.axes {
            let keys = axis.converter.convert_columns(&[column_at(batch, &axis.path)?])?;
            let keys = Vec::from_iter(keys.iter().map(|key| key.data()));
            for (values, keys) in values.chunks_mut(LANES).zip(keys.chunks(LANES)) {
                values
                    .iter_mut()
                    .zip(axis.cuts_up_to(keys))
                    .for_each(|(value, cuts)| *value |= axis.spread[cuts]);
            }
        }
        let mut bytes = Vec::with_capacity(values.len() * self.bytes());
        values.iter().for_each(|value| bytes.extend_from_slice(&value.to_be_bytes()[..self.bytes()]));
        Ok(FixedSizeBinaryArray::try_new(self.bytes() as i32, bytes.into(), None)?)
    }
}

impl Axis {
    /// The searches go in step, so that the CPU works on several at once.
    fn cuts_up_to(&self, keys: &[&[u8]]) -> [usize; LANES] {
        let starts: [u128; LANES] =
            std::array::from_fn(|lane| keys.get(lane).map_or(0, |key| number(head(key))));
        let (mut ends, mut open) = ([0; LANES], self.heads.len());
        while open > 0 {
            let step = open.div_ceil(2);
            for (end, start) in ends.iter_mut().zip(starts) {
                *end += step * usize::from(number(self.heads[*end + step - 1]) <= start);
            }
            open -= step;
        }
        for ((end, key), start) in ends.iter_mut().zip(keys).zip(starts) {
            if key.len() > HEAD_BYTES && *end > 0 && number(self.heads[*end - 1]) == start {
                *end = self.cuts[..*end].partition_point(|cut| **cut <= **key);
            }
        }
        ends
    }
}
