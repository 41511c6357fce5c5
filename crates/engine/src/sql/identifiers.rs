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
    let (mut names, mut columns) = (BTreeSet::new(), Columns::new());
    for (table, schema) in tables {
        names.insert(table.to_owned());
        schema.fields().iter().for_each(|field| collect_names(field, &mut names));
        columns
            .entry(table.to_lowercase())
            .or_default()
            .extend(schema.fields().iter().map(|field| field.name().clone()));
    }
    let mut known = names.into_iter().into_group_map_by(|name| name.to_lowercase());
    known.retain(|folded, spellings| spellings.iter().any(|spelling| spelling != folded));
    if !known.is_empty() {
        let _ = node.visit(&mut Respeller { known, columns, scopes: Vec::new() });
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

/// The columns that each relation may have, by its name in lower case.
type Columns = HashMap<String, BTreeSet<String>>;

/// Aliases are respelt along with the names that refer to them, or the two would no longer match.
struct Respeller {
    /// The stored spellings of each name, by its lower case.
    known: HashMap<String, Vec<String>>,
    /// Of tables and CTEs.
    columns: Columns,
    /// One table may have `ID` and another `id`, and then the nearest FROM clause decides.
    scopes: Vec<Columns>,
}

fn folded_last(name: &ObjectName) -> String {
    name.0.last().and_then(ObjectNamePart::as_ident).map(|last| last.value.to_lowercase()).unwrap_or_default()
}

fn choose<'a>(spellings: impl Iterator<Item = &'a String>, ident: &mut Ident) {
    let written = Spelling { text: ident.value.clone(), exact: false };
    if ident.quote_style.is_none()
        && let spellings = spellings.unique().collect_vec()
        && let Ok(Some(position)) = written.find(spellings.iter().map(|spelling| spelling.as_str()))
    {
        (ident.value, ident.quote_style) = (spellings[position].clone(), Some('"'));
    }
}

impl Respeller {
    fn columns_in(&self, node: &impl Visit) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        let _ = visit_relations(node, |name| {
            found.extend(self.columns.get(&folded_last(name)).into_iter().flatten().cloned());
            ControlFlow::<()>::Continue(())
        });
        found
    }

    fn enter(&mut self, from: &[TableWithJoins]) {
        let mut scope = Columns::new();
        for relation in from
            .iter()
            .flat_map(|table| table.joins.iter().map(|join| &join.relation).chain([&table.relation]))
        {
            let name = super::qualifier(relation).map(|parts| folded_last(&parts.into())).unwrap_or_default();
            scope.entry(name).or_default().extend(self.columns_in(relation));
        }
        self.scopes.push(scope);
    }

    fn ident(&self, ident: &mut Ident) {
        self.column(None, ident);
    }

    fn column(&self, relation: Option<&String>, ident: &mut Ident) {
        let Some(spellings) = self.known.get(&ident.value.to_lowercase()) else { return };
        for scope in self.scopes.iter().rev() {
            let meant = scope.iter().filter(|(name, _)| relation.is_none_or(|relation| relation == *name));
            choose(
                meant
                    .flat_map(|(_, columns)| spellings.iter().filter(|spelling| columns.contains(*spelling))),
                ident,
            );
        }
        choose(spellings.iter(), ident);
    }

    fn path(&self, idents: &mut [Ident]) {
        let mut before = None;
        for ident in idents {
            self.column(before.as_ref(), ident);
            before = Some(ident.value.to_lowercase());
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
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            self.alias(&mut cte.alias);
            let columns = self.columns_in(&cte.query);
            self.columns.entry(cte.alias.name.value.to_lowercase()).or_default().extend(columns);
        }
        // For its ORDER BY.
        self.enter(query.body.as_select().map_or(&[], |select| &select.from));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<()> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        self.enter(&select.from);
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
            Expr::CompoundIdentifier(idents) => self.path(idents),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
