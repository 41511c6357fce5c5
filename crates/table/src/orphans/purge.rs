//! DROP TABLE ... PURGE. Only files that the table names go, and only from its own folders.

use std::collections::HashMap;
use std::sync::Arc;

use bergsql_storage::{Location, Storage};
use futures::TryStreamExt;

use super::guard::{Guard, Neighbours};
use super::reach::{Visitor, Walk};
use crate::deletion::{self, Deleted, Doomed, FileKind, owner_test};
use crate::{Activity, Result, Table, Unit};

pub struct Purge {
    table: Table,
    pub files: Vec<Doomed>,
    /// Named by the table, and outside its folders.
    pub foreign_files: usize,
}

impl Visitor for HashMap<Location, Doomed> {
    async fn visit(&mut self, files: Vec<Doomed>, _: &dyn Storage) -> Result<()> {
        self.extend(files.into_iter().map(|file| (file.location.clone(), file)));
        Ok(())
    }
}

impl Table {
    /// Every file that its metadata names, in any snapshot.
    pub async fn named_files(&self) -> Result<impl Iterator<Item = Location> + use<>> {
        let mut named = HashMap::new();
        Walk::default().more(self, &mut named, &Activity::default()).await?;
        Ok(named.into_keys())
    }
}

impl Purge {
    pub async fn plan(table: &Table, neighbours: &Neighbours, activity: &Activity) -> Result<Self> {
        table.check_owns_files("purge")?;
        let (storage, owns) = (&table.state.storage, owner_test(&table.state));
        let mut named = HashMap::new();
        Walk::default().more(table, &mut named, activity).await?;
        let foreign_files = named.extract_if(|location, _| !owns(location)).count();
        // Other tables may have the data path too, and then each goes by its own files alone.
        let (location, mut files) = (table.state.location(), Vec::new());
        let root = storage.resolve(&location).await?;
        neighbours.check_apart(Some(table), &root)?;
        let (mut guard, mut pages) = (Guard::new(table, &root, neighbours, false), storage.list(&root, None));
        while let Some(mut page) = pages.try_next().await? {
            let as_named = |real: &Location| {
                location.join(real.bare_path()[root.bare_path().len()..].trim_start_matches('/'))
            };
            page.retain(|file| {
                let known = named.remove(&as_named(&file.location)).filter(|_| !file.is_link);
                known.map(|known| files.push(Doomed { size: file.size, ..known })).is_none()
            });
            guard.inspect(&page).await?;
            // The guard has found them to be this table's, fallen out of its log.
            let old_metadata = page
                .into_iter()
                .filter(|file| !file.is_link && file.location.as_str().ends_with(".metadata.json"));
            files.extend(old_metadata.map(|file| Doomed {
                kind: FileKind::Metadata,
                location: file.location,
                size: file.size,
            }));
        }
        // What the listing did not show is missing or behind a link.
        files.extend(named.into_values().filter(|file| !file.location.is_inside(&location)));
        files.sort_by(|a, b| (a.kind, a.location.as_str()).cmp(&(b.kind, b.location.as_str())));
        Ok(Self { table: table.clone(), files, foreign_files })
    }

    /// For a purge that has waited, while tables may have come. Only once the table is dropped.
    pub async fn check_alone(&self, neighbours: &Neighbours) -> Result<()> {
        neighbours.check_apart(None, &self.table.state.storage.resolve(&self.table.state.location()).await?)
    }

    /// Only once the catalog has dropped the table.
    pub async fn delete(self, activity: &Arc<Activity>) -> Result<Deleted> {
        let (storage, mut deleted) = (&*self.table.state.storage, Deleted::default());
        activity.begin("deleting files", self.files.len() as u64, Unit::Files);
        deletion::delete(storage, &self.files, &mut deleted, activity).await?;
        storage.remove_empty_folders(&self.table.state.location()).await?;
        Ok(deleted)
    }
}
