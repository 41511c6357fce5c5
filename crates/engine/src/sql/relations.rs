//! Loads the tables that a query names. DataFusion's planner cannot wait for a catalog, so this
//! comes first, and leaves the query naming exactly what was loaded.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use bergsql_catalog::{Namespace, TableName};
use bergsql_storage::Location;
use bergsql_syntax::{Located, Name, Position, take_version};
use bergsql_table::Table;
use bergsql_table::inspect::View;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::{
    FunctionArg, FunctionArgExpr, Ident, ObjectName, Query, Spanned, TableFactor, VisitMut, VisitorMut,
};

use super::aliases::{self, Alias, Requalify, is_same, last_word};
use super::context::Tables;
use super::hidden::{self, Hidden};
use super::{qualifier, table_alias};
use crate::Role;
use crate::error::{At, Error, Kind, Result, did_you_mean};
use crate::names::name_in;
use crate::plan::{Planner, READ_FUNCTIONS};
use crate::scan::{IcebergTable, MetadataTable};

/// Stands before the name of the table that a statement changes, where the query is to have its addresses.
pub(crate) const CHANGED_TABLE: &str = "changed#";
const SCAN_FUNCTION: &str = "iceberg_scan";

/// What a name in a FROM clause stands for.
enum Relation {
    /// As it is now, and so the same wherever the query names it.
    Current(Table),
    Other(Table),
    Changed,
    /// A view, or a table of metadata.
    Derived(Arc<dyn TableProvider>),
}

/// Calls `visit` on each named table or table function, in a fixed order, and collects CTE names and aliases.
struct Walk<F> {
    visit: F,
    cte_names: HashSet<String>,
    aliases: HashSet<String>,
}

impl<F: FnMut(&mut TableFactor)> VisitorMut for Walk<F> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.cte_names.extend(ctes.map(|cte| cte.alias.name.value.to_lowercase()));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        self.aliases.extend(own_alias(factor));
        if matches!(factor, TableFactor::Table { .. }) {
            (self.visit)(factor);
        }
        ControlFlow::Continue(())
    }
}

pub(super) fn walk(
    query: &mut Query,
    visit: impl FnMut(&mut TableFactor),
) -> (HashSet<String>, HashSet<String>) {
    let mut walk = Walk { visit, cte_names: HashSet::new(), aliases: HashSet::new() };
    let _ = query.visit(&mut walk);
    (walk.cte_names, walk.aliases)
}

fn exact_name(parts: &[&str]) -> ObjectName {
    parts.iter().map(|part| Ident::with_quote('"', *part)).collect::<Vec<_>>().into()
}

fn own_alias(factor: &TableFactor) -> Option<String> {
    let is_named = matches!(factor, TableFactor::Table { alias: None, .. });
    Some(qualifier(factor).filter(|_| !is_named)?.pop()?.value.to_lowercase())
}

