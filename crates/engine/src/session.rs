//! One user's conversation with the engine.

use std::any::Any;
use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bergsql_catalog::TableName;
use bergsql_syntax::Statement;
use bergsql_table::{Activity, Table};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_plan::execute_stream;
use datafusion::scalar::ScalarValue;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::Engine;
use crate::error::{Error, Kind, Result};
use crate::names::{self, Defaults};
use crate::plan::{Planner, writes};
use crate::settings::Settings;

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
    /// Inside a transaction, the tables that it has used, by catalog and name.
    pub pinned: Option<HashMap<(String, TableName), Table>>,
}

impl State {
    pub fn new(engine: &Engine) -> Self {
        Self {
            defaults: Defaults { catalog: engine.0.catalogs[0].clone(), namespace: None },
            settings: Settings::default(),
            pinned: None,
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
        let context = planner.datafusion.task_ctx();
        let batches =
            stream::once(async { execute_stream(plan, context) }).try_flatten().map_err(Error::from);
        let batches = AssertUnwindSafe(batches)
            .catch_unwind()
            .map(|batch| batch.unwrap_or_else(|panic| Err(internal(panic))));
        let (has_rows, writes) = (!matches!(output, Output::Done(_)), writes(statement));
        let batches = batches.map_err(move |error| if writes { error.saying_what_changed() } else { error });
        let batches = batches.try_filter(move |_| std::future::ready(has_rows)).boxed();
        Ok(Execution { output, batches, activity: planner.activity })
    }

    /// Parses and runs one statement, and collects its rows.
    pub async fn sql(&self, text: &str) -> Result<Vec<RecordBatch>> {
        self.execute(&bergsql_syntax::parse(text)?, Vec::new()).await?.batches.try_collect().await
    }

    pub fn in_transaction(&self) -> bool {
        self.state().pinned.is_some()
    }

    /// Every `namespace.table` of the default catalog.
    pub async fn table_names(&self) -> Result<Vec<String>> {
        let catalog = self.state().defaults.catalog.clone();
        Ok(names::all_tables(&*catalog).await?.iter().map(TableName::to_string).collect())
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
