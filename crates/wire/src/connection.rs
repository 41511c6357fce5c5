//! The message loop of one connection, and the state that lives as long as it does.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bergsql_engine::{Session, Settings};
use bergsql_syntax::{Ident, Position, SavepointAction, Statement, split};
use pgwire::messages::data::ParameterDescription;
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
    TARGET_TYPE_BYTE_PORTAL, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::failure::{Failure, Result, c_string, sqlstate};
use crate::login::REPORTED;
use crate::portal::{Portal, Running};
use crate::prepared::{self, Parsed, Prepared};

/// How long a client that does not read may hold up a shutdown.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// Of prepared statements, and of portals.
const MAX_NAMED: usize = 10_000;

pub(crate) struct Connection {
    client: Client,
    session: Session,
    /// The unnamed statement and the unnamed portal have the empty name.
    statements: HashMap<String, Arc<Prepared>>,
    portals: HashMap<String, Portal>,
    /// Something failed since BEGIN, so the transaction can only be ended.
    transaction_failed: bool,
    /// As the client last heard of them.
    reported: Settings,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.session.close();
    }
}

impl Connection {
    pub(crate) fn new(client: Client, session: Session) -> Self {
        Self {
            reported: session.settings(),
            client,
            session,
            statements: HashMap::new(),
            portals: HashMap::new(),
            transaction_failed: false,
        }
    }

    /// Returns when the client is gone, or the server is draining and the client is between transactions.
    pub(crate) async fn run(&mut self, draining: &CancellationToken) {
        loop {
            let first = match self.session.in_transaction() {
                true => Some(self.client.receive().await),
                false => draining.run_until_cancelled(self.client.receive()).await,
            };
            let Some(Ok(first)) = first else { return };
            if self.exchange(first).await.is_err() {
                return;
            }
        }
    }

    pub(crate) async fn announce_shutdown(mut self) {
        self.portals.clear();
        let farewell = self.client.hang_up(sqlstate::SHUTDOWN, "the server is shutting down");
        let _ = tokio::time::timeout(FAREWELL_TIMEOUT, farewell).await;
    }

    /// Handles one simple query, or the extended-protocol messages up to a Sync.
    async fn exchange(&mut self, mut request: Request) -> Result<()> {
        let mut skipping = false;
        loop {
            let is_last =
                matches!(request, Request::Sync(_)) || (!skipping && matches!(request, Request::Query(_)));
            let outcome = match request {
                Request::Terminate(_) => Err(Failure::Disconnected),
                _ if skipping => Ok(()),
                request => self.handle(request).await,
            };
            if let Err(failure) = outcome {
                self.report(failure).await?;
                skipping = true;
            }
            if is_last {
                return self.ready().await;
            }
            request = self.client.receive().await?;
        }
    }

