//! What manifests tell the optimiser about a scan.

use bergsql_datafile::reserved;
use bergsql_datafile::value::{self, Order};
use bergsql_table::LiveFile;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::scalar::ScalarValue;
use iceberg::spec::NestedFieldRef;

/// Bounds only sharpen estimates, which is not worth more look-ups than this.
const MAX_BOUND_LOOKUPS: usize = 1_000_000;

/// The row count is exact if the scan `reads_every_row` of its files, so `count(*)` reads no file.
pub(super) fn estimate(
    files: &[LiveFile],
    fields: &[NestedFieldRef],
    table_columns: usize,
    reads_every_row: bool,
) -> Statistics {
    let rows = files.iter().map(|file| file.rows() as usize).sum();
    let bytes: usize = files.iter().map(|file| file.size() as usize).sum();
    let affordable = files.len() * fields.len() * table_columns <= MAX_BOUND_LOOKUPS;
    let column = |field| {
        Some(field)
            .filter(|field: &&NestedFieldRef| affordable && field.id < reserved::LAST_UPDATED)
            .and_then(|field| bounds(files, field))
            .unwrap_or_default()
    };
    Statistics {
        num_rows: if reads_every_row { Precision::Exact(rows) } else { Precision::Inexact(rows) },
        total_byte_size: Precision::Inexact(bytes / table_columns.max(1) * fields.len()),
        column_statistics: fields.iter().map(column).collect(),
    }
}

/// Always inexact: a writer's bounds need not be values of the file, and DataFusion answers
/// `min` and `max` from exact ones.
fn bounds(files: &[LiveFile], field: &NestedFieldRef) -> Option<ColumnStatistics> {
    let kind = field.field_type.as_primitive_type().filter(|kind| Order::of(kind) != Order::Bytes)?;
    let order = Order::of(kind);
    let with_values = files.iter().map(|file| file.facts(field.id, kind)).filter(|facts| !facts.only_nulls);
    let (lower, upper): (Vec<_>, Vec<_>) =
        with_values.map(|facts| facts.lower.zip(facts.upper)).collect::<Option<_>>()?;
    let scalar = |bound: &Vec<u8>| {
        let array = value::to_array(kind, std::iter::once(Some(&bound[..])));
        ScalarValue::try_from_array(&array, 0).ok().filter(|scalar| !scalar.is_null()).map(Precision::Inexact)
    };
    let min = lower.iter().min_by(|a, b| order.compare(a, b))?;
    let max = upper.iter().max_by(|a, b| order.compare(a, b))?;
    // DataFusion overflows when it counts the values in a range as wide as BIGINT.
    if value::integer(min) == Some(i64::MIN) && value::integer(max) == Some(i64::MAX) {
        return None;
    }
    Some(ColumnStatistics::new_unknown().with_min_value(scalar(min)?).with_max_value(scalar(max)?))
}
