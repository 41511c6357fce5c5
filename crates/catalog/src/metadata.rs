//! One version of a table's metadata, and its JSON file.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;

use bergsql_storage::{Location, Settings, Storage};
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotReference, SnapshotRetention, TableMetadata};
use serde::Deserialize;
use serde_json::Value;

use crate::forms::{self, HiddenTypes};
use crate::{Change, Error, Result, TableName};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, Clone)]
pub struct TableState {
    pub name: TableName,
    /// `None` while the table is staged: built in memory and not yet in the catalog.
    pub metadata_location: Option<Location>,
    pub metadata: Arc<TableMetadata>,
    /// Branches and tags. They are kept here because `TableMetadata` cannot list them, and
    /// forgets all but `main` on a v1 table.
    pub refs: Arc<BTreeMap<String, SnapshotReference>>,
    /// Reaches the table's files, with credentials that may be good for this table alone.
    pub storage: Arc<dyn Storage>,
    /// The catalog has been told of the staged table, and awaits the commit that creates it.
    pub(crate) is_announced: bool,
    /// What a REST catalog sent with the table.
    pub(crate) config: Settings,
    pub(crate) hidden_types: Arc<HiddenTypes>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Outline {
    format_version: u32,
    table_uuid: Option<String>,
    refs: Option<BTreeMap<String, SnapshotReference>>,
}

impl TableState {
    pub fn staged(name: TableName, metadata: TableMetadata, storage: Arc<dyn Storage>) -> Self {
        Self {
            name,
            metadata_location: None,
            metadata: Arc::new(metadata),
            refs: Arc::default(),
            storage,
            is_announced: false,
            config: Settings::default(),
            hidden_types: Arc::default(),
        }
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.metadata.properties().get(key).map(String::as_str)
    }

    /// Nessie keeps branches of the whole catalog, which share files with a table that cannot see them.
    pub fn is_in_nessie(&self) -> bool {
        self.property("nessie.commit.id").or(self.config.get(crate::rest::IS_NESSIE)).is_some()
    }

    pub fn location(&self) -> Location {
        Location::new(self.metadata.location())
    }

    /// Its location, and where its data and its metadata are written.
    pub fn folders(&self) -> [Location; 3] {
        [self.location(), self.data_folder(), self.metadata_folder()]
    }

    pub fn metadata_folder(&self) -> Location {
        self.property("write.metadata.path").map_or_else(|| self.location().join("metadata"), Location::new)
    }

    pub fn data_folder(&self) -> Location {
        let older =
            || self.property("write.object-storage.path").or(self.property("write.folder-storage.path"));
        self.property("write.data.path")
            .or_else(older)
            .map_or_else(|| self.location().join("data"), Location::new)
    }

    /// The type of a field that the metadata gives as a variant: that, or one the library has no name for.
    pub fn opaque_type(&self, schema_id: i32, field_id: i32) -> &str {
        self.hidden_types.get(schema_id.into(), field_id.into()).unwrap_or("variant")
    }

    /// The uuid in a metadata file of any version, or `None` if the file is not table metadata.
    pub async fn uuid_in(location: &Location, storage: &dyn Storage) -> Result<Option<String>> {
        match read_json(location, storage).await {
            Err(Error::Damaged { .. }) => Ok(None),
            json => Ok(serde_json::from_slice::<Outline>(&json?)
                .ok()
                .map(|outline| outline.table_uuid.unwrap_or_default())),
        }
    }

    pub async fn read(name: &TableName, location: Location, storage: &Arc<dyn Storage>) -> Result<Self> {
        let json = read_json(&location, &**storage).await?;
        Self::parse(name, Some(location), &json, storage.clone())
    }

    /// Reads the file that `locate` names. A writer that prunes old metadata files may have moved on meanwhile.
    pub(crate) async fn follow<F: Future<Output = Result<Location>>>(
        name: &TableName,
        locate: impl Fn() -> F,
        storage: &Arc<dyn Storage>,
    ) -> Result<Self> {
        let mut location = locate().await?;
        loop {
            match Self::read(name, location.clone(), storage).await {
                Err(Error::Storage(error)) if error.is_not_found() => {
                    if std::mem::replace(&mut location, locate().await?) == location {
                        return Err(error.into());
                    }
                }
                loaded => return loaded,
            }
        }
    }

