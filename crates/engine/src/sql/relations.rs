//! Loads the tables that a query names. DataFusion's planner cannot wait for a catalog, so this
//! comes first, and leaves the query naming exactly what was loaded.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use bergsql_syntax::{Located, Name, Position, parse_name};
use bergsql_table::inspect::View;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::{
    FunctionArg, FunctionArgExpr, Ident, ObjectName, Query, Spanned, TableAlias, TableFactor, VisitMut,
    VisitorMut,
};

use super::context::Tables;
use crate::error::{At, Error, Kind, Result, did_you_mean};
use crate::plan::Planner;
use crate::scan::{IcebergTable, MetadataTable};

/// Calls `visit` on each named table or table function, in a fixed order, and collects CTE names.
struct Walk<F> {
    visit: F,
    cte_names: HashSet<String>,
}

impl<F: FnMut(&mut TableFactor)> VisitorMut for Walk<F> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.cte_names.extend(ctes.map(|cte| cte.alias.name.value.to_lowercase()));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if matches!(factor, TableFactor::Table { .. }) {
            (self.visit)(factor);
        }
        ControlFlow::Continue(())
    }
}

fn walk(query: &mut Query, visit: impl FnMut(&mut TableFactor)) -> HashSet<String> {
    let mut walk = Walk { visit, cte_names: HashSet::new() };
    let _ = query.visit(&mut walk);
    walk.cte_names
}

fn exact_name(parts: &[&str]) -> ObjectName {
    parts.iter().map(|part| Ident::with_quote('"', *part)).collect::<Vec<_>>().into()
}

impl Planner {
    pub(super) async fn resolve_relations(&mut self, query: &mut Query) -> Result<Tables> {
        let mut factors = Vec::new();
        let cte_names = walk(query, |factor| factors.push(factor.clone()));
        let mut tables = Tables::new();
        for factor in &mut factors {
            let TableFactor::Table { name, alias, args, .. } = factor else { continue };
            let written = Name::from(&*name);
            let word = written.to_string().to_lowercase();
            if let Some(arguments) = args {
                if let Some(provider) =
                    self.metadata_table(&word, &arguments.args).await.at(written.position())?
                {
                    let unique = format!("{word}#{}", tables.len() + 1);
                    alias.get_or_insert(TableAlias {
                        explicit: true,
                        name: Ident::new(word),
                        columns: Vec::new(),
                        at: None,
                    });
                    (*name, *args) = (exact_name(&[&unique]), None);
                    tables.insert(TableReference::bare(unique), provider);
                }
            } else if let [only] = &written.parts[..]
                && cte_names.contains(&only.value.to_lowercase())
            {
                // Outside the CTE's scope the name can still mean a table. The planner knows the scopes.
                if let Ok(table) = self.table(&written).await {
                    let planned_as = if only.quoted { only.value.clone() } else { word };
                    tables.insert(TableReference::bare(planned_as), Arc::new(IcebergTable::new(table)));
                }
            } else {
                let table = self.table(&written).await?;
                table.check_supported().at(written.position())?;
                let (catalog, namespace) = (table.catalog.name(), table.name().namespace.to_string());
                *name = exact_name(&[catalog, &namespace, &table.name().name]);
                let reference = TableReference::full(catalog, namespace, table.name().name.as_str());
                tables.insert(reference, Arc::new(IcebergTable::new(table)));
            }
        }
        let mut resolved = factors.into_iter();
        walk(query, |factor| resolved.next().into_iter().for_each(|next| *factor = next));
        Ok(tables)
    }

    /// `None` for a table function of DataFusion's own.
    async fn metadata_table(
        &mut self,
        function: &str,
        arguments: &[FunctionArg],
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(&(_, view)) = View::FUNCTIONS.iter().find(|(name, _)| *name == function) else {
            if function == "unnest" || self.datafusion.table_functions().contains_key(function) {
                return Ok(None);
            }
            let hint = did_you_mean(function, View::FUNCTIONS.map(|(name, _)| name.to_owned()));
            return Err(Error::new(Kind::InvalidQuery, format!("table function {function} does not exist"))
                .with_hint(hint));
        };
        let usage = || {
            Error::new(
                Kind::InvalidQuery,
                format!("{function} takes the name of a table, as in {function}('sales.orders')"),
            )
        };
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = arguments else { return Err(usage()) };
        self.expect_parameter(argument, Some(&DataType::Utf8));
        // A description has no parameter values, and needs only the columns.
        if self.parameters.is_none() && !self.parameter_types.is_empty() {
            return Ok(Some(Arc::new(MetadataTable { view, table: None })));
        }
        let position = Position::from_span(argument.span()).unwrap_or(Position::START);
        let argument = Located { value: argument.clone(), position };
        let value = self
            .constant(&argument)
            .map_err(|error| if error.kind == Kind::NoSuchColumn { usage() } else { error })?;
        let mut name = parse_name(value.try_as_str().flatten().ok_or_else(usage)?).map_err(|_| usage())?;
        name.parts.iter_mut().for_each(|part| part.position = argument.position);
        Ok(Some(Arc::new(MetadataTable { view, table: Some(self.table(&name).await?) })))
    }
}
