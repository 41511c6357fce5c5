//! Reads position delete files and deletion vectors.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use bergsql_datafile::reserved;
use bergsql_storage::Location;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;

use super::vector;
use crate::manifest::{DataFile, FileKey, PARALLEL_READS};
use crate::{Error, Inventory, LiveFile, Result, Table};

/// The deleted positions in each data file that a delete file names.
type Targets = Arc<HashMap<Location, RoaringTreemap>>;

#[derive(Debug, Default)]
pub struct PositionCache(Mutex<HashMap<FileKey, Arc<OnceCell<Targets>>>>);

impl PositionCache {
    fn cell(&self, delete: &DataFile) -> Arc<OnceCell<Targets>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(delete.key()).or_default().clone()
    }

    pub(crate) fn known(&self, delete: &DataFile) -> Option<Targets> {
        self.cell(delete).get().cloned()
    }
}

impl Inventory {
    /// The rows of `file` that position deletes and vectors delete.
    pub(crate) async fn deleted_positions(&self, file: &LiveFile) -> Result<RoaringTreemap> {
        let deletes = self.deletes.positions_for(file);
        let mut read = stream::iter(0..deletes.len())
            .map(|at| self.table.targets_of(deletes[at]))
            .buffer_unordered(PARALLEL_READS)
            .boxed();
        let mut deleted = RoaringTreemap::new();
        while let Some(targets) = read.try_next().await? {
            targets.get(file.location()).into_iter().for_each(|positions| deleted |= positions);
        }
        // A position past the end deletes nothing, and must not be counted.
        deleted.remove_range(file.rows()..);
        Ok(deleted)
    }
}

impl Table {
    pub(crate) async fn targets_of(&self, delete: &LiveFile) -> Result<Targets> {
        let read = async || match delete.file.format.eq_ignore_ascii_case("puffin") {
            true => self.read_vector(&delete.file).await,
            false => self.read_positions(delete).await,
        };
        self.cache.positions.cell(&delete.file).get_or_try_init(read).await.cloned()
    }

    async fn read_vector(&self, delete: &DataFile) -> Result<Targets> {
        let damaged =
            |cause| Error::Damaged { what: "deletion vector in", location: delete.location.clone(), cause };
        if delete.key_metadata.is_some() {
            return Err(Error::Unsupported(format!(
                "delete file {} is encrypted, which is not supported",
                delete.location
            )));
        }
        let (Some(blob), Some(target)) = (delete.blob.clone(), delete.referenced_data_file.clone()) else {
            return Err(damaged("its manifest entry does not say where it is and what it is for".into()));
        };
        let blob = self.state.storage.read_ranges(&delete.location, vec![blob]).await?.remove(0);
        let positions = vector::decode(&blob).map_err(damaged)?;
        if positions.len() != delete.rows {
            return Err(damaged(format!(
                "it has {} positions, but the manifest says {}",
                positions.len(),
                delete.rows
            )));
        }
        Ok(Arc::new(HashMap::from([(target, positions)])))
    }

    async fn read_positions(&self, delete: &LiveFile) -> Result<Targets> {
        let mut batches = self.rows(delete.input()?, &reserved::position_delete());
        let mut targets: HashMap<Location, RoaringTreemap> = HashMap::new();
        while let Some(batch) = batches.try_next().await? {
            let (paths, positions) =
                (batch.column(0).as_string::<i32>(), batch.column(1).as_primitive::<Int64Type>());
            for run in arrow::compute::partition(&batch.columns()[..1])?.ranges() {
                let deleted = targets.entry(Location::new(paths.value(run.start))).or_default();
                deleted.extend(positions.values()[run].iter().map(|&position| position as u64));
            }
        }
        Ok(Arc::new(targets))
    }
}
