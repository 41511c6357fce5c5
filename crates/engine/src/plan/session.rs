//! Statements that change only the session: USE, SET, and the bounds of a transaction.

use bergsql_syntax::{Name, Statement, parse_name};
use bergsql_table::Transaction;

use super::step::Step;
use super::{Physical, Planner};
use crate::error::{At, Error, Kind, Result};
use crate::names::Defaults;
use crate::session::State;
use crate::settings::Settings;

/// Postgres's name for the default namespace.
pub(super) const SEARCH_PATH: &str = "search_path";

impl Planner {
    /// A namespace, or else a catalog.
    pub(super) async fn place(&self, name: &Name) -> Result<Defaults> {
        match (self.session.namespace(&name.parts).await, &name.parts[..]) {
            (Ok((catalog, namespace)), _) => Ok(Defaults { catalog, namespace: Some(namespace) }),
            (Err(error), [only]) => Ok(Defaults {
                catalog: self.session.catalog_named(only)?.ok_or(error.at(name.position()))?,
                namespace: None,
            }),
            (Err(error), _) => Err(error.at(name.position())),
        }
    }

    /// The first namespace of the list that exists.
    async fn search_path(&self, list: &str) -> Result<Defaults> {
        for name in list.split(',').filter_map(|entry| parse_name(entry).ok()) {
            if let Some((catalog, namespace)) = self.session.find_namespace(&name.parts).await? {
                return Ok(Defaults { catalog, namespace: Some(namespace) });
            }
        }
        Ok(Defaults { namespace: None, ..self.session.state().defaults.clone() })
    }

    pub(super) async fn change_session(&self, statement: &Statement) -> Result<Physical> {
        let State { mut defaults, mut settings, .. } = self.session.state().clone();
        match statement {
            Statement::Use(name) => defaults = self.place(name).await?,
            Statement::Set { name, value } if name.value == SEARCH_PATH => {
                defaults = self.search_path(value).await?
            }
            Statement::Set { name, value } => settings.set(&name.value, Some(value)).at(name.position)?,
            Statement::Reset(Some(name)) if name.value == SEARCH_PATH => defaults.namespace = None,
            Statement::Reset(Some(name)) => settings.set(&name.value, None).at(name.position)?,
            Statement::Reset(None) => (settings, defaults.namespace) = (Settings::default(), None),
            Statement::Discard { all: true } if self.transaction.is_explicit => {
                return Err(Error::new(Kind::InvalidQuery, "DISCARD ALL cannot run inside a transaction"));
            }
            Statement::Discard { all: true } => {
                State { defaults, settings, .. } = State::new(&self.session.engine)
            }
            // Prepared statements and plans are the front end's.
            _ => {}
        }
        let session = self.session.clone();
        Ok(Step::effect(("SessionExec", String::new()), async move {
            let mut state = session.state();
            (state.defaults, state.settings) = (defaults, settings);
            Ok(())
        }))
    }

    pub(super) fn begin(&self, read_only: bool) -> Physical {
        let (session, activity) = (self.session.clone(), self.activity.clone());
        Step::effect(("BeginExec", String::new()), async move {
            let mut state = session.state();
            match state.transaction {
                Some(_) => activity.notice("there is already a transaction in progress"),
                None => {
                    (state.transaction, state.is_read_only) =
                        (Some(Transaction::new(&session.engine.0.environment, true)), read_only)
                }
            }
            Ok(())
        })
    }

    /// The transaction is over afterwards, even if it fails to commit.
    pub(super) fn end_transaction(&self, commits: bool) -> Physical {
        let (session, activity) = (self.session.clone(), self.activity.clone());
        Step::effect(
            (if commits { "CommitExec" } else { "RollbackExec" }, "transaction".into()),
            async move {
                if !commits {
                    session.roll_back().await;
                }
                let Some(transaction) = session.leave_transaction() else { return Ok(()) };
                let mut outcome = Ok(());
                for deferred in transaction
                    .commit(&activity)
                    .await
                    .map_err(|error| Error::from(error).saying_what_changed())?
                {
                    match deferred(activity.clone()).await.map_err(Error::from) {
                        Err(error) if error.kind == Kind::NoSuchTable => {
                            activity.notice(format!("no file was deleted, because {error} any more"))
                        }
                        other => outcome = outcome.and(other),
                    }
                }
                outcome.map_err(|error| {
                    Error::new(
                        Kind::AfterCommit,
                        format!("the transaction was committed, but deleting files then failed: {error}"),
                    )
                })
            },
        )
    }
}
