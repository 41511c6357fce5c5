//! A catalog behind Iceberg's REST protocol.

mod client;
mod commit;
mod request;
mod server;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use bergsql_storage::{Location, Settings, Storage, escape_segment, invalid};
use futures::future::try_join_all;
use http::Method;
use iceberg::TableUpdate;
use serde::Deserialize;
use tokio::sync::OnceCell;

use crate::view::ViewMetadata;
use crate::{
    Action, Atomicity, Catalog, Change, Error, Namespace, Outcome, Result, TableName, TableState, View,
};
use client::Client;
use server::{Server, TABLE};

pub(crate) const IS_NESSIE: &str = "nessie.is-nessie-catalog";
/// How servers say that they lack a route, or the thing that it is about.
const LACKING: [u16; 5] = [400, 404, 405, 406, 501];

pub(crate) struct RestCatalog {
    client: Client,
    server: OnceCell<Server>,
}

impl fmt::Debug for RestCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

#[derive(Deserialize)]
struct LoadedView {
    metadata: ViewMetadata,
}

#[derive(Deserialize)]
struct LoadedNamespace {
    properties: Option<HashMap<String, String>>,
}

impl RestCatalog {
    pub fn new(name: &str, settings: &Settings) -> io::Result<Self> {
        Ok(Self { client: Client::new(name, settings)?, server: OnceCell::new() })
    }

    async fn server(&self) -> Result<&Server> {
        self.server.get_or_try_init(|| Server::greet(&self.client)).await
    }

