//! Everything before the first query: TLS, SCRAM-SHA-256, the client's settings, and cancel requests, which
//! come on connections of their own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bergsql_engine::{Engine, Login, Session, Settings};
use futures::{SinkExt, StreamExt};
use pgwire::api::auth::sasl::SASLAuthStartupHandler;
use pgwire::api::auth::sasl::scram::ScramAuth;
use pgwire::api::auth::{ServerParameterProvider, StartupHandler};
use pgwire::api::{
    ClientInfo, ConnectionHandle, ConnectionManager, PgWireConnectionState, RandomPidSecretKeyGenerator,
};
use pgwire::error::{ErrorInfo, PgWireError};
use pgwire::messages::startup::Startup;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec, negotiate_tls};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::codec::Framed;

use crate::client::Client;
use crate::failure::{report, sqlstate};
use crate::{Accounts, Options, Tls};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);
/// Past this many that have yet to log in, a new connection is closed unanswered.
const MAX_LOGINS: usize = 1000;

/// The settings that a client is told of, at first and whenever they change.
pub(crate) const REPORTED: [&str; 12] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "standard_conforming_strings",
    "TimeZone",
];

type Socket = Framed<MaybeTls, PgWireMessageServerCodec<()>>;
type Refusal = Box<ErrorInfo>;

struct Reported(Settings);

impl ServerParameterProvider for Reported {
    fn server_parameters<C: ClientInfo>(&self, _: &C) -> Option<HashMap<String, String>> {
        Some(REPORTED.into_iter().filter_map(|name| Some((name.into(), self.0.get(name).ok()?))).collect())
    }
}

/// What the logins of one server share.
pub(crate) struct Gate {
    engine: Engine,
    accounts: Arc<Accounts>,
    tls: Option<Tls>,
    allows_plaintext: bool,
    logins: Semaphore,
    places: Arc<Semaphore>,
    keys: Arc<RandomPidSecretKeyGenerator>,
    cancellable: Arc<ConnectionManager>,
}

fn refusal(code: &str, message: impl AsRef<str>) -> Refusal {
    report("FATAL", code, message.as_ref()).into()
}

/// The parameters of the start-up message, and among them `options`, which has `-c name=value` and `--name=value`.
fn settings_in(startup: &Startup) -> Result<Settings, Refusal> {
    let options =
        startup.parameters.get("options").map(|options| options.replace("\\ ", "\0")).unwrap_or_default();
    let options = options
        .split_whitespace()
        .filter_map(|word| word.trim_start_matches("-c").trim_start_matches('-').split_once('='));
    let options = options.map(|(name, value)| (name.replace('-', "_"), value.replace('\0', " ")));
    let mut settings = Settings::default();
    for (name, value) in options.chain(startup.parameters.clone()) {
        settings.offer(&name, &value).map_err(|error| refusal(error.sqlstate(), error.to_string()))?;
    }
    Ok(settings)
}

impl Gate {
    pub(crate) fn new(
        Options { accounts, tls, allows_plaintext, max_connections, .. }: Options,
        engine: Engine,
    ) -> Self {
        Self {
            engine,
            accounts: Arc::new(accounts),
            allows_plaintext: allows_plaintext || tls.is_none(),
            tls,
            logins: Semaphore::new(MAX_LOGINS),
            places: Arc::new(Semaphore::new(max_connections)),
            keys: Arc::default(),
            cancellable: Arc::default(),
        }
    }