impl Planner {
    pub(super) async fn resolve_relations(&mut self, query: &mut Query) -> Result<(Tables, Hidden)> {
        let mut factors = Vec::new();
        let (cte_names, taken) = walk(query, |factor| factors.push(factor.clone()));
        let mut relations = Vec::new();
        for factor in &mut factors {
            let role = std::mem::replace(&mut self.role, Role::Reader);
            let relation = self.relation(factor, &cte_names).await;
            self.role = role;
            relations.push(relation?);
        }
        let hidden_columns = hidden::named(query, &self.schemas);
        let unaliased = factors.iter().zip(&relations).filter(|(factor, _)| own_alias(factor).is_none());
        let unaliased: Vec<_> = unaliased.filter_map(|(_, relation)| relation.as_ref()).collect();
        let taken = &taken | &cte_names;
        let short = unaliased
            .iter()
            .map(|(_, name)| name)
            .filter(|name| name.parts.len() == 1 && taken.contains(&last_word(name)));
        let shadowed = Vec::from_iter(short.cloned());
        let aliases = self.aliases_for(unaliased, &taken, &aliases::qualified(query));
        let (mut tables, mut hidden) = (Tables::new(), Hidden::default());
        for (factor, relation) in factors.iter_mut().zip(relations) {
            let (TableFactor::Table { name, alias, args, .. }, Some((relation, written))) =
                (factor, relation)
            else {
                continue;
            };
            let last = &written.parts[written.parts.len() - 1];
            let may_be_cte = written.parts.len() == 1 && cte_names.contains(&last.value.to_lowercase());
            let given = aliases.iter().find(|given| is_same(&given.name, &written));
            *alias = alias.take().or(given.map(|given| table_alias(given.ident.clone())));
            let reference = match &relation {
                // Outside the CTE's scope the name still means the table. The planner knows the scopes.
                Relation::Current(_) if may_be_cte => TableReference::bare(if last.quoted {
                    last.value.clone()
                } else {
                    last.value.to_lowercase()
                }),
                Relation::Current(table) => {
                    let (catalog, namespace) = (table.catalog.name(), table.name().namespace.to_string());
                    *name = exact_name(&[catalog, &namespace, &table.name().name]);
                    TableReference::full(catalog, namespace, table.name().name.as_str())
                }
                _ => {
                    let unique = format!("{}#{}", last.value, tables.len() + 1);

                    (*name, *args) = (exact_name(&[&unique]), None);
                    TableReference::bare(unique)
                }
            };
            let table = match (relation, &self.changing) {
                (Relation::Current(table), _) if may_be_cte => IcebergTable::new(table, &[]),
                (Relation::Current(table) | Relation::Other(table), _) => {
                    IcebergTable::new(table, &hidden_columns)
                }
                (Relation::Changed, Some(changing)) => {
                    IcebergTable::changed(changing.clone(), &hidden_columns)
                }
                (Relation::Changed, None) => continue,
                (Relation::Derived(provider), _) => {
                    tables.insert(reference, provider);
                    continue;
                }
            };
            hidden.0.insert(name.to_string(), table.hidden().map(String::from).collect());
            tables.insert(reference, Arc::new(table));
        }
        let mut resolved = factors.into_iter();
        walk(query, |factor| resolved.next().into_iter().for_each(|next| *factor = next));
        let _ = query.visit(&mut Requalify(aliases));
        let qualified = aliases::qualified(query);
        match shadowed.iter().find(|name| qualified.contains(&last_word(name))) {
            Some(name) => {
                Err(Error::new(Kind::InvalidQuery, format!("{name} names both a table and another relation"))
                    .with_hint("give the table an alias".to_owned())
                    .at(name.position()))
            }
            None => Ok((tables, hidden)),
        }
    }

    /// `taken` has the aliases of the user's own, and `qualified` the tables that are named with a namespace.
    fn aliases_for(
        &self,
        tables: Vec<&(Relation, Name)>,
        taken: &HashSet<String>,
        qualified: &HashSet<String>,
    ) -> Vec<Alias> {
        let is_current = |relation: &Relation| matches!(relation, Relation::Current(_));
        let mut aliases = self.aliases.clone();
        for (relation, name) in &tables {
            let (word, mut namesakes) =
                (last_word(name), tables.iter().filter(|(_, other)| !is_same(name, other)));
            let is_shared = taken.contains(&word)
                || namesakes.any(|(other, its_name)| {
                    last_word(its_name) == word && !(is_current(relation) && is_current(other))
                });
            match is_shared && qualified.contains(&word) {
                _ if aliases.iter().any(|alias| is_same(&alias.name, name)) => {}
                true => aliases.push(Alias::whole(name)),
                false => aliases.extend((!is_current(relation)).then(|| Alias::last(name))),
            }
        }
        aliases
    }

    /// With the name that its columns go by. `None` for a CTE, or a table function of DataFusion's own.
    async fn relation(
        &mut self,
        factor: &mut TableFactor,
        cte_names: &HashSet<String>,
    ) -> Result<Option<(Relation, Name)>> {
        let version = take_version(factor);
        let TableFactor::Table { name, args, .. } = factor else { return Ok(None) };
        let (written, position) = (Name::from(&*name), Name::from(&*name).position());
        if let Some(arguments) = args {
            let relation = self
                .table_function(&written.to_string().to_lowercase(), &arguments.args)
                .await
                .at(position)?;
            return Ok(relation.map(|relation| (relation, written)));
        }
        match (&written.parts[..], &version) {
            ([first, rest @ ..], _)
                if first.value == CHANGED_TABLE && self.changing.is_some() && !rest.is_empty() =>
            {
                let (_, name) = self.versioned_table(&Name { parts: rest.into() }).await?;
                return Ok(Some((Relation::Changed, name)));
            }
            ([only], None) if cte_names.contains(&only.value.to_lowercase()) => {
                return Ok(self.table(&written).await.ok().map(|table| (Relation::Current(table), written)));
            }
            _ => {}
        }
        if let Some(table) = self.system_table(&written)? {
            return Ok(Some((Relation::Derived(table), written)));
        }
        let found = match (self.versioned_table(&written).await, view_in(&written)) {
            (Err(error), Some((view, name))) if error.kind == Kind::NoSuchTable => {
                let table = self
                    .table(&name)
                    .await
                    .map_err(|other| if other.kind == Kind::NoSuchTable { error } else { other });
                table.map(|table| (table, written.clone(), Some(view)))
            }
            (found, _) => found.map(|(table, name)| (table, name, None)),
        };
        let (table, name, view) = match found {
            Err(error) if error.kind == Kind::NoSuchTable && version.is_none() => {
                let view = Box::pin(self.view(&written)).await.map_err(|error| error.only_at(position))?;
                return Ok(Some((Relation::Derived(view.ok_or(error)?), written)));
            }
            found => found?,
        };
        let is_current = version.is_none() && name == written;
        let table = version.map_or(Ok(table.clone()), |version| self.at_version(table, &version))?;
        let relation = match view {
            Some(view) => Relation::Derived(Arc::new(MetadataTable { view, table: Some(table) })),
            None => {
                table.check_supported().at(position)?;
                if is_current { Relation::Current(table) } else { Relation::Other(table) }
            }
        };
        Ok(Some((relation, name)))
    }

