//! Sends each kind of action, and tells from the answer what became of it.

use bergsql_storage::{Location, Storage};
use http::Method;
use iceberg::TableUpdate;
use serde_json::json;

use super::server::{Loaded, Server};
use super::{RestCatalog, request};
use crate::landing::{self, Sent};
use crate::{Action, Catalog, Change, Error, Outcome, Result, TableName, TableState};

/// For a request that leaves nothing to look for. `explain` names the refusals that have a meaning.
fn outcome<T>(answer: Result<T>, explain: impl FnOnce(Error) -> Error) -> Result<Outcome> {
    match answer {
        Ok(_) => Ok(Outcome::Committed(Vec::new())),
        Err(error) if error.is_doubtful() => Ok(Outcome::Unknown(error)),
        Err(error) => Err(explain(error)),
    }
}

/// For a request that would give a table `name`.
pub(super) fn naming(error: Error, name: &TableName) -> Error {
    match () {
        () if error.has_status(&[409]) => Error::TableExists(name.clone()),
        () if error.has_code("NoSuchNamespaceException") => Error::NoSuchNamespace(name.namespace.clone()),
        () => error,
    }
}

fn is_missing_route(error: &Error) -> bool {
    let is_about_a_name = error.failure().is_some_and(|failure| failure.code.starts_with("NoSuch"));
    error.has_status(&[405, 406, 501]) || error.has_status(&[404]) && !is_about_a_name
}

pub(super) fn mentions(error: &Error, word: &str) -> bool {
    error.has_status(&[400])
        && error.failure().is_some_and(|failure| failure.message.to_lowercase().contains(word))
}

impl RestCatalog {
    pub(super) async fn carry_out(
        &self,
        server: &Server,
        actions: &[Action],
        files: &dyn Storage,
    ) -> Result<Outcome> {
        let client = &server.client;
        match actions {
            [Action::CreateNamespace(namespace)] => {
                let body =
                    server.levels(namespace).map(|_| json!({ "namespace": namespace, "properties": {} }))?;
                outcome(client.send(Method::POST, &server.path("namespaces"), Some(&body)).await, |error| {
                    if error.has_status(&[409]) { Error::NamespaceExists(namespace.clone()) } else { error }
                })
            }
            [Action::DropNamespace(namespace)] => outcome(
                client.send(Method::DELETE, &server.in_namespace(namespace, "")?, None).await,
                |error| match () {
                    () if error.has_status(&[404]) => Error::NoSuchNamespace(namespace.clone()),
                    () if error.has_status(&[409]) || mentions(&error, "not empty") => {
                        Error::NamespaceNotEmpty(namespace.clone())
                    }
                    () => error,
                },
            ),
            [Action::Rename { from, to }] => {
                let body =
                    server.named("tables", to).map(|_| json!({ "source": from, "destination": to }))?;
                outcome(
                    client.send(Method::POST, &server.path("tables/rename"), Some(&body)).await,
                    |error| match () {
                        () if error.has_code("NoSuchTableException") => Error::NoSuchTable(from.clone()),
                        () if is_missing_route(&error) => self.lacks("rename a table"),
                        () => naming(error, to),
                    },
                )
            }
            [Action::Drop(name, expected)] => self.drop_table(server, name, expected.as_ref()).await,
            [Action::Change(base, change)] if base.metadata_location.is_none() && !base.is_announced => {
                self.create_or_register(server, base, change, files).await
            }
            _ => self.change_tables(server, actions).await,
        }
    }

    fn lacks(&self, ability: &str) -> Error {
        Error::Unsupported(format!("the server of catalog {} cannot {ability}", self.name()))
    }

    async fn drop_table(
        &self,
        server: &Server,
        name: &TableName,
        expected: Option<&Location>,
    ) -> Result<Outcome> {
        let mut is_empty = false;
        // The protocol has no conditional drop, so this is as close as it gets.
        if let Some(expected) = expected {
            let now = self.load_table(name).await?;
            if now.metadata_location.as_ref() != Some(expected) {
                return Err(Error::TableChanged(name.clone()));
            }
            is_empty = now.metadata.snapshots().len() == 0;
        }
        // Left unsaid, some servers purge, and without our guards.
        let path =
            |purge: bool| server.named("tables", name).map(|path| format!("{path}?purgeRequested={purge}"));
        let mut answer = server.client.send(Method::DELETE, &path(false)?, None).await;
        // S3 Tables drops only with a purge, which costs an empty table nothing.
        if is_empty && answer.as_ref().is_err_and(|error| mentions(error, "purge")) {
            answer = server.client.send(Method::DELETE, &path(true)?, None).await;
        }
        outcome(
            answer,
            |error| if error.has_status(&[404]) { Error::NoSuchTable(name.clone()) } else { error },
        )
    }

