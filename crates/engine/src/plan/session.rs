//! Statements that change only the session: USE, SET, and the bounds and savepoints of a transaction.

use std::sync::Arc;

use bergsql_syntax::{Ident, Name, SavepointAction, Statement, parse_name};
use bergsql_table::Transaction;

use super::cursor::folded;
use super::step::Step;
use super::{Physical, Planner};
use crate::Session;
use crate::error::{At, Error, Kind, Result};
use crate::names::Defaults;
use crate::session::{Mark, Open, Preferences, State};
use crate::settings::{READ_ONLY, SEARCH_PATH};

const MAX_SAVEPOINTS: usize = 10_000;

impl Session {
    /// The first namespace of the list that exists.
    pub(crate) async fn search_path(&self, list: &str) -> Result<Defaults> {
        for name in list.split(',').filter_map(|entry| parse_name(entry).ok()) {
            if let Some((catalog, namespace)) = self.find_namespace(&name.parts).await? {
                return Ok(Defaults { catalog, namespace: Some(namespace) });
            }
        }
        Ok(Defaults { namespace: None, ..self.defaults() })
    }

    /// A local change is forgotten when the transaction ends, and so is none at all outside one.
    pub(crate) fn prefer(
        &self,
        is_local: bool,
        change: impl Fn(&mut Preferences) -> Result<()>,
    ) -> Result<()> {
        let state = &mut *self.state();
        let mut changed = state.now.clone();
        change(&mut changed)?;
        match &mut state.open {
            None if is_local => return Ok(()),
            Some(open) if is_local => drop(open.lasting.get_or_insert_with(|| state.now.clone())),
            Some(Open { lasting: Some(lasting), .. }) => change(lasting)?,
            _ => {}
        }
        state.now = changed;
        Ok(())
    }

    /// As SHOW gives it.
    pub(crate) fn setting(&self, name: &str) -> Result<String> {
        let state = self.state();
        let is_read_only = self.engine.0.read_only
            || state.open.as_ref().map_or(state.now.settings.is_read_only(), |open| open.is_read_only);
        match name {
            SEARCH_PATH => {
                Ok(state.now.defaults.namespace.as_ref().map(ToString::to_string).unwrap_or_default())
            }
            READ_ONLY => Ok(if is_read_only { "on" } else { "off" }.into()),
            other => state.now.settings.get(other),
        }
    }
}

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

    pub(super) async fn change_session(&self, statement: &Statement) -> Result<Physical> {
        let place = match statement {
            Statement::Use(name) => Some(self.place(name).await?),
            Statement::Set { name, value, .. } if name.value == SEARCH_PATH => {
                Some(self.session.search_path(value).await?)
            }
            Statement::Set { name, value, .. } => {
                self.session.settings().set(&name.value, value).at(name.position).map(|()| None)?
            }
            Statement::Reset(Some(name)) | Statement::SetDefault { name, .. } => {
                self.session.setting(&name.value).at(name.position).map(|_| None)?
            }
            Statement::Discard { all: true } if self.transaction.is_explicit => {
                return Err(Error::new(Kind::InvalidQuery, "DISCARD ALL cannot run inside a transaction"));
            }
            _ => None,
        };
        let (session, statement) = (self.session.clone(), statement.clone());
        Ok(Step::effect(("SessionExec", String::new()), async move {
            let initial = session.state().initial.clone();
            match (&statement, &mut *session.state()) {
                (Statement::Set { name, value, .. }, state) if name.value == READ_ONLY => {
                    state
                        .open
                        .iter_mut()
                        .for_each(|open| open.is_read_only = value.eq_ignore_ascii_case("on"));
                    return Ok(());
                }
                (Statement::Discard { all: true }, state) => state.cursors.clear(),
                _ => {}
            }
            session.prefer(
                matches!(
                    statement,
                    Statement::Set { is_local: true, .. } | Statement::SetDefault { is_local: true, .. }
                ),
                |now| {
                    match (&statement, &place) {
                        (_, Some(place)) => now.defaults = place.clone(),
                        (Statement::Set { name, value, .. }, _) => now.settings.set(&name.value, value)?,
                        (Statement::Reset(Some(name)) | Statement::SetDefault { name, .. }, _)
                            if name.value == SEARCH_PATH =>
                        {
                            now.defaults = initial.defaults.clone()
                        }
                        (Statement::Reset(Some(name)) | Statement::SetDefault { name, .. }, _) => {
                            now.settings.set(&name.value, &initial.settings.get(&name.value)?)?
                        }
                        (Statement::Reset(None) | Statement::Discard { all: true }, _) => {
                            *now = initial.clone()
                        }
                        // Prepared statements and plans are the front end's.
                        _ => {}
                    }
                    Ok(())
                },
            )
        }))
    }

    pub(super) fn begin(&self, read_only: bool) -> Physical {
        let (session, activity) = (self.session.clone(), self.activity.clone());
        Step::effect(("BeginExec", String::new()), async move {
            let mut state = session.state();
            match state.open {
                Some(_) => activity.notice("there is already a transaction in progress"),
                None => {
                    state.open = Some(Open {
                        transaction: Transaction::new(&session.engine.0.environment, true),
                        is_read_only: read_only || state.now.settings.is_read_only(),
                        has_written: false,
                        savepoints: Vec::new(),
                        at_start: state.now.clone(),
                        lasting: None,
                    })
                }
            }
            Ok(())
        })
    }

    pub(super) fn savepoint(&self, action: SavepointAction, name: &Ident) -> Result<Physical> {
        if !self.transaction.is_explicit {
            return Err(Error::new(Kind::NoTransaction, "savepoints can only be used in a transaction"));
        }
        let (session, transaction, name) = (self.session.clone(), self.transaction.clone(), folded(name));
        Ok(Step::effect(("SavepointExec", name.clone()), async move {
            let work = transaction.savepoint().await;
            let target = {
                let State {
                    open: Some(Open { savepoints, lasting, .. }),
                    now,
                    cursors,
                    cursors_declared,
                    ..
                } = &mut *session.state()
                else {
                    return Ok(());
                };
                let missing =
                    || Error::new(Kind::NoSuchSavepoint, format!("savepoint \"{name}\" does not exist"));
                let position = savepoints.iter().rposition(|(other, _)| *other == name).ok_or_else(missing);
                match action {
                    SavepointAction::Set if savepoints.len() == MAX_SAVEPOINTS => {
                        return Err(Error::new(
                            Kind::TooLarge,
                            format!("a transaction can have {MAX_SAVEPOINTS} savepoints"),
                        ));
                    }
                    SavepointAction::Set => {
                        let mark = Mark {
                            work,
                            now: now.clone(),
                            lasting: lasting.clone(),
                            cursors_declared: *cursors_declared,
                        };
                        savepoints.push((name.clone(), Arc::new(mark)))
                    }
                    SavepointAction::Release => savepoints.truncate(position?),
                    SavepointAction::RollBack => savepoints.truncate(position? + 1),
                }
                let target = savepoints
                    .last()
                    .filter(|_| action == SavepointAction::RollBack)
                    .map(|(_, target)| target.clone());
                target.inspect(|target| {
                    (*now, *lasting) = (target.now.clone(), target.lasting.clone());
                    cursors.retain(|_, cursor| cursor.number <= target.cursors_declared);
                })
            };
            if let Some(target) = target {
                transaction.roll_back_to(&target.work).await;
            }
            Ok(())
        }))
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
                let Some(transaction) = session.leave_transaction(true) else { return Ok(()) };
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