    /// `kind` is "/tables" or "/views".
    async fn names(&self, kind: &str, namespace: &Namespace) -> Result<Vec<String>> {
        let server = self.server().await?;
        let pages = match server.pages(&server.in_namespace(namespace, kind)?, "").await {
            Err(error) if error.has_status(&[404]) => Vec::new(),
            pages => pages?,
        };
        let identifiers = pages.into_iter().flat_map(|page| page.identifiers.unwrap_or_default());
        Ok(BTreeSet::from_iter(identifiers.map(|identifier| identifier.name)).into_iter().collect())
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    fn name(&self) -> &str {
        &self.client.catalog
    }

    async fn storage(&self) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.server().await?.stores.clone()))
    }

    async fn namespaces(&self) -> Result<Vec<Namespace>> {
        let (mut all, mut level) = (BTreeSet::new(), vec![Namespace::default()]);
        while !level.is_empty() {
            level = try_join_all(level.iter().map(|parent| self.children(parent))).await?.concat();
            all.extend(level.iter().cloned());
        }
        Ok(all.into_iter().collect())
    }

    async fn children(&self, parent: &Namespace) -> Result<Vec<Namespace>> {
        let (server, is_top) = (self.server().await?, parent.0.is_empty());
        let query = if is_top { String::new() } else { format!("parent={}&", server.levels(parent)?) };
        let pages = match server.pages(&server.path("namespaces"), &query).await {
            // Glue and S3 Tables have one level, and refuse the question.
            Err(error) if !is_top && (error.has_status(&LACKING) || error.is_forbidden()) => Vec::new(),
            Err(Error::Service { catalog, failure, .. }) if failure.has_status(&[404]) => {
                return Err(Error::Service { catalog, failure, advice: "check prefix and warehouse" });
            }
            pages => pages?,
        };
        // Some servers ignore `parent`, and some answer with all that lies below it.
        let listed = pages.into_iter().flat_map(|page| page.namespaces.unwrap_or_default());
        let cut = listed.filter_map(|namespace| Some(Namespace(namespace.0.get(..=parent.0.len())?.into())));
        Ok(BTreeSet::from_iter(cut.filter(|namespace| namespace.is_child_of(parent))).into_iter().collect())
    }

    async fn tables(&self, namespace: &Namespace) -> Result<Vec<String>> {
        self.names("/tables", namespace).await
    }

    async fn has_table(&self, name: &TableName) -> Result<bool> {
        let server = self.server().await?;
        let Ok(path) = server.named("tables", name) else { return Ok(false) };
        let method = if server.has("HEAD", TABLE) == Some(true) { Method::HEAD } else { Method::GET };
        match server.client.send(method, &path, None).await {
            // A name that the server cannot take, or will not talk about, is left to the listing.
            Err(error) if error.has_status(&[400, 403, 404]) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    async fn load_table(&self, name: &TableName) -> Result<TableState> {
        let server = self.server().await?;
        let state = server.table(name, server.load(name).await?, false)?;
        match state.metadata_location {
            Some(_) => Ok(state),
            None => Err(Error::NoSuchTable(name.clone())),
        }
    }

    async fn views(&self, namespace: &Namespace) -> Result<Vec<String>> {
        if self.server().await?.has("GET", "namespaces/{namespace}/views") == Some(false) {
            return Ok(Vec::new());
        }
        match self.names("/views", namespace).await {
            Err(error) if error.has_status(&LACKING) || error.is_forbidden() => Ok(Vec::new()),
            names => names,
        }
    }

    async fn load_view(&self, name: &TableName) -> Result<Option<View>> {
        let server = self.server().await?;
        match server.client.get::<LoadedView>(&server.named("views", name)?).await {
            Err(error) if error.has_status(&[404]) => Ok(None),
            loaded => loaded?.metadata.current().map(Some).map_err(|cause| server.client.misled(cause)),
        }
    }

    async fn default_location(&self, name: &TableName) -> Result<Location> {
        let server = self.server().await?;
        let namespace: LoadedNamespace =
            server.client.get(&server.in_namespace(&name.namespace, "")?).await?;
        let stated =
            namespace.properties.and_then(|mut properties| properties.remove("location")).map(Location::new);
        // Most servers take the setting for a name.
        let warehouse = server
            .client
            .settings
            .get("warehouse")
            .filter(|text| text.contains("://") || text.starts_with('/'));
        let nested = |root: &str| {
            name.namespace
                .0
                .iter()
                .fold(Location::new(root), |folder, level| folder.join(&escape_segment(level)))
        };
        let folder = stated.or(warehouse.map(nested)).ok_or_else(|| {
            self.client.misconfigured(invalid(format!(
                "there is nowhere to put the files of {name}: give namespace {} the property location",
                name.namespace
            )))
        })?;
        Ok(folder.join(&escape_segment(&name.name)))
    }

    fn places_tables(&self) -> bool {
        true
    }

    async fn stage(&self, draft: &TableState) -> Result<Option<TableState>> {
        let server = self.server().await?;
        let mut staged = match self.send_create(server, draft, true).await {
            Err(error) if error.has_status(&[405, 406, 501]) || commit::mentions(&error, "stage") => {
                return Ok(None);
            }
            answer => server.table(
                &draft.name,
                answer.map_err(|error| commit::naming(error, &draft.name))?,
                true,
            )?,
        };
        // Some servers ignore the request to stage, and others name a file that they have yet to write.
        if staged.metadata_location.is_some() {
            match self.load_table(&draft.name).await {
                Ok(created) if created.metadata.uuid() == staged.metadata.uuid() => return Ok(Some(created)),
                Ok(_) => return Err(Error::TableExists(draft.name.clone())),
                Err(Error::NoSuchTable(_)) => {}
                Err(error) => return Err(error),
            }
        }
        (staged.metadata_location, staged.is_announced) = (None, true);
        let format_version = draft.metadata.format_version().max(staged.metadata.format_version());
        staged.apply(Change { updates: vec![TableUpdate::UpgradeFormatVersion { format_version }] }).map(Some)
    }

    async fn atomicity(&self) -> Result<Atomicity> {
        let is_lacking = self.server().await?.has("POST", "transactions/commit") == Some(false);
        Ok(if is_lacking { Atomicity::OneAction } else { Atomicity::TableChanges })
    }

    async fn commit(&self, actions: Vec<Action>, files: &dyn Storage) -> Result<Outcome> {
        self.carry_out(self.server().await?, &actions, files).await
    }
}