    async fn table_function(
        &mut self,
        function: &str,
        arguments: &[FunctionArg],
    ) -> Result<Option<Relation>> {
        if let Some(reader) = READ_FUNCTIONS.into_iter().find(|(name, _)| *name == function) {
            return Ok(Some(Relation::Derived(Box::pin(self.read_files(reader, arguments)).await?)));
        }
        let view = View::FUNCTIONS.iter().find(|(name, _)| *name == function).map(|(_, view)| *view);
        if view.is_none() && function != SCAN_FUNCTION {
            if function == "unnest" || self.datafusion.table_functions().contains_key(function) {
                return Ok(None);
            }
            let hint = did_you_mean(
                function,
                View::FUNCTIONS
                    .iter()
                    .map(|(name, _)| *name)
                    .chain([SCAN_FUNCTION])
                    .chain(READ_FUNCTIONS.map(|(name, _)| name))
                    .map(String::from),
            );
            return Err(Error::new(
                Kind::NoSuchFunction,
                format!("table function {function} does not exist"),
            )
            .with_hint(hint));
        }
        let (what, example) = view
            .map_or(("the location of a metadata file", "/data/t/metadata/v1.metadata.json"), |_| {
                ("the name of a table", "sales.orders")
            });
        let usage = || {
            Error::new(Kind::InvalidQuery, format!("{function} takes {what}, as in {function}('{example}')"))
        };
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = arguments else { return Err(usage()) };
        self.expect_parameter(argument, Some(&DataType::Utf8));
        // A description has no parameter values, and needs only the columns.
        if let Some(view) = view.filter(|_| self.parameters.is_none() && !self.parameter_types.is_empty()) {
            return Ok(Some(Relation::Derived(Arc::new(MetadataTable { view, table: None }))));
        }
        let argument = Located {
            value: argument.clone(),
            position: Position::from_span(argument.span()).unwrap_or(Position::START),
        };
        let value = self
            .constant(&argument)
            .map_err(|error| if error.kind == Kind::NoSuchColumn { usage() } else { error })?;
        let text = value.try_as_str().flatten().ok_or_else(usage)?;
        Ok(Some(match view {
            Some(view) => {
                let (table, _) =
                    self.versioned_table(&name_in(text, argument.position).map_err(|_| usage())?).await?;
                Relation::Derived(Arc::new(MetadataTable { view, table: Some(table) }))
            }
            None => {
                let (catalog, environment) =
                    (self.session.defaults().catalog, self.session.engine.0.environment.clone());
                let name = TableName {
                    namespace: Namespace(vec![SCAN_FUNCTION.into()]),
                    name: Location::new(text).file_name().into(),
                };
                self.session.require_location(&Location::new(text)).await?;
                let storage = self.session.fenced(catalog.storage().await?);
                let table =
                    Table::at_location(name, Location::new(text), catalog, &storage, environment).await?;
                self.schemas.push(table.schema().clone());
                Relation::Other(table)
            }
        }))
    }
}

/// Spark's `t.files` and Trino's `"t$files"`: the view, and the table's name.
fn view_in(name: &Name) -> Option<(View, Name)> {
    let mut parts = name.parts.clone();
    let mut last = parts.pop()?;
    let word = match last.value.clone().rsplit_once('$') {
        Some((table, word)) => {
            // The quotes are there for the dollar sign.
            (last.value, last.quoted) = (table.into(), false);
            parts.push(last);
            word.to_lowercase()
        }
        None => last.value.to_lowercase(),
    };
    let (_, view) =
        View::FUNCTIONS.into_iter().find(|(function, _)| function.strip_prefix("table_") == Some(&word))?;
    (!parts.is_empty()).then_some((view, Name { parts }))
}
