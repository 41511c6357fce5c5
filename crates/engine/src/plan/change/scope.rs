//! Plans a statement's expressions by making a query of them, so that they mean what they would in one.

use bergsql_syntax::{RowChange, Statement};
use bergsql_table::Table;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr, TableFactor, TableWithJoins};

use crate::error::{Error, Kind, Result};
use crate::plan::Planner;
use crate::sql::{CHANGED_TABLE, ident, table_factor};

pub(super) struct Scope<'a> {
    pub change: &'a RowChange,
    pub table: &'a Table,
}

impl<'a> Scope<'a> {
    pub fn new(change: &'a RowChange, table: &'a Table) -> Self {
        Self { change, table }
    }

    pub fn target(&self) -> TableFactor {
        let target = &self.change.target;
        let marked = [ast::Ident::with_quote('"', CHANGED_TABLE)]
            .into_iter()
            .chain(target.name.parts.iter().map(ident));
        table_factor(marked.collect::<Vec<_>>().into(), target.alias.as_ref().map(ident))
    }

    pub fn target_and(&self, others: &[TableWithJoins]) -> Vec<TableWithJoins> {
        [alone(self.target())].into_iter().chain(others.iter().cloned()).collect()
    }
}

pub(super) fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

pub(super) fn select(
    items: Vec<SelectItem>,
    from: Vec<TableWithJoins>,
    filter: Option<ast::Expr>,
) -> Result<Box<ast::Query>> {
    let Statement::Query(mut query) = bergsql_syntax::parse("SELECT 1")? else {
        unreachable!("SELECT is a query")
    };
    if let SetExpr::Select(select) = &mut *query.body {
        (select.projection, select.from, select.selection) = (items, from, filter);
    }
    Ok(query)
}

impl Planner {
    /// The rows of `from` that pass `filter`, and `expressions` over those rows.
    pub(super) async fn plan_in(
        &mut self,
        scope: &Scope<'_>,
        from: Vec<TableWithJoins>,
        filter: Option<ast::Expr>,
        expressions: Vec<ast::Expr>,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let count = expressions.len();
        let listed = expressions.into_iter().chain([ast::Expr::value(ast::Value::Boolean(true))]).enumerate();
        let items = listed.map(|(position, expr)| SelectItem::ExprWithAlias {
            expr,
            alias: ast::Ident::with_quote('"', format!("#{position}")),
        });
        let mut query = select(items.collect(), from, filter)?;
        query.with = scope.change.with.clone();
        match self.query(&query, &[]).await? {
            LogicalPlan::Projection(planned) if is_row_for_row(&planned.input) => Ok((
                planned.input.as_ref().clone(),
                planned.expr.into_iter().take(count).map(Expr::unalias).collect(),
            )),
            _ => Err(Error::new(
                Kind::InvalidQuery,
                "an aggregate, a window function or unnest() cannot stand here",
            )
            .with_hint("put it in a subquery".to_owned())),
        }
    }
}

fn is_row_for_row(plan: &LogicalPlan) -> bool {
    !matches!(
        plan,
        LogicalPlan::Aggregate(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Projection(_)
    )
}

/// The condition on the target's own columns that picks the rows of `plan`, if nothing else does.
pub(super) fn sole_condition(plan: &LogicalPlan) -> Option<Expr> {
    let (condition, input) = match plan {
        LogicalPlan::Filter(filter) => (filter.predicate.clone(), &*filter.input),
        other => (lit(true), other),
    };
    let is_target = matches!(input, LogicalPlan::SubqueryAlias(_));
    let is_subquery = |expr: &Expr| {
        matches!(
            expr,
            Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::SetComparison(_)
        )
    };
    (is_target && !condition.is_volatile() && !condition.exists(|expr| Ok(is_subquery(expr))).ok()?)
        .then(|| unnormalize_col(condition))
}
