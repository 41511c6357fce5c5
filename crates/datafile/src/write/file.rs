//! Puts row groups into one Parquet file and works out what its manifest entry will say.

use std::io;
use std::sync::Arc;

use bergsql_storage::{Location, Upload};
use iceberg::spec::PrimitiveType;
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;
use serde::{Deserialize, Serialize};

use crate::chunk::{RowGroup, Summary};
use crate::format::{Format, Leaf, MetricsMode};
use crate::read::{Source, to_iceberg};
use crate::value::{self, Order, Value};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WrittenFile {
    pub location: Location,
    pub size: u64,
    pub rows: u64,
    pub split_offsets: Vec<i64>,
    pub columns: Vec<ColumnMetrics>,
}

/// What is `None` is unknown, or not wanted by the table's metrics mode.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnMetrics {
    pub field_id: i32,
    pub size: u64,
    pub values: Option<u64>,
    pub nulls: Option<u64>,
    pub nans: Option<u64>,
    pub lower: Option<Value>,
    pub upper: Option<Value>,
}

/// Its calls block.
pub(super) struct OpenFile {
    pub location: Location,
    format: Arc<Format>,
    writer: SerializedFileWriter<Box<dyn Upload>>,
    summaries: Vec<Summary>,
    pub footer_bytes: u64,
}

impl OpenFile {
    pub fn new(
        format: Arc<Format>,
        location: Location,
        upload: Box<dyn Upload>,
    ) -> Result<Self, ParquetError> {
        let writer =
            SerializedFileWriter::new(upload, format.parquet.root_schema_ptr(), format.properties.clone())?;
        let summaries = vec![Summary::default(); format.leaves.len()];
        Ok(Self { location, footer_bytes: 64 * summaries.len() as u64, format, writer, summaries })
    }

    pub fn bytes(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    pub fn append(&mut self, row_group: RowGroup) -> io::Result<()> {
        self.footer_bytes += row_group.footer_bytes();
        let mut writer = self.writer.next_row_group()?;
        for ((mut chunk, summary), leaf) in
            row_group.chunks.into_iter().zip(&mut self.summaries).zip(&self.format.leaves)
        {
            summary.absorb(leaf.order(), &chunk.summary);
            if !leaf.has_statistics {
                chunk.drop_statistics()?;
            }
            chunk.append_to(&mut writer)?;
        }
        if writer.close()?.num_rows() as u64 != row_group.rows {
            return Err(io::Error::other("a row group does not hold the rows that went into it"));
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<WrittenFile> {
        let footer = self.writer.finish()?;
        self.writer.inner_mut().finish()?;
        let (groups, rows) = (footer.row_groups(), footer.file_metadata().num_rows() as u64);
        let size = self.bytes();
        let leaves = self.format.leaves.iter().zip(self.summaries).enumerate();
        let columns = leaves.filter(|(_, (leaf, _))| leaf.metrics != MetricsMode::None).map(
            |(index, (leaf, summary))| {
                let size = groups.iter().map(|group| group.column(index).compressed_size() as u64).sum();
                let convert = |bound| to_iceberg(bound, leaf.descriptor.physical_type(), &leaf.kind);
                let bounds = summary.bounds.map(|(min, max)| (convert(min), convert(max)));
                metrics(leaf, Summary { bounds, ..summary }, size, rows)
            },
        );
        Ok(WrittenFile {
            location: self.location,
            size,
            rows,
            split_offsets: groups.iter().filter_map(|group| group.file_offset()).collect(),
            columns: columns.collect(),
        })
    }
}

impl WrittenFile {
    /// A file that something else wrote, with the metrics that its footer can be trusted for.
    pub fn describe(source: &Source, format: &Format) -> Self {
        let input = source.input();
        let of_leaf = |leaf: &Leaf| {
            let (mut summary, order) = (Summary { nans: None, ..Summary::default() }, Order::of(&leaf.kind));
            for statistics in source.statistics(leaf.id, &leaf.kind) {
                // A footer's float bounds leave out NaNs that it does not count.
                let bounds = statistics.bounds.filter(|_| order != Order::Float);
                summary.absorb(order, &Summary { nulls: statistics.nulls?, nans: None, bounds });
            }
            Some(metrics(leaf, summary, source.bytes_of(leaf.id), input.rows))
        };
        let columns = format
            .leaves
            .iter()
            .filter(|leaf| leaf.metrics != MetricsMode::None)
            .filter_map(of_leaf)
            .collect();
        Self {
            location: input.location.clone(),
            size: input.size,
            rows: input.rows,
            split_offsets: source.split_offsets(),
            columns,
        }
    }
}

/// The bounds of `summary` are Iceberg values.
fn metrics(leaf: &Leaf, summary: Summary, size: u64, rows: u64) -> ColumnMetrics {
    let mut metrics = ColumnMetrics { field_id: leaf.id, size, ..Default::default() };
    // Inside a list or map Parquet counts an empty one as a null, so its figures would mislead.
    if leaf.is_repeated() {
        return metrics;
    }
    (metrics.values, metrics.nulls) = (Some(rows), Some(summary.nulls));
    metrics.nans = summary.nans.filter(|_| leaf.order() == Order::Float);
    if let (MetricsMode::Bounds(length), Some((min, max))) = (leaf.metrics, summary.bounds) {
        (metrics.lower, metrics.upper) = match leaf.kind {
            PrimitiveType::String | PrimitiveType::Binary => {
                let text = leaf.kind == PrimitiveType::String;
                (value::shorten_lower(&min, length, text), value::shorten_upper(&max, length, text))
            }
            PrimitiveType::Uuid if !value::is_uuid_range(&min, &max) => (None, None),
            _ => (value::canonical(&leaf.kind, &min), value::canonical(&leaf.kind, &max)),
        };
    }
    metrics
}
