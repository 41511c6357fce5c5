//! Everything before the first query: SCRAM-SHA-256, and cancel requests, which come on connections of their
//! own.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bergsql_engine::SERVER_VERSION;
use futures::{SinkExt, StreamExt};
use pgwire::api::auth::sasl::SASLAuthStartupHandler;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramAuth, gen_salted_password};
use pgwire::api::auth::{AuthSource, DefaultServerParameterProvider, LoginInfo, Password, StartupHandler};
use pgwire::api::{
    ClientInfo, ConnectionHandle, ConnectionManager, PgWireConnectionState, RandomPidSecretKeyGenerator,
};
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::negotiate_tls;
use tokio::net::TcpStream;

use crate::client::{Client, Socket};
use crate::failure::{report, sqlstate};

/// The one user.
pub const USER: &str = "bergsql";

const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

/// What is needed to check the password of [`USER`]. The password itself is not kept.
pub struct Credentials {
    salt: [u8; 16],
    salted_password: Vec<u8>,
}

impl Credentials {
    pub fn new(password: &str) -> Self {
        let salt: [u8; 16] = rand::random();
        Self { salt, salted_password: gen_salted_password(password, &salt, SCRAM_ITERATIONS) }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

#[async_trait]
impl AuthSource for Credentials {
    /// Any other user goes through the same exchange, against a secret that nobody knows.
    async fn get_password(&self, login: &LoginInfo) -> PgWireResult<Password> {
        let decoy = rand::random::<[u8; 32]>().to_vec();
        let secret = if login.user() == Some(USER) { self.salted_password.clone() } else { decoy };
        Ok(Password::new(Some(self.salt.to_vec()), secret))
    }
}

/// What the logins of one server share.
pub(crate) struct Gate {
    credentials: Arc<Credentials>,
    parameters: Arc<DefaultServerParameterProvider>,
    keys: Arc<RandomPidSecretKeyGenerator>,
    cancellable: Arc<ConnectionManager>,
}

impl Gate {
    pub(crate) fn new(credentials: Credentials) -> Self {
        let mut parameters = DefaultServerParameterProvider::default();
        parameters.server_version = SERVER_VERSION.to_owned();
        parameters.time_zone = "UTC".to_owned();
        parameters.date_style = "ISO, MDY".to_owned();
        parameters.is_superuser = false;
        Self {
            credentials: Arc::new(credentials),
            parameters: Arc::new(parameters),
            keys: Arc::default(),
            cancellable: Arc::default(),
        }
    }

    /// The client, once it has logged in. On `None` the connection is over.
    pub(crate) async fn admit(&self, stream: TcpStream) -> Option<Client> {
        tokio::time::timeout(LOGIN_TIMEOUT, self.log_in(stream)).await.ok()?
    }

    async fn log_in(&self, stream: TcpStream) -> Option<Client> {
        let mut socket: Socket = negotiate_tls(stream, None).await.ok()??;
        // The handler holds the state of one exchange, so connections cannot share it.
        let scram = SASLAuthStartupHandler::new(self.parameters.clone())
            .with_scram(ScramAuth::new(self.credentials.clone()))
            .with_pid_secret_key_generator(self.keys.clone())
            .with_connection_manager(self.cancellable.clone());
        while !matches!(socket.state(), PgWireConnectionState::ReadyForQuery) {
            let outcome = match socket.next().await? {
                Ok(PgWireFrontendMessage::CancelRequest(request)) => {
                    self.cancellable.cancel(request.pid, &request.secret_key).await;
                    return None;
                }
                Ok(message) => scram.on_startup(&mut socket, message).await,
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                let refusal = refusal(&socket, error);
                tracing::warn!(client = %socket.socket_addr(), reason = refusal.message, "login refused");
                socket.send(PgWireBackendMessage::ErrorResponse(refusal.into())).await.ok()?;
                return None;
            }
        }
        let handle = socket.session_extensions().get::<Arc<ConnectionHandle>>()?;
        Some(Client::new(socket, Arc::clone(&*handle)))
    }
}

fn refusal(socket: &Socket, error: PgWireError) -> ErrorInfo {
    match error {
        // pgwire names the user of the SCRAM message, which clients leave empty.
        PgWireError::InvalidPassword(_) => {
            let login = LoginInfo::from_client_info(socket);
            let user = login.user().unwrap_or_default();
            report(
                "FATAL",
                sqlstate::INVALID_PASSWORD,
                &format!("password authentication failed for user \"{user}\""),
            )
        }
        other => report("FATAL", sqlstate::PROTOCOL_VIOLATION, &other.to_string()),
    }
}
