//! Lets a select list say the same thing twice, as `SELECT id, NULL, NULL` does. DataFusion names
//! a column after its expression, and refuses two of one name.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, Select, SelectItem, VisitMut, VisitorMut};

pub(super) fn name_apart(query: &mut Query) {
    let _ = query.visit(&mut Namer);
}

/// What DataFusion's name for `expr` comes from. It leaves out casts, and calls all subqueries alike.
fn stem(expr: &Expr) -> String {
    match expr {
        Expr::Cast { expr, .. } | Expr::Nested(expr) => stem(expr),
        Expr::Subquery(_) => "subquery".into(),
        Expr::Identifier(ident) if ident.quote_style.is_some() => ident.value.clone(),
        other => other.to_string(),
    }
}

struct Namer;

impl VisitorMut for Namer {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let mut seen = HashSet::new();
        for (item, position) in select.projection.iter_mut().zip(1..) {
            if let SelectItem::UnnamedExpr(expr) = item
                && !seen.insert(stem(expr))
            {
                let alias = Ident::with_quote('"', format!("{}_{position}", stem(expr)));
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
        ControlFlow::Continue(())
    }
}