    pub(super) async fn send_create(
        &self,
        server: &Server,
        draft: &TableState,
        is_staged: bool,
    ) -> Result<Loaded> {
        let stated = Some(draft.metadata.location()).filter(|location| !location.is_empty());
        match server.create(&draft.name, &request::create(draft, stated, is_staged)).await {
            // Glue does not choose one.
            Err(error) if stated.is_none() && mentions(&error, "location") => {
                let location = self.default_location(&draft.name).await?;
                server.create(&draft.name, &request::create(draft, Some(location.as_str()), is_staged)).await
            }
            answer => answer,
        }
    }

    async fn create_or_register(
        &self,
        server: &Server,
        base: &TableState,
        change: &Change,
        files: &dyn Storage,
    ) -> Result<Outcome> {
        let name = &base.name;
        if base.metadata.metadata_log().is_empty() {
            if !change.updates.is_empty() {
                return Err(self.lacks("create a table and change it in one commit"));
            }
            return outcome(self.send_create(server, base, false).await, |error| naming(error, name));
        }
        let next = base.write_next(change, files).await?;
        let body = json!({ "name": name.name, "metadata-location": next.metadata_location });
        let answer = server
            .client
            .send(Method::POST, &server.in_namespace(&name.namespace, "/register")?, Some(&body))
            .await;
        let sent = [Sent { base, change, next: &next }];
        match answer {
            Ok(_) => Ok(Outcome::Committed(Vec::new())),
            Err(error) if is_missing_route(&error) => Err(self.lacks("register a table")),
            Err(error) if error.is_doubtful() => Ok(landing::look_for(self, &sent, error).await),
            Err(error) if error.has_status(&[409]) => landing::after_refusal(self, &sent, error).await,
            Err(error) => Err(naming(error, name)),
        }
    }

    async fn change_tables(&self, server: &Server, actions: &[Action]) -> Result<Outcome> {
        let mut changes = Vec::new();
        for action in actions {
            match action {
                Action::Change(base, change) if base.metadata_location.is_some() || base.is_announced => {
                    changes.push((base, change, base.apply(change.clone())?))
                }
                _ => return Err(self.lacks("commit these statements as one")),
            }
        }
        let sent = Vec::from_iter(changes.iter().map(|(base, change, next)| Sent { base, change, next }));
        // No requirement says "no new ref", and the server would drop one on a snapshot that we remove.
        for Sent { base, change, .. } in &sent {
            let removes =
                change.updates.iter().any(|update| matches!(update, TableUpdate::RemoveSnapshots { .. }));
            if removes && self.load_table(&base.name).await?.metadata_location != base.metadata_location {
                return Ok(Outcome::Rejected);
            }
        }
        let answer = match &sent[..] {
            [only] => {
                let (name, body) = (&only.base.name, request::commit(only)?);
                let answer = server.send_for(only.base, Method::POST, "", Some(&body)).await;
                answer.and_then(|json| {
                    let state =
                        server.with_storage(name, server.client.parse(&json)?, only.base.storage.clone());
                    state.map(|state| vec![state]).map_err(|error| server.client.misled(error))
                })
            }
            several => {
                let body = json!({ "table-changes": several.iter().map(request::commit).collect::<Result<Vec<_>>>()? });
                server
                    .client
                    .send(Method::POST, &server.path("transactions/commit"), Some(&body))
                    .await
                    .map(|_| Vec::new())
            }
        };
        match answer {
            Ok(states) => Ok(Outcome::Committed(states)),
            Err(error) if sent.len() > 1 && is_missing_route(&error) => {
                Err(self.lacks("commit to several tables as one"))
            }
            Err(error) if error.is_doubtful() => Ok(landing::look_for(self, &sent, error).await),
            // A rival that no requirement rules out can make a sequence number stale, which some call a bad request.
            Err(error) if error.has_status(&[400, 404, 409]) => {
                landing::after_refusal(self, &sent, error).await
            }
            Err(error) => Err(error),
        }
    }
}
