//! How a table wants its files written: its schema and `write.*` properties, resolved once.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use iceberg::spec::{NestedFieldRef, PrimitiveType, Schema, SortOrder};
use parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use parquet::basic::{BrotliLevel, Compression, GzipLevel, Type as Physical, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor};
use serde::{Deserialize, Serialize};

use crate::property::Properties;
use crate::schema::{Form, arrow_field, parquet_schema};
use crate::value::Order;
use crate::{Error, Result};

const ROW_GROUP_BYTES: u64 = 128 << 20;
/// Engines hand out work by row group, so one of many million rows would idle their other cores.
const ROW_GROUP_ROWS: u64 = 1 << 20;
const PAGE_BYTES: usize = 1 << 20;
/// Java stops at 20,000, and DuckDB scans such pages an eighth slower.
const PAGE_ROWS: usize = 1 << 17;
const DICTIONARY_BYTES: usize = 2 << 20;
const ZSTD_LEVEL: i32 = 3;
const COLUMNS_WITH_METRICS: u64 = 100;
const DEFAULT_METRICS: MetricsMode = MetricsMode::Bounds(16);

/// The file sizes that need no rewriting, and the one to aim for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SizeRange {
    pub min: u64,
    pub target: u64,
    pub max: u64,
}

impl SizeRange {
    pub fn around(target: u64) -> Self {
        Self { min: (target as f64 * 0.75) as u64, target, max: (target as f64 * 1.8).ceil() as u64 }
    }
}

/// What manifests record about a column.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum MetricsMode {
    None,
    Counts,
    /// Counts, and bounds cut to this length.
    Bounds(usize),
}

impl MetricsMode {
    pub const FULL: Self = Self::Bounds(usize::MAX);

    fn read(properties: Properties, key: &str) -> Result<Option<Self>> {
        properties.parse(key, "none, counts, truncate(n) or full", |text| match text {
            "none" => Some(Self::None),
            "counts" => Some(Self::Counts),
            "full" => Some(Self::FULL),
            _ => {
                let length = text.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok()?;
                (length > 0).then_some(Self::Bounds(length))
            }
        })
    }
}

/// A primitive field, which Parquet stores as one column.
#[derive(Debug, Clone)]
pub(crate) struct Leaf {
    pub id: i32,
    pub kind: PrimitiveType,
    pub descriptor: ColumnDescPtr,
    pub metrics: MetricsMode,
    /// Whether footers and page indexes say anything of its values.
    pub has_statistics: bool,
}

impl Leaf {
    /// The order of the values as Parquet stores them.
    pub fn order(&self) -> Order {
        match self.descriptor.physical_type() {
            Physical::INT32 | Physical::INT64 => Order::Integer,
            _ => Order::of(&self.kind),
        }
    }

    pub fn is_repeated(&self) -> bool {
        self.descriptor.max_rep_level() > 0
    }
}

/// A top-level field and the leaves below it.
#[derive(Debug)]
pub(crate) struct Column {
    pub field: NestedFieldRef,
    pub leaves: Range<usize>,
}

#[derive(Debug)]
pub struct Format {
    pub sizes: SizeRange,
    pub(crate) columns: Vec<Column>,
    pub(crate) leaves: Vec<Leaf>,
    pub(crate) parquet: SchemaDescriptor,
    pub(crate) arrow: SchemaRef,
    pub(crate) properties: WriterPropertiesPtr,
    pub(crate) encoders: ArrowRowGroupWriterFactory,
    /// What new row groups aim for.
    pub(crate) row_group_bytes: u64,
    pub(crate) row_group_rows: u64,
    /// Whether the table states the row limit itself. Our default does not hold against copying.
    row_limit_is_stated: bool,
}

