//! One user's conversation with the engine.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bergsql_catalog::TableName;
use bergsql_syntax::Statement;
use bergsql_table::{Activity, Savepoint, Transaction};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use crate::error::Result;
use crate::execute::without_panic;
use crate::names::Defaults;
use crate::plan::{Cursor, Feed, Planner};
use crate::presence::Presence;
use crate::{Engine, Settings, User};

#[derive(Debug, Clone)]
pub enum Output {
    Rows(SchemaRef),
    /// The batches hold Int64s that add up to a number of rows. The text is the command tag before it.
    Count(&'static str),
    /// There are no rows. The text is the command tag.
    Done(&'static str),
}

#[derive(Debug)]
pub struct Description {
    /// `None` where the statement does not tell the type.
    pub parameters: Vec<Option<DataType>>,
    /// The positions, from 0, of the text parameters that stand for a uuid.
    pub uuid_parameters: Vec<usize>,
    pub output: Output,
}

pub struct Execution {
    pub output: Output,
    /// The statement runs while this is polled, and is cancelled if it is dropped.
    pub batches: BoxStream<'static, Result<RecordBatch>>,
    pub activity: Arc<Activity>,
    /// For COPY FROM STDIN, which waits for it.
    pub feed: Option<Feed>,
}

/// A remote user who has proved who they are.
pub struct Login {
    pub user: User,
    pub pid: i32,
    pub client: SocketAddr,
    /// The default catalog, if one has this name.
    pub database: Option<String>,
    pub settings: Settings,
}

/// What USE and SET change.
#[derive(Clone)]
pub(crate) struct Preferences {
    pub defaults: Defaults,
    pub settings: Settings,
}

/// Between BEGIN and its end.
pub(crate) struct Open {
    pub transaction: Arc<Transaction>,
    pub is_read_only: bool,
    pub has_written: bool,
    /// Oldest first.
    pub savepoints: Vec<(String, Arc<Mark>)>,
    /// What a rollback restores.
    pub at_start: Preferences,
    /// What the preferences go back to, once SET LOCAL has been used.
    pub lasting: Option<Preferences>,
}

/// What a savepoint keeps.
pub(crate) struct Mark {
    pub work: Savepoint,
    pub now: Preferences,
    pub lasting: Option<Preferences>,
    pub cursors_declared: u64,
}

pub(crate) struct State {
    pub now: Preferences,
    /// What RESET goes back to.
    pub initial: Preferences,
    pub open: Option<Open>,
    pub cursors: HashMap<String, Cursor>,
    /// Closed ones too.
    pub cursors_declared: u64,
}

/// A clone is the same session.
#[derive(Clone)]
pub struct Session {
    pub(crate) engine: Engine,
    pub(crate) presence: Arc<Presence>,
    state: Arc<Mutex<State>>,
}

impl Session {
    pub(crate) fn new(engine: Engine, login: Option<Login>) -> Self {
        let database = login.as_ref().and_then(|login| login.database.as_deref());
        let catalogs = &engine.0.catalogs;
        let catalog =
            catalogs.iter().find(|catalog| Some(catalog.name()) == database).unwrap_or(&catalogs[0]).clone();
        let settings = login.as_ref().map(|login| login.settings.clone()).unwrap_or_default();
        let now = Preferences { defaults: Defaults { catalog, namespace: None }, settings };
        let presence = Arc::new(Presence {
            pid: login.as_ref().map_or(std::process::id() as i32, |login| login.pid),
            client: login.as_ref().map(|login| login.client),
            user: login.map(|login| login.user),
            since_ms: engine.0.environment.clock.now(),
            latest: Mutex::default(),
        });
        engine.0.roster.add(&presence);
        let state =
            State { initial: now.clone(), now, open: None, cursors: HashMap::new(), cursors_declared: 0 };
        Self { state: Arc::new(Mutex::new(state)), presence, engine }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn defaults(&self) -> Defaults {
        self.state().now.defaults.clone()
    }

    pub fn settings(&self) -> Settings {
        self.state().now.settings.clone()
    }

    /// Changes nothing. A type in `declared` wins over the one that the statement implies.
    pub async fn describe(
        &self,
        statement: &Statement,
        declared: &[Option<DataType>],
    ) -> Result<Description> {
        without_panic(Planner::new(self, declared.to_vec(), None).describe(statement)).await
    }

    /// Parses and runs one statement, and collects its rows.
    pub async fn sql(&self, text: &str) -> Result<Vec<RecordBatch>> {
        self.execute(&bergsql_syntax::parse(text)?, text, Vec::new()).await?.batches.try_collect().await
    }

    pub fn in_transaction(&self) -> bool {
        self.state().open.is_some()
    }

    /// Ends the transaction, if there is one. Returns whether that undid anything.
    pub async fn roll_back(&self) -> bool {
        let Some(transaction) = self.leave_transaction(false) else { return false };
        transaction.roll_back().await
    }

    /// Rolls back, and closes the cursors, which would otherwise keep the session alive.
    pub fn close(&self) {
        if self.state().open.as_ref().is_some_and(|open| open.has_written) {
            self.presence.log("rolled back", "", "08003");
        }
        self.leave_transaction(false);
        self.state().cursors.clear();
    }

    pub(crate) fn leave_transaction(&self, commits: bool) -> Option<Arc<Transaction>> {
        let mut state = self.state();
        let Open { transaction, lasting, at_start, .. } = state.open.take()?;
        state.now = if commits { lasting.unwrap_or(state.now.clone()) } else { at_start };
        state.cursors.retain(|_, cursor| {
            cursor.is_settled |= commits && cursor.is_held;
            cursor.is_settled
        });
        self.presence.latest().is_in_transaction = false;
        Some(transaction)
    }

    /// The open one, or else one that lasts for a statement.
    pub(crate) fn transaction(&self) -> Arc<Transaction> {
        let open = self.state().open.as_ref().map(|open| open.transaction.clone());
        open.unwrap_or_else(|| Transaction::new(&self.engine.0.environment, false))
    }

    /// Every `namespace.table` of the default catalog.
    pub async fn table_names(&self) -> Result<Vec<String>> {
        Ok(self.all_tables(&*self.defaults().catalog).await?.iter().map(TableName::to_string).collect())
    }
}
