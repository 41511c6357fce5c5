//! Joins and set operations that DataFusion answers wrongly are rewritten, or else refused.
//!
//! Of the two key columns of `USING` it shows the one whose table sorts first, even if that is the
//! side that an outer join fills with nulls. `EXCEPT ALL` and `INTERSECT ALL` do not count copies.

use std::ops::ControlFlow;

use bergsql_syntax::Position;
use datafusion::sql::sqlparser::ast::*;

use crate::error::{Error, Kind, Result};

pub(super) fn make_sound(query: &mut Query) -> Result<()> {
    query.visit(&mut Checker).break_value().map_or(Ok(()), Err)
}

fn refuse<T>(what: &str, hint: &str, place: &impl Spanned) -> ControlFlow<Error, T> {
    let error = Error::new(Kind::Unsupported, format!("{what} is not supported")).with_hint(hint.to_owned());
    ControlFlow::Break(error.at(Position::from_span(place.span()).unwrap_or(Position::START)))
}

pub(super) fn constraint(join: &mut Join) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match &mut join.join_operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => {
            Some(on)
        }
        _ => None,
    }
}

/// The columns after `USING`, or none.
fn keys(join: &mut Join) -> ControlFlow<Error, Vec<Ident>> {
    use JoinOperator::{FullOuter, Right, RightOuter};
    let keeps_left = !matches!(join.join_operator, Right(_) | RightOuter(_) | FullOuter(_));
    match constraint(join) {
        Some(JoinConstraint::Natural) => {
            refuse("NATURAL JOIN", "name the columns with USING or ON", &join.relation)
        }
        Some(JoinConstraint::Using(names)) if keeps_left => ControlFlow::Continue(
            names.iter().filter_map(|name| name.0.last()?.as_ident().cloned()).collect(),
        ),
        Some(JoinConstraint::Using(_)) => {
            refuse("USING in a RIGHT or FULL JOIN", "join with ON", &join.relation)
        }
        _ => ControlFlow::Continue(Vec::new()),
    }
}

/// What `*` stands for in one joined table: the keys of its first join, and then each relation's
/// columns but for the keys that it is joined by.
pub(super) fn all_columns(table: &mut TableWithJoins) -> ControlFlow<Error, Vec<SelectItem>> {
    let qualifier = |relation: &TableFactor| {
        let unnamed = || refuse("this * with a relation that has no name", "give it an alias", relation);
        super::qualifier(relation).map_or_else(unnamed, ControlFlow::Continue)
    };
    let rest = |qualifier: Vec<Ident>, keys: Vec<Ident>| {
        let except = keys.split_first().map(|(first, others)| ExceptSelectItem {
            first_element: first.clone(),
            additional_elements: others.to_vec(),
        });
        let options = WildcardAdditionalOptions { opt_except: except, ..Default::default() };
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(qualifier.into()), options)
    };
    let first = qualifier(&table.relation)?;
    let first_keys = table.joins.first_mut().map_or(ControlFlow::Continue(Vec::new()), keys)?;
    let key_column = |key: &Ident| {
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier([&first[..], std::slice::from_ref(key)].concat()))
    };
    let mut items: Vec<SelectItem> = first_keys.iter().map(key_column).collect();
    items.push(rest(first, first_keys));
    for join in &mut table.joins {
        items.push(rest(qualifier(&join.relation)?, keys(join)?));
    }
    ControlFlow::Continue(items)
}

fn check_set_operations(body: &SetExpr) -> ControlFlow<Error> {
    match body {
        SetExpr::SetOperation { op, set_quantifier: SetQuantifier::All, right, .. }
            if *op != SetOperator::Union =>
        {
            refuse(
                &format!("{op} ALL"),
                "count the copies on each side with GROUP BY, and leave out ALL",
                &**right,
            )
        }
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().try_for_each(|side| check_set_operations(side))
        }
        _ => ControlFlow::Continue(()),
    }
}

struct Checker;

impl VisitorMut for Checker {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        check_set_operations(&query.body)
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        let TableFactor::NestedJoin { table_with_joins, .. } = factor else {
            return ControlFlow::Continue(());
        };
        table_with_joins.joins.iter_mut().try_for_each(|join| match keys(join)?.first() {
            Some(key) => refuse("USING inside parentheses", "join with ON", &Expr::Identifier(key.clone())),
            None => ControlFlow::Continue(()),
        })
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let mut has_keys = false;
        for join in select.from.iter_mut().flat_map(|table| &mut table.joins) {
            has_keys |= !keys(join)?.is_empty();
        }
        for item in std::mem::take(&mut select.projection) {
            match &item {
                SelectItem::Wildcard(_) if has_keys && item.to_string() != "*" => {
                    refuse("* with options and USING", "list the columns, or join with ON", &item)?;
                }
                SelectItem::Wildcard(_) if has_keys => {
                    for table in &mut select.from {
                        select.projection.extend(all_columns(table)?);
                    }
                }
                _ => select.projection.push(item),
            }
        }
        ControlFlow::Continue(())
    }
}