impl Format {
    pub fn new(schema: &Schema, order: &SortOrder, stated: Properties, sizes: SizeRange) -> Result<Self> {
        let parquet = SchemaDescriptor::new(parquet_schema(schema)?);
        let leaves = leaves(schema, order, stated, &parquet)?;
        let properties = Arc::new(writer_properties(schema, &leaves, stated)?);

        let fields = schema.as_struct().fields();
        let mut columns: Vec<Column> = Vec::new();
        for leaf in 0..leaves.len() {
            let root = parquet.get_column_root_idx(leaf);
            match columns.get_mut(root) {
                Some(column) => column.leaves.end += 1,
                None => columns.push(Column { field: fields[root].clone(), leaves: leaf..leaf + 1 }),
            }
        }
        let arrow = fields.iter().map(|field| arrow_field(&field.name, field, Form::Storage));
        let arrow = Arc::new(ArrowSchema::new(arrow.collect::<Vec<_>>()));
        let model =
            SerializedFileWriter::new(std::io::sink(), parquet.root_schema_ptr(), properties.clone())?;

        // Files are cut between row groups, so these must be small enough to hit the size range.
        let fine_enough = (sizes.target / 4).min(sizes.max.saturating_sub(sizes.min) / 3).max(1);
        let stated_rows = stated.positive("write.parquet.row-group-limit")?;
        Ok(Self {
            sizes,
            encoders: ArrowRowGroupWriterFactory::new(&model, arrow.clone()),
            row_group_bytes: stated
                .positive("write.parquet.row-group-size-bytes")?
                .unwrap_or(ROW_GROUP_BYTES)
                .min(fine_enough),
            row_group_rows: stated_rows.unwrap_or(ROW_GROUP_ROWS),
            row_limit_is_stated: stated_rows.is_some(),
            columns,
            leaves,
            parquet,
            arrow,
            properties,
        })
    }

    /// The top-level fields that a file has.
    pub fn fields(&self) -> Vec<NestedFieldRef> {
        self.columns.iter().map(|column| column.field.clone()).collect()
    }

    /// Whether a row group must be split. Writers overshoot their aim, so there is some slack.
    pub fn is_oversized(&self, rows: u64, bytes: u64) -> bool {
        rows > 1
            && (bytes / 2 > self.row_group_bytes || (self.row_limit_is_stated && rows > self.row_group_rows))
    }

    /// Whether a row group already scans and compresses about as well as a merged one would.
    pub fn is_worth_copying(&self, rows: u64, bytes: u64) -> bool {
        let large = rows >= 200_000 && bytes >= 4 << 20;
        let half_full = rows >= self.row_group_rows.div_ceil(2) || bytes >= self.row_group_bytes.div_ceil(2);
        (large || half_full) && !self.is_oversized(rows, bytes)
    }

    pub(crate) fn codec(&self, leaf: &Leaf) -> Compression {
        self.properties.compression(leaf.descriptor.path())
    }

    pub(crate) fn wants_bloom_filter(&self, leaf: &Leaf) -> bool {
        self.properties.bloom_filter_properties(leaf.descriptor.path()).is_some()
    }
}

fn leaves(
    schema: &Schema,
    order: &SortOrder,
    stated: Properties,
    parquet: &SchemaDescriptor,
) -> Result<Vec<Leaf>> {
    let default = MetricsMode::read(stated, "write.metadata.metrics.default")?;
    let inferred = stated.whole("write.metadata.metrics.max-inferred-column-defaults")?;
    let sort_fields = &order.fields;
    let leaf = |(index, descriptor): (usize, &ColumnDescPtr)| {
        let id = descriptor.self_type().get_basic_info().id();
        let kind = schema.field_by_id(id).and_then(|field| field.field_type.as_primitive_type());
        let (Some(kind), Some(name)) = (kind, schema.name_by_field_id(id)) else {
            return Err(Error::Unsupported(format!("field id {id} is used twice in the table's schema")));
        };
        let among_first =
            (parquet.get_column_root_idx(index) as u64) < inferred.unwrap_or(COLUMNS_WITH_METRICS);
        let sorted =
            sort_fields.iter().any(|field| field.source_id == id && field.transform.preserves_order());
        let implied = match default {
            Some(bounds @ MetricsMode::Bounds(_)) => bounds,
            _ if sorted => DEFAULT_METRICS,
            Some(mode) => mode,
            None if among_first => DEFAULT_METRICS,
            None => MetricsMode::None,
        };
        let metrics = MetricsMode::read(stated, &format!("write.metadata.metrics.column.{name}"))?;
        let has_statistics =
            stated.flag(&format!("write.parquet.stats-enabled.column.{name}"))?.unwrap_or(true);
        let metrics = if has_statistics { metrics.unwrap_or(implied) } else { MetricsMode::None };
        Ok(Leaf { id, kind: kind.clone(), descriptor: descriptor.clone(), metrics, has_statistics })
    };
    parquet.columns().iter().enumerate().map(leaf).collect()
}

