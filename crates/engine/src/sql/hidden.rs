//! Columns that every table has and `*` leaves out. DataFusion knows no such thing, so a table is given
//! those that the query names, and each `*` over it is told to skip them.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use bergsql_datafile::reserved;
use datafusion::sql::sqlparser::ast::*;
use iceberg::spec::{NestedFieldRef, SchemaRef};

use super::{joins, qualifier};
use crate::error::{Error, Kind, Result};

/// Those that `query` names, unless a table has a column of its own by that name.
pub(super) fn named(query: &Query, schemas: &[SchemaRef]) -> Vec<NestedFieldRef> {
    let mut words = HashSet::new();
    let _ = visit_expressions(query, |expr| {
        let last = match expr {
            Expr::Identifier(ident) => Some(ident),
            Expr::CompoundIdentifier(idents) => idents.last(),
            _ => None,
        };
        words.extend(last.filter(|word| word.value.starts_with('_')).map(|word| word.value.to_lowercase()));
        ControlFlow::<()>::Continue(())
    });
    let is_free =
        |name: &str| schemas.iter().all(|schema| schema.field_by_name_case_insensitive(name).is_none());
    reserved::place()
        .into_iter()
        .chain(reserved::lineage())
        .filter(|field| words.contains(&field.name) && is_free(&field.name))
        .collect()
}

/// The hidden columns of each table, by the name that the query has for it by now.
#[derive(Default)]
pub(super) struct Hidden(pub HashMap<String, Vec<String>>);

impl Hidden {
    pub fn leave_out_of_wildcards(mut self, query: &mut Query) -> Result<()> {
        self.0.retain(|_, columns| !columns.is_empty());
        if self.0.is_empty() {
            Ok(())
        } else {
            VisitMut::visit(query, &mut self).break_value().map_or(Ok(()), Err)
        }
    }

    /// The last word of the qualifier of each relation in `table` that has hidden columns, and those.
    fn relations(&self, table: &TableWithJoins, found: &mut Vec<(String, Vec<String>)>) {
        for relation in [&table.relation].into_iter().chain(table.joins.iter().map(|join| &join.relation)) {
            match relation {
                TableFactor::NestedJoin { table_with_joins, .. } => self.relations(table_with_joins, found),
                TableFactor::Table { name, .. } => {
                    let word = qualifier(relation).and_then(|mut parts| parts.pop()).map(|word| word.value);
                    found.extend(word.zip(self.0.get(&name.to_string()).cloned()));
                }
                _ => {}
            }
        }
    }
}

fn leave_out(options: &mut WildcardAdditionalOptions, columns: &[String]) {
    for column in columns.iter().map(|column| Ident::with_quote('"', column)) {
        match &mut options.opt_except {
            Some(except) => except.additional_elements.push(column),
            None => {
                options.opt_except =
                    Some(ExceptSelectItem { first_element: column, additional_elements: Vec::new() })
            }
        }
    }
}

impl VisitorMut for Hidden {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let mut relations = Vec::new();
        select.from.iter().for_each(|table| self.relations(table, &mut relations));
        let is_single = matches!(&select.from[..], [only] if only.joins.is_empty()) && relations.len() == 1;
        for mut item in std::mem::take(&mut select.projection) {
            let is_plain = item.to_string() == "*";
            match &mut item {
                SelectItem::Wildcard(options) if is_single => leave_out(options, &relations[0].1),
                SelectItem::Wildcard(_) if !relations.is_empty() && !is_plain => {
                    return ControlFlow::Break(Error::new(
                        Kind::Unsupported,
                        "* with options over several tables and a hidden column is not supported",
                    ));
                }
                SelectItem::Wildcard(_) if !relations.is_empty() => {
                    for table in &mut select.from {
                        select.projection.extend(joins::all_columns(table)?);
                    }
                    continue;
                }
                _ => {}
            }
            select.projection.push(item);
        }
        for item in &mut select.projection {
            if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) =
                item
            {
                let last =
                    name.0.last().and_then(ObjectNamePart::as_ident).map(|word| word.value.to_lowercase());
                let meant = relations.iter().filter(|(word, _)| Some(word.to_lowercase()) == last);
                meant.take(1).for_each(|(_, columns)| leave_out(options, columns));
            }
        }
        ControlFlow::Continue(())
    }
}
