//! Results for a person at a terminal: readable sizes, a record at a time if they are wide, and a pager if long.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use arrow::datatypes::Int64Type;
use bytesize::ByteSize;
use console::{Alignment, Term, measure_text_width, pad_str};

use crate::failure::{Result, tell};
use crate::output::{aligned, print};

pub const MAX_ROWS: usize = 10_000;
const PAGER: &str = "less -FRSX";
/// The columns of our own results that count bytes. A user's column of another name is never rounded.
const SIZES: &[&str] = &[
    "added_bytes_count",
    "bytes_after",
    "bytes_before",
    "deleted_bytes",
    "file_size_in_bytes",
    "new_bytes",
    "remaining_bytes",
    "rewritten_bytes_count",
    "size_in_bytes",
    "total_data_file_size_in_bytes",
];

#[derive(Clone, Copy, Default)]
pub struct Screen {
    /// `None` expands the results that do not fit the width.
    pub is_expanded: Option<bool>,
}

pub fn with_sizes(batch: &RecordBatch) -> Result<RecordBatch> {
    let readable = |bytes: Option<i64>| {
        bytes.map(|bytes| u64::try_from(bytes).map_or(bytes.to_string(), |bytes| ByteSize(bytes).to_string()))
    };
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, column)| {
        let sizes = column.as_primitive_opt::<Int64Type>().filter(|_| SIZES.contains(&field.name().as_str()));
        let column = sizes.map_or(column.clone(), |sizes| {
            Arc::new(StringArray::from_iter(sizes.iter().map(readable))) as ArrayRef
        });
        (field.name(), column, true)
    });
    Ok(if batch.num_columns() == 0 {
        batch.clone()
    } else {
        RecordBatch::try_from_iter_with_nullable(columns)?
    })
}

impl Screen {
    /// All columns of `batches` are text, and there is at least one batch.
    pub fn show(self, batches: &[RecordBatch]) -> Result<()> {
        let all = concat_batches(batches[0].schema_ref(), batches)?;
        let (rows, size) = (all.slice(0, all.num_rows().min(MAX_ROWS)), Term::stdout().size_checked());
        let table = aligned(std::slice::from_ref(&rows))?;
        let is_wide =
            size.is_some_and(|(_, width)| table.lines().next().map_or(0, measure_text_width) > width.into());
        let text = match self.is_expanded.unwrap_or(is_wide && rows.num_columns() > 1) && rows.num_rows() > 0
        {
            true => expanded(&rows),
            false => table,
        };
        // A value must not be able to drive the terminal.
        let text = text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
        if !(size.is_some_and(|(height, _)| text.lines().count() + 2 > height.into()) && page(&text)) {
            print(&text)?;
        }
        match all.num_rows() {
            1 => tell("(1 row)"),
            count @ ..=MAX_ROWS => tell(format_args!("({count} rows)")),
            _ => tell(format_args!("(only the first {MAX_ROWS} rows are shown; -c prints them all)")),
        }
        Ok(())
    }
}

fn expanded(rows: &RecordBatch) -> String {
    let (fields, mut text) = (rows.schema_ref().fields(), String::new());
    let width = fields.iter().map(|field| measure_text_width(field.name())).max().unwrap_or(0);
    for row in 0..rows.num_rows() {
        let _ = writeln!(text, "-[ RECORD {} ]-", row + 1);
        for (field, column) in fields.iter().zip(rows.columns()) {
            let value = if column.is_null(row) { "NULL" } else { column.as_string::<i32>().value(row) };
            let value = value.replace('\n', &format!("\n{:width$} | ", ""));
            let _ = writeln!(text, "{} | {value}", pad_str(field.name(), width, Alignment::Left, None));
        }
    }
    text
}

/// Returns whether a pager has shown `text`.
fn page(text: &str) -> bool {
    const NOT_FOUND: i32 = 127;
    let pager = std::env::var("PAGER").unwrap_or(PAGER.into());
    let shown = || {
        let mut shell = Command::new("sh")
            .args(["-c", &pager])
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        // The reader may leave before the end.
        let _ = shell.stdin.take()?.write_all(text.as_bytes());
        shell.wait().ok()
    };
    !pager.is_empty() && shown().is_some_and(|status| status.code() != Some(NOT_FOUND))
}
