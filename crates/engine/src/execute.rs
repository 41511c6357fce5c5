//! Runs a statement: plans it, watches over it, and plans it again if another writer came between.

use std::any::Any;
use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bergsql_syntax::{SavepointAction, Statement, redact};
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::physical_plan::{collect, execute_stream};
use datafusion::scalar::ScalarValue;
use futures::stream;
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::error::{Error, Kind, Result};
use crate::plan::{Physical, Planner, may_plan_again, rehearsed, writes};
use crate::presence::{Latest, Running, Watch, shortened};
use crate::sql::{in_zone, zone_in};
use crate::{Execution, Output, Session};

/// How often a statement is planned again after other writers have changed what it read.
const REPLANS: usize = 5;

impl Session {
    /// `text` is what `statement` was parsed from. A parameter that is text is cast to the type that its
    /// place implies.
    pub async fn execute(
        &self,
        statement: &Statement,
        text: &str,
        parameters: Vec<ScalarValue>,
    ) -> Result<Execution> {
        let statement = &*if self.engine.0.is_dry_run {
            Cow::Owned(rehearsed(statement))
        } else {
            Cow::Borrowed(statement)
        };
        let is_telling = |kind: &DataType| !kind.is_null() && !kind.is_string();
        let types = parameters.iter().map(|value| Some(value.data_type()).filter(is_telling)).collect();
        let mut planner = Planner::new(self, types, Some(parameters));
        let (mut watch, activity) = (self.watch(statement, text, &planner), planner.activity.clone());
        let (mut output, plan) = watch.over(without_panic(planner.plan(statement))).await?;
        let feed = planner.feed.take().filter(|_| !planner.is_only_explained);
        let shown = match (&mut output, zone_in(planner.datafusion.config_options())) {
            (Output::Rows(schema), Some(zone)) => {
                let in_zone =
                    |field: &Arc<Field>| Field::clone(field).with_data_type(in_zone(field.data_type(), zone));
                *schema = Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(in_zone))));
                Some(schema.clone())
            }
            _ => None,
        };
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
        let outcome = if undoes(statement) { "rolled back" } else { "changed" };
        let batches = stream::try_unfold((batches, watch), move |(mut batches, mut watch)| async move {
            let batch = watch.over(without_panic(batches.try_next())).await?;
            if batch.is_none() {
                watch.log(outcome, "00000");
            }
            Result::<_>::Ok(batch.map(|batch| (batch, (batches, watch))))
        });
        let (has_rows, writes) = (!matches!(output, Output::Done(_)), writes(statement));
        let batches = batches
            .map_err(move |error| if writes { error.saying_what_changed() } else { error })
            .try_filter(move |_| std::future::ready(has_rows))
            .map(move |batch| shown.as_ref().map_or(batch.clone(), |schema| cast_to(&batch?, schema)));
        Ok(Execution { output, batches: batches.boxed(), activity, feed })
    }

    fn watch(&self, statement: &Statement, text: &str, planner: &Planner) -> Watch {
        let running = Arc::new(Running { activity: planner.activity.clone(), cancel: Default::default() });
        let (settings, is_in_transaction) = (self.settings(), planner.transaction.is_explicit);
        let catalog = self.defaults().catalog.name().into();
        *self.presence.latest() = Latest {
            text: shortened(text).into(),
            since_ms: Some(self.engine.0.environment.clock.now()),
            catalog,
            application: settings.get("application_name").unwrap_or_default(),
            is_in_transaction: is_in_transaction || matches!(statement, Statement::Begin { .. }),
            running: Arc::downgrade(&running),
        };
        let mut state = self.state();
        // How a transaction that has written ends decides what its statements came to.
        let is_logged = match (&mut state.open, statement) {
            (Some(open), _) if undoes(statement) || matches!(statement, Statement::Commit) => {
                open.has_written
            }
            (Some(open), _) if writes(statement) => {
                open.has_written = true;
                true
            }
            _ => writes(statement),
        };
        let entry = is_logged.then(|| (self.presence.clone(), redact(shortened(text))));
        // Giving up on a COMMIT would only hide its outcome.
        let time_left = settings
            .statement_timeout()
            .filter(|_| !matches!(statement, Statement::Commit | Statement::Rollback));
        Watch { running, time_left, entry }
    }
}

fn undoes(statement: &Statement) -> bool {
    matches!(statement, Statement::Rollback | Statement::Savepoint(SavepointAction::RollBack, _))
}

fn cast_to(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns =
        batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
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
pub(crate) async fn without_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(internal(panic)))
}

fn internal(panic: Box<dyn Any + Send>) -> Error {
    let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::new(Kind::Internal, format!("internal error: {}", cause.unwrap_or("the statement was aborted")))
}
