//! The socket of a client that has logged in, and the two ways in which it can interrupt a statement.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use futures::channel::oneshot;
use futures::future::{Fuse, FutureExt};
use futures::{SinkExt, StreamExt};
use pgwire::api::ConnectionHandle;
use pgwire::error::PgWireResult;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec};
use tokio_util::codec::Framed;

use crate::failure::{Failure, Result, report, sqlstate};

pub(crate) type Socket = Framed<MaybeTls, PgWireMessageServerCodec<()>>;

/// Output is written once this many bytes wait, which also holds a statement back for a slow reader.
const WRITE_BUFFER: usize = 64 << 10;

/// A disconnect shows only after the messages sent before it, so this many are read ahead of a running
/// statement.
const READ_AHEAD: usize = 256;

pub(crate) struct Client {
    socket: Socket,
    read_ahead: VecDeque<PgWireFrontendMessage>,
    handle: Arc<ConnectionHandle>,
    cancel_request: Fuse<oneshot::Receiver<()>>,
}

impl Client {
    pub(crate) fn new(mut socket: Socket, handle: Arc<ConnectionHandle>) -> Self {
        socket.set_backpressure_boundary(WRITE_BUFFER);
        Self { socket, read_ahead: VecDeque::new(), handle, cancel_request: Fuse::terminated() }
    }

    pub(crate) async fn receive(&mut self) -> Result<PgWireFrontendMessage> {
        let message = match self.read_ahead.pop_front() {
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

    async fn accept(
        &mut self,
        read: Option<PgWireResult<PgWireFrontendMessage>>,
    ) -> Result<PgWireFrontendMessage> {
        match read.ok_or(Failure::Disconnected)? {
            Ok(message) => Ok(message),
            Err(error) => Err(self.hang_up(sqlstate::PROTOCOL_VIOLATION, &error.to_string()).await),
        }
    }

    /// Waits for the engine, unless the client cancels or leaves first. Then `work` is dropped.
    pub(crate) async fn wait<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                _ = &mut self.cancel_request => {
                    let failure = Failure::new(sqlstate::CANCELED, "canceling statement due to user request");
                    return Err(failure.with_hint(Some("it changed nothing unless it had begun to commit")));
                }
                result = &mut work => return Ok(result),
                read = self.socket.next(), if self.read_ahead.len() < READ_AHEAD => {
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
