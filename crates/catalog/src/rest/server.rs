//! A REST catalog after the handshake: its routes, its pages, and the tables that it hands out.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bergsql_storage::{Grant, Location, Settings, Storage, Stores, Vendor};
use bytes::Bytes;
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::client::Client;
use crate::{Error, Namespace, Result, TableName, TableState};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A prefix comes escaped, or partly so, and may have several segments.
const RESERVED_IN_PREFIX: &AsciiSet = &RESERVED.remove(b'/').remove(b'%').remove(b':');
const PAGE_SIZE: u32 = 1000;

pub(super) const TABLE: &str = "namespaces/{namespace}/tables/{table}";

#[derive(Clone)]
pub(super) struct Server {
    pub client: Client,
    pub stores: Stores,
    /// Empty, or with a closing slash.
    prefix: String,
    endpoints: Option<Arc<HashSet<String>>>,
}

#[derive(Deserialize)]
struct Config {
    defaults: Option<Settings>,
    overrides: Option<Settings>,
    endpoints: Option<HashSet<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Page {
    pub namespaces: Option<Vec<Namespace>>,
    pub identifiers: Option<Vec<TableName>>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Loaded {
    metadata_location: Option<Location>,
    metadata: Option<Box<RawValue>>,
    config: Option<Settings>,
    storage_credentials: Option<Vec<Grant>>,
}

pub(super) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// A URL takes a segment of dots for a step up, however it is escaped.
fn segment(name: &str) -> Result<String> {
    match name {
        "" | "." | ".." => Err(Error::InvalidName(format!("\"{name}\" cannot be a name in a REST catalog"))),
        _ => Ok(escaped(name)),
    }
}

impl Server {
    pub async fn greet(client: &Client) -> Result<Self> {
        let query =
            client.settings.get("warehouse").map(|warehouse| format!("?warehouse={}", escaped(warehouse)));
        let config: Config = client
            .get(&format!("config{}", query.unwrap_or_default()))
            .await
            .map_err(|error| advised(client, error))?;
        let settings = config
            .defaults
            .unwrap_or_default()
            .overridden_by(&client.settings)
            .overridden_by(&config.overrides.unwrap_or_default());
        let prefix = settings
            .get("prefix")
            .map(|prefix| format!("{}/", utf8_percent_encode(prefix.trim_matches('/'), RESERVED_IN_PREFIX)));
        Ok(Self {
            stores: Stores::new(&settings, client.network.clone())
                .map_err(|problem| client.misconfigured(problem))?,
            client: client.configured(settings).map_err(|problem| client.misconfigured(problem))?,
            prefix: prefix.unwrap_or_default(),
            endpoints: config.endpoints.filter(|endpoints| !endpoints.is_empty()).map(Arc::new),
        })
    }

    /// `None` if the server does not say what it has.
    pub fn has(&self, method: &str, route: &str) -> Option<bool> {
        self.endpoints
            .as_ref()
            .map(|endpoints| endpoints.contains(&format!("{method} /v1/{{prefix}}/{route}")))
    }

    pub fn path(&self, route: &str) -> String {
        format!("{}{route}", self.prefix)
    }

    pub fn levels(&self, namespace: &Namespace) -> Result<String> {
        let separator = self.client.settings.get("namespace-separator").unwrap_or("%1F");
        let literal = percent_encoding::percent_decode_str(separator).decode_utf8_lossy();
        if let Some(level) = namespace.0.iter().find(|level| level.contains(&*literal)) {
            return Err(Error::InvalidName(format!(
                "namespace level {level:?} holds what this catalog uses between levels"
            )));
        }
        Ok(namespace.0.iter().map(|level| segment(level)).collect::<Result<Vec<_>>>()?.join(separator))
    }

    /// `rest` is empty, or starts with a slash.
    pub fn in_namespace(&self, namespace: &Namespace, rest: &str) -> Result<String> {
        Ok(self.path(&format!("namespaces/{}{rest}", self.levels(namespace)?)))
    }

    /// `kind` is "tables" or "views".
    pub fn named(&self, kind: &str, name: &TableName) -> Result<String> {
        self.in_namespace(&name.namespace, &format!("/{kind}/{}", segment(&name.name)?))
    }

    /// `query` is empty, or ends in an ampersand.
    pub async fn pages(&self, path: &str, query: &str) -> Result<Vec<Page>> {
        let size = self
            .client
            .settings
            .number("rest-page-size")
            .map_err(|problem| self.client.misconfigured(problem))?;
        let (mut pages, mut token, mut seen) = (Vec::new(), String::new(), HashSet::new());
        while seen.insert(token.clone()) {
            let paging = format!("pageSize={}&pageToken={}", size.unwrap_or(PAGE_SIZE), escaped(&token));
            let mut page: Page = self.client.get(&format!("{path}?{query}{paging}")).await?;
            let next = page.next_page_token.take().filter(|next| !next.is_empty());
            pages.push(page);
            let Some(next) = next else { return Ok(pages) };
            token = next;
        }
        Err(self.client.misled("its pages go round in a circle"))
    }

    pub async fn load(&self, name: &TableName) -> Result<Loaded> {
        let loaded = self.client.get(&self.named("tables", name)?).await;
        loaded
            .map_err(|error| if error.has_status(&[404]) { Error::NoSuchTable(name.clone()) } else { error })
    }

    pub async fn create(&self, name: &TableName, request: &Value) -> Result<Loaded> {
        let path = self.named("tables", name).and(self.in_namespace(&name.namespace, "/tables"))?;
        self.client.parse(&self.client.send(Method::POST, &path, Some(request)).await?)
    }

    /// The table in an answer, with the storage that the answer grants.
    pub fn table(&self, name: &TableName, mut loaded: Loaded, is_staged: bool) -> Result<TableState> {
        let (config, mut grants) =
            (loaded.config.take().unwrap_or_default(), loaded.storage_credentials.take().unwrap_or_default());
        let mut state = self.with_storage(name, loaded, Arc::new(self.stores.clone()))?;
        let kind =
            self.client.settings.get(super::IS_NESSIE).map(|value| (super::IS_NESSIE.into(), value.into()));
        state.config = config.overridden_by(&Settings::from_iter(kind));
        if !grants.is_empty() || config.below("").next().is_some() {
            grants.push(Grant { prefix: String::new(), config });
            let vendor = TableVendor { server: self.clone(), table: state.clone(), is_staged };
            state.storage = Arc::new(self.stores.leased(grants, Box::new(vendor)));
        }
        Ok(state)
    }

    /// With the table's own token, if it has one and for as long as that lasts.
    pub async fn send_for(
        &self,
        table: &TableState,
        method: Method,
        rest: &str,
        body: Option<&Value>,
    ) -> Result<Bytes> {
        let path = self.named("tables", &table.name)? + rest;
        if let Some(token) = table.config.get("token") {
            match self.client.with_token(token)?.send(method.clone(), &path, body).await {
                Err(error) if error.has_status(&[401, 419]) => {}
                answer => return answer,
            }
        }
        self.client.send(method, &path, body).await
    }

    pub fn with_storage(
        &self,
        name: &TableName,
        loaded: Loaded,
        storage: Arc<dyn Storage>,
    ) -> Result<TableState> {
        let metadata = loaded.metadata.ok_or_else(|| self.client.misled("it has no metadata"))?;
        TableState::parse(name, loaded.metadata_location, metadata.get().as_bytes(), storage)
    }
}

fn advised(client: &Client, error: Error) -> Error {
    let is_native_nessie = ["/api/v1", "/api/v2"].iter().any(|end| client.uri.ends_with(end));
    match error {
        Error::Service { catalog, failure, .. } if failure.has_status(&[400, 404, 405]) => {
            let advice = match is_native_nessie {
                true => "this looks like Nessie's own API: end uri in /iceberg, or /iceberg/BRANCH, instead",
                false => "check uri, which does not end in /v1, and warehouse",
            };
            Error::Service { catalog, failure, advice }
        }
        other => other,
    }
}

struct TableVendor {
    server: Server,
    table: TableState,
    is_staged: bool,
}

impl TableVendor {
    async fn grants(&self) -> Result<Vec<Grant>> {
        let Self { server, table, is_staged } = self;
        if server.has("GET", &format!("{TABLE}/credentials")) == Some(true) {
            // Some servers that have the route lend only with the table.
            let lent = server.send_for(table, Method::GET, "/credentials", None).await;
            let lent = lent.and_then(|json| server.client.parse::<Loaded>(&json)).ok();
            if let Some(grants) =
                lent.and_then(|lent| lent.storage_credentials).filter(|grants| !grants.is_empty())
            {
                return Ok(grants);
            }
        }
        let (mut loaded, is_restaged) = match server.load(&table.name).await {
            Err(Error::NoSuchTable(_)) if *is_staged => (
                server
                    .create(
                        &table.name,
                        &super::request::create(table, Some(table.metadata.location()), true),
                    )
                    .await?,
                true,
            ),
            loaded => (loaded?, false),
        };
        let (config, storage_credentials) = (loaded.config.take(), loaded.storage_credentials.take());
        // The name may have passed to another table.
        if !is_restaged
            && server.with_storage(&table.name, loaded, table.storage.clone())?.metadata.uuid()
                != table.metadata.uuid()
        {
            return Err(Error::NoSuchTable(table.name.clone()));
        }
        let general = Grant { prefix: String::new(), config: config.unwrap_or_default() };
        Ok(storage_credentials.into_iter().flatten().chain([general]).collect())
    }
}

#[async_trait]
impl Vendor for TableVendor {
    async fn renew(&self) -> io::Result<Vec<Grant>> {
        self.grants().await.map_err(|cause| {
            io::Error::other(format!("its credentials have expired and cannot be renewed: {cause}"))
        })
    }
}
