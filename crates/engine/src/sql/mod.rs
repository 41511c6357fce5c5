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
pub(crate) mod nodes;
mod nulls;
mod origin;
mod parameters;
mod relations;
mod sizes;
mod subqueries;
mod twins;
mod values;
mod versions;
mod views;
mod zones;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::{self, Query, SetExpr};
use iceberg::spec::NestedFieldRef;

pub(crate) use aliases::{Alias, last_word};
pub use arguments::duration;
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

impl Planner {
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
                    self.expect_value(cell, &target[position].field_type);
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
        let build = |this: &Self, query: &Query| {
            let provider =
                Context { state: &this.datafusion, tables: &tables, functions: &functions, target };
            let statement = ast::Statement::Query(query.clone().into());
            SqlToRel::new(&provider)
                .sql_statement_to_plan_with_context(statement, &mut this.planner_context())
        };
        self.type_parameters(&query, build);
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