    /// The client, once it has logged in. On `None` the connection is over.
    pub(crate) async fn admit(&self, stream: TcpStream) -> Option<(Client, Session)> {
        let _turn = self.logins.try_acquire().ok()?;
        let log_in = async {
            let mut socket: Socket =
                negotiate_tls(stream, self.tls.as_ref().map(|tls| tls.acceptor.clone())).await.ok()??;
            let admitted = match socket.next().await?.ok()? {
                PgWireFrontendMessage::CancelRequest(request) => {
                    self.cancellable.cancel(request.pid, &request.secret_key).await;
                    // libpq takes it for a failure if TLS ends without its closing message.
                    return SinkExt::<PgWireBackendMessage>::close(&mut socket).await.ok().and(None);
                }
                PgWireFrontendMessage::Startup(startup) => self.log_in(&mut socket, startup).await,
                _ => Err(refusal(sqlstate::PROTOCOL_VIOLATION, "expected a start-up message")),
            };
            match admitted {
                Ok(admitted) => {
                    let ((session, place), handle) =
                        (admitted?, socket.session_extensions().get::<Arc<ConnectionHandle>>()?);
                    Some((Client::new(socket, Arc::clone(&*handle), place), session))
                }
                Err(refusal) => {
                    tracing::warn!(client = %socket.socket_addr(), reason = refusal.message, "login refused");
                    socket.send(PgWireBackendMessage::ErrorResponse((*refusal).into())).await.ok().and(None)
                }
            }
        };
        tokio::time::timeout(LOGIN_TIMEOUT, log_in).await.ok()?
    }

    /// `None` if the client leaves, as psql does to ask for the password.
    async fn log_in(
        &self,
        socket: &mut Socket,
        startup: Startup,
    ) -> Result<Option<(Session, OwnedSemaphorePermit)>, Refusal> {
        if !socket.is_secure() && !self.allows_plaintext {
            return Err(refusal(
                sqlstate::LOGIN_REFUSED,
                "this server takes only connections with TLS; set sslmode=require",
            ));
        }
        let full = |_| {
            refusal(
                sqlstate::TOO_MANY_CONNECTIONS,
                "the server has as many clients as max-connections allows",
            )
        };
        let has_place = self.places.clone().try_acquire_owned().map(drop).map_err(full);
        let (name, database) = (
            startup.parameters.get("user").cloned().unwrap_or_default(),
            startup.parameters.get("database").cloned(),
        );
        let (settings, client) = (has_place.and(settings_in(&startup))?, socket.socket_addr());
        // The handler holds the state of one exchange, so connections cannot share it.
        let mut scram = ScramAuth::new(self.accounts.clone());
        if let Some(tls) = self.tls.as_ref().filter(|_| socket.is_secure()) {
            // Some kinds of certificate have no hash to bind to, and then the login goes without.
            let _ = scram.configure_certificate(&tls.certificate);
        }
        let handler = SASLAuthStartupHandler::new(Arc::new(Reported(settings.clone())))
            .with_scram(scram)
            .with_pid_secret_key_generator(self.keys.clone())
            .with_connection_manager(self.cancellable.clone());
        let wrong = || {
            refusal(sqlstate::INVALID_PASSWORD, format!("password authentication failed for user \"{name}\""))
        };
        let mut message = PgWireFrontendMessage::Startup(startup);
        loop {
            // At every step, or many guesses begun together would all be heard.
            if self.accounts.is_locked(client.ip(), &name) {
                return Err(refusal(
                    sqlstate::LOGIN_REFUSED,
                    format!("too many failed logins for user \"{name}\"; wait a minute"),
                ));
            }
            handler.on_startup(socket, message).await.map_err(|error| match error {
                PgWireError::InvalidPassword(_) => {
                    self.accounts.note_failure(client.ip(), &name);
                    wrong()
                }
                other => refusal(sqlstate::PROTOCOL_VIOLATION, other.to_string()),
            })?;
            if matches!(socket.state(), PgWireConnectionState::ReadyForQuery) {
                break;
            }
            let Some(next) = socket.next().await else { return Ok(None) };
            message = next.map_err(|error| refusal(sqlstate::PROTOCOL_VIOLATION, error.to_string()))?;
        }
        // Only now, so that those who cannot log in take no places.
        let place = self.places.clone().try_acquire_owned().map_err(full)?;
        let login = Login {
            user: self.accounts.user(&name).ok_or_else(wrong)?,
            pid: socket.pid_and_secret_key().0,
            client,
            database,
            settings,
        };
        let session = self
            .engine
            .remote_session(login)
            .await
            .map_err(|error| refusal(error.sqlstate(), error.to_string()))?;
        Ok(Some((session, place)))
    }
}
