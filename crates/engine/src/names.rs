//! Finds the catalogs, namespaces and tables that names stand for.

use std::sync::Arc;
use std::time::Duration;

use bergsql_catalog::{Catalog, Namespace, TableName};
use bergsql_syntax::{Ident, Name};
use bergsql_table::Spelling;
use itertools::Itertools;

use crate::Session;
use crate::error::{At, Error, Kind, Result, did_you_mean};

const SUGGESTION_TIME: Duration = Duration::from_secs(3);

/// What USE sets.
#[derive(Clone)]
pub(crate) struct Defaults {
    pub catalog: Arc<dyn Catalog>,
    pub namespace: Option<Namespace>,
}

pub(crate) fn spelling(ident: &Ident) -> Spelling {
    Spelling { text: ident.value.clone(), exact: ident.quoted }
}

/// A name that a string gave, with all its parts pointing at the string.
pub(crate) fn name_in(text: &str, position: bergsql_syntax::Position) -> Result<Name> {
    let mut name = bergsql_syntax::parse_name(text)
        .map_err(|_| Error::new(Kind::InvalidOption, format!("'{text}' is not a name")).at(position))?;
    name.parts.iter_mut().for_each(|part| part.position = position);
    Ok(name)
}

pub(crate) fn spellings(idents: &[Ident]) -> Vec<Spelling> {
    idents.iter().map(spelling).collect()
}

/// A namespace, as a name may mean it.
type Reading = (Arc<dyn Catalog>, Vec<Spelling>);

impl Session {
    pub(crate) async fn all_tables(&self, catalog: &dyn Catalog) -> Result<Vec<TableName>> {
        let (transaction, mut tables) = (self.transaction(), Vec::new());
        for namespace in transaction.namespaces(catalog).await? {
            let names = match transaction.tables(catalog, &namespace).await {
                Err(bergsql_table::Error::Catalog(error)) if error.is_forbidden() => continue,
                names => names?,
            };
            tables.extend(names.into_iter().map(|name| TableName { namespace: namespace.clone(), name }));
        }
        Ok(tables)
    }

