//! Queries and expressions: from sqlparser's trees to DataFusion's logical plans.

mod arguments;
mod arithmetic;
mod coercion;
mod context;
mod convert;
mod identifiers;
mod joins;
mod literals;
mod relations;
mod twins;
mod values;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::scalar::ScalarValue;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, Query, SetExpr, Visit};

pub(crate) use coercion::ExactCasts;
pub(crate) use convert::Conversion;

use crate::error::{Error, Kind, Result};
use crate::plan::Planner;
use context::{ASSIGN_FUNCTION, Context};

/// The most that the Postgres protocol can bind.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// The position, from 0, of the parameter that `expr` is.
pub(crate) fn parameter_index(expr: &ast::Expr) -> Option<usize> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = expr else {
        return None;
    };
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < MAX_PARAMETERS)
}

impl Planner {
    /// Makes sure that every parameter in `node` has a place among the parameter types.
    pub(crate) fn count_parameters(&mut self, node: &impl Visit) {
        let _ = ast::visit_expressions(node, |expr| {
            self.expect_parameter(expr, None);
            ControlFlow::<()>::Continue(())
        });
    }

    /// If `expr` is a parameter whose type is still open, it becomes a `kind`.
    pub(crate) fn expect_parameter(&mut self, expr: &ast::Expr, kind: Option<&DataType>) {
        if let Some(index) = parameter_index(expr) {
            self.parameter_types.resize(self.parameter_types.len().max(index + 1), None);
            self.parameter_types[index] = self.parameter_types[index].take().or(kind.cloned());
        }
    }

    fn planner_context(&self) -> PlannerContext {
        let field = |kind: &DataType| Arc::new(Field::new("", kind.clone(), true));
        PlannerContext::new().with_prepare_param_data_types(
            self.parameter_types.iter().map(|kind| kind.as_ref().map(field)).collect(),
        )
    }

    /// The bound values, in the types that their places have.
    fn parameter_values(&self, values: &[ScalarValue]) -> Result<Vec<ScalarValue>> {
        if values.len() < self.parameter_types.len() {
            return Err(Error::new(
                Kind::InvalidQuery,
                format!("there is no value for parameter ${}", values.len() + 1),
            ));
        }
        let cast = |(value, kind): (&ScalarValue, &Option<DataType>)| {
            kind.as_ref().map_or(Ok(value.clone()), |kind| value.cast_to(kind))
        };
        Ok(values.iter().zip(&self.parameter_types).map(cast).collect::<Result<_, _>>()?)
    }

    /// `target` has the columns that the query's rows are written to, if they are.
    pub(crate) async fn query(&mut self, query: &Query, target: &[FieldRef]) -> Result<LogicalPlan> {
        let mut query = query.clone();
        self.count_parameters(&query);
        let tables = self.resolve_relations(&mut query).await?;
        joins::make_sound(&mut query)?;
        identifiers::respell(&mut query, tables.iter().map(|(name, table)| (name.table(), table.schema())));
        twins::name_apart(&mut query);
        literals::keep_exact(&mut query, self.schemas());
        if let (SetExpr::Values(values), false) = (&mut *query.body, target.is_empty()) {
            // Each cell goes straight to its column's type, not to one that it shares with the other rows.
            for row in &mut values.rows {
                check_width(row.content.len(), target.len())?;
                for (position, cell) in row.content.iter_mut().enumerate() {
                    self.expect_parameter(cell, Some(target[position].data_type()));
                    *cell = literals::call(&format!("{ASSIGN_FUNCTION}{position}"), cell.clone());
                }
            }
        }
        let build = |this: &Self| {
            let provider = Context { state: &this.datafusion, tables: &tables, target };
            let statement = ast::Statement::Query(query.clone().into());
            SqlToRel::new(&provider)
                .sql_statement_to_plan_with_context(statement, &mut this.planner_context())
        };
        if self.parameter_types.contains(&None) {
            self.settle_parameter_types(
                build(self).and_then(|plan| plan.get_parameter_types()).unwrap_or_default(),
            );
        }
        let plan = match (build(self)?, &self.parameters) {
            (plan, None) => return Ok(plan),
            (plan, Some(_)) if self.parameter_types.is_empty() => plan,
            (plan, Some(values)) => plan.with_param_values(self.parameter_values(values)?)?,
        };
        match &plan {
            LogicalPlan::Values(rows) if !target.is_empty() => {
                Ok(values::to_table(&self.datafusion, rows)?.unwrap_or(plan))
            }
            _ => Ok(plan),
        }
    }

    /// As in Postgres, a parameter that nothing gives a type is text.
    fn settle_parameter_types(&mut self, mut implied: HashMap<String, Option<DataType>>) {
        for (index, kind) in self.parameter_types.iter_mut().enumerate() {
            let implied = implied.remove(&format!("${}", index + 1)).flatten().filter(|kind| !kind.is_null());
            kind.get_or_insert(implied.unwrap_or(DataType::Utf8));
        }
    }
}

pub(crate) fn check_width(values: usize, columns: usize) -> Result<()> {
    if values == columns {
        return Ok(());
    }
    Err(Error::new(
        Kind::InvalidQuery,
        format!("each row must have {columns} values, one for each column, but has {values}"),
    ))
}
