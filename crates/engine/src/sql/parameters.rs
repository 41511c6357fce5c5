//! The `$1` of a prepared statement: the type that its place implies, and the value that is bound to it.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use bergsql_datafile::sql_type;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::LogicalPlan;
use datafusion::scalar::ScalarValue;
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{self, CastKind, Query, Visit};
use iceberg::spec::{PrimitiveType, Type};

use super::context::UUID_FUNCTION;
use super::nodes::{arguments, function_name};
use super::{Conversion, zone_in};
use crate::error::{Error, Kind, Result};
use crate::plan::Planner;

/// The most that the Postgres protocol can bind.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// The position, from 0, of the parameter that `expr` is.
pub(crate) fn parameter_index(expr: &ast::Expr) -> Option<usize> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = expr else {
        return None;
    };
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < MAX_PARAMETERS)
}

pub(super) fn has_parameters(expr: &ast::Expr) -> bool {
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

    /// `expr` is written to a column of this type.
    pub(crate) fn expect_value(&mut self, expr: &ast::Expr, stored: &Type) {
        self.expect_parameter(expr, Some(&sql_type(stored)));
        self.uuid_parameters
            .extend(parameter_index(expr).filter(|_| *stored == Type::Primitive(PrimitiveType::Uuid)));
    }

    /// A new parameter with this value.
    pub(crate) fn bind(&mut self, value: ScalarValue) -> ast::Expr {
        let values = self.parameters.get_or_insert_default();
        self.parameter_types.resize(values.len(), None);
        self.parameter_types.push(Some(value.data_type()));
        values.push(value);
        ast::Expr::value(ast::Value::Placeholder(format!("${}", values.len())))
    }

    pub(super) fn planner_context(&self) -> PlannerContext {
        let field = |kind: &DataType| Arc::new(Field::new("", kind.clone(), true));
        PlannerContext::new().with_prepare_param_data_types(
            self.parameter_types.iter().map(|kind| kind.as_ref().map(field)).collect(),
        )
    }

    /// The bound values, in the types that their places have.
    pub(super) fn parameter_values(&self, values: &[ScalarValue]) -> Result<Vec<ScalarValue>> {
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

    /// Leaves no parameter of `query` without a type. `build` plans a query with the types known so far.
    pub(super) fn type_parameters(
        &mut self,
        query: &Query,
        build: impl Fn(&Self, &Query) -> datafusion::error::Result<LogicalPlan>,
    ) {
        let _ = ast::visit_expressions(query, |expr| {
            self.expect_converted(expr);
            ControlFlow::<()>::Continue(())
        });
        if !self.parameter_types.contains(&None) {
            return;
        }
        let (scalar, lists) = with_scalar_parameters(query);
        let mut implied =
            build(self, &scalar).and_then(|plan| plan.get_parameter_types()).unwrap_or_default();
        for name in lists {
            let item = implied.remove(&name).flatten().unwrap_or(DataType::Utf8);
            implied.insert(name, Some(DataType::new_list(item, true)));
        }
        self.settle_parameter_types(query, implied);
    }

    /// As in Postgres, `$1::int` is an integer from the start.
    fn expect_converted(&mut self, expr: &ast::Expr) {
        match expr {
            ast::Expr::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr: operand,
                data_type,
                ..
            } if parameter_index(operand).is_some() => {
                let null = ast::Expr::value(ast::Value::Null).into();
                let (kind, data_type) = (CastKind::Cast, data_type.clone());
                let kind =
                    self.type_of(ast::Expr::Cast { kind, expr: null, data_type, array: false, format: None });
                self.expect_parameter(operand, kind.as_ref());
            }
            ast::Expr::Function(call) if function_name(call) == UUID_FUNCTION => arguments(call)
                .into_iter()
                .for_each(|text| self.expect_value(text, &PrimitiveType::Uuid.into())),
            _ => {}
        }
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
