//! Finds the catalogs, namespaces and tables that names stand for.

use std::sync::Arc;
use std::time::Duration;

use bergsql_catalog::{Catalog, Namespace, TableName};
use bergsql_syntax::{Ident, Name};
use bergsql_table::Spelling;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::error::{At, Error, Kind, Result, did_you_mean};
use crate::{Role, Session};

const PARALLEL_LISTINGS: usize = 16;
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
    /// Those that the user may see.
    pub(crate) async fn namespaces(&self, catalog: &dyn Catalog) -> Result<Vec<Namespace>> {
        let mut all = self.transaction().namespaces(catalog).await?;
        all.retain(|namespace| self.may_see(catalog, namespace));
        Ok(all)
    }

    /// The tables, or else the views, that the user may read in `namespaces`.
    pub(crate) async fn relations(
        &self,
        catalog: &dyn Catalog,
        namespaces: Vec<Namespace>,
        are_views: bool,
    ) -> Result<Vec<TableName>> {
        let list = |namespace: Namespace| async move {
            let names = match are_views {
                _ if !self.may(Role::Reader, catalog, &namespace) => Ok(Vec::new()),
                true => catalog.views(&namespace).await.map_err(Into::into),
                false => self.transaction().tables(catalog, &namespace).await,
            };
            match names {
                Err(bergsql_table::Error::Catalog(error)) if error.is_forbidden() => Ok(Vec::new()),
                names => Ok(names?
                    .into_iter()
                    .map(|name| TableName { namespace: namespace.clone(), name })
                    .collect()),
            }
        };
        stream::iter(namespaces).map(list).buffered(PARALLEL_LISTINGS).boxed().try_concat().await
    }

    pub(crate) async fn all_tables(&self, catalog: &dyn Catalog) -> Result<Vec<TableName>> {
        self.relations(catalog, self.namespaces(catalog).await?, false).await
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
        if !has_catalog && catalog.name() != self.defaults().catalog.name() {
            name.parts
                .insert(0, Ident { value: catalog.name().into(), quoted: true, position: name.position() });
        }
        name
    }

    /// The first part of a name may be a catalog or a namespace level. What is left out is the default.
    fn readings(&self, parts: &[Ident], splits: bool) -> Result<Vec<Reading>> {
        let Defaults { catalog, namespace } = self.defaults();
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
        // Postgres has no nested schemas, so its clients quote all the levels as one name.
        let split = |(catalog, levels): &Reading| {
            let parts = levels
                .iter()
                .flat_map(|level| level.text.split('.').map(|text| Spelling { text: text.into(), ..*level }));
            Some((catalog.clone(), parts.collect_vec())).filter(|(_, parts)| parts.len() > levels.len())
        };
        if splits {
            readings.extend(readings.iter().filter_map(split).collect_vec());
        }
        Ok(readings)
    }

    pub(crate) async fn find_namespace(
        &self,
        parts: &[Ident],
    ) -> Result<Option<(Arc<dyn Catalog>, Namespace)>> {
        let mut readings = self.readings(parts, true)?;
        // On its own, a catalog's name does not stand for its default namespace.
        readings.truncate(if parts.iter().any(|part| part.value.contains('.')) {
            usize::MAX
        } else {
            parts.len().max(1)
        });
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
        let (wanted, catalog) = (parts.iter().join("."), self.defaults().catalog);
        let hint = did_you_mean(&wanted, self.namespaces(&*catalog).await?.iter().map(Namespace::to_string));
        Err(Error::new(Kind::NoSuchNamespace, format!("namespace {wanted} does not exist"))
            .with_hint(hint.unwrap_or(format!("CREATE NAMESPACE {wanted} makes it"))))
    }

    /// The namespace that CREATE NAMESPACE would make. Levels that exist keep their stored spelling.
    pub(crate) async fn new_namespace(&self, name: &Name) -> Result<(Arc<dyn Catalog>, Namespace)> {
        let (catalog, levels) = self
            .readings(&name.parts, false)?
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
        if self.readings(parts, true)?.is_empty() {
            return Err(no_namespace().at(name.position()));
        }
        let default = self.defaults().namespace;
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
        for (catalog, levels) in self.readings(parts, true).at(name.position())? {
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
        for (catalog, levels) in self.readings(parts, true)? {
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
            if let Ok(Some((catalog, view))) = self.find_view(&name).await
                && self.may(Role::Reader, &*catalog, &view.namespace)
            {
                return Some(format!("{view} is a view, which can only be queried"));
            }
            let catalog = self.defaults().catalog;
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
