//! The physical operator behind everything that is not a query. It runs once, when first polled,
//! and gives one batch. So building a plan, as EXPLAIN does, can never change anything.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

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
use futures::future::BoxFuture;
use futures::{FutureExt, stream};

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

type Work = Box<dyn FnOnce(Running) -> BoxFuture<'static, Result<RecordBatch>> + Send>;

pub(super) struct Step {
    name: &'static str,
    detail: String,
    inputs: Vec<Physical>,
    work: Mutex<Option<Work>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl Step {
    pub fn plan<F: Future<Output = Result<RecordBatch>> + Send + 'static>(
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
        let work: Work = Box::new(|running| work(running).boxed());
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
        let run = async move {
            let elapsed = MetricBuilder::new(&metrics).subset_time("elapsed", 0);
            let _timer = elapsed.timer();
            let inputs = inputs
                .into_iter()
                .map(|input| execute_stream(input, context.clone()))
                .collect::<Result<_, _>>()?;
            Ok(work(Running { inputs, metrics }).await?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(run))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
