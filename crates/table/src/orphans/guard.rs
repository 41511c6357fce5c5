//! What must stay although the table does not name it, and the signs that a folder is not the table's alone.

use std::collections::HashSet;
use std::sync::Arc;

use bergsql_catalog::{Catalog, TableName, TableState};
use bergsql_storage::{Listed, Location};
use futures::{StreamExt, TryStreamExt, stream};

use crate::manifest::PARALLEL_READS;
use crate::{Error, Result, Table};

/// How much of each end of a metadata file is searched for the table's uuid before all of it is parsed.
const GLANCE_BYTES: u64 = 4096;

/// The tables of all catalogs, by where they keep their files.
pub struct Neighbours {
    /// Each with its catalog, and its location, data folder and metadata folder as they really are.
    tables: Vec<(String, TableName, Vec<Location>)>,
    databases: Vec<Location>,
}

impl Neighbours {
    /// A table that cannot be loaded is left out. If it shares a folder, its metadata gives it away.
    pub async fn of(catalogs: &[Arc<dyn Catalog>]) -> Result<Self> {
        let (mut names, mut databases) = (Vec::new(), Vec::new());
        for catalog in catalogs {
            if let Some(database) = catalog.database() {
                databases.push(catalog.storage().await?.resolve(&database).await?);
            }
            for namespace in catalog.namespaces().await? {
                let tables = match catalog.tables(&namespace).await {
                    Err(error) if error.is_forbidden() => continue,
                    tables => tables?.into_iter(),
                };
                names.extend(
                    tables.map(|name| (catalog.clone(), TableName { namespace: namespace.clone(), name })),
                );
            }
        }
        let place = |(catalog, name): (Arc<dyn Catalog>, TableName)| async move {
            let (state, mut folders) = (catalog.load_table(&name).await.ok()?, Vec::new());
            for folder in state.folders() {
                folders.push(state.storage.resolve(&folder).await.unwrap_or(folder));
            }
            Some((catalog.name().to_owned(), name, folders))
        };
        let tables = stream::iter(names)
            .map(place)
            .buffered(PARALLEL_READS)
            .filter_map(std::future::ready)
            .boxed()
            .collect()
            .await;
        Ok(Self { tables, databases })
    }

    /// A table other than `table` that keeps files in `folder`.
    fn sharer(&self, table: Option<&Table>, folder: &Location) -> Option<String> {
        let is_other = |catalog: &str, name: &TableName| {
            table.is_none_or(|table| catalog != table.catalog.name() || name != table.name())
        };
        // A table of a nested namespace lies in the location of another, and yet apart from its files.
        let meets = |theirs: &[Location]| {
            theirs.iter().any(|own| own.is_within(folder))
                || theirs[1..].iter().any(|own| folder.is_inside(own))
        };
        let found =
            self.tables.iter().find(|(catalog, name, folders)| is_other(catalog, name) && meets(folders));
        found.map(|(catalog, name, _)| format!("{catalog}.{name}"))
    }

    pub(super) fn check_apart(&self, table: Option<&Table>, folder: &Location) -> Result<()> {
        self.sharer(table, folder).map_or(Ok(()), |other| {
            Err(Error::invalid_with_hint(
                format!("cannot delete from {folder}: table {other} keeps files there too"),
                "nothing was deleted; a folder below it that is this table's alone can be named with LOCATION",
            ))
        })
    }

    pub async fn check_may_adopt(&self, table: &Table) -> Result<()> {
        let folder = table.state.storage.resolve(&table.state.location()).await?;
        self.sharer(Some(table), &folder).map_or(Ok(()), |other| {
            Err(Error::invalid_with_hint(
                format!(
                    "{} cannot adopt the files in {folder}: table {other} uses that folder too",
                    table.name()
                ),
                format!("if {other} is no longer needed, DROP it without PURGE"),
            ))
        })
    }
}

#[derive(Clone)]
pub(super) struct Guard {
    table: Table,
    pub root: Location,
    allows_foreign_metadata: bool,
    /// What links in the folder point at.
    link_targets: HashSet<Location>,
    databases: Vec<Location>,
    /// A Flink job names the manifests of its pending checkpoints after itself.
    flink_jobs: HashSet<String>,
}

