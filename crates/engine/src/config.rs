//! What an engine is opened with, and the catalogs that it describes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bergsql_catalog::{Catalog, SqliteCatalog};
use bergsql_storage::{Location, Storage};

use crate::error::{Error, Kind, Result, did_you_mean};

const CATALOG_FILE: &str = "catalog.db";
const CATALOG_KEYS: [&str; 3] = ["type", "uri", "warehouse"];

/// Not `Debug`, because catalog properties can hold secrets.
#[derive(Clone)]
pub struct Config {
    /// The folder of the embedded warehouse, which is used when there are no `catalogs`.
    pub warehouse: PathBuf,
    /// Iceberg's catalog properties, by catalog name.
    pub catalogs: BTreeMap<String, BTreeMap<String, String>>,
    pub default_catalog: Option<String>,
    /// In bytes. The default is half of what the cgroup or the machine has.
    pub memory_limit: Option<usize>,
    pub threads: Option<usize>,
    pub spill_dir: Option<PathBuf>,
    pub read_only: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            warehouse: "warehouse".into(),
            catalogs: BTreeMap::new(),
            default_catalog: None,
            memory_limit: None,
            threads: None,
            spill_dir: None,
            read_only: false,
        }
    }
}

impl Config {
    pub(crate) fn memory_limit(&self) -> usize {
        self.memory_limit.unwrap_or_else(|| {
            let mut system = sysinfo::System::new();
            system.refresh_memory();
            (system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) / 2) as usize
        })
    }

    pub(crate) async fn open_catalogs(&self, storage: &Arc<dyn Storage>) -> Result<Vec<Arc<dyn Catalog>>> {
        if self.catalogs.is_empty() {
            let (file, folder) = (self.warehouse.join(CATALOG_FILE), folder(&self.warehouse)?);
            return Ok(vec![Arc::new(SqliteCatalog::open(None, file, folder, storage.clone()).await?)]);
        }
        let mut catalogs: Vec<Arc<dyn Catalog>> = Vec::new();
        for (name, properties) in &self.catalogs {
            let (file, folder) = sqlite_places(name, properties)?;
            catalogs.push(Arc::new(SqliteCatalog::open(Some(name), file, folder, storage.clone()).await?));
        }
        Ok(catalogs)
    }
}

fn folder(path: &Path) -> Result<Location> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::new(Kind::Config, format!("cannot use {} as a warehouse: {cause}", path.display()))
    };
    if path.to_string_lossy().contains("://") {
        return Err(unusable(&"it must be the path of a local folder"));
    }
    if path.is_file() {
        return Err(unusable(&"it is a file, not a folder"));
    }
    Location::of_path(path).map_err(|cause| unusable(&cause))
}

/// The database file and the warehouse. No value is repeated in an error, since a URI can hold a password.
fn sqlite_places(name: &str, properties: &BTreeMap<String, String>) -> Result<(PathBuf, Location)> {
    let refuse = |kind, problem: &str| Error::new(kind, format!("catalog {name}: {problem}"));
    if properties.get("type").is_some_and(|kind| !kind.eq_ignore_ascii_case("sql")) {
        return Err(refuse(Kind::Unsupported, "only type = \"sql\" is supported"));
    }
    if let Some(key) = properties.keys().find(|key| !CATALOG_KEYS.contains(&key.as_str())) {
        let hint = did_you_mean(key, CATALOG_KEYS.map(String::from));
        return Err(refuse(
            Kind::Config,
            &format!("unknown key {key}; the keys are type, uri and warehouse"),
        )
        .with_hint(hint));
    }
    let warehouse =
        properties.get("warehouse").ok_or_else(|| refuse(Kind::Config, "it needs a warehouse"))?;
    let warehouse = Location::new(warehouse.as_str());
    let warehouse = warehouse
        .local_path()
        .ok_or_else(|| refuse(Kind::Unsupported, "only a local warehouse is supported"))?;
    let file = match properties.get("uri") {
        None => warehouse.join(CATALOG_FILE),
        Some(uri) => {
            let path = uri.strip_prefix("sqlite:///").or(uri.strip_prefix("jdbc:sqlite:"));
            path.ok_or_else(|| {
                refuse(Kind::Unsupported, "only a uri that starts with sqlite:/// is supported")
            })?
            .into()
        }
    };
    Ok((file, folder(warehouse)?))
}
