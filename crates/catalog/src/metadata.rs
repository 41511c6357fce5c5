//! One version of a table's metadata, and its JSON file.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;

use bergsql_storage::{Location, Storage};
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotReference, SnapshotRetention, TableMetadata};
use serde::Deserialize;
use serde_json::Value;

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
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Outline {
    format_version: u32,
    refs: Option<BTreeMap<String, SnapshotReference>>,
}

impl TableState {
    pub fn staged(name: TableName, metadata: TableMetadata) -> Self {
        Self { name, metadata_location: None, metadata: Arc::new(metadata), refs: Arc::default() }
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.metadata.properties().get(key).map(String::as_str)
    }

    pub fn location(&self) -> Location {
        Location::new(self.metadata.location())
    }

    pub fn metadata_folder(&self) -> Location {
        self.property("write.metadata.path").map_or_else(|| self.location().join("metadata"), Location::new)
    }

    pub fn data_folder(&self) -> Location {
        self.property("write.data.path").map_or_else(|| self.location().join("data"), Location::new)
    }

    pub(crate) async fn read(name: &TableName, location: Location, storage: &dyn Storage) -> Result<Self> {
        let damaged = |cause: String| Error::Damaged { location: location.clone(), cause };
        let mut json = storage.read(&location).await?;
        if json.starts_with(&GZIP_MAGIC) {
            let mut plain = Vec::new();
            let mut decoder = flate2::read::MultiGzDecoder::new(&json[..]);
            decoder.read_to_end(&mut plain).map_err(|error| damaged(error.to_string()))?;
            json = plain.into();
        }
        let outline: Outline = serde_json::from_slice(&json).map_err(|error| damaged(error.to_string()))?;
        let metadata: TableMetadata = serde_json::from_slice(&json).map_err(|error| {
            damaged(format!("it cannot be read as format version {}: {error}", outline.format_version))
        })?;
        let mut refs = outline.refs.unwrap_or_default();
        if let Some(current) = metadata.current_snapshot_id() {
            let main = SnapshotReference::new(current, SnapshotRetention::branch(None, None, None));
            refs.entry(MAIN_BRANCH.into()).or_insert(main);
        }
        let (metadata, refs) = (Arc::new(metadata), Arc::new(refs));
        Ok(Self { name: name.clone(), metadata_location: Some(location), metadata, refs })
    }

    /// The state after `change`, not yet stored anywhere.
    pub fn apply(&self, change: Change) -> Result<Self> {
        let previous = self.metadata_location.as_ref().map(Location::to_string);
        let mut builder = TableMetadata::clone(&self.metadata).into_builder(previous);
        let mut refs = BTreeMap::clone(&self.refs);
        for update in change.updates {
            match &update {
                TableUpdate::SetSnapshotRef { ref_name, reference } => {
                    refs.insert(ref_name.clone(), reference.clone());
                }
                TableUpdate::RemoveSnapshotRef { ref_name } => drop(refs.remove(ref_name)),
                _ => {}
            }
            builder = update.apply(builder)?;
        }
        let metadata = Arc::new(builder.build()?.metadata);
        Ok(Self { name: self.name.clone(), metadata_location: None, metadata, refs: Arc::new(refs) })
    }

    /// Stores this state as the version after `previous`.
    pub(crate) async fn write(&self, previous: Option<&Location>, storage: &dyn Storage) -> Result<Location> {
        let version = previous.map_or(0, |location| version_of(location) + 1);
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

/// The number in `00007-uuid.metadata.json` or `v7.metadata.json`. It only orders listings.
fn version_of(location: &Location) -> u64 {
    let name = location.file_name().trim_start_matches('v');
    name.split(['-', '.']).next().and_then(|digits| digits.parse::<u32>().ok()).map_or(0, u64::from)
}
