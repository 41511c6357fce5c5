//! Lets an unquoted name find a column such as `OrderId`. DataFusion folds unquoted names to lower
//! case, so those that match a stored name are first given its spelling, in quotes.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use bergsql_table::Spelling;
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::sql::sqlparser::ast::*;
use itertools::Itertools;

/// `tables` are the names and schemas of the tables that `node` uses.
pub(super) fn respell<'a>(node: &mut impl VisitMut, tables: impl Iterator<Item = (&'a str, SchemaRef)>) {
    let mut names = BTreeSet::new();
    for (table, schema) in tables {
        names.insert(table.to_owned());
        schema.fields().iter().for_each(|field| collect_names(field, &mut names));
    }
    let mut known = names.into_iter().into_group_map_by(|name| name.to_lowercase());
    known.retain(|folded, spellings| spellings.iter().any(|spelling| spelling != folded));
    if !known.is_empty() {
        let _ = node.visit(&mut Respeller(known));
    }
}

fn collect_names(field: &Field, names: &mut BTreeSet<String>) {
    names.insert(field.name().clone());
    match field.data_type() {
        DataType::Struct(fields) => fields.iter().for_each(|field| collect_names(field, names)),
        DataType::List(inner) | DataType::Map(inner, _) => collect_names(inner, names),
        _ => {}
    }
}

/// The stored spellings of each name, by its lower case. Aliases are respelt along with the names
/// that refer to them, or the two would no longer match.
struct Respeller(HashMap<String, Vec<String>>);

impl Respeller {
    fn ident(&self, ident: &mut Ident) {
        let written = Spelling { text: ident.value.clone(), exact: false };
        if let (None, Some(spellings)) = (ident.quote_style, self.0.get(&ident.value.to_lowercase()))
            && let Ok(Some(position)) = written.find(spellings.iter().map(String::as_str))
        {
            (ident.value, ident.quote_style) = (spellings[position].clone(), Some('"'));
        }
    }

    fn name(&self, name: &mut ObjectName) {
        for part in &mut name.0 {
            if let ObjectNamePart::Identifier(ident) = part {
                self.ident(ident);
            }
        }
    }

    fn alias(&self, alias: &mut TableAlias) {
        self.ident(&mut alias.name);
        alias.columns.iter_mut().for_each(|column| self.ident(&mut column.name));
    }

    fn wildcard(&self, options: &mut WildcardAdditionalOptions) {
        if let Some(except) = &mut options.opt_except {
            self.ident(&mut except.first_element);
            except.additional_elements.iter_mut().for_each(|ident| self.ident(ident));
        }
        match &mut options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => self.name(name),
            Some(ExcludeSelectItem::Multiple(names)) => names.iter_mut().for_each(|name| self.name(name)),
            None => {}
        }
    }
}

impl VisitorMut for Respeller {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        query
            .with
            .iter_mut()
            .flat_map(|with| &mut with.cte_tables)
            .for_each(|cte| self.alias(&mut cte.alias));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => self.ident(alias),
                SelectItem::Wildcard(options) => self.wildcard(options),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    self.name(name);
                    self.wildcard(options);
                }
                _ => {}
            }
        }
        for join in select.from.iter_mut().flat_map(|table| &mut table.joins) {
            if let Some(JoinConstraint::Using(columns)) = super::joins::constraint(join) {
                columns.iter_mut().for_each(|column| self.name(column));
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: None, .. } = factor {
            self.name(name);
        }
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } = factor
        {
            self.alias(alias);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(ident) => self.ident(ident),
            Expr::CompoundIdentifier(idents) => idents.iter_mut().for_each(|ident| self.ident(ident)),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
