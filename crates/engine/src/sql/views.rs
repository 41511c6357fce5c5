//! Views that other engines have stored, planned as subqueries.

use std::sync::Arc;

use bergsql_catalog::{Catalog, View};
use bergsql_datafile::sql_type;
use bergsql_syntax::Name;
use datafusion::catalog::TableProvider;
use datafusion::catalog::view::ViewTable;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator};
use datafusion::sql::sqlparser::ast::{Ident, ObjectNamePart, Query, TableFactor};
use itertools::Itertools;

use super::relations::walk;
use crate::error::{Error, Kind, Result};
use crate::plan::Planner;

const MAX_NESTING: usize = 16;

impl Planner {
    pub(super) async fn view(&mut self, name: &Name) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some((catalog, found)) = self.session.find_view(name).await? else { return Ok(None) };
        self.session.require(crate::Role::Reader, &*catalog, &found.namespace)?;
        let Some(mut view) = catalog.load_view(&found).await? else { return Ok(None) };
        let full = format!("{}.{found}", catalog.name());
        if self.open_views.contains(&full) || self.open_views.len() == MAX_NESTING {
            return Err(Error::new(
                Kind::InvalidQuery,
                format!("view {found} refers to itself, or lies under {MAX_NESTING} others"),
            ));
        }
        let mut failure =
            Error::new(Kind::Unsupported, format!("view {found} cannot be read: it has no SQL"));
        // Spark's is the furthest from ours.
        view.queries.sort_by_key(|query| query.dialect == "spark");
        for query in &view.queries {
            let mut planner = Self::new(&self.session, Vec::new(), Some(Vec::new()));
            (planner.transaction, planner.datafusion) = (self.transaction.clone(), self.datafusion.clone());
            planner.open_views = self.open_views.iter().cloned().chain([full.clone()]).collect();
            match planner.view_plan(&*catalog, &view, &query.dialect, &query.sql).await {
                Ok(plan) => {
                    self.schemas.extend(planner.schemas);
                    return Ok(Some(Arc::new(ViewTable::new(plan, None))));
                }
                Err(cause) => {
                    let kind = if matches!(cause.kind, Kind::Io | Kind::Forbidden) {
                        cause.kind
                    } else {
                        Kind::Unsupported
                    };
                    failure = Error::new(
                        kind,
                        format!("view {found}, in the {} dialect, cannot be read: {cause}", query.dialect),
                    );
                }
            }
        }
        Err(failure)
    }

    async fn view_plan(
        &mut self,
        catalog: &dyn Catalog,
        view: &View,
        dialect: &str,
        sql: &str,
    ) -> Result<LogicalPlan> {
        let refuse = |reason: &str| Err(Error::new(Kind::Unsupported, reason));
        if dialect == "spark" && sql.contains('\\') {
            return refuse("it has a backslash, which Spark reads differently");
        }
        let mut query = bergsql_syntax::parse_view(sql, dialect == "spark")?;
        self.qualify(&mut query, catalog, view)?;
        let plan = self.query(&query, &[]).await?;
        if plan.schema().fields().len() != view.columns.len() {
            return refuse("its query no longer has the columns that it was stored with");
        }
        if dialect == "spark" && differs_in_spark(&plan)? {
            return refuse("it divides whole numbers or indexes a list, which Spark does differently");
        }
        let stored = plan.schema().columns().into_iter().zip(&view.columns).map(|(column, stored)| {
            Ok(Expr::Column(column)
                .cast_to(&sql_type(&stored.field_type), plan.schema())?
                .alias(&stored.name))
        });
        let columns = stored.collect::<Result<Vec<_>>>()?;
        Ok(LogicalPlanBuilder::new(plan).project(columns)?.build()?)
    }

    /// A view's names start from its own defaults, not from those of the session.
    fn qualify(&self, query: &mut Query, own: &dyn Catalog, view: &View) -> Result<()> {
        let is_catalog = |name: &str| {
            self.session.engine.0.catalogs.iter().any(|known| known.name().eq_ignore_ascii_case(name))
        };
        let (catalog, (ctes, _)) =
            (view.default_catalog.as_deref().unwrap_or(own.name()), walk(query, |_| {}));
        let mut is_relative = false;
        walk(query, |factor| {
            let TableFactor::Table { name, args: None, .. } = factor else { return };
            let first = name.0.first().and_then(ObjectNamePart::as_ident).map_or("", |ident| &ident.value);
            let levels = match name.0.len() {
                1 if ctes.contains(&first.to_lowercase()) => return,
                1 => &view.default_namespace.0[..],
                3.. if is_catalog(first) => return,
                _ => &[],
            };
            let prefix = [catalog].into_iter().chain(levels.iter().map(String::as_str));
            let prefix =
                prefix.map(|part| ObjectNamePart::Identifier(Ident::with_quote('"', part))).collect_vec();
            name.0.splice(..0, prefix);
            is_relative = true;
        });
        match is_relative && !is_catalog(catalog) {
            true => Err(Error::new(
                Kind::Unsupported,
                format!("it reads from catalog {catalog}, and none has that name here"),
            )),
            false => Ok(()),
        }
    }
}

/// Spark divides whole numbers to a fraction, and counts the items of a list from 0.
fn differs_in_spark(plan: &LogicalPlan) -> Result<bool> {
    let mut differs = false;
    plan.apply_with_subqueries(|node| {
        let mut schema = DFSchema::empty();
        node.inputs().iter().for_each(|input| schema.merge(input.schema()));
        let is_whole = |expr: &Expr| expr.get_type(&schema).is_ok_and(|kind| kind.is_integer());
        for expr in node.expressions() {
            differs |= expr.exists(|expr| {
                Ok(match expr {
                    Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right }) => {
                        is_whole(left) && is_whole(right)
                    }
                    Expr::ScalarFunction(call) => call.name() == "array_element",
                    _ => false,
                })
            })?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(differs)
}
