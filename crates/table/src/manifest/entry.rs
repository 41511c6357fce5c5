//! One line of a manifest.

use std::ops::Range;
use std::sync::Arc;

use bergsql_datafile::reserved;
use bergsql_datafile::write::WrittenFile;
use bergsql_storage::Location;

use super::Metrics;
use crate::partition::Partition;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Status {
    Existing = 0,
    Added = 1,
    /// A tombstone. It only informs, and takes nothing away from other manifests.
    Deleted = 2,
}

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Content {
    #[default]
    Data = 0,
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

/// Entries that were read have their inherited values filled in. In a new entry, a sequence
/// number of `None` is inherited from the commit.
#[derive(Debug, Clone)]
pub struct Entry {
    pub status: Status,
    pub snapshot_id: i64,
    pub sequence_number: Option<i64>,
    pub file_sequence_number: Option<i64>,
    pub file: Arc<DataFile>,
}

impl Entry {
    /// The snapshot id is filled in when the entry is written.
    pub fn added(file: impl Into<Arc<DataFile>>, sequence_number: Option<i64>) -> Self {
        Self {
            status: Status::Added,
            snapshot_id: 0,
            sequence_number,
            file_sequence_number: None,
            file: file.into(),
        }
    }

    pub fn is_live(&self) -> bool {
        self.status != Status::Deleted
    }
}

#[derive(Debug)]
pub struct DataFile {
    pub content: Content,
    pub location: Location,
    pub format: String,
    pub spec_id: i32,
    pub partition: Partition,
    pub rows: u64,
    pub size: u64,
    pub metrics: Metrics,
    pub key_metadata: Option<Vec<u8>>,
    pub split_offsets: Option<Vec<i64>>,
    pub equality_ids: Option<Vec<i64>>,
    pub sort_order_id: Option<i64>,
    pub first_row_id: Option<i64>,
    pub referenced_data_file: Option<Location>,
    /// Where in its Puffin file a deletion vector is.
    pub blob: Option<Range<u64>>,
}

/// Tells files apart. One Puffin file holds many deletion vectors, each at its own offset.
pub type FileKey = (Location, Option<u64>);

impl DataFile {
    pub fn new(content: Content, written: WrittenFile, spec_id: i32, partition: Partition) -> Self {
        Self {
            content,
            location: written.location,
            format: "PARQUET".into(),
            spec_id,
            partition,
            rows: written.rows,
            size: written.size,
            metrics: Metrics::new(&written.columns),
            key_metadata: None,
            split_offsets: Some(written.split_offsets),
            equality_ids: None,
            sort_order_id: None,
            first_row_id: None,
            referenced_data_file: None,
            blob: None,
        }
    }

    pub fn key(&self) -> FileKey {
        (self.location.clone(), self.blob.as_ref().map(|blob| blob.start))
    }

    /// The bytes that are this entry's own.
    pub fn content_size(&self) -> u64 {
        self.blob.as_ref().map_or(self.size, |blob| blob.end - blob.start)
    }

    /// The one data file that these position deletes are for, if the entry says so.
    pub fn only_target(&self) -> Option<Location> {
        self.referenced_data_file.clone().or_else(|| {
            let lower = self.metrics.lower_bounds.get(reserved::DELETED_FILE)?;
            let is_only = self.metrics.upper_bounds.get(reserved::DELETED_FILE)? == lower;
            Some(Location::new(str::from_utf8(&lower).ok().filter(|_| is_only)?))
        })
    }
}
