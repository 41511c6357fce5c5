//! One user's conversation with the engine.

use std::any::Any;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bergsql_catalog::TableName;
use bergsql_syntax::Statement;
use bergsql_table::{Activity, Transaction};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_plan::{collect, execute_stream};
use datafusion::scalar::ScalarValue;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::Engine;
use crate::error::{Error, Kind, Result};
use crate::names::Defaults;
use crate::plan::{Physical, Planner, may_plan_again, writes};
use crate::settings::Settings;

/// How often a statement is planned again after other writers have changed what it read.
const REPLANS: usize = 5;

#[derive(Debug, Clone)]
pub enum Output {
    Rows(SchemaRef),
    /// The batches hold one Int64, the number of rows written. The text is the command tag before it.
    Count(&'static str),
    /// There are no rows. The text is the command tag.
    Done(&'static str),
}

#[derive(Debug)]
pub struct Description {
    /// `None` where the statement does not tell the type.
    pub parameters: Vec<Option<DataType>>,
    pub output: Output,
}

pub struct Execution {
    pub output: Output,
    /// The statement runs while this is polled, and is cancelled if it is dropped.
    pub batches: BoxStream<'static, Result<RecordBatch>>,
    pub activity: Arc<Activity>,
}

#[derive(Clone)]
pub(crate) struct State {
    pub defaults: Defaults,
    pub settings: Settings,
    /// Between BEGIN and its end.
    pub transaction: Option<Arc<Transaction>>,
    pub is_read_only: bool,
}

impl State {
    pub fn new(engine: &Engine) -> Self {
        Self {
            defaults: Defaults { catalog: engine.0.catalogs[0].clone(), namespace: None },
            settings: Settings::default(),
            transaction: None,
            is_read_only: false,
        }
    }
}

/// A clone is the same session.
#[derive(Clone)]
pub struct Session {
    pub(crate) engine: Engine,
    state: Arc<Mutex<State>>,
}

impl Session {
    pub(crate) fn new(engine: Engine) -> Self {
        Self { state: Arc::new(Mutex::new(State::new(&engine))), engine }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes nothing. A type in `declared` wins over the one that the statement implies.
    pub async fn describe(
        &self,
        statement: &Statement,
        declared: &[Option<DataType>],
    ) -> Result<Description> {
        without_panic(Planner::new(self, declared.to_vec(), None).describe(statement)).await
    }

    /// A parameter that is text is cast to the type that its place implies.
    pub async fn execute(&self, statement: &Statement, parameters: Vec<ScalarValue>) -> Result<Execution> {
        let is_telling = |kind: &DataType| !kind.is_null() && !kind.is_string();
        let types = parameters.iter().map(|value| Some(value.data_type()).filter(is_telling)).collect();
        let mut planner = Planner::new(self, types, Some(parameters));
        let (output, plan) = without_panic(planner.plan(statement)).await?;
        let activity = planner.activity.clone();
        let batches = match may_plan_again(statement) && !self.in_transaction() {
            true => stream::once(run_until_current(planner, statement.clone(), plan))
                .map_ok(|all| stream::iter(all).map(Ok))
                .try_flatten()
                .boxed(),
            false => {
                let context = planner.datafusion.task_ctx();
                stream::once(async { execute_stream(plan, context) })
                    .try_flatten()
                    .map_err(Error::from)
                    .boxed()
            }
        };
        let batches = AssertUnwindSafe(batches)
            .catch_unwind()
            .map(|batch| batch.unwrap_or_else(|panic| Err(internal(panic))));
        let (has_rows, writes) = (!matches!(output, Output::Done(_)), writes(statement));
        let batches = batches.map_err(move |error| if writes { error.saying_what_changed() } else { error });
        let batches = batches.try_filter(move |_| std::future::ready(has_rows)).boxed();
        Ok(Execution { output, batches, activity })
    }

    /// Parses and runs one statement, and collects its rows.
    pub async fn sql(&self, text: &str) -> Result<Vec<RecordBatch>> {
        self.execute(&bergsql_syntax::parse(text)?, Vec::new()).await?.batches.try_collect().await
    }

    pub fn in_transaction(&self) -> bool {
        self.state().transaction.is_some()
    }

    /// Ends the transaction, if there is one. Returns whether that undid anything.
    pub async fn roll_back(&self) -> bool {
        let Some(transaction) = self.leave_transaction() else { return false };
        transaction.roll_back().await
    }

    pub(crate) fn leave_transaction(&self) -> Option<Arc<Transaction>> {
        let mut state = self.state();
        state.is_read_only = false;
        state.transaction.take()
    }

    /// The open one, or else one that lasts for a statement.
    pub(crate) fn transaction(&self) -> Arc<Transaction> {
        self.state()
            .transaction
            .clone()
            .unwrap_or_else(|| Transaction::new(&self.engine.0.environment, false))
    }

    /// Every `namespace.table` of the default catalog.
    pub async fn table_names(&self) -> Result<Vec<String>> {
        let catalog = self.state().defaults.catalog.clone();
        Ok(self.all_tables(&*catalog).await?.iter().map(TableName::to_string).collect())
    }
}

/// Merging spilt runs takes a batch of each.
const SPILLING_BATCH_ROWS: usize = 1024;

/// A run that commits nothing can be made again, and is then as if it had begun later.
async fn run_until_current(
    mut planner: Planner,
    statement: Statement,
    mut plan: Physical,
) -> Result<Vec<RecordBatch>> {
    let mut replans = 0;
    loop {
        let joins_by_hash = planner.datafusion.config_options().optimizer.prefer_hash_join;
        let is_rerun =
            |error: &Error| error.kind == Kind::Stale || (error.kind == Kind::OutOfMemory && joins_by_hash);
        let error = match collect(plan, planner.datafusion.task_ctx()).await.map_err(Error::from) {
            Err(error) if is_rerun(&error) && replans < REPLANS => error,
            outcome => return outcome,
        };
        replans += 1;
        planner = planner.afresh();
        // A hash join cannot spill, and a merge join can.
        if !joins_by_hash || error.kind == Kind::OutOfMemory {
            let options = planner.datafusion.config_mut().options_mut();
            (options.optimizer.prefer_hash_join, options.execution.batch_size) = (false, SPILLING_BATCH_ROWS);
            // With one partition DataFusion hashes regardless.
            options.execution.target_partitions = 2;
        }
        plan = planner.plan(&statement).await?.1;
    }
}

/// A fault in a library on one statement must not take the other sessions with it.
async fn without_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(internal(panic)))
}

fn internal(panic: Box<dyn Any + Send>) -> Error {
    let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::new(Kind::Internal, format!("internal error: {}", cause.unwrap_or("the statement was aborted")))
}
