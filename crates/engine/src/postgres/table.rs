//! A system relation as a table. The columns of a user's table cost a load, so the two relations that list
//! columns load only the tables that the query's filters and joins leave.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, Result, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableScan, TableType,
};
use datafusion::physical_plan::{ExecutionPlan, collect};
use futures::{StreamExt, TryStreamExt, stream};

use super::directory::{Directory, Relation};
use super::rows::{self, ATTRIBUTES, COLUMNS};
use super::shape::{Row, Shape};
use crate::sql::origin;

const KEYS: [&str; 4] = ["attrelid", "table_catalog", "table_schema", "table_name"];
const PARALLEL_LOADS: usize = 32;

#[derive(Debug)]
pub(super) struct SystemTable {
    shape: &'static Shape,
    directory: Arc<Directory>,
    /// Key columns, with the only values that the joins above this scan can use.
    wanted: Mutex<Vec<(String, HashSet<ScalarValue>)>>,
}

impl SystemTable {
    pub fn new(shape: &'static Shape, directory: Arc<Directory>) -> Self {
        Self { shape, directory, wanted: Mutex::default() }
    }

    fn is_key(&self, column: &str) -> bool {
        [ATTRIBUTES, COLUMNS].contains(&&*self.shape.name) && KEYS.contains(&column)
    }

    async fn column_rows(&self, state: &dyn Session, filters: &[Expr]) -> Result<Vec<Row>> {
        let relations = &self.directory.listing().await?.relations;
        let keys = Vec::from_iter(relations.iter().map(|relation| rows::key_row(relation, &self.directory)));
        let wanted = self.wanted.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let is_wanted = |key: &Row| {
            wanted.iter().all(|(column, values)| {
                key.iter().any(|(name, value)| name == column && values.contains(value))
            })
        };
        let (batch, mut kept) = (self.shape.batch(&keys)?, Vec::from_iter(keys.iter().map(is_wanted)));
        for filter in filters {
            let test = state
                .create_physical_expr(unnormalize_col(filter.clone()), &DFSchema::try_from(self.schema())?)?;
            let passed = test.evaluate(&batch)?.into_array(batch.num_rows())?;
            kept.iter_mut()
                .zip(passed.as_boolean_opt().into_iter().flatten())
                .for_each(|(kept, passed)| *kept &= passed == Some(true));
        }
        let chosen = Vec::from_iter(
            relations
                .iter()
                .cloned()
                .zip(keys)
                .zip(kept)
                .filter_map(|(both, is_kept)| is_kept.then_some(both)),
        );
        let load = |(relation, key): (Relation, Row)| async move {
            let columns = self.directory.columns(&relation).await?;
            Result::<_>::Ok(Vec::from_iter(
                columns
                    .iter()
                    .zip(1..=i16::MAX)
                    .map(|(field, position)| rows::column_row(key.clone(), field, position)),
            ))
        };
        stream::iter(chosen).map(load).buffered(PARALLEL_LOADS).boxed().try_concat().await
    }
}

#[async_trait]
impl TableProvider for SystemTable {
    fn schema(&self) -> SchemaRef {
        self.shape.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let has_subquery =
            |filter: &Expr| filter.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_)))).unwrap_or(true);
        let rate = |filter: &&Expr| match filter.column_refs().iter().all(|column| self.is_key(&column.name))
        {
            true if filter.any_column_refs() && !has_subquery(filter) => TableProviderFilterPushDown::Inexact,
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(rate).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rows = match self.is_key(KEYS[0]) {
            true => self.column_rows(state, filters).await?,
            false => rows::rows(self.shape, &self.directory).await?,
        };
        MemTable::try_new(self.schema(), vec![vec![self.shape.batch(&rows)?]])?
            .scan(state, projection, &[], None)
            .await
    }
}

fn with_system_table<T>(scan: &TableScan, look: impl FnOnce(&SystemTable) -> T) -> Option<T> {
    source_as_provider(&scan.source).ok()?.downcast_ref().map(look)
}

/// Where a list of columns is joined by its table, runs the other side of the join first.
pub(crate) async fn narrow(state: &SessionState, plan: &LogicalPlan) -> Result<()> {
    let mut probes = Vec::new();
    plan.apply_with_subqueries(|node| {
        let LogicalPlan::Join(join) = node else { return Ok(TreeNodeRecursion::Continue) };
        let (may_lose_left, may_lose_right) = match join.join_type {
            JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => (true, true),
            other => (other == JoinType::Right, other == JoinType::Left),
        };
        for (left, right) in &join.on {
            let sides = [(may_lose_left, &join.left, left, &join.right, right), (may_lose_right, &join.right, right, &join.left, left)];
            for (_, side, key, other, other_key) in sides.into_iter().filter(|(may_lose, ..)| *may_lose) {
                let index = key.try_as_col().and_then(|column| side.schema().maybe_index_of_column(column));
                let Some((scan, column)) = index.and_then(|index| origin(side, index, false)) else { continue };
                let reads_data = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::TableScan(scan) if with_system_table(scan, |_| ()).is_none()));
                if with_system_table(scan, |table| table.is_key(&column)) == Some(true) && !other.exists(reads_data)? {
                    probes.push((scan.clone(), column, LogicalPlanBuilder::from(other.clone()).project([other_key.clone()])?.build()?));
                }
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    // The innermost first, since the others may scan what it narrows.
    for (scan, column, probe) in probes.into_iter().rev() {
        let probe = state.query_planner().create_physical_plan(&probe, state).await?;
        let mut values = HashSet::new();
        for batch in collect(probe, state.task_ctx()).await? {
            for row in 0..batch.num_rows() {
                values.insert(ScalarValue::try_from_array(batch.column(0), row)?);
            }
        }
        with_system_table(&scan, |table| {
            table.wanted.lock().unwrap_or_else(PoisonError::into_inner).push((column, values))
        });
    }
    Ok(())
}
