//! The Postgres endpoint: protocol messages in, rows out.
//!
//! [`serve`] gives each connection a task and an engine session of its own. pgwire supplies the framing and
//! SCRAM. The message loop is ours, because a result must stream, and because a cancel request or a lost
//! connection must be able to stop a statement at any point of it.

mod accounts;
mod client;
mod connection;
mod copy;
mod copy_in;
mod failure;
mod login;
mod portal;
mod prepared;
mod tls;
mod value;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bergsql_engine::Engine;
use futures::{Stream, StreamExt};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use crate::accounts::Accounts;
use crate::connection::Connection;
use crate::login::Gate;
pub use crate::tls::Tls;

/// Accepting fails mostly for want of file descriptors, and trying again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Load balancers and NAT gateways drop a connection that is silent for a few minutes.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(20));

pub struct Options {
    pub accounts: Accounts,
    pub tls: Option<Tls>,
    /// Whether a client may log in without TLS although the server has it.
    pub allows_plaintext: bool,
    pub max_connections: usize,
    /// How long statements and transactions may go on once the server has been told to stop.
    pub drain_time: Duration,
}

impl Options {
    pub fn new(accounts: Accounts) -> Self {
        Self {
            accounts,
            tls: None,
            allows_plaintext: false,
            max_connections: 500,
            drain_time: Duration::from_secs(30),
        }
    }
}

/// Serves until `stops` gives an item. Then it lets what is running finish, up to the drain time or a second
/// item, cancels the rest, and waits for the commits that had already begun.
///
/// The runtime's threads need stacks of [`bergsql_syntax::STACK_SIZE`].
pub async fn serve(listener: TcpListener, engine: Engine, options: Options, stops: impl Stream<Item = ()>) {
    let (drain_time, gate) = (options.drain_time, Arc::new(Gate::new(options, engine.clone())));
    let (connections, draining, stopping) =
        (TaskTracker::new(), CancellationToken::new(), CancellationToken::new());
    let mut stops = pin!(stops.chain(futures::stream::pending()));
    loop {
        let accepted = tokio::select! {
            _ = stops.next() => break,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) => {
                _ = connections.spawn(attend(stream, gate.clone(), draining.clone(), stopping.clone()))
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    draining.cancel();
    connections.close();
    tokio::select! {
        _ = stops.next() => {}
        _ = tokio::time::timeout(drain_time, connections.wait()) => {}
    }
    stopping.cancel();
    connections.wait().await;
    engine.drain().await;
}

async fn attend(
    stream: TcpStream,
    gate: Arc<Gate>,
    draining: CancellationToken,
    stopping: CancellationToken,
) {
    if let Err(error) = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE) {
        tracing::debug!("a connection has no keepalives: {error}");
    }
    let Some((client, session)) = draining.run_until_cancelled(gate.admit(stream)).await.flatten() else {
        return;
    };
    let mut connection = Connection::new(client, session);
    stopping.run_until_cancelled(connection.run(&draining)).await;
    if draining.is_cancelled() {
        connection.announce_shutdown().await;
    }
}
