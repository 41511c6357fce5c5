//! A file as the table sees it: what its manifest entry says, and which of its rows are deleted.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanBufferBuilder, Int64Array, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use bergsql_storage::Location;
use iceberg::spec::NameMapping;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::reserved;
use crate::value::Value;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Input {
    pub location: Location,
    pub size: u64,
    /// Deleted ones too.
    pub rows: u64,
    pub is_avro: bool,
    /// Identity partition values by source field. They stand in for columns that the file lacks.
    pub constants: Vec<(i32, Value)>,
    /// The fields known to hold no NaN.
    pub nan_free: Vec<i32>,
    /// The table's, for a file without field ids.
    pub name_mapping: Option<Arc<NameMapping>>,
    /// Positions below `rows`. No read and no rewrite passes these rows on.
    pub deleted: RoaringTreemap,
    pub lineage: Option<Lineage>,
}

/// What rows inherit where their file has no value.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub first_row_id: i64,
    pub sequence_number: i64,
}

impl Input {
    /// A Parquet file of which nothing more is known.
    pub fn new(location: Location, size: u64, rows: u64) -> Self {
        let (constants, nan_free, deleted) = Default::default();
        Self {
            location,
            size,
            rows,
            is_avro: false,
            constants,
            nan_free,
            name_mapping: None,
            deleted,
            lineage: None,
        }
    }

    pub fn live_rows(&self) -> u64 {
        self.rows - self.deleted.len()
    }

    pub fn live_rows_among(&self, positions: Range<u64>) -> u64 {
        let deleted_before = |end: u64| end.checked_sub(1).map_or(0, |last| self.deleted.rank(last));
        positions.end - positions.start - (deleted_before(positions.end) - deleted_before(positions.start))
    }

    /// True for each live row among `positions`, or `None` if they all are.
    pub(crate) fn live_mask(&self, positions: Range<u64>) -> Option<BooleanBuffer> {
        let mut deleted = self.deleted.iter();
        deleted.advance_to(positions.start);
        let mut deleted = deleted.take_while(|position| positions.contains(position)).peekable();
        deleted.peek()?;
        let mut mask = BooleanBufferBuilder::new(0);
        mask.append_n((positions.end - positions.start) as usize, true);
        deleted.for_each(|position| mask.set_bit((position - positions.start) as usize, false));
        Some(mask.finish())
    }

    /// The values of a reserved field in the rows at `positions`, or `None` for any other field.
    pub(super) fn reserved_column(
        &self,
        id: i32,
        stored: Option<&ArrayRef>,
        positions: Range<u64>,
    ) -> Option<ArrayRef> {
        let (rows, positions) =
            ((positions.end - positions.start) as usize, positions.start as i64..positions.end as i64);
        let inherited = match (id, self.lineage) {
            (reserved::FILE, _) => {
                return Some(Arc::new(StringArray::new_repeated(self.location.as_str(), rows)));
            }
            (reserved::POSITION, _) => return Some(Arc::new(Int64Array::from_iter_values(positions))),
            (reserved::ROW_ID, Some(Lineage { first_row_id, .. })) => {
                Int64Array::from_iter_values(positions.map(|position| first_row_id.wrapping_add(position)))
            }
            (reserved::LAST_UPDATED, Some(Lineage { sequence_number, .. })) => {
                Int64Array::from_value(sequence_number, rows)
            }
            _ => return None,
        };
        let Some(stored) = stored else { return Some(Arc::new(inherited)) };
        let pairs = stored.as_primitive_opt::<Int64Type>()?.iter().zip(inherited.values());
        Some(Arc::new(Int64Array::from_iter_values(
            pairs.map(|(stored, inherited)| stored.unwrap_or(*inherited)),
        )))
    }
}
