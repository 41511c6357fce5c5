//! The socket of a client that has logged in, and the two ways in which it can interrupt a statement.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use bytes::BytesMut;
use futures::channel::oneshot;
use futures::future::{Fuse, FutureExt};
use futures::{SinkExt, StreamExt};
use pgwire::api::ConnectionHandle;
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::codec::{Decoder, Encoder, Framed};

use crate::failure::{Failure, Result, report, sqlstate};

/// Output is written once this many bytes wait, which also holds a statement back for a slow reader.
const WRITE_BUFFER: usize = 128 << 10;
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// A disconnect shows only after the messages sent before it, so this many are read ahead of a running
/// statement, as long as they are no larger together than one may be.
const READ_AHEAD: usize = 256;

/// With its length.
type Received = (PgWireFrontendMessage, usize);

/// Refuses a message by the length that it states, before any memory is spent on it.
struct Bounded(PgWireMessageServerCodec<()>);

impl Decoder for Bounded {
    type Item = Received;
    type Error = PgWireError;

    fn decode(&mut self, input: &mut BytesMut) -> PgWireResult<Option<Received>> {
        let Some(&[_, a, b, c, d]) = input.first_chunk() else { return Ok(None) };
        match u32::from_be_bytes([a, b, c, d]) as usize {
            length @ ..=MAX_MESSAGE_BYTES => Ok(self.0.decode(input)?.map(|message| (message, length))),
            length => Err(PgWireError::MessageTooLarge(length, MAX_MESSAGE_BYTES)),
        }
    }
}

impl Encoder<PgWireBackendMessage> for Bounded {
    type Error = std::io::Error;

    fn encode(&mut self, message: PgWireBackendMessage, output: &mut BytesMut) -> std::io::Result<()> {
        self.0.encode(message, output)
    }
}

pub(crate) struct Client {
    socket: Framed<MaybeTls, Bounded>,
    read_ahead: VecDeque<Received>,
    handle: Arc<ConnectionHandle>,
    cancel_request: Fuse<oneshot::Receiver<()>>,
    _place: OwnedSemaphorePermit,
}

fn cancelled() -> Failure {
    let failure = Failure::new(sqlstate::CANCELED, "canceling statement due to user request");
    failure.with_hint(Some("it changed nothing unless it had begun to commit"))
}

impl Client {
    pub(crate) fn new(
        socket: Framed<MaybeTls, PgWireMessageServerCodec<()>>,
        handle: Arc<ConnectionHandle>,
        place: OwnedSemaphorePermit,
    ) -> Self {
        let mut socket = socket.map_codec(Bounded);
        socket.set_backpressure_boundary(WRITE_BUFFER);
        Self {
            socket,
            read_ahead: VecDeque::new(),
            handle,
            cancel_request: Fuse::terminated(),
            _place: place,
        }
    }

    pub(crate) async fn receive(&mut self) -> Result<PgWireFrontendMessage> {
        let (message, _) = match self.read_ahead.pop_front() {
            Some(message) => message,
            None => {
                let read = self.socket.next().await;
                self.accept(read).await?
            }
        };
        // A request that came while nothing ran was not meant for this message.
        self.cancel_request = self.handle.start_query().await.fuse();
        Ok(message)
    }

    /// A further message for the statement that is running, unless the client cancels that first.
    pub(crate) async fn receive_more(&mut self) -> Result<PgWireFrontendMessage> {
        if let Some((message, _)) = self.read_ahead.pop_front() {
            return Ok(message);
        }
        tokio::select! {
            biased;
            _ = &mut self.cancel_request => Err(cancelled()),
            read = self.socket.next() => Ok(self.accept(read).await?.0),
        }
    }

    async fn accept(&mut self, read: Option<PgWireResult<Received>>) -> Result<Received> {
        match read.ok_or(Failure::Disconnected)? {
            Ok(message) => Ok(message),
            Err(PgWireError::MessageTooLarge(..)) => Err(self
                .hang_up(
                    sqlstate::TOO_LARGE,
                    "the message is too large: a statement or its parameters may take 64 MiB",
                )
                .await),
            Err(error) => Err(self.hang_up(sqlstate::PROTOCOL_VIOLATION, &error.to_string()).await),
        }
    }

    /// Waits for the engine, unless the client cancels or leaves first. Then `work` is dropped.
    pub(crate) async fn wait<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            let bytes_ahead: usize = self.read_ahead.iter().map(|(_, length)| length).sum();
            tokio::select! {
                biased;
                _ = &mut self.cancel_request => return Err(cancelled()),
                result = &mut work => return Ok(result),
                read = self.socket.next(), if self.read_ahead.len() < READ_AHEAD && bytes_ahead < MAX_MESSAGE_BYTES => {
                    let message = self.accept(read).await?;
                    self.read_ahead.push_back(message);
                }
            }
        }
    }

    /// Queues a message. It is written when the buffer fills or is flushed.
    pub(crate) async fn send(&mut self, message: PgWireBackendMessage) -> Result<()> {
        Ok(self.socket.feed(message).await?)
    }

    /// For writing whole messages in place, until [`Self::is_full`].
    pub(crate) fn buffer(&mut self) -> &mut BytesMut {
        self.socket.write_buffer_mut()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.socket.write_buffer().len() >= WRITE_BUFFER
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        Ok(self.socket.flush().await?)
    }

    /// Says why the connection ends, in case the client still listens.
    pub(crate) async fn hang_up(&mut self, code: &str, reason: &str) -> Failure {
        let _ =
            self.socket.send(PgWireBackendMessage::ErrorResponse(report("FATAL", code, reason).into())).await;
        Failure::Disconnected
    }
}
