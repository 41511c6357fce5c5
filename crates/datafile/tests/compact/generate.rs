//! Random tables, and their files as other writers would store them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Int64Type};
use bergsql_datafile::value;
use iceberg::spec::*;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use rand::prelude::*;

pub fn primitives() -> Vec<PrimitiveType> {
    use PrimitiveType::*;
    let decimal = |precision| Decimal { precision, scale: 2 };
    let plain = [
        Boolean,
        Int,
        Long,
        Float,
        Double,
        Date,
        Time,
        Timestamp,
        Timestamptz,
        String,
        Uuid,
        Binary,
        Fixed(3),
    ];
    plain.into_iter().chain([decimal(9), decimal(18), decimal(30)]).collect()
}

/// Every primitive as a required and as an optional column, and then nested columns.
pub fn every_type() -> Vec<NestedField> {
    let primitive = |kind| Type::Primitive(kind);
    let list = |id, element| Type::List(ListType::new(NestedField::list_element(id, element, false).into()));
    let point = vec![
        NestedField::required(101, "x", primitive(PrimitiveType::Double)).into(),
        NestedField::optional(102, "label", primitive(PrimitiveType::String)).into(),
    ];
    let nested = [
        Type::Struct(StructType::new(point)),
        list(103, list(104, primitive(PrimitiveType::Long))),
        Type::Map(MapType::optional(
            105,
            primitive(PrimitiveType::String),
            106,
            primitive(PrimitiveType::Float),
        )),
    ];
    let flat =
        primitives().into_iter().flat_map(|kind| [(primitive(kind.clone()), true), (primitive(kind), false)]);
    let all = flat.chain(nested.map(|kind| (kind, false))).zip(1..);
    all.map(|((kind, required), id)| NestedField::new(id, format!("c{id}"), kind, required)).collect()
}

pub fn table(columns: Vec<NestedField>, properties: &[(&str, &str)]) -> TableMetadata {
    let schema = Schema::builder().with_fields(columns.into_iter().map(Arc::new)).build().unwrap();
    let properties: HashMap<_, _> =
        properties.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    let (spec, order) = (PartitionSpec::unpartition_spec(), SortOrder::unsorted_order());
    TableMetadataBuilder::new(schema, spec, order, "/t".into(), FormatVersion::V2, properties)
        .unwrap()
        .build()
        .unwrap()
        .metadata
}

pub fn batch(schema: &Schema, rows: usize, random: &mut StdRng) -> RecordBatch {
    let arrow = Arc::new(iceberg::arrow::schema_to_arrow_schema(schema).unwrap());
    let fields = schema.as_struct().fields().iter().zip(arrow.fields());
    let columns = fields.map(|(field, arrow)| array(field, arrow, rows, random)).collect();
    RecordBatch::try_new(arrow, columns).unwrap()
}

fn array(field: &NestedField, arrow: &Field, rows: usize, random: &mut StdRng) -> ArrayRef {
    let null_share = if field.required { 0.0 } else { *[0.0, 0.1, 0.9, 1.0].choose(random).unwrap() };
    let valid: Vec<bool> = (0..rows).map(|_| !random.random_bool(null_share)).collect();
    let nulls = Some(NullBuffer::from(valid.clone()));
    let offsets = OffsetBuffer::<i32>::from_lengths(
        valid.iter().map(|&valid| if valid { random.random_range(0..4) } else { 0 }),
    );
    let items = *offsets.last().unwrap() as usize;
    match (&*field.field_type, arrow.data_type()) {
        (Type::Struct(inner), DataType::Struct(fields)) => {
            let columns =
                inner.fields().iter().zip(fields).map(|(field, arrow)| array(field, arrow, rows, random));
            Arc::new(StructArray::new(fields.clone(), columns.collect(), nulls))
        }
        (Type::List(list), DataType::List(item)) => Arc::new(ListArray::new(
            item.clone(),
            offsets,
            array(&list.element_field, item, items, random),
            nulls,
        )),
        (Type::Map(map), DataType::Map(entry, _)) => {
            let DataType::Struct(pair) = entry.data_type() else { unreachable!() };
            let columns = vec![
                array(&map.key_field, &pair[0], items, random),
                array(&map.value_field, &pair[1], items, random),
            ];
            Arc::new(MapArray::new(
                entry.clone(),
                offsets,
                StructArray::new(pair.clone(), columns, None),
                nulls,
                false,
            ))
        }
        (Type::Primitive(kind), target) => {
            let distinct = *[1, 7, 300, u64::MAX].choose(random).unwrap();
            let values: Vec<_> = valid
                .iter()
                .map(|&valid| valid.then(|| sample(kind, random.random_range(0..distinct))))
                .collect();
            let kind = if *kind == PrimitiveType::Uuid { &PrimitiveType::Fixed(16) } else { kind };
            arrow::compute::cast(&value::to_array(kind, values.iter().map(Option::as_deref)), target).unwrap()
        }
        other => unreachable!("{other:?}"),
    }
}

