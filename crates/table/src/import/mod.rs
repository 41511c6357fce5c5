//! Tables and files that something else made: reading one in place, registering it, and adding files.

mod files;
pub mod folders;

use std::collections::HashMap;
use std::sync::Arc;

use bergsql_catalog::{Catalog, Change, TableName, TableState};
use bergsql_storage::{Location, Storage};
use iceberg::TableUpdate;

pub use files::Import;

use crate::{Activity, Environment, Error, Result, Table, Transaction};

/// A table that has this property may still belong to another catalog, and none of its files is deleted.
pub(crate) const REGISTERED_FROM: &str = "registered.from";
/// Turned off until the table is adopted, so that other engines delete nothing either. What each was is
/// kept under its key with `registered.` before it.
const SUSPENDED: [&str; 2] = ["gc.enabled", "write.metadata.delete-after-commit.enabled"];

fn saved(key: &str) -> String {
    format!("registered.{key}")
}

impl Table {
    /// The table at a metadata file, or in a folder whose version hint names one. It is in no catalog,
    /// and is only for reading.
    pub async fn at_location(
        name: TableName,
        mut location: Location,
        catalog: Arc<dyn Catalog>,
        storage: &Arc<dyn Storage>,
        environment: Environment,
    ) -> Result<Self> {
        if !location.file_name().ends_with(".json") && !location.file_name().ends_with(".json.gz") {
            let hint = location.join("metadata/version-hint.text");
            // Below a local file nothing can even be looked for.
            let size =
                storage.size(&hint).await.or_else(|error| hint.local_path().map(|_| None).ok_or(error));
            if size?.is_none() {
                let hint = "name a metadata file; the newest in a folder may be one that was never committed";
                return Err(Error::invalid_with_hint(
                    format!("{location} is not a metadata file, or a folder with a version hint"),
                    hint,
                ));
            }
            let version = String::from_utf8_lossy(&storage.read(&hint).await?).trim().to_owned();
            let version = if version.parse::<u64>().is_ok() { format!("v{version}") } else { version };
            let gzipped = location.join(&format!("metadata/{version}.gz.metadata.json"));
            location = storage
                .size(&gzipped)
                .await?
                .map_or(location.join(&format!("metadata/{version}.metadata.json")), |_| gzipped);
        }
        Ok(Self::new(TableState::read(&name, location, storage).await?, catalog, environment))
    }

    /// The table as it would be registered. The other catalog's clean-up would take anything of ours in
    /// its folder for an orphan, so new files go to our warehouse.
    pub async fn to_register(&self, transaction: &Arc<Transaction>) -> Result<Self> {
        let home = transaction.unused_location(self.name(), &*self.catalog).await?;
        let source = self.state.metadata_location.as_ref().map(Location::to_string).unwrap_or_default();
        let own = [
            (REGISTERED_FROM, source),
            ("write.data.path", home.join("data").to_string()),
            ("write.metadata.path", home.join("metadata").to_string()),
        ];
        let mut updates = HashMap::from(own.map(|(key, value)| (key.to_owned(), value)));
        for key in SUSPENDED {
            let was = self.state.property(key).filter(|_| self.state.property(REGISTERED_FROM).is_none());
            updates.extend(
                was.map(|was| (saved(key), was.into())).into_iter().chain([(key.into(), "false".into())]),
            );
        }
        let mut staged = self.after(Change { updates: vec![TableUpdate::SetProperties { updates }] })?;
        staged.state.metadata_location = None;
        Ok(transaction.enlist(staged))
    }

    /// Puts a table that [`Self::to_register`] gave into the catalog.
    pub async fn register(&self, activity: &Arc<Activity>) -> Result<()> {
        self.submit(Vec::new(), activity).await
    }
}

pub(crate) fn adopt(table: &Table) -> Change {
    if table.state.property(REGISTERED_FROM).is_none() {
        return Change::default();
    }
    let removals = SUSPENDED
        .into_iter()
        .flat_map(|key| [key.into(), saved(key)])
        .chain([REGISTERED_FROM.into()])
        .collect();
    let updates = SUSPENDED
        .into_iter()
        .filter_map(|key| Some((key.into(), table.state.property(&saved(key))?.into())))
        .collect();
    Change {
        updates: vec![TableUpdate::RemoveProperties { removals }, TableUpdate::SetProperties { updates }],
    }
}
