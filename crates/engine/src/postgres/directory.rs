//! The namespaces, tables and views of one catalog that a user may see, each with an oid.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use bergsql_catalog::{Catalog, Namespace, TableName};
use iceberg::spec::NestedFieldRef;
use tokio::sync::OnceCell;

use crate::Session;
use crate::error::Result;

/// Postgres keeps those below for itself.
const FIRST_OID: u32 = 16_384;

/// Gives each name a number, which it keeps for as long as the process runs.
#[derive(Default)]
pub(crate) struct Oids(Mutex<HashMap<Vec<String>, u32>>);

#[derive(Clone)]
pub(super) struct Relation {
    pub oid: u32,
    pub namespace_oid: u32,
    pub name: TableName,
    pub is_view: bool,
}

#[derive(Default)]
pub(super) struct Listing {
    pub namespaces: Vec<(u32, Namespace)>,
    /// In the order of their oids.
    pub relations: Vec<Relation>,
}

pub(super) struct Directory {
    pub session: Session,
    pub catalog: Arc<dyn Catalog>,
    listing: OnceCell<Listing>,
}

impl fmt::Debug for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.catalog.fmt(f)
    }
}

impl Directory {
    pub fn new(session: Session, catalog: Arc<dyn Catalog>) -> Arc<Self> {
        Arc::new(Self { session, catalog, listing: OnceCell::new() })
    }

    pub fn oid(&self, name: &[&str]) -> u32 {
        let mut oids = self.session.engine.0.oids.0.lock().unwrap_or_else(PoisonError::into_inner);
        let next = FIRST_OID + oids.len() as u32;
        *oids.entry(name.iter().map(|part| part.to_string()).collect()).or_insert(next)
    }

    pub async fn namespaces(&self) -> Result<Vec<(u32, Namespace)>> {
        let numbered =
            |namespace: Namespace| (self.oid(&[self.catalog.name(), &namespace.to_string()]), namespace);
        Ok(self.session.namespaces(&*self.catalog).await?.into_iter().map(numbered).collect())
    }

    /// Loads no table.
    pub async fn listing(&self) -> Result<&Listing> {
        let list = || async {
            let (namespaces, mut relations) = (self.namespaces().await?, Vec::new());
            for is_view in [false, true] {
                let within = namespaces.iter().map(|(_, namespace)| namespace.clone()).collect();
                for name in self.session.relations(&*self.catalog, within, is_view).await? {
                    let place = [self.catalog.name(), &name.namespace.to_string(), &name.name];
                    relations.push(Relation {
                        oid: self.oid(&place),
                        namespace_oid: self.oid(&place[..2]),
                        name,
                        is_view,
                    });
                }
            }
            relations.sort_by_key(|relation| relation.oid);
            Ok(Listing { namespaces, relations })
        };
        self.listing.get_or_try_init(list).await
    }

    pub fn listed(&self) -> Option<&Listing> {
        self.listing.get()
    }

    pub fn relation(&self, oid: u32) -> Option<&Relation> {
        let relations = &self.listed()?.relations;
        relations.get(relations.binary_search_by_key(&oid, |relation| relation.oid).ok()?)
    }

    /// Without a default namespace no name is complete by itself, and all are shown.
    pub fn is_visible(&self, relation: &Relation) -> bool {
        self.session.defaults().namespace.is_none_or(|namespace| namespace == relation.name.namespace)
    }

    /// One that cannot be loaded has none, so that it does not hide the columns of all the others.
    pub async fn columns(&self, Relation { name, is_view, .. }: &Relation) -> Result<Vec<NestedFieldRef>> {
        use bergsql_catalog::Error::{Damaged, NoSuchTable, Storage};
        if *is_view {
            return Ok(self
                .catalog
                .load_view(name)
                .await
                .ok()
                .flatten()
                .map(|view| view.columns)
                .unwrap_or_default());
        }
        match self.session.transaction().peek(&*self.catalog, name).await {
            Err(bergsql_table::Error::Catalog(NoSuchTable(_) | Damaged { .. } | Storage(_))) => {
                Ok(Vec::new())
            }
            Err(bergsql_table::Error::Catalog(error)) if error.is_forbidden() => Ok(Vec::new()),
            state => Ok(state?.metadata.current_schema().as_struct().fields().into()),
        }
    }
}