fn writer_properties(schema: &Schema, leaves: &[Leaf], stated: Properties) -> Result<WriterProperties> {
    let page_rows = stated.positive("write.parquet.page-row-limit")?.unwrap_or(PAGE_ROWS);
    let mut builder = WriterProperties::builder()
        .set_created_by(concat!("bergsql version ", env!("CARGO_PKG_VERSION")).into())
        .set_compression(compression(stated)?)
        .set_data_page_size_limit(stated.positive("write.parquet.page-size-bytes")?.unwrap_or(PAGE_BYTES))
        .set_data_page_row_count_limit(page_rows)
        // The encoder looks at its limits only between batches.
        .set_write_batch_size(page_rows.min(1000))
        .set_dictionary_page_size_limit(
            stated.positive("write.parquet.dict-size-bytes")?.unwrap_or(DICTIONARY_BYTES),
        )
        // Manifests need the whole values; the footer's copies are shortened afterwards.
        .set_statistics_truncate_length(None);
    for leaf in leaves {
        builder = bloom_filter(builder, leaf, schema.name_by_field_id(leaf.id).unwrap_or_default(), stated)?;
    }
    Ok(builder.build())
}

fn bloom_filter(
    builder: WriterPropertiesBuilder,
    leaf: &Leaf,
    name: &str,
    stated: Properties,
) -> Result<WriterPropertiesBuilder> {
    if stated.flag(&format!("write.parquet.bloom-filter-enabled.column.{name}"))? != Some(true) {
        return Ok(builder);
    }
    let key = format!("write.parquet.bloom-filter-fpp.column.{name}");
    let chance = |text: &str| text.parse().ok().filter(|chance| *chance > 0.0 && *chance < 1.0);
    let false_positives: f64 = stated.parse(&key, "a number between 0 and 1", chance)?.unwrap_or(0.01);
    // The library sizes a filter by its number of values, so turn the byte limit into one.
    let max_bytes: u64 = stated.positive("write.parquet.bloom-filter-max-bytes")?.unwrap_or(1 << 20);
    let values = (max_bytes as f64 * -(1.0 - false_positives.powf(1.0 / 8.0)).ln()) as u64;
    let stated_values = stated.positive(&format!("write.parquet.bloom-filter-ndv.column.{name}"))?;
    let (path, values) = (leaf.descriptor.path(), values.min(stated_values.unwrap_or(values)));
    let builder = builder.set_column_bloom_filter_fpp(path.clone(), false_positives);
    Ok(builder.set_column_bloom_filter_ndv(path.clone(), values.max(1)))
}

fn compression(stated: Properties) -> Result<Compression> {
    let codecs = "zstd, snappy, gzip, lz4, brotli or uncompressed";
    let codec = stated.parse("write.parquet.compression-codec", codecs, |name| match name {
        "zstd" => Some(Compression::ZSTD(ZstdLevel::default())),
        "snappy" => Some(Compression::SNAPPY),
        "gzip" => Some(Compression::GZIP(GzipLevel::default())),
        "lz4" | "lz4_raw" => Some(Compression::LZ4_RAW),
        "brotli" => Some(Compression::BROTLI(BrotliLevel::default())),
        "uncompressed" | "none" => Some(Compression::UNCOMPRESSED),
        _ => None,
    })?;
    let codec = match codec {
        None | Some(Compression::ZSTD(_)) => Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?),
        Some(other) => other,
    };
    let levelled = stated.parse(
        "write.parquet.compression-level",
        "a level that the codec has",
        |level| match codec {
            Compression::ZSTD(_) => ZstdLevel::try_new(level.parse().ok()?).ok().map(Compression::ZSTD),
            Compression::GZIP(_) => GzipLevel::try_new(level.parse().ok()?).ok().map(Compression::GZIP),
            Compression::BROTLI(_) => BrotliLevel::try_new(level.parse().ok()?).ok().map(Compression::BROTLI),
            _ => Some(codec),
        },
    )?;
    Ok(levelled.unwrap_or(codec))
}