    /// As many of `levels` as exist, in their stored spelling.
    async fn existing_levels(&self, catalog: &dyn Catalog, levels: &[Spelling]) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for level in levels {
            let below = self.transaction().children(catalog, &Namespace(found.clone())).await?;
            let names = below.iter().filter_map(|namespace| namespace.0.last()).collect_vec();
            let Some(position) = level.find(names.iter().map(|name| name.as_str()))? else { break };
            found.push(names[position].clone());
        }
        Ok(found)
    }

    pub(crate) fn catalog_named(&self, ident: &Ident) -> Result<Option<Arc<dyn Catalog>>> {
        let catalogs = &self.engine.0.catalogs;
        Ok(spelling(ident)
            .find(catalogs.iter().map(|catalog| catalog.name()))?
            .map(|position| catalogs[position].clone()))
    }

    pub(crate) fn catalog(&self, ident: &Ident) -> Result<Arc<dyn Catalog>> {
        let missing = || {
            Error::new(Kind::NoSuchNamespace, format!("catalog {ident} does not exist")).at(ident.position)
        };
        self.catalog_named(ident)?.ok_or_else(missing)
    }

    /// `name` as a statement that is addressed to `catalog` means it.
    pub(crate) fn within(&self, catalog: &Arc<dyn Catalog>, mut name: Name) -> Name {
        let has_catalog = name.parts.len() > 2 && name.parts[0].value.eq_ignore_ascii_case(catalog.name());
        if !has_catalog && catalog.name() != self.state().defaults.catalog.name() {
            name.parts
                .insert(0, Ident { value: catalog.name().into(), quoted: true, position: name.position() });
        }
        name
    }

    /// The first part of a name may be a catalog or a namespace level. What is left out is the default.
    fn readings(&self, parts: &[Ident]) -> Result<Vec<Reading>> {
        let Defaults { catalog, namespace } = self.state().defaults.clone();
        let default = namespace
            .iter()
            .flat_map(|namespace| &namespace.0)
            .map(|text| Spelling { text: text.clone(), exact: true });
        let levels =
            |parts: &[Ident]| if parts.is_empty() { default.clone().collect() } else { spellings(parts) };
        let mut readings = vec![(catalog, levels(parts))];
        if let Some((first, rest)) = parts.split_first() {
            readings.extend(self.catalog_named(first)?.map(|catalog| (catalog, levels(rest))));
        }
        readings.retain(|(_, levels)| !levels.is_empty());
        Ok(readings)
    }

    pub(crate) async fn find_namespace(
        &self,
        parts: &[Ident],
    ) -> Result<Option<(Arc<dyn Catalog>, Namespace)>> {
        let mut readings = self.readings(parts)?;
        // On its own, a catalog's name does not stand for its default namespace.
        readings.truncate(parts.len().max(1));
        let mut found = Vec::new();
        for (catalog, levels) in readings {
            let existing = self.existing_levels(&*catalog, &levels).await?;
            if existing.len() == levels.len() {
                found.push((catalog, Namespace(existing)));
            }
        }
        only_one(found, |(catalog, namespace)| format!("{}.{namespace}", catalog.name()))
    }

    pub(crate) async fn namespace(&self, parts: &[Ident]) -> Result<(Arc<dyn Catalog>, Namespace)> {
        if let Some(found) = self.find_namespace(parts).await? {
            return Ok(found);
        }
        let (wanted, catalog) = (parts.iter().join("."), self.state().defaults.catalog.clone());
        let hint = did_you_mean(&wanted, catalog.namespaces().await?.iter().map(Namespace::to_string));
        Err(Error::new(Kind::NoSuchNamespace, format!("namespace {wanted} does not exist"))
            .with_hint(hint.unwrap_or(format!("CREATE NAMESPACE {wanted} makes it"))))
    }

    /// The namespace that CREATE NAMESPACE would make. Levels that exist keep their stored spelling.
    pub(crate) async fn new_namespace(&self, name: &Name) -> Result<(Arc<dyn Catalog>, Namespace)> {
        let (catalog, levels) = self
            .readings(&name.parts)?
            .into_iter()
            .take(name.parts.len())
            .next_back()
            .ok_or_else(no_namespace)?;
        let mut stored = self.existing_levels(&*catalog, &levels).await?;
        stored.extend(levels[stored.len()..].iter().map(|level| level.text.clone()));
        Ok((catalog, Namespace(stored)))
    }

    /// The name that a new table would get. Its namespace must exist.
    pub(crate) async fn new_table(&self, name: &Name) -> Result<(Arc<dyn Catalog>, TableName)> {
        let Some((last, parts)) = name.parts.split_last() else { return Err(no_namespace()) };
        if self.readings(parts)?.is_empty() {
            return Err(no_namespace().at(name.position()));
        }
        let default = self.state().defaults.namespace.clone();
        let (catalog, namespace) = match (self.namespace(parts).await, parts, default) {
            (Err(error), [first], Some(default)) => {
                (self.catalog_named(first)?.ok_or(error).at(name.position())?, default)
            }
            (found, ..) => found.at(name.position())?,
        };
        Ok((catalog, TableName { namespace, name: last.value.clone() }))
    }

    /// Reads no table's metadata, so a table whose files are gone can still be dropped.
    pub(crate) async fn find_table(&self, name: &Name) -> Result<Option<(Arc<dyn Catalog>, TableName)>> {
        let Some((last, parts)) = name.parts.split_last() else { return Ok(None) };
        let mut found = Vec::new();
        for (catalog, levels) in self.readings(parts).at(name.position())? {
            let as_written = TableName {
                namespace: Namespace(levels.iter().map(|level| level.text.clone()).collect()),
                name: last.value.clone(),
            };
            if self.transaction().has_table(&*catalog, &as_written).await.at(name.position())? {
                found.push((catalog, as_written));
                continue;
            }
            let namespace = Namespace(self.existing_levels(&*catalog, &levels).await.at(name.position())?);
            let mut tables = if namespace.0.len() == levels.len() {
                self.transaction().tables(&*catalog, &namespace).await?
            } else {
                Vec::new()
            };
            if let Some(position) = spelling(last).find(tables.iter().map(String::as_str)).at(last.position)?
            {
                found.push((catalog, TableName { namespace, name: tables.swap_remove(position) }));
            }
        }
        only_one(found, |(catalog, table)| format!("{}.{table}", catalog.name())).at(name.position())
    }

    pub(crate) async fn find_view(&self, name: &Name) -> Result<Option<(Arc<dyn Catalog>, TableName)>> {
        let Some((last, parts)) = name.parts.split_last() else { return Ok(None) };
        let mut found = Vec::new();
        for (catalog, levels) in self.readings(parts)? {
            let namespace = Namespace(self.existing_levels(&*catalog, &levels).await?);
            let mut views =
                if namespace.0.len() == levels.len() { catalog.views(&namespace).await? } else { Vec::new() };
            if let Some(position) = spelling(last).find(views.iter().map(String::as_str))? {
                found.push((catalog, TableName { namespace, name: views.swap_remove(position) }));
            }
        }
        only_one(found, |(catalog, view)| format!("{}.{view}", catalog.name()))
    }

    /// Lists the whole catalog, so it is left until an error is certain to reach the user.
    pub(crate) async fn suggesting(&self, mut error: Error) -> Error {
        let Some(name) = error.missing.take() else { return error };
        let suggest = async {
            if let Ok(Some((_, view))) = self.find_view(&name).await {
                return Some(format!("{view} is a view, which can only be queried"));
            }
            let catalog = self.state().defaults.catalog.clone();
            let (tables, wanted) = (self.all_tables(&*catalog).await.ok()?, &name.parts.last()?.value);
            let likeness = |table: &&TableName| {
                strsim::damerau_levenshtein(&table.name.to_lowercase(), &wanted.to_lowercase())
            };
            let nearest =
                tables.iter().min_by_key(likeness).filter(|table| 3 * likeness(table) <= wanted.len());
            nearest.map(|table| format!("did you mean {table}?"))
        };
        error.with_hint(tokio::time::timeout(SUGGESTION_TIME, suggest).await.ok().flatten())
    }
}

pub(crate) fn no_such_table(name: &Name) -> Error {
    let mut error = Error::new(Kind::NoSuchTable, format!("table {name} does not exist")).at(name.position());
    error.missing = Some(name.clone().into());
    error
}

fn no_namespace() -> Error {
    Error::new(Kind::NoSuchNamespace, "the name has no namespace, and there is no default one")
        .with_hint("write namespace.table, or run USE namespace first".to_owned())
}

fn only_one<T>(found: Vec<T>, full_name: impl Fn(&T) -> String) -> Result<Option<T>> {
    let names = found.iter().map(full_name).dedup().collect_vec();
    if names.len() > 1 {
        let ambiguous = Error::new(Kind::InvalidQuery, format!("the name could mean {}", names.join(" or ")));
        return Err(ambiguous.with_hint("write the one you mean in full".to_owned()));
    }
    Ok(found.into_iter().next())
}
