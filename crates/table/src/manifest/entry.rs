//! One line of a manifest.

use std::sync::Arc;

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
}