    async fn handle(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Query(query) => self.simple_query(query.query.into()).await,
            Request::Parse(parse) => self.parse(parse).await,
            Request::Bind(bind) => self.bind(bind).await,
            Request::Describe(describe) => self.describe(describe).await,
            Request::Execute(execute) => self.execute(execute).await,
            Request::Close(close) => self.close(close).await,
            Request::Flush(_) => self.client.flush().await,
            // The protocol asks that what remains of a refused COPY be ignored.
            Request::Sync(_) | Request::CopyData(_) | Request::CopyDone(_) | Request::CopyFail(_) => Ok(()),
            _ => {
                Err(self.client.hang_up(sqlstate::PROTOCOL_VIOLATION, "unexpected message after login").await)
            }
        }
    }

    async fn report(&mut self, failure: Failure) -> Result<()> {
        let Failure::Error(info) = failure else { return Err(failure) };
        tracing::debug!(sqlstate = info.code, "statement failed");
        self.transaction_failed = self.session.in_transaction();
        self.client.send(Reply::ErrorResponse((*info).into())).await?;
        self.client.flush().await
    }

    async fn ready(&mut self) -> Result<()> {
        let status = match (self.session.in_transaction(), self.transaction_failed) {
            (false, _) => TransactionStatus::Idle,
            (true, false) => TransactionStatus::Transaction,
            (true, true) => TransactionStatus::Error,
        };
        // A suspended portal outlives a Sync only inside a transaction that can still use it.
        if status != TransactionStatus::Transaction {
            self.portals.clear();
        }
        let settings = self.session.settings();
        for name in REPORTED.into_iter().filter(|_| settings != self.reported) {
            if let Some(value) =
                settings.get(name).ok().filter(|value| self.reported.get(name).is_ok_and(|old| old != *value))
            {
                self.client
                    .send(Reply::ParameterStatus(ParameterStatus::new(name.into(), c_string(&value))))
                    .await?;
            }
        }
        self.reported = settings;
        self.client.send(Reply::ReadyForQuery(ReadyForQuery::new(status))).await?;
        self.client.flush().await
    }

    async fn simple_query(&mut self, source: Arc<str>) -> Result<()> {
        let pieces = split(&source);
        if pieces.is_empty() {
            return self.client.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await;
        }
        // As in Postgres, nothing runs if any of it cannot be parsed.
        for parsed in
            pieces.into_iter().map(|piece| Parsed::new(&source, piece)).collect::<Result<Vec<_>>>()?
        {
            let parsed = self.admit(Arc::new(parsed))?;
            let mut running =
                Running::start(&mut self.client, &self.session, parsed.clone(), Vec::new()).await?;
            running.send_description(&mut self.client).await?;
            running.send_rows(&mut self.client, usize::MAX).await?;
            self.finished(&parsed.statement);
        }
        Ok(())
    }

    /// What to run for a statement, given the state of the transaction and of the prepared statements.
    fn admit(&self, parsed: Arc<Parsed>) -> Result<Arc<Parsed>> {
        match &parsed.statement {
            Statement::Rollback | Statement::Savepoint(SavepointAction::RollBack, _) => {}
            Statement::Commit if self.transaction_failed => {
                return Ok(Arc::new(parsed.replaced_by(Statement::Rollback)));
            }
            _ if self.transaction_failed => {
                let message =
                    "current transaction is aborted, commands ignored until end of transaction block";
                return Err(Failure::new(sqlstate::IN_FAILED_TRANSACTION, message));
            }
            Statement::Deallocate(Some(name)) => _ = self.statement(&statement_name(name))?,
            _ => {}
        }
        Ok(parsed)
    }

    /// The connection's own share of a statement that the engine has run.
    fn finished(&mut self, statement: &Statement) {
        match statement {
            Statement::Commit | Statement::Rollback => {
                self.transaction_failed = false;
                self.portals.clear();
            }
            Statement::Savepoint(SavepointAction::RollBack, _) => self.transaction_failed = false,
            Statement::Deallocate(Some(name)) => _ = self.statements.remove(&statement_name(name)),
            Statement::Deallocate(None) | Statement::Discard { all: true } => {
                self.statements.retain(|name, _| name.is_empty());
            }
            _ => {}
        }
    }

    fn statement(&self, name: &str) -> Result<&Arc<Prepared>> {
        self.statements.get(name).ok_or_else(|| {
            Failure::new(sqlstate::UNKNOWN_STATEMENT, format!("prepared statement \"{name}\" does not exist"))
        })
    }

    async fn parse(&mut self, parse: Parse) -> Result<()> {
        let name = parse.name.unwrap_or_default();
        if name.is_empty() {
            self.statements.remove(&name);
        } else if self.statements.contains_key(&name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(Failure::new(sqlstate::DUPLICATE_STATEMENT, message));
        }
        check_room(self.statements.len(), "prepared statements")?;
        let parsed = Parsed::at_most_one(&parse.query.into())?.map(Arc::new);
        if let Some(parsed) = &parsed {
            self.admit(parsed.clone())?;
        }
        let prepared = self.client.wait(Prepared::new(&self.session, parsed, &parse.type_oids)).await??;
        self.statements.insert(name, Arc::new(prepared));
        self.client.send(Reply::ParseComplete(ParseComplete::new())).await
    }

    async fn bind(&mut self, bind: Bind) -> Result<()> {
        let prepared = self.statement(bind.statement_name.as_deref().unwrap_or_default())?;
        check_room(self.portals.len(), "portals")?;
        let portal = Portal::bind(prepared.clone(), &bind, &self.session.settings().time_zone())?;
        let name = bind.portal_name.unwrap_or_default();
        if !name.is_empty() && self.portals.contains_key(&name) {
            return Err(Failure::new(
                sqlstate::DUPLICATE_PORTAL,
                format!("portal \"{name}\" already exists"),
            ));
        }
        self.portals.insert(name, portal);
        self.client.send(Reply::BindComplete(BindComplete::new())).await
    }

    async fn describe(&mut self, describe: Describe) -> Result<()> {
        let name = describe.name.unwrap_or_default();
        let description = match describe.target_type {
            TARGET_TYPE_BYTE_STATEMENT => {
                let prepared = self.statement(&name)?.clone();
                let oids = prepared.parameters.iter().map(|parameter| parameter.oid()).collect();
                self.client.send(Reply::ParameterDescription(ParameterDescription::new(oids))).await?;
                prepared.columns.description()
            }
            TARGET_TYPE_BYTE_PORTAL if let Some(portal) = self.portals.get(&name) => portal.description(),
            // A cursor is a portal too.
            TARGET_TYPE_BYTE_PORTAL => {
                let cursor = Ident { value: name.clone(), quoted: true, position: Position::START };
                let described =
                    self.session.describe(&Statement::Fetch { cursor, count: None, skips: false }, &[]).await;
                prepared::columns(&described.map_err(|_| unknown_portal(&name))?.output)?.description()
            }
            _ => return Err(unknown_target()),
        };
        self.client.send(description).await
    }

    async fn execute(&mut self, execute: Execute) -> Result<()> {
        let name = execute.name.unwrap_or_default();
        // Taken out while it runs, so that a failure or a cancellation drops it and stops its work.
        let mut portal = self.portals.remove(&name).ok_or_else(|| unknown_portal(&name))?;
        let Some(parsed) = portal.parsed() else {
            self.portals.insert(name, portal);
            return self.client.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await;
        };
        let parsed = self.admit(parsed)?;
        let limit = usize::try_from(execute.max_rows).ok().filter(|&rows| rows > 0).unwrap_or(usize::MAX);
        portal.execute(&mut self.client, &self.session, parsed.clone(), limit).await?;
        self.portals.insert(name, portal);
        self.finished(&parsed.statement);
        Ok(())
    }

    async fn close(&mut self, close: Close) -> Result<()> {
        let name = close.name.unwrap_or_default();
        match close.target_type {
            TARGET_TYPE_BYTE_STATEMENT => _ = self.statements.remove(&name),
            TARGET_TYPE_BYTE_PORTAL => _ = self.portals.remove(&name),
            _ => return Err(unknown_target()),
        }
        self.client.send(Reply::CloseComplete(CloseComplete::new())).await
    }
}

/// Postgres folds an unquoted name in SQL, and takes a name in a Parse message as it is.
fn statement_name(name: &Ident) -> String {
    if name.quoted { name.value.clone() } else { name.value.to_lowercase() }
}

fn check_room(count: usize, what: &str) -> Result<()> {
    match count < MAX_NAMED {
        true => Ok(()),
        false => Err(Failure::new(sqlstate::TOO_LARGE, format!("a connection can have {MAX_NAMED} {what}"))),
    }
}

fn unknown_portal(name: &str) -> Failure {
    Failure::new(sqlstate::UNKNOWN_PORTAL, format!("portal \"{name}\" does not exist"))
}

fn unknown_target() -> Failure {
    Failure::new(sqlstate::PROTOCOL_VIOLATION, "the message names neither a statement nor a portal")
}
