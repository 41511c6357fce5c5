//! Holds a written file to what the parquet crate's own decoder finds in it.

use arrow::array::*;
use arrow::compute::{concat_batches, filter};
use arrow::row::{RowConverter, SortField};
use bergsql_datafile::value::{self, Order, Value};
use bergsql_datafile::write::WrittenFile;
use bytes::Bytes;
use iceberg::spec::{PrimitiveType, Schema};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Encoding, PageType};
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};

/// With the offset index loaded, the decoder finds the pages through it.
pub fn open(content: Bytes) -> ParquetRecordBatchReaderBuilder<Bytes> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_encoding_stats_as_mask(false);
    ParquetRecordBatchReaderBuilder::try_new_with_options(
        content,
        options.with_page_index_policy(PageIndexPolicy::Optional),
    )
    .unwrap()
}

pub fn decode(content: Bytes) -> RecordBatch {
    let reader = open(content);
    let schema = reader.schema().clone();
    concat_batches(&schema, &reader.build().unwrap().map(Result::unwrap).collect::<Vec<_>>()).unwrap()
}

/// The rows as bytes that are equal only if every bit of every value is, in a fixed order.
pub fn row_multiset(files: impl Iterator<Item = Bytes>) -> Vec<Vec<u8>> {
    let mut all = rows(files);
    all.sort();
    all
}

/// In the order of the files.
pub fn rows(files: impl Iterator<Item = Bytes>) -> Vec<Vec<u8>> {
    // The row format has no maps, and a map is a list of pairs.
    let comparable = |column: &ArrayRef| match column.as_map_opt().cloned().map(MapArray::into_parts) {
        Some((entry, offsets, entries, nulls, _)) => {
            std::sync::Arc::new(ListArray::new(entry, offsets, std::sync::Arc::new(entries), nulls))
        }
        None => column.clone(),
    };
    let mut all = Vec::new();
    for batch in files.map(decode) {
        let columns: Vec<ArrayRef> = batch.columns().iter().map(comparable).collect();
        let converter = RowConverter::new(
            columns.iter().map(|column| SortField::new(column.data_type().clone())).collect(),
        )
        .unwrap();
        all.extend(converter.convert_columns(&columns).unwrap().iter().map(|row| row.as_ref().to_vec()));
    }
    all
}

/// The least and the greatest value that is neither null nor NaN, and the number of NaNs.
fn survey(column: &ArrayRef, order: Order) -> (Option<(Value, Value)>, u64) {
    let present = filter(column, &arrow::compute::is_not_null(column).unwrap()).unwrap();
    let values = (0..present.len()).map(|row| value::from_array(&present, row).unwrap());
    let (nans, mut numbers): (Vec<_>, Vec<_>) = values.partition(|value| order.is_nan(value));
    numbers.sort_by(|a, b| order.compare(a, b));
    (numbers.first().cloned().zip(numbers.last().cloned()), nans.len() as u64)
}

/// Equal, but for the sign of a zero, which footers do not keep.
fn same(order: Order, a: &[u8], b: &[u8]) -> bool {
    a == b || (order == Order::Float && value::float(a) == value::float(b))
}

pub fn check_file(schema: &Schema, file: &WrittenFile, content: Bytes) {
    assert_eq!(file.size, content.len() as u64);
    let (rows, reader) = (decode(content.clone()), open(content.clone()));
    let footer = reader.metadata();
    assert_eq!(file.rows, rows.num_rows() as u64);
    let starts: Vec<i64> =
        footer.row_groups().iter().map(|group| group.column(0).byte_range().0 as i64).collect();
    assert_eq!(file.split_offsets, starts);
    for (field, column) in schema.as_struct().fields().iter().zip(rows.columns()) {
        let Some(kind) = field.field_type.as_primitive_type() else { continue };
        let (order, name) = (Order::of(kind), &field.name);
        let metrics = file.columns.iter().find(|metrics| metrics.field_id == field.id).unwrap();
        let (bounds, nans) = survey(column, order);
        assert_eq!(
            (metrics.values, metrics.nulls),
            (Some(file.rows), Some(column.null_count() as u64)),
            "{name}"
        );
        assert_eq!(metrics.nans, (order == Order::Float).then_some(nans), "{name}");
        match (bounds, &metrics.lower, &metrics.upper) {
            (None, None, None) => {}
            (Some((min, max)), None, None) if *kind == PrimitiveType::Uuid => {
                assert!(!value::is_uuid_range(&min, &max))
            }
            (Some((min, max)), Some(lower), upper)
                if column.data_type().is_string() || column.as_binary_opt::<i32>().is_some() =>
            {
                assert!(min.starts_with(lower) && upper.as_ref().is_none_or(|upper| *upper >= max), "{name}");
            }
            (Some((min, max)), Some(lower), Some(upper)) => {
                assert!(same(order, &min, lower) && same(order, &max, upper), "{name}")
            }
            other => panic!("{name}: {other:?}"),
        }
        check_indexes(&reader, name, column, order);
    }
    check_encoding_counts(&reader, content);
}

