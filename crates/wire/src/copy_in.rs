//! The rows of COPY FROM STDIN, from the client's messages to the engine. Text goes on as it is.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bergsql_engine::{Fed, Feed, PostgresType, ScalarValue};
use bytes::{Buf, BytesMut};
use pgwire::api::Type;
use pgwire::messages::copy::CopyInResponse;
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};

use crate::client::Client;
use crate::copy::BINARY_HEADER;
use crate::failure::{Failure, Result, sqlstate};
use crate::value::{parameter, types};

/// Some clients send a message for each row.
const BLOCK_BYTES: usize = 256 << 10;
const MAX_ROW_BYTES: usize = 64 << 20;
const SIGNATURE_BYTES: usize = 11;

/// Returns once the client has sent all, or the engine takes no more.
pub(crate) async fn receive(
    client: &mut Client,
    Feed { columns, sender }: Feed,
    is_binary: bool,
) -> Result<()> {
    let count = columns.fields().len();
    client
        .send(Reply::CopyInResponse(CopyInResponse::new(
            is_binary.into(),
            count as i16,
            vec![is_binary.into(); count],
        )))
        .await?;
    client.flush().await?;
    let (mut buffer, mut binary, mut wanted) =
        (BytesMut::new(), is_binary.then(|| Binary::new(columns)), BLOCK_BYTES);
    loop {
        let is_done = match client.receive_more().await? {
            Request::CopyData(message) => {
                buffer.extend_from_slice(&message.data);
                false
            }
            Request::CopyDone(_) => true,
            Request::Flush(_) | Request::Sync(_) => false,
            Request::CopyFail(message) => {
                return Err(Failure::new(
                    sqlstate::CANCELED,
                    format!("COPY from stdin failed: {}", message.message),
                ));
            }
            _ => {
                return Err(client
                    .hang_up(sqlstate::PROTOCOL_VIOLATION, "unexpected message during COPY")
                    .await);
            }
        };
        if buffer.len() < wanted && !is_done {
            continue;
        }
        let fed = match &mut binary {
            Some(binary) => Fed::Rows(binary.take_rows(&mut buffer, is_done)?),
            None => Fed::Text(buffer.split().freeze()),
        };
        wanted = BLOCK_BYTES.max(2 * buffer.len());
        if client.wait(sender.send(fed)).await?.is_err() || is_done {
            return client.wait(sender.send(Fed::End)).await.map(drop);
        }
    }
}

struct Binary {
    columns: SchemaRef,
    types: Vec<Type>,
    has_begun: bool,
    has_ended: bool,
    rows: u64,
}

fn malformed(problem: impl AsRef<str>) -> Failure {
    Failure::new(sqlstate::BAD_COPY_FORMAT, problem).with_hint(Some("nothing was changed"))
}

/// `None` if `input` does not have all of the next row. The trailer has no fields.
fn fields<'a>(input: &mut &'a [u8]) -> Option<Vec<Option<&'a [u8]>>> {
    let count = input.try_get_i16().ok()?;
    (0..count).map(|_| parameter::counted(input)).collect()
}

impl Binary {
    fn new(columns: SchemaRef) -> Self {
        let types =
            columns.fields().iter().map(|field| types::to_postgres(PostgresType::of(field))).collect();
        Self { columns, types, has_begun: false, has_ended: false, rows: 0 }
    }

    /// Those that are whole.
    fn take_rows(&mut self, buffer: &mut BytesMut, is_last: bool) -> Result<RecordBatch> {
        let (mut rest, mut values) = (&buffer[..], vec![Vec::new(); self.types.len()]);
        if !std::mem::replace(&mut self.has_begun, true) {
            let start = rest
                .split_off(..SIGNATURE_BYTES + 4)
                .filter(|start| *start == &BINARY_HEADER[..SIGNATURE_BYTES + 4]);
            start
                .and_then(|_| parameter::counted(&mut rest))
                .ok_or_else(|| malformed("the data does not start as binary COPY does"))?;
        }
        let mut after = rest;
        while !self.has_ended
            && let Some(row) = fields(&mut after)
        {
            (self.has_ended, rest, self.rows) = (rest.starts_with(&[0xff, 0xff]), after, self.rows + 1);
            if !self.has_ended && row.len() != self.types.len() {
                return Err(malformed(format!(
                    "STDIN, row {}: it has {} fields, where {} are expected",
                    self.rows,
                    row.len(),
                    self.types.len()
                )));
            }
            for (position, bytes) in row.into_iter().enumerate() {
                let (column, kind) = (self.columns.field(position).name(), &self.types[position]);
                let unreadable = || {
                    malformed(format!(
                        "STDIN, row {}, column \"{column}\": cannot read its binary value as {kind}",
                        self.rows
                    ))
                };
                values[position].push(parameter::copied(kind, bytes).ok_or_else(unreadable)?);
            }
        }
        match rest.len() {
            MAX_ROW_BYTES.. => {
                return Err(Failure::new(
                    sqlstate::TOO_LARGE,
                    format!("STDIN, row {}: it is longer than 64 MiB", self.rows + 1),
                ));
            }
            1.. if is_last || self.has_ended => {
                return Err(malformed("the data does not end after a whole row"));
            }
            left => buffer.advance(buffer.len() - left),
        }
        if values[0].is_empty() {
            return Ok(RecordBatch::new_empty(Arc::clone(&self.columns)));
        }
        let arrays =
            values.into_iter().map(ScalarValue::iter_to_array).collect::<std::result::Result<Vec<_>, _>>();
        let names = self.columns.fields().iter().map(|field| field.name());
        Ok(RecordBatch::try_from_iter(names.zip(arrays.map_err(|cause| malformed(cause.to_string()))?))?)
    }
}
