//! Printing a statement's outcome: rows on stdout, or else its tag on stderr.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use arrow::error::ArrowError;
use arrow::util::display::FormatOptions;
use arrow::util::pretty::pretty_format_batches_with_options;
use bergsql_engine::Output;
use bergsql_load::export;
use clap::ValueEnum;

use crate::failure::{Failure, Result, tell};
use crate::screen::{self, Screen};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// Aligned columns
    Table,
    /// A header, then a line for each row
    Csv,
    /// An object for each row, one to a line
    Json,
}

pub struct Printer {
    output: Output,
    format: Format,
    /// The rows of a table, as text. Its column widths are not known before the last of them.
    held: Vec<RecordBatch>,
    /// The CSV header waits for the first rows, so that a statement which fails prints nothing.
    has_begun: bool,
    count: i64,
    screen: Option<Screen>,
}

impl Printer {
    pub fn new(output: Output, format: Format, screen: Option<Screen>) -> Self {
        Self {
            output,
            format,
            held: Vec::new(),
            has_begun: false,
            count: 0,
            screen: screen.filter(|_| format == Format::Table),
        }
    }

    /// Breaks when the screen has more rows than anyone will read.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<ControlFlow<()>> {
        if !matches!(self.output, Output::Rows(_)) {
            let counts = batch.columns().first().and_then(|column| column.as_primitive_opt::<Int64Type>());
            self.count += counts.and_then(arrow::compute::sum).unwrap_or(0);
            return Ok(ControlFlow::Continue(()));
        }
        self.count += batch.num_rows() as i64;
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        match self.format {
            Format::Table if self.screen.is_some() => self.held.push(as_text(&screen::with_sizes(batch)?)?),
            Format::Table => self.held.push(as_text(batch)?),
            Format::Csv => print(&export::csv(batch, ',', is_first)?)?,
            Format::Json => print(&export::json_lines(batch)?)?,
        }
        let is_enough = self.screen.is_some() && self.count as usize > screen::MAX_ROWS;
        Ok(if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    pub fn finish(mut self) -> Result<()> {
        match &self.output {
            Output::Done(tag) => tell(tag),
            Output::Count(tag) => tell(format_args!("{tag} {}", self.count)),
            Output::Rows(schema) => {
                // A result without rows still has its header.
                let _ = self.add(&RecordBatch::new_empty(schema.clone()))?;
                match self.screen {
                    Some(screen) => screen.show(&self.held)?,
                    None if self.format == Format::Table => print(&aligned(&self.held)?)?,
                    None => {}
                }
            }
        }
        Ok(())
    }
}

pub fn aligned(batches: &[RecordBatch]) -> Result<String> {
    Ok(format!("{}\n", pretty_format_batches_with_options(batches, &FormatOptions::new().with_null("NULL"))?))
}

pub fn print(text: &str) -> Result<()> {
    io::stdout().write_all(text.as_bytes()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Failure::because("cannot write the result", error),
    })
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        Self::because("cannot print the result", error)
    }
}

fn as_text(batch: &RecordBatch) -> Result<RecordBatch> {
    let fields: Vec<Field> =
        batch.schema().fields().iter().map(|field| Field::new(field.name(), DataType::Utf8, true)).collect();
    let columns = batch
        .columns()
        .iter()
        .map(|column| Ok(Arc::new(export::to_text(column)?) as ArrayRef))
        .collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}
