//! Reads the lists and manifests of many snapshots: in bulk, and past the cache, so that memory holds a
//! few of them and not the table's whole history.

use std::collections::HashMap;

use bergsql_datafile::pool;
use bergsql_storage::{BULK_FILES, Location};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use iceberg::spec::SnapshotRef;
use itertools::Itertools;

use super::list::ListReader;
use super::{Entry, Manifest, entries_in, stated_data_files};
use crate::partition::Partitioning;
use crate::{Activity, Result, Table};

/// A list does not say how large it is, so few are read at a time.
const BULK_LISTS: usize = 32;
const BULK_BYTES: i64 = 256 << 10;

pub(crate) async fn listed_manifests(
    table: &Table,
    snapshots: &[SnapshotRef],
    activity: &Activity,
) -> Result<HashMap<Location, Manifest>> {
    let in_order = snapshots.iter().cloned().sorted_by_key(|snapshot| snapshot.timestamp_ms());
    let lists = stream::iter(in_order)
        .chunks(BULK_LISTS)
        .map(|snapshots| manifests_of_all(table, snapshots, activity));
    let (mut lists, mut all) = (lists.buffer_unordered(2 * pool::threads()).boxed(), HashMap::new());
    while let Some(manifests) = lists.try_next().await? {
        all.extend(manifests.into_iter().map(|manifest| (manifest.location.clone(), manifest)));
    }
    Ok(all)
}

async fn manifests_of_all(
    table: &Table,
    snapshots: Vec<SnapshotRef>,
    activity: &Activity,
) -> Result<Vec<Manifest>> {
    let lists = snapshots.iter().map(|snapshot| Location::new(snapshot.manifest_list())).collect();
    let contents = table.state.storage.read_each(lists).await;
    let (totals, mut manifests) = pool::run(move || {
        let mut reader = ListReader::default();
        (contents.into_iter().map(|content| reader.add(&content.ok()?).ok()).collect_vec(), reader.manifests)
    })
    .await;
    for (snapshot, total) in snapshots.iter().zip(totals) {
        // Whatever is out of the ordinary is read again, by the way that can say what is wrong.
        if total.is_none_or(|total| total < stated_data_files(snapshot)) {
            manifests.extend(table.manifests_of(snapshot).await?);
        }
    }
    activity.advance(snapshots.len() as u64);
    Ok(manifests)
}

pub(crate) fn live_entries<'a>(
    table: &'a Table,
    manifests: HashMap<Location, Manifest>,
    activity: &'a Activity,
) -> impl Stream<Item = Result<Vec<Entry>>> + Send + 'a {
    let bulks = manifests.into_values().batching(|rest| {
        let mut bytes = 0_i64;
        let has_room = |manifest: &Manifest| {
            bytes = bytes.saturating_add(manifest.length);
            bytes < BULK_BYTES
        };
        Some(rest.take(BULK_FILES).take_while_inclusive(has_room).collect_vec())
            .filter(|bulk| !bulk.is_empty())
    });
    let read = move |bulk: Vec<Manifest>| async move {
        let specs = bulk.iter().map(|manifest| manifest.spec_id).unique();
        let specs: HashMap<_, _> = specs
            .map(|id| Partitioning::of_spec(table.metadata(), id).map(|spec| (id, spec)))
            .try_collect()?;
        let contents = table
            .state
            .storage
            .read_each(bulk.iter().map(|manifest| manifest.location.clone()).collect())
            .await;
        activity.advance(bulk.len() as u64);
        pool::run(move || {
            let read = bulk
                .iter()
                .zip(contents)
                .map(|(manifest, content)| entries_in(&content?, manifest, &specs[&manifest.spec_id]));
            read.flatten_ok().filter_ok(Entry::is_live).collect()
        })
        .await
    };
    stream::iter(bulks).map(read).buffer_unordered(4 * pool::threads()).boxed()
}
