//! DRY RUN of everything but OPTIMIZE: a row for each thing that would be done.

use bergsql_table::Doomed;
use bergsql_table::inspect::Columns;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;

use super::Physical;
use super::step::Step;

pub(super) struct Line {
    action: &'static str,
    kind: &'static str,
    name: String,
    size: Option<u64>,
    reason: String,
}

impl Line {
    pub fn new(action: &'static str, kind: &'static str, name: impl ToString, reason: impl ToString) -> Self {
        Self { action, kind, name: name.to_string(), size: None, reason: reason.to_string() }
    }

    pub fn sized(self, size: u64) -> Self {
        Self { size: Some(size), ..self }
    }

    pub fn deletions(files: &[Doomed], reason: &str) -> impl Iterator<Item = Self> {
        files
            .iter()
            .map(move |file| Self::new("delete", file.kind.name(), &file.location, reason).sized(file.size))
    }
}

pub(super) fn rows(lines: &[Line]) -> RecordBatch {
    Columns::of(lines)
        .text("action", |line| line.action.to_owned())
        .text("kind", |line| line.kind.to_owned())
        .text("name", |line| line.name.clone())
        .long("size_in_bytes", |line| line.size.map(|size| size as i64))
        .text("reason", |line| line.reason.clone())
        .finish()
}

pub(super) fn schema() -> SchemaRef {
    rows(&[]).schema()
}

pub(super) fn step(detail: String, lines: Vec<Line>) -> Physical {
    Step::rows(("DryRunExec", detail), rows(&lines))
}

/// How a statement reports: each engine's spelling has its own columns.
pub(super) enum Reporting<T> {
    DryRun,
    Result(fn(&T) -> RecordBatch),
}

impl<T: Default> Reporting<T> {
    pub fn new(dry_run: bool, result: fn(&T) -> RecordBatch) -> Self {
        if dry_run { Self::DryRun } else { Self::Result(result) }
    }

    pub fn schema(&self) -> SchemaRef {
        match self {
            Self::DryRun => schema(),
            Self::Result(result) => result(&T::default()).schema(),
        }
    }
}