/// The statistics of each row group and page must hold for the rows that the offset index puts there.
fn check_indexes(
    reader: &ParquetRecordBatchReaderBuilder<Bytes>,
    name: &str,
    column: &ArrayRef,
    order: Order,
) {
    let footer = reader.metadata();
    let statistics = StatisticsConverter::try_new(name, reader.schema(), reader.parquet_schema()).unwrap();
    let leaf = statistics.parquet_column_index().unwrap();
    let check = |rows: ArrayRef, mins: &ArrayRef, maxes: &ArrayRef, nulls: &UInt64Array, at: usize| {
        assert_eq!(nulls.value(at), rows.null_count() as u64, "{name}");
        let (bounds, nans) = survey(&rows, order);
        match (bounds, value::from_array(mins, at).zip(value::from_array(maxes, at))) {
            (Some((min, max)), Some((lower, upper))) => {
                assert!(order.compare(&lower, &min).is_le() && order.compare(&upper, &max).is_ge(), "{name}");
            }
            (Some((min, max)), None) => {
                assert!(nans > 0 || (min.len() == 16 && !value::is_uuid_range(&min, &max)), "{name}")
            }
            (None, stated) => assert!(stated.is_none(), "{name}"),
        }
    };
    let mut first_row = 0;
    for (index, group) in footer.row_groups().iter().enumerate() {
        let rows = column.slice(first_row, group.num_rows() as usize);
        first_row += rows.len();
        let (mins, maxes) =
            (statistics.row_group_mins([group]).unwrap(), statistics.row_group_maxes([group]).unwrap());
        check(rows.clone(), &mins, &maxes, &statistics.row_group_null_counts([group]).unwrap(), 0);
        let offsets = footer.offset_index().unwrap();
        let Some(pages) =
            footer.column_index().filter(|pages| pages[index][leaf] != ColumnIndexMetaData::NONE)
        else {
            continue;
        };
        let mins = statistics.data_page_mins(pages, offsets, &[index]).unwrap();
        let maxes = statistics.data_page_maxes(pages, offsets, &[index]).unwrap();
        let nulls = statistics.data_page_null_counts(pages, offsets, &[index]).unwrap();
        let starts = offsets[index][leaf].page_locations().iter().map(|page| page.first_row_index as usize);
        for (page, range) in starts.chain([rows.len()]).collect::<Vec<_>>().windows(2).enumerate() {
            check(rows.slice(range[0], range[1] - range[0]), &mins, &maxes, &nulls, page);
        }
    }
}

fn check_encoding_counts(reader: &ParquetRecordBatchReaderBuilder<Bytes>, content: Bytes) {
    let file = SerializedFileReader::new(content).unwrap();
    for (index, group) in reader.metadata().row_groups().iter().enumerate() {
        for (leaf, chunk) in group.columns().iter().enumerate() {
            let pages =
                file.get_row_group(index).unwrap().get_column_page_reader(leaf).unwrap().map(Result::unwrap);
            let mut found: Vec<(PageType, Encoding)> =
                pages.map(|page| (page.page_type(), page.encoding())).collect();
            let counts = chunk.page_encoding_stats().unwrap().iter();
            let mut stated: Vec<_> = counts
                .flat_map(|pages| vec![(pages.page_type, pages.encoding); pages.count as usize])
                .collect();
            found.sort();
            stated.sort();
            assert_eq!(found, stated, "{}", chunk.column_path());
            assert!(
                found
                    .iter()
                    .all(|(_, encoding)| matches!(encoding, Encoding::PLAIN | Encoding::RLE_DICTIONARY))
            );
        }
    }
}
