//! What DataFusion's SQL planner may look up: one statement's tables, the functions, and our types.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef, TimeUnit};
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::datatype::DataTypeExt;
use datafusion::common::{DFSchema, Result, TableReference, plan_datafusion_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, TimezoneInfo};

use iceberg::spec::NestedFieldRef;

use super::{Conversion, write_default};

/// Functions that are put into a query before it is planned. The first two are followed by the
/// position of a target column.
pub(super) const ASSIGN_FUNCTION: &str = "assign#";
pub(super) const DEFAULT_FUNCTION: &str = "default#";
pub(super) const UUID_FUNCTION: &str = "to_uuid";

pub(super) type Tables = HashMap<TableReference, Arc<dyn TableProvider>>;

pub(super) struct Context<'a> {
    pub state: &'a SessionState,
    pub tables: &'a Tables,
    /// Those of Postgres that the statement uses.
    pub functions: &'a [Arc<ScalarUDF>],
    /// The columns that the statement writes to.
    pub target: &'a [NestedFieldRef],
}

/// Adds the casts that `expr` needs and folds its constants, `now()` among them.
pub(crate) fn simplify(state: &SessionState, expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let context = SimplifyContext::builder()
        .with_schema(Arc::new(schema.clone()))
        .with_config_options(state.config_options().clone())
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    let simplifier = ExprSimplifier::new(context.build());
    simplifier.simplify(
        super::coercion::mend(
            simplifier.coerce(expr, schema)?,
            schema,
            super::zone_in(state.config_options()),
        )?
        .data,
    )
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let table =
            self.tables.get(&name).ok_or_else(|| plan_datafusion_err!("table {name} does not exist"))?;
        Ok(provider_as_source(table.clone()))
    }

    fn get_table_function_source(&self, name: &str, arguments: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let function = self.state.table_functions().get(name);
        let function =
            function.ok_or_else(|| plan_datafusion_err!("table function {name} does not exist"))?;
        let arguments =
            arguments.into_iter().map(|argument| simplify(self.state, argument, &DFSchema::empty()));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        Ok(provider_as_source(
            function.create_table_provider_with_args(TableFunctionArgs::new(&arguments, self.state))?,
        ))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(IcebergTypes))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let column = |function| {
            name.strip_prefix(function).and_then(|position| self.target.get(position.parse::<usize>().ok()?))
        };
        let conversion = match (column(ASSIGN_FUNCTION), column(DEFAULT_FUNCTION)) {
            (Some(column), _) => {
                Conversion::Assign(column.name.clone(), bergsql_datafile::sql_type(&column.field_type))
            }
            (_, Some(column)) => Conversion::Default(write_default(column).ok()?),
            _ if name == UUID_FUNCTION => Conversion::Uuid,
            _ => {
                let own = self.functions.iter().find(|function| function.name() == name);
                return own.or(self.state.scalar_functions().get(name)).cloned();
            }
        };
        Some(conversion.function().into())
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}

/// Makes a type in a cast or a literal mean what it means in CREATE TABLE. DataFusion's own
/// timestamps are nanoseconds, and end in the year 2262.
#[derive(Debug)]
struct IcebergTypes;

impl TypePlanner for IcebergTypes {
    fn plan_type_field(&self, written: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType::*;
        let kind = match written {
            Timestamp(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) | TimestampNtz(None) => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            Timestamp(None, _) => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Time(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
                DataType::Time64(TimeUnit::Microsecond)
            }
            Uuid => DataType::Utf8,
            Binary(None) | Varbinary(None) => DataType::Binary,
            Custom(name, arguments)
                if arguments.is_empty() && name.to_string().eq_ignore_ascii_case("long") =>
            {
                DataType::Int64
            }
            Custom(name, _) if name.to_string().eq_ignore_ascii_case("timestamp_ns") => {
                DataType::Timestamp(TimeUnit::Nanosecond, None)
            }
            Custom(name, _) if name.to_string().eq_ignore_ascii_case("timestamptz_ns") => {
                DataType::Timestamp(TimeUnit::Nanosecond, Some("+00:00".into()))
            }
            Custom(name, _) if let Some(kind) = crate::postgres::type_named(name) => kind,
            JSON | JSONB => DataType::Utf8,
            _ => return Ok(None),
        };
        Ok(Some(kind.into_nullable_field_ref()))
    }
}