    pub(crate) fn parse(
        name: &TableName,
        location: Option<Location>,
        json: &[u8],
        storage: Arc<dyn Storage>,
    ) -> Result<Self> {
        let damaged = |cause: String| Error::Damaged {
            location: location.clone().unwrap_or_else(|| Location::new(format!("of {name}"))),
            cause,
        };
        let outline: Outline = serde_json::from_slice(json).map_err(|error| damaged(error.to_string()))?;
        let mut hidden_types = HiddenTypes::default();
        let metadata = serde_json::from_slice::<TableMetadata>(json).or_else(|_| {
            let mut document = serde_json::from_slice(json)?;
            hidden_types = forms::to_known(&mut document);
            serde_json::from_value(document)
        });
        let metadata = metadata.map_err(|error| {
            damaged(format!("it cannot be read as format version {}: {error}", outline.format_version))
        })?;
        let mut refs = outline.refs.unwrap_or_default();
        if let Some(current) = metadata.current_snapshot_id() {
            let main = SnapshotReference::new(current, SnapshotRetention::branch(None, None, None));
            refs.entry(MAIN_BRANCH.into()).or_insert(main);
        }
        let (metadata, refs) = (Arc::new(metadata), Arc::new(refs));
        Ok(Self {
            name: name.clone(),
            metadata_location: location,
            metadata,
            refs,
            storage,
            is_announced: false,
            config: Settings::default(),
            hidden_types: hidden_types.into(),
        })
    }

    /// The state after `change`, in memory only: its metadata location is still that of `self`.
    pub fn apply(&self, change: Change) -> Result<Self> {
        let previous = self.metadata_location.as_ref().map(Location::to_string);
        let (mut refs, mut changes_specs) = (BTreeMap::clone(&self.refs), false);
        for update in &change.updates {
            match update {
                TableUpdate::SetSnapshotRef { ref_name, reference } => {
                    _ = refs.insert(ref_name.clone(), reference.clone())
                }
                TableUpdate::RemoveSnapshotRef { ref_name } => _ = refs.remove(ref_name),
                TableUpdate::AddSpec { .. } | TableUpdate::RemovePartitionSpecs { .. } => {
                    changes_specs = true
                }
                _ => {}
            }
        }
        let update = |metadata: TableMetadata| {
            let builder = change
                .updates
                .into_iter()
                .try_fold(metadata.into_builder(previous), |builder, update| update.apply(builder));
            Ok(builder?.build()?.metadata)
        };
        let spec = self.metadata.default_partition_spec().as_ref().clone().into_unbound();
        let metadata =
            Arc::new(match changes_specs || spec.bind(self.metadata.current_schema().clone()).is_ok() {
                true => update(TableMetadata::clone(&self.metadata))?,
                false => forms::without_specs(&self.metadata, update)?,
            });
        Ok(Self { metadata, refs: Arc::new(refs), ..self.clone() })
    }

    /// The state after `change`, stored as the next version.
    pub(crate) async fn write_next(&self, change: &Change, files: &dyn Storage) -> Result<Self> {
        let next = self.apply(change.clone())?;
        Ok(Self { metadata_location: Some(next.write(files).await?), ..next })
    }

    async fn write(&self, storage: &dyn Storage) -> Result<Location> {
        let version = self.metadata_location.as_ref().map_or(0, |location| version_of(location) + 1);
        let codec = self.property("write.metadata.compression-codec");
        let gzip = codec.is_some_and(|codec| codec.eq_ignore_ascii_case("gzip"));
        let suffix = if gzip { ".gz" } else { "" };
        let name = format!("{version:05}-{}{suffix}.metadata.json", uuid::Uuid::new_v4());
        let location = self.metadata_folder().join(&name);
        let content =
            self.encode(gzip).map_err(|cause| bergsql_storage::Error::new("write", &location, cause))?;
        storage.write(&location, content.into()).await?;
        Ok(location)
    }

    fn encode(&self, gzip: bool) -> std::io::Result<Vec<u8>> {
        let mut document = serde_json::to_value(&*self.metadata)?;
        document["refs"] = serde_json::to_value(&*self.refs)?;
        forms::restore(&mut document, &self.hidden_types);
        // The library writes these lists in hash order; other engines show them as stored.
        for (list, keys) in [
            ("snapshots", &["sequence-number", "timestamp-ms"][..]),
            ("schemas", &["schema-id"]),
            ("partition-specs", &["spec-id"]),
            ("sort-orders", &["order-id"]),
        ] {
            if let Some(Value::Array(items)) = document.get_mut(list) {
                items
                    .sort_by_cached_key(|item| keys.iter().map(|key| item[key].as_i64()).collect::<Vec<_>>());
            }
        }
        let json = serde_json::to_vec(&document)?;
        if !gzip {
            return Ok(json);
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(&json)?;
        encoder.finish()
    }
}

pub(crate) async fn read_json(location: &Location, storage: &dyn Storage) -> Result<Vec<u8>> {
    let (stored, mut json) = (storage.read(location).await?, Vec::new());
    if !stored.starts_with(&GZIP_MAGIC) {
        return Ok(stored.into());
    }
    let unpacked = flate2::read::MultiGzDecoder::new(&stored[..]).read_to_end(&mut json);
    unpacked
        .map(|_| json)
        .map_err(|error| Error::Damaged { location: location.clone(), cause: error.to_string() })
}

/// The number in `00007-uuid.metadata.json` or `v7.metadata.json`. It only orders listings.
fn version_of(location: &Location) -> u64 {
    let name = location.file_name().trim_start_matches('v');
    name.split(['-', '.']).next().and_then(|digits| digits.parse::<u32>().ok()).map_or(0, u64::from)
}
