//! EXPLAIN: a physical plan as rows of text, one for each line.

use std::sync::Arc;

use bergsql_table::inspect::Columns;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;

use super::Physical;
use super::step::Step;

fn lines(text: &str) -> RecordBatch {
    Columns::of(&text.lines().collect::<Vec<_>>()).text("plan", |line| line.to_string()).finish()
}

pub(super) fn schema() -> SchemaRef {
    lines("").schema()
}

pub(super) fn plan(explained: Physical, analyze: bool, verbose: bool, context: Arc<TaskContext>) -> Physical {
    Step::plan(("ExplainExec", format!("analyze={analyze}")), Vec::new(), schema(), move |_| async move {
        if analyze {
            let mut batches = execute_stream(explained.clone(), context)?;
            while batches.try_next().await?.is_some() {}
        }
        let shown = if analyze {
            DisplayableExecutionPlan::with_metrics(&*explained)
        } else {
            DisplayableExecutionPlan::new(&*explained)
        };
        Ok(lines(&shown.set_show_statistics(verbose).set_show_schema(verbose).indent(verbose).to_string()))
    })
}
