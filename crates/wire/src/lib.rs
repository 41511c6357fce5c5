//! The Postgres endpoint: protocol messages in, rows out.
//!
//! [`serve`] gives each connection a task and an engine session of its own. pgwire supplies the framing and
//! SCRAM. The message loop is ours, because a result must stream, and because a cancel request or a lost
//! connection must be able to stop a statement at any point of it.

mod client;
mod connection;
mod failure;
pub mod json;
mod login;
mod portal;
mod prepared;
mod value;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bergsql_engine::Engine;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connection::Connection;
use crate::login::Gate;
pub use crate::login::{Credentials, USER};

/// Accepting fails mostly for want of file descriptors, and trying again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until `shutdown` completes. Then it cancels what is running, closes every connection, and waits for
/// the commits that had already begun.
///
/// The runtime's threads need stacks of [`bergsql_syntax::STACK_SIZE`].
pub async fn serve(
    listener: TcpListener,
    engine: Engine,
    credentials: Credentials,
    shutdown: impl Future<Output = ()>,
) {
    let gate = Arc::new(Gate::new(credentials));
    let connections = TaskTracker::new();
    let stopping = CancellationToken::new();
    let mut shutdown = pin!(shutdown);
    loop {
        let accepted = tokio::select! {
            () = &mut shutdown => break,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) => {
                _ = connections.spawn(attend(stream, gate.clone(), engine.clone(), stopping.clone()))
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    stopping.cancel();
    connections.close();
    connections.wait().await;
    engine.drain().await;
}

async fn attend(stream: TcpStream, gate: Arc<Gate>, engine: Engine, stopping: CancellationToken) {
    let Some(client) = stopping.run_until_cancelled(gate.admit(stream)).await.flatten() else { return };
    let mut connection = Connection::new(client, engine.session());
    if stopping.run_until_cancelled(connection.run()).await.is_none() {
        connection.announce_shutdown().await;
    }
}
