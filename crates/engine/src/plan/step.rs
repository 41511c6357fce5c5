//! The physical operator behind everything that is not a query. It runs once, when first polled.
//! So building a plan, as EXPLAIN does, can never change anything.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::internal_err;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt};

use tokio::sync::oneshot;

use super::Physical;
use crate::error::{Error, Kind, Result};

/// What a step gets when it runs.
pub(super) struct Running {
    pub inputs: Vec<SendableRecordBatchStream>,
    metrics: ExecutionPlanMetricsSet,
}

impl Running {
    /// Shown by EXPLAIN ANALYZE.
    pub fn report(&self, name: &'static str, amount: u64) {
        MetricBuilder::new(&self.metrics).counter(name, 0).add(amount as usize);
    }
}

type Work = Box<dyn FnOnce(Running) -> BoxStream<'static, Result<RecordBatch>> + Send>;

/// What a step hands to the step above it, where that is not rows.
pub(super) struct Handed<T>(oneshot::Receiver<T>);

impl<T> Handed<T> {
    /// Runs the step, whose stream `input` is.
    pub async fn take(self, input: SendableRecordBatchStream) -> Result<T> {
        input.try_for_each(|_| async { Ok(()) }).await?;
        self.0.await.map_err(|_| Error::new(Kind::Internal, "a step gave nothing"))
    }
}

pub(super) struct Step {
    name: &'static str,
    detail: String,
    inputs: Vec<Physical>,
    work: Mutex<Option<Work>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl Step {
    /// A step that gives one batch.
    pub fn plan<F: Future<Output = Result<RecordBatch>> + Send + 'static>(
        label: (&'static str, String),
        inputs: Vec<Physical>,
        schema: SchemaRef,
        work: impl FnOnce(Running) -> F + Send + 'static,
    ) -> Physical {
        Self::stream(label, inputs, schema, |running| work(running).map_ok(|batch| stream::iter([Ok(batch)])))
    }

    /// A step whose result is a value.
    pub fn handing<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        label: (&'static str, String),
        inputs: Vec<Physical>,
        work: impl FnOnce(Running) -> F + Send + 'static,
    ) -> (Physical, Handed<T>) {
        let (sender, receiver) = oneshot::channel();
        let work =
            |running| work(running).map_ok(|value| drop(sender.send(value))).map_ok(|()| stream::empty());
        (Self::stream(label, inputs, Arc::new(Schema::empty()), work), Handed(receiver))
    }

    pub fn stream<
        S: Stream<Item = Result<RecordBatch>> + Send + 'static,
        F: Future<Output = Result<S>> + Send + 'static,
    >(
        (name, detail): (&'static str, String),
        inputs: Vec<Physical>,
        schema: SchemaRef,
        work: impl FnOnce(Running) -> F + Send + 'static,
    ) -> Physical {
        let one_partition = Partitioning::UnknownPartitioning(1);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            one_partition,
            EmissionType::Final,
            Boundedness::Bounded,
        );
        let work: Work = Box::new(|running| work(running).try_flatten_stream().boxed());
        Arc::new(Self {
            name,
            detail,
            inputs,
            work: Mutex::new(Some(work)),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    /// A step without inputs or rows.
    pub fn effect(
        label: (&'static str, String),
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Physical {
        let schema = Arc::new(Schema::empty());
        Self::plan(label, Vec::new(), schema.clone(), |_| async {
            work.await.map(|()| RecordBatch::new_empty(schema))
        })
    }

    /// A step whose rows are known already.
    pub fn rows(label: (&'static str, String), rows: RecordBatch) -> Physical {
        Self::plan(label, Vec::new(), rows.schema(), |_| async { Ok(rows) })
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.detail)
    }
}

impl DisplayAs for Step {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl ExecutionPlan for Step {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Physical> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Physical>) -> datafusion::common::Result<Physical> {
        internal_err!("{} is put on top of a plan that is already optimised", self.name)
    }

    fn execute(
        &self,
        _: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::common::Result<SendableRecordBatchStream> {
        let work = self.work.lock().unwrap_or_else(PoisonError::into_inner).take();
        let work =
            work.ok_or_else(|| Error::new(Kind::Internal, format!("{} has already run", self.name)))?;
        let (inputs, metrics) = (self.inputs.clone(), self.metrics.clone());
        let inputs = inputs
            .into_iter()
            .map(|input| execute_stream(input, context.clone()))
            .collect::<Result<_, _>>()?;
        let (elapsed, mut since) = (MetricBuilder::new(&metrics).subset_time("elapsed", 0), None);
        let mut batches = stream::once(async { work(Running { inputs, metrics }) }).flatten().boxed();
        let timed = stream::poll_fn(move |context| {
            let (start, polled) = (*since.get_or_insert_with(Instant::now), batches.poll_next_unpin(context));
            if polled.is_ready() {
                elapsed.add_elapsed(start);
                since = None;
            }
            polled
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), timed.err_into())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
