//! COPY FROM STDIN, whose rows the front end feeds in while the statement runs.

use std::io;
use std::sync::Arc;

use bergsql_load::{Reader, Source, parts};
use bergsql_syntax::{CopyFormat, CopyIn, CopyLayout};
use bergsql_table::{Table, Unit};
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::sync::mpsc;

use super::columns_of;
use super::options::{of_client, refuse};
use crate::error::Result;
use crate::plan::insert::count_batch;
use crate::plan::{Physical, Planner};
use crate::postgres::marked;

const NAME: &str = "STDIN";

pub enum Fed {
    Text(Bytes),
    /// Those of the binary format, with the names of the columns.
    Rows(RecordBatch),
    End,
}

/// Dropped without an `End`, it fails the statement.
pub struct Feed {
    /// Those that a row without names has.
    pub columns: SchemaRef,
    pub sender: mpsc::Sender<Fed>,
}

impl Planner {
    pub(super) fn copy_from_client(
        &mut self,
        copy: &CopyIn,
        layout: &CopyLayout,
        table: Table,
        listed: Option<Vec<usize>>,
    ) -> Result<Physical> {
        refuse(&copy.options, "COPY FROM STDIN", false, &["FILES", "REGEX", "FILE_FORMAT", "EVOLVE_SCHEMA"])?;
        let fields = table.schema().as_struct().fields();
        let (options, columns) =
            (Arc::new(self.stated(of_client(layout), &copy.options)?.options), columns_of(fields, listed)?);
        let sent = columns
            .loaded()
            .into_iter()
            .map(|position| marked(columns.schema().field(position).clone(), &fields[position].field_type));
        let (sender, receiver) = mpsc::channel(4);
        self.feed = Some(Feed { columns: Arc::new(Schema::new(Vec::from_iter(sent))), sender });
        let fed = stream::try_unfold(receiver, async |mut receiver: mpsc::Receiver<Fed>| {
            match receiver.recv().await {
                Some(Fed::End) => Ok(None),
                Some(fed) => Ok(Some((fed, receiver))),
                None => Err(io::Error::other("the rows did not come to an end")),
            }
        });
        let source = match layout.format {
            CopyFormat::Binary => {
                let batches = fed.try_filter_map(|fed| {
                    future::ok(if let Fed::Rows(rows) = fed { Some(rows) } else { None })
                });
                Source::Batches { name: NAME.into(), batches: batches.boxed() }
            }
            _ => {
                let bytes = fed.try_filter_map(|fed| {
                    future::ok(if let Fed::Text(text) = fed { Some(text) } else { None })
                });
                Source::Pipe { name: NAME.into(), bytes: bytes.boxed(), may_pause: false }
            }
        };
        self.activity.begin("loading", 0, Unit::Bytes);
        let source = ("from=client".into(), parts(vec![source], &options, Some(&columns), &self.activity));
        self.load(table, Vec::new(), Reader::new(&options, &columns, &self.activity), source, |loaded| {
            count_batch(loaded.rows)
        })
    }
}