impl Guard {
    pub fn new(
        table: &Table,
        root: &Location,
        neighbours: &Neighbours,
        allows_foreign_metadata: bool,
    ) -> Self {
        let jobs = table
            .metadata()
            .snapshots()
            .filter_map(|snapshot| snapshot.summary().additional_properties.get("flink.job-id"));
        let (root, databases, flink_jobs) =
            (root.clone(), neighbours.databases.clone(), jobs.cloned().collect());
        Self {
            table: table.clone(),
            root,
            allows_foreign_metadata,
            link_targets: HashSet::new(),
            databases,
            flink_jobs,
        }
    }

    /// Looks at files that the table does not name, whatever their age.
    pub async fn inspect(&mut self, files: &[Listed]) -> Result<()> {
        for link in files.iter().filter(|file| file.is_link) {
            self.link_targets.insert(self.table.state.storage.resolve(&link.location).await?);
        }
        let is_metadata = |file: &&Listed| {
            !file.is_link
                && [".metadata.json", ".metadata.json.gz"]
                    .iter()
                    .any(|end| file.location.as_str().ends_with(end))
        };
        let suspects = Vec::from_iter(
            files.iter().filter(is_metadata).filter(|_| !self.allows_foreign_metadata).cloned(),
        );
        let this = &*self;
        let check = |file: Listed| async move {
            match this.is_own(&file).await? {
                Some(false) => Err(Error::invalid_with_hint(
                    format!(
                        "cannot delete from {}: it holds {}, which is metadata of another table",
                        this.root, file.location
                    ),
                    "nothing was deleted; if that table was dropped and its files may go, REMOVE ORPHAN FILES takes them with ALLOW_FOREIGN_METADATA = true",
                )),
                _ => Ok(()),
            }
        };
        stream::iter(suspects).map(check).buffer_unordered(PARALLEL_READS).boxed().try_collect().await
    }

    /// `None` for a file that is not metadata after all, such as one whose writer died.
    async fn is_own(&self, Listed { location, size, .. }: &Listed) -> Result<Option<bool>> {
        let (storage, uuid) = (&*self.table.state.storage, self.table.metadata().uuid());
        let ends = match storage
            .read_ranges(location, vec![0..GLANCE_BYTES.min(*size), size.saturating_sub(GLANCE_BYTES)..*size])
            .await
        {
            Err(error) if error.is_not_found() => return Ok(None),
            ends => ends?,
        };
        let marker = format!("\"table-uuid\":\"{uuid}\"");
        if ends.iter().any(|end| String::from_utf8_lossy(end).replace(' ', "").contains(&marker)) {
            return Ok(Some(true));
        }
        Ok(TableState::uuid_in(location, storage)
            .await?
            .map(|other| other.parse::<uuid::Uuid>().unwrap_or_default() == uuid))
    }

    pub fn claims(&self, file: &Location) -> bool {
        let (name, below) =
            (file.file_name(), file.bare_path().strip_prefix(self.root.bare_path()).unwrap_or_default());
        // Such names are markers and work in progress of Hadoop's writers, unless they are partitions.
        let is_hidden = below.split('/').any(|part| part.starts_with(['.', '_']) && !part.contains('='));
        let is_database = self.databases.iter().any(|database| file.as_str().starts_with(database.as_str()))
            || [".db", ".sqlite", ".sqlite3", "-wal", "-shm", "-journal"]
                .iter()
                .any(|end| name.ends_with(end));
        is_hidden
            || is_database
            || name == "version-hint.text"
            || self.flink_jobs.iter().any(|job| name.starts_with(job))
            || self.is_link_target(file)
    }

    fn is_link_target(&self, file: &Location) -> bool {
        let mut places = std::iter::successors(Some(file.clone()), |place| {
            Some(Location::new(place.folder())).filter(|folder| !folder.as_str().is_empty())
        });
        !self.link_targets.is_empty() && places.any(|place| self.link_targets.contains(&place))
    }
}
