//! Statements that change only the session: USE, SET, and the bounds of a transaction.

use bergsql_syntax::{Name, Statement, parse_name};

use super::step::Step;
use super::{Physical, Planner};
use crate::error::{At, Result};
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
        let mut next = self.session.state().clone();
        match statement {
            Statement::Use(name) => next.defaults = self.place(name).await?,
            Statement::Set { name, value } if name.value == SEARCH_PATH => {
                next.defaults = self.search_path(value).await?
            }
            Statement::Set { name, value } => next.settings.set(&name.value, Some(value)).at(name.position)?,
            Statement::Reset(Some(name)) if name.value == SEARCH_PATH => next.defaults.namespace = None,
            Statement::Reset(Some(name)) => next.settings.set(&name.value, None).at(name.position)?,
            Statement::Reset(None) => (next.settings, next.defaults.namespace) = (Settings::default(), None),
            Statement::Discard { all: true } => next = State::new(&self.session.engine),
            Statement::Begin => drop(next.pinned.get_or_insert_default()),
            Statement::Commit | Statement::Rollback => next.pinned = None,
            // Prepared statements and plans are the front end's.
            _ => {}
        }
        let session = self.session.clone();
        Ok(Step::effect(("SessionExec", String::new()), async move {
            *session.state() = next;
            Ok(())
        }))
    }
}
