//! Answers the parts of a query that read only from relations that are always empty.
//!
//! Clients ask after keys, indexes and sequences in SQL that DataFusion cannot plan. Since there are none,
//! it need not: such a SELECT is replaced by one that has the same column names and no rows.

use std::ops::ControlFlow;

use bergsql_syntax::Name;
use datafusion::sql::sqlparser::ast::*;

use super::dialect::{null, parsed};
use super::rows::is_always_empty;
use super::shape::Shape;
use crate::sql::nodes::function_name;

const AGGREGATES: [&str; 9] =
    ["count", "sum", "min", "max", "avg", "array_agg", "string_agg", "bool_and", "bool_or"];

fn no_row() -> Expr {
    Expr::value(Value::Boolean(false))
}

pub(super) fn gives_no_rows(body: &SetExpr) -> bool {
    match body {
        SetExpr::Select(select) => {
            select.from.is_empty() && select.selection == Some(no_row()) && !is_one_group(select)
        }
        SetExpr::Query(query) => gives_no_rows(&query.body),
        SetExpr::SetOperation { left, right, .. } => gives_no_rows(left) && gives_no_rows(right),
        _ => false,
    }
}

fn is_empty(factor: &TableFactor) -> bool {
    let is_null_array = |expr: &Expr| match expr {
        Expr::CompoundIdentifier(parts) => {
            parts.last().is_some_and(|column| Shape::is_array_column(&column.value))
        }
        Expr::Identifier(column) => Shape::is_array_column(&column.value),
        _ => false,
    };
    match factor {
        TableFactor::Table { name, args: None, .. } => {
            Shape::named(&Name::from(name)).is_some_and(is_always_empty)
        }
        TableFactor::Table { name, args: Some(arguments), .. }
            if name.to_string().to_lowercase().ends_with("unnest") =>
        {
            matches!(&arguments.args[..], [FunctionArg::Unnamed(FunctionArgExpr::Expr(only))] if is_null_array(only))
        }
        TableFactor::UNNEST { array_exprs, .. } => array_exprs.iter().all(is_null_array),
        TableFactor::Derived { subquery, .. } => gives_no_rows(&subquery.body),
        TableFactor::NestedJoin { table_with_joins, .. } => are_empty(table_with_joins),
        _ => false,
    }
}

fn are_empty(joined: &TableWithJoins) -> bool {
    use JoinOperator::*;
    joined.joins.iter().fold(is_empty(&joined.relation), |left, join| match join.join_operator {
        Join(_) | Inner(_) | CrossJoin(_) => left || is_empty(&join.relation),
        Left(_) | LeftOuter(_) => left,
        Right(_) | RightOuter(_) => is_empty(&join.relation),
        _ => false,
    })
}

fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if call.over.is_none() && AGGREGATES.contains(&&*function_name(call)))
}

/// Such a SELECT gives a row even for no input.
pub(super) fn is_one_group(select: &Select) -> bool {
    /// Counts the subqueries around an expression, whose aggregates are their own.
    struct Search(usize);
    impl Visitor for Search {
        type Break = ();

        fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
            self.0 += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
            self.0 -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
            if self.0 == 0 && is_aggregate(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }
    }
    let found = Visit::visit(&select.projection, &mut Search(0));
    found.is_break() && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
}

/// Every item of `select` has its alias already.
pub(super) fn prune(select: &mut Select) {
    let is_named = |item: &SelectItem| matches!(item, SelectItem::ExprWithAlias { .. });
    if !select.from.iter().any(are_empty) || !select.projection.iter().all(is_named) {
        return;
    }
    let has_row = is_one_group(select) && select.having.is_none();
    for item in &mut select.projection {
        let SelectItem::ExprWithAlias { expr, .. } = item else { continue };
        match has_row {
            false => *expr = null(),
            true => drop(visit_expressions_mut(expr, |part| {
                if let (true, Expr::Function(call)) = (is_aggregate(part), &*part) {
                    *part = if function_name(call) == "count" { parsed("0", &[]) } else { null() };
                }
                ControlFlow::<()>::Continue(())
            })),
        }
    }
    (select.from, select.selection) = (Vec::new(), (!has_row).then(no_row));
    (select.group_by, select.having, select.distinct) =
        (GroupByExpr::Expressions(Vec::new(), Vec::new()), None, None);
}

/// The value of `expr`, if a subquery without rows settles it.
pub(super) fn settle(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::Subquery(query) if gives_no_rows(&query.body) => Some(null()),
        Expr::Subquery(query) => {
            match query.body.as_select().filter(|select| select.from.is_empty() && select.selection.is_none())
            {
                Some(Select { projection, .. })
                    if let [SelectItem::ExprWithAlias { expr, .. }] = &projection[..] =>
                {
                    Some(Expr::Nested(expr.clone().into()))
                }
                _ => None,
            }
        }
        Expr::Exists { subquery, negated } | Expr::InSubquery { subquery, negated, .. }
            if gives_no_rows(&subquery.body) =>
        {
            Some(Expr::value(Value::Boolean(*negated)))
        }
        Expr::Function(Function { args: FunctionArguments::Subquery(query), .. })
            if gives_no_rows(&query.body) =>
        {
            Some(parsed("CAST(make_array() AS TEXT[])", &[]))
        }
        _ => None,
    }
}
