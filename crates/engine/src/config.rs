//! What an engine is opened with, and the catalogs that it describes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bergsql_catalog::{Catalog, SqlCatalog};
use bergsql_storage::{Location, Network, Settings, Stores};

use crate::error::{Error, Kind, Result};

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
    /// Rewrites and other heavy work get the cores only when queries leave them.
    pub favours_queries: bool,
    pub spill_dir: Option<PathBuf>,
    pub read_only: bool,
    /// Changes are made to a copy that is thrown away, and maintenance only says what it would do.
    pub dry_run: bool,
    /// The folders that remote users may name in statements.
    pub locations: Vec<String>,
    /// Files that stay out of their reach even so, as the catalogs' databases do.
    pub private_files: Vec<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            warehouse: "warehouse".into(),
            catalogs: BTreeMap::new(),
            default_catalog: None,
            memory_limit: None,
            threads: None,
            favours_queries: false,
            spill_dir: None,
            read_only: false,
            dry_run: false,
            locations: Vec::new(),
            private_files: Vec::new(),
        }
    }
}

impl Config {
    pub(crate) fn memory_limit(&self) -> Result<usize> {
        if let Some(limit) = self.memory_limit {
            return Ok(limit);
        }
        let mut system = sysinfo::System::new().map_err(|cause| {
            Error::new(Kind::Config, format!("cannot tell how much memory there is: {cause}"))
                .with_hint("give --memory-limit".to_owned())
        })?;
        system.refresh_memory();
        Ok((system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) / 2) as usize)
    }

    pub(crate) async fn open_catalogs(&self) -> Result<Vec<Arc<dyn Catalog>>> {
        if self.catalogs.is_empty() {
            let settings = Settings::default();
            let stores = Network::new(&settings).and_then(|network| Stores::new(&settings, network));
            let stores = Arc::new(stores.map_err(|cause| Error::new(Kind::Config, cause))?);
            return Ok(vec![Arc::new(
                SqlCatalog::embedded(&self.warehouse, folder(&self.warehouse)?, stores).await?,
            )]);
        }
        let open = |(name, properties): (&String, &BTreeMap<_, _>)| {
            Ok(bergsql_catalog::open(name, &Settings::from_iter(properties.clone()))?)
        };
        self.catalogs.iter().map(open).collect()
    }
}

fn folder(path: &Path) -> Result<Location> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::new(Kind::Config, format!("cannot use {} as a warehouse: {cause}", path.display()))
    };
    if path.to_string_lossy().contains("://") {
        return Err(unusable(
            &"it must be the path of a local folder; a catalog on object storage is set up in bergsql.toml or with -P",
        ));
    }
    if path.is_file() {
        return Err(unusable(&"it is a file, not a folder"));
    }
    Location::of_path(path).map_err(|cause| unusable(&cause))
}
