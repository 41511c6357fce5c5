//! Row-level deletes. Delete files of all three kinds come in; for each data file, the positions of
//! its deleted rows go out. So scans, rewrites and DML know deletes in one form only.

mod equality;
mod index;
mod positions;
mod vector;
mod write;

use std::collections::HashMap;
use std::sync::Arc;

use bergsql_datafile::pool;
use bergsql_datafile::read::Input;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;

pub use index::DeleteIndex;
pub(crate) use index::Scope;
pub(crate) use positions::PositionCache;
pub(crate) use write::Granularity;

use crate::manifest::PARALLEL_READS;
use crate::{Inventory, LiveFile, Result};

/// Finds the deleted rows of some of an inventory's files, when they are first asked for.
#[derive(Debug)]
pub struct Resolver {
    inventory: Arc<Inventory>,
    /// The keys of a scope are loaded once, and matched against all its files in one go.
    scopes: HashMap<Option<Scope>, (Vec<LiveFile>, OnceCell<equality::Matches>)>,
}

impl Resolver {
    /// `files` are all that will be asked about.
    pub fn new<'a>(inventory: &Arc<Inventory>, files: impl IntoIterator<Item = &'a LiveFile>) -> Arc<Self> {
        let mut scopes: HashMap<_, (Vec<_>, _)> = HashMap::new();
        for file in files {
            for (scope, _) in inventory.deletes.equalities_for(file) {
                scopes.entry(scope.clone()).or_default().0.push(file.clone());
            }
        }
        Arc::new(Self { inventory: inventory.clone(), scopes })
    }

    pub async fn deleted(self: &Arc<Self>, file: &LiveFile) -> Result<RoaringTreemap> {
        if self.inventory.deletes.applying_to(file).next().is_none() {
            return Ok(RoaringTreemap::new());
        }
        // Others wait for what this loads, so it must go on even while its caller is not polled.
        let (this, file) = (self.clone(), file.clone());
        pool::spawn(async move { this.resolve(&file).await }).await?
    }

    pub async fn input(self: &Arc<Self>, file: &LiveFile) -> Result<Arc<Input>> {
        let input = file.input()?;
        Ok(Arc::new(Input { deleted: self.deleted(file).await?, ..input }))
    }

    /// The deleted rows of each of `files`.
    pub async fn all(inventory: &Arc<Inventory>, files: &[&LiveFile]) -> Result<Vec<RoaringTreemap>> {
        let this = Self::new(inventory, files.iter().copied());
        let each = stream::iter(0..files.len()).map(|index| this.deleted(files[index]));
        each.buffered(PARALLEL_READS).boxed().try_collect().await
    }

    async fn resolve(&self, file: &LiveFile) -> Result<RoaringTreemap> {
        let Inventory { table, deletes, .. } = &*self.inventory;
        let mut deleted = self.inventory.deleted_positions(file).await?;
        // A file without rows shares its first address with the next.
        for scope in
            Vec::from_iter(deletes.equalities_for(file).filter(|_| file.rows() > 0).map(|(scope, _)| scope))
        {
            let (files, matches) = &self.scopes[scope];
            let matches = matches
                .get_or_try_init(|| equality::matches(table, deletes.equalities_in(scope), files))
                .await?;
            matches.get(&file.first_address).into_iter().for_each(|matched| deleted |= matched);
        }
        Ok(deleted)
    }
}
