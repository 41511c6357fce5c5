//! Queries and expressions: from sqlparser's trees to DataFusion's logical plans.

mod aliases;
mod arguments;
mod arithmetic;
mod coercion;
mod context;
mod convert;
mod hidden;
mod identifiers;
mod joins;
mod literals;
mod membership;
mod nodes;
mod nulls;
mod origin;
mod relations;
mod sizes;
mod subqueries;
mod twins;
mod values;
mod versions;
mod views;
mod zones;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use bergsql_datafile::sql_type;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::LogicalPlan;
use datafusion::scalar::ScalarValue;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, CastKind, Query, SetExpr, Visit};
use iceberg::spec::NestedFieldRef;

pub(crate) use aliases::{Alias, last_word};
pub(crate) use arguments::milliseconds;
pub(crate) use coercion::ExactCasts;
pub(crate) use context::simplify;
pub(crate) use convert::{Conversion, write_default};
pub(crate) use nodes::{ident, is_default, qualifier, table_alias, table_factor};
pub(crate) use origin::origin;
pub(crate) use relations::CHANGED_TABLE;
pub(crate) use versions::instant_type;
pub(crate) use zones::{UTC, in_zone, zone_in};

use crate::error::{Error, Kind, Result};
use crate::plan::Planner;
use context::{ASSIGN_FUNCTION, Context, DEFAULT_FUNCTION};

/// The most that the Postgres protocol can bind.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// The position, from 0, of the parameter that `expr` is.
pub(crate) fn parameter_index(expr: &ast::Expr) -> Option<usize> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = expr else {
        return None;
    };
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < MAX_PARAMETERS)
}

fn has_parameters(expr: &ast::Expr) -> bool {
    ast::visit_expressions(expr, |expr| {
        parameter_index(expr).map_or(ControlFlow::Continue(()), ControlFlow::Break)
    })
    .is_break()
}

/// DataFusion infers nothing from `a = ANY($1)`. Returns the query with `a = $1` there, and those parameters.
fn with_scalar_parameters(query: &Query) -> (Query, Vec<String>) {
    let (mut scalar, mut lists) = (query.clone(), Vec::new());
    let _ = ast::visit_expressions_mut(&mut scalar, |expr| {
        if let ast::Expr::AnyOp { left, right, .. } | ast::Expr::AllOp { left, right, .. } = expr
            && parameter_index(right).is_some()
        {
            lists.push(right.to_string());
            *expr =
                ast::Expr::BinaryOp { left: left.clone(), op: ast::BinaryOperator::Eq, right: right.clone() };
        }
        ControlFlow::<()>::Continue(())
    });
    lists.sort();
    lists.dedup();
    (scalar, lists)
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

    /// A new parameter with this value.
    pub(crate) fn bind(&mut self, value: ScalarValue) -> ast::Expr {
        let values = self.parameters.get_or_insert_default();
        self.parameter_types.resize(values.len(), None);
        self.parameter_types.push(Some(value.data_type()));
        values.push(value);
        ast::Expr::value(ast::Value::Placeholder(format!("${}", values.len())))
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
            Ok(match (kind, zone_in(self.datafusion.config_options())) {
                (None, _) => value.clone(),
                (Some(kind), None) => value.cast_to(kind)?,
                (Some(kind), zone) => ScalarValue::try_from_array(
                    &Conversion::Cast(kind.clone()).apply(&value.to_array()?, zone)?,
                    0,
                )?,
            })
        };
        values.iter().zip(&self.parameter_types).map(cast).collect()
    }

    /// `target` has the columns that the query's rows are written to, if they are.
    pub(crate) async fn query(&mut self, query: &Query, target: &[NestedFieldRef]) -> Result<LogicalPlan> {
        let mut query = query.clone();
        self.count_parameters(&query);
        let functions = self.read_as_postgres(&mut query).await?;
        let (tables, hidden) = self.resolve_relations(&mut query).await?;
        joins::make_sound(&mut query)?;
        hidden.leave_out_of_wildcards(&mut query)?;
        identifiers::respell(&mut query, tables.iter().map(|(name, table)| (name.table(), table.schema())));
        twins::name_apart(&mut query);
        literals::keep_exact(&mut query, &self.schemas);
        if let (SetExpr::Values(values), false) = (&mut *query.body, target.is_empty()) {
            // Each cell goes straight to its column's type, not to one that it shares with the other rows.
            for row in &mut values.rows {
                check_width(row.content.len(), target.len())?;
                for (position, cell) in row.content.iter_mut().enumerate() {
                    self.expect_parameter(cell, Some(&sql_type(&target[position].field_type)));
                    *cell = match is_default(cell) {
                        true => nodes::call(
                            &format!("{DEFAULT_FUNCTION}{position}"),
                            ast::Expr::value(ast::Value::Null),
                        ),
                        false => nodes::call(&format!("{ASSIGN_FUNCTION}{position}"), cell.clone()),
                    };
                }
            }
        }
        self.type_cast_parameters(&query);
        let build = |this: &Self, query: &Query| {
            let provider =
                Context { state: &this.datafusion, tables: &tables, functions: &functions, target };
            let statement = ast::Statement::Query(query.clone().into());
            SqlToRel::new(&provider)
                .sql_statement_to_plan_with_context(statement, &mut this.planner_context())
        };
        if self.parameter_types.contains(&None) {
            let (scalar, lists) = with_scalar_parameters(&query);
            let mut implied =
                build(self, &scalar).and_then(|plan| plan.get_parameter_types()).unwrap_or_default();
            for name in lists {
                let item = implied.remove(&name).flatten().unwrap_or(DataType::Utf8);
                implied.insert(name, Some(DataType::new_list(item, true)));
            }
            self.settle_parameter_types(&query, implied);
        }
        let plan = match (build(self, &query)?, &self.parameters) {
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

    /// As in Postgres, `$1::int` is an integer from the start.
    fn type_cast_parameters(&mut self, query: &Query) {
        let _ = ast::visit_expressions(query, |expr| {
            let mut probe =
                match expr {
                    ast::Expr::Cast {
                        kind: CastKind::Cast | CastKind::DoubleColon, expr: operand, ..
                    } if parameter_index(operand).is_some() => expr.clone(),
                    _ => return ControlFlow::<()>::Continue(()),
                };
            if let ast::Expr::Cast { expr: operand, .. } = &mut probe {
                let parameter = std::mem::replace(&mut **operand, ast::Expr::value(ast::Value::Null));
                let kind = self.type_of(probe);
                self.expect_parameter(&parameter, kind.as_ref());
            }
            ControlFlow::Continue(())
        });
    }

    /// As in Postgres, a parameter that nothing gives a type is text.
    fn settle_parameter_types(&mut self, query: &Query, implied: HashMap<String, Option<DataType>>) {
        let _ = ast::visit_expressions(query, |expr| {
            let implied = |index| {
                implied.get(&format!("${}", index + 1)).cloned().flatten().filter(|kind| !kind.is_null())
            };
            let kind = parameter_index(expr).map(|index| implied(index).unwrap_or(DataType::Utf8));
            self.expect_parameter(expr, kind.as_ref());
            ControlFlow::<()>::Continue(())
        });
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
