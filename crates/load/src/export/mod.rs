//! Arrow batches come in; the bytes of a CSV, JSON Lines or Parquet file go out.

pub mod json;

use std::io::{self, Write};

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray, StructArray};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use crate::{Format, Header, Options};

const ROW_GROUP_BYTES: usize = 128 << 20;

/// Nested values become JSON. A null stays a null.
pub fn to_text(column: &ArrayRef) -> Result<StringArray, ArrowError> {
    if column.data_type().is_nested() {
        return json::to_strings(column);
    }
    let (formatter, nulls) =
        (ArrayFormatter::try_new(column, &FormatOptions::new())?, column.logical_nulls());
    let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    (0..column.len())
        .map(|row| is_valid(row).then(|| formatter.value(row).try_to_string()).transpose())
        .collect()
}

pub fn json_lines(batch: &RecordBatch) -> Result<String, ArrowError> {
    Ok(json::to_strings(&StructArray::from(batch.clone()))?
        .iter()
        .flatten()
        .flat_map(|object| [object, "\n"])
        .collect())
}

/// Arrow's CSV writer prints a null and an empty string alike. Here, as in Postgres, the string is quoted.
pub fn csv(batch: &RecordBatch, delimiter: char, with_header: bool) -> Result<String, ArrowError> {
    let (columns, mut text) =
        (batch.columns().iter().map(to_text).try_collect::<_, Vec<_>, _>()?, String::new());
    if with_header {
        csv_line(
            &mut text,
            delimiter,
            batch.schema_ref().fields().iter().map(|field| Some(field.name().as_str())),
        );
    }
    for row in 0..batch.num_rows() {
        csv_line(
            &mut text,
            delimiter,
            columns.iter().map(|column| column.is_valid(row).then(|| column.value(row))),
        );
    }
    Ok(text)
}

fn csv_line<'a>(text: &mut String, delimiter: char, cells: impl Iterator<Item = Option<&'a str>>) {
    for (index, cell) in cells.enumerate() {
        text.extend((index > 0).then_some(delimiter));
        match cell {
            Some(cell) if cell.is_empty() || cell.contains([delimiter, '"', '\n', '\r']) => {
                text.extend(["\"", &cell.replace('"', "\"\""), "\""])
            }
            cell => text.push_str(cell.unwrap_or_default()),
        }
    }
    text.push('\n');
}

/// Writes one file. Its calls block.
pub enum Writer<W: Write + Send> {
    Text { out: W, name: String, format: Format, delimiter: char },
    Parquet(Box<ArrowWriter<W>>),
}

impl<W: Write + Send> Writer<W> {
    /// Text is compressed if `name` ends in `.gz` or `.zst`.
    pub fn new(out: W, name: &str, format: Format, schema: SchemaRef, options: &Options) -> io::Result<Self> {
        if format == Format::Parquet {
            let properties = WriterProperties::builder()
                .set_compression(Compression::ZSTD(ZstdLevel::try_new(3)?))
                .build();
            return Ok(Self::Parquet(ArrowWriter::try_new(out, schema, Some(properties))?.into()));
        }
        let name = name.to_lowercase();
        if [".bz2", ".xz", ".zip"].iter().any(|extension| name.ends_with(extension)) {
            return Err(io::Error::other("only .gz and .zst can be written"));
        }
        let is_tabbed = name.trim_end_matches(".gz").trim_end_matches(".zst").ends_with(".tsv");
        let delimiter = options.delimiter.map_or(if is_tabbed { '\t' } else { ',' }, char::from);
        let mut writer = Self::Text { out, name, format, delimiter };
        writer.append(&RecordBatch::new_empty(schema), options.header != Header::Absent).map(|()| writer)
    }

    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        self.append(batch, false)
    }

    fn append(&mut self, batch: &RecordBatch, with_header: bool) -> io::Result<()> {
        match self {
            Self::Parquet(writer) if writer.in_progress_size() > ROW_GROUP_BYTES => {
                Ok(writer.flush().and_then(|()| writer.write(batch))?)
            }
            Self::Parquet(writer) => Ok(writer.write(batch)?),
            Self::Text { out, name, format, delimiter } => {
                let text = if *format == Format::Json {
                    json_lines(batch)
                } else {
                    csv(batch, *delimiter, with_header)
                };
                let text = text.map_err(io::Error::other)?;
                // Both compressions allow one stream after another.
                match name.rsplit('.').next() {
                    Some("gz") => io::copy(
                        &mut flate2::read::GzEncoder::new(text.as_bytes(), flate2::Compression::default()),
                        out,
                    )
                    .map(drop),
                    Some("zst") => zstd::stream::copy_encode(text.as_bytes(), out, 0),
                    _ => out.write_all(text.as_bytes()),
                }
            }
        }
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Text { out, .. } => Ok(out),
            Self::Parquet(writer) => Ok(writer.into_inner()?),
        }
    }
}
