//! Statements whose work is a query: SELECT, and ASSERT.

use std::sync::Arc;

use bergsql_syntax::Assert;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Query, SelectItem, SetExpr, Value};
use futures::TryStreamExt;

use super::step::Step;
use super::{Physical, Planner};
use crate::error::{Error, Kind, Result};
use crate::postgres;
use crate::scan::IcebergTable;
use crate::sql::origin;

/// Marks the result columns that are a table's uuid columns.
fn with_uuids(schema: &Schema, plan: &LogicalPlan) -> SchemaRef {
    let marked = |(index, field): (usize, &FieldRef)| {
        let stored = origin(plan, index, true).and_then(|(scan, column)| {
            let provider = source_as_provider(&scan.source).ok()?;
            provider.downcast_ref::<IcebergTable>()?.fields.iter().find(|field| field.name == column).cloned()
        });
        stored.iter().fold(Field::clone(field), |field, stored| postgres::marked(field, &stored.field_type))
    };
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().enumerate().map(marked))))
}

/// `SELECT condition` as `SELECT true WHERE condition`, the only place where DataFusion runs EXISTS and IN.
fn as_filter(query: &Query) -> Query {
    let mut query = query.clone();
    if let SetExpr::Select(select) = &mut *query.body
        && let [SelectItem::UnnamedExpr(condition)] = &mut select.projection[..]
    {
        select.selection = Some(std::mem::replace(condition, Expr::value(Value::Boolean(true))));
    }
    query
}

impl Planner {
    /// With the columns as they are announced.
    pub(super) async fn rows(&mut self, query: &Query) -> Result<(Physical, SchemaRef)> {
        let logical = self.query(query, &[]).await?;
        let optimised = self.datafusion.optimize(&logical)?;
        postgres::narrow(&self.datafusion, &optimised).await?;
        let plan = self.datafusion.query_planner().create_physical_plan(&optimised, &self.datafusion).await?;
        let schema = with_uuids(&plan.schema(), &logical);
        Ok((plan, schema))
    }

    pub(super) async fn describe_query(&mut self, query: &Query) -> Result<SchemaRef> {
        let logical = self.query(query, &[]).await?;
        // Some types are settled only by coercion, such as those of a UNION.
        let coerced = self.datafusion.analyzer().execute_and_check(
            logical.clone(),
            self.datafusion.config_options(),
            |_, _| {},
        );
        Ok(with_uuids(coerced.as_ref().unwrap_or(&logical).schema().inner(), &logical))
    }

    pub(super) async fn assert(&mut self, Assert { query, message }: &Assert) -> Result<Physical> {
        let schema = self.describe_query(query).await?;
        if !matches!(schema.field(0).data_type(), DataType::Boolean | DataType::Null) {
            return Err(Error::new(Kind::InvalidQuery, "ASSERT takes a condition that is true or false")
                .at(message.position));
        }
        let (condition, _) = self.rows(&as_filter(query)).await?;
        let (message, activity, is_dry_run) =
            (message.clone(), self.activity.clone(), self.session.engine.0.is_dry_run);
        let nothing = Arc::new(Schema::empty());
        Ok(Step::plan(
            ("AssertExec", message.value.clone()),
            vec![condition],
            nothing.clone(),
            move |mut step| async move {
                let batches: Vec<_> = step.inputs.remove(0).try_collect().await?;
                let holds = batches.iter().any(|batch| batch.num_rows() > 0);
                let failure = format!("assertion failed: {}", message.value);
                match (holds, is_dry_run) {
                    (false, false) => return Err(Error::new(Kind::Assertion, failure).at(message.position)),
                    // It may be about what the maintenance before it would have done.
                    (false, true) => activity.notice(failure),
                    (true, _) => {}
                }
                Ok(RecordBatch::new_empty(nothing))
            },
        ))
    }
}