/// The `seed`th value of a type. The first few are its awkward ones.
fn sample(kind: &PrimitiveType, seed: u64) -> Vec<u8> {
    let mut random = SmallRng::seed_from_u64(seed);
    let awkward = [0.0, -0.0, f64::INFINITY, 1.5, f64::NEG_INFINITY, f64::NAN, -f64::NAN];
    let float = awkward.get(seed as usize).copied().unwrap_or(random.random_range(-1e9..1e9));
    let bytes = |length: usize, random: &mut SmallRng| {
        (0..length).map(|_| *[0, 1, 127, 128, 255].choose(random).unwrap()).collect()
    };
    match kind {
        PrimitiveType::Boolean => vec![(seed % 2) as u8],
        PrimitiveType::Int | PrimitiveType::Date => random.random::<i32>().to_le_bytes().into(),
        PrimitiveType::Float | PrimitiveType::Double => float.to_le_bytes().into(),
        PrimitiveType::Decimal { precision, .. } => {
            value::from_decimal(random.random_range(1 - 10i128.pow(*precision)..10i128.pow(*precision)))
        }
        PrimitiveType::String => {
            let length = *[0, 1, 9, 20, 90].choose(&mut random).unwrap();
            (0..length)
                .map(|_| *['a', 'b', 'é', '\u{10FFFF}'].choose(&mut random).unwrap())
                .collect::<String>()
                .into()
        }
        PrimitiveType::Binary => bytes(random.random_range(0..80), &mut random),
        PrimitiveType::Uuid => bytes(16, &mut random),
        PrimitiveType::Fixed(length) => bytes(*length as usize, &mut random),
        _ => random.random::<i64>().to_le_bytes().into(),
    }
}

/// Only encodings that page merge takes: dictionary, plain, and in V2 pages run-length booleans.
pub fn any_writer(schema: &Schema, random: &mut StdRng) -> WriterPropertiesBuilder {
    let zstd = Compression::ZSTD(Default::default());
    let codecs = [
        zstd,
        zstd,
        zstd,
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::LZ4_RAW,
        Compression::UNCOMPRESSED,
    ];
    let mut builder = WriterProperties::builder()
        .set_writer_version(*[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(random).unwrap())
        .set_compression(*codecs.choose(random).unwrap())
        .set_encoding(Encoding::PLAIN)
        .set_dictionary_enabled(random.random_bool(0.7))
        .set_dictionary_page_size_limit(*[200, 1 << 20].choose(random).unwrap())
        .set_data_page_row_count_limit(*[50, 1000].choose(random).unwrap())
        .set_write_batch_size(50)
        .set_write_page_header_statistics(random.random())
        .set_statistics_enabled(
            *[EnabledStatistics::None, EnabledStatistics::Chunk, EnabledStatistics::Page]
                .choose(random)
                .unwrap(),
        )
        .set_max_row_group_row_count(Some(*[170, 10_000].choose(random).unwrap()));
    for field in schema
        .as_struct()
        .fields()
        .iter()
        .filter(|field| *field.field_type == Type::Primitive(PrimitiveType::Boolean))
    {
        builder = builder.set_column_encoding(
            field.name.as_str().into(),
            *[Encoding::PLAIN, Encoding::RLE].choose(random).unwrap(),
        );
    }
    builder
}

pub fn parquet(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

/// A batch of `schema`, whose columns are all BIGINT and hold `values`.
pub fn longs(schema: &Schema, values: impl Iterator<Item = impl Into<Option<i64>>>) -> RecordBatch {
    let arrow = Arc::new(iceberg::arrow::schema_to_arrow_schema(schema).unwrap());
    let column: ArrayRef = Arc::new(values.map(Into::into).collect::<PrimitiveArray<Int64Type>>());
    RecordBatch::try_new(arrow.clone(), vec![column; arrow.fields().len()]).unwrap()
}
